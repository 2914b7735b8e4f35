#pragma once

#include <cstdint>

namespace rayknit {

/// A handle that kernels pass to sample() to read a Texture.
struct Sampler {
  /// On the CPU, each word contains a texel and, in its upper half, the texel below, so one 64-bit load reads 2 x 2
  /// texels. It keeps 15 bits of each, so that their differences fit in 16 bits.
  const std::uint32_t* columns = nullptr;
  int width = 0;
  int layer_size = 0;
  /// On CUDA, this is a layered texture object.
  std::uint64_t texture = 0;
};

}  // namespace rayknit
