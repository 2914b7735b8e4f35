#pragma once

// Geometric verification of putative matches.
//
// A match is static if its keypoint has the same position in both images. A watermark, a timestamp or the background of
// a turntable would otherwise outvote the scene, so the geometry is fitted to the other matches.

#include <span>
#include <vector>

#include "rayknit/compute/context.h"
#include "rayknit/scene/view_graph.h"

namespace rayknit::estimation {

struct VerificationOptions {
  /// The inlier threshold, in pixels of the image in which the features were detected.
  double max_error_px = 4;
  /// The minimum number of inliers at distinct positions. A pair with many outliers needs more.
  int min_inliers = 15;
};

struct PairVerification {
  TwoViewGeometry geometry;
  /// Whether only static matches were verified. They are the inliers, and the configuration is panoramic if they are a
  /// large fraction of the keypoints, and watermark otherwise.
  bool is_static = false;
  /// The static matches that disagree with the motion of the others. They are not among the inliers.
  std::vector<FeatureMatch> rejected_static_matches = {};
};

/// Two views from one viewpoint match at least this fraction of their keypoints.
inline constexpr double min_same_view_fraction = 0.25;

/// Returns whether `match` keeps its position relative to a corner, the middle of a side or the centre of the image.
bool is_static_match(const ImageFeatures& first, const ImageFeatures& second, FeatureMatch match,
                     const VerificationOptions& options);

/// The approximate number of bytes that verify_pairs() needs for each match, on the host and on the device.
inline constexpr std::size_t verification_bytes_per_match = 96;

/// Returns a result for each element of `matches`, which does not depend on the others. Reads the cameras and images of
/// `graph`, and the keypoints of `features`. All indices must be valid.
std::vector<PairVerification> verify_pairs(const Context& context, std::span<const ImageFeatures> features,
                                           const ViewGraph& graph, std::span<const PairMatches> matches,
                                           const VerificationOptions& options = {});

}  // namespace rayknit::estimation
