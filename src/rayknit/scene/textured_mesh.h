#pragma once

#include <string>
#include <vector>

#include "rayknit/scene/mesh.h"

namespace rayknit {

struct TexturedVertex {
  /// The position relative to TexturedMesh::origin.
  Vec3f position;
  /// (0, 0) is the top left corner of the atlas, and (1, 1) its bottom right corner.
  Vec2f texture_coordinates;
};

/// The triangles that share an atlas. A vertex on the border of a chart is repeated for each chart.
struct TexturedPart {
  Array<TexturedVertex> vertices;
  Array<Triangle> triangles;
  /// The atlas, as a JPEG file with sRGB colors.
  std::string jpeg;
};

struct TexturedMesh {
  Vec3d origin{0, 0, 0};
  std::vector<TexturedPart> parts;
  CoordinateSystem coordinate_system = {};
};

}  // namespace rayknit
