// With the poses' Hessian block B, the disparities' diagonal block C and their coupling F, the reduced system is the
// Schur complement B - F C^-1 F^T. A thread block holds the rows of F for its points, in slots of six rows: one for the
// host, each free target, the intrinsics and the prior. Nothing else is stored per point.

#include "rayknit/bundle/anchored/kernels/chunk.h"
#include "rayknit/bundle/anchored/kernels/exact_sums.h"
#include "rayknit/bundle/anchored/kernels/host_coupling.h"
#include "rayknit/bundle/anchored/kernels/row_products.h"

namespace rayknit::RAYKNIT_TARGET {
namespace {

using namespace anchored;

/// Indices of the sums over a link's points. The target's packed block of B comes first.
enum LinkSums {
  pose_gradient = get_packed_index(node_size, 0),
  link_cost = pose_gradient + node_size,
  link_observation_count,
  /// A row of six for each unknown intrinsic, followed by the intrinsics' packed block and their gradient.
  pose_with_intrinsics
};
constexpr int subwarp_count = warp_size / subwarp_size;

/// Converts a derivative with respect to the target's pose to one with respect to the host's, by multiplying it by the
/// negated transpose of the adjoint.
DEVICE Twist<float> transform_to_host(const RigidTransform& target_from_host, const Twist<float>& v) {
  const Mat3f inverse_rotation = transposed(target_from_host.rotation);
  return {-(inverse_rotation * v.translation),
          inverse_rotation * (cross(target_from_host.translation, v.translation) - v.rotation)};
}

template <PointType points, FreeIntrinsics mode>
struct Linearizer {
  using Rows = ChunkRows<mode>;
  static constexpr int size = Chunk<points, mode>::size;
  static constexpr int intrinsic_count = get_link_unknown_count(mode);
  static constexpr bool has_frame_focals = mode == FreeIntrinsics::frame_focals;
  static constexpr int intrinsics_block = pose_with_intrinsics + node_size * intrinsic_count;
  static constexpr int intrinsics_gradient = intrinsics_block + intrinsic_count * (intrinsic_count + 1) / 2;
  static constexpr int sum_count = intrinsics_gradient + intrinsic_count;

  // Offsets in a warp's shared buffer, which starts with the link's sums. The first two matrices have 6 x 6 values, a
  // row for the gradient, and one for each intrinsic.
  static constexpr int matrix_size = mode == FreeIntrinsics::shared ? 80 : 56;
  static constexpr int target_matrix = mode == FreeIntrinsics::shared ? 96 : 48;
  static constexpr int off_diagonal_matrix = target_matrix + matrix_size;
  static constexpr int host_matrix = off_diagonal_matrix + matrix_size;
  static constexpr int warp_totals = host_matrix + 48;
  static_assert(sum_count <= target_matrix && warp_totals + 2 <= Rows::shared_buffer_size);

  const Linearize<points, mode>& kernel;
  const Chunk<points, mode>& chunk;
  const ExactAdder& adder;
  const int host_node = kernel.nodes.get_pose_node(chunk.strip.host);
  const int prior_node = kernel.nodes.get_prior_node(chunk.strip.host);
  const bool eliminates_disparities = kernel.problem.has_free_disparities(chunk.strip.host) && kernel.nodes.count > 0;
  float* const shared_buffer = chunk.get_shared_buffer(get_warp_index());

  [[nodiscard]] DEVICE float* get_slot_rows(int slot) const {
    return chunk.get_remaining_scratch() + slot * node_size * size;
  }
  [[nodiscard]] DEVICE int* get_slot_nodes() const { return reinterpret_cast<int*>(get_slot_rows(kernel.slot_count)); }
  /// With a focal length per frame, that of the pose in slot i is in this slot plus i.
  [[nodiscard]] DEVICE int get_focal_slot() const { return chunk.strip.free_target_count + 1; }
  [[nodiscard]] DEVICE int get_prior_slot() const {
    return get_focal_slot() + (has_frame_focals ? get_focal_slot() : has_intrinsics_node(mode) ? 1 : 0);
  }

  DEVICE void store_slot(int slot, int p, const Twist<Real>& coupling) const {
    Real values[node_size];
    coupling.write(values);
    UNROLL
    for (int i = 0; i < node_size; ++i) store(get_slot_rows(slot) + i * size + p, values[i]);
  }

