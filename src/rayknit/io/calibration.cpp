#include "rayknit/io/calibration.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <nlohmann/json.hpp>

#include "rayknit/core/error.h"
#include "rayknit/io/file/column_order.h"
#include "rayknit/io/file/field_reader.h"
#include "rayknit/io/file/file_error.h"

namespace rayknit::io {
namespace {

enum class IntrinsicMatrixOrder { row_major, column_major };

/// `values` is a 3x3 or 4x4 matrix.
Calibration parse_intrinsic_matrix(const Path& path, const std::vector<double>& values, IntrinsicMatrixOrder order) {
  const std::size_t dimension = values.size() == 9 ? 3 : 4;
  const bool is_column_major = order == IntrinsicMatrixOrder::column_major;
  const auto at = [&](std::size_t row, std::size_t column) {
    return values[is_column_major ? column * dimension + row : row * dimension + column];
  };
  if (at(0, 1) != 0 || at(1, 0) != 0 || at(2, 0) != 0 || at(2, 1) != 0 || at(2, 2) != 1) {
    const std::string_view requirement =
        is_column_major ? "intrinsic_matrix must be column-major, without skew: fx, 0, 0, 0, fy, 0, cx, cy, 1"
                        : "its rows must be fx 0 cx, 0 fy cy and 0 0 1, so it is transposed, has skew or is not an "
                          "intrinsic matrix";
    throw_file_error(path, fmt::format("the matrix is [{}]; {}", fmt::join(values, ", "), requirement));
  }
  return Calibration::from_integer_centres(0, 0, at(0, 0), at(1, 1), at(0, 2), at(1, 2));
}

Calibration read_text_calibration(const Threads& threads, const Path& path) {
  std::vector<double> values;
  for (FieldReader reader(threads, path); reader.read_next_row();) {
    for (std::size_t i = 0; i < reader.size(); ++i)
      values.push_back(reader.parse_finite_number(i, "a calibration value"));
  }
  // Nine values are a matrix if the second is 0 (a parameter list has fy there) or the last is 1.
  const std::size_t value_count = values.size();
  if (value_count == 16 || (value_count == 9 && (values[1] == 0 || values[8] == 1)))
    return parse_intrinsic_matrix(path, values, IntrinsicMatrixOrder::row_major);
  if (value_count != 4 && value_count != 8 && value_count != 9 && value_count != 12) {
    throw_file_error(path, fmt::format("the calibration has {} numbers; expected fx fy cx cy [k1 k2 p1 p2 [k3 [k4 k5 "
                                       "k6]]], a 3x3 or 4x4 matrix, or Open3D's JSON",
                                       value_count));
  }
  if (value_count == 12 && values[1] == 0)
    throw_file_error(path, "the calibration is a 3x4 matrix; keep only its first three columns");
  constexpr std::array<std::string_view, 4> names = {"|fx|", "|fy|", "|cx|ppx|", "|cy|ppy|"};
  const std::vector<std::size_t> columns = read_column_order(path, names);
  Calibration result = Calibration::from_integer_centres(0, 0, values[columns[0]], values[columns[1]],
                                                         values[columns[2]], values[columns[3]]);
  result.distortion.assign(values.begin() + 4, values.end());
  return result;
}

/// Returns nothing if no Calibration equals `camera`.
std::optional<Calibration> convert_to_calibration(const Camera& camera) {
  using enum CameraModel;
  Calibration result{camera.paraxial()};
  result.is_fisheye = std::ranges::contains(
      std::array{opencv_fisheye, simple_radial_fisheye, radial_fisheye, simple_fisheye, fisheye}, camera.model);
  if (!result.is_fisheye &&
      !std::ranges::contains(std::array{simple_pinhole, pinhole, simple_radial, radial, opencv, full_opencv},
                             camera.model))
    return std::nullopt;
  result.distortion.assign(camera.parameters.begin() + (has_one_focal_length(camera.model) ? 3 : 4),
                           camera.parameters.end());
  if (result.is_fisheye || !result.distortion.empty())
    result.distortion.resize(std::max<std::size_t>(result.distortion.size(), 4));
  return result;
}

/// Reads `[ID] MODEL WIDTH HEIGHT PARAMETERS`, a line of COLMAP's cameras.txt. Returns nothing for any other format.
std::optional<Calibration> read_colmap_calibration(const Threads& threads, const Path& path) {
  FieldReader reader(threads, path);
  if (!reader.read_next_row() || reader.size() < 2) return std::nullopt;
  const std::size_t model_index = reader.try_parse_number(0) ? 1 : 0;
  std::string name(reader.get_field_text(model_index, model_index + 1));
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return static_cast<char>(std::toupper(c)); });
  const std::optional<CameraModel> model = find_camera_model(name);
  if (!model) return std::nullopt;
  const int parameter_count = get_parameter_count(*model);
  reader.require_field_count(
      model_index + 3 + parameter_count,
      fmt::format("{} followed by the width, the height and {} parameters", name, parameter_count));
  const auto parse_side = [&](std::size_t i) {
    return static_cast<int>(clamp(reader.parse_finite_number(model_index + i, "the image size"), 1., 1e6));
  };
  Camera camera{*model, parse_side(1), parse_side(2), {}};
  for (std::size_t i = model_index + 3; i < reader.size(); ++i)
    camera.parameters.push_back(reader.parse_finite_number(i, "a camera parameter"));
  const std::optional<Calibration> result = convert_to_calibration(camera);
  if (!result)
    reader.throw_error(
        fmt::format("the model {} is not supported as a calibration; use OPENCV or OPENCV_FISHEYE", name));
  if (reader.read_next_row()) reader.throw_error("the file has several cameras; keep the line of one");
  return result;
}

