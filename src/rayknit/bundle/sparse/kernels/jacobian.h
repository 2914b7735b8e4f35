#pragma once

// The Jacobians of observations. Each pass recomputes them, which is faster than loading stored ones.

#include "rayknit/bundle/sparse/kernel_args.h"
#include "rayknit/compute/kernel.h"
#include "rayknit/geometry/dual.h"

namespace rayknit::RAYKNIT_TARGET {

using namespace sparse;

DEVICE Vec3<Real> get_xyz(const Float4Pack& pack) { return {pack.x, pack.y, pack.z}; }
DEVICE Float4Pack to_float4(Vec3<Real> v, Real w = 0.f) { return {v.x, v.y, v.z, w}; }
DEVICE Vec3<Double> widen_vector(Vec3<Real> v) { return {to_double(v.x), to_double(v.y), to_double(v.z)}; }
DEVICE Vec3<Real> narrow_vector(Vec3<Double> v) { return {to_real(v.x), to_real(v.y), to_real(v.z)}; }

/// Replaces the point in inactive lanes by one that every camera model can project.
template <class Number>
DEVICE Vec3<Number> mask_point(Mask inside, Vec3<Number> point) {
  return {select(inside, point.x, Number(0)), select(inside, point.y, Number(0)), select(inside, point.z, Number(1))};
}

/// The upper triangular factor B of a point.
struct Factor {
  Vec3<Real> top_row;
  /// B11, B12 and B22.
  Vec3<Real> lower_rows;

  [[nodiscard]] DEVICE Vec3<Real> multiply(Vec3<Real> v) const {
    return {dot(top_row, v), lower_rows.x * v.y + lower_rows.y * v.z, lower_rows.z * v.z};
  }
  [[nodiscard]] DEVICE Vec3<Real> multiply_transposed(Vec3<Real> v) const {
    return {top_row.x * v.x, top_row.y * v.x + lower_rows.x * v.y,
            top_row.z * v.x + lower_rows.y * v.y + lower_rows.z * v.z};
  }
};

DEVICE Factor gather_factors(const Float4* factors, const std::int32_t* points) {
  return {get_xyz(gather_float4<2>(factors, points)), get_xyz(gather_float4<2>(factors + 1, points))};
}

/// Returns the derivatives of the residual with respect to three variables, for any camera model: the point if
/// `first_row` is negative, and otherwise the intrinsics of three rows. It is out of line so that all kernels share one
/// copy of the code for all models.
OUT_OF_LINE Vec2<Vec3<Real>> compute_derivatives(const IntrinsicsLayout& intrinsics, const double* values,
                                                 Vec3<Real> point, Vec2<Real> measured, int first_row) {
  using Number = Dual<Real, 3>;
  Number parameters[max_camera_parameters];
  for (int i = 0; i < intrinsics.parameter_count; ++i) parameters[i] = Number(static_cast<float>(values[i]));
  for (int i = 0; i < 3 && first_row >= 0 && first_row + i < max_camera_parameters; ++i) {
    const int parameter = intrinsics.row_parameters[first_row + i];
    if (parameter >= 0) parameters[parameter].derivatives[i] = 1.f;
  }
  const auto make_coordinate = [&](Real value, int axis) { return Number(value, first_row < 0 ? axis : -1); };
  const Vec2<Number> error =
      compute_reprojection_error<Number>(
          intrinsics.model, intrinsics.distorts_measurements, parameters,
          {make_coordinate(point.x, 0), make_coordinate(point.y, 1), make_coordinate(point.z, 2)},
          {Number(measured.x, -1), Number(measured.y, -1)})
          .position;
  return {{error.x.derivatives[0], error.x.derivatives[1], error.x.derivatives[2]},
          {error.y.derivatives[0], error.y.derivatives[1], error.y.derivatives[2]}};
}

/// Converts `x` to the type in which products of derivatives are summed. The coefficients of a high-order polynomial or
/// a rational model are so nearly collinear that float would lose their differences.
template <int size>
DEVICE auto to_sum_type(Real x) {
  if constexpr (size == full_size) {
    return to_double(x);
  } else {
    return x;
  }
}

template <int size>
using Sum = decltype(to_sum_type<size>(Real()));

/// The Jacobians of the residual's two components. A rotation t and a translation s of the image displace the point by
/// (ray x t) - s relative to it.
template <int size>
struct Jacobian {
  static constexpr int intrinsics_row_count = size - pose_row_count;

