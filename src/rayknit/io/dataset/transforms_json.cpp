#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <numbers>
#include <set>

#include "rayknit/core/error.h"
#include "rayknit/geometry/rational_distortion.h"
#include "rayknit/io/file/directory_listing.h"
#include "rayknit/io/file/rotation_fields.h"
#include "rayknit/io/photo.h"
#include "rayknit/io/posed_photos.h"

namespace rayknit::io {
namespace {

/// The keys of one frame of transforms.json. A key of the frame overrides the same key at the top level.
struct TransformsFrame {
  const nlohmann::json& frame;
  const nlohmann::json& root;

  [[nodiscard]] bool contains(const std::string& key) const { return frame.contains(key) || root.contains(key); }
  template <class T>
  [[nodiscard]] T get_value(const std::string& key, const T& default_value) const {
    return frame.value(key, root.value(key, default_value));
  }
  [[nodiscard]] bool has_image_size() const { return contains("w") && contains("h"); }
  /// Returns whether the key is present with a value other than null, false or zero.
  [[nodiscard]] bool is_enabled(const std::string& key) const {
    const auto value = get_value(key, nlohmann::json());
    return !value.is_null() && value != false && value != 0;
  }
};

Path resolve_transforms_path(const Path& directory, std::string name) {
  std::ranges::replace(name, '\\', '/');
  return name.empty() ? Path() : (directory / name).lexically_normal();
}

/// NeRF's Blender scenes omit the extension. Returns `path` if no candidate exists.
Path find_transforms_image(const Path& path) {
  std::error_code ignored_error;
  for (const char* extension : {"", ".png", ".jpg", ".jpeg", ".PNG", ".JPG", ".JPEG"}) {
    if (Path candidate = Path(path).concat(extension); is_regular_file(candidate, ignored_error)) return candidate;
  }
  return path;
}

Vec2<int> get_transforms_image_size(const TransformsFrame& keys, const Path& image) {
  if (keys.has_image_size()) {
    return {static_cast<int>(clamp(keys.get_value("w", 0.), 1., 1e6)),
            static_cast<int>(clamp(keys.get_value("h", 0.), 1., 1e6))};
  }
  const PhotoHeader header = read_photo_header(image);
  return {header.width, header.height};
}

/// `axis` is "x" or "y". camera_angle_AXIS is in radians, and Instant NGP's AXIS_fov in degrees. Any of these keys in
/// the frame overrides all of them at the top level.
std::optional<double> parse_focal_length(const TransformsFrame& keys, const std::string& axis, int side_px) {
  const auto convert_angle = [&](double angle) { return side_px / (2 * std::tan(angle / 2)); };
  for (const nlohmann::json* scope : {&keys.frame, &keys.root}) {
    if (scope->contains("fl_" + axis)) return scope->at("fl_" + axis).get<double>();
    if (scope->contains("camera_angle_" + axis)) return convert_angle(scope->at("camera_angle_" + axis).get<double>());
    if (scope->contains(axis + "_fov"))
      return convert_angle(scope->at(axis + "_fov").get<double>() * std::numbers::pi / 180);
  }
  return {};
}

Pinhole parse_transforms_pinhole(const TransformsFrame& keys, Vec2<int> size) {
  const std::optional<double> fx = parse_focal_length(keys, "x", size.x), fy = parse_focal_length(keys, "y", size.y);
  const Pinhole pinhole{size.x,
                        size.y,
                        fx.value_or(fy.value_or(0)),
                        fy.value_or(fx.value_or(0)),
                        keys.get_value("cx", size.x / 2.),
                        keys.get_value("cy", size.y / 2.)};
  if (pinhole.fx > 0 && pinhole.fy > 0 && std::isfinite(pinhole.fx + pinhole.fy)) return pinhole;
  throw InputError(fmt::format("the focal lengths are {:g} and {:g}; a positive fl_x or camera_angle_x is required",
                               pinhole.fx, pinhole.fy));
}

/// Returns distortion_params, or else the separate keys in its order: k1 k2 k3 k4 p1 p2.
std::vector<double> parse_distortion_params(const TransformsFrame& keys, std::size_t expected_count) {
  std::vector<double> values;
  for (const char* name : {"k1", "k2", "k3", "k4", "p1", "p2"}) values.push_back(keys.get_value(name, 0.));
  values = keys.get_value("distortion_params", values);
  if (values.size() == expected_count) return values;
  throw InputError(fmt::format("distortion_params has {} values, and this camera_model needs {}",
                               keys.contains("distortion_params") ? values.size() : 0, expected_count));
}

Camera add_camera_distortion(const Pinhole& pinhole, CameraModel model, std::span<const double> coefficients) {
  Camera camera = Camera::from(pinhole);
  camera.model = model;
  camera.parameters.append_range(coefficients);
  return camera;
}

Camera parse_perspective_camera(const TransformsFrame& keys, const Pinhole& pinhole, std::set<std::string>& warnings) {
  const std::vector<double> values = parse_distortion_params(keys, 6);
  std::array<double, 6> k = {
      values[0], values[1], values[2], values[3], keys.get_value("k5", 0.), keys.get_value("k6", 0.)};
  // With k5 or k6, k4 belongs to OpenCV's denominator. Otherwise it is the coefficient of r^8, as in nerfstudio.
  const bool is_rational = keys.contains("k5") || keys.contains("k6") ||
                           to_lower_case(keys.get_value("camera_model", std::string())) == "full_opencv";
  if (k[3] != 0 && !is_rational) {
    const RationalDistortionFit fit = fit_rational_distortion(pinhole, {k[0], k[1], k[2], k[3]});
    if (!(fit.max_error_px < 0.1))
      warnings.insert(fmt::format("k4 is {}; the distortion is approximated to {:.2g} pixels", k[3], fit.max_error_px));
    k = fit.coefficients;
  }
  const std::array coefficients = {k[0], k[1], values[4], values[5], k[2], k[3], k[4], k[5]};
  if (coefficients == std::array<double, 8>{}) return Camera::from(pinhole);
  return add_camera_distortion(pinhole, CameraModel::full_opencv, coefficients);
}

Camera parse_transforms_camera(const TransformsFrame& keys, const Path& image, std::set<std::string>& warnings) {
  // These are Instant NGP's other projections. Its `equirectangular` is an equal-area projection, unlike `latlong`.
  for (const char* key : {"equirectangular", "orthographic", "ftheta_p0"}) {
    if (keys.contains(key)) throw InputError(fmt::format("the key {} selects a projection that is not supported", key));
  }
  const Vec2<int> size = get_transforms_image_size(keys, image);
  const std::string model_name =
      keys.get_value("camera_model", std::string(keys.is_enabled("is_fisheye") ? "OPENCV_FISHEYE" : "OPENCV"));
  const std::string model = to_lower_case(model_name);
  if (model == "equirectangular" || keys.contains("latlong"))
    return {CameraModel::equirectangular, size.x, size.y, {1. * size.x, 1. * size.y}};
  const Pinhole pinhole = parse_transforms_pinhole(keys, size);
  if (model == "opencv_fisheye") {
    const std::vector<double> values = parse_distortion_params(keys, 6);
    if (values[4] != 0 || values[5] != 0)
      warnings.insert(fmt::format("p1 and p2 are {} and {}, but OPENCV_FISHEYE ignores them", values[4], values[5]));
    return add_camera_distortion(pinhole, CameraModel::opencv_fisheye, std::span(values).first(4));
  }
  if (model == "fisheye624")
    return add_camera_distortion(pinhole, CameraModel::rad_tan_thin_prism_fisheye, parse_distortion_params(keys, 12));
  if (model.ends_with("opencv") || model == "pinhole" || model == "simple_pinhole" || model.ends_with("radial"))
    return parse_perspective_camera(keys, pinhole, warnings);
  throw InputError(
      fmt::format("camera_model is {}, but must be OPENCV, FULL_OPENCV, OPENCV_FISHEYE, FISHEYE624 or EQUIRECTANGULAR",
                  model_name));
}

/// Returns camera_from_world.
Pose parse_transforms_pose(const nlohmann::json& frame) {
  // Instant NGP gives a frame with a rolling shutter a start and an end pose instead.
  const char* const key = frame.contains("transform_matrix") || !frame.contains("transform_matrix_start")
                              ? "transform_matrix"
                              : "transform_matrix_start";
  const auto rows = frame.at(key).get<std::vector<std::array<double, 4>>>();
  if (rows.size() < 3 || rows.size() > 4)
    throw InputError(fmt::format("{} has {} rows; expected 3 or 4", key, rows.size()));
  if (rows.size() == 4 && norm(Vec3d{rows[3][0], rows[3][1], rows[3][2]}) > 1e-4) {
    throw InputError(
        fmt::format("the last row of {} starts with {:g} {:g} {:g}, not 0 0 0; if the matrix is "
                    "column-major, transpose it",
                    key, rows[3][0], rows[3][1], rows[3][2]));
  }
  const auto get_column = [&](int j) { return Vec3d{rows[0].at(j), rows[1].at(j), rows[2].at(j)}; };
  // In this format, the camera's y axis points up and its z axis backward.
  const Mat3d axes{get_column(0), -get_column(1), -get_column(2)};
  // A uniform scale, which tools leave when they rescale a scene, does not change the directions of the rays.
  std::optional<Rotation> rotation = to_rotation(axes);
  if (!rotation && determinant(axes) > 0) rotation = to_rotation((1 / std::cbrt(determinant(axes))) * axes);
  if (!rotation) {
    throw InputError(
        fmt::format("the 3x3 block of {} is not a uniformly scaled rotation: its columns have the lengths "
                    "{:g}, {:g} and {:g}, and its determinant is {:g}",
                    key, norm(axes.x), norm(axes.y), norm(axes.z), determinant(axes)));
  }
  return Pose{*rotation, get_column(3)}.inverse();
}

PosedPhoto parse_transforms_frame(const TransformsFrame& keys, const Path& directory, const Path& image,
                                  std::set<std::string>& warnings) {
  for (const char* key : {"white_transparent", "black_transparent", "fisheye_crop_radius", "transform_matrix_end"}) {
    if (keys.is_enabled(key)) warnings.insert(fmt::format("the key {} is ignored", key));
  }
  const std::string depth_name = keys.frame.value("depth_file_path", keys.frame.value("depth_path", ""));
  return {.image = image,
          .camera = parse_transforms_camera(keys, image, warnings),
          .camera_from_world = parse_transforms_pose(keys.frame),
          .mask = resolve_transforms_path(directory, keys.frame.value("mask_path", "")),
          .depth = resolve_transforms_path(directory, depth_name)};
}

}  // namespace
}  // namespace rayknit::io

