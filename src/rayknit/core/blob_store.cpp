#include "rayknit/core/blob_store.h"

#include <algorithm>
#include <cstdint>

namespace rayknit {

void BlobStore::put_chunks(const std::string& key, std::size_t index, std::size_t size,
                           const std::function<void(const ChunkWriter&)>& write_chunks) {
  Array<std::byte> blob(size);
  write_chunks(
      [&](std::size_t offset, std::span<const std::byte> chunk) { std::ranges::copy(chunk, blob.data() + offset); });
  put(key, index, blob);
}

void BlobStore::get_range(const std::string& key, std::size_t index, std::size_t size, std::size_t offset,
                          std::span<std::byte> bytes) const {
  Array<std::byte> blob(size);
  get(key, index, blob);
  std::copy_n(blob.data() + offset, bytes.size(), bytes.data());
}

void MemoryBlobStore::put(const std::string& key, std::size_t index, std::span<const std::byte> bytes) {
  Array<std::byte> blob(bytes.begin(), bytes.end());
  const std::scoped_lock lock(mutex_);
  blobs_[{key, index}] = std::move(blob);
}

const Array<std::byte>* MemoryBlobStore::find_blob(const std::string& key, std::size_t index) const {
  const std::scoped_lock lock(mutex_);
  const auto entry = blobs_.find({key, index});
  return entry == blobs_.end() ? nullptr : &entry->second;
}

std::optional<std::size_t> MemoryBlobStore::get_size(const std::string& key, std::size_t index) const {
  const Array<std::byte>* blob = find_blob(key, index);
  return blob == nullptr ? std::nullopt : std::optional(blob->size());
}

void MemoryBlobStore::get(const std::string& key, std::size_t index, std::span<std::byte> bytes) const {
  get_range(key, index, bytes.size(), 0, bytes);
}

void MemoryBlobStore::get_range(const std::string& key, std::size_t index, std::size_t /*size*/, std::size_t offset,
                                std::span<std::byte> bytes) const {
  std::copy_n(find_blob(key, index)->data() + offset, bytes.size(), bytes.data());
}

void MemoryBlobStore::erase(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  blobs_.erase(blobs_.lower_bound({key, 0}), blobs_.upper_bound({key, SIZE_MAX}));
}

}  // namespace rayknit
