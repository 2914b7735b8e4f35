#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "rayknit/core/noise.h"
#include "rayknit/features/descriptors.h"

namespace rayknit {

/// Returns one observation of the descriptor of `landmark`. Like those of photos, the descriptors lie near a subspace
/// of few dimensions, so that they can be clustered: 16 random values each fill 8 elements. `view` seeds a noise of up
/// to `noise` times the range of the values.
inline Descriptor make_landmark_descriptor(int landmark, int view, double noise = 0.2) {
  std::array<std::uint8_t, descriptor_size> values{};
  for (int group = 0; group < descriptor_size / 8; ++group) {
    const int base = static_cast<int>(hash_counters(1, landmark, group) % 96);
    const std::uint64_t details = hash_counters(2, landmark, group), errors = hash_counters(3, landmark, group, view);
    for (int i = 0; i < 8; ++i) {
      const auto get_byte = [&](std::uint64_t bits) { return static_cast<int>(bits >> 8 * i & 255); };
      const int value = base + get_byte(details) / 4;
      values[8 * group + i] = static_cast<std::uint8_t>(value + noise * get_byte(errors) / 2);
    }
  }
  return features::import_descriptor(values);
}

/// Returns descriptors, without keypoints, of the `count` landmarks from `first_landmark` on.
inline ImageFeatures make_landmark_image(int first_landmark, int count, int view, double noise = 0.2) {
  ImageFeatures image;
  for (int i = 0; i < count; ++i)
    image.descriptors.push_back(make_landmark_descriptor(first_landmark + i, view, noise));
  return image;
}

}  // namespace rayknit
