#include "rayknit/track/video/initialization.h"

#include <algorithm>
#include <utility>

#include "rayknit/core/statistics.h"
#include "rayknit/track/video/adjustment.h"
#include "rayknit/track/video/relative_pose.h"

namespace rayknit::video {
namespace {

constexpr std::size_t min_two_view_observation_count = 30;
/// Parallax is the median error of the best pure rotation.
constexpr float min_parallax_px = 1.5f;
/// Weights are capped, since a patch of high contrast may lie on a moving object.
constexpr float max_two_view_weight = 10;
/// Two views constrain the focal length weakly, so another one must lower the cost below this fraction.
constexpr float max_focal_change_cost_ratio = 0.85f;
/// Replaces that fraction for a calibrated focal length.
constexpr float max_calibration_change_cost_ratio = 0.5f;
/// A solution is ambiguous if one with a different translation direction has a cost within this ratio.
constexpr float ambiguous_cost_ratio = 1.2f;
constexpr double same_direction_cosine = 0.9;

/// A graph of two keyframes: a copy of another graph's last keyframe, and the new frame.
struct TwoViewProblem {
  KeyframeGraph graph;
  Edge edge;

  TwoViewProblem(const KeyframeGraph& source, const PoseEstimate& estimate)
      : graph{source.camera}, edge{.host = 0, .target = 1, .observations = estimate.edges.front().observations} {
    for (PatchObservation& observation : edge.observations) {
      observation.weight = {min(observation.weight.x, max_two_view_weight),
                            min(observation.weight.y, max_two_view_weight)};
    }
    const Keyframe& host = source.keyframes.back();
    graph.keyframes.push_back({.patches = {host.patches.begin(), host.patches.begin() + host.corner_count},
                               .corner_count = host.corner_count});
    graph.keyframes.push_back({.camera_from_world = estimate.camera_from_world * host.camera_from_world.inverse()});
  }

  [[nodiscard]] const Pose& get_target_from_host() const { return graph.keyframes[1].camera_from_world; }
  [[nodiscard]] const Patch& get_patch(const PatchObservation& observation) const {
    return graph.keyframes[0].patches[observation.patch_index];
  }

  /// Adds discarded solutions to the count of `source`.
  void run_adjustment(const Context& context, FocalLengthMode focal_length_mode, AdjustmentPass pass,
                      KeyframeGraph& source) {
    GraphAdjustment adjustment(context, graph, 0);
    adjustment.free_keyframes(0);
    if (focal_length_mode != FocalLengthMode::fixed) adjustment.free_focal_length();
    adjustment.add_edge(edge);
    adjustment.solve({pass});
    source.discarded_solution_count += std::exchange(graph.discarded_solution_count, 0);
  }

  /// Sets the pose and the disparities, scaled to a median depth of 1. `target_from_host` has a unit translation.
  void triangulate(const Pose& target_from_host) {
    constexpr float prior_information = 1e3f;
    constexpr float max_disparity = 20;
    const PatchReprojector reprojector(graph.camera, target_from_host);
    std::vector<Patch>& patches = graph.keyframes[0].patches;
    std::vector<float> disparities;
    for (const PatchObservation& observation : edge.observations) {
      Patch& patch = patches[observation.patch_index];
      patch.disparity =
          reprojector.triangulate({.position = patch.position, .disparity = 0}, observation, prior_information);
      disparities.push_back(patch.disparity);
    }
    const float median = max(compute_median(disparities), 1e-3f);
    for (const PatchObservation& observation : edge.observations) {
      float& disparity = patches[observation.patch_index].disparity;
      disparity = min(disparity / median, max_disparity);
    }
    graph.keyframes[1].camera_from_world = {target_from_host.rotation, median * target_from_host.translation};
    graph.has_depth = true;
  }

  struct Errors {
    float median_px;
    /// The mean of the Cauchy loss, with errors truncated at 3 pixels.
    float cost;
  };
  [[nodiscard]] Errors compute_errors() const {
    const PatchReprojector reprojector(graph.camera, get_target_from_host());
    std::vector<float> errors_px;
    float cost = 0;
    for (const PatchObservation& observation : edge.observations) {
      errors_px.push_back(reprojector.compute_error_px(get_patch(observation), observation));
      cost += std::log1p(min(square(errors_px.back()), 9.f) * min(observation.weight.x, observation.weight.y));
    }
    return {compute_median(errors_px), cost / static_cast<float>(errors_px.size())};
  }
};

struct TwoViewSolution {
  TwoViewProblem problem;
  TwoViewProblem::Errors errors;

