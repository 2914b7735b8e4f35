#include <fmt/format.h>

#include <numeric>

#include "rayknit/io/photo.h"
#include "rayknit/pipeline/stage_runner.h"
#include "rayknit/pipeline/stages/stages.h"

namespace rayknit::pipeline {
namespace {

class VideoFramesStage final : public Stage {
 public:
  explicit VideoFramesStage(std::size_t frame_count) : frame_count_(frame_count) {}

  /// The options of tracking were read by the attempt that preceded this run.
  [[nodiscard]] StageDeclaration declare(const StageRunner& /*runner*/) const override {
    return {.name = "frames", .option_groups = {OptionGroup::video_tracking}};
  }

  void run(StageRunner& runner) override {
    StageData& data = runner.get_data();
    const auto& video = std::get<io::VideoSequence>(data.input);
    const std::vector<Path> files = list_frame_files(runner, video);
    UnposedImages frames =
        open_photo_files(runner.get_context().threads(), files.front().parent_path(), files, {.single_camera = true});
    frames.path = frames.images.model_path = video.path;
    frames.images.warnings = video.warnings;
    if (video.camera.knows_focal_length) {
      frames.graph.cameras = {{video.camera.camera, IntrinsicsSource::given}};
      frames.images.model.cameras.begin()->second = video.camera.camera;
    }
    for (std::size_t i = 0; i < files.size(); ++i) {
      frames.graph.images[i].capture_time = static_cast<double>(i);
      frames.images.mask_paths.push_back(video.get_mask_path(i));
    }
    data.report.warnings.push_back(
        fmt::format("the {} frames are too far apart to track, so their poses come from structure from motion, and "
                    "there is no trajectory.txt",
                    files.size()));
    data.input = std::move(frames);
  }

 private:
  /// Writes the frames of a video file into a directory that no stage declares, so that the commit discards it.
  [[nodiscard]] std::vector<Path> list_frame_files(StageRunner& runner, const io::VideoSequence& video) const {
    std::vector<Path> files;
    for (const io::VideoSequenceFrame& frame : video.frames) files.push_back(frame.image);
    if (!files.empty()) return files;
    const Path directory = runner.open_staging_workspace().get_directory() / "frames";
    std::vector<std::size_t> frame_indices(frame_count_);
    std::ranges::iota(frame_indices, 0);
    for (const std::size_t i : frame_indices) files.push_back(directory / fmt::format("{:06}.jpg", i));
    io::read_color_frames(runner.get_context().threads(), video, frame_indices,
                          [&](std::size_t i, const Photo& photo) { write_photo(files[i], photo); });
    return files;
  }

  std::size_t frame_count_;
};

}  // namespace

std::shared_ptr<Stage> make_video_frames_stage(std::size_t frame_count) {
  return std::make_shared<VideoFramesStage>(frame_count);
}

}  // namespace rayknit::pipeline
