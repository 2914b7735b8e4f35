#include "rayknit/stereo/streaming/shared_blob.h"

#include <algorithm>

namespace rayknit::mvs {

const std::byte* SharedBlob::find_device_bytes() const {
  const auto* const on_device = std::get_if<OnDevice>(&location_);
  return on_device == nullptr ? nullptr : on_device->bytes.get();
}

void SharedBlob::copy_range(std::size_t offset, std::span<std::byte> destination) const {
  writing_.wait();
  if (const auto* const stored = std::get_if<InBlobStore>(&location_))
    return stored->blob_store->get_range(stored->key, stored->index, size_, offset, destination);
  std::copy_n(std::get<OnHost>(location_).bytes->data() + offset, destination.size(), destination.data());
}

std::span<const std::byte> SharedBlob::read_on_host(TransferChannel& channel, std::size_t offset, std::size_t size,
                                                    Array<std::byte>& scratch) const {
  if (const auto* const on_device = std::get_if<OnDevice>(&location_)) {
    on_device->written.wait();
    return channel.download(on_device->bytes.get() + offset, size);
  }
  writing_.wait();
  if (const auto* const on_host = std::get_if<OnHost>(&location_))
    return std::span(*on_host->bytes).subspan(offset, size);
  scratch.resize(std::max(scratch.size(), size));
  copy_range(offset, std::span(scratch).first(size));
  return std::span(scratch).first(size);
}

const std::byte* SharedBlob::read_on_device(TransferChannel& channel, std::size_t offset, std::size_t size,
                                            std::byte* device_scratch) const {
  if (const auto* const on_device = std::get_if<OnDevice>(&location_)) {
    on_device->written.wait();
    return on_device->bytes.get() + offset;
  }
  channel.upload(device_scratch, size, [&](std::size_t chunk_offset, std::span<std::byte> chunk) {
    copy_range(offset + chunk_offset, chunk);
  });
  return device_scratch;
}

}  // namespace rayknit::mvs
