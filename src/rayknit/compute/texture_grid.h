#pragma once

// Bilinear sampling of a texture, at arbitrary positions with sample() or on an affine grid with TextureGrid. The GPU
// uses its texture units, and the CPU has the same precision: 1/256 of a texel.

#include "rayknit/compute/kernel.h"

namespace rayknit::RAYKNIT_TARGET {

/// A position or a displacement in texels.
struct TexelVector {
  Real x, y;
};

}  // namespace rayknit::RAYKNIT_TARGET

#ifdef __CUDACC__
#include "rayknit/compute/cuda/texture_grid.cuh"
#else
#include "rayknit/compute/cpu/texture_grid.h"
#endif