  DEVICE static void sum_pose_terms(const LinkObservation& observation, const IntrinsicsJacobian<mode>& jacobian,
                                    Real (&sums)[sum_count]) {
    Real x[node_size];
    Real y[node_size];
    observation.compute_pose_jacobian(x, y);
    // x[1] and y[0] are zero.
    const auto add = [&](Real& sum, int i, Vec2<Real> v, int j = 2) ALWAYS_INLINE {
      if (i != 1 && j != 1) sum += x[i] * v.x;
      if (i != 0 && j != 0) sum += y[i] * v.y;
    };
    UNROLL
    for (int i = 0; i < node_size; ++i) {
      UNROLL
      for (int j = 0; j <= i; ++j) add(sums[get_packed_index(i, j)], j, apply_weights(observation, {x[i], y[i]}), i);
      add(sums[pose_gradient + i], i, observation.weighted_error);
    }
    UNROLL
    for (int k = 0; k < intrinsic_count; ++k) {
      const Vec2<Real> weighted = apply_weights(observation, jacobian.columns[k]);
      UNROLL
      for (int i = 0; i < node_size; ++i) add(sums[pose_with_intrinsics + node_size * k + i], i, weighted);
      UNROLL
      for (int j = 0; j <= k; ++j)
        sums[intrinsics_block + get_packed_index(k, j)] += dot(weighted, jacobian.columns[j]);
      sums[intrinsics_gradient + k] += dot(observation.weighted_error, jacobian.columns[k]);
    }
  }

  DEVICE void add_disparity_terms(const Link& link, const RigidTransform& target_from_host, int p,
                                  const LinkObservation& observation, const IntrinsicsJacobian<mode>& jacobian) const {
    const Vec2<Real> weighted_jacobian = apply_weights(observation, observation.disparity_jacobian);
    chunk.add_to_row(Rows::curvature_sum, p, dot(weighted_jacobian, observation.disparity_jacobian));
    chunk.add_to_row(Rows::gradient_sum, p, dot(observation.weighted_error, observation.disparity_jacobian));
    UNROLL
    for (int k = 0; k < Rows::intrinsic_row_count; ++k)
      chunk.add_to_row(Rows::first_intrinsic + k, p, dot(weighted_jacobian, jacobian.columns[k]));
    if constexpr (has_frame_focals) {
      const Vec3<Real> coupling{dot(weighted_jacobian, jacobian.columns[1]), 0.f, 0.f};
      if (link.slot != 0) store_slot(get_focal_slot() + link.slot, p, {coupling, {0.f, 0.f, 0.f}});
    }
    if (link.slot != 0) store_slot(link.slot, p, observation.multiply_pose_jacobian_transposed(weighted_jacobian));
    if (host_node != no_node && link.target != chunk.strip.host)
      add_host_gradient(chunk, target_from_host.rotation, p, observation);
  }

  /// Adds a block whose values after the first `count` are zero, or a gradient if `column_node` is `no_node`.
  DEVICE void add_sparse_block(int row_node, int column_node, const float* values, int count) const {
    float* block = shared_buffer + host_matrix;
    sync_warp();
    for (int i = get_rank_in_warp(); i < node_size * node_size; i += warp_size) block[i] = i < count ? values[i] : 0.f;
    sync_warp();
    if (get_rank_in_warp() >= subwarp_size) return;
    if (column_node == no_node) return adder.add_gradient(row_node, block, 1);
    adder.add_block(row_node, column_node, block, 1);
  }

  /// Applies Problem::link_damping to a diagonal entry of B.
  DEVICE void damp_diagonal_entry(float& entry) const {
    if constexpr (points == PointType::pixels) entry += kernel.problem.link_damping * entry;
  }

  /// Adds the link's block and gradient of the intrinsics.
  DEVICE void add_intrinsics_block(const Link& link) const {
    const float* block = shared_buffer + intrinsics_block;
    const float* gradient = shared_buffer + intrinsics_gradient;
    if constexpr (has_frame_focals) {
      for (int k = 0; k < intrinsic_count; ++k) {
        const int node = get_frame_focal_node(link, k);
        if (node == no_node) continue;
        add_sparse_block(node, no_node, gradient + k, 1);
        for (int j = 0; j <= k; ++j) {
          const int column_node = get_frame_focal_node(link, j);
          if (column_node != no_node) add_sparse_block(node, column_node, block + get_packed_index(k, j), 1);
        }
      }
    } else if constexpr (intrinsic_count > 0) {
      float* unpacked = shared_buffer + target_matrix;
      for (int i = get_rank_in_warp(); i < node_size * intrinsic_count; i += warp_size) {
        unpacked[i] = i % node_size < intrinsic_count ? block[get_packed_index(i / node_size, i % node_size)] : 0.f;
        if (i % (node_size + 1) == 0) damp_diagonal_entry(unpacked[i]);
      }
      add_sparse_block(kernel.nodes.focal, kernel.nodes.focal, unpacked, node_size * intrinsic_count);
      add_sparse_block(kernel.nodes.focal, no_node, gradient, intrinsic_count);
    }
  }

