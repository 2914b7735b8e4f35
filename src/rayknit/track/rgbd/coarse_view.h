#pragma once

// Views, and the dense comparison and alignment of pairs of them.

#include <array>
#include <span>
#include <vector>

#include "rayknit/track/rgbd/depth_frame.h"
#include "rayknit/track/rgbd/view_kernel_args.h"

namespace rayknit::rgbd {

/// A frame's depths, normals, intensities and gradients in device memory, at DepthFrame::get_view_level().
class CoarseView {
 public:
  CoarseView() = default;
  /// Copies the frame's pyramid. The memory is allocated at the first call.
  void store(const Context& context, const DepthFrame& frame);

  [[nodiscard]] bool empty() const { return planes_.size() == 0; }
  [[nodiscard]] std::size_t get_bytes() const { return planes_.size() * sizeof(Float4); }
  /// The velocity of the result is zero.
  [[nodiscard]] ViewPlanes get_planes() const;
  /// Returns the depth of each pixel in host memory, or zero where it is missing.
  [[nodiscard]] std::vector<float> download_depths() const;

 private:
  Buffer<Float4> planes_;
};

/// How well a source view agrees with a target view at some relative pose.
struct Agreement {
  /// The sums of PairStatistic.
  std::array<float, pair_statistic_count> sums{};

  [[nodiscard]] int get_inlier_count() const { return static_cast<int>(sums[inlier_pixel_count]); }
  /// Returns the fraction of the source's pixels that are inliers.
  [[nodiscard]] double compute_inlier_fraction() const { return divide(inlier_pixel_count, source_pixel_count); }
  /// These return fractions of the pixels that overlap the target.
  [[nodiscard]] double compute_inlier_ratio() const { return divide(inlier_pixel_count, overlapping_pixel_count); }
  [[nodiscard]] double compute_free_space_ratio() const {
    return divide(free_space_pixel_count, overlapping_pixel_count);
  }
  /// Returns about the number of inliers that have texture.
  [[nodiscard]] double count_textured_pixels() const;
  /// Returns the correlation of the inliers' intensity gradients, which is near zero for unrelated textures.
  [[nodiscard]] double compute_texture_correlation() const;

 private:
  [[nodiscard]] double divide(PairStatistic numerator, PairStatistic denominator) const {
    return sums.at(numerator) / max(sums.at(denominator), 1.f);
  }
};

/// The quadratic model of a pair's cost, with the unknowns of LinearizePairs.
struct PairLinearization {
  static constexpr int max_unknown_count = 6 + sensor_parameter_count;

  /// The linearization point.
  Pose target_from_source;
  SensorCorrection correction{};
  /// Packed. The Gauss-Newton step x solves `hessian` x = `gradient`.
  std::array<float, get_packed_index(max_unknown_count, 0)> hessian{};
  std::array<float, max_unknown_count> gradient{};
  /// It lacks the texture statistics if the sensor's parameters are unknowns.
  Agreement agreement = {};

  /// Returns the trace of the Hessian's translation block, which is about the sum of the residuals' weights.
  [[nodiscard]] double compute_weight() const { return hessian[0] + hessian[2] + hessian[5]; }
  /// Returns the relative pose after a damped Gauss-Newton step.
  [[nodiscard]] Pose compute_next_pose() const;
  /// Returns the root mean square change of the residuals, in metres, if the relative pose were `pose`. Unlike a
  /// distance between poses, it ignores the directions that the pair does not constrain.
  [[nodiscard]] double compute_residual_change(const Pose& pose) const;
};

struct PosedPair {
  ViewPlanes source;
  ViewPlanes target;
  Pose target_from_source;
};

/// Runs dense operations on batches of pairs of views, with one launch per batch and iteration.
class PairAligner {
 public:
  /// `camera` is that of the views.
  PairAligner(const Context& context, const Pinhole& camera) : context_(context), camera_(camera) {}

  [[nodiscard]] const Pinhole& get_camera() const { return camera_; }

  /// If `correction` is set, the sensor's parameters are unknowns too.
  [[nodiscard]] std::vector<PairLinearization> linearize(std::span<const PosedPair> pairs,
                                                         const std::optional<SensorCorrection>& correction = {}) const;
  /// Refines the relative pose of each pair from its initial value, and returns the last linearizations.
  [[nodiscard]] std::vector<PairLinearization> align(std::span<const PosedPair> pairs) const;

 private:
  template <int parameter_count>
  std::vector<PairLinearization> launch_linearization(std::span<const PosedPair> pairs, float error_scale,
                                                      const SensorCorrection& correction) const;

  const Context& context_;
  Pinhole camera_;
};

/// Returns the rotation angle in radians plus the translation as a fraction of `depth_m`. That is about the angle by
/// which the image of a scene at that depth moves.
inline double compute_motion_angle(const Pose& motion, double depth_m) {
  return 2 * norm(motion.rotation.axis) + norm(motion.translation) / depth_m;
}

/// Returns `fraction` of a small motion.
inline Pose scale_motion(const Pose& motion, double fraction) {
  return {Rotation::from_vector(fraction * motion.rotation.vector()), fraction * motion.translation};
}

/// Returns the motion of a small twist, whose six values are a translation and a rotation vector.
inline Pose to_motion(const double* twist) {
  return {Rotation::from_vector({twist[3], twist[4], twist[5]}), {twist[0], twist[1], twist[2]}};
}

}  // namespace rayknit::rgbd
