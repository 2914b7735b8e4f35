#include "rayknit/io/euroc_sensor.h"

#include <fmt/format.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cmath>

#include "rayknit/io/file/directory_listing.h"
#include "rayknit/io/file/file_error.h"

namespace rayknit::io {
namespace {

/// Reads the keys of one camera. EuRoC and Kalibr differ only in the names of some keys.
struct YamlCameraReader {
  const Path& path;
  YAML::Node camera;
  /// Precedes each key in errors, such as "cam1.".
  std::string key_prefix = {};

  [[noreturn]] void throw_error(std::string_view key, std::string_view cause) const {
    throw_file_error(path, fmt::format("{}{} {}", key_prefix, key, cause));
  }

  /// A matrix is a list of rows, or a map whose key `data` lists the entries in row-major order.
  [[nodiscard]] std::vector<double> read_numbers(const char* key, std::size_t expected_count) const {
    const YAML::Node node = camera[key];
    const YAML::Node list = node && node.IsMap() ? node["data"] : node;
    std::vector<double> values;
    for (std::size_t i = 0; list && i < list.size(); ++i) {
      if (list[i].IsSequence()) {
        values.append_range(list[i].as<std::vector<double>>());
      } else {
        values.push_back(list[i].as<double>());
      }
    }
    if (values.size() != expected_count)
      throw_error(key, fmt::format("has {} values, but must be a list of {} numbers", values.size(), expected_count));
    for (const double value : values) {
      if (!std::isfinite(value)) throw_error(key, fmt::format("has the non-finite value {}", value));
    }
    return values;
  }

  [[nodiscard]] Pose read_pose(const char* key) const {
    constexpr double max_orthogonality_error = 0.01;
    const std::vector<double> m = read_numbers(key, 16);
    const Mat3d matrix{{m[0], m[4], m[8]}, {m[1], m[5], m[9]}, {m[2], m[6], m[10]}};
    const Pose pose{Rotation::from_matrix(matrix), {m[3], m[7], m[11]}};
    const Mat3d error = matrix + -1. * pose.rotation.matrix();
    if (!(norm(error.x) + norm(error.y) + norm(error.z) < max_orthogonality_error) || m[12] != 0 || m[13] != 0 ||
        m[14] != 0)
      throw_error(key, "is not a rigid transform as a row-major 4x4 matrix");
    return pose;
  }

  [[nodiscard]] Calibration read_intrinsics(const char* coefficients_key) const {
    if (const auto model = camera["camera_model"].as<std::string>("pinhole"); model != "pinhole")
      throw_error("camera_model", fmt::format("is '{}', but must be pinhole", model));
    const std::vector<double> size = read_numbers("resolution", 2), k = read_numbers("intrinsics", 4);
    const auto to_image_side = [](double value) { return static_cast<int>(clamp(value, 1., 1e6)); };
    Calibration calibration =
        Calibration::from_integer_centres(to_image_side(size[0]), to_image_side(size[1]), k[0], k[1], k[2], k[3]);
    const auto model = camera["distortion_model"].as<std::string>("");
    if (model == "none") return calibration;
    calibration.is_fisheye = model == "equidistant" || model == "equi";
    if (!calibration.is_fisheye && model != "radial-tangential" && model != "radtan")
      throw_error("distortion_model",
                  fmt::format("is '{}', but must be radial-tangential, radtan, equidistant or none", model));
    calibration.distortion = read_numbers(coefficients_key, 4);
    return calibration;
  }
};

/// Returns parse(root node), and converts the errors of yaml-cpp.
auto parse_camera_yaml(const Path& path, auto parse) {
  std::string text = read_file(path);
  // yaml-cpp does not accept a lone \r as a line ending.
  if (!text.contains('\n')) std::ranges::replace(text, '\r', '\n');
  // OpenCV's "%YAML:1.0" header is invalid YAML, so it becomes a comment.
  if (const std::size_t offset = text.find("%YAML:"); offset != std::string::npos) text[offset] = '#';
  try {
    return parse(YAML::Load(text));
  } catch (const YAML::Exception& error) {
    throw_file_error(path, fmt::format("invalid YAML calibration: {}", error.what()));
  }
}

EurocSensor parse_euroc_sensor(const Path& path, const YAML::Node& root) {
  const YamlCameraReader reader{path, root};
  return {reader.read_intrinsics("distortion_coefficients"), reader.read_pose("T_BS")};
}

std::vector<EurocSensor> parse_kalibr_camchain(const Path& path, const YAML::Node& root) {
  std::vector<EurocSensor> cameras;
  for (std::string name = "cam0"; root[name]; name = fmt::format("cam{}", cameras.size())) {
    const YamlCameraReader reader{path, root[name], name + "."};
    EurocSensor camera{reader.read_intrinsics("distortion_coeffs"), {}};
    // T_cn_cnm1 maps points from the previous camera to this one.
    if (!cameras.empty())
      camera.body_from_camera = cameras.back().body_from_camera * reader.read_pose("T_cn_cnm1").inverse();
    cameras.push_back(std::move(camera));
  }
  return cameras;
}

}  // namespace
}  // namespace rayknit::io

namespace rayknit {

EurocSensor read_euroc_sensor(const Path& path) {
  return io::parse_camera_yaml(path, [&](const YAML::Node& root) { return io::parse_euroc_sensor(path, root); });
}

std::vector<EurocSensor> read_camera_rig(const Threads& threads, const Path& path) {
  const std::string extension = io::to_lower_case(path.extension().string());
  if (extension != ".yaml" && extension != ".yml") return {{read_calibration(threads, path), {}}};
  return io::parse_camera_yaml(path, [&](const YAML::Node& root) {
    return root["cam0"] ? io::parse_kalibr_camchain(path, root) : std::vector{io::parse_euroc_sensor(path, root)};
  });
}

}  // namespace rayknit
