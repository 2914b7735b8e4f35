#pragma once

#include <vector>

#include "rayknit/scene/textured_mesh.h"

namespace rayknit {

/// Keeps the first of each set of equal positions, in their order. Returns the new index of each original position.
std::vector<std::int32_t> remove_duplicate_positions(std::vector<Vec3f>& positions);

/// Merges the boundary vertices that have equal positions, which editors and STL files create by splitting a mesh along
/// seams. Also removes unused vertices and the triangles that repeat a vertex. The order of the rest is kept.
void weld_boundaries(Mesh& mesh);

/// Returns the parts' triangles as one gray mesh, whose vertices are not welded.
Mesh merge_parts(const TexturedMesh& mesh);

}  // namespace rayknit
