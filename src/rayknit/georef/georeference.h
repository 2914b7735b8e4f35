#pragma once

#include <string>
#include <vector>

#include "rayknit/compute/context.h"
#include "rayknit/georef/measurements.h"
#include "rayknit/georef/summary.h"
#include "rayknit/scene/model.h"

namespace rayknit::georef {

/// How much a model may change.
enum class Correction {
  /// It is already aligned to the GPS positions, and only their residuals are measured.
  none,
  similarity,
  adjustment,
};

struct GeoreferenceSettings {
  Correction correction = Correction::adjustment;
  bool fixed_focal_length = false, fixed_distortion = false;
  /// Whether the model comes from map_images(): its z axis points up, and it was adjusted under coarse GPS priors.
  bool is_mapped = false;
};

/// Moves `model` into an east-north-up frame by its control points, or else by its GPS positions, and adjusts it under
/// both. Known distances set its scale unless control points do. Without usable measurements it stays as it is. Appends
/// what was left out, and why, to `warnings`.
///
/// Throws InputError, and leaves `model` unchanged, if latitude and longitude are swapped, if the control points
/// contradict the images, if they are too few or collinear and nothing else gives a frame, or if a known distance
/// cannot be measured.
GeoreferenceSummary georeference_model(const Context& context, const Measurements& measurements,
                                       const GeoreferenceSettings& settings, Model& model,
                                       std::vector<std::string>& warnings);

}  // namespace rayknit::georef
