#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "rayknit/geometry/pinhole_intrinsics.h"
#include "rayknit/geometry/projection.h"

namespace rayknit {

inline constexpr int camera_model_count = 19;

/// Returns COLMAP's name of the model, such as "SIMPLE_RADIAL".
std::string_view get_camera_model_name(CameraModel model);
std::optional<CameraModel> find_camera_model(std::string_view name);
int get_parameter_count(CameraModel model);

/// A camera without distortion. The centre of the top left pixel is (0.5, 0.5).
struct Pinhole {
  int width = 0;
  int height = 0;
  double fx = 1, fy = 1, cx = 0, cy = 0;

  [[nodiscard]] Vec2d project(Vec3d point) const { return {fx * point.x / point.z + cx, fy * point.y / point.z + cy}; }
  /// Returns the point at depth 1 that projects to `pixel`.
  [[nodiscard]] Vec3d ray(Vec2d pixel) const { return {(pixel.x - cx) / fx, (pixel.y - cy) / fy, 1}; }
  /// Returns the camera with the same field of view and another image size.
  [[nodiscard]] Pinhole resized(int new_width, int new_height) const;
  [[nodiscard]] std::size_t pixels() const { return static_cast<std::size_t>(width) * height; }

  bool operator==(const Pinhole&) const = default;
};

/// Converts to the kernels' pinhole type, whose pixel centres are at integers.
inline PinholeIntrinsics to_intrinsics(const Pinhole& camera) {
  return {static_cast<float>(camera.fx), static_cast<float>(camera.fy), static_cast<float>(camera.cx - 0.5),
          static_cast<float>(camera.cy - 0.5)};
}

struct Camera {
  CameraModel model = CameraModel::pinhole;
  int width = 0;
  int height = 0;
  std::vector<double> parameters;

  static Camera from(const Pinhole& pinhole);

  [[nodiscard]] std::optional<Vec2d> project(Vec3d point) const;
  /// Returns the point at depth 1 that projects to `pixel`. Empty if the ray does not point forward, or if the
  /// distortion is not invertible between the axis and `pixel`.
  [[nodiscard]] std::optional<Vec3d> ray(Vec2d pixel) const;
  /// Returns the camera with the same field of view and distortion, and another image size.
  [[nodiscard]] Camera resized(int new_width, int new_height) const;
  /// Returns the pinhole camera that approximates this one near the optical axis.
  [[nodiscard]] Pinhole paraxial() const;
  /// Returns whether this camera equals paraxial() exactly, whatever its model.
  [[nodiscard]] bool is_pinhole() const;
  bool operator==(const Camera&) const = default;
};

/// Returns the pinhole camera with the same focal length and the widest field of view that `camera` covers. The result
/// extends at most 60 degrees from the axis along x and y, and has at most twice the size of `camera`.
Pinhole compute_undistorted_pinhole(const Camera& camera);

}  // namespace rayknit
