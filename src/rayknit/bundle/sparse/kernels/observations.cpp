// The kernels over the observations of an image.

#include "rayknit/bundle/sparse/kernels/jacobian.h"

namespace rayknit::RAYKNIT_TARGET {

/// One pack of a run's slots.
struct Slots {
  DEVICE Slots(const ObservationArrays& observations, const ObservationRun& run, int slot)
      : arrays(observations), first(slot), count(run.end - slot), inside(get_lane_indices() < count) {}

  [[nodiscard]] DEVICE const std::int32_t* get_points() const { return arrays.points + first; }
  [[nodiscard]] DEVICE Vec2<Real> load_measurements() const { return {load(arrays.x + first), load(arrays.y + first)}; }
  [[nodiscard]] DEVICE Real load_weights() const {
    return select(inside, arrays.weights == nullptr ? Real(1.f) : load(arrays.weights + first), Real(0.f));
  }
  template <int elements_per_record>
  [[nodiscard]] DEVICE Float4* get_records() const {
    return arrays.records + elements_per_record * (first - arrays.first_slot);
  }

  const ObservationArrays& arrays;
  int first;
  int count;
  Mask inside;
};

OUT_OF_LINE Vec2<Double> compute_generic_error(const IntrinsicsLayout& intrinsics, const double* values,
                                               Vec3<Double> point, Vec2<Double> measured) {
  Double parameters[max_camera_parameters];
  for (int i = 0; i < intrinsics.parameter_count; ++i) parameters[i] = values[i];
  return compute_reprojection_error(intrinsics.model, intrinsics.distorts_measurements, parameters, point, measured)
      .position;
}

/// The residual is computed in double precision: it is a small difference of large numbers, and determines the minimum.
template <int size>
DEVICE Vec2<Double> compute_error(const ImageProjector<size>& projector, Vec3<Double> position, const Slots& slots) {
  const ImageState& state = projector.state;
  const Vec3<Double> point =
      mask_point(slots.inside, cast<Double>(state.camera_from_world) * (position - cast<Double>(state.center)));
  const Vec2<Double> measured{to_double(slots.load_measurements().x), to_double(slots.load_measurements().y)};
  if constexpr (size == radial_size) {
    const double* p = state.parameters;
    const Double parameters[] = {p[0], p[1], p[2], p[3], p[4]};
    return compute_reprojection_error(CameraModel::radial, /*distorts_measurements=*/false, parameters, point, measured)
        .position;
  } else {
    return compute_generic_error(projector.setup.intrinsics, state.parameters, point, measured);
  }
}

template <int size>
DEVICE void run(const Sized<EvaluateResiduals, size>& kernel, WarpItem warp) {
  const ObservationArrays& arrays = kernel.observations;
  const ObservationRun run = arrays.runs[warp.item];
  const ImageProjector<size> projector(arrays.images, run.image);
  Double sum = 0;
  for (int first = run.begin + get_rank_in_warp(); first < run.end; first += warp_lane_count) {
    const Slots slots(arrays, run, first);
    const Vec3<Real> rounded = get_xyz(gather_float4<2>(kernel.positions, slots.get_points()));
    const Vec3<Real> remainder = get_xyz(gather_float4<2>(kernel.positions + 1, slots.get_points()));
    const Vec2<Double> error = compute_error(projector, widen_vector(rounded) + widen_vector(remainder), slots);
    const Double squared = squared_norm(error);
    const LossValue<Double> cost = evaluate_loss(kernel.loss, kernel.loss_scale, squared);
    // A robust loss must not hide an error that exceeds the range of float.
    sum += select(slots.inside, select(squared < square(max_representable_error_px), cost.value, squared), Double(0));
    if (kernel.output == EvaluationOutput::cost) continue;

    Real sqrt_weight = 1.f;
    if (arrays.weights != nullptr) {
      store(arrays.weights + first, to_real(cost.weight), slots.inside);
      sqrt_weight = sqrt(to_real(cost.weight));
    }
    const Vec2<Vec3<Real>> g =
        projector
            .compute_jacobian(rounded, slots.load_measurements(), slots.inside, JacobianColumns::without_intrinsics)
            .by_point;
    store_float4<2>(slots.get_records<2>(), to_float4(sqrt_weight * g.x, sqrt_weight * to_real(error.x)), slots.count);
    store_float4<2>(slots.get_records<2>() + 1, to_float4(sqrt_weight * g.y, sqrt_weight * to_real(error.y)),
                    slots.count);
  }
  if (kernel.output == EvaluationOutput::records) return;
  const double total = sum_over_warp(sum_lanes(sum));
  if (get_rank_in_warp() == 0) arrays.sums[run.row] = total;
}

template <int size>
DEVICE void run(const Sized<LinearizeResiduals, size>& kernel, WarpItem warp) {
  constexpr ImageSums column(size);
  const ObservationArrays& arrays = kernel.observations;
  const ObservationRun run = arrays.runs[warp.item];
  const ImageProjector<size> projector(arrays.images, run.image);
  Sum<size> sums[column.width] = {};
  for (int first = run.begin + get_rank_in_warp(); first < run.end; first += warp_lane_count) {
    const Slots slots(arrays, run, first);
    const Real weight = slots.load_weights();
    const Real sqrt_weight = arrays.weights == nullptr ? weight : sqrt(weight);
    const Factor factor = gather_factors(kernel.factors, slots.get_points());
    const Vec3<Real> point_gradient = get_xyz(gather_float4<2>(kernel.point_vectors + 1, slots.get_points()));

    // The records have the weighted G and r that EliminatePoints used. Inactive lanes contain stale values from a
    // previous pass.
    Vec3<Real> gb[2];
    Sum<size> reduced_error[2];
    UNROLL
    for (int i = 0; i < 2; ++i) {
      const Float4Pack record = load_float4<2>(slots.get_records<2>() + i);
      const Real error = select(slots.inside, record.w, Real(0.f));
      gb[i] = factor.multiply_transposed(mask_point(slots.inside, get_xyz(record)));
      sums[column.decrease] += to_sum_type<size>(error * dot(gb[i], point_gradient));
      reduced_error[i] = to_sum_type<size>(sqrt_weight * (error - dot(gb[i], point_gradient)));
    }
    const Sum<size> xx = to_sum_type<size>(weight - weight * dot(gb[0], gb[0]));
    const Sum<size> xy = to_sum_type<size>(-weight * dot(gb[0], gb[1]));
    const Sum<size> yy = to_sum_type<size>(weight - weight * dot(gb[1], gb[1]));

    Sum<size> x[size];
    Sum<size> y[size];
    projector
        .compute_jacobian(get_xyz(gather_float4<2>(kernel.point_vectors, slots.get_points())),
                          slots.load_measurements(), slots.inside)
        .expand_rows(x, y);
    UNROLL_ON_GPU
    for (int i = 0; i < size; ++i) {
      const Sum<size> along_x = xx * x[i] + xy * y[i];
      const Sum<size> along_y = xy * x[i] + yy * y[i];
      UNROLL_ON_GPU
      for (int j = 0; j <= i; ++j)
        sums[get_packed_index(i, j)] = sums[get_packed_index(i, j)] + along_x * x[j] + along_y * y[j];
      sums[column.gradient + i] = sums[column.gradient + i] + reduced_error[0] * x[i] + reduced_error[1] * y[i];
      sums[column.diagonal + i] += to_sum_type<size>(weight) * (x[i] * x[i] + y[i] * y[i]);
    }
  }
  store_totals(sums, arrays.sums + std::ptrdiff_t{run.row} * column.width);
}

template <int size>
DEVICE void run(const Sized<MultiplyToPoints, size>& kernel, WarpItem warp) {
  if (kernel.cg_state != nullptr && kernel.cg_state->is_finished) return;
  const ObservationArrays& arrays = kernel.observations;
  const ObservationRun run = arrays.runs[warp.item];
  const ImageProjector<size> projector(arrays.images, run.image);
  float x[size];
  projector.get_local_step(kernel.step, x);
  for (int first = run.begin + get_rank_in_warp(); first < run.end; first += warp_lane_count) {
    const Slots slots(arrays, run, first);
    const Jacobian<size> jacobian = projector.compute_jacobian(
        get_xyz(gather_float4<2>(kernel.point_vectors, slots.get_points())), slots.load_measurements(), slots.inside);
    const Vec2<Real> change = scale_vector(slots.load_weights(), jacobian.multiply(x, {0.f, 0.f, 0.f}));
    store_float4(slots.get_records<1>(), to_float4(jacobian.multiply_to_point(change)), slots.count);
  }
}

template <int size>
DEVICE void run(const Sized<MultiplyToImages, size>& kernel, WarpItem warp) {
  if (kernel.cg_state->is_finished) return;
  const ObservationArrays& arrays = kernel.observations;
  const ObservationRun run = arrays.runs[warp.item];
  const ImageProjector<size> projector(arrays.images, run.image);
  float x[size];
  projector.get_local_step(kernel.step, x);
  Real sums[size] = {};
  for (int first = run.begin + get_rank_in_warp(); first < run.end; first += warp_lane_count) {
    const Slots slots(arrays, run, first);
    const Jacobian<size> jacobian = projector.compute_jacobian(
        get_xyz(gather_float4<2>(kernel.point_vectors, slots.get_points())), slots.load_measurements(), slots.inside);
    const Vec3<Real> point_solution = get_xyz(gather_float4<2>(kernel.point_vectors + 1, slots.get_points()));
    Real rows[size];
    jacobian.multiply_to_image(scale_vector(slots.load_weights(), jacobian.multiply(x, point_solution)), rows);
    UNROLL
    for (int i = 0; i < size; ++i) sums[i] += rows[i];
  }
  store_totals(sums, arrays.sums + std::ptrdiff_t{run.row} * size);
}

/// The terms of one image in a pack of observation pairs: J, and the weighted G B.
template <int size>
struct PairTerm {
  DEVICE PairTerm(const ObservationArrays& arrays, const ImageProjector<size>& projector, Int slot, Vec3<Real> position,
                  const Factor& factor, Mask inside) {
    const Jacobian<size> jacobian =
        projector.compute_jacobian(position, {gather(arrays.x, slot), gather(arrays.y, slot)}, inside);
    const Real weight = select(inside, arrays.weights == nullptr ? Real(1.f) : gather(arrays.weights, slot), Real(0.f));
    gb = {factor.multiply_transposed(weight * jacobian.by_point.x),
          factor.multiply_transposed(weight * jacobian.by_point.y)};
    jacobian.expand_rows(x, y);
  }

