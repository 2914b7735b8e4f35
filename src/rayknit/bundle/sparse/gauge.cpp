#include "rayknit/bundle/sparse/gauge.h"

#include <algorithm>
#include <set>

#include "rayknit/bundle/sparse/prior_fit.h"
#include "rayknit/estimation/ransac.h"
#include "rayknit/geometry/coordinate_median.h"

namespace rayknit::sparse {
namespace {

/// The constraints that remove gauge freedom from a connected component.
struct GaugeConstraints {
  GaugeConstraints(const Bundle& bundle, const ConnectedComponents::Component& component, const AdjustOptions& options)
      : is_fixed(component.has_constant_points || options.fixed_points || options.fixed_poses) {
    for (const int i : component.images) {
      const BundleImage& image = bundle.images[i];
      if (bundle.frames[image.frame].constant) constant_frames.insert(image.frame);
      if (image.mount == no_mount) continue;
      const BundlePose& sensor = bundle.mounts[image.mount];
      has_scale |= (sensor.constant || options.fixed_rigs) && norm(sensor.pose.translation) > 0;
    }
  }

  /// Returns whether the component can be translated and rotated.
  [[nodiscard]] bool is_movable() const { return !is_fixed && constant_frames.empty(); }

  bool is_fixed;
  bool has_scale = false;
  std::set<int> constant_frames;
};

using Transforms = std::vector<std::optional<Similarity>>;

void apply_transforms(const ConnectedComponents& components, const Transforms& transforms, BundleState& state) {
  const auto for_each_transformed = [&](const std::vector<int>& component_indices, auto& items, auto transform) {
    for (std::size_t i = 0; i < items.size(); ++i) {
      if (component_indices[i] != ConnectedComponents::none && transforms[component_indices[i]])
        transform(items[i], *transforms[component_indices[i]]);
    }
  };
  for_each_transformed(components.point_components, state.points,
                       [](Vec3d& point, const Similarity& transform) { point = transform * point; });
  for_each_transformed(components.frame_components, state.frames, [](BundlePose& frame, const Similarity& transform) {
    if (!frame.constant) frame.pose = transform.transform_camera(frame.pose);
  });
  for_each_transformed(components.sensor_components, state.mounts, [](BundlePose& sensor, const Similarity& transform) {
    sensor.pose.translation = transform.scale * sensor.pose.translation;
  });
}

/// Applies `transform` to the points that no image observes, except the constant ones.
void transform_unobserved_points(const Bundle& bundle, const ConnectedComponents& components,
                                 const Similarity& transform, BundleState& state) {
  for (std::size_t i = 0; i < state.points.size(); ++i) {
    if (components.point_components[i] == ConnectedComponents::none) state.points[i] = transform * state.points[i];
  }
  for (const std::uint32_t point : bundle.constant_points) state.points[point] = bundle.points[point];
}

/// How the adjustment changed one camera.
struct CameraChange {
  Rotation start_from_result;
  Vec3d start_center, result_center;
};

std::vector<CameraChange> list_camera_changes(const Bundle& bundle, const BundleState& start, const BundleState& result,
                                              const ConnectedComponents::Component& component) {
  std::vector<CameraChange> changes;
  for (const int i : component.images) {
    const Pose start_pose = start.camera_from_world(bundle.images[i]);
    const Pose result_pose = result.camera_from_world(bundle.images[i]);
    changes.push_back(
        {start_pose.rotation.inverse() * result_pose.rotation, start_pose.centre(), result_pose.centre()});
  }
  return changes;
}

struct RotationEstimator {
  using Model = Rotation;
  static constexpr std::size_t sample_size = 1;

  [[nodiscard]] std::size_t size() const { return changes.size(); }
  [[nodiscard]] Rotation fit_sample(const std::array<std::size_t, sample_size>& sample) const {
    return changes[sample[0]].start_from_result;
  }
  /// Returns 2 sin(angle / 2), which is the angle to third order.
  [[nodiscard]] double compute_residual(const Rotation& model, std::size_t index) const {
    return 2 * norm((model.inverse() * changes[index].start_from_result).axis);
  }

