#pragma once

#include "rayknit/scene/mesh.h"

namespace rayknit {

/// Returns the number of boundary edges. Also checks that no vertex is duplicated or unused, and that no directed edge
/// occurs twice, as it would with three triangles on an edge or two of opposite orientation. With `has_single_fans`, no
/// vertex may start two boundary edges either.
std::size_t count_open_edges(const Mesh& mesh, bool has_single_fans = true);

bool have_same_bytes(const Mesh& a, const Mesh& b);

/// Returns the volume that a closed mesh encloses, which is negative if it faces inward.
double compute_enclosed_volume(const Mesh& mesh);

}  // namespace rayknit