  /// Returns the node of the host's focal length for `index` 0, and that of the target's for 1.
  [[nodiscard]] DEVICE int get_frame_focal_node(const Link& link, int index) const {
    return kernel.nodes.get_frame_focal_node(index == 0 ? chunk.strip.host : link.target);
  }

  /// Adds the blocks that couple the intrinsics with a pose. `rows` has six values for each intrinsic.
  DEVICE void add_intrinsics_coupling(const Link& link, int pose_node, const float* rows) const {
    if (pose_node == no_node) return;
    if constexpr (has_frame_focals) {
      for (int k = 0; k < intrinsic_count; ++k) {
        const int node = get_frame_focal_node(link, k);
        if (node != no_node) add_sparse_block(node, pose_node, rows + node_size * k, node_size);
      }
    } else if constexpr (intrinsic_count > 0) {
      add_sparse_block(kernel.nodes.focal, pose_node, rows, node_size * intrinsic_count);
    }
  }

  /// Adds the link's sums in the shared buffer to the blocks of B. Row 6 of a matrix is the gradient, and the following
  /// rows are the coupling with the intrinsics.
  DEVICE void add_link_blocks(const Link& link, const RigidTransform& target_from_host) const {
    add_intrinsics_block(link);
    const int target_node = kernel.nodes.get_pose_node(link.target);
    if (link.target == chunk.strip.host || (host_node == no_node && target_node == no_node)) return;
    float* target = shared_buffer + target_matrix;
    float* off_diagonal = shared_buffer + off_diagonal_matrix;
    for (int i = get_rank_in_warp(); i < node_size + 1 + intrinsic_count; i += warp_size) {
      float row[node_size];
      UNROLL
      for (int j = 0; j < node_size; ++j) {
        const int first = i == node_size ? pose_gradient : pose_with_intrinsics + node_size * (i - node_size - 1);
        row[j] = shared_buffer[i < node_size ? get_packed_index(i, j) : first + j];
      }
      Twist<float>::read(row).write(target + node_size * i);
      if (i < node_size) damp_diagonal_entry(target[(node_size + 1) * i]);
      if (host_node != no_node)
        transform_to_host(target_from_host, Twist<float>::read(row)).write(off_diagonal + node_size * i);
    }
    sync_warp();
    float* host = shared_buffer + host_matrix;
    for (int i = get_rank_in_warp(); host_node != no_node && i < node_size; i += warp_size) {
      transform_to_host(target_from_host, Twist<float>::read(off_diagonal + i, node_size)).write(host + node_size * i);
      damp_diagonal_entry(host[(node_size + 1) * i]);
    }
    sync_warp();
    // One subwarp adds each block: the target's, the host's, and the off-diagonal block.
    for (int i = get_rank_in_warp() / subwarp_size; i < 3; i += subwarp_count) {
      const int row_node = i == 1 ? host_node : target_node;
      const int column_node = i == 0 ? target_node : host_node;
      if (row_node == no_node || column_node == no_node) continue;
      adder.add_block(row_node, column_node, i == 0 ? target : i == 1 ? host : off_diagonal, 1);
      if (i < 2) adder.add_gradient(row_node, (i == 0 ? target : off_diagonal) + node_size * node_size, 1);
    }
    add_intrinsics_coupling(link, target_node, target + node_size * (node_size + 1));
    add_intrinsics_coupling(link, host_node, off_diagonal + node_size * (node_size + 1));
  }

