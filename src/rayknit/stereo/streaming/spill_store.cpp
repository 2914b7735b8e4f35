#include "rayknit/stereo/streaming/spill_store.h"

#include <algorithm>

namespace rayknit::mvs {
namespace {

/// More threads than this do not transfer faster, since they saturate the bus.
constexpr int max_transfer_thread_count = 16;

TransferPoolOptions get_spill_pool_options(const Context& context) {
  return {.thread_count = std::min(context.threads().count(), max_transfer_thread_count),
          .buffer_bytes = 2 * huge_page_bytes};
}

std::size_t count_part_bytes(const DeviceParts& parts) {
  std::size_t bytes = 0;
  for (const std::span<std::byte> part : parts) bytes += part.size();
  return bytes;
}

/// Calls visit(offset, memory) for the device memory of the blob's bytes from `begin` to `end`.
void for_each_part(const DeviceParts& parts, std::size_t begin, std::size_t end, auto visit) {
  std::size_t part_begin = 0;
  for (const std::span<std::byte> part : parts) {
    const std::size_t first = std::max(begin, part_begin), last = std::min(end, part_begin + part.size());
    if (first < last) visit(first, part.subspan(first - part_begin, last - first));
    part_begin += part.size();
  }
}

void download_parts(TransferChannel& channel, const DeviceParts& parts, std::size_t begin, std::size_t end,
                    const BlobStore::ChunkWriter& write_chunk) {
  for_each_part(parts, begin, end, [&](std::size_t offset, std::span<std::byte> memory) {
    channel.download(memory.data(), memory.size(), [&](std::size_t chunk_offset, std::span<const std::byte> chunk) {
      write_chunk(offset + chunk_offset, chunk);
    });
  });
}

}  // namespace

SpillStore::SpillStore(const Context& context, std::shared_ptr<BlobStore> blob_store, std::size_t host_capacity)
    : blob_store_(std::move(blob_store)),
      available_host_bytes_(host_capacity),
      pool_(context, get_spill_pool_options(context)) {}

std::size_t SpillStore::get_buffer_bytes(const Context& context) {
  const TransferPoolOptions options = get_spill_pool_options(context);
  return context.on_gpu() ? options.thread_count * options.buffer_bytes : 0;
}

SpilledBlob SpillStore::spill(const BlobName& name, const DeviceParts& parts, const DeviceEvent& written) {
  const std::shared_ptr<Array<std::byte>> host_bytes = allocate_host_bytes(count_part_bytes(parts));
  if (!host_bytes) return {.writing = persist(name, parts, written)};
  const auto download_range = [=](TransferChannel& channel, std::size_t begin, std::size_t size) {
    written.wait();
    download_parts(channel, parts, begin, begin + size, [&](std::size_t offset, std::span<const std::byte> chunk) {
      std::ranges::copy(chunk, host_bytes->data() + offset);
    });
  };
  return {host_bytes, pool_.submit_ranges(host_bytes->size(), download_range)};
}

TransferJob SpillStore::persist(const BlobName& name, const DeviceParts& parts, const DeviceEvent& written) {
  // Writes to one file exclude each other, so it is one task.
  return pool_.submit([=, this](TransferChannel& channel) {
    written.wait();
    const std::size_t size = count_part_bytes(parts);
    blob_store_->put_chunks(name.key, name.index, size, [&](const BlobStore::ChunkWriter& write_chunk) {
      download_parts(channel, parts, 0, size, write_chunk);
    });
  });
}

TransferJob SpillStore::persist(const BlobName& name, const SpilledBlob& blob) {
  return pool_.submit([=, this](TransferChannel& /*channel*/) {
    blob.writing.wait();
    blob_store_->put(name.key, name.index, *blob.host_bytes);
  });
}

TransferJob SpillStore::restore(const SharedBlob& source, const DeviceParts& parts, const DeviceEvent& unused) {
  return pool_.submit_ranges(source.size(), [=](TransferChannel& channel, std::size_t begin, std::size_t size) {
    unused.wait();
    for_each_part(parts, begin, begin + size, [&](std::size_t offset, std::span<std::byte> memory) {
      channel.upload(memory.data(), memory.size(), [&](std::size_t chunk_offset, std::span<std::byte> chunk) {
        source.copy_range(offset + chunk_offset, chunk);
      });
    });
  });
}

SharedBlob SpillStore::share(const BlobName& name, const SpilledBlob& blob, std::size_t size) const {
  if (blob.host_bytes) return {SharedBlob::OnHost{blob.host_bytes}, size, blob.writing};
  return {SharedBlob::InBlobStore{blob_store_, name.key, static_cast<std::size_t>(name.index)}, size, blob.writing};
}

void SpillStore::recycle(SpilledBlob blob) {
  blob.writing.join();
  if (!blob.host_bytes) return;
  const std::size_t size = blob.host_bytes->size();
  unused_by_size_.emplace(size, std::move(blob.host_bytes));
}

void SpillStore::release_unused_memory() {
  while (!unused_by_size_.empty()) release_largest_unused();
}

std::shared_ptr<Array<std::byte>> SpillStore::allocate_host_bytes(std::size_t size) {
  if (const auto unused = unused_by_size_.find(size); unused != unused_by_size_.end())
    return std::move(unused_by_size_.extract(unused).mapped());
  while (available_host_bytes_ < size && !unused_by_size_.empty()) release_largest_unused();
  if (available_host_bytes_ <= size) return nullptr;
  available_host_bytes_ -= size;
  return std::make_shared<Array<std::byte>>(size);
}

void SpillStore::release_largest_unused() {
  available_host_bytes_ += unused_by_size_.extract(std::prev(unused_by_size_.end())).key();
}

}  // namespace rayknit::mvs
