#pragma once

// The stages, in the order in which they can follow each other. Each is implemented in the file of its name.

#include "rayknit/core/error.h"
#include "rayknit/pipeline/input/input.h"
#include "rayknit/pipeline/stage.h"
#include "rayknit/synthetic/scene.h"

namespace rayknit::pipeline {

/// Whether video tracking ends with the trajectory, or replaces the input by the posed keyframes for stereo.
enum class VideoResult { trajectory, posed_images };
std::shared_ptr<Stage> make_video_tracking_stage(VideoResult result);

/// Estimates the poses of an RGB-D recording, and fuses its frames.
std::shared_ptr<Stage> make_rgbd_tracking_stage();

/// Meshes the volume of RGB-D tracking, or else fuses the recording's frames at their given poses first.
std::shared_ptr<Stage> make_rgbd_mesh_stage();

/// The video tracking stage throws this if too few frames have a pose, and structure from motion may do better.
struct TrackingFailure : InputError {
  TrackingFailure(const std::string& message, std::size_t video_frame_count)
      : InputError(message), frame_count(video_frame_count) {}

  std::size_t frame_count;
};

/// Replaces a video that has `frame_count` frames by those, as photos without poses.
std::shared_ptr<Stage> make_video_frames_stage(std::size_t frame_count);

/// Whether the models of structure from motion are the result, in sparse/, or go into distorted/sparse/. The stage
/// writes all but the first, and replaces the input by the posed photos of that.
enum class SfmResult { models, posed_images };
std::shared_ptr<Stage> make_sfm_stage(SfmResult result);

/// Refines the cameras and the sparse points of posed images.
std::shared_ptr<Stage> make_adjust_stage(AdjustModelOptions options);

/// Applies GPS positions, control points and known distances to the model that the previous stages give `input`, which
/// is photos or a video. Returns null if there is nothing to apply. It reads the measurements at once, and throws
/// InputError if they are invalid, or if they cannot give the maps that `options` asks for.
std::shared_ptr<Stage> make_georeference_stage(const Threads& threads, const Input& input,
                                               const ReconstructOptions& options);

/// Writes the model of the posed images, as previous stages have estimated it, to distorted/sparse/0 or sparse/0.
std::shared_ptr<Stage> make_distorted_model_stage(SfmResult result = SfmResult::posed_images);

/// Writes a workspace without maps, whose patch-match.cfg asks for `source_count` sources.
std::shared_ptr<Stage> make_undistort_stage(int source_count);

/// Whether stereo writes a whole workspace, or adds maps to the one that is its input.
enum class StereoOutput { workspace, maps };
std::shared_ptr<Stage> make_stereo_stage(StereoOutput output);

/// Uploads the filtered maps of the workspace in `directory`, which is the input.
std::shared_ptr<Stage> make_read_maps_stage(Path directory);

std::shared_ptr<Stage> make_fuse_stage();

std::shared_ptr<Stage> make_mesh_stage();

/// Returns the declaration of a stage that writes mesh.ply, which makes the exports of the previous mesh stale.
StageDeclaration declare_mesh_stage(const StageRunner& runner, OptionGroup option_group);

/// Follows the stage that reads the maps of the workspace in `directory`. It replaces the input by the original
/// photos, if open_original_photos() finds them.
std::shared_ptr<Stage> make_original_photos_stage(Path directory, Path source_path);

/// Writes textured.glb from the mesh in `mesh_path`, or if that is empty from the mesh of this run.
std::shared_ptr<Stage> make_texture_stage(Path mesh_path = {});

/// Writes the formats in ReconstructOptions::to.
std::shared_ptr<Stage> make_export_stage();

/// Scores the maps against the true depth of `scene`, which was rendered with `options`.
std::shared_ptr<Stage> make_score_stage(SyntheticScene scene, SyntheticOptions options);

}  // namespace rayknit::pipeline
