#pragma once

#include <string>
#include <string_view>

#include "rayknit/io/file.h"

namespace rayknit::pipeline {

/// The names that COLMAP's commands let the user change.
struct WorkspaceNames {
  /// Whether the filtered maps are named photometric, and not geometric.
  bool is_photometric = false;
  /// If set, the cloud's path, which need not be in the workspace.
  Path cloud = {};
};

/// The paths of a COLMAP dense workspace with rayknit's additions. With an empty directory, they are relative names.
class Workspace {
 public:
  /// If `fallback_directory` is set, a file that `directory` lacks is looked up there.
  explicit Workspace(Path directory, WorkspaceNames names = {}, Path fallback_directory = {})
      : directory_(std::move(directory)),
        names_(std::move(names)),
        fallback_directory_(std::move(fallback_directory)) {}

  [[nodiscard]] const Path& get_directory() const { return directory_; }
  [[nodiscard]] Path get_image_directory() const { return resolve("images"); }
  [[nodiscard]] Path get_model_directory() const { return resolve("sparse"); }
  [[nodiscard]] Path get_stereo_directory() const { return resolve("stereo"); }
  [[nodiscard]] Path get_match_list_path() const { return resolve("stereo/patch-match.cfg"); }
  [[nodiscard]] Path get_fusion_list_path() const { return resolve("stereo/fusion.cfg"); }
  /// `kind` is depth, normal or confidence.
  [[nodiscard]] Path get_map_path(std::string_view kind, const std::string& image_name) const;
  [[nodiscard]] Path get_unfiltered_map_path(std::string_view kind, const std::string& image_name) const;
  [[nodiscard]] Path get_gipuma_map_directory(const std::string& image_name) const;
  [[nodiscard]] Path get_cloud_path() const { return names_.cloud.empty() ? resolve("fused.ply") : names_.cloud; }
  [[nodiscard]] Path get_visibility_path() const { return get_cloud_path() += ".vis"; }
  [[nodiscard]] Path get_mesh_path() const { return resolve("mesh.ply"); }
  [[nodiscard]] Path get_textured_mesh_path() const { return resolve("textured.glb"); }
  /// Has the numbered models of the original photos, if rayknit estimated their poses.
  [[nodiscard]] Path get_distorted_model_directory() const { return resolve("distorted/sparse"); }
  [[nodiscard]] Path get_trajectory_path() const { return resolve("trajectory.txt"); }
  [[nodiscard]] Path get_segment_directory() const { return resolve("segments"); }
  [[nodiscard]] Path get_segment_path(std::size_t segment_index) const;
  [[nodiscard]] Path get_keyframe_directory() const { return resolve("keyframes"); }
  [[nodiscard]] Path get_keyframe_map_path(std::size_t frame_index) const;
  [[nodiscard]] Path get_keyframe_cloud_path() const { return resolve("keyframes.ply"); }
  /// `name` is a result of export_name().
  [[nodiscard]] Path get_export_path(const Path& name) const { return resolve(name); }
  [[nodiscard]] Path get_report_path() const { return resolve("report.json"); }
  [[nodiscard]] Path get_page_path() const { return resolve("report.html"); }

 private:
  [[nodiscard]] Path resolve(const Path& name) const;

  Path directory_;
  WorkspaceNames names_;
  Path fallback_directory_;
};

}  // namespace rayknit::pipeline