  /// Linearizes the warp's links, and returns their cost and observation count.
  [[nodiscard]] DEVICE Vec2f add_links() const {
    const Problem& problem = kernel.problem;
    const FramePose host = FramePose::read(problem.poses, chunk.strip.host);
    Vec2f totals{0, 0};
    chunk.for_each_link([&](const Link& link) ALWAYS_INLINE {
      const RigidTransform target_from_host =
          chunk.compute_transform(link, host, FramePose::read(problem.poses, link.target));
      Real sums[sum_count];
      UNROLL
      for (Real& sum : sums) sum = 0.f;
      const auto accumulate = [&](int p, const LinkObservation& observation, const IntrinsicsJacobian<mode>& jacobian)
                                  ALWAYS_INLINE {
                                    sum_pose_terms(observation, jacobian, sums);
                                    sums[link_cost] += observation.cost;
                                    sums[link_observation_count] += observation.observation_count;
                                    if (eliminates_disparities)
                                      add_disparity_terms(link, target_from_host, p, observation, jacobian);
                                  };
      chunk.for_each_observation(link, target_from_host,
                                 {problem.read_camera(chunk.strip.host), problem.read_camera(link.target)}, accumulate);
      if (eliminates_disparities && link.slot != 0 && get_rank_in_warp() == 0) {
        get_slot_nodes()[link.slot] = kernel.nodes.get_pose_node(link.target);
        if (has_frame_focals) get_slot_nodes()[get_focal_slot() + link.slot] = get_frame_focal_node(link, 1);
      }
      sync_warp();
      store_warp_sums(sums, shared_buffer);
      sync_warp();
      totals = {totals.x + 0.5f * problem.weight_scale * shared_buffer[link_cost],
                totals.y + shared_buffer[link_observation_count]};
      if (kernel.nodes.count > 0) add_link_blocks(link, target_from_host);
    });
    return totals;
  }

  /// Completes C, the gradient, and the rows of F that belong to no link. Returns the warp's part of the prior's cost.
  [[nodiscard]] DEVICE float finalize_points() const {
    // The sums are the first eight values of the prior's block, its two gradient values, and its cost.
    Real sums[11] = {0.f, 0.f, 0.f, 0.f, 0.f, 0.f, 0.f, 0.f, 0.f, 0.f, 0.f};
    const Vec3<Real> zeros{0.f, 0.f, 0.f};
    chunk.for_each_pack([&](int p) ALWAYS_INLINE {
      const DisparityPrior prior_term = chunk.compute_prior(p);
      const Real weighted_prior = prior_term.weight * prior_term.prior;
      sums[0] += weighted_prior * prior_term.prior;
      sums[1] += weighted_prior;
      sums[6] += weighted_prior;
      sums[7] += prior_term.weight;
      sums[8] -= weighted_prior * prior_term.error;
      sums[9] -= prior_term.weight * prior_term.error;
      sums[10] += 0.5f * prior_term.weight * square(prior_term.error);
      if (!eliminates_disparities) return;
      store(chunk.get_row(Rows::inverse_curvature) + p,
            invert_curvature(chunk.sum_over_warps(Rows::curvature_sum, p) + prior_term.damping + prior_term.weight));
      store(chunk.get_row(Rows::gradient) + p,
            chunk.sum_over_warps(Rows::gradient_sum, p) + prior_term.weight * prior_term.error);
      if (host_node != no_node) store_slot(0, p, compute_host_coupling(chunk, p));
      if constexpr (intrinsic_count > 0) {
        Real coupling[node_size];
        UNROLL
        for (int k = 0; k < node_size; ++k)
          coupling[k] = k < Rows::intrinsic_row_count ? chunk.sum_over_warps(Rows::first_intrinsic + k, p) : Real(0.f);
        store_slot(get_focal_slot(), p, Twist<Real>::read(coupling));
      }
      if (prior_node != no_node) store_slot(get_prior_slot(), p, {{-weighted_prior, -prior_term.weight, 0.f}, zeros});
    });
    if (kernel.problem.prior.data == nullptr || get_warp_index() * warp_lane_count >= size) return 0;
    sync_warp();
    store_warp_sums(sums, shared_buffer);
    sync_warp();
    if (prior_node != no_node) {
      add_sparse_block(prior_node, prior_node, shared_buffer, 8);
      add_sparse_block(prior_node, no_node, shared_buffer + 8, 2);
    }
    return shared_buffer[10];
  }

  /// Divides the pairs of slots among the subwarps. Each slot is paired with the gradient after it is paired with
  /// itself.
  DEVICE void subtract_schur_terms() const {
    const int first = host_node != no_node ? 0 : 1;
    const int count = get_prior_slot() + (prior_node != no_node ? 1 : 0) - first;
    const int subwarp = get_rank_in_warp() / subwarp_size;
    float* products = shared_buffer + subwarp * node_size * node_size;
    for (int a = 0, b = get_warp_index() * subwarp_count + subwarp;; b += get_block_warp_count() * subwarp_count) {
      for (; b > a + 1; ++a) b -= a + 2;
      if (!any_in_warp(a < count)) return;
      const float* left = get_slot_rows(first + min(a, count - 1));
      const bool is_block = b <= a && a < count;
      // The subwarps of a warp must not diverge, so on a GPU the gradient is multiplied as the first of six rows.
      const int column_count = is_block || subwarp_count > 1 ? node_size : 1;
      const float* right = is_block ? get_slot_rows(first + b) : chunk.get_row(Rows::gradient);
      if (column_count == 1) {
        multiply_rows<1>(chunk, left, right, products);
      } else {
        multiply_rows<node_size>(chunk, left, right, products);
      }
      // The slot of a fixed focal length has no node.
      if (has_frame_focals && a < count &&
          min(get_slot_nodes()[first + a], get_slot_nodes()[first + min(a, b)]) == no_node)
        continue;
      if (is_block) {
        adder.add_block(get_slot_nodes()[first + a], get_slot_nodes()[first + b], products, -1);
      } else if (a < count) {
        adder.add_gradient(get_slot_nodes()[first + a], products, -1, column_count);
      }
    }
  }

