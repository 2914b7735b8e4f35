#pragma once

#include <vector>

#include "rayknit/core/threads.h"
#include "rayknit/scene/model.h"

namespace rayknit {

/// A pinhole view that is resampled from an input image.
struct ImageFace {
  /// Index into the images of the input model.
  std::size_t image_index;
  Rotation face_from_camera = {};
};

struct PinholeModel {
  Model model;
  /// One for each image of `model`.
  std::vector<ImageFace> faces;
};

/// Returns whether `camera` covers clearly more than the 60 degrees from the optical axis that undistortion keeps.
bool is_wide_angle(const Camera& camera);

/// Like undistort_model(), except that each image of a wide-angle camera becomes up to six overlapping cube faces,
/// whose names have the suffixes _front, _left, _right, _up, _down and _back. A model with cube faces has no rigs.
PinholeModel convert_to_pinholes(const Threads& threads, const Model& model, int max_image_size = 0, double scale = 1);

}  // namespace rayknit
