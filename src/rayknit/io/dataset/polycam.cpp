// Polycam's raw data has a file for each keyframe in each subdirectory of keyframes/, named by its time in
// microseconds. images/ and cameras/ are ARKit's, and registered to depth/. corrected_cameras/ is globally optimized.

#include <fmt/format.h>

#include <ranges>

#include "rayknit/io/dataset/json_fields.h"
#include "rayknit/io/dataset/phone_layouts.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/file/parallel_read.h"
#include "rayknit/io/file/rotation_fields.h"

namespace rayknit::io {
namespace {

struct PolycamCamera {
  Pinhole intrinsics;
  Pose world_from_camera;
};

PolycamCamera read_polycam_camera(const FileTree& files, const Path& path) {
  const JsonFields json(path, files.read_bytes(path));
  const Pinhole intrinsics{json.get_image_side("width"), json.get_image_side("height"), json.get_value("fx"),
                           json.get_value("fy"),         json.get_value("cx"),          json.get_value("cy")};
  require_plausible_phone_camera(path, intrinsics);
  const auto get_column = [&](int column) {
    const auto get_element = [&](int row) { return json.get_value(fmt::format("t_{}{}", row, column)); };
    return Vec3d{get_element(0), get_element(1), get_element(2)};
  };
  const std::optional<Rotation> rotation = to_rotation({get_column(0), get_column(1), get_column(2)});
  if (!rotation) throw_file_error(path, "t_00 to t_22 are not a rotation matrix");
  return {intrinsics, convert_arkit_pose({*rotation, get_column(3)})};
}

}  // namespace

RgbdListing read_polycam(const Threads& threads, const std::shared_ptr<const FileTree>& files, const Path& root) {
  const Path keyframes = files->contains(root / "keyframes") ? root / "keyframes" : root;
  const auto index_files = [&](const char* name, std::string_view extension) {
    return index_numbered_files(*files, keyframes / name, extension);
  };
  const auto raw_cameras = index_files("cameras", ".json"),
             corrected_cameras = index_files("corrected_cameras", ".json");
  // The corrected images are a fallback, since they have black borders and are not registered to depth/ exactly.
  const auto raw_images = index_files("images", ".jpg"), corrected_images = index_files("corrected_images", ".jpg");
  const auto& color_paths = raw_images.empty() ? corrected_images : raw_images;
  const auto& intrinsics_paths = raw_cameras.empty() ? corrected_cameras : raw_cameras;
  const auto& pose_paths = corrected_cameras.empty() ? raw_cameras : corrected_cameras;
  const auto depth_paths = index_files("depth", ".png"), confidence_paths = index_files("confidence", ".png");

  RgbdListing listing{.layout = "Polycam", .phone_capture = PhoneCapture{.files = files, .has_only_keyframes = true}};
  if (corrected_cameras.empty())
    listing.warnings.emplace_back("there is no corrected_cameras/, so the poses are ARKit's, without loop closure");
  const std::vector<std::pair<std::uint64_t, Path>> frame_files(intrinsics_paths.begin(), intrinsics_paths.end());
  listing.frames.resize(frame_files.size());
  read_in_parallel(threads, frame_files.size(), [&](std::size_t i) {
    const auto& [time_us, camera_path] = frame_files[i];
    const PolycamCamera camera = read_polycam_camera(*files, camera_path);
    RecordedFrame& frame = listing.frames[i] = {.time = static_cast<double>(time_us) / 1e6,
                                                .depth = find_numbered_file(depth_paths, time_us),
                                                .colour = find_numbered_file(color_paths, time_us),
                                                .confidence = find_numbered_file(confidence_paths, time_us),
                                                .camera = camera.intrinsics};
    if (const Path pose_path = find_numbered_file(pose_paths, time_us); !pose_path.empty())
      frame.world_from_camera =
          (pose_path == camera_path ? camera : read_polycam_camera(*files, pose_path)).world_from_camera;
  });
  for (const auto* paths : {&raw_cameras, &corrected_cameras})
    listing.metadata_files.append_range(*paths | std::views::values);
  return listing;
}

}  // namespace rayknit::io
