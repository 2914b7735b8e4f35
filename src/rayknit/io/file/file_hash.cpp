#include "rayknit/io/file/file_hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <memory>

#include "rayknit/io/file/input_file.h"

namespace rayknit::io {

std::uint64_t hash_bytes(std::span<const std::byte> bytes, std::uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

std::uint64_t hash_file(const Path& path, const Threads* threads) {
  constexpr std::size_t task_bytes = 32 * hash_block_bytes;
  const InputFile file(path);
  std::atomic<std::uint64_t> sum = 0;
  const auto hash_range = [&](std::size_t begin, std::size_t end) {
    const auto buffer = std::make_unique_for_overwrite<std::byte[]>(hash_block_bytes);
    for (std::size_t offset = begin; offset < end; offset += hash_block_bytes) {
      const std::span block(buffer.get(), std::min(hash_block_bytes, end - offset));
      file.read_at(offset, block);
      sum += hash_bytes(block, offset);
    }
  };
  if (threads != nullptr && file.size() > task_bytes) {
    threads->for_each_chunk(file.size(), task_bytes, hash_range);
  } else {
    hash_range(0, file.size());
  }
  return sum;
}

}  // namespace rayknit::io
