#include "rayknit/bundle/anchored/kernels/chunk.h"

namespace rayknit::RAYKNIT_TARGET {
namespace {

using namespace anchored;

/// DPVO treats a patch with a larger disparity as diverged, and resets its disparity to one.
constexpr float dpvo_max_disparity = 20;

// The limits of MegaSaM's copy of the disparities.
constexpr float megasam_min_disparity = 1e-6f;
constexpr float megasam_max_disparity = 10;

template <PointType points, FreeIntrinsics mode>
struct BackSubstitution {
  using Rows = ChunkRows<mode>;

  const BackSubstitute<points, mode>& kernel;
  const Chunk<points, mode>& chunk;

  // The poses and the intrinsics have already been updated. These two functions return their values before the step.

  [[nodiscard]] DEVICE NodeUpdate get_pose_update(int frame) const {
    const int node = kernel.nodes.get_pose_node(frame);
    return node != no_node ? kernel.updates[node] : NodeUpdate{{}, FramePose::read(kernel.problem.poses, frame)};
  }

  [[nodiscard]] DEVICE FrameCamera get_previous_camera(int frame) const {
    const FrameCamera camera = kernel.problem.read_camera(frame);
    const int node = get_intrinsics_node(frame);
    return node != no_node ? kernel.problem.unknowns.apply_step(camera, kernel.updates[node].step, -1.f) : camera;
  }

  [[nodiscard]] DEVICE int get_intrinsics_node(int frame) const {
    if (mode == FreeIntrinsics::frame_focals) return kernel.nodes.get_frame_focal_node(frame);
    return mode == FreeIntrinsics::none ? no_node : kernel.nodes.focal;
  }

  /// Returns the step of the link's unknown intrinsic `index`.
  [[nodiscard]] DEVICE float get_intrinsics_step(const Link& link, int index) const {
    const int node = get_intrinsics_node(index == 0 ? chunk.strip.host : link.target);
    return node != no_node ? kernel.updates[node].step[has_intrinsics_node(mode) ? index : 0] : 0;
  }

  /// Accumulates C, and the gradient minus F^T times the nodes' step.
  DEVICE void add_link(const Link& link, const NodeUpdate& host) const {
    const NodeUpdate target = get_pose_update(link.target);
    const RigidTransform target_from_host = chunk.compute_transform(link, host.previous_pose, target.previous_pose);
    const auto host_step = Twist<float>::read(host.step);
    const auto target_step = Twist<float>::read(target.step);
    const Vec3f transformed_rotation = target_from_host.rotation * host_step.rotation;
    // The relative step is the target's step minus the adjoint times the host's. It is zero for a second camera, which
    // moves rigidly with the first.
    const float step_scale = link.target == chunk.strip.host ? 0 : 1;
    const Vec3f translation =
        step_scale * (target_step.translation - target_from_host.rotation * host_step.translation -
                      cross(target_from_host.translation, transformed_rotation));
    const Vec3f rotation = step_scale * (target_step.rotation - transformed_rotation);
    float intrinsics_steps[node_size] = {};
    UNROLL
    for (int i = 0; i < IntrinsicsJacobian<mode>::count; ++i) intrinsics_steps[i] = get_intrinsics_step(link, i);
    chunk.for_each_observation(
        link, target_from_host, {get_previous_camera(chunk.strip.host), get_previous_camera(link.target)},
        [&](int p, const LinkObservation& observation, const IntrinsicsJacobian<mode>& jacobian) ALWAYS_INLINE {
          const Vec2<Real> weighted_jacobian = apply_weights(observation, observation.disparity_jacobian);
          const Twist<Real> coupling = observation.multiply_pose_jacobian_transposed(weighted_jacobian);
          Real gradient = dot(observation.weighted_error, observation.disparity_jacobian) -
                          dot(coupling.translation, cast<Real>(translation)) -
                          dot(coupling.rotation, cast<Real>(rotation));
          UNROLL
          for (int i = 0; i < IntrinsicsJacobian<mode>::count; ++i)
            gradient -= intrinsics_steps[i] * dot(weighted_jacobian, jacobian.columns[i]);
          chunk.add_to_row(Rows::curvature_sum, p, dot(weighted_jacobian, observation.disparity_jacobian));
          chunk.add_to_row(Rows::gradient_sum, p, gradient);
        });
  }

  DEVICE void update_disparities(int p) const {
    const Problem& problem = kernel.problem;
    const Strip& strip = chunk.strip;
    // The prior's scale and shift have already been updated, so its error includes their step.
    const DisparityPrior prior_term = chunk.compute_prior(p);
    const Real step =
        (chunk.sum_over_warps(Rows::gradient_sum, p) + prior_term.weight * prior_term.error) *
        invert_curvature(chunk.sum_over_warps(Rows::curvature_sum, p) + prior_term.damping + prior_term.weight);
    Real updated = step + (problem.dpvo_quirks ? chunk.read(problem.cells, p, strip.group)
                                               : load(chunk.get_row(Rows::disparity) + p));
    if (problem.dpvo_quirks) updated = select(updated > dpvo_max_disparity, Real(1.f), updated);
    updated = select(updated < problem.min_disparity, Real(problem.min_disparity), updated);

    if constexpr (points == PointType::pixels) {
      store_partial(problem.cells.get_address(strip.group, chunk.first + p), updated, chunk.count - p);
      if (problem.clamped_cells.data != nullptr) {
        store_partial(problem.clamped_cells.get_address(strip.group, chunk.first + p),
                      clamp(updated, megasam_min_disparity, megasam_max_disparity), chunk.count - p);
      }
      if (problem.disparity_steps.data == nullptr) return;
      store_partial(problem.disparity_steps.get_address(strip.rank, chunk.first + p), step, chunk.count - p);
    } else {
      alignas(64) float values[lane_count];
      store(values, updated);
      for (int lane = 0; lane < lane_count; ++lane) {
        if ((strip.members >> (p + lane) & 1) == 0) continue;
        float* cells = problem.cells.get_address(strip.group, p + lane);
        for (int y = 0; y < problem.side; ++y) {
          for (int x = 0; x < problem.side; ++x) {
            cells[y * problem.cell_strides[0] + x * problem.cell_strides[1]] = values[lane];
          }
        }
      }
    }
  }

  DEVICE void run() const {
    if (!kernel.problem.has_free_disparities(chunk.strip.host)) return;
    const NodeUpdate host = get_pose_update(chunk.strip.host);
    chunk.load_points(get_previous_camera(chunk.strip.host), Rows::gradient_sum + 1);
    sync_block();
    chunk.for_each_link([&](const Link& link) ALWAYS_INLINE { add_link(link, host); });
    sync_block();
    chunk.for_each_pack([&](int p) ALWAYS_INLINE { update_disparities(p); });
  }
};

}  // namespace

template <PointType points, FreeIntrinsics mode>
DEVICE void run(const BackSubstitute<points, mode>& kernel, const ThreadBlock& thread_block) {
  Chunk<points, mode>::for_each_chunk(kernel.problem, kernel.graph, thread_block,
                                      [&](const Chunk<points, mode>& chunk)
                                          ALWAYS_INLINE { BackSubstitution<points, mode>{kernel, chunk}.run(); });
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_ANCHORED_KERNEL(BackSubstitute);
