#pragma once

// Arguments of the kernels on views, which are compact copies of one pyramid level. Lengths are in metres.

#include "rayknit/track/rgbd/kernel_args.h"

namespace rayknit::rgbd {

/// Copies a pyramid level to planes without padding.
struct StoreView {
  static constexpr const char* name = "store view";
  PyramidLevel level;
  /// The normal and the depth. The depth is negated where there is no normal.
  Float4* geometry;
  /// PyramidLevel::photometric. It may be null.
  Float4* photometric;
};

struct ViewPlanes {
  const Float4* geometry;
  const Float4* photometric;
  CameraVelocity velocity = {};
};

struct ViewPair {
  ViewPlanes source;
  ViewPlanes target;
  RigidTransform target_from_source;
};

/// Sums over the source pixels of a pair.
enum PairStatistic {
  /// Pixels with a normal.
  source_pixel_count,
  /// Those that project onto a target pixel with a normal.
  overlapping_pixel_count,
  /// Those that are near the target's surface, with a similar normal.
  inlier_pixel_count,
  /// Those that are in front of the target's surface, where the target observed free space.
  free_space_pixel_count,
  /// Inliers with an intensity gradient in both views.
  gradient_pixel_count,
  /// The dot products of those gradients, which are tangent to the surface and limited to unit length.
  gradient_product,
  source_gradient_energy,
  target_gradient_energy,
  pair_statistic_count
};

/// Sums the normal equations of the point-to-plane and photometric residuals of pairs of views. The unknowns are a
/// twist that multiplies target_from_source on the left, and then `parameter_count` values of SensorParameter.
template <int parameter_count>
struct LinearizePairs {
  static constexpr const char* name = "linearize view pairs";
  static constexpr int warp_count = 4;
  static constexpr int unknown_count = 6 + parameter_count;
  /// The sums of an item are the packed Hessian, the gradient and the values of PairStatistic.
  static constexpr int gradient_offset = get_packed_index(unknown_count, 0);
  static constexpr int statistics_offset = gradient_offset + unknown_count;
  static constexpr int value_count = statistics_offset + pair_statistic_count;
  static constexpr int warp_stride = value_count + max_lane_count;
  static constexpr std::size_t scratch_bytes = warp_count * warp_stride * sizeof(float);

  const ViewPair* pairs;
  int pair_count;
  int width;
  int height;
  PinholeIntrinsics camera;
  /// See IcpStage.
  float error_scale;
  float error_limit;
  float photometric_weight;
  SensorCorrection correction;
  /// An item is a range of one pair's source pixels.
  int pixels_per_item;
  int items_per_pair;
  float* sums;
};

}  // namespace rayknit::rgbd
