#include "rayknit/geometry/dual.h"

#include "support/cameras.h"
#include "support/properties.h"

namespace rayknit {
namespace {

template <bool is_sparse>
void check_against_differences(const Camera& camera, Vec3d point) {
  using Number = Dual<double, 3 + max_camera_parameters, is_sparse>;
  std::vector<double> values = {point.x, point.y, point.z};
  values.append_range(camera.parameters);
  std::vector<Number> variables;
  variables.reserve(values.size());
  for (const double value : values) variables.emplace_back(value, static_cast<int>(variables.size()));
  const Vec2<Number> pixel =
      project<Number>(camera.model, &variables[3], {variables[0], variables[1], variables[2]}).position;

  for (std::size_t i = 0; i < values.size(); ++i) {
    constexpr double h = 1e-6;
    const auto project_perturbed = [&](double offset) {
      std::vector<double> v = values;
      v[i] += offset;
      return project<double>(camera.model, &v[3], {v[0], v[1], v[2]}).position;
    };
    // The tolerance allows for a rounding error of 1e-13 pixels, divided by h.
    RC_ASSERT(abs((project_perturbed(h).x - project_perturbed(-h).x) / (2 * h) - pixel.x.derivatives[i]) < 1e-6);
    RC_ASSERT(abs((project_perturbed(h).y - project_perturbed(-h).y) / (2 * h) - pixel.y.derivatives[i]) < 1e-6);
  }
}

RC_GTEST_PROP(Dual, GivesTheDerivativesOfEveryCameraModel, ()) {
  for (const Camera& camera : make_sample_cameras()) {
    for (const Vec3d point : {generate_vector(1) + Vec3d{0, 0, 3}, Vec3d{0, 0, 2}}) {
      check_against_differences<false>(camera, point);
      check_against_differences<true>(camera, point);
    }
  }
}

}  // namespace
}  // namespace rayknit
