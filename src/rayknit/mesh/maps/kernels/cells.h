#pragma once

// Addresses the cells of a map, and relates them to views, in kernels.

#include "rayknit/compute/kernel.h"
#include "rayknit/mesh/maps/kernel_args.h"

namespace rayknit::RAYKNIT_TARGET {

/// The cells that one call of a kernel covers, in the coordinates of the whole level.
struct MapCells {
  Int x;
  int first, y;
  Mask inside;

  DEVICE MapCells(const ortho::Window& window, const Lanes& at)
      : x(at.x + window.left), first(at.first + window.left), y(at.y + window.top), inside(at.inside) {}

  /// The cells at the offset must be within the plane.
  template <class T>
  [[nodiscard]] DEVICE auto read(const ortho::Plane<T>& plane, int dx = 0, int dy = 0) const {
    return load(plane.get_address(first + dx, y + dy));
  }

  template <class T, class Pack>
  DEVICE void write(const ortho::Plane<T>& plane, Pack value) const {
    store(plane.get_address(first, y), value, inside);
  }
};

/// Returns the value of the nearest cell of the plane.
DEVICE Real gather_cell(const ortho::Plane<float>& plane, Int x, int y) {
  const auto& [left, top, right, bottom] = plane.window;
  return gather(plane.get_address(left, clamp(y, top, bottom - 1)), clamp(x, left, right - 1) - left);
}

/// Interpolates bilinearly at the centers of cells of level 0.
DEVICE Real interpolate_field(const ortho::Field& field, const MapCells& cells) {
  const ortho::Plane<float>& plane = field.plane;
  const int shift = field.shift;
  if (shift == 0) return gather_cell(plane, cells.x, cells.y);
  // These positions are in halves of the fine cells, from the center of the plane's cell (0, 0).
  const Int x = cells.x * 2 + (1 - (1 << shift));
  const int y = cells.y * 2 + (1 - (1 << shift)), period = 2 << shift;
  const float scale = 1.f / static_cast<float>(period);
  const Int column = x >> (shift + 1);
  const auto interpolate_row = [&](int row) ALWAYS_INLINE {
    const Real left = gather_cell(plane, column, row);
    return left + to_real(x & (period - 1)) * scale * (gather_cell(plane, column + 1, row) - left);
  };
  const Real top = interpolate_row(y >> (shift + 1));
  return top + static_cast<float>(y & (period - 1)) * scale * (interpolate_row((y >> (shift + 1)) + 1) - top);
}

/// Returns the center of the cell (x, y) of the level `shift` at the height `z`, in the view's frame.
DEVICE Vec3<Real> get_cell_center(const ortho::ViewFrame& frame, Int x, int y, int shift, Real z) {
  const int side = 1 << shift;
  const float half_side = 0.5f * static_cast<float>(side);
  return {to_real(x * side - frame.bounds.left) + half_side,
          static_cast<float>(y * side - frame.bounds.top) + half_side, z};
}

/// Returns the squared cosine of the ray's angle from the vertical, times the squared resolution relative to the ground
/// sample distance. It favors near views from above, in which a wrong height displaces the point least.
DEVICE Real compute_view_score(const ortho::ViewFrame& frame, Vec3<Real> position) {
  const Vec3<Real> to_camera = cast<Real>(frame.projection.camera_position) - position;
  return square(frame.nominal_distance * max(to_camera.z, 0.f) / dot(to_camera, to_camera));
}

}  // namespace rayknit::RAYKNIT_TARGET
