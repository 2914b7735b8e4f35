#include "rayknit/bundle/pose_graph/solve.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "rayknit/bundle/cholesky/cholesky.h"
#include "rayknit/bundle/pose_graph/assemble.h"
#include "rayknit/compute/launch.h"
#include "rayknit/compute/view_checks.h"
#include "rayknit/core/error.h"

namespace rayknit::pose_graph {
namespace {

/// The limit corresponds to factorizing a dense matrix of 18,000 unknowns.
constexpr double max_multiplication_count = 1e12;

using EdgeNodes = std::array<Indices, 2>;

std::int64_t count_nodes(const EdgeNodes& ends) {
  std::int64_t node_count = 0;
  for (std::int64_t edge = 0; edge < ends[0].size(); ++edge) {
    for (int end = 0; end < 2; ++end) {
      if (!is_in_range(ends[end](edge), max_pose_graph_nodes)) {
        throw InputError(fmt::format("{}[{}] is {}, which is out of range: node indices must be from 0 to {}",
                                     ends[end].name, edge, ends[end](edge), max_pose_graph_nodes - 1));
      }
      node_count = max(node_count, ends[end](edge) + 1);
    }
    if (ends[0](edge) == ends[1](edge)) {
      throw InputError(fmt::format("{0}[{2}] and {1}[{2}] are both {3}: an edge must connect two different nodes",
                                   ends[0].name, ends[1].name, edge, ends[0](edge)));
    }
  }
  return node_count;
}

/// Returns the offset of each free node's first unknown. No node spans two tiles, so the halves of a dissection share
/// no tile.
std::vector<int> compute_node_offsets(const cholesky::Cliques& edges, int node_count, int node_size) {
  const int nodes_per_tile = cholesky::tile_side / node_size;
  const std::vector<int> order = cholesky::compute_dissection_order(edges, node_count, nodes_per_tile);
  std::vector<int> node_offsets(node_count);
  for (int i = 0; i < node_count; ++i)
    node_offsets[order[i]] = i / nodes_per_tile * cholesky::tile_side + i % nodes_per_tile * node_size;
  return node_offsets;
}

/// The edges that are incident to each free node, in compressed sparse row form.
struct Incidence {
  Incidence(const EdgeNodes& edges, const std::vector<int>& node_offsets) : starts(node_offsets.size() + 2) {
    const auto for_each_end = [&](auto body) {
      for (int edge = 0; edge < edges[0].size(); ++edge) {
        for (int end = 0; end < 2; ++end) {
          if (edges[end](edge) < std::ssize(node_offsets)) body(edge, end, edges[end](edge), edges[1 - end](edge));
        }
      }
    };
    for_each_end([&](int /*edge*/, int /*end*/, std::int64_t node, std::int64_t /*other*/) { ++starts[node + 2]; });
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    ends.resize(starts.back());
    for_each_end([&](int edge, int end, std::int64_t node, std::int64_t other) {
      const bool is_before = other < std::ssize(node_offsets) && node_offsets[other] < node_offsets[node];
      ends[starts[node + 1]++] = {edge, end, is_before ? node_offsets[other] : -1};
    });
  }

  std::vector<int> starts;
  std::vector<AssemblePoseGraph::EdgeEnd> ends;
};

}  // namespace
}  // namespace rayknit::pose_graph

namespace rayknit {

PoseGraphStep solve_pose_graph(const Context& context, const PoseGraph& graph, const PoseGraphOptions& options) {
  const std::int64_t edge_count = graph.first.size();
  const std::int64_t residual_size = graph.by_first.shape[1];
  const int node_size = static_cast<int>(min(graph.by_first.shape[2], max_extent));
  expect_shape(graph.second, {edge_count});
  expect_shape(graph.by_first, {edge_count, residual_size, max(node_size, 1)});
  expect_shape(graph.by_second, {edge_count, residual_size, node_size});
  expect_shape(graph.errors, {edge_count, residual_size});
  expect_at_most(graph.by_first.name, node_size, cholesky::tile_side, "unknowns per node");
  if (edge_count == 0) throw InputError(fmt::format("{} has no edges", graph.first.name));
  const pose_graph::EdgeNodes ends = {graph.first, graph.second};
  const std::int64_t node_count = pose_graph::count_nodes(ends);
  const int free_node_count =
      static_cast<int>(options.free_nodes < 0 ? node_count : min(options.free_nodes, node_count));
  PoseGraphStep step{node_count, std::vector<float>(node_count * node_size)};
  if (free_node_count == 0) return step;

  const auto make_edge_cliques = [&](auto get_index) {
    cholesky::Cliques pairs;
    for (std::int64_t edge = 0; edge < edge_count; ++edge) {
      if (max(ends[0](edge), ends[1](edge)) < free_node_count)
        pairs.add_pair(get_index(ends[0](edge)), get_index(ends[1](edge)));
    }
    return pairs;
  };
  const std::vector<int> node_offsets = pose_graph::compute_node_offsets(
      make_edge_cliques([](auto node) { return static_cast<int>(node); }), free_node_count, node_size);
  std::vector<double> solution(std::ranges::max(node_offsets) + node_size);
  const cholesky::TilePattern pattern(static_cast<int>(solution.size()),
                                      make_edge_cliques([&](auto node) { return node_offsets[node]; }),
                                      pose_graph::max_multiplication_count);
  if (std::isinf(pattern.multiplication_count)) {
    throw InputError(
        fmt::format("{} couples the {} free nodes too densely: factorizing would take more than {:.0e} "
                    "multiplications; remove some loop edges",
                    graph.first.name, free_node_count, pose_graph::max_multiplication_count));
  }

  Scratch scratch(context.get_arena());
  const cholesky::TiledCholesky cholesky(context, scratch, pattern);
  const pose_graph::Incidence incidence(ends, node_offsets);
  context.backend().clear(cholesky.get_values(), cholesky.get_index().size() * sizeof(double));
  launch_warps(context, free_node_count,
               pose_graph::AssemblePoseGraph{.graph = graph,
                                             .options = options,
                                             .node_offsets = scratch.upload(node_offsets),
                                             .starts = scratch.upload(incidence.starts),
                                             .ends = scratch.upload(incidence.ends),
                                             .index = cholesky.get_index(),
                                             .values = cholesky.get_values()});
  if (!cholesky.solve(solution) || !std::ranges::all_of(solution, [](double x) { return abs(x) < 1e30; })) {
    throw InputError(
        fmt::format("the pose graph has no finite step: check {}, {} and {} for NaN, or increase the damping (absolute "
                    "{}, relative {})",
                    graph.by_first.name, graph.by_second.name, graph.errors.name, options.absolute_damping,
                    options.relative_damping));
  }
  for (int i = 0; i < free_node_count * node_size; ++i)
    step.values[i] = static_cast<float>(solution[node_offsets[i / node_size] + i % node_size]);
  return step;
}

}  // namespace rayknit
