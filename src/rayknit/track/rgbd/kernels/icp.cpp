#include "rayknit/bundle/cholesky/kernels/dense.h"
#include "rayknit/compute/pixel_iterator.h"
#include "rayknit/track/rgbd/kernels/residuals.h"

namespace rayknit::RAYKNIT_TARGET {
namespace {

using namespace rgbd;

/// Number of scratch values per warp.
constexpr int warp_scratch_size = 64;

/// Adds a residual that decreases as `point` moves along `direction` to the normal equations.
DEVICE void add_residual(Real (&sums)[IcpSum::sum_count], Vec3<Real> point, Vec3<Real> direction, Real error,
                         Real weight) {
  const Vec3<Real> moment = cross(point, direction);
  const Real row[6] = {direction.x, direction.y, direction.z, moment.x, moment.y, moment.z};
  add_row(sums, row, error, weight);
}

struct IcpPass {
  IcpStage stage;
  bool is_observability_pass;
  FramePose pose;
  RigidTransform motion = RigidTransform::from_pose(pose);
};

DEVICE void add_pixel_pack(const AlignFrame& kernel, const IcpPass& pass, int index, Vec2<Real> pixel,
                           Real (&sums)[IcpSum::sum_count]) {
  const PyramidLevel& frame = kernel.levels[pass.stage.level];
  const Float4* reference = kernel.references[pass.stage.level];
  const RigidTransform& motion = pass.motion;
  const Vec3<Real> frame_normal{load(frame.normals[0] + index), load(frame.normals[1] + index),
                                load(frame.normals[2] + index)};
  const Mask is_valid = dot(frame_normal, frame_normal) > 0.5f;
  if (!any(is_valid)) return;
  const Real zero = 0.f;
  const Real depth = load(frame.depths + index);
  const Vec2<Real> frame_ray = frame.camera.unproject(pixel);
  const Vec3<Real> point = depth * motion(frame_ray, zero) + cast<Real>(motion.translation);
  const Mask in_front = is_valid && point.z > 1e-3f;
  const Real inverse_z = select(in_front, 1.f / point.z, zero);
  const Vec2<Real> ray{point.x * inverse_z, point.y * inverse_z};

  Vec2<Real> offset = kernel.model_camera.to_pixel(ray);
  const Float4Pack model =
      sample_nearest(kernel.model, kernel.model_width, kernel.model_height, kernel.model_width, offset, in_front);
  const Vec3<Real> normal{model.x, model.y, model.z};
  const Real error = dot(normal, unproject_nearest(kernel.model_camera, ray, offset, model.w) - point);
  const Real noise = compute_relative_noise(depth);
  const Real radial_weight = surface::compute_radial_weight(frame_ray, 7);
  const Mask overlaps = model.w > 0.f;
  const Vec3<Real> rotated_normal = cast<Real>(motion.rotation) * frame_normal;
  Mask is_matched = overlaps && abs(model.w - point.z) < pass.stage.error_limit * noise &&
                    dot(normal, rotated_normal) > min_inlier_cosine;
  Real ratio = square(error / (pass.stage.error_scale * noise));
  Mask contributes = is_matched && dot(normal, rotated_normal) > min_residual_cosine;
  Vec3<Real> direction = normal;
  if (pass.is_observability_pass) {
    is_matched = contributes = is_valid;
    ratio = zero;
    direction = rotated_normal;
  }
  add_residual(sums, point, direction, error,
               select(contributes, radial_weight / (square(noise) * (1.f + ratio)), zero));
  sums[valid_count] += mask_to_real(is_valid);
  sums[overlap_count] += mask_to_real(overlaps);
  const Mask is_inlier = is_matched && abs(error) < compute_inlier_tolerance(depth);
  sums[inlier_count] += mask_to_real(is_inlier);
  if (reference == nullptr) return;

  offset = frame.camera.to_pixel(ray);
  const Float4Pack sample = sample_nearest(reference, frame.width, frame.height, frame.pitch, offset, is_matched);
  const Real intensity = load(frame.intensities + index);
  const Mask is_visible = intensity > 0.f && sample.w > 0.f && abs(sample.w - point.z) < pass.stage.error_limit * noise;
  const Real intensity_error = intensity - (sample.x + sample.y * offset.x + sample.z * offset.y);
  const Real weight =
      kernel.photometric_weight * radial_weight / (1.f + square(intensity_error * (1 / intensity_scale)));
  add_residual(sums, point, compute_spatial_gradient(frame.camera, sample, ray, inverse_z), intensity_error,
               select(is_visible, weight, zero));
}

/// Returns the trace of a packed matrix's translation block (`first` = 0) or rotation block (`first` = 3).
template <class T>
DEVICE double compute_block_trace(const T* matrix, int first) {
  return matrix[get_packed_index(first, first)] + matrix[get_packed_index(first + 1, first + 1)] +
         matrix[get_packed_index(first + 2, first + 2)];
}

/// Factorizes the Hessian after adding `damping` times each 3 x 3 block's trace to that block's diagonal.
template <class T>
DEVICE bool factorize_damped(const T* sums, float damping, Pivot& pivot) {
  double matrix[36];
  UNROLL
  for (int i = 0; i < 6; ++i) {
    UNROLL
    for (int j = 0; j <= i; ++j)
      matrix[6 * j + i] = sums[get_packed_index(i, j)] + (i == j ? damping * compute_block_trace(sums, i / 3 * 3) : 0);
  }
  return pivot.factorize(matrix, 6);
}

/// Applies x -= (H + T)^-1 T x twice, where H is the Hessian of the observability pass and T the diagonal matrix of
/// thresholds. This keeps the directions that H constrains, and removes the others.
DEVICE void remove_weak_directions(const float* hessian, double (&x)[6]) {
  Pivot pivot{};
  if (!factorize_damped(hessian, weak_direction_threshold, pivot)) return;
  for (int round = 0; round < 2; ++round) {
    double weak[6];
    UNROLL
    for (int i = 0; i < 6; ++i) weak[i] = weak_direction_threshold * compute_block_trace(hessian, i / 3 * 3) * x[i];
    pivot.solve_lower(weak);
    pivot.solve_upper(weak);
    UNROLL
    for (int i = 0; i < 6; ++i) x[i] -= weak[i];
  }
}

/// Updates `pose` by one Gauss-Newton step, on one thread. Returns whether the stage is finished.
DEVICE bool apply_step(const IcpStage& stage, const double* sums, const float* hessian, FramePose& pose) {
  Pivot pivot{};
  if (!factorize_damped(sums, stage.damping, pivot)) return true;
  double x[6];
  UNROLL
  for (int i = 0; i < 6; ++i) x[i] = sums[gradient_offset + i];
  pivot.solve_lower(x);
  pivot.solve_upper(x);
  remove_weak_directions(hessian, x);
  double predicted_decrease = 0;
  UNROLL
  for (int i = 0; i < 6; ++i) predicted_decrease += x[i] * sums[gradient_offset + i];
  if (!(predicted_decrease < 1e4 * compute_block_trace(sums, 0))) return true;
  pose = pose.apply_twist({x[0], x[1], x[2]}, {x[3], x[4], x[5]});
  return predicted_decrease < square(stage.step_tolerance) * compute_block_trace(sums, 0);
}

DEVICE void accumulate_item(const AlignFrame& kernel, const IcpPass& pass, int item, float* warp_sums) {
  const PyramidLevel& frame = kernel.levels[pass.stage.level];
  Real sums[IcpSum::sum_count];
  UNROLL
  for (Real& sum : sums) sum = 0.f;
  const int first = item * kernel.pixels_per_item + get_rank_in_block() * lane_count;
  const int end = min((item + 1) * kernel.pixels_per_item, frame.pitch * frame.height);
  PixelIterator pixel(first, get_block_thread_count() * lane_count, frame.pitch);
  for (int i = first; i < end; i += get_block_thread_count() * lane_count, pixel.advance()) {
    add_pixel_pack(kernel, pass, i, {pixel.x, pixel.y}, sums);
  }
  store_warp_sums(sums, warp_sums + warp_scratch_size * get_warp_index());
  sync_block();
  for (int i = get_rank_in_block(); i < IcpSum::sum_count; i += get_block_thread_count()) {
    float sum = 0;
    for (int warp = 0; warp < get_block_warp_count(); ++warp) sum += warp_sums[warp_scratch_size * warp + i];
    kernel.partial_sums[item * IcpSum::sum_count + i] = sum;
  }
  sync_block();
}

/// Reduces the partial sums and takes the step. Returns whether the stage is finished, on the block's first thread
/// only.
DEVICE bool finalize_pass(const AlignFrame& kernel, const IcpPass& pass, double* totals) {
  IcpSolution& solution = kernel.state->solution;
  const int item_count = kernel.count_items(pass.stage.level);
  for (int i = get_rank_in_warp(); i < IcpSum::sum_count; i += warp_size) {
    double sum = 0;
    UNROLL_FOR_LOADS
    for (int item = get_warp_index(); item < item_count; item += get_block_warp_count())
      sum += kernel.partial_sums[item * IcpSum::sum_count + i];
    totals[warp_scratch_size * get_warp_index() + i] = sum;
  }
  sync_block();
  for (int i = get_rank_in_block(); i < IcpSum::sum_count; i += get_block_thread_count()) {
    for (int warp = 1; warp < get_block_warp_count(); ++warp) totals[i] += totals[warp_scratch_size * warp + i];
    solution.sums[i] = static_cast<float>(totals[i]);
    if (pass.is_observability_pass && i < hessian_size) solution.hessian[i] = solution.sums[i];
  }
  sync_block();
  if (get_rank_in_block() != 0) return false;
  FramePose pose = pass.pose;
  const bool is_finished = pass.is_observability_pass || apply_step(pass.stage, totals, solution.hessian, pose);
  solution.model_from_frame = pose;
  return is_finished;
}

constexpr int end_pass = stage_count * max_passes_per_stage;

/// Waits for a work item, on one thread. Returns the item's index and its pass index, which is `end_pass` if no work
/// remains.
DEVICE Vec2<int> acquire_item(const AlignFrame& kernel, int min_pass_index) {
  for (int spin_count = 0;; spin_count = min(spin_count + 1, 1 << 20)) {
    const int pass_index = atomic_load(&kernel.state->current_pass);
    if (pass_index == end_pass) return {0, end_pass};
    if (pass_index >= min_pass_index) {
      const int item = atomic_add(kernel.state->acquired_item_counts + pass_index, 1);
      memory_fence();
      if (item < kernel.count_items(kernel.stages[pass_index / max_passes_per_stage].level)) return {item, pass_index};
      min_pass_index = pass_index + 1;
    }
    back_off(spin_count);
  }
}

}  // namespace

DEVICE void run(const AlignFrame& kernel, const ThreadBlock& thread_block) {
  IcpState& state = *kernel.state;
  auto* totals = reinterpret_cast<double*>(thread_block.scratch);
  auto& acquired = *reinterpret_cast<Vec2<int>*>(totals + AlignFrame::warp_count * warp_scratch_size);
  for (int pass_index = 0;;) {
    if (get_rank_in_block() == 0) acquired = acquire_item(kernel, pass_index);
    sync_block();
    pass_index = acquired.y;
    if (pass_index == end_pass) return;
    const IcpPass pass{.stage = kernel.stages[pass_index / max_passes_per_stage],
                       .is_observability_pass = pass_index == 0,
                       .pose = pass_index == 0 ? kernel.initial_pose : state.solution.model_from_frame};
    accumulate_item(kernel, pass, acquired.x, reinterpret_cast<float*>(totals));
    if (!any_in_block(get_rank_in_block() == 0 &&
                      is_last_to_arrive(&state.finished_item_count, kernel.count_items(pass.stage.level))))
      continue;
    const bool is_finished =
        finalize_pass(kernel, pass, totals) || pass_index % max_passes_per_stage + 1 == pass.stage.max_pass_count;
    if (get_rank_in_block() != 0) continue;
    const int next_pass = is_finished ? (pass_index / max_passes_per_stage + 1) * max_passes_per_stage : pass_index + 1;
    if (next_pass == end_pass) {
      *kernel.result = state.solution;
      publish_flag_to_host(reinterpret_cast<int*>(kernel.result + 1));
    }
    memory_fence();
    atomic_store(&state.current_pass, next_pass);
  }
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_THREAD_BLOCK_KERNEL(rgbd::AlignFrame);
