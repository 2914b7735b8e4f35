#pragma once

// problems/epipolar.h describes the members of a problem. The second vector of these problems' data is a point. In
// single precision, the points must be relative to an origin near them.

#include "rayknit/estimation/problems/homography.h"
#include "rayknit/geometry/pose.h"

namespace rayknit::estimation {

/// Maps a point X to `rotation` X + `translation` in the camera's frame.
template <class T>
struct CameraPose {
  Mat3<T> rotation;
  Vec3<T> translation;
  /// Is 1 unless the problem estimates it.
  T focal_length;
};

/// The first six parameters rotate and translate the points in the camera's frame.
struct PoseRefinement {
  template <class T>
  using Model = CameraPose<T>;

  template <class T>
  HOST_DEVICE static CameraPose<T> make_chart(const CameraPose<T>& model) {
    return model;
  }

  template <class T, class Real>
  HOST_DEVICE static Vec3<Real> transform_point(const CameraPose<T>& model, Vec3<Real> point) {
    return cast<Real>(model.rotation) * point + cast<Real>(model.translation);
  }

  template <class T>
  HOST_DEVICE static CameraPose<T> move_camera(const CameraPose<T>& pose, const T* step, T focal_length) {
    const Vec3<T> axis = T(0.5f) * Vec3<T>{step[0], step[1], step[2]};
    const T scale = T(1) / sqrt(T(1) + dot(axis, axis));
    const Mat3<T> rotation = Quaternion<T>{scale, scale * axis}.matrix();
    return {rotation * pose.rotation, rotation * pose.translation + Vec3<T>{step[3], step[4], step[5]}, focal_length};
  }
};

/// The first vector is a unit bearing, and the error is an angle.
struct AbsolutePoseProblem : PoseRefinement {
  static constexpr const char* name = "find_absolute_pose";
  static constexpr int sample_size = 3;
  static constexpr int max_solution_count = 4;
  static constexpr bool needs_double = false;
  static constexpr int parameter_count = 6;

  /// P3P. With depths in the ratios 1 + x : 1 + y : 1, each side of the triangle is linear in (x, y, 1), and the ratios
  /// of their squared lengths give two conics. Measuring the ratios from 1 keeps a narrow view well conditioned.
  template <class Real, class Callback>
  DEVICE static void solve(const Vec3<Real> (&bearings)[3], const Vec3<Real> (&points)[3], Callback on_model) {
    const Vec3<Real> zero{Real(0.f), Real(0.f), Real(0.f)};
    const Mat3<Real> side02{bearings[0], zero, bearings[0] - bearings[2]};
    const Mat3<Real> side12{zero, bearings[1], bearings[1] - bearings[2]};
    const Mat3<Real> side01{bearings[0], -bearings[1], bearings[0] - bearings[1]};
    const Vec3<Real> edge02 = points[0] - points[2], edge12 = points[1] - points[2], edge01 = points[0] - points[1];
    const Real inverse_length = Real(1.f) / dot(edge01, edge01);
    const Mat3<Real> form01 = transposed(side01) * side01;
    const Mat3<Real> world_frame = orthonormalize(edge02, edge12);
    for_each_conic_intersection(
        transposed(side02) * side02 + -inverse_length * dot(edge02, edge02) * form01,
        transposed(side12) * side12 + -inverse_length * dot(edge12, edge12) * form01,
        [&](Vec3<Real> p, auto is_valid) ALWAYS_INLINE {
          const Mat3<Real> rotation = orthonormalize(side02 * p, side12 * p) * transposed(world_frame);
          const Real depth = norm(edge01) / norm(side01 * p);
          on_model(CameraPose<Real>{rotation, depth * bearings[2] - rotation * points[2], Real(1.f)},
                   is_valid && p.x > Real(-1.f) && p.y > Real(-1.f));
        });
  }

  template <class T, class Real>
  HOST_DEVICE static Real compute_squared_error(const CameraPose<T>& model, Vec3<Real> bearing, Vec3<Real> point) {
    return compute_squared_sine(transform_point(model, point), bearing);
  }

  template <class T, class Real, class Callback>
  DEVICE static void linearize(const CameraPose<T>& chart, Vec3<Real> bearing, Vec3<Real> point,
                               Callback add_residual) {
    const Vec3<Real> p = transform_point(chart, point);
    const Real inverse_distance = Real(1.f) / sqrt(max(dot(p, p), Real(1e-30f)));
    const Mat3<Real> basis = complete_basis(bearing);
    const Vec3<Real> tangents[] = {basis.x, basis.y};
    for (const Vec3<Real>& tangent : tangents) {
      const Real residual = inverse_distance * dot(tangent, p);
      const Vec3<Real> t = inverse_distance * (tangent - residual * inverse_distance * p);
      const Vec3<Real> r = cross(p, t);
      const Real jacobian[] = {r.x, r.y, r.z, t.x, t.y, t.z};
      add_residual(residual, jacobian);
    }
  }

  template <class T>
  HOST_DEVICE static CameraPose<T> apply_step(const CameraPose<T>& chart, const T* step) {
    return move_camera(chart, step, chart.focal_length);
  }
};

/// The first vector is (x, y, 1), with x and y relative to the principal point. They, the error and the focal length
/// have one unit, which should be of the order of the image size.
struct PoseAndFocalLengthProblem : PoseRefinement {
  static constexpr const char* name = "find_pose_and_focal_length";
  static constexpr int sample_size = 5;
  static constexpr int max_solution_count = 4;
  static constexpr bool needs_double = false;
  static constexpr int parameter_count = 7;

