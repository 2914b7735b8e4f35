#pragma once

#include "rayknit/bundle/cholesky/tiles.h"
#include "rayknit/bundle/pose_graph/solve.h"

namespace rayknit::pose_graph {

/// Accumulates the damped normal equations into `values`, which must be zeroed. An item is a node, whose rows one warp
/// fills.
struct AssemblePoseGraph {
  static constexpr const char* name = "assembling pose graph normal equations";
  static constexpr int grain_size = 64;

  /// An edge that is incident to a node.
  struct EdgeEnd {
    int edge;
    /// Nonzero if the node is the edge's second node.
    int is_second;
    /// The offset of the other node's unknowns if they precede this node's, and otherwise -1.
    int other_offset;
  };

  PoseGraph graph;
  PoseGraphOptions options;
  /// For each node, the offset of its first unknown and the index of its first EdgeEnd.
  const int* node_offsets;
  const int* starts;
  const EdgeEnd* ends;
  cholesky::TileIndex index;
  double* values;
};

}  // namespace rayknit::pose_graph
