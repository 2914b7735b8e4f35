// Record3D's .r3d is a ZIP archive of `metadata` and rgbd/N.{jpg,depth,conf}. Its "EXR + JPG" export has metadata.json,
// rgb/N.jpg and depth/N.exr. Depths are in meters, and N indexes the arrays of the metadata.

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "rayknit/io/dataset/json_fields.h"
#include "rayknit/io/dataset/phone_layouts.h"
#include "rayknit/io/file/file_error.h"

namespace rayknit::io {
namespace {

/// The arrays are empty if the metadata lacks them.
struct Record3dMetadata {
  Pinhole camera;
  Vec2<int> depth_size{0, 0};
  double fps = 0;
  /// qx, qy, qz, qw, x, y, z.
  std::vector<std::array<double, 7>> poses;
  std::vector<double> times;
  /// fx, fy, cx, cy.
  std::vector<std::array<double, 4>> intrinsics;
};

Record3dMetadata read_record3d_metadata(const FileTree& files, const Path& path) {
  const JsonFields json(path, files.read_bytes(path));
  // The matrix is in column-major order, and refers to the color image.
  const auto matrix = json.get_value<std::array<double, 9>>("K");
  Record3dMetadata metadata;
  metadata.camera = {json.get_image_side("w"), json.get_image_side("h"), matrix[0], matrix[4], matrix[6], matrix[7]};
  if (json.contains("dw")) metadata.depth_size = {json.get_image_side("dw"), json.get_image_side("dh")};
  metadata.fps = json.get_value_or<double>("fps", default_fps);
  if (!(metadata.fps > 0)) throw_file_error(path, fmt::format("fps is {}, and must be positive", metadata.fps));
  metadata.poses = json.get_value_or("poses", metadata.poses);
  metadata.times = json.get_value_or("frameTimestamps", metadata.times);
  metadata.intrinsics = json.get_value_or("perFrameIntrinsicCoeffs", metadata.intrinsics);
  return metadata;
}

void add_record3d_metadata(const Path& path, const Record3dMetadata& metadata, std::size_t number,
                           RecordedFrame& frame) {
  const auto has_entry = [&](const auto& array, std::string_view key) {
    if (array.empty() || number < array.size()) return !array.empty();
    throw_file_error(path, fmt::format("{} has {} entries, but there is a frame {}; export the recording again", key,
                                       array.size(), number));
  };
  frame.time = has_entry(metadata.times, "frameTimestamps") ? metadata.times[number]
                                                            : static_cast<double>(number) / metadata.fps;
  frame.camera = metadata.camera;
  if (has_entry(metadata.intrinsics, "perFrameIntrinsicCoeffs")) {
    const auto [fx, fy, cx, cy] = metadata.intrinsics[number];
    frame.camera = {metadata.camera.width, metadata.camera.height, fx, fy, cx, cy};
  }
  require_plausible_phone_camera(path, *frame.camera);
  if (!has_entry(metadata.poses, "poses")) return;
  const std::array<double, 7>& pose = metadata.poses[number];
  const std::optional<Rotation> rotation = convert_xyzw_to_rotation(std::span(pose).first<4>());
  if (!rotation) throw_file_error(path, fmt::format("poses[{}] does not start with a unit quaternion", number));
  frame.world_from_camera = convert_arkit_pose({*rotation, {pose[4], pose[5], pose[6]}});
}

}  // namespace

RgbdListing read_record3d(const Threads& /*threads*/, const std::shared_ptr<const FileTree>& files, const Path& root) {
  const Path metadata_path = root / (files->contains(root / "metadata.json") ? "metadata.json" : "metadata");
  Record3dMetadata metadata = read_record3d_metadata(*files, metadata_path);
  // A constant pose is a placeholder: the front camera is not tracked.
  if (metadata.poses.size() > 1 &&
      std::ranges::count(metadata.poses, metadata.poses.front()) == std::ssize(metadata.poses))
    metadata.poses.clear();

  const bool is_native = files->contains(root / "rgbd");
  const auto depth_paths =
      index_numbered_files(*files, root / (is_native ? "rgbd" : "depth"), is_native ? ".depth" : ".exr");
  const auto color_paths = index_numbered_files(*files, root / (is_native ? "rgbd" : "rgb"), ".jpg");
  const auto confidence_paths = index_numbered_files(*files, root / "rgbd", ".conf");
  RgbdListing listing{.layout = "Record3D",
                      .units_per_metre = 1,
                      .metadata_files = {metadata_path},
                      .phone_capture = PhoneCapture{.files = files, .raw_map_size = metadata.depth_size}};
  for (const auto& [number, depth_path] : depth_paths) {
    RecordedFrame frame{.depth = depth_path,
                        .colour = find_numbered_file(color_paths, number),
                        .confidence = find_numbered_file(confidence_paths, number)};
    add_record3d_metadata(metadata_path, metadata, number, frame);
    if (!listing.frames.empty() && frame.time <= listing.frames.back().time)
      throw_file_error(metadata_path, fmt::format("frameTimestamps[{}] is {}, and must increase", number, frame.time));
    listing.frames.push_back(std::move(frame));
  }
  if (!depth_paths.empty() && depth_paths.size() < metadata.poses.size()) {
    listing.warnings.push_back(fmt::format("{} has {} poses, but there are only {} depth images",
                                           metadata_path.string(), metadata.poses.size(), depth_paths.size()));
  }
  return listing;
}

}  // namespace rayknit::io
