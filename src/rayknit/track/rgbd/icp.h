#pragma once

#include <optional>

#include "rayknit/track/rgbd/depth_frame.h"
#include "rayknit/track/rgbd/icp_result.h"

namespace rayknit::rgbd {

/// An alignment with a lower compute_inlier_ratio() has failed.
inline constexpr double min_tracking_inlier_ratio = 0.5;

/// The surface to which a frame is aligned.
struct IcpModel {
  /// StoreView::geometry, in device memory.
  const Float4* geometry = nullptr;
  Pinhole camera;
  /// If positive, a photometric term is added, and the model must be that of the frame's photometric reference.
  double photometric_weight = 0;
  /// The finest level of the frame's pyramid that is aligned.
  int finest_level = 0;
};

/// Aligns the frame's pyramid to `model`, from coarse to fine. The host synchronizes with the device once, for the
/// result.
IcpResult align_frame(const Context& context, const DepthFrame& frame, const IcpModel& model,
                      const Pose& initial_model_from_frame);

/// Returns the number of directions of motion whose curvature in a packed 6 x 6 Hessian is below `threshold` times the
/// trace of its translation or rotation block.
int count_weak_directions(const float* hessian, double threshold = weak_direction_threshold);

/// Returns the fraction of inliers among the pixels that overlap the model, or zero if under 10% of all valid pixels
/// are inliers.
double compute_inlier_ratio(const IcpResult& result);

}  // namespace rayknit::rgbd
