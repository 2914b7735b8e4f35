#include "rayknit/bundle/pose_graph/assemble.h"

#include "rayknit/compute/kernel.h"

namespace rayknit::RAYKNIT_TARGET {

DEVICE void run(const pose_graph::AssemblePoseGraph& kernel, WarpItem warp) {
  const PoseGraph& graph = kernel.graph;
  const int node_size = static_cast<int>(graph.by_first.shape[2]);
  const int offset = kernel.node_offsets[warp.item];
  double* diagonal = kernel.values + kernel.index.get_entry_offset(offset, offset);
  for (int end_index = kernel.starts[warp.item]; end_index < kernel.starts[warp.item + 1]; ++end_index) {
    const pose_graph::AssemblePoseGraph::EdgeEnd end = kernel.ends[end_index];
    const View<const float, 3>& jacobian = end.is_second != 0 ? graph.by_second : graph.by_first;
    const View<const float, 3>& other_jacobian = end.is_second != 0 ? graph.by_first : graph.by_second;
    double* coupling =
        end.other_offset >= 0 ? kernel.values + kernel.index.get_entry_offset(offset, end.other_offset) : nullptr;
    for (int n = get_rank_in_warp(); n < node_size * node_size; n += warp_size) {
      const int row = n % node_size;
      const int column = n / node_size;
      double sums[3] = {};
      for (int k = 0; k < jacobian.shape[1]; ++k) {
        const double left = jacobian(end.edge, k, row);
        sums[0] += left * jacobian(end.edge, k, column);
        sums[1] += left * other_jacobian(end.edge, k, column);
        sums[2] += left * graph.errors(end.edge, k);
      }
      diagonal[column * cholesky::tile_side + row] += sums[0];
      if (coupling != nullptr) coupling[column * cholesky::tile_side + row] += sums[1];
      if (column == 0) kernel.values[kernel.index.get_rhs_offset() + offset + row] -= sums[2];
    }
  }
  sync_warp();
  // The last node of a tile also sets the diagonal of the tile's padding unknowns to 1.
  const int remaining_count = cholesky::tile_side - offset % cholesky::tile_side;
  for (int i = get_rank_in_warp(); i < (remaining_count < 2 * node_size ? remaining_count : node_size);
       i += warp_size) {
    double& entry = diagonal[i * (cholesky::tile_side + 1)];
    entry = i < node_size ? cholesky::compute_damped_diagonal(entry, kernel.options.relative_damping,
                                                              kernel.options.absolute_damping)
                          : 1;
  }
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(pose_graph::AssemblePoseGraph);
