#pragma once

#include <string_view>

#include "rayknit/geometry/vector.h"

namespace rayknit::pipeline {

/// The parsed value of SurfaceOptions::crop.
struct CropOption {
  enum class Mode { none, subject, box };
  Mode mode = Mode::none;
  /// Set for Mode::box.
  Vec3d min_corner{0, 0, 0}, max_corner{0, 0, 0};
};

/// Parses "none", "auto", or six numbers that are separated by commas or spaces. Throws InputError for any other text,
/// and for an empty box.
CropOption parse_crop_option(std::string_view text);

}  // namespace rayknit::pipeline
