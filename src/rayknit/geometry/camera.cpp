#include "rayknit/geometry/camera.h"

#include <algorithm>
#include <array>
#include <utility>

namespace rayknit {
namespace {

struct CameraModelInfo {
  std::string_view name;
  int parameter_count;
};

constexpr std::array<CameraModelInfo, camera_model_count> camera_models = {{
    {"SIMPLE_PINHOLE", 3},
    {"PINHOLE", 4},
    {"SIMPLE_RADIAL", 4},
    {"RADIAL", 5},
    {"OPENCV", 8},
    {"OPENCV_FISHEYE", 8},
    {"FULL_OPENCV", 12},
    {"FOV", 5},
    {"SIMPLE_RADIAL_FISHEYE", 4},
    {"RADIAL_FISHEYE", 5},
    {"THIN_PRISM_FISHEYE", 12},
    {"RAD_TAN_THIN_PRISM_FISHEYE", 16},
    {"SIMPLE_DIVISION", 4},
    {"DIVISION", 5},
    {"SIMPLE_FISHEYE", 3},
    {"FISHEYE", 4},
    {"EUCM", 6},
    {"EQUIRECTANGULAR", 2},
    {"SKEWED_PINHOLE", 5},
}};

/// Returns whether the segment from `a` to `b`, both at depth 1, projects into the image, with a distortion that is
/// radially monotonic there.
bool is_segment_visible(const Camera& camera, Vec3d a, Vec3d b) {
  constexpr int interval_count = 32;
  const Pinhole paraxial_camera = camera.paraxial();
  const auto compute_radius = [&](Vec2d pixel) {
    return std::hypot(pixel.x - paraxial_camera.cx, pixel.y - paraxial_camera.cy);
  };
  for (int i = 0; i <= interval_count; ++i) {
    const Vec3d point = a + (static_cast<double>(i) / interval_count) * (b - a);
    const auto pixel = camera.project(point);
    const auto inner_pixel = camera.project({point.x, point.y, 1.001});
    if (!pixel || !inner_pixel || compute_radius(*inner_pixel) > compute_radius(*pixel)) return false;
    if (!(pixel->x >= 0 && pixel->x <= camera.width && pixel->y >= 0 && pixel->y <= camera.height)) return false;
  }
  return true;
}

}  // namespace

std::string_view get_camera_model_name(CameraModel model) { return camera_models.at(std::to_underlying(model)).name; }

int get_parameter_count(CameraModel model) { return camera_models.at(std::to_underlying(model)).parameter_count; }

std::optional<CameraModel> find_camera_model(std::string_view name) {
  const auto* entry = std::ranges::find(camera_models, name, &CameraModelInfo::name);
  if (entry == camera_models.end()) return std::nullopt;
  return static_cast<CameraModel>(entry - camera_models.begin());
}

Pinhole Pinhole::resized(int new_width, int new_height) const {
  const double sx = static_cast<double>(new_width) / width;
  const double sy = static_cast<double>(new_height) / height;
  return {new_width, new_height, fx * sx, fy * sy, cx * sx, cy * sy};
}

Camera Camera::from(const Pinhole& pinhole) {
  return {CameraModel::pinhole, pinhole.width, pinhole.height, {pinhole.fx, pinhole.fy, pinhole.cx, pinhole.cy}};
}

std::optional<Vec2d> Camera::project(Vec3d point) const {
  const ProjectionResult<double> pixel = rayknit::project(model, parameters.data(), point);
  return pixel.valid ? std::optional(pixel.position) : std::nullopt;
}

Camera Camera::resized(int new_width, int new_height) const {
  const Pinhole paraxial_camera = paraxial().resized(new_width, new_height);
  Camera result{model, new_width, new_height, parameters};
  std::vector<double> leading_parameters = {paraxial_camera.fx, paraxial_camera.fy, paraxial_camera.cx,
                                            paraxial_camera.cy};
  if (has_one_focal_length(model)) leading_parameters.erase(leading_parameters.begin() + 1);
  if (model == CameraModel::equirectangular) leading_parameters = {2 * paraxial_camera.cx, 2 * paraxial_camera.cy};
  if (model == CameraModel::skewed_pinhole) leading_parameters.push_back(parameters[4] * new_width / width);
  std::ranges::copy(leading_parameters, result.parameters.begin());
  return result;
}

Pinhole Camera::paraxial() const {
  const std::vector<double>& p = parameters;
  if (model == CameraModel::equirectangular) {
    return {width, height, p[0] / (2 * std::numbers::pi), p[1] / std::numbers::pi, p[0] / 2, p[1] / 2};
  }
  return has_one_focal_length(model) ? Pinhole{width, height, p[0], p[0], p[1], p[2]}
                                     : Pinhole{width, height, p[0], p[1], p[2], p[3]};
}

bool Camera::is_pinhole() const {
  using enum CameraModel;
  constexpr std::array polynomial_models = {simple_pinhole, pinhole,     simple_radial, radial,
                                            opencv,         full_opencv, skewed_pinhole};
  return std::ranges::contains(polynomial_models, model) &&
         std::all_of(parameters.begin() + (has_one_focal_length(model) ? 3 : 4), parameters.end(),
                     [](double k) { return k == 0; });
}

std::optional<Vec3d> Camera::ray(Vec2d pixel) const {
  // Newton's method starts on the optical axis. It uses finite differences, and bounds the angle of each step.
  Vec3d point{0, 0, 1};
  for (int iteration = 0; iteration < 50; ++iteration) {
    const double h = 1e-7 * norm(point);
    const auto projected = project(point);
    const auto right = project(point + Vec3d{h, 0, 0});
    const auto down = project(point + Vec3d{0, h, 0});
    if (!projected || !right || !down) break;
    const Vec2d error{pixel.x - projected->x, pixel.y - projected->y};
    const Vec2d dx{right->x - projected->x, right->y - projected->y};
    const Vec2d dy{down->x - projected->x, down->y - projected->y};
    const double determinant = dx.x * dy.y - dx.y * dy.x;
    if (!(determinant > 0)) break;
    if (std::hypot(error.x, error.y) < 1e-8) return point;
    const Vec3d step = h / determinant * Vec3d{error.x * dy.y - error.y * dy.x, dx.x * error.y - dx.y * error.x, 0};
    point = point + std::min(1., 0.5 * norm(point) / norm(step)) * step;
  }
  return std::nullopt;
}

Pinhole compute_undistorted_pinhole(const Camera& camera) {
  const Pinhole paraxial_camera = camera.paraxial();
  if (camera.is_pinhole()) return paraxial_camera;

  // Extents are the distances in pixels from the principal point to the left, top, right and bottom edge. They grow
  // round-robin in decreasing steps, at rates that keep the image's proportions until an edge reaches its limit.
  const std::array<double, 4> input_extents = {paraxial_camera.cx, paraxial_camera.cy,
                                               camera.width - paraxial_camera.cx, camera.height - paraxial_camera.cy};
  const std::array<double, 2> max_extents = {std::sqrt(3.) * paraxial_camera.fx, std::sqrt(3.) * paraxial_camera.fy};
  const auto is_covered = [&](const std::array<int, 4>& extents) {
    const auto make_ray = [&](int x, int y) { return Vec3d{x / paraxial_camera.fx, y / paraxial_camera.fy, 1}; };
    const std::array corners = {make_ray(-extents[0], -extents[1]), make_ray(extents[2], -extents[1]),
                                make_ray(extents[2], extents[3]), make_ray(-extents[0], extents[3])};
    for (std::size_t i = 0; i < 4; ++i) {
      if (extents[i] > std::min(max_extents[i % 2], 2 * input_extents[i])) return false;
      if (!is_segment_visible(camera, corners[i], corners[(i + 1) % 4])) return false;
    }
    return true;
  };
  std::array<int, 4> extents{};
  for (const double step_fraction : {1. / 32, 1. / 256, 0.}) {
    for (bool has_grown = true; has_grown;) {
      has_grown = false;
      for (std::size_t i = 0; i < 4; ++i) {
        std::array<int, 4> candidate = extents;
        candidate[i] += static_cast<int>(std::clamp(step_fraction * input_extents[i], 1., 1e6));
        if (!is_covered(candidate)) continue;
        extents = candidate;
        has_grown = true;
      }
    }
  }
  return {extents[0] + extents[2], extents[1] + extents[3], paraxial_camera.fx,
          paraxial_camera.fy,      1. * extents[0],         1. * extents[1]};
}

}  // namespace rayknit
