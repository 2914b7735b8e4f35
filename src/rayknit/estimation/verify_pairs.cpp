#include "rayknit/estimation/verify_pairs.h"

#include <algorithm>
#include <array>

#include "rayknit/core/statistics.h"
#include "rayknit/estimation/keypoint_rays.h"
#include "rayknit/estimation/match_voting.h"
#include "rayknit/estimation/problems/epipolar.h"
#include "rayknit/estimation/problems/homography.h"
#include "rayknit/estimation/two_view_fit.h"
#include "rayknit/geometry/similarity.h"

namespace rayknit::estimation {
namespace {

/// Returns K, which maps rays to homogeneous pixels.
Mat3d to_calibration_matrix(const Pinhole& camera) {
  return {{camera.fx, 0, 0}, {0, camera.fy, 0}, {camera.cx, camera.cy, 1}};
}

/// The verification of one pair: its task for fit_two_view_geometries(), and the interpretation of the fit.
class PairVerifier {
 public:
  PairVerifier(std::span<const ImageFeatures> features, const KeypointRays& rays, const PairMatches& matches,
               const VerificationOptions& options)
      : first_(features[matches.pair.first]),
        second_(features[matches.pair.second]),
        first_rays_(rays.get_image_rays(matches.pair.first)),
        second_rays_(rays.get_image_rays(matches.pair.second)),
        pair_(matches.pair),
        matches_(matches.matches),
        options_(options) {}

  /// Returns a task without correspondences if the moving matches cannot be verified.
  TwoViewTask make_task() {
    if (std::ssize(matches_) < options_.min_inliers) return {};
    std::vector<std::int32_t> moving_indices;
    moving_indices.reserve(matches_.size());
    for (std::int32_t i = 0; i < std::ssize(matches_); ++i)
      (is_static_match(first_, second_, matches_[i], options_) ? static_indices_ : moving_indices).push_back(i);
    if (std::ssize(moving_indices) < options_.min_inliers) return {};
    // Even in a wide-baseline pair, two thirds of the inliers vote for the peak.
    if (3 * rank_by_similarity_votes(first_.keypoints, second_.keypoints, matches_, moving_indices) <
        2 * options_.min_inliers)
      return {};
    correspondences_.reserve(moving_indices.size());
    match_indices_.reserve(moving_indices.size());
    for (const std::int32_t i : moving_indices) {
      const std::optional<Correspondence> correspondence = get_correspondence(i);
      if (!correspondence) continue;
      correspondences_.push_back(*correspondence);
      match_indices_.push_back(i);
    }
    return {correspondences_, get_max_error(), has_source(IntrinsicsSource::given)};
  }

  [[nodiscard]] PairVerification make_result(const TwoViewFit& fit) const {
    PairVerification result{{.pair = pair_, .match_count = static_cast<int>(matches_.size())}};
    std::vector<bool> is_inlier(matches_.size());
    if (is_significant(fit.inliers) && !is_jitter(fit.inliers)) {
      for (const std::int32_t i : fit.inliers) is_inlier[match_indices_[i]] = true;
      result.geometry.homography_inlier_count = static_cast<int>(fit.homography_inliers.size());
      add_static_matches(fit, is_inlier, result);
      result.geometry.configuration = classify_fit(fit);
      convert_matrices(fit, result.geometry);
    } else if (std::ssize(static_indices_) >= options_.min_inliers) {
      for (const std::int32_t i : static_indices_) is_inlier[i] = true;
      describe_static_pair(result);
    }
    result.geometry.inliers.reserve(std::ranges::count(is_inlier, true));
    for (std::size_t i = 0; i < matches_.size(); ++i) {
      if (is_inlier[i]) result.geometry.inliers.push_back(matches_[i]);
    }
    return result;
  }

 private:
  [[nodiscard]] std::optional<Correspondence> get_correspondence(std::int32_t match_index) const {
    const auto first = first_rays_.get_ray(matches_[match_index].first);
    const auto second = second_rays_.get_ray(matches_[match_index].second);
    return first && second ? std::optional(Correspondence{*first, *second}) : std::nullopt;
  }

  /// Returns the inlier threshold in radians.
  [[nodiscard]] float get_max_error() const {
    return static_cast<float>(
        0.5 * options_.max_error_px *
        (first_.reduction / first_rays_.pinhole.fx + second_.reduction / second_rays_.pinhole.fx));
  }

  /// Returns whether the intrinsics of both images are known at least as well as from `source`.
  [[nodiscard]] bool has_source(IntrinsicsSource source) const {
    return first_rays_.camera_group->source >= source && second_rays_.camera_group->source >= source;
  }