  /// The vector from the camera center to the point.
  Vec3<Real> ray;
  /// G, the Jacobian with respect to the point.
  Vec2<Vec3<Real>> by_point;
  Vec2<Real> by_intrinsics[intrinsics_row_count];

  /// Returns J x - G z.
  [[nodiscard]] DEVICE Vec2<Real> multiply(const float (&x)[size], Vec3<Real> z) const {
    const Vec3<Real> motion = cross(ray, Vec3<Real>{x[0], x[1], x[2]}) - z - Vec3<Real>{x[3], x[4], x[5]};
    Vec2<Real> change{dot(by_point.x, motion), dot(by_point.y, motion)};
    UNROLL
    for (int i = 0; i < intrinsics_row_count; ++i) {
      change.x += by_intrinsics[i].x * x[pose_row_count + i];
      change.y += by_intrinsics[i].y * x[pose_row_count + i];
    }
    return change;
  }

  /// Returns G^T u.
  [[nodiscard]] DEVICE Vec3<Real> multiply_to_point(Vec2<Real> u) const { return u.x * by_point.x + u.y * by_point.y; }

  /// Stores J^T u in `rows`.
  DEVICE void multiply_to_image(Vec2<Real> u, Real (&rows)[size]) const {
    fill_pose(multiply_to_point(u), [&](int i, Real value) { rows[i] = value; });
    UNROLL
    for (int i = 0; i < intrinsics_row_count; ++i)
      rows[pose_row_count + i] = u.x * by_intrinsics[i].x + u.y * by_intrinsics[i].y;
  }

  /// Stores the two rows of J in `x` and `y`.
  DEVICE void expand_rows(Sum<size> (&x)[size], Sum<size> (&y)[size]) const {
    fill_pose(by_point.x, [&](int i, Real value) { x[i] = to_sum_type<size>(value); });
    fill_pose(by_point.y, [&](int i, Real value) { y[i] = to_sum_type<size>(value); });
    UNROLL
    for (int i = 0; i < intrinsics_row_count; ++i) {
      x[pose_row_count + i] = to_sum_type<size>(by_intrinsics[i].x);
      y[pose_row_count + i] = to_sum_type<size>(by_intrinsics[i].y);
    }
  }

 private:
  DEVICE void fill_pose(Vec3<Real> g, auto set_row) const {
    const Vec3<Real> by_rotation = cross(g, ray);
    const Real pose[] = {by_rotation.x, by_rotation.y, by_rotation.z, -g.x, -g.y, -g.z};
    UNROLL
    for (int i = 0; i < pose_row_count; ++i) set_row(i, pose[i]);
  }
};

enum class JacobianColumns { all, without_intrinsics };

/// The pose and intrinsics of an image in single precision.
template <int size>
class ImageProjector {
 public:
  DEVICE ImageProjector(const ImageArrays& images, int image)
      : setup(images.setups[image]),
        state(images.states[image]),
        rotation_(cast<float>(state.camera_from_world)),
        center_(cast<float>(state.center)),
        radial_(cast<float>(Vec3d{state.parameters[0], state.parameters[3], state.parameters[4]})) {}

  [[nodiscard]] DEVICE Jacobian<size> compute_jacobian(Vec3<Real> position, Vec2<Real> measured, Mask inside,
                                                       JacobianColumns columns = JacobianColumns::all) const {
    const Mat3<Real> rotation = cast<Real>(rotation_);
    Jacobian<size> result;
    result.ray = position - cast<Real>(center_);
    const Vec3<Real> point = mask_point(inside, rotation * result.ray);
    const Vec2<Vec3<Real>> local = differentiate(point, measured, columns, result.by_intrinsics);
    result.by_point = {transposed(rotation) * local.x, transposed(rotation) * local.y};
    return result;
  }

