#include "rayknit/sfm/mapper/component_mapper.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "rayknit/core/statistics.h"
#include "rayknit/sfm/mapper/adjustment.h"
#include "rayknit/sfm/mapper/alignment.h"
#include "rayknit/sfm/mapper/calibration.h"
#include "rayknit/sfm/mapper/camera_refinement.h"
#include "rayknit/sfm/mapper/edge_agreement.h"
#include "rayknit/sfm/mapper/global_positioning.h"
#include "rayknit/sfm/mapper/image_ranges.h"
#include "rayknit/sfm/mapper/loop_closure.h"
#include "rayknit/sfm/mapper/model_conversion.h"
#include "rayknit/sfm/mapper/model_merging.h"
#include "rayknit/sfm/mapper/pruning.h"
#include "rayknit/sfm/mapper/registration.h"
#include "rayknit/sfm/mapper/rotation_averaging.h"
#include "rayknit/sfm/mapper/track_extension.h"
#include "rayknit/sfm/mapper/track_selection.h"
#include "rayknit/sfm/mapper/triangulation.h"

namespace rayknit::mapping {
namespace {

/// The inlier thresholds for poses that are roughly adjusted, and for final ones.
constexpr double coarse_error_px = 8;
constexpr double fine_error_px = 4;

/// About 150 tracks in an image determine its pose to a fraction of a pixel.
constexpr TrackSelectionOptions coarse_selection{.elements_per_cell = 2, .preferred_length = 6};
constexpr TrackSelectionOptions fine_selection{.elements_per_cell = 8, .preferred_length = 20};

/// Returns the fraction of the edges in `statuses`, by strength, that the poses explain.
double measure_explained_fraction(const Problem& problem, const Reconstruction& reconstruction,
                                  std::span<const EdgeStatus> statuses) {
  const std::vector<double> agreements = measure_edge_agreements(problem, reconstruction, coarse_error_px);
  double explained = 0, total = 0;
  for (std::size_t i = 0; i < statuses.size(); ++i) {
    if (statuses[i] == EdgeStatus::unconfirmed) continue;
    explained += problem.edges[i].strength * agreements[i];
    total += problem.edges[i].strength;
  }
  return explained / total;
}

/// Replaces `best` by `candidate` unless that explains fewer of the edges that it has confirmed. Returns the
/// larger fraction.
double keep_better_reconstruction(const Problem& problem, const Reconstruction& candidate, Reconstruction& best) {
  const double best_fraction = measure_explained_fraction(problem, best, candidate.edge_statuses);
  const double fraction = measure_explained_fraction(problem, candidate, candidate.edge_statuses);
  if (fraction >= best_fraction) best = candidate;
  return max(fraction, best_fraction);
}

/// Adjusts poses that are wrong by a few degrees, under a decreasing threshold, and prunes the result.
void adjust_rough_poses(const Problem& problem, const Tracks& tracks, Reconstruction& reconstruction) {
  constexpr double rough_error_rad = 5 * degree;
  std::vector<double> pixel_angles;
  for (const ImageGeometry& geometry : make_image_geometries(problem, reconstruction))
    pixel_angles.push_back(geometry.pixel_angle);
  const double rough_error_px = max(rough_error_rad / compute_median(pixel_angles), 2 * coarse_error_px);
  Tracks points = triangulate_tracks(problem, reconstruction, tracks, rough_error_px);
  adjust_reconstruction(problem, reconstruction, points,
                        {.loss_scale_px = coarse_error_px, .tolerance = 1e-2, .fixed_distortion = true});
  points = triangulate_tracks(problem, reconstruction, tracks, 2 * coarse_error_px);
  adjust_reconstruction(problem, reconstruction, points, {.loss_scale_px = 2, .max_iterations = 30, .tolerance = 3e-3});
  align_reconstruction(problem, reconstruction);
  prune_images(problem, triangulate_tracks(problem, reconstruction, tracks, coarse_error_px), coarse_error_px,
               reconstruction);
}

/// Confirms the edges of unregistered images, since no poses can test them. Returns whether there were any.
bool confirm_untestable_edges(const Problem& problem, Reconstruction& reconstruction) {
  bool has_changed = false;
  for (int i = 0; i < problem.get_edge_count(); ++i) {
    if (reconstruction.is_confirmed(i) || reconstruction.has_both_poses(problem.edges[i])) continue;
    reconstruction.edge_statuses[i] = EdgeStatus::confirmed;
    has_changed = true;
  }
  return has_changed;
}

/// Estimates all poses at once from the confirmed edges, and again while that yields loop closures or leaves much
/// unexplained.
void map_globally(const Problem& problem, Tracks& tracks, Reconstruction& best) {
  constexpr int max_pass_count = 3;
  constexpr double sufficient_fraction = 0.9;
  Reconstruction reconstruction = best;
  for (int pass = 0; pass < max_pass_count; ++pass) {
    if (pass > 0)
      tracks = build_consistent_tracks(problem, reconstruction, 2 * coarse_error_px, UnexplainedEdges::keep);
    average_rotations(problem, reconstruction);
    const Tracks selection = select_tracks(problem, reconstruction, tracks, coarse_selection);
    estimate_positions(problem, selection, reconstruction);
    adjust_rough_poses(problem, selection, reconstruction);
    const int loop_count = find_loop_closures(problem, tracks, reconstruction);
    const double fraction = keep_better_reconstruction(problem, reconstruction, best);
    if (loop_count == 0 && fraction >= sufficient_fraction) break;
    if (!confirm_untestable_edges(problem, reconstruction) && loop_count == 0 && pass > 0) break;
  }
}

/// Estimates the shared cameras of a large problem on a compact part of it. An unknown distortion biases each relative
/// pose, and over thousands of images that bends the first estimate further than an adjustment can undo.
void calibrate_on_sample(const Problem& problem, Reconstruction& reconstruction) {
  constexpr int sample_count = max_range_image_count / 2, min_use_count = sample_count / 4;
  std::vector<bool> is_sampled(problem.images.size());
  std::fill_n(is_sampled.begin(), sample_count, true);
  const std::vector<Problem> parts = split_into_components(problem, is_sampled, sample_count / 2 + 1);
  if (parts.empty()) return;
  const Problem& part = parts.front();
  Reconstruction sample = initialize_reconstruction(part);
  sample.cameras = reconstruction.cameras;
  for (int i = 0; i < part.get_image_count(); ++i) {
    const auto image = std::ranges::find(problem.images, part.images[i].input_index, &ProblemImage::input_index);
    sample.camera_indices[i] = reconstruction.camera_indices[image - problem.images.begin()];
  }
  const auto is_estimable = [&](int camera) {
    return sample.cameras[camera].source != IntrinsicsSource::given &&
           std::ranges::count(sample.camera_indices, camera) >= min_use_count;
  };
  if (std::ranges::none_of(sample.camera_indices, is_estimable)) return;
  Tracks tracks = confirm_edges(part, sample.edge_statuses);
  map_globally(part, tracks, sample);
  if (10 * sample.count_registered_images() < 9 * part.get_image_count()) return;
  Tracks points = select_tracks(part, sample, triangulate_matches(part, sample), fine_selection);
  adjust_reconstruction(part, sample, points, {.max_iterations = 50, .tolerance = 1e-5, .uses_exact_steps = true});
  for (const int camera : sample.camera_indices) {
    if (is_estimable(camera)) reconstruction.cameras[camera].camera = sample.cameras[camera].camera;
  }
}

/// Grows a model from one pair, with an adjustment after each growth by a quarter (Schönberger and Frahm 2016).
void map_incrementally(const Problem& problem, const Tracks& tracks, Reconstruction& reconstruction) {
  // Fewer images determine the intrinsics worse than the view graph does.
  constexpr int min_calibration_image_count = 5;
  if (!initialize_from_pair(problem, reconstruction)) return;
  for (int previous_count = 0, count = 2; count > previous_count;) {
    Tracks points =
        select_tracks(problem, reconstruction, triangulate_tracks(problem, reconstruction, tracks, coarse_error_px),
                      coarse_selection);
    const bool is_fixed = count < min_calibration_image_count;
    adjust_reconstruction(problem, reconstruction, points,
                          {.loss_scale_px = 2, .fixed_focal_length = is_fixed, .fixed_distortion = is_fixed});
    previous_count = std::exchange(count, count + register_images(problem, tracks, count / 4 + 1, reconstruction));
  }
  align_reconstruction(problem, reconstruction);
  prune_images(problem, triangulate_tracks(problem, reconstruction, tracks, coarse_error_px), coarse_error_px,
               reconstruction);
}

/// Alternates registration, adjustment and pruning until the images and their cameras stay the same. Returns the last
/// tracks.
Tracks complete_reconstruction(const Problem& problem, Reconstruction& reconstruction) {
  constexpr int max_round_count = 4;
  int previous_count = reconstruction.count_registered_images();
  Tracks tracks;
  for (int round = 0; round < max_round_count && previous_count >= 2; ++round) {
    tracks = build_consistent_tracks(problem, reconstruction, coarse_error_px);
    const int added_count = register_images(problem, tracks, max(previous_count / 4, 10), reconstruction);
    const Tracks all_points = triangulate_tracks(problem, reconstruction, tracks, coarse_error_px);
    Tracks points =
        select_tracks(problem, reconstruction, all_points, {.elements_per_cell = 4, .preferred_length = 10});
    adjust_reconstruction(problem, reconstruction, points, {.tolerance = 5e-3});
    const bool has_new_cameras = detach_zoomed_images(problem, points, reconstruction);
    if (added_count > 0) find_loop_closures(problem, tracks, reconstruction);
    prune_images(problem, all_points, coarse_error_px, reconstruction);
    const int count = reconstruction.count_registered_images();
    // Rounds that add many images are not counted. Their number is logarithmic in the image count.
    if (count > 1.1 * previous_count) --round;
    if (!has_new_cameras && (count == previous_count || count == problem.get_image_count())) break;
    previous_count = count;
  }
  return tracks;
}

/// Returns whether many images have a camera of their own, as in a collection of photos from many sources.
bool has_many_unshared_cameras(const Reconstruction& reconstruction) {
  return 4 * std::ranges::count(reconstruction.count_camera_uses(), 1) > reconstruction.count_registered_images();
}

/// Refines the cameras in their final models, and returns all points.
Tracks refine_reconstruction(const Problem& problem, Tracks tracks, Reconstruction& reconstruction) {
  // The scale of the loss is about twice the noise of a keypoint.
  const AdjustmentOptions options{
      .loss_scale_px = 0.5, .max_iterations = 30, .tolerance = 5e-4, .uses_exact_steps = true};
  const auto triangulate = [&] { return triangulate_tracks(problem, reconstruction, tracks, fine_error_px); };
  // A pose needs a few hundred observations. A focal length from one image is far less well determined, and needs all.
  const TrackSelectionOptions selection = has_many_unshared_cameras(reconstruction)
                                              ? TrackSelectionOptions{.elements_per_cell = 100, .preferred_length = 100}
                                              : fine_selection;
  Tracks points = select_tracks(problem, reconstruction, triangulate(), selection);
  apply_final_camera_models(problem, reconstruction);
  const double cost = adjust_reconstruction(problem, reconstruction, points, options);
  refine_shared_cameras(problem, options, cost, points, reconstruction);
  align_reconstruction(problem, reconstruction);
  // Keypoints that are found by projection agree with the current poses by construction, so they come last.
  points = triangulate();
  if (prune_images(problem, points, fine_error_px, reconstruction) > 0) points = triangulate();
  tracks = extend_tracks(problem, reconstruction, points);
  return triangulate();
}

/// Also returns the tracks of the result in `consistent_tracks`.
Reconstruction estimate_poses(const Problem& problem, Tracks& consistent_tracks) {
  // Below this fraction, the global estimate has probably failed somewhere.
  constexpr double sufficient_fraction = 0.8;
  Reconstruction reconstruction = initialize_reconstruction(problem);
  Tracks tracks = confirm_edges(problem, reconstruction.edge_statuses);
  estimate_focal_lengths(problem, reconstruction);
  if (problem.get_image_count() > max_range_image_count) calibrate_on_sample(problem, reconstruction);
  Reconstruction incremental = reconstruction;
  map_globally(problem, tracks, reconstruction);
  consistent_tracks = complete_reconstruction(problem, reconstruction);
  if (measure_explained_fraction(problem, reconstruction, reconstruction.edge_statuses) >= sufficient_fraction)
    return reconstruction;
  incremental.edge_statuses = reconstruction.edge_statuses;
  map_incrementally(problem, tracks, incremental);
  complete_reconstruction(problem, incremental);
  keep_better_reconstruction(problem, incremental, reconstruction);
  consistent_tracks = build_consistent_tracks(problem, reconstruction, coarse_error_px);
  return reconstruction;
}

/// Returns whether the points explain enough matches. In a panorama, only the matches of the nearest objects have any
/// parallax, and those do not determine the centers.
bool has_enough_points(const Problem& problem, const Reconstruction& reconstruction, const Tracks& points) {
  constexpr int min_point_count = 30;
  constexpr double min_fraction = 0.2;
  std::vector<std::size_t> match_counts(problem.images.size());
  for (const Edge& edge : problem.edges) {
    if (!reconstruction.has_both_poses(edge)) continue;
    for (const int image : {edge.first, edge.second})
      match_counts[image] = max(match_counts[image], edge.matches.size());
  }
  const auto match_count = static_cast<double>(std::ranges::fold_left(match_counts, std::size_t{0}, std::plus()));
  return points.size() >= min_point_count && static_cast<double>(points.elements.size()) >= min_fraction * match_count;
}

/// Returns whether a rotation explains at least `min_fraction` of the edges.
bool is_panorama(const Problem& problem, double min_fraction) {
  constexpr std::size_t max_edge_count = 50;
  constexpr double max_angle_rad = 1 * degree;
  Reconstruction reconstruction = initialize_reconstruction(problem);
  std::ranges::fill(reconstruction.edge_statuses, EdgeStatus::confirmed);
  estimate_focal_lengths(problem, reconstruction);
  const std::vector<ImageGeometry> geometries = make_image_geometries(problem, reconstruction);
  std::vector<double> angles(min(problem.edges.size(), max_edge_count));
  problem.context.threads().for_each(angles.size(), [&](std::size_t i) {
    const std::optional<RelativePose> pose =
        estimate_edge_pose(problem.edges[i * problem.edges.size() / angles.size()], geometries);
    angles[i] = pose ? pose->triangulation_angle : 2 * max_angle_rad;
  });
  return compute_quantile(angles, min_fraction, QuantileMethod::higher) < max_angle_rad;
}

/// Returns whether most pairs are homographies, as they are for a panorama or a plane.
bool has_mostly_homographies(const Problem& problem) {
  return 2 * std::ranges::count_if(problem.edges, has_general_geometry) < problem.get_edge_count();
}

void record_failure(const Problem& problem, UnregisteredReason reason) {
  for (const ProblemImage& image : problem.images) problem.log.reasons[image.input_index] = reason;
}

void record_reasons(const Problem& problem, const Reconstruction& reconstruction) {
  for (int i = 0; i < problem.get_image_count(); ++i) {
    std::optional<UnregisteredReason>& reason = problem.log.reasons[problem.images[i].input_index];
    if (!reason && !reconstruction.poses[i]) reason = reconstruction.reasons[i];
  }
}

std::vector<Model> map_recursively(const Problem& problem, int depth);

/// Maps the unregistered images on their own, and returns the models that cannot be merged into `reconstruction`.
std::vector<Model> map_remaining_images(const Problem& problem, int depth, Tracks& tracks,
                                        Reconstruction& reconstruction) {
  // Two images that the model rejected have nothing to confirm their pose.
  constexpr int min_image_count = 3;
  std::vector<bool> is_remaining;
  for (const std::optional<Pose>& pose : reconstruction.poses) is_remaining.push_back(!pose);
  std::vector<Model> models;
  for (const Problem& component : split_into_components(problem, is_remaining, min_image_count))
    models.append_range(map_recursively(component, depth + 1) | std::views::as_rvalue);
  std::erase_if(models, [](const Model& model) { return std::ssize(model.images) < min_image_count; });
  if (models.empty()) return models;
  const Tracks points = triangulate_matches(problem, reconstruction);
  std::vector<Model> separate_models;
  for (Model& model : models) {
    if (!merge_model(problem, points, model, reconstruction)) separate_models.push_back(std::move(model));
  }
  if (separate_models.size() < models.size()) tracks = complete_reconstruction(problem, reconstruction);
  return separate_models;
}

std::vector<Model> map_recursively(const Problem& problem, int depth) {
  // This bounds the time for a graph that falls apart into many small models.
  constexpr int max_depth = 8;
  Tracks tracks;
  Reconstruction reconstruction = estimate_poses(problem, tracks);
  std::vector<Model> models;
  if (reconstruction.count_registered_images() >= 2) {
    // The refinement takes the rest of the component's time.
    if (depth == 0)
      problem.log.progress += 0.6 * problem.get_image_count() / static_cast<double>(problem.log.reasons.size() + 1);
    record_reasons(problem, reconstruction);
    if (depth < max_depth) models = map_remaining_images(problem, depth, tracks, reconstruction);
    const Tracks points = refine_reconstruction(problem, std::move(tracks), reconstruction);
    if (has_enough_points(problem, reconstruction, points)) {
      record_reasons(problem, reconstruction);
      models.push_back(make_model(problem, reconstruction, points));
      return models;
    }
  }
  if (depth == 0)
    record_failure(problem,
                   is_panorama(problem, 0.5) ? UnregisteredReason::no_baseline : UnregisteredReason::too_few_points);
  return models;
}

}  // namespace

std::vector<Model> map_component(const Problem& problem) {
  // An adjustment could explain a panorama by a plane, with a wrong focal length.
  if (has_mostly_homographies(problem) && is_panorama(problem, 0.9)) {
    record_failure(problem, UnregisteredReason::no_baseline);
    return {};
  }
  return map_recursively(problem, 0);
}

Tracks triangulate_matches(const Problem& problem, const Reconstruction& reconstruction) {
  return triangulate_tracks(problem, reconstruction, build_consistent_tracks(problem, reconstruction, fine_error_px),
                            fine_error_px);
}

}  // namespace rayknit::mapping