  /// The best of many models fits a few percent of false matches by chance. Keypoints that differ only in orientation
  /// count once.
  [[nodiscard]] bool is_significant(std::span<const std::int32_t> inliers) const {
    const std::size_t required_count = options_.min_inliers + (correspondences_.size() - inliers.size()) / 20;
    std::vector<std::array<float, 2>> positions;
    for (const std::int32_t i : inliers) {
      const std::array position = {correspondences_[i].first.x, correspondences_[i].first.y};
      if (!std::ranges::contains(positions, position)) positions.push_back(position);
      if (positions.size() >= required_count) return true;
    }
    return false;
  }

  /// Returns whether `inliers` are only the poorly localized minority of a pair without motion.
  [[nodiscard]] bool is_jitter(std::span<const std::int32_t> inliers) const {
    if (inliers.size() >= static_indices_.size()) return false;
    VerificationOptions wide_options = options_;
    wide_options.max_error_px *= 4;
    const auto jitter_count = std::ranges::count_if(inliers, [&](std::int32_t i) {
      return is_static_match(first_, second_, matches_[match_indices_[i]], wide_options);
    });
    return std::ssize(inliers) - jitter_count < options_.min_inliers;
  }

  /// Points at the distance where the optical axes meet are static too. They agree with the geometry, whereas only a
  /// part of an overlay does, so the static matches are accepted if three quarters of them agree.
  void add_static_matches(const TwoViewFit& fit, std::vector<bool>& is_inlier, PairVerification& result) const {
    const float max_squared_error = square(get_max_error());
    std::vector<std::int32_t> agreeing_indices;
    int on_plane_count = 0;
    for (const std::int32_t i : static_indices_) {
      const std::optional<Correspondence> c = get_correspondence(i);
      if (!c) continue;
      const bool is_on_plane =
          fit.homography && compute_squared_sine(*fit.homography * c->first, c->second) < max_squared_error;
      on_plane_count += is_on_plane ? 1 : 0;
      // The threshold is halved, since the error of an overlay is small if the motion is.
      if (is_on_plane ||
          (fit.epipolar_matrix &&
           EpipolarError::compute_squared_error(*fit.epipolar_matrix, c->first, c->second) < max_squared_error / 4))
        agreeing_indices.push_back(i);
    }
    if (4 * agreeing_indices.size() >= 3 * static_indices_.size()) {
      for (const std::int32_t i : agreeing_indices) is_inlier[i] = true;
      result.geometry.homography_inlier_count += on_plane_count;
    } else {
      for (const std::int32_t i : static_indices_) result.rejected_static_matches.push_back(matches_[i]);
    }
  }

  /// The fraction is COLMAP's.
  static bool is_planar(const TwoViewFit& fit) { return 5 * fit.homography_inliers.size() > 4 * fit.inliers.size(); }

  [[nodiscard]] PairConfiguration classify_fit(const TwoViewFit& fit) const {
    using enum PairConfiguration;
    const bool is_calibrated = has_source(IntrinsicsSource::given);
    if (!is_planar(fit)) return is_calibrated ? calibrated : uncalibrated;
    if (has_source(IntrinsicsSource::metadata) && is_rotation(fit.homography_inliers)) return panoramic;
    return is_calibrated ? planar : planar_or_panoramic;
  }

  /// Returns whether a rotation of the cameras explains the correspondences `indices` to within their noise, which is
  /// taken as a quarter of the inlier threshold.
  [[nodiscard]] bool is_rotation(std::span<const std::int32_t> indices) const {
    constexpr std::size_t max_sample_count = 32;
    const auto get_bearing_from_ray = [](const ImageRays& rays) {
      return inverse(to_calibration_matrix(rays.camera_group->camera.paraxial())) * to_calibration_matrix(rays.pinhole);
    };
    const Mat3d first_matrix = get_bearing_from_ray(first_rays_), second_matrix = get_bearing_from_ray(second_rays_);
    std::vector<std::array<Vec3d, 2>> bearings(min(indices.size(), max_sample_count));
    Mat3d moments{};
    for (std::size_t k = 0; k < bearings.size(); ++k) {
      const Correspondence& c = correspondences_[indices[k * indices.size() / bearings.size()]];
      const Vec3d a = normalized(first_matrix * cast<double>(c.first));
      const Vec3d b = normalized(second_matrix * cast<double>(c.second));
      bearings[k] = {a, b};
      moments = moments + Mat3d{a.x * b, a.y * b, a.z * b};
    }
    const Mat3d rotation = find_nearest_rotation(moments).matrix();
    std::vector<double> errors;
    for (const auto& [a, b] : bearings) errors.push_back(compute_squared_sine(rotation * a, b));
    return compute_median(errors) < square(0.25 * get_max_error() * second_matrix.x.x);
  }

