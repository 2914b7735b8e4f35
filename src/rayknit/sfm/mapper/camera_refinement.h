#pragma once

#include "rayknit/sfm/mapper/adjustment.h"

namespace rayknit::mapping {

/// Gives a camera of its own to each image whose errors show another focal length than its camera's, or to all images
/// of the camera if many do. `points` must be adjusted. Returns whether any image got one.
bool detach_zoomed_images(const Problem& problem, const Tracks& points, Reconstruction& reconstruction);

/// Converts the estimated cameras to their final model.
void apply_final_camera_models(const Problem& problem, Reconstruction& reconstruction);

/// Tries further parameters for the shared cameras, and keeps those that explain `points` significantly better: the
/// principal point, tangential distortion in a large block, and two principal points for portrait images, which
/// software has turned upright in either direction. `points` must be adjusted with `options`, which gave `cost`.
void refine_shared_cameras(const Problem& problem, const AdjustmentOptions& options, double cost, Tracks& points,
                           Reconstruction& reconstruction);

}  // namespace rayknit::mapping
