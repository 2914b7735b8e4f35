#include "rayknit/features/descriptor_cache.h"

#include <utility>

namespace rayknit::features {

const std::int32_t* DescriptorCache::acquire_descriptors(int image_index, std::span<const Descriptor> descriptors) {
  if (!context_.on_gpu()) return reinterpret_cast<const std::int32_t*>(descriptors.data());
  const auto cached = entry_of_image_.find(image_index);
  if (cached != entry_of_image_.end() && cached->second->descriptors.size() == descriptors.size()) {
    entries_.splice(entries_.end(), entries_, cached->second);
  } else {
    evict_image(image_index);
    Buffer<Descriptor> copy;
    while (!entries_.empty() && entries_.front().last_batch != batch_ &&
           total_bytes_ + descriptors.size_bytes() > get_capacity_bytes())
      copy = evict_image(entries_.front().image_index);
    if (copy.data() == nullptr || copy.size() != descriptors.size())
      copy = Buffer<Descriptor>(context_, descriptors.size());
    copy.upload(descriptors);
    entry_of_image_[image_index] = entries_.insert(entries_.end(), {image_index, 0, std::move(copy)});
    total_bytes_ += descriptors.size_bytes();
  }
  Entry& entry = entries_.back();
  if (std::exchange(entry.last_batch, batch_) != batch_) batch_bytes_ += descriptors.size_bytes();
  return reinterpret_cast<const std::int32_t*>(entry.descriptors.data());
}

void DescriptorCache::start_batch() {
  ++batch_;
  batch_bytes_ = 0;
}

Buffer<Descriptor> DescriptorCache::evict_image(int image_index) {
  const auto cached = entry_of_image_.find(image_index);
  if (cached == entry_of_image_.end()) return {};
  Buffer<Descriptor> descriptors = std::move(cached->second->descriptors);
  total_bytes_ -= descriptors.size() * sizeof(Descriptor);
  entries_.erase(cached->second);
  entry_of_image_.erase(cached);
  return descriptors;
}

}  // namespace rayknit::features
