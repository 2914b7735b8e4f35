#pragma once

#include "rayknit/pipeline/stages/stereo_plan.h"

namespace rayknit::pipeline {

/// Returns each view's depth prior in the model's unit, with the view's field of view and about the file's resolution.
/// A prior is empty, with a warning in the plan, if its image has none or it does not fit the sparse points.
/// Throws InputError if none fits.
std::vector<Image<float>> read_depth_priors(const Context& context, const PosedImages& images, StereoPlan& plan);

/// Reduces each view to the size of its depth if that is smaller, and resizes the depth to the view.
void fit_views_to_depths(std::vector<Image<float>>& depths, StereoPlan& plan);

}  // namespace rayknit::pipeline
