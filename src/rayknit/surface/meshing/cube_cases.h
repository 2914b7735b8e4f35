#pragma once

#include <array>
#include <cstdint>

namespace rayknit::surface {

/// The marching cubes triangles for one set of corners with negative distance. Bits 0, 1 and 2 of a corner's index are
/// its x, y and z. An edge's index is eight times its axis plus the index of its lower corner.
struct CubeCase {
  std::uint8_t triangle_count;
  std::uint8_t edges[15];
};

using CubeCases = std::array<CubeCase, 256>;

/// Indexed by the bit mask of corners with negative distance. Adjacent cubes always agree on their common face and
/// share no other mesh edge, so every mesh edge has at most two triangles.
extern const CubeCases cube_cases;

}  // namespace rayknit::surface
