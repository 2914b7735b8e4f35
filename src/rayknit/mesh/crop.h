#pragma once

#include <span>

#include "rayknit/scene/mesh.h"
#include "rayknit/scene/model.h"

namespace rayknit::meshing {

/// A box in the model's frame.
struct OrientedBox {
  Vec3d center{0, 0, 0};
  /// The columns are the box's orthonormal axes.
  Mat3d axes{{1, 0, 0}, {0, 1, 0}, {0, 0, 1}};
  Vec3d half_extent{0, 0, 0};

  [[nodiscard]] static OrientedBox from_corners(Vec3d min_corner, Vec3d max_corner);
  [[nodiscard]] bool contains(Vec3d point) const;
};

/// Throws the InputError of find_subject_box() if the cameras have no common subject.
void validate_orbit(const Model& model);

/// Returns a box around the subject that the cameras of an orbit look at, with the part of its supporting plane that
/// is below it. The cameras are pinholes. `points` samples the scene's surfaces; a few ten thousand suffice. Throws
/// InputError, naming `crop`, if the cameras have no common subject.
OrientedBox find_subject_box(const Model& model, std::span<const Vec3d> points);

/// Returns the part of `mesh` inside `box`, which may be empty. Triangles are cut at the box's faces, so the new
/// boundaries are planar, and a manifold mesh stays manifold.
Mesh clip_mesh(const Mesh& mesh, const OrientedBox& box);

}  // namespace rayknit::meshing
