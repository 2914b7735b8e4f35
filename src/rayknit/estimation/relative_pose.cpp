#include "rayknit/estimation/relative_pose.h"

#include <numeric>

#include "rayknit/estimation/fit_model.h"
#include "rayknit/estimation/problems/epipolar.h"
#include "rayknit/estimation/problems/homography.h"
#include "rayknit/estimation/triangulation.h"
#include "rayknit/geometry/similarity.h"

namespace rayknit {
namespace estimation {
namespace {

/// An evenly spaced subset of the correspondences. It suffices to choose between hypotheses.
struct BearingSubset {
  static constexpr std::size_t max_size = 128;
  std::vector<Vec3d> first, second;

  explicit BearingSubset(const BearingPairs& bearings) {
    const std::size_t size = min(bearings.first.size(), max_size);
    for (std::size_t i = 0; i < size; ++i) {
      first.push_back(bearings.first[i * bearings.first.size() / size]);
      second.push_back(bearings.second[i * bearings.first.size() / size]);
    }
  }
  [[nodiscard]] BearingPairs get_pairs() const { return {first, second}; }
};

/// Returns the MSAC cost of each correspondence. A point behind a camera is an outlier, unless its parallax is within
/// `max_error`.
std::vector<double> compute_pose_costs(const BearingPairs& bearings, const Pose& pose, double max_error) {
  const Mat3d rotation = pose.rotation.matrix(), essential = compute_essential_matrix(pose);
  std::vector<double> costs(bearings.first.size(), 1);
  for (std::size_t i = 0; i < costs.size(); ++i) {
    const Vec3d rotated = rotation * bearings.first[i], second = bearings.second[i];
    const Vec2d depths = compute_scaled_depths(rotated, second, pose.translation);
    if ((depths.x > 0 && depths.y > 0) || compute_squared_sine(rotated, second) < square(max_error)) {
      costs[i] = compute_truncated_cost(EpipolarError::compute_squared_error(essential, bearings.first[i], second),
                                        1 / square(max_error));
    }
  }
  return costs;
}

/// Returns the decomposition of `essential` that has the most points in front of both cameras.
Pose select_decomposition(const BearingPairs& bearings, const Mat3d& essential, double max_error) {
  std::vector<std::uint32_t> inliers;
  for (std::uint32_t i = 0; i < bearings.first.size(); ++i) {
    if (EpipolarError::compute_squared_error(essential, bearings.first[i], bearings.second[i]) < square(max_error))
      inliers.push_back(i);
  }
  const std::vector<Pose> poses = decompose_essential_matrix(essential);
  std::vector<double> scores;
  for (const Pose& pose : poses) {
    const Mat3d rotation = pose.rotation.matrix();
    double score = 0;
    for (const std::uint32_t i : inliers) {
      const Vec3d rotated = rotation * bearings.first[i];
      const Vec2d depths = compute_scaled_depths(rotated, bearings.second[i], pose.translation);
      // The sign of a depth is noise if the parallax is small.
      if (depths.x > 0 && depths.y > 0)
        score += compute_truncated_cost(compute_squared_sine(rotated, bearings.second[i]), 1 / square(max_error));
    }
    scores.push_back(score);
  }
  return poses[std::ranges::max_element(scores) - scores.begin()];
}

/// Returns the two poses of a plane that contains at least half of the points, or none. The first has the plane that
/// faces the first camera more directly.
std::vector<Pose> find_planar_poses(const BearingPairs& bearings, double max_error) {
  // A transfer error has the noise of both views, in two dimensions.
  const double max_transfer_error = 2 * max_error;
  const auto homography = fit_model<HomographyProblem>(bearings.first, bearings.second, max_transfer_error, 16);
  if (!homography) return {};
  Vec3d direction{0, 0, 0};
  std::size_t count = 0;
  for (std::size_t i = 0; i < bearings.first.size(); ++i) {
    if (compute_squared_sine(*homography * bearings.first[i], bearings.second[i]) > square(max_transfer_error))
      continue;
    direction = direction + bearings.first[i];
    ++count;
  }
  std::vector<PlanarPose> solutions = decompose_homography(*homography);
  if (2 * count < bearings.first.size() || solutions.size() < 4) return {};
  std::ranges::stable_sort(solutions, std::greater{}, [&](const PlanarPose& s) { return dot(s.normal, direction); });
  return {refine_relative_pose(bearings, solutions[0].second_from_first, max_error / 2),
          refine_relative_pose(bearings, solutions[1].second_from_first, max_error / 2)};
}

/// Returns the candidate of the lowest cost. If a different one is about as good, returns both in the order of
/// `candidates`.
std::vector<Pose> select_candidates(const BearingPairs& bearings, std::span<const Pose> candidates, double max_error) {
  std::vector<std::vector<double>> costs;
  for (const Pose& pose : candidates) costs.push_back(compute_pose_costs(bearings, pose, max_error));
  std::vector<double> totals(candidates.size());
  for (std::size_t i = 0; i < bearings.first.size(); ++i) {
    // The outliers of all candidates would only dilute the ratio of the totals.
    if (std::ranges::all_of(costs, [&](const auto& values) { return values[i] >= 1; })) continue;
    for (std::size_t k = 0; k < totals.size(); ++k) totals[k] += costs[k][i];
  }
  // Noise alone makes the costs of a plane's two poses differ by tens of percent, and one outlier by 1.
  const double max_total = 1.5 * std::ranges::min(totals) + 1;
  std::vector<Pose> selected;
  for (std::size_t k = 0; k < totals.size() && selected.size() < 2; ++k) {
    const bool is_distinct =
        selected.empty() || compute_angle_between(selected[0].translation, candidates[k].translation) > 10 * degree;
    if (totals[k] <= max_total && is_distinct) selected.push_back(candidates[k]);
  }
  return selected;
}

RelativePose evaluate_pose(const BearingPairs& bearings, const Pose& pose, double max_error) {
  RelativePose result{pose, {}};
  const std::vector<double> costs = compute_pose_costs(bearings, pose, max_error);
  const Mat3d rotation = pose.rotation.matrix();
  std::vector<double> chords;
  for (std::uint32_t i = 0; i < costs.size(); ++i) {
    if (costs[i] >= 1) continue;
    result.inliers.push_back(i);
    chords.push_back(norm(rotation * bearings.first[i] - bearings.second[i]));
  }
  result.triangulation_angle = 2 * std::asin(min(compute_median(chords) / 2, 1.));
  return result;
}

/// Fits a rotation to the correspondences `indices`. Returns it if it explains nine tenths of them, with a median error
/// of at most `max_median_error`.
std::optional<RelativePose> fit_pure_rotation(const BearingPairs& bearings, std::span<const std::uint32_t> indices,
                                              double max_error, double max_median_error) {
  const double max_squared_error = square(2 * max_error);
  std::vector<double> errors(indices.size());
  Rotation rotation;
  for (int iteration = 0; iteration < 3; ++iteration) {
    // The first fit is to all correspondences, and the others to those with small errors.
    const double limit = 10 * compute_median(std::vector(errors));
    Mat3d moments{};
    for (std::size_t k = 0; k < indices.size(); ++k) {
      const Vec3d a = bearings.first[indices[k]], b = bearings.second[indices[k]];
      if (errors[k] <= limit) moments = moments + Mat3d{a.x * b, a.y * b, a.z * b};
    }
    rotation = find_nearest_rotation(moments);
    const Mat3d matrix = rotation.matrix();
    for (std::size_t k = 0; k < indices.size(); ++k)
      errors[k] = compute_squared_sine(matrix * bearings.first[indices[k]], bearings.second[indices[k]]);
  }
  RelativePose result{{rotation}, {}};
  for (std::size_t k = 0; k < indices.size(); ++k) {
    if (errors[k] < max_squared_error) result.inliers.push_back(indices[k]);
  }
  if (10 * result.inliers.size() < 9 * indices.size() || compute_median(errors) > square(max_median_error))
    return std::nullopt;
  return result;
}

/// Replaces `pose` by a pure rotation if the parallax of its inliers is within their noise.
void detect_pure_rotation(const BearingPairs& bearings, double max_error, RelativePose& pose) {
  // Without a baseline the translation is arbitrary, and a rotation error along it can mimic some parallax.
  if (pose.triangulation_angle > 10 * max_error) return;
  const Mat3d essential = compute_essential_matrix(pose.second_from_first);
  std::vector<double> errors;
  for (const std::uint32_t i : pose.inliers)
    errors.push_back(EpipolarError::compute_squared_error(essential, bearings.first[i], bearings.second[i]));
  // For Gaussian noise, the median error of a rotation is 2.5 times that of an essential matrix.
  const double max_median_error = max(4 * sqrt(compute_median(errors)), 0.01 * max_error);
  if (auto rotation = fit_pure_rotation(bearings, pose.inliers, max_error, max_median_error))
    pose = std::move(*rotation);
}

}  // namespace
}  // namespace estimation

Mat3d compute_essential_matrix(const Pose& second_from_first) {
  return estimation::make_cross_matrix(second_from_first.translation) * second_from_first.rotation.matrix();
}

std::vector<Pose> decompose_essential_matrix(const Mat3d& essential) {
  const auto [u, v, ratio] = estimation::EpipolarChart<double>::from_matrix(essential);
  const Rotation a = Rotation::from_matrix(Mat3d{u.y, -u.x, u.z} * transposed(v));
  const Rotation b = Rotation::from_matrix(Mat3d{-u.y, u.x, u.z} * transposed(v));
  return {{a, u.z}, {a, -u.z}, {b, u.z}, {b, -u.z}};
}

std::vector<PlanarPose> decompose_homography(const Mat3d& homography) {
  // With its middle singular value scaled to 1, H preserves the lengths in two planes, which contain the middle
  // singular vector. One of them is parallel to the scene's plane (Ma, Soatto, Košecká and Sastry 2004).
  const Mat3d gram = transposed(homography) * homography;
  const auto [values, v] =
      compute_eigensystem(Symmetric3<double>{gram.x.x, gram.x.y, gram.x.z, gram.y.y, gram.y.z, gram.z.z});
  if (!(values.y > 0)) return {};
  const Mat3d h = 1 / sqrt(values.y) * homography;
  if (values.z - values.x < 1e-9 * values.y) return {{{find_nearest_rotation(h)}}};
  std::vector<PlanarPose> solutions;
  for (const double sign : {1., -1.}) {
    const Vec3d u = sqrt(values.y - values.x) * v.z + sign * sqrt(values.z - values.y) * v.x;
    const Mat3d plane_frame = estimation::orthonormalize(v.y, u);
    const Mat3d rotation = estimation::orthonormalize(h * v.y, h * u) * transposed(plane_frame);
    const Vec3d translation = h * plane_frame.z - rotation * plane_frame.z;
    solutions.push_back({{Rotation::from_matrix(rotation), translation}, plane_frame.z});
    solutions.push_back({{Rotation::from_matrix(rotation), -translation}, -plane_frame.z});
  }
  return solutions;
}

Pose refine_relative_pose(const BearingPairs& bearings, const Pose& second_from_first, double loss_scale) {
  using namespace estimation;
  if (!(norm(second_from_first.translation) > 0)) return second_from_first;
  const ProblemEstimator<EssentialProblem> estimator{bearings.first, bearings.second, loss_scale};
  const Mat3d essential = estimator.refine_model(compute_essential_matrix(second_from_first), final_iteration_count);
  const Vec3d direction = normalized(second_from_first.translation);
  return std::ranges::max(decompose_essential_matrix(essential), {}, [&](const Pose& pose) {
    return abs((pose.rotation * second_from_first.rotation.inverse()).w) + dot(pose.translation, direction);
  });
}

std::optional<RelativePose> estimate_relative_pose(const BearingPairs& bearings, double max_error) {
  using namespace estimation;
  // Suffices for an inlier fraction of 37%.
  constexpr int max_trial_count = 1000;
  constexpr std::size_t sample_size = EssentialProblem::sample_size;
  if (bearings.first.size() <= sample_size) return std::nullopt;
  const BearingSubset subset(bearings);
  std::vector<std::uint32_t> all_indices(bearings.first.size());
  std::ranges::iota(all_indices, 0);
  const auto essential = fit_model<EssentialProblem>(subset.first, subset.second, max_error, max_trial_count);
  // Identical bearings make the five-point problem singular.
  if (!essential) return fit_pure_rotation(bearings, all_indices, max_error, max_error);

  std::vector<Pose> candidates = find_planar_poses(subset.get_pairs(), max_error);
  // The general solution is usually also one of the plane's, which are in order of preference.
  candidates.push_back(select_decomposition(subset.get_pairs(), *essential, max_error));
  if (candidates.size() > 1) candidates = select_candidates(bearings, candidates, max_error);
  RelativePose result =
      evaluate_pose(bearings, refine_relative_pose(bearings, candidates[0], max_error / 2), max_error);
  if (candidates.size() > 1) result.alternative = candidates[1];
  if (result.inliers.size() <= sample_size) return fit_pure_rotation(bearings, all_indices, max_error, max_error);
  detect_pure_rotation(bearings, max_error, result);
  return result;
}

}  // namespace rayknit
