#include "rayknit/pipeline/workspace/workspace.h"

#include <fmt/format.h>

namespace rayknit::pipeline {

Path Workspace::resolve(const Path& name) const {
  Path path = directory_ / name;
  return fallback_directory_.empty() || exists(path) ? path : fallback_directory_ / name;
}

Path Workspace::get_map_path(std::string_view kind, const std::string& image_name) const {
  if (names_.is_photometric) return get_unfiltered_map_path(kind, image_name);
  return resolve(fmt::format("stereo/{}_maps/{}.geometric.bin", kind, image_name));
}

Path Workspace::get_unfiltered_map_path(std::string_view kind, const std::string& image_name) const {
  return resolve(fmt::format("stereo/{}_maps/{}.photometric.bin", kind, image_name));
}

Path Workspace::get_gipuma_map_directory(const std::string& image_name) const {
  return resolve("stereo/dmb" / Path(image_name).replace_extension());
}

Path Workspace::get_segment_path(std::size_t segment_index) const {
  return get_segment_directory() / fmt::format("{}.trajectory.txt", segment_index);
}

Path Workspace::get_keyframe_map_path(std::size_t frame_index) const {
  return get_keyframe_directory() / fmt::format("{:06}.depth.bin", frame_index);
}

}  // namespace rayknit::pipeline
