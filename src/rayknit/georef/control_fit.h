#pragma once

// The similarity between a model and its control points, and which of those are wrong.

#include <string>
#include <string_view>

#include "rayknit/geometry/similarity.h"
#include "rayknit/georef/marked_points.h"
#include "rayknit/georef/measurements.h"

namespace rayknit::georef {

/// Returns why the control points among `points` do not determine a similarity, or an empty string.
std::string find_measured_control_defect(std::span<const MeasuredPoint> points);

/// Whether the model may still have the deformation that its adjustment to the control points removes.
enum class ModelShape { deformed, adjusted };

/// Sets `is_outlier` of the control points that are far less consistent with a similarity than the majority. Returns
/// whether there are any.
bool mark_control_outliers(ModelShape shape, std::span<MeasuredPoint> points);

/// Returns the least-squares similarity from the positions of the control points to their listed positions, and
/// estimates the listed heights that are missing. Throws InputError, starting with `file_name`, if only the mirror
/// image of the model fits, or if nothing does.
Similarity fit_control_points(const Bundle& bundle, std::string_view file_name, std::span<MeasuredPoint> points);

/// Returns the translation that makes the median residual of the control points zero.
Similarity fit_control_translation(std::span<const MeasuredPoint> points);

/// Returns the standard deviations that the residuals of the control points imply, after a similarity has been fitted.
Accuracy estimate_control_accuracy(std::span<const MeasuredPoint> points);

/// Returns the median size of a pixel at the control points.
double compute_control_sample_distance(std::span<const MeasuredPoint> points);

/// Returns whether the listed heights of the control points are all equal, as placeholders are.
bool has_uniform_heights(std::span<const MeasuredPoint> points);

}  // namespace rayknit::georef
