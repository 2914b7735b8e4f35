#pragma once

#include "rayknit/mesh/texture/adjacency.h"
#include "rayknit/mesh/texture/exposure.h"

namespace rayknit::texturing {

/// Sets the colors that fill what no view shows. A vertex of a seen triangle gets the leveled color of its triangles,
/// and those colors are diffused over the others. A connected component that no view shows keeps its colors.
void compute_fill_colors(const Threads& threads, const MeshAdjacency& adjacency, const TriangleViews& triangle_views,
                         std::span<const ViewExposure> exposures, Mesh& mesh);

}  // namespace rayknit::texturing
