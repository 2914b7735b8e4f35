#pragma once

// Kernel arguments of RGB-D tracking. Lengths are in metres.

#include "rayknit/compute/float4.h"
#include "rayknit/surface/tsdf/kernel_args.h"
#include "rayknit/track/rgbd/sensor_correction.h"

namespace rayknit::rgbd {

inline constexpr int level_count = 4;

/// One level of a frame's pyramid. Each plane is padded with zeros: a pack's width and two rows around its pixels.
struct PyramidLevel {
  int width;
  int height;
  int pitch;
  PinholeIntrinsics camera;
  float* depths;
  /// In (0, 1], or zero where there is no colour.
  float* intensities;
  float* normals[3];
  /// The intensity, its derivatives along x and y, and the depth, which is zero where the derivatives are invalid.
  Float4* photometric;
};

/// Converts the sensor's depths to metres, and invalid depths to zero.
template <class T>
struct ConvertDepthToMetres {
  static constexpr const char* name = "convert depth to metres";
  static constexpr int grain_size = 64;
  static constexpr int pixels_per_item = 256;
  const T* input;
  int pixel_count;
  float metres_per_unit;
  float max_depth;
  float* output;
};

/// Resamples the colours of `image` into `camera`, which has the depth camera's pose. The alpha is zero where there is
/// no colour.
struct ResampleColours {
  static constexpr const char* name = "resample colours";
  surface::DepthImage image;
  PinholeIntrinsics camera;
  int width;
  /// The factor by which `camera` is smaller than the depth camera.
  int factor;
  /// An output pixel is the mean of `tap_count` x `tap_count` samples.
  int tap_count;
  std::int32_t* colours;
};

/// Resamples `image` to remove the sensor's errors, and registers its colours to its depths.
struct CorrectImage {
  static constexpr const char* name = "correct depth image";
  surface::DepthImage image;
  FrameCorrection correction;
  float* depths;
  /// Null if the image has no colour.
  std::int32_t* colours;
};

/// Each output depth is the harmonic mean of those of its `factor` x `factor` input pixels that lie on the nearest
/// surface.
struct DownsampleLevel {
  static constexpr const char* name = "downsample depth";
  int factor;
  const float* depths;
  int pitch;
  /// The finer level's intensities. If null, the intensities are those of `colours`, which have the output's size and
  /// may be null too.
  const float* intensities;
  const std::int32_t* colours;
  PyramidLevel output;
};

struct ApplyBilateralFilter {
  static constexpr const char* name = "apply bilateral filter";
  const float* input;
  PyramidLevel output;
};

/// Computes PyramidLevel::normals and PyramidLevel::photometric. The grid has one layer per level.
struct ComputeGradients {
  static constexpr const char* name = "compute normals and gradients";
  PyramidLevel levels[level_count];
};

/// Indices into the sums of an ICP pass. The packed 6 x 6 Hessian comes first, and then the gradient.
enum IcpSum {
  hessian_size = 21,
  gradient_offset = hessian_size,
  valid_count = 27,
  overlap_count,
  inlier_count,
  sum_count
};

/// A direction of motion is weak if its curvature in the observability pass is below this fraction of the trace of the
/// Hessian's translation or rotation block.
inline constexpr float weak_direction_threshold = 4e-4f;

struct IcpSolution {
  FramePose model_from_frame;
  /// The sums of the last pass.
  float sums[sum_count];
  /// The packed Hessian of the observability pass.
  float hessian[hessian_size];
};

/// The parameters of consecutive passes at one pyramid level.
struct IcpStage {
  int level;
  int max_pass_count;
  /// Point-to-plane error at which a correspondence has half weight.
  float error_scale;
  /// Depth difference beyond which a correspondence is rejected.
  float error_limit;
  /// Fraction of the trace of the Hessian's translation or rotation block that is added to that block's diagonal.
  float damping;
  /// The stage has converged when a step moves the points by less than this.
  float step_tolerance;
};

/// The first stage is the observability pass. It takes no step, and measures how well the frame's own geometry and
/// intensities constrain each direction of motion. The Hessians of the steps cannot measure that, since noise in the
/// model's normals is indistinguishable from geometry.
inline constexpr int stage_count = level_count + 1;
inline constexpr int max_passes_per_stage = 16;

/// Initially zero. The index of a pass is `max_passes_per_stage` times its stage, plus its index within the stage.
struct IcpState {
  IcpSolution solution;
  int current_pass;
  int finished_item_count;
  int acquired_item_counts[stage_count * max_passes_per_stage];
};

/// Gauss-Newton steps of projective point-to-plane ICP with a photometric term. The thread block that finishes the last
/// item of a pass reduces the sums, updates the pose and starts the next pass. A thread block waits only for items that
/// others have already acquired, so the blocks need not all be resident at once.
struct AlignFrame {
  static constexpr const char* name = "align frame";
  static constexpr int warp_count = 8;
  static constexpr std::size_t scratch_bytes = (warp_count + 1) * 64 * sizeof(double);

  IcpStage stages[stage_count];
  PyramidLevel levels[level_count];
  /// PyramidLevel::photometric of the frame that the model was made from, or null.
  const Float4* references[level_count];
  /// Weight of a squared intensity residual relative to a squared metre of error.
  float photometric_weight;
  /// The normal and the depth of each pixel. The depth is not positive where either is missing.
  const Float4* model;
  int model_width;
  int model_height;
  PinholeIntrinsics model_camera;
  FramePose initial_pose;

  int pixels_per_item;
  float* partial_sums;
  IcpState* state;
  /// The backend's result buffer. A completion flag follows the solution.
  IcpSolution* result;

  [[nodiscard]] HOST_DEVICE int count_items(int level) const {
    return (levels[level].pitch * levels[level].height + pixels_per_item - 1) / pixels_per_item;
  }
};

}  // namespace rayknit::rgbd