  /// Stores in `rows` the image's local step for `steps`, a step of all blocks.
  DEVICE void get_local_step(const double* steps, float (&rows)[size]) const {
    const Unknowns<size> local = compute_local_step<size>(setup, state, steps);
    UNROLL
    for (int i = 0; i < size; ++i) rows[i] = static_cast<float>(local[i]);
  }

  const ImageSetup& setup;
  const ImageState& state;

 private:
  /// Returns the derivatives of a radial model with respect to the point in camera coordinates, and stores those with
  /// respect to f, k1 and k2.
  DEVICE Vec2<Vec3<Real>> differentiate_radial(Vec3<Real> point, Vec2<Real> (&by_intrinsics)[3]) const {
    using Number = Dual<Real, 6, true>;
    const Number coefficients[] = {{radial_.y, 4}, {radial_.z, 5}};
    const Vec2<Number> ideal = scale_vector<Number>(Number(1) / Number(point.z, 2), {{point.x, 0}, {point.y, 1}});
    const Vec2<Number> pixel = scale_vector<Number>({radial_.x, 3}, distortion::apply_radial(coefficients, 2, ideal));
    UNROLL
    for (int i = 0; i < 3; ++i) by_intrinsics[i] = {pixel.x.derivatives[3 + i], pixel.y.derivatives[3 + i]};
    return {{pixel.x.derivatives[0], pixel.x.derivatives[1], pixel.x.derivatives[2]},
            {pixel.y.derivatives[0], pixel.y.derivatives[1], pixel.y.derivatives[2]}};
  }

  /// Returns the derivatives of a radial model with respect to `parameter`, given those of differentiate_radial().
  DEVICE static Vec2<Real> select_radial_column(const Vec2<Real> (&columns)[3], int parameter) {
    if (parameter == 0) return columns[0];
    if (parameter == 3) return columns[1];
    if (parameter == 4) return columns[2];
    return {Real(parameter == 1 ? 1.f : 0.f), Real(parameter == 2 ? 1.f : 0.f)};
  }

  /// Returns the derivatives with respect to the point in camera coordinates.
  DEVICE Vec2<Vec3<Real>> differentiate(Vec3<Real> point, Vec2<Real> measured, JacobianColumns columns,
                                        Vec2<Real> (&by_intrinsics)[size - pose_row_count]) const {
    if constexpr (size == radial_size) {
      return differentiate_radial(point, by_intrinsics);
    } else {
      if (size == medium_size && is_radial_model(setup.intrinsics.model) && !setup.intrinsics.distorts_measurements) {
        Vec2<Real> radial_columns[3];
        const Vec2<Vec3<Real>> by_point = differentiate_radial(point, radial_columns);
        UNROLL
        for (int row = 0; row < size - pose_row_count; ++row)
          by_intrinsics[row] = select_radial_column(radial_columns, setup.intrinsics.row_parameters[row]);
        return by_point;
      }
      UNROLL
      for (int row = 0; row < size - pose_row_count; row += 3) {
        Vec2<Vec3<Real>> partials{};
        if (columns == JacobianColumns::all && setup.intrinsics.row_parameters[row] >= 0) {
          partials = compute_derivatives(setup.intrinsics, state.parameters, point, measured, row);
        }
        by_intrinsics[row] = {partials.x.x, partials.y.x};
        if (row + 1 < size - pose_row_count) by_intrinsics[row + 1] = {partials.x.y, partials.y.y};
        if (row + 2 < size - pose_row_count) by_intrinsics[row + 2] = {partials.x.z, partials.y.z};
      }
      return compute_derivatives(setup.intrinsics, state.parameters, point, measured, -1);
    }
  }

  Mat3f rotation_;
  Vec3f center_;
  Vec3f radial_;
};

/// Stores the sum of each element of `partial_sums` over the lanes and threads of the warp.
template <int count, class Pack>
DEVICE void store_totals(const Pack (&partial_sums)[count], double* destination) {
  UNROLL_ON_GPU
  for (int i = 0; i < count; ++i) {
    const auto total = sum_over_warp(sum_lanes(partial_sums[i]));
    if (get_rank_in_warp() == i % warp_size) destination[i] = total;
  }
}

}  // namespace rayknit::RAYKNIT_TARGET
