#include "rayknit/sfm/mapper/diagnostics.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "rayknit/sfm/mapper/edge_agreement.h"

namespace rayknit::mapping {
namespace {

/// Fewer keypoints than this rarely give a verified pair.
constexpr std::size_t min_keypoint_count = 50;

struct PairCounts {
  int total = 0;
  int panoramic = 0;
};

UnregisteredImage describe_unregistered_image(const ViewGraph& graph, int image, int original,
                                              std::size_t keypoint_count, PairCounts pairs,
                                              std::optional<UnregisteredReason> logged_reason) {
  using enum UnregisteredReason;
  if (original != image) return {image, duplicate, fmt::format("it is a copy of {}", graph.images[original].name)};
  if (pairs.total == 0 && keypoint_count < min_keypoint_count)
    return {image, too_few_features, fmt::format("it has only {} features", keypoint_count)};
  if (pairs.total == 0) return {image, no_overlap, "it has no verified matches with any other image"};
  if (pairs.panoramic == pairs.total || logged_reason == no_baseline)
    return {image, no_baseline, "the images that it overlaps were taken from the same position"};
  if (logged_reason == inconsistent)
    return {image, inconsistent, fmt::format("no pose agrees with its matches (verified pairs: {})", pairs.total)};
  if (logged_reason == outlier_position)
    return {image, outlier_position, "its estimated position is far from the other cameras or from its GPS position"};
  return {image, too_few_points,
          fmt::format("too few of its matches have a triangulated point (verified pairs: {})", pairs.total)};
}

std::string describe_empty_result(const ViewGraph& graph, std::span<const UnregisteredImage> images) {
  using enum UnregisteredReason;
  const auto count_reason = [&](UnregisteredReason reason) {
    return static_cast<std::size_t>(std::ranges::count(images, reason, &UnregisteredImage::reason));
  };
  const std::size_t distinct_count = images.size() - count_reason(duplicate);
  if (images.empty()) return "there are no images; structure from motion needs at least 2";
  if (images.size() == 1)
    return fmt::format("{} is the only image; structure from motion needs at least 2, from different positions",
                       graph.images[0].name);
  if (distinct_count == 1) {
    return fmt::format(
        "all {} images are duplicates of {}; structure from motion needs images from different positions",
        images.size(), graph.images[0].name);
  }
  if (count_reason(too_few_features) + 1 >= distinct_count) {
    return fmt::format("{} of {} images have fewer than {} features; they lack texture, are blurred, or are masked",
                       count_reason(too_few_features), images.size(), min_keypoint_count);
  }
  const std::size_t matched_count = distinct_count - count_reason(too_few_features) - count_reason(no_overlap);
  if (matched_count == 0) {
    return fmt::format(
        "the {} images do not overlap: no pair has verified matches; each image should share more than half of its "
        "view with "
        "another",
        images.size());
  }
  if (2 * count_reason(no_baseline) > matched_count) {
    return fmt::format(
        "the {} overlapping images are a panorama: the camera rotated without moving, so depth is undetermined; take "
        "images from "
        "different positions",
        matched_count);
  }
  return fmt::format(
      "no camera poses agree with the matches of the {} overlapping images; they need more overlap and more texture",
      matched_count);
}

std::vector<MappedPair> assess_pairs(const Problem& problem, std::span<const ImageFeatures> features,
                                     const ViewGraph& graph, std::span<const int> originals,
                                     std::span<const Model> models, std::span<const ImageLocation> locations) {
  constexpr double max_error_px = 4;
  std::vector<ProblemImage> images(graph.images.size());
  for (const ProblemImage& image : problem.images) images[image.input_index] = image;
  for (std::size_t i = 0; i < images.size(); ++i)
    images[i] = {.features = &features[i], .pixel_size = images[originals[i]].pixel_size};
  std::vector<ImageGeometry> geometries;
  for (std::size_t i = 0; i < images.size(); ++i) {
    if (locations[i].model_index == no_model) {
      geometries.emplace_back(images[i], graph.cameras[graph.images[i].camera_index].camera, std::nullopt);
    } else {
      const Model& model = models[locations[i].model_index];
      const PosedImage& image = model.images[locations[i].image_index];
      geometries.emplace_back(images[i], model.cameras.at(image.camera_id), image.camera_from_world);
    }
  }
  std::vector<MappedPair> pairs(graph.pairs.size());
  problem.context.threads().for_each(pairs.size(), [&](std::size_t i) {
    const TwoViewGeometry& geometry = graph.pairs[i];
    const auto [first, second] = geometry.pair;
    const bool is_testable = !geometry.inliers.empty() && locations[first].model_index == locations[second].model_index;
    pairs[i] = {
        geometry.pair, static_cast<int>(geometry.inliers.size()),
        is_testable && measure_edge_agreement({first, second, geometry.inliers}, geometries, max_error_px) >= 0.5};
  });
  return pairs;
}

void warn_about_copies(const ViewGraph& graph, std::span<const int> originals, std::vector<std::string>& warnings) {
  std::vector<int> copies;
  for (int i = 0; i < std::ssize(originals); ++i) {
    if (originals[i] != i) copies.push_back(i);
  }
  if (copies.empty()) return;
  warnings.push_back(fmt::format(
      "{} is a duplicate of {}; duplicates ({} in total) get the pose of their original and add no information",
      graph.images[copies[0]].name, graph.images[originals[copies[0]]].name, copies.size()));
}

void warn_about_focal_lengths(const ViewGraph& graph, const Model& model, std::vector<std::string>& warnings) {
  // Rounding and focusing explain a smaller difference.
  constexpr double max_ratio = 1.15;
  std::set<int> reported_groups;
  for (const PosedImage& image : model.images) {
    const int group_index = graph.images[image.id - 1].camera_index;
    const CameraGroup& group = graph.cameras[group_index];
    const double expected = group.camera.paraxial().fx;
    const double actual = model.cameras.at(image.camera_id).paraxial().fx;
    if (group.source != IntrinsicsSource::metadata || max(actual / expected, expected / actual) < max_ratio) continue;
    if (!reported_groups.insert(group_index).second) continue;
    warnings.push_back(
        fmt::format("{}: the focal length in its metadata is {:.0f} pixels, and the matches give {:.0f}, which is "
                    "used; the image may "
                    "have been cropped or resized",
                    image.name, expected, actual));
  }
}

void warn_about_gps(const Problem& problem, std::span<const Model> models, std::span<const ImageLocation> locations,
                    std::vector<std::string>& warnings) {
  // Ten deviations of a consumer receiver.
  constexpr double max_gps_error_m = 50;
  int position_count = 0, outlier_count = 0;
  std::pair<double, std::string_view> worst;
  for (const ProblemImage& image : problem.images) {
    if (!image.gps_position || locations[image.input_index].model_index != 0) continue;
    const PosedImage& posed_image = models[0].images[locations[image.input_index].image_index];
    const double error_m = norm(posed_image.camera_from_world.centre() - *image.gps_position);
    ++position_count;
    outlier_count += error_m > max_gps_error_m ? 1 : 0;
    if (error_m > worst.first) worst = {error_m, posed_image.name};
  }
  if (!models[0].coordinate_system.geodetic_origin) {
    if (position_count == 0) return;
    warnings.push_back(fmt::format(
        "the GPS positions of {} images are too few or too imprecise for the extent of the scene, so the model is not "
        "georeferenced and its unit is arbitrary",
        position_count));
  } else if (outlier_count > 0) {
    warnings.push_back(fmt::format(
        "{} of {} GPS positions are more than {} m from their cameras; the farthest is that of {}, at {:.0f} m",
        outlier_count, position_count, max_gps_error_m, worst.second, worst.first));
  }
}

}  // namespace

std::vector<ImageLocation> locate_images(const ViewGraph& graph, std::span<const Model> models) {
  std::vector<ImageLocation> locations(graph.images.size());
  for (int model = 0; model < std::ssize(models); ++model) {
    for (int i = 0; i < std::ssize(models[model].images); ++i) locations[models[model].images[i].id - 1] = {model, i};
  }
  return locations;
}

void describe_result(const Problem& problem, std::span<const ImageFeatures> features, const ViewGraph& graph,
                     std::span<const int> originals, MapResult& result) {
  const std::vector<ImageLocation> locations = locate_images(graph, result.models);
  std::vector<PairCounts> pair_counts(graph.images.size());
  for (const Edge& edge : problem.edges) {
    for (const int image : {edge.first, edge.second}) {
      PairCounts& counts = pair_counts[problem.images[image].input_index];
      ++counts.total;
      counts.panoramic += edge.geometry->configuration == PairConfiguration::panoramic ? 1 : 0;
    }
  }
  for (int i = 0; i < std::ssize(locations); ++i) {
    if (locations[i].model_index != no_model) continue;
    result.unregistered_images.push_back(describe_unregistered_image(
        graph, i, originals[i], features[i].keypoints.size(), pair_counts[i], problem.log.reasons[i]));
  }
  if (result.models.empty()) throw EmptyResult(describe_empty_result(graph, result.unregistered_images));
  result.pairs = assess_pairs(problem, features, graph, originals, result.models, locations);
  warn_about_copies(graph, originals, result.warnings);
  for (const Model& model : result.models) warn_about_focal_lengths(graph, model, result.warnings);
  if (problem.options.warns_about_gps) warn_about_gps(problem, result.models, locations, result.warnings);
}

}  // namespace rayknit::mapping
