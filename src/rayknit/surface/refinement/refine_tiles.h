#pragma once

#include <span>

#include "rayknit/surface/meshing/mesh_tiles.h"
#include "rayknit/surface/views/surface_views.h"

namespace rayknit::surface {

/// Moves the vertices along their normals to where the photos of `views` agree best. The result does not
/// depend on the tiles. All ranks must call it. It calls reserve_memory(bytes) before it refines a part that needs that
/// much.
void refine_tiles(const Context& context, const Communicator& communicator, SurfaceViews& views, MeshTiles& tiles,
                  const std::function<void(std::size_t)>& reserve_memory);

}  // namespace rayknit::surface
