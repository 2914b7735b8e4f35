#include "rayknit/io/dataset/ros_bag.h"

#include <fmt/format.h>

#include <fstream>

#include "rayknit/io/file/directory_listing.h"
#include "rayknit/io/file/file_error.h"

namespace rayknit::io {
namespace {

/// Returns the first bytes of a regular file, or an empty string.
std::string read_file_prefix(const Path& path) {
  std::error_code ignored_error;
  if (!is_regular_file(path, ignored_error)) return {};
  std::string prefix(256, '\0');
  prefix.resize(std::ifstream(path, std::ios::binary).readsome(prefix.data(), std::ssize(prefix)));
  return prefix;
}

/// Returns the kind of bag, or an empty string.
std::string_view identify_ros_bag(const Path& path) {
  if (read_file_prefix(path / "metadata.yaml").contains("rosbag2_bagfile_information")) return "a ROS 2 bag";
  const std::string prefix = read_file_prefix(path), name = to_lower_case(path.filename().string());
  if (prefix.starts_with("#ROSBAG")) return "a ROS 1 bag";
  if (prefix.starts_with("\x89MCAP")) return "a ROS bag in the MCAP format";
  if (prefix.empty()) return {};
  if (name.ends_with(".db3") || name.ends_with(".db3.zstd") || name.ends_with(".mcap.zstd")) return "a ROS 2 bag";
  return {};
}

}  // namespace

void reject_ros_bag(const Path& path) {
  const std::string_view kind = identify_ros_bag(path);
  if (kind.empty()) return;
  throw_file_error(
      path,
      fmt::format("it is {}, which is not supported. Extract its images, for example with the Python package "
                  "rosbags or with RealSense's rs-convert, as rgb/SECONDS.png and 16-bit depth/SECONDS.png, write "
                  "fx fy cx cy from its camera_info into calibration.txt, and pass that directory. "
                  "docs/recordings.md has a script",
                  kind));
}

void reject_nested_ros_bags(const Path& directory) {
  for (const Path& entry : DirectoryListing(directory).list_matching("", {""})) reject_ros_bag(entry);
}

}  // namespace rayknit::io
