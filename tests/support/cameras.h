#pragma once

#include <vector>

#include "rayknit/geometry/camera.h"

namespace rayknit {

/// Returns a camera of 640 x 480 pixels in which every parameter affects the projection.
inline Camera make_sample_camera(CameraModel model) {
  if (model == CameraModel::equirectangular) return {model, 640, 480, {640, 480}};
  std::vector<double> parameters = {520, 510, 325, 236};
  if (has_one_focal_length(model)) parameters.erase(parameters.begin() + 1);
  std::vector<double> coefficients = {-0.11,  0.03,  0.002, -0.003, 0.004, 0.005,
                                      -0.002, 0.001, 0.003, -0.001, 0.002, 0.001};
  if (model == CameraModel::fov) coefficients = {0.8};
  if (model == CameraModel::eucm) coefficients = {0.6, 1.1};
  parameters.append_range(coefficients);
  parameters.resize(get_parameter_count(model));
  return {model, 640, 480, parameters};
}

inline std::vector<Camera> make_sample_cameras() {
  std::vector<Camera> cameras;
  cameras.reserve(camera_model_count);
  for (int id = 0; id < camera_model_count; ++id) cameras.push_back(make_sample_camera(static_cast<CameraModel>(id)));
  return cameras;
}

}  // namespace rayknit
