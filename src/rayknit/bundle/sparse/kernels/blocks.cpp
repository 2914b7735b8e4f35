// The kernels over the camera unknowns, in double precision. One warp processes a block, and distributes its images or
// rows over its threads.

#include "rayknit/bundle/sparse/kernel_args.h"
#include "rayknit/compute/kernel.h"

namespace rayknit::RAYKNIT_TARGET {

using namespace sparse;

DEVICE void for_each_member(const BlockArrays& blocks, int block, auto body) {
  for (int i = blocks.first_members[block] + get_rank_in_warp(); i < blocks.first_members[block + 1]; i += warp_size) {
    const int image = blocks.members[i];
    body(image, blocks.images.setups[image], blocks.images.states[image]);
  }
}

DEVICE Vec3d multiply_prior_hessian(const ImageArrays& images, int image, Vec3d translation) {
  return images.priors == nullptr ? Vec3d{0, 0, 0}
                                  : images.priors[image].multiply_hessian(images.states[image].center, translation);
}

template <int size>
DEVICE double dot_packed_row(const double* matrix, int row, const auto& vector) {
  double sum = 0;
  UNROLL
  for (int j = 0; j < size; ++j) sum += matrix[get_packed_index(row, j)] * vector[j];
  return sum;
}

/// Inverts a packed symmetric matrix by Gauss-Jordan sweeps. A row without a positive pivot is skipped and becomes
/// zero.
template <int size>
DEVICE void invert_packed(double (&matrix)[get_packed_index(size, 0)]) {
  for (int k = 0; k < size; ++k) {
    const double inverse = matrix[get_packed_index(k, k)] > 0 ? 1 / matrix[get_packed_index(k, k)] : 0;
    double pivots[size];
    for (int i = 0; i < size; ++i) pivots[i] = matrix[get_packed_index(i, k)];
    for (int i = 0; i < size; ++i) {
      for (int j = 0; j <= i; ++j) matrix[get_packed_index(i, j)] -= pivots[i] * inverse * pivots[j];
    }
    for (int i = 0; i < size; ++i) matrix[get_packed_index(i, k)] = pivots[i] * inverse;
    matrix[get_packed_index(k, k)] = -inverse;
  }
  for (double& entry : matrix) entry = -entry;
}

/// Adds to `sum` column `row` of the block's diagonal block of S, without the terms between its images. Returns that
/// row's diagonal entry of J^T J.
template <int size>
DEVICE double sum_column(const BlockArrays& blocks, int block, int row, Unknowns<size>& sum) {
  constexpr ImageSums column(size);
  double scale = 0;
  for_each_member(blocks, block, [&](int image, const ImageSetup& setup, const ImageState& state) {
    const double* sums = blocks.image_sums + std::ptrdiff_t{image} * column.width;
    Unknowns<size> local{};
    add_from_block(setup, state, block, Unknowns<size>::make_unit(row), local);
    double rows[size];
    UNROLL_ON_GPU
    for (int i = 0; i < size; ++i) {
      rows[i] = dot_packed_row<size>(sums, i, local);
      scale += sums[column.diagonal + i] * square(local[i]);
    }
    Unknowns<size> product = Unknowns<size>::from_rows(rows);
    const Vec3d prior_product = multiply_prior_hessian(blocks.images, image, local.translation);
    product.translation = product.translation + prior_product;
    scale += dot(prior_product, local.translation);
    add_to_block(setup, state, block, product, sum);
  });
  return sum_over_warp(scale);
}

/// Returns the weight of the intrinsics prior on a free row of `block`.
DEVICE double sum_prior_weights(const BlockArrays& blocks, int block, int row) {
  if (blocks.images.intrinsics_priors == nullptr || row < pose_row_count) return 0;
  double weight = 0;
  for_each_member(blocks, block, [&](int image, const ImageSetup& setup, const ImageState& /*state*/) {
    if (setup.intrinsics_block == block)
      weight += blocks.images.intrinsics_priors[image].weights[setup.intrinsics.row_parameters[row - pose_row_count]];
  });
  return sum_over_warp(weight);
}

template <int size>
DEVICE void run(const Sized<BuildPreconditioner, size>& kernel, WarpItem warp) {
  // This lower bound keeps P positive definite when rounding has made a block slightly indefinite.
  constexpr double min_damping = 1e-6;
  constexpr ImageSums column(size);
  const BlockArrays& blocks = kernel.blocks;
  const CgVectors& cg = kernel.cg;
  const int block = warp.item;
  const int first = block * size;
  const unsigned free_rows = blocks.setups[block].free_rows;

  double matrix[get_packed_index(size, 0)] = {};
  NO_UNROLL
  for (int row = 0; row < size; ++row) {
    if ((free_rows >> row & 1) == 0) continue;
    Unknowns<size> sum{};
    const double scale = sum_column(blocks, block, row, sum);
    UNROLL
    for (int i = 0; i < size; ++i) {
      if (i <= row && (free_rows >> i & 1) != 0) matrix[get_packed_index(row, i)] = sum_over_warp(sum[i]);
    }
    const double damping = row < pose_row_count ? kernel.damping.poses : kernel.damping.intrinsics;
    const double prior_weight = sum_prior_weights(blocks, block, row);
    matrix[get_packed_index(row, row)] += max(damping, min_damping) * scale + prior_weight;
    if (get_rank_in_warp() == 0) cg.damping[first + row] = damping * scale + prior_weight;
  }
  invert_packed<size>(matrix);

  Unknowns<size> gradient{};
  for_each_member(blocks, block, [&](int image, const ImageSetup& setup, const ImageState& state) {
    Unknowns<size> local =
        Unknowns<size>::from_rows(blocks.image_sums + std::ptrdiff_t{image} * column.width + column.gradient);
    if (blocks.images.priors != nullptr) {
      local.translation =
          local.translation +
          multiply_prior_hessian(blocks.images, image, state.center - blocks.images.priors[image].position);
    }
    if (blocks.images.intrinsics_priors != nullptr) {
      UNROLL
      for (int i = 0; i < size - pose_row_count; ++i) {
        local.intrinsics[i] += blocks.images.intrinsics_priors[image].compute_gradient(
            state.parameters, setup.intrinsics.row_parameters[i]);
      }
    }
    add_to_block(setup, state, block, local, gradient);
  });
  double r[size];
  UNROLL
  for (int i = 0; i < size; ++i) r[i] = -sum_over_warp(gradient[i]);

  for (int i = get_rank_in_warp(); i < get_packed_index(size, 0); i += warp_size) {
    cg.inverses[std::ptrdiff_t{block} * get_packed_index(size, 0) + i] = matrix[i];
  }
  for (int i = get_rank_in_warp(); i < size; i += warp_size) {
    cg.x[first + i] = cg.p[first + i] = cg.s[first + i] = 0;
    cg.r[first + i] = r[i];
    cg.z[first + i] = dot_packed_row<size>(matrix, i, r);
  }
  if (block == 0 && get_rank_in_warp() == 0) *cg.cg_state = {};
}

template <int size>
DEVICE void run(const Sized<GatherProduct, size>& kernel, WarpItem warp) {
  const BlockArrays& blocks = kernel.blocks;
  const CgVectors& cg = kernel.cg;
  if (cg.cg_state->is_finished) return;
  const int block = warp.item;
  Unknowns<size> sum{};
  for_each_member(blocks, block, [&](int image, const ImageSetup& setup, const ImageState& state) {
    Unknowns<size> local = Unknowns<size>::from_rows(blocks.image_sums + std::ptrdiff_t{image} * size);
    if (blocks.images.priors != nullptr) {
      local.translation =
          local.translation +
          multiply_prior_hessian(blocks.images, image, compute_local_step<size>(setup, state, cg.z).translation);
    }
    add_to_block(setup, state, block, local, sum);
  });
  double w[size];
  double gamma = 0;
  double delta = 0;
  UNROLL
  for (int i = 0; i < size; ++i) {
    const int index = block * size + i;
    w[i] = sum_over_warp(sum[i]) + cg.damping[index] * cg.z[index];
    gamma += cg.r[index] * cg.z[index];
    delta += w[i] * cg.z[index];
  }
  if (get_rank_in_warp() != 0) return;
  UNROLL
  for (int i = 0; i < size; ++i) cg.w[block * size + i] = w[i];
  cg.dots[2 * block] = gamma;
  cg.dots[2 * block + 1] = delta;
}

DEVICE void run(const ComputeCgStepSize& kernel, WarpItem /*warp*/) {
  CgState cg_state = *kernel.cg.cg_state;
  if (cg_state.is_finished) return;
  double gamma = 0;
  double delta = 0;
  for (int block = get_rank_in_warp(); block < kernel.block_count; block += warp_size) {
    gamma += kernel.cg.dots[2 * block];
    delta += kernel.cg.dots[2 * block + 1];
  }
  gamma = sum_over_warp(gamma);
  delta = sum_over_warp(delta);

  cg_state.beta = cg_state.step_count == 0 ? 0 : gamma / cg_state.gamma;
  // The curvature is p . S p. It is not positive once the residual is only rounding error.
  const double curvature = cg_state.step_count == 0 ? delta : delta - cg_state.beta * gamma / cg_state.alpha;
  cg_state.is_finished = !(gamma > 0 && curvature > 0);
  if (!cg_state.is_finished) {
    cg_state.alpha = gamma / curvature;
    cg_state.gamma = gamma;
    const double step_decrease = cg_state.alpha * gamma / 2;
    cg_state.decrease += step_decrease;
    cg_state.is_finished = ++cg_state.step_count * step_decrease < kernel.tolerance * cg_state.decrease;
  }
  if (get_rank_in_warp() == 0) *kernel.cg.cg_state = cg_state;
}

template <int size>
DEVICE void run(const Sized<ApplyCgStep, size>& kernel, WarpItem warp) {
  const CgVectors& k = kernel.cg;
  const CgState cg_state = *k.cg_state;
  if (cg_state.step_count != kernel.step_number) return;
  const int first = warp.item * size;
  for (int i = first + get_rank_in_warp(); i < first + size; i += warp_size) {
    k.p[i] = k.z[i] + cg_state.beta * k.p[i];
    k.s[i] = k.w[i] + cg_state.beta * k.s[i];
    k.x[i] += cg_state.alpha * k.p[i];
    k.r[i] -= cg_state.alpha * k.s[i];
  }
  sync_warp();
  const double* inverse = k.inverses + std::ptrdiff_t{warp.item} * get_packed_index(size, 0);
  for (int i = get_rank_in_warp(); i < size; i += warp_size)
    k.z[first + i] = dot_packed_row<size>(inverse, i, k.r + first);
}

DEVICE void run(const UpdateBlocks& kernel, WarpItem warp) {
  if (get_rank_in_warp() != 0) return;
  BlockState& state = kernel.destination[warp.item];
  state = kernel.source[warp.item];
  if (kernel.step == nullptr) return;
  const double* x = kernel.step + warp.item * kernel.size;
  state.rotation = state.rotation * Rotation::from_vector({-x[0], -x[1], -x[2]});
  state.center = state.center + Vec3d{x[3], x[4], x[5]};
  const IntrinsicsLayout& intrinsics = kernel.setups[warp.item].intrinsics;
  for (int row = pose_row_count; row < kernel.size; ++row) {
    const int parameter = intrinsics.row_parameters[row - pose_row_count];
    if (parameter < 0) continue;
    double& value = state.parameters[parameter];
    // Without this bound, the focal length of a camera with few observations could become negative.
    const bool is_focal_length = parameter < (has_one_focal_length(intrinsics.model) ? 1 : 2) && value > 0;
    value = is_focal_length ? max(value + x[row], value / 10) : value + x[row];
  }
}

DEVICE void run(const ComputeImageStates& kernel, WarpItem warp) {
  const int image = warp.item;
  const ImageSetup& setup = kernel.images.setups[image];
  ImageState& state = kernel.states[image];
  for (int i = get_rank_in_warp(); i < max_camera_parameters; i += warp_size) {
    state.parameters[i] = kernel.blocks[setup.intrinsics_block].parameters[i];
  }
  if (get_rank_in_warp() != 0) return;

  const BlockState& frame = kernel.blocks[setup.frame_block];
  Rotation rotation = frame.rotation;
  Vec3d lever_arm{0, 0, 0};
  if (setup.sensor_block != no_block) {
    rotation = kernel.blocks[setup.sensor_block].rotation * rotation;
    lever_arm = frame.rotation.inverse() * kernel.blocks[setup.sensor_block].center;
  }
  const Vec3d center = frame.center + lever_arm;
  const Vec3f rounded = cast<float>(center);
  kernel.centers[image] = {rounded.x, rounded.y, rounded.z, 0};
  double prior_cost = kernel.images.priors == nullptr ? 0 : kernel.images.priors[image].evaluate_at(center).value;
  if (kernel.images.intrinsics_priors != nullptr)
    prior_cost += kernel.images.intrinsics_priors[image].compute_cost(kernel.blocks[setup.intrinsics_block].parameters);
  if (kernel.prior_costs != nullptr) kernel.prior_costs[image] = prior_cost;
  state.camera_from_world = rotation.matrix();
  state.rig_from_world = frame.rotation.matrix();
  state.center = center;
  state.lever_arm = lever_arm;
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_SIZED_KERNEL(BuildPreconditioner);
RAYKNIT_SIZED_KERNEL(GatherProduct);
RAYKNIT_KERNEL(sparse::ComputeCgStepSize);
RAYKNIT_SIZED_KERNEL(ApplyCgStep);
RAYKNIT_KERNEL(sparse::UpdateBlocks);
RAYKNIT_KERNEL(sparse::ComputeImageStates);
