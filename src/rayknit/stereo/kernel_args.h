#pragma once

// The arguments of the kernels that build the image pyramid. Their bodies are in kernels/pyramid.cpp.

#include "rayknit/stereo/level_view.h"

namespace rayknit::mvs {

/// Copies a photo into its slot and computes its gray image. The grid includes the margin.
struct UploadImage {
  static constexpr const char* name = "upload image";
  LevelView level;
  const std::uint32_t* photo;
  std::uint32_t* colors;
  /// If null, no gray image is computed.
  std::uint16_t* grays;
};

/// Computes a level's images from those of twice the size. The grid includes the margin.
struct Downsample {
  static constexpr const char* name = "downsample images";
  LevelView level;
  LevelView finer_level;
  const std::uint16_t* finer_grays;
  std::uint32_t* colors;
  std::uint16_t* grays;
};

}  // namespace rayknit::mvs
