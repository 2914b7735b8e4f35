#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <numeric>
#include <vector>

#include "rayknit/core/threads.h"

namespace rayknit::meshing {

/// Parallel stream compaction. Calls reserve(kept_count) once, then write(i, output_index) for each i for which
/// is_kept(i) is true. It calls is_kept() once for each i.
void compact_indices(const Threads& threads, std::size_t count, auto is_kept, auto reserve, auto write) {
  constexpr std::size_t chunk_size = 1 << 15;
  std::vector<std::size_t> starts(count / chunk_size + 2);
  // One bit for each item.
  std::vector<std::uint64_t> words(count / 64 + 1);
  threads.for_each_chunk(count, chunk_size, [&](std::size_t begin, std::size_t end) {
    std::size_t kept_count = 0;
    for (std::size_t first = begin; first < end; first += 64) {
      std::uint64_t word = 0;
      for (std::size_t i = first; i < std::min(first + 64, end); ++i) {
        const std::uint64_t bit = is_kept(i) ? 1 : 0;
        word |= bit << i % 64;
        kept_count += bit;
      }
      words[first / 64] = word;
    }
    starts[begin / chunk_size + 1] = kept_count;
  });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  reserve(starts.back());
  threads.for_each_chunk(count, chunk_size, [&](std::size_t begin, std::size_t end) {
    for (std::size_t first = begin, output_index = starts[begin / chunk_size]; first < end; first += 64) {
      for (std::uint64_t word = words[first / 64]; word != 0; word &= word - 1)
        write(first + std::countr_zero(word), output_index++);
    }
  });
}

}  // namespace rayknit::meshing