  void convert_matrices(const TwoViewFit& fit, TwoViewGeometry& geometry) const {
    const Mat3d first_inverse = inverse(to_calibration_matrix(first_rays_.pinhole));
    const Mat3d second_matrix = to_calibration_matrix(second_rays_.pinhole);
    if (fit.homography)
      geometry.homography = scale_to_unit_norm(second_matrix * cast<double>(*fit.homography) * first_inverse);
    if (!fit.epipolar_matrix) return;
    const Mat3d matrix = cast<double>(*fit.epipolar_matrix);
    geometry.fundamental = scale_to_unit_norm(transposed(inverse(second_matrix)) * matrix * first_inverse);
    if (has_source(IntrinsicsSource::given)) geometry.essential = scale_to_unit_norm(matrix);
  }

  void describe_static_pair(PairVerification& result) const {
    std::vector<double> dx, dy;
    for (const std::int32_t i : static_indices_) {
      dx.push_back(second_.keypoints[matches_[i].second].x - first_.keypoints[matches_[i].first].x);
      dy.push_back(second_.keypoints[matches_[i].second].y - first_.keypoints[matches_[i].first].y);
    }
    TwoViewGeometry& geometry = result.geometry;
    result.is_static = true;
    geometry.homography = scale_to_unit_norm(Mat3d{{1, 0, 0}, {0, 1, 0}, {compute_median(dx), compute_median(dy), 1}});
    geometry.homography_inlier_count = static_cast<int>(static_indices_.size());
    geometry.is_duplicate = first_.keypoints == second_.keypoints;
    const auto keypoint_count = static_cast<double>(max(first_.keypoints.size(), second_.keypoints.size()));
    geometry.configuration =
        geometry.is_duplicate || geometry.homography_inlier_count >= min_same_view_fraction * keypoint_count
            ? PairConfiguration::panoramic
            : PairConfiguration::watermark;
  }

  const ImageFeatures& first_;
  const ImageFeatures& second_;
  const ImageRays& first_rays_;
  const ImageRays& second_rays_;
  ImagePair pair_;
  std::span<const FeatureMatch> matches_;
  const VerificationOptions& options_;
  std::vector<std::int32_t> static_indices_;
  /// The moving matches that have rays, and their indices in `matches_`.
  std::vector<Correspondence> correspondences_;
  std::vector<std::int32_t> match_indices_;
};

}  // namespace

bool is_static_match(const ImageFeatures& first, const ImageFeatures& second, FeatureMatch match,
                     const VerificationOptions& options) {
  // The scene behind an overlay displaces its keypoints by a pixel or so.
  const float tolerance = 0.5f * static_cast<float>(options.max_error_px) * max(first.reduction, second.reduction);
  const auto is_anchored = [&](float displacement, int size_change) {
    const auto change = static_cast<float>(size_change);
    return min(min(abs(displacement), abs(displacement - change)), abs(displacement - change / 2)) < tolerance;
  };
  const FeatureKeypoint &a = first.keypoints[match.first], &b = second.keypoints[match.second];
  return is_anchored(b.x - a.x, second.width - first.width) && is_anchored(b.y - a.y, second.height - first.height);
}

std::vector<PairVerification> verify_pairs(const Context& context, std::span<const ImageFeatures> features,
                                           const ViewGraph& graph, std::span<const PairMatches> matches,
                                           const VerificationOptions& options) {
  const KeypointRays rays(context.threads(), features, graph, matches);
  std::vector<PairVerifier> verifiers;
  verifiers.reserve(matches.size());
  for (const PairMatches& pair : matches) verifiers.emplace_back(features, rays, pair, options);
  std::vector<TwoViewTask> tasks(matches.size());
  context.threads().for_each(matches.size(), [&](std::size_t i) { tasks[i] = verifiers[i].make_task(); });
  const std::vector<TwoViewFit> fits = fit_two_view_geometries(context, tasks, options.min_inliers);
  std::vector<PairVerification> results(matches.size());
  context.threads().for_each(matches.size(), [&](std::size_t i) { results[i] = verifiers[i].make_result(fits[i]); });
  return results;
}

}  // namespace rayknit::estimation
