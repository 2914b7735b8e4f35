// The transfers between the frames and the coarse level of the preconditioner.

#include "rayknit/bundle/sparse/coarse_kernel_args.h"
#include "rayknit/compute/kernel.h"

namespace rayknit::RAYKNIT_TARGET {

DEVICE void for_each_aggregate_member(const sparse::AggregateArrays& aggregates, int aggregate, auto body) {
  for (int i = aggregates.first_members[aggregate] + get_rank_in_warp(); i < aggregates.first_members[aggregate + 1];
       i += warp_size) {
    body(aggregates.members[i]);
  }
}

DEVICE void run(const sparse::RestrictResidual& kernel, WarpItem warp) {
  Vec3d torque{0, 0, 0}, force{0, 0, 0};
  double expansion = 0;
  for_each_aggregate_member(kernel.aggregates, warp.item, [&](const sparse::AggregateMember& member) {
    const double* r = kernel.r + member.first_row;
    const Vec3d member_force{r[3], r[4], r[5]};
    torque = torque + Vec3d{r[0], r[1], r[2]} + cross(member.offset, member_force);
    force = force + member_force;
    expansion += dot(member.offset, member_force);
  });
  const double sums[] = {torque.x, torque.y, torque.z, force.x, force.y, force.z, expansion};
  UNROLL
  for (int i = 0; i < sparse::coarse_mode_count; ++i) {
    const double total = sum_over_warp(sums[i]);
    if (get_rank_in_warp() == 0) kernel.aggregates.values[sparse::coarse_mode_count * warp.item + i] = total;
  }
}

DEVICE void run(const sparse::AddCoarseStep& kernel, WarpItem warp) {
  const double* y = kernel.aggregates.values + sparse::coarse_mode_count * warp.item;
  const Vec3d rotation{y[0], y[1], y[2]};
  for_each_aggregate_member(kernel.aggregates, warp.item, [&](const sparse::AggregateMember& member) {
    const Vec3d translation = Vec3d{y[3], y[4], y[5]} + cross(rotation, member.offset) + y[6] * member.offset;
    const double step[] = {rotation.x, rotation.y, rotation.z, translation.x, translation.y, translation.z};
    UNROLL
    for (int i = 0; i < 6; ++i) kernel.z[member.first_row + i] += step[i];
  });
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(sparse::RestrictResidual);
RAYKNIT_KERNEL(sparse::AddCoarseStep);
