#include "rayknit/io/dataset/video_frame_cache.h"

#include <fmt/format.h>

#include <algorithm>

#include "rayknit/core/error.h"
#include "rayknit/io/photo.h"

namespace rayknit::io {

void VideoFrameCache::store_next_frame(std::size_t requested_index) {
  if (!storage_) storage_.emplace();
  if (!decoder_) decoder_.emplace(path_, options_);
  if (!decoder_->next())
    throw InputError(fmt::format("the video ends before frame {}; copy or export it again", requested_index));
  storage_->append(encode_jpeg(decoder_->photo()));
  offsets_.push_back(storage_->size());
}

Photo VideoFrameCache::read_frame(std::size_t frame_index) {
  const std::vector<std::size_t>& selection = options_.frame_indices;
  std::size_t slot = frame_index;
  if (!selection.empty()) {
    slot = std::ranges::lower_bound(selection, frame_index) - selection.begin();
    if (slot == selection.size() || selection[slot] != frame_index)
      throw InputError(fmt::format("frame {} is not among the {} selected frames", frame_index, selection.size()));
  }
  std::unique_lock lock(mutex_);
  while (offsets_.size() < slot + 2) store_next_frame(frame_index);
  const std::size_t begin = offsets_[slot], end = offsets_[slot + 1];
  lock.unlock();
  return decode_jpeg(storage_->read_range(begin, end - begin));
}

}  // namespace rayknit::io
