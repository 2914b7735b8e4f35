#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "rayknit/io/file/output_file.h"

namespace rayknit::io {

/// An OutputFile that computes its hash_file() while the bytes are in the cache, so that it need not be read again.
/// Each byte must be written exactly once, in any order.
class HashedFile {
 public:
  explicit HashedFile(Path path) : file_(std::move(path)) {}

  void write_at(std::size_t offset, std::span<const std::byte> bytes) {
    add_to_hash(offset, bytes);
    write_unhashed(offset, bytes);
  }
  /// These are the two halves of write_at(). All three are thread-safe.
  void add_to_hash(std::size_t offset, std::span<const std::byte> bytes);
  void write_unhashed(std::size_t offset, std::span<const std::byte> bytes) const { file_.write_at(offset, bytes); }
  /// Returns the hash.
  std::uint64_t commit();

 private:
  /// A block of the hash of which only some bytes have been written.
  struct PartialBlock {
    std::unique_ptr<std::byte[]> bytes;
    std::size_t written_count = 0;
  };

  void add_to_partial_block(std::size_t offset, std::span<const std::byte> bytes);

  OutputFile file_;
  std::atomic<std::uint64_t> hash_ = 0;
  std::mutex block_mutex_;
  std::map<std::size_t, PartialBlock> partial_blocks_by_offset_;
};

}  // namespace rayknit::io