  Vec2<Vec3<Real>> gb;
  Sum<size> x[size];
  Sum<size> y[size];
};

template <int size>
DEVICE void run(const Sized<FormSchurBlocks, size>& kernel, WarpItem warp) {
  const ObservationArrays& arrays = kernel.observations;
  const PairRun run = kernel.runs[warp.item];
  const ImageProjector<size> first_projector(arrays.images, run.images[0]);
  const ImageProjector<size> second_projector(arrays.images, run.images[1]);
  Sum<size> sums[size][size] = {};
  for (int first = run.begin + get_rank_in_warp(); first < run.end; first += warp_lane_count) {
    const Mask inside = get_lane_indices() < run.end - first;
    const Vec3<Real> position = get_xyz(gather_float4<2>(kernel.point_vectors, kernel.points + first));
    const Factor factor = gather_factors(kernel.factors, kernel.points + first);
    const PairTerm<size> a(arrays, first_projector, load(kernel.slots[0] + first), position, factor, inside);
    const PairTerm<size> b(arrays, second_projector, load(kernel.slots[1] + first), position, factor, inside);
    const Vec2<Sum<size>> x{to_sum_type<size>(dot(a.gb.x, b.gb.x)), to_sum_type<size>(dot(a.gb.y, b.gb.x))};
    const Vec2<Sum<size>> y{to_sum_type<size>(dot(a.gb.x, b.gb.y)), to_sum_type<size>(dot(a.gb.y, b.gb.y))};
    NO_UNROLL
    for (int i = 0; i < size; ++i) {
      const Sum<size> along_x = a.x[i] * x.x + a.y[i] * x.y;
      const Sum<size> along_y = a.x[i] * y.x + a.y[i] * y.y;
      UNROLL
      for (int j = 0; j < size; ++j) sums[i][j] = sums[i][j] + along_x * b.x[j] + along_y * b.y[j];
    }
  }
  NO_UNROLL
  for (int i = 0; i < size; ++i) store_totals(sums[i], kernel.sums + (std::ptrdiff_t{warp.item} * size + i) * size);
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_SIZED_KERNEL(EvaluateResiduals);
RAYKNIT_SIZED_KERNEL(LinearizeResiduals);
RAYKNIT_SIZED_KERNEL(MultiplyToPoints);
RAYKNIT_SIZED_KERNEL(MultiplyToImages);
RAYKNIT_SIZED_KERNEL(FormSchurBlocks);
