#pragma once

// Reduces a textured mesh to a size that report.html can hold and draw.

#include "rayknit/core/threads.h"
#include "rayknit/scene/textured_mesh.h"

namespace rayknit::pipeline {

/// Merges the vertices in the cells of a grid (Rossignac and Borrel 1993) until at most `max_triangle_count` triangles
/// remain. Cells grow with the distance beyond the unit sphere, which should contain the subject. Charts stay separate.
/// Returns whether the mesh had more.
bool cluster_vertices(const Threads& threads, TexturedMesh& mesh, std::size_t max_triangle_count);

/// Halves the atlases, up to three times, until they have at most `max_texel_count` texels in total.
/// Returns whether they had more.
bool reduce_atlases(const Threads& threads, TexturedMesh& mesh, std::size_t max_texel_count);

}  // namespace rayknit::pipeline
