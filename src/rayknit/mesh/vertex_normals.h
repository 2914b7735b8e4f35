#pragma once

#include <vector>

#include "rayknit/scene/mesh.h"

namespace rayknit::meshing {

/// Returns each vertex's unit normal: the area-weighted mean of the normals of its triangles.
std::vector<Vec3f> compute_vertex_normals(const Mesh& mesh);

}  // namespace rayknit::meshing
