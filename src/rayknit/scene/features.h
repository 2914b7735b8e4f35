#pragma once

#include <compare>
#include <cstdint>
#include <vector>

#include "rayknit/scene/image.h"

namespace rayknit {

/// A blob in a photo. All lengths are in the photo's stored pixels, whose first center is (0.5, 0.5).
struct FeatureKeypoint {
  float x = 0, y = 0;
  /// The standard deviation of the Gaussian at which the blob was detected.
  float scale = 1;
  /// The dominant gradient direction in radians, in [-pi, pi], from the x axis towards the y axis.
  float orientation = 0;
  Rgba color = 0;

  bool operator==(const FeatureKeypoint&) const = default;
};

inline constexpr int descriptor_size = 128;
/// The Euclidean norm of a descriptor before rounding. After rounding it is below 256, so the dot product of two
/// descriptors fits in 16 bits. COLMAP's descriptors have the norm 512: see features/descriptors.h.
inline constexpr int descriptor_norm = 250;

/// A RootSIFT descriptor. Every value is at most 127, so signed and unsigned dot products agree.
struct Descriptor {
  std::uint8_t values[descriptor_size];

  bool operator==(const Descriptor&) const = default;
};

/// The features of one photo, in order of decreasing scale. A blob with two orientations gives two consecutive
/// keypoints at the same position.
struct ImageFeatures {
  /// The size of the photo.
  int width = 0, height = 0;
  /// The factor by which the photo was reduced for detection, at least 1. Multiply thresholds in pixels by it.
  float reduction = 1;
  std::vector<FeatureKeypoint> keypoints;
  /// One for each keypoint, or none if they have been released after matching.
  std::vector<Descriptor> descriptors;

  bool operator==(const ImageFeatures&) const = default;
};

/// The indices of two images.
struct ImagePair {
  int first = 0, second = 0;

  auto operator<=>(const ImagePair&) const = default;
};

/// The indices of a keypoint in each image of a pair.
struct FeatureMatch {
  std::int32_t first = 0, second = 0;

  bool operator==(const FeatureMatch&) const = default;
};

/// The putative matches of a pair, the most distinctive first. No keypoint occurs twice.
struct PairMatches {
  ImagePair pair;
  std::vector<FeatureMatch> matches;

  bool operator==(const PairMatches&) const = default;
};

}  // namespace rayknit
