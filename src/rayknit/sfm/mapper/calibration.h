#pragma once

#include "rayknit/sfm/mapper/reconstruction.h"

namespace rayknit::mapping {

/// Returns a reconstruction without poses. Its cameras have the groups and parameters of the view graph, in the model
/// in which they are estimated first.
Reconstruction initialize_reconstruction(const Problem& problem);

/// Estimates the focal lengths from the fundamental matrices of the confirmed edges (Sweeney et al. 2015), or from
/// homographies if a camera only rotated. A focal length from metadata stays unless they contradict it, and a group
/// without metadata is divided if its images disagree.
void estimate_focal_lengths(const Problem& problem, Reconstruction& reconstruction);

/// Returns whether the matches of `edge` need more than a homography.
bool has_general_geometry(const Edge& edge);

void set_focal_length(Camera& camera, double focal_length);

/// Returns `camera` in `model`, with the same focal length and principal point, and the radial coefficients that both
/// models have.
Camera convert_camera_model(const Camera& camera, CameraModel model);

/// Changes the model of the camera and of its prior.
void convert_camera(EstimatedCamera& camera, CameraModel model);

/// Returns whether `model` is a pinhole whose distortion, if it has any, is a polynomial.
bool is_perspective_model(CameraModel model);

}  // namespace rayknit::mapping
