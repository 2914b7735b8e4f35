#include "rayknit/sfm/mapper/rotation_averaging.h"

#include <algorithm>
#include <numeric>

#include "rayknit/core/disjoint_sets.h"
#include "rayknit/sfm/mapper/block_system.h"
#include "rayknit/sfm/mapper/edge_agreement.h"
#include "rayknit/sfm/mapper/tracks.h"

namespace rayknit::mapping {
namespace {

/// The error of a relative rotation between cameras whose intrinsics are approximate.
constexpr double rotation_tolerance_rad = 5 * degree;

struct RotationEdge {
  int first = 0, second = 0;
  /// The estimates of second_from_first. They differ if the matches lie on a plane, which has two solutions.
  std::array<Rotation, 2> candidates = {};
  /// Zero if there is no estimate.
  double weight = 0;

  /// Returns the relative rotation in the direction that starts at `source`.
  [[nodiscard]] Rotation get_rotation_from(int source, int candidate) const {
    return source == first ? candidates[candidate] : candidates[candidate].inverse();
  }
};

/// For each image, its neighbors in ascending order and the indices of their edges.
using RotationAdjacency = std::vector<std::vector<std::pair<int, int>>>;

RotationAdjacency make_rotation_adjacency(int image_count, std::span<const RotationEdge> edges) {
  RotationAdjacency adjacency(image_count);
  for (int i = 0; i < std::ssize(edges); ++i) {
    adjacency[edges[i].first].emplace_back(edges[i].second, i);
    adjacency[edges[i].second].emplace_back(edges[i].first, i);
  }
  for (auto& neighbors : adjacency) std::ranges::sort(neighbors);
  return adjacency;
}

std::vector<RotationEdge> estimate_relative_rotations(const Problem& problem, const Reconstruction& reconstruction) {
  constexpr int edges_per_image = 10;
  constexpr double max_error_px = 4;
  constexpr double min_agreement = 0.75;
  const StepTimer timer(problem.log, "relative poses");
  const std::vector<ImageGeometry> geometries = make_image_geometries(problem, reconstruction);
  const std::vector<int> indices = find_essential_edges(problem, reconstruction.edge_statuses, edges_per_image);
  std::vector<RotationEdge> edges(indices.size());
  problem.context.threads().for_each(indices.size(), [&](std::size_t i) {
    const Edge& edge = problem.edges[indices[i]];
    if (measure_edge_agreement(edge, geometries, max_error_px) >= min_agreement) {
      const Rotation rotation =
          reconstruction.poses[edge.second]->rotation * reconstruction.poses[edge.first]->rotation.inverse();
      edges[i] = {edge.first, edge.second, {rotation, rotation}, edge.strength};
    } else if (const std::optional<RelativePose> pose = estimate_edge_pose(edge, geometries)) {
      edges[i] = {edge.first,
                  edge.second,
                  {pose->second_from_first.rotation, pose->alternative.value_or(pose->second_from_first).rotation},
                  edge.strength};
    }
  });
  std::erase_if(edges, [](const RotationEdge& edge) { return edge.weight == 0; });
  return edges;
}

/// Orders the edge's candidates by how well they close triangles, and reduces its weight if they close few.
RotationEdge check_triangles(RotationEdge edge, std::span<const RotationEdge> edges,
                             const RotationAdjacency& adjacency) {
  // The neighbors of the image with fewer edges are searched among those of the other.
  const bool is_first_smaller = adjacency[edge.first].size() <= adjacency[edge.second].size();
  const int source = is_first_smaller ? edge.first : edge.second;
  const auto& target_neighbors = adjacency[is_first_smaller ? edge.second : edge.first];
  std::array<double, 2> supports{};
  int triangle_count = 0;
  for (const auto& [neighbor, source_edge] : adjacency[source]) {
    const auto target_entry = std::ranges::lower_bound(target_neighbors, std::pair(neighbor, 0));
    if (target_entry == target_neighbors.end() || target_entry->first != neighbor) continue;
    ++triangle_count;
    for (int candidate = 0; candidate < 2; ++candidate) {
      double error = std::numbers::pi;
      for (int path = 0; path < 4; ++path) {
        const Rotation cycle = edge.get_rotation_from(source, candidate).inverse() *
                               edges[target_entry->second].get_rotation_from(neighbor, path / 2) *
                               edges[source_edge].get_rotation_from(source, path % 2);
        error = min(error, 2 * norm(cycle.axis));
      }
      supports[candidate] += 1 / (1 + square(error / rotation_tolerance_rad));
    }
  }
  if (supports[1] > supports[0]) std::swap(edge.candidates[0], edge.candidates[1]);
  edge.weight *= (max(supports[0], supports[1]) + 0.5) / (triangle_count + 1);
  return edge;
}

/// Composes the rotations along a maximum spanning forest.
std::vector<Rotation> initialize_rotations(int image_count, std::vector<RotationEdge> edges) {
  std::ranges::stable_sort(edges, std::greater(), &RotationEdge::weight);
  DisjointSets components(image_count);
  std::vector<RotationEdge> tree;
  for (const RotationEdge& edge : edges) {
    if (components.merge_sets(edge.first, edge.second)) tree.push_back(edge);
  }
  const RotationAdjacency adjacency = make_rotation_adjacency(image_count, tree);
  std::vector<Rotation> rotations(image_count);
  std::vector<bool> is_visited(image_count);
  for (int root = 0; root < image_count; ++root) {
    for (std::vector stack(is_visited[root] ? 0 : 1, root); !stack.empty();) {
      const int image = stack.back();
      stack.pop_back();
      is_visited[image] = true;
      for (const auto& [neighbor, edge] : adjacency[image]) {
        if (is_visited[neighbor]) continue;
        rotations[neighbor] = tree[edge].get_rotation_from(image, 0) * rotations[image];
        stack.push_back(neighbor);
      }
    }
  }
  return rotations;
}

/// Returns the rotation vector in the world's frame by which the second image must turn relative to the first.
Vec3d compute_rotation_residual(const RotationEdge& edge, std::span<const Rotation> rotations) {
  const Rotation a = rotations[edge.second].inverse() * edge.candidates[0] * rotations[edge.first];
  const Rotation b = rotations[edge.second].inverse() * edge.candidates[1] * rotations[edge.first];
  return (abs(a.w) >= abs(b.w) ? a : b).vector();
}

/// Takes one reweighted least-squares step, and returns its largest angle.
double update_rotations(std::span<const RotationEdge> edges, bool is_convex, BlockSystem& system,
                        std::vector<Rotation>& rotations) {
  constexpr double min_l1_residual_rad = 0.5 * degree;
  const int image_count = static_cast<int>(rotations.size());
  std::vector<Vec3d> rhs(image_count);
  for (int i = 0; i < image_count; ++i) system.clear_row(i);
  for (const RotationEdge& edge : edges) {
    const Vec3d residual = compute_rotation_residual(edge, rotations);
    const double weight = is_convex ? edge.weight / max(norm(residual), min_l1_residual_rad)
                                    : edge.weight / square(1 + square(norm(residual) / rotation_tolerance_rad));
    const Mat3d block{{weight, 0, 0}, {0, weight, 0}, {0, 0, weight}};
    system.get_block(edge.second, edge.first) = -1. * block;
    for (const int image : {edge.first, edge.second})
      system.get_block(image, image) = system.get_block(image, image) + block;
    rhs[edge.first] = rhs[edge.first] - weight * residual;
    rhs[edge.second] = rhs[edge.second] + weight * residual;
  }
  const std::vector<Vec3d> steps = system.solve(rhs);
  double max_angle = 0;
  for (int i = 0; i < image_count; ++i) {
    rotations[i] = rotations[i] * Rotation::from_vector(steps[i]);
    max_angle = max(max_angle, norm(steps[i]));
  }
  return max_angle;
}

/// Minimizes the L1 norm of the residuals, and then their Geman-McClure loss.
void refine_rotations(const Context& context, std::span<const RotationEdge> edges, std::vector<Rotation>& rotations) {
  constexpr int max_iteration_count = 15;
  constexpr double min_step_rad = 0.1 * degree;
  std::vector<std::vector<int>> columns(rotations.size());
  for (const RotationEdge& edge : edges) columns[edge.second].push_back(edge.first);
  for (int i = 0; i < std::ssize(columns); ++i) {
    columns[i].push_back(i);
    std::ranges::sort(columns[i]);
  }
  BlockSystem system(context, columns);
  for (const bool is_convex : {true, false}) {
    for (int iteration = 0; iteration < max_iteration_count; ++iteration) {
      if (update_rotations(edges, is_convex, system, rotations) < min_step_rad) break;
    }
  }
}

}  // namespace

std::optional<RelativePose> estimate_edge_pose(const Edge& edge, std::span<const ImageGeometry> geometries) {
  constexpr std::size_t sample_count = 60;
  constexpr double max_error_px = 4;
  const ImageGeometry& first = geometries[edge.first];
  const ImageGeometry& second = geometries[edge.second];
  std::vector<Vec3d> first_bearings, second_bearings;
  const std::size_t stride = edge.get_sample_stride(sample_count);
  for (std::size_t i = 0; i < edge.matches.size(); i += stride) {
    first_bearings.push_back(first.compute_bearing(edge.matches[i].first));
    second_bearings.push_back(second.compute_bearing(edge.matches[i].second));
  }
  std::optional<RelativePose> pose = estimate_relative_pose(
      {first_bearings, second_bearings}, max_error_px * (first.pixel_angle + second.pixel_angle) / 2);
  if (pose && 2 * pose->inliers.size() < first_bearings.size()) pose.reset();
  return pose;
}

void average_rotations(const Problem& problem, Reconstruction& reconstruction) {
  const int image_count = problem.get_image_count();
  const std::vector<RotationEdge> estimates = estimate_relative_rotations(problem, reconstruction);
  const StepTimer timer(problem.log, "rotation averaging");
  const RotationAdjacency adjacency = make_rotation_adjacency(image_count, estimates);
  std::vector<RotationEdge> edges(estimates.size());
  problem.context.threads().for_each(
      edges.size(), [&](std::size_t i) { edges[i] = check_triangles(estimates[i], estimates, adjacency); });
  std::vector<Rotation> rotations = initialize_rotations(image_count, edges);
  refine_rotations(problem.context, edges, rotations);

  DisjointSets components(image_count);
  for (const RotationEdge& edge : edges) {
    if (norm(compute_rotation_residual(edge, rotations)) < 2 * rotation_tolerance_rad)
      components.merge_sets(edge.first, edge.second);
  }
  std::vector<int> sizes(image_count);
  for (int i = 0; i < image_count; ++i) ++sizes[components.find_root(i)];
  const auto largest_root = std::ranges::max_element(sizes) - sizes.begin();
  for (int i = 0; i < image_count; ++i) {
    reconstruction.poses[i] = Pose{rotations[i]};
    if (components.find_root(i) != largest_root) reconstruction.unregister_image(i, UnregisteredReason::inconsistent);
  }
  reconstruction.is_georeferenced = false;
}

}  // namespace rayknit::mapping
