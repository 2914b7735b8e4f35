#include "rayknit/io/dataset/rgbd_calibrations.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace rayknit::io {

Calibration make_vga_calibration(double fx, double fy, double cx, double cy) {
  return Calibration::from_integer_centres(640, 480, fx, fy, cx, cy);
}

bool is_published_sensor(const RgbdListing& listing, const Pinhole& depth_camera) {
  return listing.published_calibration &&
         std::abs(depth_camera.fx / listing.published_calibration->camera.fx - 1) < 0.01;
}

Path find_calibration_file(const DatasetDirectory& directory) {
  return directory.find({"calibration.txt", "calibration.json", "camera-intrinsics.txt", "camera_intrinsics.txt",
                         "intrinsics.txt", "intrinsic.txt", "intrinsics.json", "intrinsic.json",
                         "camera_intrinsic.json", "camera_primesense.json", "camera.json", "cam_params.json"});
}

std::optional<Calibration> find_freiburg_calibration(const DatasetDirectory& directory) {
  std::array calibrations = {make_vga_calibration(517.3, 516.5, 318.6, 255.3),
                             make_vga_calibration(520.9, 521.0, 325.1, 249.7),
                             make_vga_calibration(535.4, 539.2, 320.1, 247.6)};
  calibrations[0].distortion = {0.2624, -0.9531, -0.0054, 0.0026, 1.1633};
  calibrations[1].distortion = {0.2312, -0.7849, -0.0033, -0.0001, 0.9172};
  // The headers of TUM's lists name the source ROS bag, which identifies the sensor even in a renamed directory.
  std::vector<std::string> texts;
  for (const std::string_view name : {"depth.txt", "rgb.txt", "groundtruth.txt"}) {
    if (const Path path = directory.find({name}); !path.empty()) texts.push_back(read_file(path).substr(0, 256));
  }
  texts.push_back(canonical(directory.get_path()).filename().string());
  for (const std::string& text : texts) {
    std::string tokens = to_lower_case(fmt::format(" {} ", text));
    std::ranges::replace_if(tokens, [](unsigned char c) { return std::isalnum(c) == 0; }, ' ');
    for (std::size_t i = 0; i < calibrations.size(); ++i) {
      for (const std::string_view prefix : {"freiburg", " fr"}) {
        if (tokens.contains(fmt::format("{}{} ", prefix, i + 1))) return calibrations[i];
      }
    }
  }
  return {};
}

Path find_local_or_shared_calibration(const DatasetDirectory& directory, std::string_view shared_name) {
  const Path local_file = find_calibration_file(directory);
  return local_file.empty() ? DatasetDirectory(directory.get_path() / "..").find({shared_name}) : local_file;
}

void add_calibration_files_by_name(const DatasetDirectory& directory, RgbdListing& listing) {
  if (!listing.calibration_file.empty()) return;
  std::vector<Path> depth_files, color_files, other_files;
  for (const Path& path : directory.list_matching("", {".txt", ".json", ".yaml", ".yml", ".xml"})) {
    if (!name_contains_any(path, {"intrinsic", "calib", "camera_info", "cam_k."}) ||
        name_contains_any(path, {"extrinsic", "_imu", "imu_"})) {
      continue;
    }
    if (name_contains_any(path, {"depth"})) {
      depth_files.push_back(path);
    } else if (name_contains_any(path, {"color", "colour", "rgb"})) {
      color_files.push_back(path);
    } else {
      other_files.push_back(path);
    }
  }
  if (depth_files.empty()) depth_files.swap(other_files);
  // If only the colour camera is calibrated, depth is registered to it.
  if (depth_files.empty()) depth_files.swap(color_files);
  if (depth_files.size() == 1) listing.calibration_file = depth_files.front();
  if (depth_files.size() > 1) listing.ambiguous_calibration_files = depth_files;
  if (color_files.size() == 1 && listing.color_calibration_file.empty())
    listing.color_calibration_file = color_files.front();
}

Path find_open3d_calibration(const DatasetDirectory& directory) {
  for (const Path& path : directory.list_matching("", {".json"})) {
    // Open3D's camera trajectories also have the key intrinsic_matrix, with an extrinsic matrix for each pose.
    const std::string text = read_file(path);
    if (text.contains("\"intrinsic_matrix\"") && !text.contains("\"extrinsic\"")) return path;
  }
  return {};
}

}  // namespace rayknit::io
