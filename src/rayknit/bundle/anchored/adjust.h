#pragma once

// Bundle adjustment of disparities that are anchored in a host frame and observed in target frames. A pose is a row
// (tx, ty, tz, qx, qy, qz, qw). Intrinsics are a row (fx, fy, cx, cy), with pixel centres at integers. Array shapes are
// given for E edges, N frames and M patches.

#include <array>
#include <limits>
#include <optional>
#include <vector>

#include "rayknit/bundle/loss.h"
#include "rayknit/compute/context.h"
#include "rayknit/compute/view.h"
#include "rayknit/geometry/frame_pose.h"

namespace rayknit {

// The edge and frame limits keep every index within its bits of the graph builder's 64-bit keys.
inline constexpr int max_anchored_frames = 500'000;
inline constexpr int max_anchored_edges = 250'000'000;
inline constexpr int max_anchored_iterations = 100'000;

/// The arrays that dense and patch problems have in common. An optional array is absent if its data is null.
struct AnchoredFrames {
  /// [N, 7], camera_from_world.
  View<float, 2> poses;
  /// [1, 4] or [N, 4]. Modified only if AnchoredOptions frees them.
  View<float, 2> intrinsics;
  /// [E]: the host and the target frame of each edge, in any order. Repeated edges are summed.
  Indices hosts;
  Indices targets;
  /// [N, 2], optional. If present, a frame's disparity prior is scale * prior + shift, and scale and shift are
  /// optimized.
  View<float, 2> prior_scale_shift = {};
  /// [free pose count, 6], optional output: the last step, translation first.
  View<float, 2> pose_steps = {};
  /// [2], optional: k1 and k2 of all frames, as in COLMAP's RADIAL model. It requires `shared_intrinsics` or
  /// `free_focal_lengths`.
  View<float, 1> distortion = {};
};

/// A problem with one disparity per pixel, as in DROID-SLAM. The pixels of each image must be contiguous.
struct DenseProblem : AnchoredFrames {
  /// [N, H, W].
  View<float, 3> disparities;
  /// [E, 2, H, W]: the observed position of each host pixel in the target frame, x first, and the weight of each
  /// squared error.
  View<const float, 4> positions;
  View<const float, 4> weights;
  /// [N, H, W] or [1, H, W], optional. Overrides AnchoredOptions::disparity_damping.
  View<const float, 3> damping = {};
  /// [N, H, W], optional: measured disparities. A value that is not positive is missing.
  View<const float, 3> prior = {};
  /// [row count, H, W], optional output: the last step of each frame that is a host or free, in frame order.
  View<float, 3> disparity_steps = {};
};

/// A problem with one disparity per patch, as in DPVO.
struct PatchProblem : AnchoredFrames {
  /// [M, 3, side, side]: x, y and disparity. The centre is read, and all disparities are written.
  View<float, 4> patches;
  /// [E]: the patch of each edge. A patch has one host.
  Indices patch_of_edge;
  /// [E, 2].
  View<const float, 2> positions;
  View<const float, 2> weights;
  /// [M] or [1], optional. Overrides AnchoredOptions::disparity_damping.
  View<const float, 1> damping = {};
  /// [M], optional: measured disparities.
  View<const float, 1> prior = {};
};

/// The frames in [first, end), or those with a nonzero entry in `mask` if it is not empty. A mask has one entry per
/// frame.
struct FrameSet {
  std::int64_t first = 0;
  /// If unset, the range includes the last frame.
  std::optional<std::int64_t> end = {};
  std::vector<std::uint8_t> mask = {};

  static FrameSet none() { return {0, 0}; }
  [[nodiscard]] bool contains(std::int64_t frame) const {
    return !mask.empty() ? mask[frame] != 0 : frame >= first && frame < end.value_or(frame + 1);
  }
};

/// Selects which implementation's deviations from the exact Gauss-Newton step are reproduced. docs/slam.md lists them.
enum class Quirks { none, droid, dpvo };

/// Unknowns that change the intrinsics of all frames alike: ln fx, ln fy, cx, cy, k1 and k2.
struct SharedIntrinsics {
  /// The unit of each parameter's step, to which the damping applies. Zero fixes a parameter, except that zero for
  /// ln fy fixes the aspect ratio.
  std::array<float, 6> step_scales = {};
  /// The cost has a term weight (parameter - mean)^2 / 2 for each parameter of frame 0.
  std::array<float, 6> prior_means = {};
  std::array<float, 6> prior_weights = {};
};

struct AnchoredOptions {
  /// Number of Gauss-Newton steps. Each is applied even if it increases the cost.
  int iterations = 2;
  FrameSet free_poses = {1};
  /// The host frames whose disparities are optimized.
  FrameSet free_disparities = {};
  /// Scales all focal lengths by one unknown factor.
  bool refine_focal_length = false;

  /// After the disparities are eliminated, the diagonal s becomes (1 + relative) s + absolute.
  float relative_damping = 1e-4f;
  float absolute_damping = 0.1f;
  float disparity_damping = 1e-4f;
  float prior_weight = 0.05f;
  /// Multiplies the cost of the edges.
  float weight_scale = 1;
  Loss loss = Loss::squared;
  /// The weighted error at which a robust loss departs from the squared loss.
  float loss_scale_px = 1;
  /// If set, an edge from a frame to itself is observed by a second camera at this relative pose. Otherwise such an
  /// edge is ignored.
  std::optional<FramePose> second_from_first = {};

  // In each step, an observation is excluded if the ratio of its target depth to its host depth is below
  // `min_depth_ratio`, if its error exceeds `max_error_px`, or if it projects more than `margin_px` outside an image
  // that is centred on the principal point.
  float min_depth_ratio = 0.2f;
  float max_error_px = std::numeric_limits<float>::infinity();
  float margin_px = std::numeric_limits<float>::infinity();
  float min_disparity = 1e-4f;

  /// Whether to run one more pass, which computes the cost after the last step.
  bool final_cost = true;
  /// Set to false if this adjustment is a small part of a stage whose progress the caller reports.
  bool reports_progress = true;
  Quirks quirks = Quirks::none;
  /// Solves for the steps of the free poses and applies the resulting disparity steps, but does not modify the poses.
  bool holds_poses = false;

  // At most one of these two and `refine_focal_length` may be set.
  std::optional<SharedIntrinsics> shared_intrinsics = {};
  /// The frames whose focal length is an unknown of its own, if their pose is free. It requires a patch problem with a
  /// row of intrinsics for each frame, and no second camera.
  std::optional<FrameSet> free_focal_lengths = {};
};

struct AnchoredSummary {
  struct State {
    /// Half the sum of the loss of the weighted squared errors, plus the prior's term.
    double cost = 0;
    /// Number of observations used: those with a nonzero weight and a finite error, within the options' limits.
    std::int64_t observations = 0;
  };
  /// The state before each step, and with `final_cost` also after the last step.
  std::vector<State> trace;
  /// Index of the first step whose reduced system was not positive definite or not finite. That step and all later ones
  /// are not applied.
  std::optional<int> failed_step;
  /// For a dense problem, the number of frames that are a host or free.
  int active_frames = 0;
};

// These functions modify the problem's arrays in place, in the order of the device's work queue. For a wrong shape, an
// index out of range or a system that exceeds the memory budget, they throw InputError and modify nothing.

AnchoredSummary adjust(const Context& context, const DenseProblem& problem, const AnchoredOptions& options = {});
AnchoredSummary adjust(const Context& context, const PatchProblem& problem, const AnchoredOptions& options = {});

}  // namespace rayknit
