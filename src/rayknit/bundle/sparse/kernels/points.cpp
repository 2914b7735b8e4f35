// The kernels over points, and those that build the index from points to observations.

#include "rayknit/bundle/sparse/kernels/jacobian.h"

namespace rayknit::RAYKNIT_TARGET {

/// Calls body(point) with the first point of each pack in a warp's group.
DEVICE void for_each_pack(int first_point, WarpItem warp, auto body) {
  for (int offset = get_rank_in_warp(); offset < points_per_group; offset += warp_lane_count) {
    body(std::ptrdiff_t{first_point} + warp.item * points_per_group + offset);
  }
}

DEVICE Factor load_factors(const PointArrays& points, std::ptrdiff_t point) {
  return {get_xyz(load_float4<2>(points.factors + 2 * point)), get_xyz(load_float4<2>(points.factors + 2 * point + 1))};
}

DEVICE Vec3<Real> sum_records(const PointArrays& points, std::ptrdiff_t point) {
  const auto add = [](float (&sums)[4], const Float4* record) {
    sums[0] += record->x;
    sums[1] += record->y;
    sums[2] += record->z;
    sums[3] += record->w;
  };
  Real sums[4];
  sum_segments<1, float>(points.starts + point, points.order, points.records, add, sums);
  return {sums[0], sums[1], sums[2]};
}

// The sums are in double precision: V has the squared condition number of G, which exceeds float for a distant point. B
// has only the condition number of G.
DEVICE void run(const EliminatePoints& kernel, WarpItem warp) {
  const auto add = [](double (&sums)[9], const Float4* record) {
    UNROLL
    for (int i = 0; i < 2; ++i) {
      const double row[] = {record[i].x, record[i].y, record[i].z, record[i].w};
      UNROLL
      for (int j = 0; j < 4; ++j) sums[j] += row[0] * row[j];
      UNROLL
      for (int j = 1; j < 4; ++j) sums[3 + j] += row[1] * row[j];
      sums[7] += row[2] * row[2];
      sums[8] += row[2] * row[3];
    }
  };
  const PointArrays& points = kernel.points;
  for_each_pack(points.first, warp, [&](std::ptrdiff_t point) {
    Double sums[9];
    sum_segments<2, double>(points.starts + point, points.order, points.records, add, sums);
    const auto& [xx, xy, xz, gx, yy, yz, gy, zz, gz] = sums;
    const Float4Pack position = load_float4<2>(kernel.positions + 2 * point);
    const Double trace = xx + yy + zz;
    const Double damping = kernel.damping * trace + 1e-70;

    // These are the Cholesky factor L, with reciprocal diagonal entries, and then B = L^-T.
    const Double b00 = select(position.w > 0.f && trace > 1e-24, 1 / sqrt(xx + damping), Double(0));
    const Double l10 = xy * b00;
    const Double l20 = xz * b00;
    const Double b11 = select(b00 > 0, 1 / sqrt(yy + damping - l10 * l10), Double(0));
    const Double l21 = (yz - l20 * l10) * b11;
    const Double b22 = select(b00 > 0, 1 / sqrt(zz + damping - l20 * l20 - l21 * l21), Double(0));
    const Double b01 = -l10 * b00 * b11;
    const Double b12 = -l21 * b11 * b22;
    const Double b02 = -(l20 * b00 + l21 * b01) * b22;

    const Float4Pack point_gradient =
        to_float4(narrow_vector({b00 * gx, b01 * gx + b11 * gy, b02 * gx + b12 * gy + b22 * gz}));
    store_float4<2>(points.factors + 2 * point, to_float4(narrow_vector({b00, b01, b02})));
    store_float4<2>(points.factors + 2 * point + 1, to_float4(narrow_vector({b11, b12, b22})));
    store_float4<2>(points.point_vectors + 2 * point, position);
    store_float4<2>(points.point_vectors + 2 * point + 1, point_gradient);
    store_float4(points.gradients + point, point_gradient);
  });
}

DEVICE void run(const SolvePoints& kernel, WarpItem warp) {
  if (kernel.cg_state->is_finished) return;
  const PointArrays& points = kernel.points;
  for_each_pack(points.first, warp, [&](std::ptrdiff_t point) {
    const Vec3<Real> sum = sum_records(points, point);
    const Factor factor = load_factors(points, point);
    store_float4<2>(points.point_vectors + 2 * point + 1, to_float4(factor.multiply(factor.multiply_transposed(sum))));
  });
}

// Projections are nearly linear in inverse depth, so the step is applied to the inverse depth in the anchor image. The
// distance can at most double, so a point never passes through infinity, and shrink by at most a fifth, so it does not
// reach a camera.
DEVICE void run(const UpdatePoints& kernel, WarpItem warp) {
  const PointArrays& points = kernel.points;
  for_each_pack(points.first, warp, [&](std::ptrdiff_t point) {
    const Vec3<Real> sum = sum_records(points, point);
    const Factor factor = load_factors(points, point);
    const Vec3<Real> linear =
        -factor.multiply(get_xyz(load_float4(points.gradients + point)) + factor.multiply_transposed(sum));

    const Float4Pack position = load_float4<2>(kernel.source + 2 * point);
    const Vec3<Real> ray = get_xyz(position) - get_xyz(gather_float4(kernel.centers, kernel.anchors + point));
    const Real relative_step = dot(ray, linear) / (dot(ray, ray) + 1e-30f);
    const Real clamped_step = clamp(relative_step, -0.25f, 0.5f);
    const Vec3<Real> displacement = 1.f / (1.f - clamped_step) * (linear + (clamped_step - relative_step) * ray);

    const Vec3<Double> moved = widen_vector(get_xyz(position)) +
                               widen_vector(get_xyz(load_float4<2>(kernel.source + 2 * point + 1))) +
                               widen_vector(displacement);
    const Vec3<Real> rounded = narrow_vector(moved);
    store_float4<2>(kernel.destination + 2 * point, to_float4(rounded, position.w));
    store_float4<2>(kernel.destination + 2 * point + 1, to_float4(narrow_vector(moved - widen_vector(rounded))));
  });
}

DEVICE void run(const FillSlots& kernel, WarpItem warp) {
  const int begin = warp.item * FillSlots::slots_per_item;
  const int end = min(kernel.count + max_lane_count, begin + FillSlots::slots_per_item);
  for (int slot = begin + get_rank_in_warp(); slot < end; slot += warp_size) {
    const int observation = slot < kernel.count ? kernel.points[slot] : 0;
    const PackedObservation packed_observations = kernel.packed_observations[observation];
    kernel.points[slot] = packed_observations.point;
    kernel.x[slot] = packed_observations.x;
    kernel.y[slot] = packed_observations.y;
    if (slot < kernel.count) kernel.order[observation] = slot;
  }
}

DEVICE void run(const FindTracks& kernel, WarpItem warp) {
  const std::int32_t* fields = &kernel.packed_observations->image;
  for_each_pack(kernel.first_point, warp, [&](std::ptrdiff_t first) {
    const Int point = get_lane_indices() + first;
    Int start = 0;
    for (int length = kernel.count; length > 1; length -= length / 2) {
      start += select(gather(fields + 1, 4 * (start + length / 2)) < point, Int(length / 2), Int(0));
    }
    start += select(gather(fields + 1, 4 * start) < point, Int(1), Int(0));
    store(kernel.starts + first, start + kernel.first_observation);
    store(kernel.anchors + first, gather(fields, 4 * min(start, Int(kernel.count - 1))));
  });
}

DEVICE void run(const SumRuns& kernel, WarpItem warp) {
  const int image = warp.item / kernel.width;
  const double* column = kernel.rows + warp.item % kernel.width;
  double sum = 0;
  for (int row = kernel.first_rows[image] + get_rank_in_warp(); row < kernel.first_rows[image + 1]; row += warp_size) {
    sum += column[std::ptrdiff_t{row} * kernel.width];
  }
  sum = sum_over_warp(sum);
  if (get_rank_in_warp() == 0) kernel.totals[warp.item] = sum;
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(sparse::EliminatePoints);
RAYKNIT_KERNEL(sparse::SolvePoints);
RAYKNIT_KERNEL(sparse::UpdatePoints);
RAYKNIT_KERNEL(sparse::FillSlots);
RAYKNIT_KERNEL(sparse::FindTracks);
RAYKNIT_KERNEL(sparse::SumRuns);
