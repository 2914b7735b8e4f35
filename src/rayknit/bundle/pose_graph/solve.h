#pragma once

#include "rayknit/compute/context.h"
#include "rayknit/compute/view.h"

namespace rayknit {

/// A linearized graph of R edges. Each has a residual of m components that depends on two nodes of n unknowns.
struct PoseGraph {
  /// [R, m, n]: the Jacobians with respect to the first and the second node.
  View<const float, 3> by_first;
  View<const float, 3> by_second;
  /// [R]: the node indices of each edge, in host memory.
  Indices first;
  Indices second;
  /// [R, m]: the residuals.
  View<const float, 2> errors;
};

struct PoseGraphOptions {
  /// Each diagonal entry a becomes (1 + relative_damping) a + absolute_damping.
  double absolute_damping = 0;
  double relative_damping = 1e-6;
  /// If not negative, only the first free_nodes nodes are optimized.
  std::int64_t free_nodes = -1;
};

inline constexpr std::int64_t max_pose_graph_nodes = 1'000'000;

struct PoseGraphStep {
  /// The node count: one more than the largest node index of any edge.
  std::int64_t nodes = 0;
  /// [nodes, n]: the step, in host memory.
  std::vector<float> values;
};

/// Computes one damped Gauss-Newton step on the device, in double precision. Throws InputError if an edge connects a
/// node to itself, or if the system is not positive definite.
PoseGraphStep solve_pose_graph(const Context& context, const PoseGraph& graph, const PoseGraphOptions& options = {});

}  // namespace rayknit
