#include "rayknit/pipeline/input/texture_source.h"

#include <fmt/format.h>

#include <algorithm>

#include "rayknit/io/file/file_error.h"
#include "rayknit/io/trajectory.h"
#include "rayknit/pipeline/workspace/workspace.h"

namespace rayknit::pipeline {

TextureSource find_texture_source(const Path& directory, const TextureOptions& options) {
  if (!is_directory(directory)) {
    io::throw_file_error(directory, fmt::format("{}; expected the output directory of rayknit reconstruct or mesh",
                                                exists(directory) ? "it is a file" : "no such directory"));
  }
  const Workspace workspace(directory);
  TextureSource source{.mesh_path = options.mesh.empty() ? workspace.get_mesh_path() : options.mesh,
                       .input_path = directory};
  if (!exists(source.mesh_path))
    io::throw_file_error(source.mesh_path, "there is no mesh; run rayknit reconstruct or mesh first, or set `mesh`");
  source.recording.calibration = options.calibration;
  if (is_directory(workspace.get_stereo_directory())) return source;

  const Report report = read_report(workspace.get_report_path()).value_or(Report{});
  const InputReport input = report.input.value_or(InputReport{});
  if (!options.source.empty()) {
    source.input_path = options.source;
  } else if (!input.path.empty() && exists(Path(input.path))) {
    source.input_path = input.path;
  } else if (!is_recording(directory)) {
    io::throw_file_error(
        directory,
        fmt::format("it has no depth maps, and {}; set `source` to the RGB-D recording or the workspace that "
                    "the mesh was computed from",
                    input.path.empty() ? "its report names no input"
                                       : fmt::format("its input {} no longer exists", input.path)));
  }
  if (options.calibration.empty()) source.recording.calibration = input.calibration;
  if (report.recording) source.recording.units_per_metre = report.recording->units_per_metre;
  if (report.track && !input.uses_given_poses) source.trajectory_path = workspace.get_trajectory_path();
  return source;
}

void assign_frame_poses(const Threads& threads, const TextureSource& source, Recording& recording) {
  if (!source.trajectory_path.empty()) {
    // The trajectory has the exact times of the tracked frames. Interpolation would give a pose to lost ones.
    const std::vector<TimedPose> poses = read_trajectory(threads, source.trajectory_path);
    for (RecordedFrame& frame : recording.frames) {
      const auto pose = std::ranges::lower_bound(poses, frame.time, {}, &TimedPose::time);
      frame.world_from_camera.reset();
      if (pose != poses.end() && pose->time == frame.time) frame.world_from_camera = pose->world_from_camera;
    }
  }
  if (std::ranges::all_of(recording.frames, &Path::empty, &RecordedFrame::colour))
    io::throw_file_error(source.input_path, "the recording has no color images to texture the mesh from");
  if (std::ranges::none_of(recording.frames, [](const auto& frame) { return frame.world_from_camera.has_value(); })) {
    io::throw_file_error(
        source.input_path,
        "none of its frames has a pose; set `source` to the recording that the mesh was computed from");
  }
}

}  // namespace rayknit::pipeline
