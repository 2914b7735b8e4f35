#include "rayknit/io/dataset/rgbd_poses.h"

#include <fmt/format.h>

#include <algorithm>

#include "rayknit/core/error.h"
#include "rayknit/io/file/field_reader.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/file/parallel_read.h"
#include "rayknit/io/pose_matrices.h"
#include "rayknit/io/trajectory.h"

namespace rayknit::io {
namespace {

bool has_any_pose(const RgbdListing& listing) {
  return std::ranges::any_of(listing.frames, [](const auto& frame) { return frame.world_from_camera.has_value(); });
}

/// Reads TUM's trajectory format, Redwood's .log format or a sequence of matrices, depending on the first row.
void add_pose_list(const Threads& threads, const Path& path, RgbdListing& listing) {
  FieldReader reader(threads, path);
  const std::size_t field_count = reader.read_next_row() ? reader.size() : 0;
  if (field_count == 8) return add_trajectory(threads, path, listing);
  const auto poses =
      field_count == 4 || field_count == 16 ? read_pose_matrices(threads, path) : read_pose_log(threads, path);
  if (poses.size() != listing.frames.size()) {
    throw_file_error(path, fmt::format("the file has {} poses for {} depth images; provide one pose per image, or "
                                       "remove the file",
                                       poses.size(), listing.frames.size()));
  }
  for (std::size_t i = 0; i < poses.size(); ++i) listing.frames[i].world_from_camera = poses[i];
  listing.metadata_files.push_back(path);
}

}  // namespace

void add_pose_files(const Threads& threads, std::span<const Path> depth_images, std::span<const Path> pose_files,
                    RgbdListing& listing) {
  const std::vector<RecordedFrame> matches = pair_by_name(depth_images, pose_files);
  read_in_parallel(threads, listing.frames.size(), [&](std::size_t i) {
    if (const Path& path = matches.at(i).colour; !path.empty())
      listing.frames[i].world_from_camera = read_pose_matrix(threads, path);
  });
  listing.metadata_files.append_range(pose_files);
}

void add_trajectory(const Threads& threads, const Path& path, RgbdListing& listing) {
  if (path.empty() || listing.frames.empty() || has_any_pose(listing)) return;
  const std::vector<TimedPose> poses = read_trajectory(threads, path);
  listing.metadata_files.push_back(path);
  for (RecordedFrame& frame : listing.frames) frame.world_from_camera = pose_at(poses, frame.time);
  if (has_any_pose(listing)) return;
  listing.warnings.push_back(fmt::format("none of the {} poses in {} is near the frames' times, {} to {}", poses.size(),
                                         path.string(), listing.frames.front().time, listing.frames.back().time));
}

void add_ground_truth(const Threads& threads, const DatasetDirectory& directory, RgbdListing& listing) {
  add_trajectory(threads, directory.find({"groundtruth.txt"}), listing);
}

void add_first_pose_list(const Threads& threads, std::span<const Path> paths, RgbdListing& listing) {
  if (has_any_pose(listing)) return;
  for (const Path& path : paths) {
    try {
      add_pose_list(threads, path, listing);
    } catch (const InputError& error) {
      if (name_contains_any(path, {"-traj.txt"})) throw;
      if (name_contains_any(path, {"traj"}) && name_contains_any(path, {".log"})) throw;
      listing.warnings.push_back(fmt::format("no poses are read from {}", error.what()));
    }
    if (!has_any_pose(listing)) continue;
    if (paths.size() > 1) listing.warnings.push_back(fmt::format("the poses are read from {}", path.string()));
    return;
  }
}

std::vector<Path> list_pose_logs(const DatasetDirectory& directory) {
  std::vector<Path> paths = directory.list_matching("", {".log"});
  std::ranges::stable_partition(paths, [](const Path& path) { return name_contains_any(path, {"traj"}); });
  return paths;
}

std::vector<Path> list_pose_text_files(const DatasetDirectory& directory) {
  std::vector<Path> paths = directory.list_matching("", {".txt"});
  const bool has_outputs = has_output_marker(directory.get_path());
  std::erase_if(paths, [&](const Path& path) {
    return !name_contains_any(path, {"traj", "pose"}) || (has_outputs && path.filename() == "trajectory.txt");
  });
  const Path canonical_path = canonical(directory.get_path());
  const std::string name = to_lower_case(canonical_path.filename().string());
  const Path sibling = DatasetDirectory(canonical_path.parent_path())
                           .find({name + "-traj.txt", name.substr(0, name.find('-')) + "-traj.txt"});
  if (!sibling.empty()) paths.push_back(sibling);
  return paths;
}

}  // namespace rayknit::io
