#pragma once

// The rows of F that couple a chunk's disparities with its host's pose. They are linear in a gradient with respect to
// the point in the host frame, so only that gradient is summed over the links.

#include "rayknit/bundle/anchored/kernels/chunk.h"

namespace rayknit::RAYKNIT_TARGET {

/// Adds an observation's gradient to the warp's rows. `rotation` is that of target_from_host.
template <class Chunk>
DEVICE void add_host_gradient(const Chunk& chunk, const Mat3f& rotation, int p, const LinkObservation& observation) {
  const Vec2<Real> weighted_jacobian = apply_weights(observation, observation.disparity_jacobian);
  const Vec3<Real> gradient = cast<Real>(transposed(rotation)) *
                              (observation.inverse_z * Vec3<Real>{weighted_jacobian.x, weighted_jacobian.y,
                                                                  -dot(weighted_jacobian, observation.position)});
  chunk.add_to_row(Chunk::Rows::host_x, p, gradient.x);
  chunk.add_to_row(Chunk::Rows::host_y, p, gradient.y);
  chunk.add_to_row(Chunk::Rows::host_z, p, gradient.z);
}

/// Returns the rows of F from the gradients of all warps.
template <class Chunk>
DEVICE Twist<Real> compute_host_coupling(const Chunk& chunk, int p) {
  using Rows = typename Chunk::Rows;
  const Vec3<Real> gradient{chunk.sum_over_warps(Rows::host_x, p), chunk.sum_over_warps(Rows::host_y, p),
                            chunk.sum_over_warps(Rows::host_z, p)};
  const auto load_finite = [&](int row) ALWAYS_INLINE {
    const Real value = load(chunk.get_row(row) + p);
    return select(abs(value) < INFINITY, value, Real(0.f));
  };
  return {-load_finite(Rows::disparity) * gradient,
          cross(gradient, {load_finite(Rows::ray_x), load_finite(Rows::ray_y), 1.f})};
}

/// Replaces the three `rotation_rows` by sums in which each link has the factor of its relative scale, as HI-SLAM2's
/// Jacobian for similarity transforms has. This is a second pass, so that it adds nothing to the loop of rigid poses.
template <class Chunk>
DEVICE void scale_host_rotation_coupling(const Chunk& chunk, float* rotation_rows) {
  const anchored::Problem& problem = chunk.problem;
  const int host = chunk.strip.host;
  chunk.clear_warp_rows(Chunk::Rows::host_x, Chunk::Rows::host_z + 1);
  chunk.for_each_link([&](const anchored::Link& link) ALWAYS_INLINE {
    if (link.target == host) return;
    const RigidTransform target_from_host = chunk.compute_transform(link, FramePose::read(problem.poses, host),
                                                                    FramePose::read(problem.poses, link.target));
    const Mat3f rotation = chunk.apply_relative_scale(link, target_from_host.rotation);
    chunk.for_each_observation(link, target_from_host, {problem.read_camera(host), problem.read_camera(link.target)},
                               [&](int p, const LinkObservation& observation, const auto& /*intrinsics_jacobian*/)
                                   ALWAYS_INLINE { add_host_gradient(chunk, rotation, p, observation); });
  });
  sync_block();
  chunk.for_each_pack([&](int p) ALWAYS_INLINE {
    const Vec3<Real> coupling = compute_host_coupling(chunk, p).rotation;
    store(rotation_rows + p, coupling.x);
    store(rotation_rows + Chunk::size + p, coupling.y);
    store(rotation_rows + 2 * Chunk::size + p, coupling.z);
  });
  sync_block();
}

}  // namespace rayknit::RAYKNIT_TARGET
