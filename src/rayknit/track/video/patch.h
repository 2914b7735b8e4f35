#pragma once

#include "rayknit/geometry/camera.h"
#include "rayknit/geometry/reprojection.h"

namespace rayknit::video {

struct Patch {
  Vec2f position;
  float disparity = 1;
  /// The inverse variance of `disparity`, summed over the inlier observations.
  float information = 0;
  /// The number of inlier observations in keyframes, minus the number of outliers and failed matches.
  int inlier_score = 0;
};

struct PatchObservation {
  int patch_index;
  Vec2f position;
  /// The inverse variance of each coordinate.
  Vec2f weight;
};

inline float compute_distance(Vec2f a, Vec2f b) { return sqrt(square(a.x - b.x) + square(a.y - b.y)); }

/// A patch in a target frame.
struct ProjectedPatch {
  /// Far outside the image if the patch is behind the camera.
  Vec2f position;
  /// The derivative of `position` with respect to the disparity in the host frame.
  Vec2f derivative;
  float disparity;

  /// Returns whether the error is within three standard deviations, after subtracting a margin for rolling shutter and
  /// calibration errors.
  [[nodiscard]] bool is_inlier(const PatchObservation& observation) const {
    constexpr float margin_px = 1;
    constexpr float max_squared_deviations = 9;
    const auto compute_excess = [](float error) { return square(max(abs(error) - margin_px, 0.f)); };
    return dot(observation.weight, {compute_excess(position.x - observation.position.x),
                                    compute_excess(position.y - observation.position.y)}) < max_squared_deviations;
  }

  /// Returns the contribution of `observation` to Patch::information.
  [[nodiscard]] float compute_information(const PatchObservation& observation) const {
    return dot(observation.weight, {square(derivative.x), square(derivative.y)});
  }
};

/// Reprojects the patches of a host frame into a target frame.
class PatchReprojector {
 public:
  PatchReprojector(const Pinhole& camera, const Pose& target_from_host) {
    // The reprojection maps pixels to pixels, so that a patch costs one division.
    const Mat3d calibration{{camera.fx, 0, 0}, {0, camera.fy, 0}, {camera.cx - 0.5, camera.cy - 0.5, 1}};
    reprojection_ = {cast<float>(calibration * target_from_host.rotation.matrix() * inverse(calibration)),
                     cast<float>(calibration * target_from_host.translation)};
  }

  [[nodiscard]] ProjectedPatch project(const Patch& patch) const {
    constexpr float min_depth_ratio = 0.01f;
    const Vec3f h =
        compute_homogeneous(reprojection_.matrix, reprojection_.translation, patch.position, patch.disparity);
    if (!(h.z > min_depth_ratio)) return {.position = {-1e6f, -1e6f}, .derivative = {0, 0}, .disparity = 0};
    const ProjectedPoint<float> point = project_homogeneous(reprojection_, h, patch.disparity);
    return {.position = {point.x, point.y},
            .derivative = {point.derivative_disparity.x, point.derivative_disparity.y},
            .disparity = point.disparity};
  }

  [[nodiscard]] float compute_error_px(const Patch& patch, const PatchObservation& observation) const {
    return compute_distance(project(patch).position, observation.position);
  }
  [[nodiscard]] bool is_inlier(const Patch& patch, const PatchObservation& observation) const {
    return project(patch).is_inlier(observation);
  }

  /// Returns the disparity that best fits `observation`, with `patch.disparity` as a prior of `prior_information`.
  [[nodiscard]] float triangulate(Patch patch, const PatchObservation& observation, float prior_information) const {
    const float prior = patch.disparity;
    for (int iteration = 0; iteration < 3; ++iteration) {
      const ProjectedPatch projected = project(patch);
      const float negative_gradient =
          dot(observation.weight, {projected.derivative.x * (observation.position.x - projected.position.x),
                                   projected.derivative.y * (observation.position.y - projected.position.y)});
      patch.disparity = max(patch.disparity + (negative_gradient + prior_information * (prior - patch.disparity)) /
                                                  (projected.compute_information(observation) + prior_information),
                            0.f);
    }
    return patch.disparity;
  }

  /// Returns an observation's `weight` after adding the variance that the patch's disparity causes.
  /// `initial_information` is the information of a disparity that was copied from neighboring patches.
  [[nodiscard]] Vec2f marginalize_disparity(const Patch& patch, Vec2f weight, float initial_information) const {
    const Vec2f derivative = project(patch).derivative;
    const float information = patch.information + initial_information;
    return {weight.x * information / (information + weight.x * square(derivative.x)),
            weight.y * information / (information + weight.y * square(derivative.y))};
  }

 private:
  Reprojection<float> reprojection_{};
};

}  // namespace rayknit::video
