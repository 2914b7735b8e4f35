#pragma once

// The geometry of slanted planes between views.
//
// Pixel centers are at integers here, as in PinholeIntrinsics. Depth z is represented by the disparity q = f B / z,
// where f is the focal length at the current pyramid level and B is the view's baseline, so all thresholds are in
// pixels.

#include "rayknit/geometry/reprojection.h"
#include "rayknit/geometry/vector.h"

namespace rayknit::mvs {

using rayknit::select;

/// A plane relative to one pixel. Disparity is affine over a plane: it is q + gx dx + gy dy at the offset (dx, dy).
template <class Real>
struct Plane {
  Real q, gx, gy;
};

/// Returns the same plane relative to the pixel at the offset (dx, dy).
template <class Real, class Scalar>
HOST_DEVICE Plane<Real> shift_plane(Plane<Real> plane, Scalar dx, Scalar dy) {
  return {plane.q + plane.gx * dx + plane.gy * dy, plane.gx, plane.gy};
}

template <class Mask, class Real>
HOST_DEVICE Plane<Real> select(Mask mask, Plane<Real> if_true, Plane<Real> if_false) {
  return {select(mask, if_true.q, if_false.q), select(mask, if_true.gx, if_false.gx),
          select(mask, if_true.gy, if_false.gy)};
}

template <class Real>
HOST_DEVICE Real compute_slope_distance(Plane<Real> a, Plane<Real> b) {
  return abs(a.gx - b.gx) + abs(a.gy - b.gy);
}

/// Returns the maximum disparity difference between two planes of one pixel, within two pixels of it.
template <class Real>
HOST_DEVICE Real compute_plane_distance(Plane<Real> a, Plane<Real> b) {
  return abs(a.q - b.q) + Real(2) * compute_slope_distance(a, b);
}

/// The Jacobian of a plane's homography. `x` and `y` are the images in the source view of unit steps along x and y.
template <class Real>
struct AffineWarp {
  Vec2<Real> x, y;

  /// Returns the determinant: the area in the source view of one reference pixel.
  [[nodiscard]] HOST_DEVICE Real compute_area() const { return x.x * y.y - x.y * y.x; }
};

/// Linearizes the homography of `plane` at `point`, which is the pixel's reprojection into a source view.
template <class Real>
HOST_DEVICE AffineWarp<Real> compute_affine_warp(const ProjectedPoint<Real>& point, Plane<Real> plane) {
  return {{point.derivative_x.x + plane.gx * point.derivative_disparity.x,
           point.derivative_x.y + plane.gx * point.derivative_disparity.y},
          {point.derivative_y.x + plane.gy * point.derivative_disparity.x,
           point.derivative_y.y + plane.gy * point.derivative_disparity.y}};
}

/// Transforms `source_plane` into the reference view. `point` is the reprojection of the reference pixel at disparity
/// `q`, and `source_plane` is relative to it. The first-order result is exact, since reprojection maps planes to
/// planes.
template <class Real>
HOST_DEVICE Plane<Real> transform_plane(const ProjectedPoint<Real>& point, Real q, Plane<Real> source_plane) {
  // The residual times the homogeneous coordinate h.z is affine in (x, y, q), and zero on the plane.
  const Real residual = source_plane.q - point.disparity;
  const Vec3<Real> gradient{source_plane.gx, source_plane.gy, Real(-1)};
  const Real scale = Real(-1) / (dot(gradient, point.derivative_disparity) + residual * point.log_depth_gradient.z);
  return {q + residual * scale, (dot(gradient, point.derivative_x) + residual * point.log_depth_gradient.x) * scale,
          (dot(gradient, point.derivative_y) + residual * point.log_depth_gradient.y) * scale};
}

/// Returns the point of pixel (x, y) at depth 1.
template <class Real>
HOST_DEVICE Vec3<Real> compute_ray(const PinholeIntrinsics& intrinsics, Real x, Real y) {
  const Vec2<Real> ray = intrinsics.unproject(Vec2<Real>{x, y});
  return {ray.x, ray.y, Real(1)};
}

/// Returns the unit normal, facing the camera, of the plane of pixel (x, y).
template <class Real>
HOST_DEVICE Vec3<Real> convert_plane_to_normal(const PinholeIntrinsics& intrinsics, Real x, Real y, Plane<Real> plane) {
  return -normalized(Vec3<Real>{plane.gx * intrinsics.fx, plane.gy * intrinsics.fy,
                                shift_plane(plane, intrinsics.cx - x, intrinsics.cy - y).q});
}

/// Returns the plane that has `normal`, and the disparity `q` at pixel (x, y).
template <class Real>
HOST_DEVICE Plane<Real> convert_normal_to_plane(const PinholeIntrinsics& intrinsics, Real x, Real y, Real q,
                                                Vec3<Real> normal) {
  const Real scale = q / dot(normal, compute_ray(intrinsics, x, y));
  return {q, scale * normal.x * (1 / intrinsics.fx), scale * normal.y * (1 / intrinsics.fy)};
}

/// A least-squares plane through residuals r at offsets (dx, dy), with weights w. Each member is the weighted sum of
/// the product that it names.
template <class Real>
struct PlaneFit {
  Real w{0}, x{0}, y{0}, r{0}, xx{0}, xy{0}, yy{0}, xr{0}, yr{0};

  /// Adds a row of samples at the offset `dy`, given its sums of w, w dx, w dx^2, w r and w r dx.
  HOST_DEVICE void add_row(float dy, Real row_w, Real row_x, Real row_xx, Real row_r, Real row_xr) {
    w += row_w;
    x += row_x;
    y += row_w * dy;
    r += row_r;
    xx += row_xx;
    xy += row_x * dy;
    yy += row_w * (dy * dy);
    xr += row_xr;
    yr += row_r * dy;
  }

  /// `damping` is added to the samples' variances in x and y, which reduces slopes that few samples determine.
  [[nodiscard]] HOST_DEVICE Plane<Real> solve_plane(float damping) const {
    const Real inverse_weight = Real(1) / w;
    const Vec3<Real> mean = inverse_weight * Vec3<Real>{x, y, r};
    const Real vxx = xx * inverse_weight - mean.x * mean.x + damping;
    const Real vyy = yy * inverse_weight - mean.y * mean.y + damping;
    const Real vxy = xy * inverse_weight - mean.x * mean.y;
    const Real vxr = xr * inverse_weight - mean.x * mean.z;
    const Real vyr = yr * inverse_weight - mean.y * mean.z;
    const Real inverse_determinant = Real(1) / (vxx * vyy - vxy * vxy);
    return shift_plane(Plane<Real>{mean.z, (vyy * vxr - vxy * vyr) * inverse_determinant,
                                   (vxx * vyr - vxy * vxr) * inverse_determinant},
                       -mean.x, -mean.y);
  }
};

}  // namespace rayknit::mvs
