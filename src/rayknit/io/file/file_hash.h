#pragma once

#include <cstdint>
#include <span>

#include "rayknit/core/threads.h"
#include "rayknit/io/file.h"

namespace rayknit::io {

/// A file's hash is the sum of hash_bytes() over its blocks of this size, each seeded with its offset. A block stays in
/// the L2 cache.
inline constexpr std::size_t hash_block_bytes = std::size_t{128} << 10;

/// Returns the XXH3 hash of `bytes`.
std::uint64_t hash_bytes(std::span<const std::byte> bytes, std::uint64_t seed = 0);

/// Returns a hash of the file's contents, computed on `threads` if that is set. Manifests store it, so the function
/// must not change between releases. Throws InputError if the file cannot be read.
std::uint64_t hash_file(const Path& path, const Threads* threads = nullptr);

}  // namespace rayknit::io
