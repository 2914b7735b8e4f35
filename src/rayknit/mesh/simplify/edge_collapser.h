#pragma once

#include <span>

#include "rayknit/compute/buffer.h"
#include "rayknit/mesh/simplify.h"
#include "rayknit/mesh/simplify/quadric_mesh.h"

namespace rayknit::meshing {

/// Holds a mesh on the device, and collapses its edges in rounds.
class EdgeCollapser {
 public:
  EdgeCollapser(const Context& context, const CollapseInput& input);

  static std::size_t estimate_bytes(std::size_t vertex_count, std::size_t triangle_count);

  /// Returns the simplified mesh, without unused vertices and triangles that repeat a vertex.
  QuadricMesh simplify(const SimplifyOptions& options);

 private:
  void sort_corners();
  /// Returns a sample of the proposals' costs.
  Array<float> propose_collapses();
  void apply_collapses(float max_cost, int round);
  void compact();

  const Context& context_;
  /// The mesh is in the first buffer of each pair, and compaction writes into the second.
  std::array<Buffer<QuadricVertex>, 2> vertices_;
  std::array<Buffer<std::int32_t>, 2> corners_;
  std::array<Buffer<std::uint32_t>, 2> rejected_neighbors_;
  Buffer<std::int32_t> starts_, is_changed_, merge_targets_, is_vertex_used_, fans_;
  Buffer<CollapseProposal> proposals_;
  Buffer<std::uint64_t> priorities_;
  Buffer<float> cost_samples_;
  CollapseMesh mesh_;
};

}  // namespace rayknit::meshing