/// Returns 0 if `key` is absent.
int get_json_image_side(const nlohmann::json& json, const char* key) {
  return static_cast<int>(clamp(json.value(key, 0.), 0., 1e6));
}

Calibration read_json_calibration(const Path& path) {
  try {
    const auto json = nlohmann::json::parse(read_file(path), nullptr, true, /*ignore_comments=*/true);
    Calibration result;
    if (json.contains("intrinsic_matrix")) {
      const auto values = json["intrinsic_matrix"].get<std::vector<double>>();
      if (values.size() != 9)
        throw_file_error(path, fmt::format("intrinsic_matrix has {} numbers; expected 9", values.size()));
      result = parse_intrinsic_matrix(path, values, IntrinsicMatrixOrder::column_major);
      result.camera.width = get_json_image_side(json, "width");
      result.camera.height = get_json_image_side(json, "height");
      if (json.contains("depth_scale")) result.units_per_metre = json["depth_scale"].get<double>();
    } else if (json.contains("camera")) {
      const auto& camera = json["camera"];
      result = Calibration::from_integer_centres(get_json_image_side(camera, "w"), get_json_image_side(camera, "h"),
                                                 camera.at("fx"), camera.at("fy"), camera.at("cx"), camera.at("cy"));
      if (camera.contains("scale")) result.units_per_metre = camera["scale"].get<double>();
    } else {
      throw_file_error(path,
                       "the JSON has neither Open3D's key \"intrinsic_matrix\" nor Replica's key \"camera\"; add one, "
                       "or use a text file with fx fy cx cy");
    }
    return result;
  } catch (const nlohmann::json::exception& error) {
    throw_file_error(path, fmt::format("invalid JSON calibration: {}", error.what()));
  }
}

}  // namespace
}  // namespace rayknit::io

namespace rayknit {

std::string misfit(const Pinhole& camera, int width, int height) {
  if (camera.width > 0 && (camera.width != width || camera.height != height)) {
    return fmt::format("is for {} x {} pixels, but the images are {} x {}", camera.width, camera.height, width, height);
  }
  // A calibration for twice or half the image size puts the principal point on or beyond these bounds.
  if (std::abs(camera.cx / width - 0.5) > 0.22 || std::abs(camera.cy / height - 0.5) > 0.22) {
    return fmt::format("has its principal point at ({:g}, {:g}), far from the centre of the {} x {} images",
                       camera.cx - 0.5, camera.cy - 0.5, width, height);
  }
  // A field of view above 157 degrees indicates a focal length in millimetres or in image widths.
  if (std::min(camera.fx, std::abs(camera.fy)) < 0.1 * width) {
    return fmt::format("has the focal lengths {:g} and {:g}, too short to be in pixels", camera.fx, camera.fy);
  }
  return {};
}

Camera Calibration::lens(int width, int height) const {
  Camera result = Camera::from({width, height, camera.fx, std::abs(camera.fy), camera.cx, camera.cy});
  if (!distortion.empty()) result.model = distortion.size() == 4 ? CameraModel::opencv : CameraModel::full_opencv;
  if (is_fisheye) result.model = CameraModel::opencv_fisheye;
  result.parameters.append_range(distortion);
  result.parameters.resize(get_parameter_count(result.model));
  return result;
}

Calibration read_calibration(const Threads& threads, const Path& path) {
  io::TextReader reader(threads, path);
  const bool is_json = reader.read_next_line() && reader.peek_line().find_first_of("{/") == 0;
  std::optional<Calibration> parsed =
      is_json ? io::read_json_calibration(path) : io::read_colmap_calibration(threads, path);
  Calibration result = parsed ? std::move(*parsed) : io::read_text_calibration(threads, path);
  const Pinhole& camera = result.camera;
  if (camera.fx <= 0 || camera.fy == 0) {
    io::throw_file_error(
        path, fmt::format("fx is {} and fy is {}; fx must be positive and fy must be nonzero", camera.fx, camera.fy));
  }
  if (const double scale = result.units_per_metre.value_or(1); scale <= 0)
    io::throw_file_error(path, fmt::format("the depth scale is {} units per metre, but must be positive", scale));
  return result;
}

}  // namespace rayknit