namespace rayknit {

PosedPhotos read_transforms(const Path& path) {
  constexpr std::size_t max_warning_count = 10;
  PosedPhotos result{.source = path, .camera_files = {path}};
  const std::string text = read_file(path);
  std::set<std::string> warnings;
  std::string location;
  try {
    const auto root = nlohmann::json::parse(text, nullptr, true, /*ignore_comments=*/true);
    for (const nlohmann::json& frame : root.at("frames")) {
      location = fmt::format(" frame {}:", result.photos.size() + result.missing_images.size());
      const io::TransformsFrame keys{frame, root};
      const Path image =
          io::find_transforms_image(io::resolve_transforms_path(path.parent_path(), frame.at("file_path")));
      if (keys.has_image_size() || exists(image)) {
        result.photos.push_back(io::parse_transforms_frame(keys, path.parent_path(), image, warnings));
      } else {
        result.missing_images.push_back(image);
      }
    }
  } catch (const nlohmann::json::exception& error) {
    throw InputError(fmt::format("{}:{} invalid transforms.json: {}", path.string(), location, error.what()));
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}:{} {}", path.string(), location, error.what()));
  }
  for (const std::string& warning : warnings) {
    if (result.warnings.size() < max_warning_count) result.warnings.push_back(path.string() + ": " + warning);
  }
  return result;
}

}  // namespace rayknit
