#pragma once

#include <cstdint>
#include <vector>

#include "rayknit/geometry/vector.h"
#include "rayknit/scene/coordinate_system.h"
#include "rayknit/scene/image.h"

namespace rayknit {

struct CloudPoint {
  /// The position relative to CloudPart::origin.
  Vec3f position;
  Vec3f normal;
  Rgba colour;
  /// Bit i is set if CloudPart::views[i] observes the point.
  std::uint32_t seen_by;
};

/// The points of one reference view. The double-precision origin keeps their float positions accurate in a scene with
/// large coordinates.
struct CloudPart {
  Vec3d origin{0, 0, 0};
  /// Indices into Model::images.
  std::vector<std::uint32_t> views;
  Array<CloudPoint> points;
};

struct Cloud {
  std::vector<CloudPart> parts;
  /// The footprint of a pixel on the nearest surface, which bounds the level of detail.
  double resolution = 0;
  CoordinateSystem coordinate_system = {};

  [[nodiscard]] std::size_t size() const {
    std::size_t count = 0;
    for (const CloudPart& part : parts) count += part.points.size();
    return count;
  }
};

}  // namespace rayknit