  std::span<const CameraChange> changes;
};

/// A residual is an outlier's if it exceeds this multiple of the median residual.
constexpr double outlier_residual_ratio = 10;

/// Returns the mean of the rotations that are not outliers.
Rotation estimate_mean_rotation(std::span<const CameraChange> changes) {
  // Below this, a residual has little effect on the mean.
  constexpr double min_outlier_angle_rad = 2 * degree;
  const RotationEstimator estimator{changes};
  const RansacResult result = run_ransac(estimator, {.max_trial_count = 20});
  const double threshold = max(outlier_residual_ratio * result.cost, min_outlier_angle_rad);
  Mat3d sum{};
  for (std::size_t i = 0; i < changes.size(); ++i) {
    if (!result.model || estimator.compute_residual(*result.model, i) <= threshold)
      sum = sum + changes[i].start_from_result.matrix();
  }
  return find_nearest_rotation(sum);
}

struct BaselineStatistics {
  /// The most frequent ratio of the start's baselines to the result's.
  double scale = 1;
  double median_length = 0;
};

/// Samples pairs of cameras. A pair that is closer than 1% of the scene's `depth` says little about the scale.
BaselineStatistics compare_baselines(std::span<const CameraChange> changes, double depth) {
  constexpr int pair_count = 1000;
  std::vector<double> ratios;
  std::vector<double> lengths;
  for (int trial = 0; trial < pair_count; ++trial) {
    std::array<std::size_t, 2> pair{};
    UniformSampler{}(trial, changes.size(), pair);
    const double result_length = norm(changes[pair[0]].result_center - changes[pair[1]].result_center);
    if (!(result_length > 0.01 * depth)) continue;
    lengths.push_back(norm(changes[pair[0]].start_center - changes[pair[1]].start_center));
    ratios.push_back(lengths.back() / result_length);
  }
  if (ratios.empty()) return {.median_length = depth};
  // The mode is the middle of the narrowest range that contains 40% of the ratios. With one outlier among four cameras,
  // half of the pairs are inliers.
  std::ranges::sort(ratios);
  const std::size_t range_size = ratios.size() * 2 / 5;
  BaselineStatistics statistics{ratios[ratios.size() / 2], compute_median(lengths)};
  double min_width = std::numeric_limits<double>::infinity();
  for (std::size_t first = 0; first + range_size < ratios.size(); ++first) {
    const double width = ratios[first + range_size] / ratios[first];
    if (!(width < min_width)) continue;
    min_width = width;
    statistics.scale = ratios[first + range_size / 2];
  }
  return statistics;
}

/// Removes the cameras whose centers moved far more than the others, relative to the similarity of the majority.
/// Returns the scale of that similarity if it removed any.
std::optional<double> remove_displaced_cameras(std::vector<CameraChange>& changes, Rotation rotation, double depth) {
  // Below this fraction of the median baseline, a residual moves the centroid by at most 0.5% of that baseline. The
  // upper bound admits the bending of an ordinary adjustment, which reaches 10% in BAL's Ladybug problem.
  const double min_outlier_distance = min(0.005 * static_cast<double>(changes.size()), 0.15);
  // Among three cameras, only one pair does not contain the outlier, and nothing confirms it.
  if (changes.size() < 4) return std::nullopt;
  const BaselineStatistics baselines = compare_baselines(changes, depth);
  const Similarity fit{changes.front().result_center, changes.front().start_center, rotation, baselines.scale};
  std::vector<Vec3d> offsets;
  for (const CameraChange& change : changes) offsets.push_back(change.start_center - fit * change.result_center);
  const Vec3d translation = compute_coordinate_median(offsets);
  const auto compute_residual = [&](const CameraChange& change) {
    return norm(change.start_center - fit * change.result_center - translation);
  };
  std::vector<double> residuals(changes.size());
  std::ranges::transform(changes, residuals.begin(), compute_residual);
  const double threshold =
      max(outlier_residual_ratio * compute_median(residuals), min_outlier_distance * baselines.median_length);
  if (std::erase_if(changes, [&](const CameraChange& change) { return compute_residual(change) > threshold; }) == 0)
    return std::nullopt;
  return baselines.scale;
}

/// Returns the similarity that maps a component from its gauge in the result to its gauge at the start.
Similarity estimate_gauge_correction(const Bundle& bundle, std::vector<CameraChange> changes,
                                     const GaugeConstraints& constraints, double depth) {
  const Rotation rotation = estimate_mean_rotation(changes);
  const std::optional<double> robust_scale = remove_displaced_cameras(changes, rotation, depth);
  std::vector<PointMatch> centers;
  for (const CameraChange& change : changes) centers.push_back({change.result_center, change.start_center});
  Similarity correction = fit_similarity(centers, ScaleMode::fixed);
  correction.rotation = rotation;
  if (!constraints.constant_frames.empty()) {
    const Vec3d pivot = bundle.frames[*constraints.constant_frames.begin()].pose.centre();
    correction = {pivot, pivot, {}};
  }
  double start_spread = 0;
  double result_spread = 0;
  for (const PointMatch& center : centers) {
    start_spread += square(norm(center.target - correction.target_origin));
    result_spread += square(norm(center.source - correction.source_origin));
  }
  // Cameras that coincide at the start or in the result do not determine a scale.
  constexpr double max_scale_drift = 10;
  const double scale = robust_scale.value_or(sqrt(start_spread / result_spread));
  if (!constraints.has_scale && scale < max_scale_drift && scale > 1 / max_scale_drift) correction.scale = scale;
  return correction;
}

/// Returns, for each component, the median distance from a camera to a point that it observes; or zero if the sample
/// has none of its observations.
std::vector<double> estimate_depths(const Bundle& bundle, std::span<const BundleObservation> observations,
                                    const ConnectedComponents& components, const BundleState& state) {
  constexpr std::size_t sample_count = 2000;
  std::vector<std::vector<double>> distances(components.items.size());
  for (std::size_t i = 0; i < observations.size(); i += observations.size() / sample_count + 1) {
    const Vec3d center = state.camera_from_world(bundle.images[observations[i].image]).centre();
    distances[components.point_components[observations[i].point]].push_back(
        norm(state.points[observations[i].point] - center));
  }
  std::vector<double> depths(distances.size());
  std::ranges::transform(distances, depths.begin(), [](std::vector<double>& values) { return compute_median(values); });
  return depths;
}

std::vector<PriorMatch> list_prior_matches(const Bundle& bundle, const BundleState& state,
                                           const ConnectedComponents::Component& component) {
  std::vector<PriorMatch> matches;
  for (const int i : component.images) {
    const BundleImage& image = bundle.images[i];
    if (image.prior) matches.push_back({state.camera_from_world(image).centre(), *image.prior});
  }
  return matches;
}

/// Rotates each component that has priors back about its undetermined axes: the one with the most priors toward its
/// input orientation, and the others toward that one's. Components without priors follow it, as in align_to_priors().
void restore_undetermined_rotations(const Bundle& bundle, const ConnectedComponents& components,
                                    const PriorAlignment& alignment, const AdjustOptions& options, BundleState& result,
                                    Diagnostics& diagnostics) {
  std::vector<std::pair<std::size_t, std::vector<PriorMatch>>> aligned_components;
  std::vector<std::size_t> followers;
  for (std::size_t index = 0; index < components.items.size(); ++index) {
    const ConnectedComponents::Component& component = components.items[index];
    if (!GaugeConstraints(bundle, component, options).is_movable()) continue;
    std::vector<PriorMatch> matches = list_prior_matches(bundle, result, component);
    if (matches.empty()) {
      followers.push_back(index);
    } else if (component.is_observed && alignment.is_prior_ignored[component.images.front()]) {
      ++diagnostics.components_with_undetermined_scale;
    } else if (component.is_observed) {
      aligned_components.emplace_back(index, std::move(matches));
    }
  }
  if (aligned_components.empty()) return;
  std::ranges::stable_sort(aligned_components, std::greater(), [](const auto& entry) { return entry.second.size(); });
  const std::size_t dominant_index = aligned_components.front().first;

  Transforms transforms(components.items.size());
  Rotation reference_from_input;
  for (const auto& [index, matches] : aligned_components) {
    const Rotation result_from_input =
        estimate_mean_rotation(list_camera_changes(bundle, bundle, result, components.items[index])).inverse();
    transforms[index] = undo_undetermined_rotation(matches, result_from_input * reference_from_input.inverse());
    if (transforms[index]) ++diagnostics.components_with_undetermined_rotation;
    if (index == dominant_index)
      reference_from_input = transforms[index].value_or(Similarity{}).rotation * result_from_input;
  }
  const std::optional<Similarity> dominant_transform = transforms[dominant_index];
  for (const std::size_t index : followers) transforms[index] = dominant_transform;
  apply_transforms(components, transforms, result);
  if (dominant_transform) transform_unobserved_points(bundle, components, *dominant_transform, result);
}

}  // namespace

std::optional<PriorAlignment> align_to_priors(const Bundle& bundle, std::span<const BundleObservation> observations,
                                              const AdjustOptions& options) {
  if (!bundle.has_priors()) return std::nullopt;
  const ConnectedComponents components(bundle, observations);
  Transforms transforms(components.items.size());
  std::optional<Similarity> dominant_transform;
  // A fit with a scale and a rotation takes precedence over a translation.
  std::pair<bool, std::size_t> dominant_rank(false, 0);
  for (std::size_t index = 0; index < transforms.size(); ++index) {
    const GaugeConstraints constraints(bundle, components.items[index], options);
    const std::vector<PriorMatch> matches = list_prior_matches(bundle, bundle, components.items[index]);
    if (matches.empty() || !constraints.is_movable()) continue;
    const Similarity fit = fit_to_priors(matches, constraints.has_scale ? ScaleMode::fixed : ScaleMode::estimated);
    if (has_significant_extent(matches, fit)) transforms[index] = fit;
    if (const std::pair rank(transforms[index].has_value(), matches.size()); rank > dominant_rank) {
      dominant_transform = transforms[index] ? fit : fit_translation(matches, {});
      dominant_rank = rank;
    }
  }

  PriorAlignment alignment{bundle, std::vector<bool>(bundle.images.size())};
  if (!dominant_transform) return alignment;
  for (std::size_t index = 0; index < transforms.size(); ++index) {
    const GaugeConstraints constraints(bundle, components.items[index], options);
    if (transforms[index] || !constraints.is_movable()) continue;
    Similarity transform = *dominant_transform;
    if (constraints.has_scale) transform.scale = 1;
    transforms[index] = fit_translation(list_prior_matches(bundle, bundle, components.items[index]), transform);
    for (const int i : components.items[index].images) alignment.is_prior_ignored[i] = true;
  }
  apply_transforms(components, transforms, alignment.state);
  transform_unobserved_points(bundle, components, *dominant_transform, alignment.state);
  return alignment;
}

void restore_gauge(const Bundle& bundle, std::span<const BundleObservation> observations,
                   const ConnectedComponents& components, const std::optional<PriorAlignment>& alignment,
                   const AdjustOptions& options, BundleState& result, Diagnostics& diagnostics) {
  const BundleState& start = alignment ? alignment->state : static_cast<const BundleState&>(bundle);
  const auto has_active_prior = [&](int image) {
    return alignment && bundle.images[image].prior && !alignment->is_prior_ignored[image];
  };
  const std::vector<double> depths = estimate_depths(bundle, observations, components, result);
  Transforms transforms(components.items.size());
  for (std::size_t index = 0; index < transforms.size(); ++index) {
    const ConnectedComponents::Component& component = components.items[index];
    const GaugeConstraints constraints(bundle, component, options);
    if (!component.is_observed || constraints.is_fixed || constraints.constant_frames.size() >= 2 ||
        std::ranges::any_of(component.images, has_active_prior)) {
      continue;
    }
    transforms[index] = estimate_gauge_correction(bundle, list_camera_changes(bundle, start, result, component),
                                                  constraints, depths[index]);
  }
  apply_transforms(components, transforms, result);
  if (alignment) restore_undetermined_rotations(bundle, components, *alignment, options, result, diagnostics);
}

}  // namespace rayknit::sparse
