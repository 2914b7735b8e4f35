#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rayknit/core/threads.h"
#include "rayknit/geometry/camera.h"
#include "rayknit/io/file.h"

namespace rayknit {

struct Calibration {
  /// The width and height are zero if the source does not state them. fy may be negative.
  Pinhole camera;
  std::optional<double> units_per_metre = {};
  /// The coefficients in OpenCV's order: empty, or k1 k2 p1 p2, optionally followed by k3 or by k3 to k6.
  std::vector<double> distortion = {};
  /// If true, `distortion` is k1 to k4 of the equidistant model.
  bool is_fisheye = false;

  /// Returns the camera, including distortion, for images of `width` x `height` pixels.
  [[nodiscard]] Camera lens(int width, int height) const;

  /// Converts from the datasets' convention, in which the centre of the top left pixel is (0, 0).
  static Calibration from_integer_centres(int width, int height, double fx, double fy, double cx, double cy) {
    return {{width, height, fx, fy, cx + 0.5, cy + 0.5}};
  }
};

/// Returns why `camera` cannot belong to images of `width` x `height` pixels, as a phrase that completes "the
/// calibration ...". Returns an empty string if it is plausible.
std::string misfit(const Pinhole& camera, int width, int height);

/// Reads `fx fy cx cy [distortion]`, a 3x3 or 4x4 matrix, the JSON of Open3D or Replica, or a line of
/// COLMAP's cameras.txt. The format is detected from the contents.
Calibration read_calibration(const Threads& threads, const Path& path);

}  // namespace rayknit