  [[nodiscard]] float get_cost() const { return errors.cost; }
  [[nodiscard]] Vec3d get_direction() const { return normalized(problem.get_target_from_host().translation); }
};

/// The cost has a local minimum for each ambiguity of the motion, so this adjusts several hypotheses. It starts them
/// at the rotation of `rotation_only`.
std::deque<TwoViewSolution> solve_two_views(const Context& context, KeyframeGraph& graph, const PoseEstimate& estimate,
                                            const TwoViewProblem& rotation_only) {
  std::deque<TwoViewSolution> solutions;
  const auto add_solutions = [&](double focal_factor, float max_cost) {
    const bool changes_focal_length = focal_factor != 1;
    Pinhole camera = graph.camera;
    camera.fx *= focal_factor;
    camera.fy *= focal_factor;
    // Pan and tilt scale inversely with the focal length. Roll does not.
    const Vec3d rotation_vector = rotation_only.get_target_from_host().rotation.vector();
    const Vec3d scaled = rotation_only.graph.camera.fx / camera.fx * rotation_vector;
    const Rotation rotation = Rotation::from_vector({scaled.x, scaled.y, rotation_vector.z});
    for (const RelativePoseHypothesis& hypothesis : find_relative_poses(
             camera, rotation_only.graph.keyframes[0].patches, rotation_only.edge.observations, rotation)) {
      TwoViewProblem problem(graph, estimate);
      problem.graph.camera = camera;
      problem.triangulate(hypothesis.target_from_host);
      problem.run_adjustment(context, FocalLengthMode::fixed, {Loss::cauchy, 1.5f, changes_focal_length ? 3 : 8},
                             graph);
      if (changes_focal_length)
        problem.run_adjustment(context, FocalLengthMode::estimated, {Loss::cauchy, 1.5f, 5}, graph);
      const TwoViewProblem::Errors errors = problem.compute_errors();
      if (errors.cost < max_cost && abs(std::log(problem.graph.camera.fx / graph.camera.fx)) < 1)
        solutions.push_back({std::move(problem), errors});
      if (changes_focal_length) break;
    }
  };
  add_solutions(1, INFINITY);
  // The stored positions of a graph with distortion are valid only for its focal length.
  if (solutions.empty() || graph.focal_length_mode == FocalLengthMode::fixed || !graph.distortion.is_zero())
    return solutions;
  const float max_cost_ratio = graph.focal_length_mode == FocalLengthMode::calibrated
                                   ? max_calibration_change_cost_ratio
                                   : max_focal_change_cost_ratio;
  const float max_cost =
      max_cost_ratio * std::ranges::min_element(solutions, {}, &TwoViewSolution::get_cost)->get_cost();
  for (const double focal_factor : {0.7, 1.4}) add_solutions(focal_factor, max_cost);
  return solutions;
}

/// Copies the inliers' disparities, the pose and the camera from `problem`, unless it has too few inliers.
bool apply_two_view_solution(const TwoViewProblem& problem, KeyframeGraph& graph, PoseEstimate& estimate) {
  const Pose& target_from_host = problem.get_target_from_host();
  const PatchReprojector reprojector(problem.graph.camera, target_from_host);
  std::vector<int> inlier_indices;
  std::vector<float> disparities;
  for (const PatchObservation& observation : problem.edge.observations) {
    if (!reprojector.is_inlier(problem.get_patch(observation), observation)) continue;
    inlier_indices.push_back(observation.patch_index);
    disparities.push_back(problem.get_patch(observation).disparity);
  }
  estimate.inlier_count = static_cast<int>(inlier_indices.size());
  if (!estimate.is_valid()) return false;
  // The median depth becomes the unit of length.
  const float median = max(compute_median(disparities), 1e-3f);
  Keyframe& host = graph.keyframes.back();
  for (const int i : inlier_indices)
    host.patches[i].disparity = problem.graph.keyframes[0].patches[i].disparity / median;
  estimate.camera_from_world =
      Pose{target_from_host.rotation, median * target_from_host.translation} * host.camera_from_world;
  graph.camera = problem.graph.camera;
  graph.has_depth = true;
  return true;
}

}  // namespace

bool initialize_from_parallax(const Context& context, KeyframeGraph& graph, PoseEstimate& estimate) {
  if (estimate.edges.front().observations.size() < min_two_view_observation_count) return false;
  TwoViewProblem rotation_only(graph, estimate);
  if (rotation_only.compute_errors().median_px < min_parallax_px) return false;
  // The focal length is refined first, so that its error is not mistaken for parallax.
  rotation_only.run_adjustment(context, graph.focal_length_mode, {Loss::cauchy, 1, 8}, graph);
  const float parallax_px = rotation_only.compute_errors().median_px;
  if (parallax_px < min_parallax_px) return false;

  const std::deque<TwoViewSolution> solutions = solve_two_views(context, graph, estimate, rotation_only);
  if (solutions.empty()) return false;
  const TwoViewSolution& best = *std::ranges::min_element(solutions, {}, &TwoViewSolution::get_cost);
  const bool is_ambiguous = std::ranges::any_of(solutions, [&](const TwoViewSolution& other) {
    return other.get_cost() < ambiguous_cost_ratio * best.get_cost() &&
           !(dot(other.get_direction(), best.get_direction()) > same_direction_cosine);
  });
  if (is_ambiguous && parallax_px < 3 * min_parallax_px) return false;
  // Free depths absorb much of any error, so the error must be far below the parallax. The limit is relaxed when pure
  // rotation has so few inliers that tracking is about to fail.
  const float min_error_reduction = estimate.get_inlier_fraction() < 0.35f ? 4.f : 12.f;
  if (best.errors.median_px > min(parallax_px / min_error_reduction, 1.f)) return false;
  return apply_two_view_solution(best.problem, graph, estimate);
}

}  // namespace rayknit::video
