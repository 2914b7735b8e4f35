#pragma once

#include <cstdint>

#include "rayknit/core/array.h"

namespace rayknit {

/// A pixel with red in the lowest byte, then green, blue and alpha. The alpha of a photo is 255, or 0 where it is
/// masked.
using Rgba = std::uint32_t;

constexpr Rgba rgba(unsigned red, unsigned green, unsigned blue) { return red | green << 8 | blue << 16 | 255U << 24; }

/// The largest width or height. An image and its border must fit in a CUDA texture.
inline constexpr int max_image_side = 32000;

/// A planar image. Each channel is contiguous, in row-major order from the top row.
template <class T>
struct Image {
  int width = 0;
  int height = 0;
  int channels = 1;
  Array<T> values;

  Image() = default;
  Image(int new_width, int new_height, int channel_count = 1)
      : width(new_width), height(new_height), channels(channel_count), values(pixels() * channel_count) {}

  /// Changes the size, reusing the memory if its capacity suffices. The values are then unspecified.
  void reshape(int new_width, int new_height, int channel_count = 1) {
    width = new_width;
    height = new_height;
    channels = channel_count;
    values.resize(pixels() * channel_count);
  }

  [[nodiscard]] std::size_t pixels() const { return static_cast<std::size_t>(width) * height; }
  T& at(int x, int y, int channel = 0) { return values[get_index(x, y, channel)]; }
  [[nodiscard]] const T& at(int x, int y, int channel = 0) const { return values[get_index(x, y, channel)]; }

  bool operator==(const Image&) const = default;

 private:
  [[nodiscard]] std::size_t get_index(int x, int y, int channel) const {
    return channel * pixels() + static_cast<std::size_t>(y) * width + x;
  }
};

using Photo = Image<Rgba>;

/// The stereo result for one view. All three images are zero where there is no estimate.
struct DepthMap {
  /// The z coordinate in the camera's frame, on the ray through the pixel's centre.
  Image<float> depth;
  /// A unit vector in the camera's frame that faces the camera, in three channels.
  Image<float> normal;
  /// A value from 0 to 1.
  Image<float> confidence;

  /// Returns a map whose values are all zero.
  static DepthMap blank(int width, int height) { return {{width, height}, {width, height, 3}, {width, height}}; }

  void reshape(int width, int height) {
    depth.reshape(width, height);
    normal.reshape(width, height, 3);
    confidence.reshape(width, height);
  }

  bool operator==(const DepthMap&) const = default;
};

}  // namespace rayknit
