#pragma once

#include "rayknit/mesh/texture/views.h"
#include "rayknit/scene/mesh.h"

namespace rayknit::texturing {

/// The factor on a footprint outside the view's frustum. It is finite, since some vertices are in no view.
inline constexpr float out_of_view_factor = 4;

/// Returns for each vertex the smallest length that a pixel of a depth map would have at its distance from that map's
/// camera. Occlusion is ignored, so this is a lower bound. `views` is not empty.
Array<float> compute_pixel_footprints(const Threads& threads, const Mesh& mesh, std::span<const TextureView> views);

}  // namespace rayknit::texturing
