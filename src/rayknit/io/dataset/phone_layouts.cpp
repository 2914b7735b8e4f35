#include "rayknit/io/dataset/phone_layouts.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "rayknit/core/statistics.h"
#include "rayknit/io/file/file_error.h"

namespace rayknit::io {
namespace {

using PhoneLayoutReader = RgbdListing (*)(const Threads&, const std::shared_ptr<const FileTree>&, const Path&);

PhoneLayoutReader detect_phone_layout(const FileTree& files, const Path& root) {
  const auto has = [&](const char* name) { return files.contains(root / name); };
  if (has("odometry.csv") && (has("rgb.mp4") || (has("camera_matrix.csv") && has("depth")))) return read_stray_scanner;
  if ((has("metadata") || has("metadata.json")) &&
      (has("rgbd") || (has("depth") && !index_numbered_files(files, root / "depth", ".exr").empty())))
    return read_record3d;
  if (has("keyframes/cameras") || has("keyframes/corrected_cameras") ||
      (has("cameras") && has("depth") && has("confidence")))
    return read_polycam;
  return nullptr;
}

/// Autofocus changes the intrinsics by a few percent from frame to frame.
Pinhole compute_median_camera(std::span<const RecordedFrame> frames) {
  Pinhole median = *frames.front().camera;
  for (double Pinhole::* parameter : {&Pinhole::fx, &Pinhole::fy, &Pinhole::cx, &Pinhole::cy}) {
    std::vector<double> values;
    for (const RecordedFrame& frame : frames)
      values.push_back(frame.camera->resized(median.width, median.height).*parameter);
    median.*parameter = compute_median(values);
  }
  return median;
}

}  // namespace

bool is_archive_file(const Path& path) {
  const std::string extension = to_lower_case(path.extension().string());
  std::error_code ignored_error;
  return (extension == ".r3d" || extension == ".zip") && is_regular_file(path, ignored_error);
}

bool is_phone_recording(const Path& path) {
  std::error_code ignored_error;
  return is_directory(path, ignored_error) ? detect_phone_layout(FileTree(path), path) != nullptr
                                           : is_archive_file(path);
}

bool is_phone_recording_without_depth(const Path& path) {
  std::error_code ignored_error;
  if (!is_directory(path, ignored_error)) return false;
  const FileTree files(path);
  return detect_phone_layout(files, path) == read_stray_scanner && files.list_files(path / "depth").empty();
}

RgbdListing read_phone_recording(const Threads& threads, const DatasetDirectory& directory) {
  const auto files = std::make_shared<const FileTree>(directory.get_path());
  std::vector<Path> roots = files->list_root_candidates();
  std::erase_if(roots, [&](const Path& root) {
    // Polycam's keyframes/ is also recognized without its parent.
    return detect_phone_layout(*files, root) == nullptr ||
           (root != files->get_path() && root.filename() == "keyframes");
  });
  if (roots.empty()) {
    throw_file_error(files->get_path(),
                     "the archive has no recording of Record3D, Polycam or Stray Scanner; extract it, and pass the "
                     "directory");
  }
  if (roots.size() > 1) {
    throw_file_error(files->get_path(),
                     fmt::format("the archive has {} recordings, such as {}; extract it, and pass one", roots.size(),
                                 roots.front().filename().string()));
  }
  RgbdListing listing = detect_phone_layout(*files, roots.front())(threads, files, roots.front());
  if (listing.frames.empty())
    throw_file_error(roots.front(), fmt::format("the {} recording has no frames; export it again", listing.layout));
  listing.phone_capture->camera = compute_median_camera(listing.frames);
  return listing;
}

std::map<std::uint64_t, Path> index_numbered_files(const FileTree& files, const Path& directory,
                                                   std::string_view extension) {
  std::map<std::uint64_t, Path> paths;
  for (Path& path : files.list_files(directory)) {
    const std::string name = to_lower_case(path.filename().string());
    std::uint64_t number = 0;
    const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), number);
    if (error != std::errc() || *end != '.' || !name.ends_with(extension)) continue;
    // Polycam's N.png is preferred to its processed variants, such as N.Clean.png.
    if (end == extension || !paths.contains(number)) paths[number] = std::move(path);
  }
  return paths;
}

Path find_numbered_file(const std::map<std::uint64_t, Path>& paths, std::uint64_t number) {
  const auto entry = paths.find(number);
  return entry == paths.end() ? Path() : entry->second;
}

std::optional<Rotation> convert_xyzw_to_rotation(std::span<const double, 4> xyzw) {
  const Vec3d axis{xyzw[0], xyzw[1], xyzw[2]};
  const double length = std::hypot(xyzw[3], norm(axis));
  if (std::abs(length - 1) < 0.02) return Rotation{xyzw[3] / length, (1 / length) * axis};
  return std::nullopt;
}

Pose convert_arkit_pose(const Pose& world_from_arkit_camera) {
  return {world_from_arkit_camera.rotation * Rotation{0, {1, 0, 0}}, world_from_arkit_camera.translation};
}

void require_plausible_phone_camera(const Path& path, const Pinhole& camera) {
  if (std::min(camera.width, camera.height) < 1 || std::max(camera.width, camera.height) > max_image_side) {
    throw_file_error(path, fmt::format("the image size is {} x {}, and must be from 1 to {}", camera.width,
                                       camera.height, max_image_side));
  }
  if (!(camera.fy > 0) || !std::isfinite(camera.fx + camera.fy + camera.cx + camera.cy)) {
    throw_file_error(path, fmt::format("fx fy cx cy are {:g} {:g} {:g} {:g}, and must be positive and finite",
                                       camera.fx, camera.fy, camera.cx, camera.cy));
  }
  if (const std::string mismatch = misfit(camera, camera.width, camera.height); !mismatch.empty())
    throw_file_error(path, fmt::format("the calibration {}; use the files as the application exported them", mismatch));
}

}  // namespace rayknit::io
