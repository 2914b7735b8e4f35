#pragma once

// Scales charts, and packs them into atlases.

#include <vector>

#include "rayknit/mesh/texture/charts.h"
#include "rayknit/scene/textured_mesh.h"

namespace rayknit::texturing {

struct Atlas {
  /// The atlases have one width, and are processed as a vertical stack. This is the atlas's first row in it.
  int first_row;
  int height;
  /// The cells of each chart, with its padding.
  std::vector<CellRectangle> chart_rectangles = {};
  Array<std::int32_t> triangle_indices = {};
};

struct AtlasLayout {
  /// The width and the heights are multiples of tile_size.
  int width = 0;
  std::vector<Atlas> atlases;
  /// In the order of the mesh's triangles.
  Array<AtlasTriangle> triangles;
  /// The geometry of each atlas, without its image.
  std::vector<TexturedPart> parts;
  /// The factor by which the limit on the number of atlases reduced the resolution.
  double resolution_scale = 1;

  [[nodiscard]] int get_stack_height() const { return atlases.back().first_row + atlases.back().height; }
};

AtlasLayout compute_atlas_layout(const Threads& threads, const Mesh& mesh, std::span<const Chart> charts,
                                 const TriangleViews& triangle_views, int max_atlas_size);

}  // namespace rayknit::texturing
