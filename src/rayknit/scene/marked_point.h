#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rayknit/geometry/vector.h"

namespace rayknit {

/// The position of a point in an image, as a user has marked it.
struct PointMark {
  std::string image_name;
  /// The center of the top left pixel is (0.5, 0.5).
  Vec2d pixel{0, 0};
  /// For messages.
  std::size_t line_number = 0;
};

/// A ground control point, a check point, or an end of a known distance.
struct MarkedPoint {
  std::string name;
  /// Its surveyed coordinates, if it has any. Without `has_height`, z is zero.
  std::optional<Vec3d> position = {};
  bool has_height = true;
  /// Whether `position` is only compared with the result.
  bool is_check_point = false;
  std::vector<PointMark> marks = {};
};

}  // namespace rayknit
