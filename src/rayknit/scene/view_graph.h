#pragma once

// The input of a mapper: images, their cameras, and the pairs of images whose matches agree with a two-view geometry.

#include <optional>
#include <string>
#include <vector>

#include "rayknit/geometry/camera.h"
#include "rayknit/scene/features.h"

namespace rayknit {

enum class IntrinsicsSource {
  /// The focal length is a default.
  unknown,
  /// The focal length is a prior from the files' metadata, and may be wrong.
  metadata,
  /// All parameters are from a calibration.
  given,
};

/// The intrinsics that a group of images is assumed to share.
struct CameraGroup {
  Camera camera;
  IntrinsicsSource source = IntrinsicsSource::unknown;
  /// The make, model and lens from the metadata. Empty if unknown.
  std::string device = {};
};

struct ViewGraphImage {
  /// The file's path relative to the image directory.
  std::string name;
  /// The index in ViewGraph::cameras. That camera has the image's size.
  int camera_index = 0;
  /// The latitude and longitude in degrees, and the height in metres.
  std::optional<Vec3d> gps_position = {};
  /// The capture time in seconds, or a frame number.
  std::optional<double> capture_time = {};
  /// The EXIF orientation, from 1 to 8.
  int orientation = 1;
};

/// The enumerators have the values of COLMAP's database.
enum class PairConfiguration {
  /// Too few matches agree with any geometry.
  degenerate = 1,
  /// An essential matrix explains the inliers.
  calibrated,
  /// A fundamental matrix explains the inliers.
  uncalibrated,
  /// A homography explains most inliers, and it is not a rotation of the camera.
  planar,
  /// The camera rotated without translation. An exact duplicate is such a pair.
  panoramic,
  /// A homography explains most inliers, and the intrinsics are too uncertain to tell the two cases apart.
  planar_or_panoramic,
  /// The inliers are part of an overlay, such as a logo or a timestamp.
  watermark,
};

/// F and H act on homogeneous pixels: second^T F first = 0 and second ~ H first. For a camera with known distortion,
/// these are the pixels of Camera::paraxial(). E acts on rays.
struct TwoViewGeometry {
  /// The indices in ViewGraph::images, with first < second.
  ImagePair pair;
  PairConfiguration configuration = PairConfiguration::degenerate;
  /// The matches that agree with the geometry, the most distinctive first.
  std::vector<FeatureMatch> inliers = {};
  /// The number of putative matches.
  int match_count = 0;
  /// The number of putative matches that agree with `homography`.
  int homography_inlier_count = 0;
  std::optional<Mat3d> fundamental = {};
  std::optional<Mat3d> essential = {};
  std::optional<Mat3d> homography = {};
  /// Whether the two images have the same features at the same positions.
  bool is_duplicate = false;
};

/// The keypoints are not part of the graph: image i has element i of a separate list of ImageFeatures.
struct ViewGraph {
  std::vector<CameraGroup> cameras;
  std::vector<ViewGraphImage> images;
  /// The verified pairs, sorted by `pair`. None is degenerate or a watermark.
  std::vector<TwoViewGeometry> pairs = {};
};

}  // namespace rayknit
