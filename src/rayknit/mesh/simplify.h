#pragma once

#include <optional>
#include <span>

#include "rayknit/compute/context.h"
#include "rayknit/mesh/simplify/rank_exchange.h"
#include "rayknit/scene/mesh.h"

namespace rayknit::meshing {

struct SimplifyOptions {
  /// Edges are collapsed while the root mean square distance from a vertex to the planes of the triangles that it
  /// replaces is at most this multiple of its tolerance. Zero leaves only `max_triangle_count`.
  float max_error = 1;
  /// If more triangles remain, the cheapest edges are collapsed regardless of `max_error`. The result has more only if
  /// no collapse preserves the topology.
  std::optional<std::size_t> max_triangle_count = {};
};

/// Collapses edges by their quadric error (Garland and Heckbert 1997), preserving the topology and the boundaries.
/// `tolerances` has a positive length for each vertex, such as the footprint of a pixel there. The result does not
/// depend on the thread count, the memory budget or the number of ranks. All ranks of `exchange` call it with the same
/// arguments and kind of device, and get the result.
Mesh simplify_mesh(const Context& context, const Mesh& mesh, std::span<const float> tolerances,
                   const SimplifyOptions& options = {}, const RankExchange& exchange = {});

/// Returns the memory that simplify_mesh() needs on the host or on the device, beside its arguments.
std::size_t estimate_simplification_bytes(const Context& context, std::size_t triangle_count,
                                          const SimplifyOptions& options = {});

}  // namespace rayknit::meshing
