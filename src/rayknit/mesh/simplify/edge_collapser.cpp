#include "rayknit/mesh/simplify/edge_collapser.h"

#include <limits>

#include "rayknit/compute/launch.h"
#include "rayknit/core/statistics.h"

namespace rayknit::meshing {
namespace {

constexpr int cost_sample_count = 4096;

template <class Kernel>
void launch_collapse_kernel(const Context& context, int count, const Kernel& kernel) {
  launch_thread_blocks(context, context.on_gpu() ? compute_thread_block_count<Kernel>(count) : count / 2048, 0, kernel);
}

}  // namespace

EdgeCollapser::EdgeCollapser(const Context& context, const CollapseInput& input)
    : context_(context),
      vertices_{{{context, input.get_vertex_count()}, {context, input.get_vertex_count()}}},
      corners_{{{context, 3 * input.triangles.size()}, {context, 3 * input.triangles.size()}}},
      rejected_neighbors_{{{context, input.get_vertex_count()}, {context, input.get_vertex_count()}}},
      starts_(context, input.get_vertex_count() + 1),
      is_changed_(context, input.get_vertex_count()),
      merge_targets_(context, input.get_vertex_count()),
      is_vertex_used_(context, input.get_vertex_count()),
      fans_(context, 6 * input.triangles.size() + 3 * FanEdges::margin),
      proposals_(context, input.get_vertex_count()),
      priorities_(context, input.get_vertex_count()),
      cost_samples_(context, cost_sample_count),
      mesh_{.vertices = vertices_[0].data(),
            .vertex_count = static_cast<int>(input.get_vertex_count()),
            .corners = corners_[0].data(),
            .triangle_count = static_cast<int>(input.triangles.size()),
            .starts = starts_.data(),
            .corner_order = corners_[1].data(),
            .fans = {fans_.data() + FanEdges::margin, fans_.data() + 3 * input.triangles.size() + 2 * FanEdges::margin},
            .rejected_neighbors = rejected_neighbors_[0].data()} {
  context.backend().upload(mesh_.corners, input.triangles.data(), input.triangles.size_bytes());
  vertices_[0].upload_from(input.get_vertex_count(), [&](std::size_t begin, std::size_t end, QuadricVertex* vertices) {
    for (std::size_t i = begin; i < end; ++i) vertices[i - begin] = input.get_vertex(i);
  });
  if (input.tolerances.empty()) return;
  // The proposals are not in use before the first round.
  auto* tolerances = reinterpret_cast<float*>(proposals_.data());
  context.backend().upload(tolerances, input.tolerances.data(), input.tolerances.size_bytes());
  sort_corners();
  launch_collapse_kernel(context, mesh_.vertex_count, InitializeQuadrics{{mesh_}, tolerances});
}

std::size_t EdgeCollapser::estimate_bytes(std::size_t vertex_count, std::size_t triangle_count) {
  // A corner has its two buffers, two words in its fan and three for sorting. A vertex has six words, its priority and
  // three counters for sorting.
  constexpr std::size_t word = sizeof(std::int32_t);
  return vertex_count * (2 * sizeof(QuadricVertex) + sizeof(CollapseProposal) + 11 * word) +
         3 * triangle_count * 7 * word;
}

void EdgeCollapser::sort_corners() {
  context_.backend().order_by_key(mesh_.corners, 1, 3 * mesh_.triangle_count, mesh_.vertex_count, mesh_.corner_order,
                                  mesh_.starts);
}

Array<float> EdgeCollapser::propose_collapses() {
  sort_corners();
  const int stride = mesh_.vertex_count / cost_sample_count + 1;
  launch_collapse_kernel(context_, mesh_.vertex_count,
                         ProposeCollapses{{mesh_}, proposals_.data(), cost_samples_.data(), stride});
  Array<float> costs = cost_samples_.download_first((mesh_.vertex_count + stride - 1) / stride);
  std::erase(costs, std::numeric_limits<float>::max());
  return costs;
}

void EdgeCollapser::apply_collapses(float max_cost, int round) {
  // One pass selects about half of a maximal set of independent collapses, and three nearly all of it.
  constexpr int pass_count = 3;
  context_.backend().clear(priorities_.data(), mesh_.vertex_count * sizeof(std::uint64_t));
  for (int pass = 0; pass < pass_count; ++pass) {
    const CollapseSelection selection{.proposals = proposals_.data(),
                                      .priorities = priorities_.data(),
                                      .is_changed = is_changed_.data(),
                                      .merge_targets = merge_targets_.data(),
                                      .max_cost = max_cost,
                                      .round = round,
                                      .pass = pass};
    launch_collapse_kernel(context_, mesh_.vertex_count, PublishPriorities{{mesh_}, selection});
    launch_collapse_kernel(context_, mesh_.vertex_count, ApplyCollapses{{mesh_}, selection});
  }
}

void EdgeCollapser::compact() {
  Backend& backend = context_.backend();
  const CollapseMesh previous = mesh_;
  const std::size_t flag_bytes = previous.vertex_count * sizeof(std::int32_t);
  // The adjacency is no longer needed, so its memory holds the flags and the indices.
  std::int32_t* is_triangle_used = fans_.data();
  std::int32_t* triangle_indices = is_triangle_used + previous.triangle_count;
  std::int32_t* vertex_indices = starts_.data();
  backend.clear(is_vertex_used_.data(), flag_bytes);
  launch_collapse_kernel(context_, previous.triangle_count,
                         MarkSurvivors{{previous}, merge_targets_.data(), is_vertex_used_.data(), is_triangle_used});
  mesh_.vertex_count = backend.find_nonzero(is_vertex_used_.data(), previous.vertex_count, vertex_indices);
  mesh_.triangle_count = backend.find_nonzero(is_triangle_used, previous.triangle_count, triangle_indices);
  std::swap(vertices_[0], vertices_[1]);
  mesh_.vertices = vertices_[0].data();
  std::swap(rejected_neighbors_[0], rejected_neighbors_[1]);
  mesh_.rejected_neighbors = rejected_neighbors_[0].data();
  std::swap(mesh_.corners, mesh_.corner_order);
  std::int32_t* new_vertex_indices = is_vertex_used_.data();
  launch_collapse_kernel(context_, mesh_.vertex_count,
                         CompactVertices{{mesh_},
                                         previous.vertices,
                                         previous.rejected_neighbors,
                                         vertex_indices,
                                         is_changed_.data(),
                                         new_vertex_indices});
  launch_collapse_kernel(context_, mesh_.triangle_count,
                         CompactTriangles{{mesh_}, previous.corners, triangle_indices, new_vertex_indices});
  backend.clear(is_changed_.data(), flag_bytes);
  backend.clear(merge_targets_.data(), flag_bytes);
}

QuadricMesh EdgeCollapser::simplify(const SimplifyOptions& options) {
  // A vertex whose collapse was rejected proposes another edge in the next round, so one slow round is not the end.
  constexpr int max_slow_round_count = 2, max_stalled_round_count = 16;
  compact();
  int slow_round_count = 0, stalled_round_count = 0;
  for (int round = 0; mesh_.triangle_count > 0 && stalled_round_count < max_stalled_round_count; ++round) {
    const double count = mesh_.triangle_count;
    const double excess_fraction = 1 - static_cast<double>(options.max_triangle_count.value_or(SIZE_MAX)) / count;
    if (excess_fraction <= 0 && (options.max_error == 0 || slow_round_count >= max_slow_round_count)) break;
    Array<float> costs = propose_collapses();
    float max_cost = square(options.max_error);
    if (excess_fraction > 0) {
      // The cheaper half competes, or near the limit few more proposals than are needed to reach it.
      const double fraction = std::min(0.5, excess_fraction + 0.02) + 0.1 * stalled_round_count;
      max_cost = std::max(max_cost, compute_quantile(costs, std::min(fraction, 1.0)));
    }
    apply_collapses(max_cost, round);
    compact();
    slow_round_count = mesh_.triangle_count > 0.98 * count ? slow_round_count + 1 : 0;
    stalled_round_count = mesh_.triangle_count > 0.999 * count ? stalled_round_count + 1 : 0;
  }
  QuadricMesh result{vertices_[0].download_first(mesh_.vertex_count), Array<Triangle>(mesh_.triangle_count)};
  context_.backend().download(result.triangles.data(), mesh_.corners, result.triangles.size() * sizeof(Triangle));
  return result;
}

}  // namespace rayknit::meshing
