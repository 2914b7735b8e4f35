#include "rayknit/track/rgbd/verification.h"

#include "rayknit/track/rgbd/icp.h"

namespace rayknit::rgbd {
namespace {

// The thresholds separate the correct alignments of real frames from those in a wrong minimum. The former have at most
// 3% of their pixels in free space. The latter have a texture correlation below 0.3, and rarely under 3% in free space.

/// Fewer textured pixels than this give a correlation that is mostly noise.
constexpr double min_textured_pixel_count = 100;
/// A smaller overlap than this can fit by chance.
constexpr int min_inlier_count = 100;
constexpr double min_inlier_fraction = 0.1;
/// A correlation that confirms a pose, and one below which the textures contradict it. Motion blur and the delay
/// between the colour and depth exposures put some correct poses between them.
constexpr double confirming_correlation = 0.4;
constexpr double contradicting_correlation = 0.15;
/// Chance rarely gives this many feature matches that agree on a pose.
constexpr int min_confirming_feature_count = 12;

/// Limits on the geometric agreement of two views.
struct GeometryLimits {
  double min_inlier_ratio;
  double max_free_space_ratio;

  [[nodiscard]] bool admits(const Agreement& agreement) const {
    return agreement.get_inlier_count() >= min_inlier_count &&
           agreement.compute_inlier_fraction() >= min_inlier_fraction &&
           agreement.compute_inlier_ratio() >= min_inlier_ratio &&
           agreement.compute_free_space_ratio() <= max_free_space_ratio;
  }
};

/// The less other evidence there is, the stricter the limits. The first allows for large moving objects.
constexpr GeometryLimits loose_limits{0.4, 0.5}, medium_limits{0.6, 0.1}, tight_limits{0.7, 0.05};
constexpr GeometryLimits identifying_limits{0.85, 0.015};
/// Without other evidence, this much of both views must agree.
constexpr double min_identifying_inlier_fraction = 0.4;
/// See weak_direction_threshold. It is larger here, since noise must not pass for shape.
constexpr double identifying_curvature = 2e-3;

bool has_texture(const Agreement& agreement) { return agreement.count_textured_pixels() >= min_textured_pixel_count; }

bool does_texture_confirm(const Agreement& agreement) {
  return has_texture(agreement) && agreement.compute_texture_correlation() >= confirming_correlation;
}

bool does_texture_contradict(const Agreement& agreement) {
  return has_texture(agreement) && agreement.compute_texture_correlation() < contradicting_correlation;
}

/// Any plane aligns with any other, so a shape identifies a pose only if it constrains every direction of motion.
bool does_shape_identify(const PairLinearization& pair) {
  return identifying_limits.admits(pair.agreement) &&
         pair.agreement.compute_inlier_fraction() >= min_identifying_inlier_fraction &&
         count_weak_directions(pair.hessian.data(), identifying_curvature) == 0;
}

}  // namespace

bool is_pose_consistent(const PairLinearization& pair) {
  if (does_texture_confirm(pair.agreement)) return loose_limits.admits(pair.agreement);
  return does_texture_contradict(pair.agreement) ? does_shape_identify(pair) : medium_limits.admits(pair.agreement);
}

bool is_pose_confirmed(const PairLinearization& forward, const PairLinearization& backward, int feature_count) {
  const auto admits_both = [&](const GeometryLimits& limits) {
    return limits.admits(forward.agreement) && limits.admits(backward.agreement);
  };
  if (does_texture_contradict(forward.agreement)) return false;
  if (feature_count >= min_confirming_feature_count) return admits_both(medium_limits);
  if (does_texture_confirm(forward.agreement)) return admits_both(tight_limits);
  return does_shape_identify(forward) && does_shape_identify(backward);
}

std::optional<PairLinearization> confirm_pose(const PairAligner& aligner, const PosedPair& pair, int feature_count) {
  const std::vector<PairLinearization> results =
      aligner.linearize(std::array{pair, PosedPair{pair.target, pair.source, pair.target_from_source.inverse()}});
  if (!is_pose_confirmed(results[0], results[1], feature_count)) return {};
  return results[0];
}

}  // namespace rayknit::rgbd