  /// The direction of a pixel from the principal point is independent of the focal length, and is a linear constraint
  /// on the first two rows of the pose. Their orthogonality and equal length give two conics (Kukelova, Bujnak and
  /// Pajdla 2013).
  template <class Real, class Callback>
  DEVICE static void solve(const Vec3<Real> (&pixels)[5], const Vec3<Real> (&points)[5], Callback on_model) {
    Real equations[5][8];
    NO_UNROLL
    for (int i = 0; i < 5; ++i) {
      const Real point[] = {points[i].x, points[i].y, points[i].z, Real(1.f)};
      for (int k = 0; k < 4; ++k) {
        equations[i][2 * k] = -pixels[i].y * point[k];
        equations[i][2 * k + 1] = pixels[i].x * point[k];
      }
    }
    Real n[3][8];
    compute_null_space(equations, n);
    const Mat3<Real> a{{n[0][0], n[0][2], n[0][4]}, {n[1][0], n[1][2], n[1][4]}, {n[2][0], n[2][2], n[2][4]}};
    const Mat3<Real> b{{n[0][1], n[0][3], n[0][5]}, {n[1][1], n[1][3], n[1][5]}, {n[2][1], n[2][3], n[2][5]}};
    const Mat3<Real> product = transposed(a) * b;
    for_each_conic_intersection(
        product + transposed(product), transposed(a) * a + Real(-1.f) * (transposed(b) * b),
        [&](Vec3<Real> p, auto is_valid) ALWAYS_INLINE {
          const Vec2<Real> offset{dot(p, {n[0][6], n[1][6], n[2][6]}), dot(p, {n[0][7], n[1][7], n[2][7]})};
          const Real alignment =
              pixels[0].x * (dot(a * p, points[0]) + offset.x) + pixels[0].y * (dot(b * p, points[0]) + offset.y);
          const Real scale = get_sign(alignment) / norm(a * p);
          CameraPose<Real> pose{transposed(orthonormalize(scale * (a * p), scale * (b * p))),
                                {scale * offset.x, scale * offset.y, Real(0.f)},
                                Real(1.f)};
          fit_depth_and_focal_length(pixels, points, pose);
          on_model(pose, is_valid && pose.focal_length > Real(0.f));
        });
  }

  template <class T, class Real>
  HOST_DEVICE static Real compute_squared_error(const CameraPose<T>& model, Vec3<Real> pixel, Vec3<Real> point) {
    const Vec3<Real> p = transform_point(model, point);
    const Real scale = Real(model.focal_length) / p.z;
    return select(p.z > Real(0.f), square(scale * p.x - pixel.x) + square(scale * p.y - pixel.y), Real(1e15f));
  }

  /// The last parameter is the relative change of the focal length.
  template <class T, class Real, class Callback>
  DEVICE static void linearize(const CameraPose<T>& chart, Vec3<Real> pixel, Vec3<Real> point, Callback add_residual) {
    const Vec3<Real> p = transform_point(chart, point);
    const Real inverse_depth = select(p.z > Real(0.f), Real(1.f) / p.z, Real(0.f));
    const Real scale = Real(chart.focal_length) * inverse_depth;
    for (int axis = 0; axis < 2; ++axis) {
      const Real projection = scale * (axis == 0 ? p.x : p.y);
      const Vec3<Real> t{axis == 0 ? scale : Real(0.f), axis == 0 ? Real(0.f) : scale, -projection * inverse_depth};
      const Vec3<Real> r = cross(p, t);
      const Real jacobian[] = {r.x, r.y, r.z, t.x, t.y, t.z, projection};
      add_residual(projection - (axis == 0 ? pixel.x : pixel.y), jacobian);
    }
  }

  template <class T>
  HOST_DEVICE static CameraPose<T> apply_step(const CameraPose<T>& chart, const T* step) {
    return move_camera(chart, step, chart.focal_length * max(T(1) + step[6], T(0.5f)));
  }

 private:
  /// A point at the depth z + t has z + t = f s, where s is its distance from the axis divided by the pixel's. This is
  /// a line fit, weighted by the pixels' squared radii.
  template <class Real>
  HOST_DEVICE static void fit_depth_and_focal_length(const Vec3<Real> (&pixels)[5], const Vec3<Real> (&points)[5],
                                                     CameraPose<Real>& pose) {
    Real weight = Real(0.f), s = Real(0.f), z = Real(0.f), ss = Real(0.f), sz = Real(0.f);
    NO_UNROLL
    for (int i = 0; i < 5; ++i) {
      const Vec3<Real> p = transform_point(pose, points[i]);
      const Real squared_radius = square(pixels[i].x) + square(pixels[i].y);
      const Real weighted_s = pixels[i].x * p.x + pixels[i].y * p.y;
      weight += squared_radius;
      s += weighted_s;
      z += squared_radius * p.z;
      ss += square(weighted_s) / squared_radius;
      sz += weighted_s * p.z;
    }
    pose.focal_length = (weight * sz - s * z) / (weight * ss - s * s);
    pose.translation.z = (pose.focal_length * s - z) / weight;
  }
};

}  // namespace rayknit::estimation
