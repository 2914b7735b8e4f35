#include "rayknit/io/dataset/rgbd_layouts.h"

#include <fmt/format.h>

#include <algorithm>

#include "rayknit/core/error.h"
#include "rayknit/io/dataset/phone_layouts.h"
#include "rayknit/io/dataset/rgbd_calibrations.h"
#include "rayknit/io/dataset/rgbd_poses.h"
#include "rayknit/io/pose_matrices.h"
#include "rayknit/io/timed_files.h"

namespace rayknit::io {
namespace {

std::vector<Path> list_rgbd_images(const DatasetDirectory& directory, std::string_view prefix = "") {
  return directory.list_matching(prefix, {".png", ".jpg", ".jpeg"});
}

/// Returns the lowercase NAME if `directory` has exactly one NAME-traj.txt, as Redwood's indoor dataset has beside its
/// directories NAME-color and NAME-depth-clean or NAME-depth-simulated. Otherwise returns an empty string.
std::string find_redwood_scene_name(const DatasetDirectory& directory) {
  constexpr std::string_view suffix = "-traj.txt";
  const std::vector<Path> paths = directory.list_matching("", {suffix});
  if (paths.size() != 1) return {};
  const std::string name = to_lower_case(paths.front().filename().string());
  return name.substr(0, name.size() - suffix.size());
}

Path find_depth_directory(const DatasetDirectory& directory) {
  const std::string scene = find_redwood_scene_name(directory);
  return directory.find({"depth", scene + "-depth-clean", scene + "-depth-simulated"});
}

std::vector<Path> list_depth_images(const DatasetDirectory& directory) {
  return list_rgbd_images(DatasetDirectory(find_depth_directory(directory)));
}

std::vector<Path> list_color_images(const DatasetDirectory& directory) {
  return list_rgbd_images(
      directory.open_subdirectory({"color", "colour", "rgb", "image", find_redwood_scene_name(directory) + "-color"}));
}

Path find_association_list(const DatasetDirectory& directory) {
  return directory.find({"associations.txt", "association.txt", "associated.txt", "associate.txt"});
}

/// Takes the timestamps from TUM's lists if they exist, and otherwise from the images' names.
void add_timestamped_frames(const Threads& threads, const DatasetDirectory& directory, RgbdListing& listing) {
  const Path depth_list = directory.find({"depth.txt"}), color_list = directory.find({"rgb.txt"});
  const auto read_list = [&](const Path& path) {
    listing.metadata_files.push_back(path);
    return read_timed_files(threads, path);
  };
  if (const Path path = find_association_list(directory); !path.empty() && (depth_list.empty() || color_list.empty())) {
    listing.frames = read_associations(threads, path);
    listing.metadata_files.push_back(path);
    return;
  }
  auto depth_files = depth_list.empty() ? timed_by_name(list_depth_images(directory)) : read_list(depth_list);
  auto color_files = color_list.empty() ? timed_by_name(list_color_images(directory)) : read_list(color_list);
  listing.frames = associate(std::move(depth_files), std::move(color_files));
}

void add_icl_nuim_metadata(const Threads& threads, const DatasetDirectory& directory, RgbdListing& listing) {
  listing.layout = "ICL-NUIM";
  listing.units_per_metre = 5000;
  listing.calibration_file = find_calibration_file(directory);
  add_calibration_files_by_name(directory, listing);
  listing.published_calibration = make_vga_calibration(481.2, -480, 319.5, 239.5);
  for (const Path& path : directory.list_matching("", {".gt.freiburg"})) add_trajectory(threads, path, listing);
  add_ground_truth(threads, directory, listing);
}

RgbdListing read_icl_nuim(const Threads& threads, const DatasetDirectory& directory) {
  RgbdListing listing;
  if (const Path path = find_association_list(directory); !path.empty()) {
    listing.frames = read_associations(threads, path);
    listing.metadata_files.push_back(path);
  } else {
    listing.frames = pair_by_frame_number(list_depth_images(directory), list_color_images(directory));
    // The dataset's lists and poses use the frame number as the timestamp.
    for (RecordedFrame& frame : listing.frames) frame.time = static_cast<double>(get_frame_number(frame));
  }
  add_icl_nuim_metadata(threads, directory, listing);
  return listing;
}

RgbdListing read_tum_rgbd(const Threads& threads, const DatasetDirectory& directory) {
  RgbdListing listing{
      .layout = "TUM RGB-D", .units_per_metre = 5000, .calibration_file = find_calibration_file(directory)};
  add_timestamped_frames(threads, directory, listing);
  // ICL-NUIM without its pose file differs from TUM only in having frame numbers as timestamps.
  const auto is_time_a_frame_number = [](const RecordedFrame& frame) {
    return frame.depth.stem() == fmt::format("{}", frame.time) && frame.time == std::floor(frame.time);
  };
  if (!directory.contains_any({"depth.txt", "groundtruth.txt"}) &&
      std::ranges::all_of(listing.frames, is_time_a_frame_number)) {
    add_icl_nuim_metadata(threads, directory, listing);
    return listing;
  }
  add_calibration_files_by_name(directory, listing);
  listing.published_calibration = find_freiburg_calibration(directory);
  add_ground_truth(threads, directory, listing);
  return listing;
}

RgbdListing read_seven_scenes(const Threads& threads, const DatasetDirectory& directory) {
  const std::vector<Path> depth_images = directory.list_matching("", {".depth.png"});
  RgbdListing listing{
      .layout = "7-Scenes",
      .frames = pair_by_name(depth_images, directory.list_matching("", {".color.png", ".color.jpg", ".color.jpeg"})),
      .calibration_file = find_local_or_shared_calibration(directory, "camera-intrinsics.txt"),
      .published_calibration = make_vga_calibration(585, 585, 320, 240),
      .published_color_calibration = make_vga_calibration(530, 530, 320, 240)};
  add_calibration_files_by_name(directory, listing);
  // Other sensors reuse this layout, with colour that is registered to depth.
  try {
    if (!listing.calibration_file.empty() &&
        !is_published_sensor(listing, read_calibration(threads, listing.calibration_file).camera)) {
      listing.published_color_calibration.reset();
    }
  } catch (const InputError&) {
    // The caller reads the file again and reports the error, unless the `calibration` option replaces the file.
    listing.published_color_calibration.reset();
  }
  add_pose_files(threads, depth_images, directory.list_matching("", {".pose.txt"}), listing);
  add_ground_truth(threads, directory, listing);
  return listing;
}

/// ScanNet's exporter writes intrinsic/intrinsic_depth.txt, and its benchmark frames have intrinsics_depth.txt.
RgbdListing read_scannet(const Threads& threads, const DatasetDirectory& directory) {
  const DatasetDirectory subdirectory = directory.open_subdirectory({"intrinsic", "intrinsics"});
  const auto find_intrinsics = [&](DatasetDirectory::Names names) {
    return subdirectory.contains_any(names) ? subdirectory.find(names) : directory.find(names);
  };
  const std::vector<Path> depth_images = list_depth_images(directory);
  RgbdListing listing{.layout = "ScanNet",
                      .frames = pair_by_name(depth_images, list_color_images(directory)),
                      .calibration_file = find_intrinsics({"intrinsic_depth.txt", "intrinsics_depth.txt"}),
                      .color_calibration_file = find_intrinsics({"intrinsic_color.txt", "intrinsics_color.txt"})};
  if (listing.calibration_file.empty()) listing.calibration_file = find_calibration_file(directory);
  add_calibration_files_by_name(subdirectory, listing);
  add_calibration_files_by_name(directory, listing);
  add_pose_files(threads, depth_images, directory.open_subdirectory({"pose"}).list_matching("", {".txt"}), listing);
  add_ground_truth(threads, directory, listing);
  return listing;
}

RgbdListing read_replica(const Threads& threads, const DatasetDirectory& directory) {
  const DatasetDirectory results = directory.open_subdirectory({"results"});
  RgbdListing listing{
      .layout = "Replica",
      .units_per_metre = 6553.5,
      .frames = pair_by_frame_number(list_rgbd_images(results, "depth"), list_rgbd_images(results, "frame")),
      .calibration_file = find_local_or_shared_calibration(directory, "cam_params.json"),
      .published_calibration = Calibration::from_integer_centres(1200, 680, 600, 600, 599.5, 339.5)};
  add_calibration_files_by_name(directory, listing);
  if (const Path path = directory.find({"traj.txt"}); !path.empty()) {
    const auto poses = read_pose_matrices(threads, path);
    for (RecordedFrame& frame : listing.frames) {
      if (get_frame_number(frame) < poses.size()) frame.world_from_camera = poses[get_frame_number(frame)];
    }
    listing.metadata_files.push_back(path);
  }
  add_ground_truth(threads, directory, listing);
  return listing;
}

RgbdListing read_redwood(const Threads& threads, const DatasetDirectory& directory) {
  const std::vector<Path> depth_images = list_depth_images(directory);
  // TUM's images are named SECONDS.FRACTION.
  const auto has_tum_name = [](const Path& path) {
    const std::string stem = path.stem().string();
    return stem.contains('.') && stem.find_first_not_of("0123456789.") == std::string::npos;
  };
  if (!timed_by_name(depth_images).empty() && std::ranges::all_of(depth_images, has_tum_name))
    return read_tum_rgbd(threads, directory);
  const std::vector<Path> color_images = list_color_images(directory);
  RgbdListing listing{.layout = "Redwood/Open3D",
                      .frames = pair_by_name(depth_images, color_images),
                      .calibration_file = find_calibration_file(directory),
                      .published_calibration = make_vga_calibration(525, 525, 319.5, 239.5)};
  if (listing.frames.empty()) return listing;
  pair_renumbered_streams(depth_images, color_images, listing.frames);
  if (listing.calibration_file.empty()) listing.calibration_file = find_open3d_calibration(directory);
  add_calibration_files_by_name(directory, listing);
  add_first_pose_list(threads, list_pose_logs(directory), listing);
  add_ground_truth(threads, directory, listing);
  add_first_pose_list(threads, list_pose_text_files(directory), listing);
  return listing;
}

}  // namespace

RgbdLayoutReader detect_rgbd_layout(const DatasetDirectory& directory) {
  if (is_phone_recording(directory.get_path())) return read_phone_recording;
  if (!directory.list_matching("", {".depth.png"}).empty()) return read_seven_scenes;
  if (!directory.list_matching("", {".gt.freiburg"}).empty()) return read_icl_nuim;
  if (directory.contains_any({"depth.txt"}) || !find_association_list(directory).empty()) return read_tum_rgbd;
  if (!list_rgbd_images(directory.open_subdirectory({"results"}), "depth").empty()) return read_replica;
  if (find_depth_directory(directory).empty()) return nullptr;
  return directory.contains_any({"intrinsic", "intrinsics", "intrinsic_depth.txt", "intrinsics_depth.txt", "pose"})
             ? read_scannet
             : read_redwood;
}

Path find_nested_recording(const DatasetDirectory& directory) {
  for (const Path& entry : directory.list_matching("", {""})) {
    if (!name_contains_any(entry, {".zip"}) && is_recording(entry)) return entry;
  }
  return {};
}

}  // namespace rayknit::io
