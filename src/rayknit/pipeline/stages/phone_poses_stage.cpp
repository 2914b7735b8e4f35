#include "rayknit/pipeline/stages/phone_poses_stage.h"

#include <fmt/format.h>

#include <numbers>

#include "rayknit/io/trajectory.h"
#include "rayknit/pipeline/stage_runner.h"
#include "rayknit/pipeline/stages/rgbd_frames.h"
#include "rayknit/pipeline/stages/stages.h"

namespace rayknit::pipeline {
namespace {

/// A phone's position and heading drift, but its accelerometer keeps its tilt within about a degree.
constexpr double max_tilt_error_deg = 3;
constexpr double max_lost_phone_frame_fraction = 0.05;

/// Returns why the phone's poses are better than the tracked ones of the same frames, or an empty string.
std::string find_tracking_defect(std::span<const RecordedFrame> phone_frames,
                                 std::span<const RecordedFrame> tracked_frames) {
  double min_cosine = 1;
  std::size_t lost_count = 0;
  for (std::size_t i = 0; i < phone_frames.size(); ++i) {
    const auto &phone_pose = phone_frames[i].world_from_camera, &tracked_pose = tracked_frames[i].world_from_camera;
    if (phone_pose && !tracked_pose) ++lost_count;
    if (!phone_pose || !tracked_pose) continue;
    const Vec3d up_in_camera = phone_pose->rotation.inverse() * Vec3d{0, 1, 0};
    min_cosine = std::min(min_cosine, (tracked_pose->rotation * up_in_camera).y);
  }
  if (const double tilt_deg = std::acos(std::max(min_cosine, -1.)) * 180 / std::numbers::pi;
      tilt_deg > max_tilt_error_deg)
    return fmt::format("the tracked poses are tilted by up to {:.1f} degrees from the measured gravity", tilt_deg);
  if (static_cast<double>(lost_count) > max_lost_phone_frame_fraction * static_cast<double>(phone_frames.size()))
    return fmt::format("tracking lost {} of {} frames", lost_count, phone_frames.size());
  return {};
}

class PhonePosesStage final : public Stage {
 public:
  [[nodiscard]] StageDeclaration declare(const StageRunner& runner) const override {
    return tracking_stage_->declare(runner);
  }

  void run(StageRunner& runner) override {
    StageData& data = runner.get_data();
    auto& recording = std::get<Recording>(data.input);
    if (recording.has_only_keyframes) {
      report_recording(runner);
    } else {
      std::vector<RecordedFrame> phone_frames = recording.frames;
      const std::size_t input_warning_count = data.report.warnings.size() + recording.notes.size();
      tracking_stage_->run(runner);
      const std::string defect = find_tracking_defect(phone_frames, recording.frames);
      if (defect.empty()) return;
      data.report.warnings.resize(input_warning_count);
      data.report.warnings.push_back(defect + ", so the phone's own poses are used, without loop closure");
      data.frame_corrections.clear();
      recording.frames = std::move(phone_frames);
    }
    TrackReport result{.seconds = data.report.track ? data.report.track->seconds : 0,
                       .frames = recording.frames.size()};
    std::vector<TimedPose> poses;
    for (std::size_t i = 0; i < recording.frames.size(); ++i) {
      const RecordedFrame& frame = recording.frames[i];
      if (frame.world_from_camera) {
        poses.push_back({frame.time, *frame.world_from_camera});
      } else {
        result.lost_frames.push_back(i);
      }
    }
    data.report.track = std::move(result);
    write_trajectory(runner.open_staging_workspace().get_trajectory_path(), poses);
  }

 private:
  std::shared_ptr<Stage> tracking_stage_ = make_rgbd_tracking_stage();
};

}  // namespace

std::shared_ptr<Stage> make_recording_pose_stage(const Recording& recording) {
  return recording.is_y_up ? std::make_shared<PhonePosesStage>() : make_rgbd_tracking_stage();
}

}  // namespace rayknit::pipeline
