#pragma once

#include <optional>
#include <span>

#include "rayknit/mesh/holes/strip_splitter.h"
#include "rayknit/surface/meshing/mesh_tiles.h"
#include "rayknit/surface/views/surface_views.h"

namespace rayknit::surface {

struct MeshingOptions {
  /// For depth maps. If unset, it is derived from the cloud.
  std::optional<double> voxel_size = {};
  std::optional<meshing::OrientedBox> crop_box = {};
  /// Whether all boundary loops are closed, regardless of what the views show.
  bool is_watertight = false;
  /// In voxels: see meshing::fill_holes().
  float max_unobserved_width = meshing::default_unobserved_width;
};

struct ClosedMeshSummary {
  std::size_t vertex_count = 0, triangle_count = 0, boundary_edge_count = 0;
  std::size_t filled_triangle_count = 0, cropped_triangle_count = 0;
  double closing_seconds = 0;
};

/// A volume's mesh without small components, cropped, with smooth borders, and with its holes filled. Only the
/// triangles near the original boundary are in memory; the others are streamed from the tiles.
class ClosedMesh {
 public:
  /// No hole is filled where `views` show free space. Throws InputError if the mesh is empty.
  ClosedMesh(const Context& context, MeshTiles tiles, SurfaceViews& views, const MeshingOptions& options);

  [[nodiscard]] const ClosedMeshSummary& get_summary() const { return summary_; }
  /// Returns the mesh before closing, for its statistics.
  [[nodiscard]] const MeshTiles& get_tiles() const { return tiles_; }

  /// Visits consecutive ranges of the vertices and the triangles, whose concatenation does not depend on the slabs.
  void for_each_tile(const meshing::TileVisitor& visit_tile) const;
  /// Returns the whole mesh.
  [[nodiscard]] Mesh assemble() const;

 private:
  void close_strip(const Context& context, SurfaceViews& views, const MeshingOptions& options,
                   std::size_t min_triangle_count, meshing::BorderStrip& strip);
  [[nodiscard]] std::vector<Vec3f> sample_vertices(const std::optional<meshing::OrientedBox>& crop_box) const;

  const Threads* threads_;
  MeshTiles tiles_;
  std::optional<meshing::StripSplitter> splitter_;
  /// The edited strip.
  Mesh last_tile_;
  ClosedMeshSummary summary_;
};

}  // namespace rayknit::surface
