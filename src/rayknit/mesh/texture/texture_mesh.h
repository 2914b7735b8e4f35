#pragma once

#include <memory>

#include "rayknit/mesh/simplify/rank_exchange.h"
#include "rayknit/mesh/texture/views.h"
#include "rayknit/scene/textured_mesh.h"

namespace rayknit::texturing {

inline constexpr int min_atlas_size = 64;

/// Where finished parts of the atlases are saved, so that a later call with the same arguments can skip them.
struct AtlasCheckpoint {
  /// If null, nothing is saved.
  std::shared_ptr<BlobStore> blob_store = {};
  /// It must identify the mesh, the views and the options.
  std::string key = {};
  /// Saving starts once blending has taken this long.
  double delay_seconds = 2;
};

struct AtlasOptions {
  /// The maximum side of an atlas in texels, at least min_atlas_size.
  int max_atlas_size = 4096;
  /// The memory that may be allocated on the host and on the device. The result does not depend on it.
  std::size_t host_memory = SIZE_MAX, device_memory = SIZE_MAX;
  AtlasCheckpoint checkpoint = {};
  /// Its ranks all call texture_mesh() with the same mesh, views and kind of device. The result does not depend on
  /// them.
  meshing::RankExchange exchange = {};
};

struct TextureResult {
  /// Only the root has the images.
  TexturedMesh mesh;
  /// The number of views that contribute to the atlases.
  std::size_t view_count = 0;
  /// The number of triangles that no view shows. They get the colors of their surroundings.
  std::size_t unseen_triangle_count = 0;
  std::size_t chart_count = 0;
  /// The longest side of an atlas.
  int atlas_size = 0;
  /// The median side of a texel in the mesh's unit.
  double texel_size = 0;
  /// The ratio of the atlases' resolution to the photos'. It is below one if the number of atlases reached its limit.
  double resolution_scale = 1;
  /// The time spent waiting for photos.
  double read_seconds = 0;
};

/// Returns the memory with which texture_mesh() can process one view and one part of an atlas at a time.
std::size_t estimate_min_texture_bytes(std::span<const TextureView> views, std::size_t triangle_count);

/// Computes atlases at the resolution of the photos. The mesh's vertices must be welded. Throws EmptyResult if no view
/// shows the mesh.
TextureResult texture_mesh(const Context& context, Mesh mesh, const TextureViews& views,
                           const AtlasOptions& options = {});

}  // namespace rayknit::texturing