  DEVICE void run() const {
    chunk.load_points(kernel.problem.read_camera(chunk.strip.host), eliminates_disparities ? Rows::warp_row_count : 0);
    if (eliminates_disparities && get_rank_in_block() == 0) {
      get_slot_nodes()[0] = host_node;
      if (has_intrinsics_node(mode)) get_slot_nodes()[get_focal_slot()] = kernel.nodes.focal;
      if (has_frame_focals) get_slot_nodes()[get_focal_slot()] = kernel.nodes.get_frame_focal_node(chunk.strip.host);
      if (prior_node != no_node) get_slot_nodes()[get_prior_slot()] = prior_node;
    }
    sync_block();
    Vec2f totals = add_links();
    sync_block();
    totals.x += finalize_points();
    if (get_rank_in_warp() == 0) {
      shared_buffer[warp_totals] = totals.x;
      shared_buffer[warp_totals + 1] = totals.y;
    }
    sync_block();
    if (get_warp_index() == get_block_warp_count() - 1) {
      for (int i = get_rank_in_warp(); i < 2; i += warp_size) {
        for (int warp = 0; warp < get_warp_index(); ++warp)
          shared_buffer[warp_totals + i] += chunk.get_shared_buffer(warp)[warp_totals + i];
      }
      if (get_rank_in_warp() < subwarp_size) adder.add_totals(shared_buffer + warp_totals);
    }
    if (!eliminates_disparities) return;
    if (chunk.has_pose_scales() && host_node != no_node)
      scale_host_rotation_coupling(chunk, get_slot_rows(0) + 3 * size);
    subtract_schur_terms();
  }
};

/// Adds the terms of the prior of SharedIntrinsics, on one subwarp.
DEVICE void add_intrinsics_prior(const Problem& problem, int node, const ExactAdder& adder) {
  const IntrinsicsUnknowns& unknowns = problem.unknowns;
  const auto [pinhole, distortion] = problem.read_camera(0);
  const float values[node_size] = {static_cast<float>(::log(double{pinhole.fx})),
                                   static_cast<float>(::log(double{pinhole.fy})),
                                   pinhole.cx,
                                   pinhole.cy,
                                   distortion.k1,
                                   distortion.k2};
  float block[node_size * node_size] = {}, gradient[node_size] = {}, totals[2] = {};
  for (int i = 0; i < node_size; ++i) {
    if (unknowns.prior_weights[i] == 0) continue;
    const float error = unknowns.prior_means[i] - values[i];
    const int unknown = i == 1 && unknowns.has_fixed_aspect_ratio() ? 0 : i;
    block[(node_size + 1) * unknown] += unknowns.prior_weights[i] * square(unknowns.step_scales[unknown]);
    gradient[unknown] += unknowns.prior_weights[i] * unknowns.step_scales[unknown] * error;
    totals[0] += 0.5f * unknowns.prior_weights[i] * square(error);
  }
  adder.add_totals(totals);
  if (node == no_node) return;
  adder.add_block(node, node, block, 1);
  adder.add_gradient(node, gradient, 1);
}

}  // namespace

template <PointType points, FreeIntrinsics mode>
DEVICE void run(const Linearize<points, mode>& kernel, const ThreadBlock& thread_block) {
  const ExactAdder adder(kernel.sums, thread_block);
  if (mode == FreeIntrinsics::shared && thread_block.index == 0 && get_rank_in_block() < subwarp_size)
    add_intrinsics_prior(kernel.problem, kernel.nodes.focal, adder);
  Chunk<points, mode>::for_each_chunk(kernel.problem, kernel.graph, thread_block,
                                      [&](const Chunk<points, mode>& chunk)
                                          ALWAYS_INLINE { Linearizer<points, mode>{kernel, chunk, adder}.run(); });
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_ANCHORED_KERNEL(Linearize);
