#include "rayknit/bundle/sparse/intrinsics.h"

#include <fmt/format.h>

#include <map>

#include "rayknit/core/error.h"

namespace rayknit {
namespace {

/// Returns the k for which 1 + k r^2 is the camera's magnification near its optical axis.
double estimate_radial_coefficient(const BundleCamera& camera) {
  if (camera.distorts_measurements) return -camera.parameters[3];
  if (camera.model == CameraModel::simple_radial || camera.model == CameraModel::radial) return camera.parameters[3];
  const auto compute_magnification = [&](double r) {
    return (camera.project({r, 0, 1}).value_or(Vec2d{}).x - camera.project({-r, 0, 1}).value_or(Vec2d{}).x) / r;
  };
  constexpr double step = 0.01;
  return (compute_magnification(2 * step) / compute_magnification(step) - 1) / (3 * step * step);
}

}  // namespace

void change_distortion(Bundle& bundle, Distortion distortion) {
  for (BundleCamera& camera : bundle.cameras) {
    const Pinhole pinhole = camera.paraxial();
    const double k = estimate_radial_coefficient(camera);
    camera.model = distortion == Distortion::none ? CameraModel::simple_pinhole : CameraModel::simple_radial;
    camera.distorts_measurements = distortion == Distortion::measurement;
    camera.parameters = {(pinhole.fx + pinhole.fy) / 2, pinhole.cx, pinhole.cy, camera.distorts_measurements ? -k : k};
    camera.parameters.resize(get_parameter_count(camera.model));
  }
}

void share_intrinsics(Bundle& bundle, std::span<const int> groups) {
  if (groups.size() != bundle.images.size()) {
    throw InputError(fmt::format("groups has {} entries, and must have one for each of the {} images", groups.size(),
                                 bundle.images.size()));
  }
  std::map<int, std::vector<std::size_t>> members;
  for (std::size_t i = 0; i < groups.size(); ++i) {
    // Bundler's unregistered cameras have no focal length.
    if (groups[i] >= 0 && bundle.cameras.at(bundle.images[i].camera).parameters.at(0) != 0)
      members[groups[i]].push_back(i);
  }
  for (const auto& [group, images] : members) {
    BundleCamera mean = bundle.cameras[bundle.images[images.front()].camera];
    double count = 0;
    for (const std::size_t i : images) {
      const BundleCamera& camera = bundle.cameras[bundle.images[i].camera];
      if (std::tie(camera.model, camera.distorts_measurements, camera.width, camera.height) !=
          std::tie(mean.model, mean.distorts_measurements, mean.width, mean.height)) {
        throw InputError(
            fmt::format("the images with indices {} and {} cannot share intrinsics: their cameras differ in model or "
                        "size ({} {}x{} and {} {}x{})",
                        images.front(), i, get_camera_model_name(mean.model), mean.width, mean.height,
                        get_camera_model_name(camera.model), camera.width, camera.height));
      }
      ++count;
      for (std::size_t j = 0; j < camera.parameters.size(); ++j)
        mean.parameters[j] += (camera.parameters[j] - mean.parameters[j]) / count;
      bundle.images[i].camera = static_cast<int>(bundle.cameras.size());
    }
    bundle.cameras.push_back(mean);
  }
}

}  // namespace rayknit
