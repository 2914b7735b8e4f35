#include "rayknit/io/file/hashed_file.h"

#include <algorithm>

#include "rayknit/io/file/file_hash.h"

namespace rayknit::io {

void HashedFile::add_to_hash(std::size_t offset, std::span<const std::byte> bytes) {
  for (std::size_t begin = 0; begin < bytes.size();) {
    const std::size_t size = std::min(hash_block_bytes - (offset + begin) % hash_block_bytes, bytes.size() - begin);
    if (size == hash_block_bytes) {
      hash_ += hash_bytes(bytes.subspan(begin, size), offset + begin);
    } else {
      add_to_partial_block(offset + begin, bytes.subspan(begin, size));
    }
    begin += size;
  }
}

std::uint64_t HashedFile::commit() {
  // Only the file's last block can still be partial.
  for (const auto& [offset, block] : partial_blocks_by_offset_)
    hash_ += hash_bytes({block.bytes.get(), block.written_count}, offset);
  file_.commit();
  return hash_;
}

void HashedFile::add_to_partial_block(std::size_t offset, std::span<const std::byte> bytes) {
  const std::size_t block_offset = offset / hash_block_bytes * hash_block_bytes;
  const std::scoped_lock lock(block_mutex_);
  PartialBlock& block = partial_blocks_by_offset_[block_offset];
  if (!block.bytes) block.bytes = std::make_unique_for_overwrite<std::byte[]>(hash_block_bytes);
  std::ranges::copy(bytes, block.bytes.get() + (offset - block_offset));
  block.written_count += bytes.size();
  if (block.written_count < hash_block_bytes) return;
  hash_ += hash_bytes({block.bytes.get(), hash_block_bytes}, block_offset);
  partial_blocks_by_offset_.erase(block_offset);
}

}  // namespace rayknit::io
