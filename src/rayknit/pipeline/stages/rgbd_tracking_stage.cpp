#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "rayknit/core/error.h"
#include "rayknit/io/trajectory.h"
#include "rayknit/pipeline/stages/rgbd_frames.h"
#include "rayknit/pipeline/stages/stages.h"
#include "rayknit/track/rgbd/fusion_volume.h"
#include "rayknit/track/rgbd/pose_tracker.h"

namespace rayknit::pipeline {
namespace {

/// Returns the seconds that tracking took, and the number of frames with an unconstrained direction.
TrackReport track_recording(const StageRunner& runner, rgbd::PoseTracker& tracker) {
  const Context& context = runner.get_context();
  const auto& recording = std::get<Recording>(runner.get_data().input);
  std::vector<std::size_t> frame_indices(recording.frames.size());
  std::ranges::iota(frame_indices, 0);
  std::vector<bool> is_weak;
  rgbd::FusionVolume volume(context, recording.sensor, runner.get_options().surface.tracker);
  TrackReport result{.frames = frame_indices.size()};
  result.seconds =
      process_rgbd_frames(context, recording, frame_indices, "track", [&](std::size_t, const RgbdFrame& frame) {
        // An unsuitable voxel size is rejected before the long work.
        if (tracker.get_graph().keyframes.empty()) volume.validate_frame(frame);
        is_weak.push_back(tracker.track(frame).weak_directions > 0);
      });
  const Timer timer;
  tracker.finish();
  result.seconds += timer.get_elapsed_seconds();
  result.quality = tracker.get_graph().compute_quality();
  for (const std::size_t i : frame_indices) {
    if (!tracker.get_graph().is_in_world(i)) {
      result.lost_frames.push_back(i);
    } else if (is_weak[i]) {
      ++result.weak_frames;
    }
  }
  return result;
}

/// Returns the transform that gives the first tracked frame that has a pose in the recording that pose.
Pose compute_recording_from_tracked(const Recording& recording, std::span<const std::optional<Pose>> poses) {
  for (std::size_t i = 0; i < poses.size(); ++i) {
    if (poses[i] && recording.frames[i].world_from_camera)
      return *recording.frames[i].world_from_camera * poses[i]->inverse();
  }
  return {};
}

/// Replaces the poses of the recording's frames by the tracked ones, and returns those.
std::vector<TimedPose> store_tracked_poses(const rgbd::KeyframeGraph& graph, StageData& data) {
  auto& recording = std::get<Recording>(data.input);
  const std::vector<std::optional<Pose>> poses = graph.compute_world_poses();
  const Pose recording_from_tracked = compute_recording_from_tracked(recording, poses);
  std::vector<TimedPose> trajectory;
  data.frame_corrections.assign(poses.size(), {});
  for (std::size_t i = 0; i < poses.size(); ++i) {
    RecordedFrame& frame = recording.frames[i];
    frame.world_from_camera = poses[i].transform([&](const Pose& pose) { return recording_from_tracked * pose; });
    if (!poses[i]) continue;
    trajectory.push_back({frame.time, *frame.world_from_camera});
    data.frame_corrections[i] = graph.compute_correction(i);
  }
  return trajectory;
}

class RgbdTrackingStage final : public Stage {
 public:
  [[nodiscard]] StageDeclaration declare(const StageRunner& runner) const override {
    return {.name = "track",
            .option_groups = {OptionGroup::rgbd_tracking},
            .outputs = {runner.get_output_names().get_trajectory_path()}};
  }

  void run(StageRunner& runner) override {
    const auto& recording = std::get<Recording>(runner.get_data().input);
    const double max_depth_m = runner.get_options().surface.tracker.max_depth_m;
    report_recording(runner);
    rgbd::PoseTracker tracker(runner.get_context(), recording.sensor, max_depth_m);
    TrackReport result = track_recording(runner, tracker);
    const std::vector<TimedPose> poses = store_tracked_poses(tracker.get_graph(), runner.get_data());
    if (poses.size() < min<std::size_t>(result.frames, 2)) {
      throw InputError(fmt::format(
          "none of the {} frames could be aligned to another: check their order, `calibration` and `max_depth_m`",
          result.frames));
    }

    Report& report = runner.get_data().report;
    if (!result.lost_frames.empty()) {
      report.warnings.push_back(fmt::format("{} frames were lost, and have no pose; the first is {}",
                                            result.lost_frames.size(),
                                            recording.frames[result.lost_frames.front()].depth.string()));
    }
    if (result.weak_frames > 0) {
      report.warnings.push_back(
          fmt::format("{} frames have too little shape and texture to constrain every motion", result.weak_frames));
    }
    report.track = std::move(result);
    write_trajectory(runner.open_staging_workspace().get_trajectory_path(), poses);
  }
};

}  // namespace

std::shared_ptr<Stage> make_rgbd_tracking_stage() { return std::make_shared<RgbdTrackingStage>(); }

}  // namespace rayknit::pipeline
