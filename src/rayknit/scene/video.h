#pragma once

#include <algorithm>
#include <optional>

#include "rayknit/geometry/camera.h"
#include "rayknit/geometry/pose.h"
#include "rayknit/scene/image.h"

namespace rayknit {

using GreyImage = Image<std::uint8_t>;

struct VideoFrame {
  /// The timestamp, in seconds.
  double time = 0;
  GreyImage grey;
  /// The image of a stereo pair's second camera. Empty for a single camera.
  GreyImage second = {};
  /// Empty, or of the size of `grey`. Tracking ignores the pixels of `grey` at which it is zero.
  GreyImage mask = {};
};

/// The camera of a video, including its distortion.
struct VideoCamera {
  Camera camera;
  /// If false, the focal length of `camera` is only an initial estimate.
  bool knows_focal_length = true;

  struct Second {
    Camera camera;
    /// The translation is in metres.
    Pose second_from_first;
  };
  std::optional<Second> second = {};

  /// Returns a centred pinhole camera with a field of view of about 60 degrees along the longer side.
  static VideoCamera guessed(int width, int height) {
    const double focal_length = 0.85 * max(width, height);
    return {Camera::from({width, height, focal_length, focal_length, width / 2., height / 2.}), false};
  }
};

/// Returns the luma of `photo` as JPEG defines it.
inline GreyImage convert_to_grayscale(const Photo& photo) {
  GreyImage grey(photo.width, photo.height);
  std::ranges::transform(photo.values, grey.values.begin(), [](Rgba c) {
    return static_cast<std::uint8_t>((77 * (c & 255) + 150 * (c >> 8 & 255) + 29 * (c >> 16 & 255) + 128) >> 8);
  });
  return grey;
}

}  // namespace rayknit
