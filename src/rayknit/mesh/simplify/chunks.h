#pragma once

// Simplifies a mesh in spatially compact chunks, whose shared vertices are fixed.

#include "rayknit/mesh/simplify.h"
#include "rayknit/mesh/simplify/quadric_mesh.h"

namespace rayknit::meshing {

/// Returns the maximum number of triangles in a chunk. It does not depend on the budget, since the result does on it.
inline std::size_t get_simplification_chunk_size(const Context& context) {
  // A CPU's chunk fits its L2 cache. A GPU's is the whole mesh of most jobs, in under 1 GB.
  return std::size_t{1} << (context.on_gpu() ? 22 : 14);
}

/// Detail is not spread evenly, so a chunk may keep this multiple of its proportion of `max_triangle_count`.
inline constexpr std::size_t chunk_allowance = 4;

/// Passes of different `pass_index` have different chunks, whose borders coincide only where they cross.
QuadricMesh simplify_chunks(const Context& context, const CollapseInput& input, const SimplifyOptions& options,
                            int pass_index, const RankExchange& exchange);

}  // namespace rayknit::meshing
