#pragma once

// Structure from motion: camera poses, intrinsics and points from keypoints and verified matches.

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "rayknit/compute/context.h"
#include "rayknit/scene/model.h"
#include "rayknit/scene/view_graph.h"

namespace rayknit {

struct MapOptions {
  /// The model of the cameras whose intrinsics are not given. Unset: SIMPLE_RADIAL for a camera of one or two
  /// images, RADIAL for one of more, and OPENCV if that explains a large block of images clearly better.
  std::optional<CameraModel> camera_model = {};
  /// If true, the images of each CameraGroup share one camera. If false, a group is divided where its images disagree.
  bool keep_camera_groups = false;
  /// Whether the principal points of shared cameras are estimated. Unset: if the data determines them.
  std::optional<bool> refine_principal_point = {};
  /// Whether the GPS positions reject pairs, constrain the cameras and define the coordinate system.
  bool use_gps = true;
  /// Whether unusable and outlying GPS positions cause warnings. A caller that georeferences the result has its own.
  bool warns_about_gps = true;
};

enum class UnregisteredReason {
  /// The image has too few keypoints for any pair to be verified.
  too_few_features,
  /// The image is in no verified pair.
  no_overlap,
  /// All its pairs are rotations about one center.
  no_baseline,
  /// It is a copy of another image, which is unregistered too.
  duplicate,
  /// Too few of its matches have a point, or those are all in a small region of the image.
  too_few_points,
  /// No pose agrees with enough of its matches.
  inconsistent,
  /// Its position is so far from all other cameras, or from its GPS position, that it is implausible.
  outlier_position,
};
inline constexpr std::array<std::string_view, 7> unregistered_reason_names = {
    "too_few_features", "no_overlap", "no_baseline", "duplicate", "too_few_points", "inconsistent", "outlier_position"};

struct UnregisteredImage {
  /// The index in ViewGraph::images.
  int image_index = 0;
  UnregisteredReason reason = UnregisteredReason::no_overlap;
  /// The reason as a clause for users, without the image's name.
  std::string description = {};
};

/// A verified pair, and whether the result agrees with it.
struct MappedPair {
  ImagePair pair;
  int inlier_count = 0;
  /// True if both images are in one model, and at least half of the pair's inliers agree with their poses.
  bool is_consistent = false;
};

struct StepTime {
  std::string name;
  double seconds = 0;
};

struct MapResult {
  /// At least one model, in order of decreasing image count. An image's id is its index in ViewGraph::images plus one,
  /// and it has all its keypoints, in their order. The z axis points up. With enough GPS positions the coordinates are
  /// meters east, north and up from CoordinateSystem::geodetic_origin.
  std::vector<Model> models;
  /// The images that are in no model, in the order of ViewGraph::images.
  std::vector<UnregisteredImage> unregistered_images;
  /// One element for each of ViewGraph::pairs.
  std::vector<MappedPair> pairs;
  std::vector<std::string> warnings;
  /// The total time of each step.
  std::vector<StepTime> step_times;
};

/// Estimates the models of the images in `graph`. `features` has an element for each image; descriptors are not read.
/// Reports progress as the stage "map". Throws InputError if an index is out of range, and EmptyResult, naming the
/// cause, if there is no model: for a single image, duplicates of one image, images without overlap, or a panorama.
MapResult map_images(const Context& context, std::span<const ImageFeatures> features, const ViewGraph& graph,
                     const MapOptions& options = {});

/// Replaces the keypoints and points of `model` by those of the matches that agree with its poses and cameras, which
/// stay unchanged. Images are associated by name. Throws InputError if `graph` lacks an image of `model`, and
/// EmptyResult if no point can be triangulated.
void triangulate_model(const Context& context, std::span<const ImageFeatures> features, const ViewGraph& graph,
                       Model& model);

}  // namespace rayknit
