#pragma once

// A bundle adjustment problem as flat arrays. Its elements refer to each other by array index.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "rayknit/core/array.h"
#include "rayknit/geometry/camera.h"
#include "rayknit/geometry/pose.h"

namespace rayknit {

// Kernels index with 32 bits.
inline constexpr std::size_t max_bundle_images = 2'000'000;
inline constexpr std::size_t max_bundle_observations = 2'000'000'000;

/// Intrinsics, which any number of images may share.
struct BundleCamera : Camera {
  /// Selects the model of PBA and VisualSFM, for SIMPLE_RADIAL only: k maps the measurement m, in pixels from the
  /// principal point, to (1 + k |m / f|^2) m, which is compared with the undistorted projection.
  bool distorts_measurements = false;
  bool constant = false;
};

struct BundlePose {
  Pose pose;
  bool constant = false;
};

/// A measured position of a camera center.
struct PositionPrior {
  Vec3d position{0, 0, 0};
  Mat3d covariance{{1, 0, 0}, {0, 1, 0}, {0, 0, 1}};

  /// Returns whether all values are finite and the covariance is symmetric positive definite.
  [[nodiscard]] bool is_valid() const {
    const Mat3d& c = covariance;
    const double asymmetry = abs(c.x.y - c.y.x) + abs(c.x.z - c.z.x) + abs(c.y.z - c.z.y);
    return std::isfinite(norm(position) + determinant(c)) && c.x.x > 0 && c.x.x * c.y.y > c.x.y * c.y.x &&
           determinant(c) > 0 && asymmetry <= 1e-9 * (c.x.x + c.y.y + c.z.z);
  }
};

inline constexpr int no_mount = -1;

struct BundleImage {
  int camera = 0;
  int frame = 0;
  int mount = no_mount;
  std::optional<PositionPrior> prior = {};
};

struct BundleObservation {
  std::uint32_t image;
  std::uint32_t point;
  Vec2d pixel;
};

/// The parameters that adjustment optimizes.
struct BundleState {
  std::vector<BundleCamera> cameras;
  /// The rig_from_world poses. An image whose `mount` is no_mount has the pose of its frame.
  std::vector<BundlePose> frames;
  /// The camera_from_rig poses of rig sensors.
  std::vector<BundlePose> mounts;
  Array<Vec3d> points;

  [[nodiscard]] Pose camera_from_world(const BundleImage& image) const {
    const Pose& frame = frames[image.frame].pose;
    return image.mount == no_mount ? frame : mounts[image.mount].pose * frame;
  }
};

struct Bundle : BundleState {
  std::vector<BundleImage> images;
  /// Any order is accepted; sorted by point is fastest.
  Array<BundleObservation> observations;
  std::vector<std::uint32_t> constant_points;
  /// Selects BAL's convention, in which a point behind a camera projects like any other. If false, such observations
  /// are excluded.
  bool sees_behind = false;

  [[nodiscard]] bool has_priors() const {
    return std::ranges::any_of(images, [](const BundleImage& image) { return image.prior.has_value(); });
  }
};

}  // namespace rayknit
