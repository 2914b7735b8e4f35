#include <fmt/format.h>

#include "rayknit/core/error.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/pipeline/input/auxiliary_files.h"
#include "rayknit/pipeline/stages/pose_checkpoint.h"
#include "rayknit/pipeline/stages/stages.h"
#include "rayknit/pipeline/stages/video_results.h"

namespace rayknit::pipeline {
namespace {

const char* const tracking_stage_name = "track";

constexpr std::string_view no_parallax_message =
    "there is no parallax: the camera stands still or only rotates, so the poses are rotations, and depth is "
    "undetermined. Move the camera sideways while recording";

/// Returns whether `directory` holds no result, other than the trajectory of an interrupted run.
bool has_no_complete_results(const Path& directory, const Manifest& manifest) {
  const Workspace workspace(directory);
  if (!exists(workspace.get_report_path())) {
    return !exists(workspace.get_trajectory_path()) && std::ranges::none_of(manifest, [&](const auto& entry) {
      return is_stage_owner(entry.second.owner) && exists(directory / entry.first);
    });
  }
  const std::optional<Report> report = read_report(workspace.get_report_path());
  return report && report->track && report->track->video && !report->track->video->is_complete && !report->mesh;
}

/// Tracks one video.
class VideoTrackingJob {
 public:
  VideoTrackingJob(StageRunner& runner, const io::VideoSequence& video)
      : runner_(runner), video_(video), tracker_(context_, video.camera, runner.get_options().surface.video) {}

  /// Writes the trajectories and the keyframes' maps into `staging`, and adds the stage to the report.
  void track(const Workspace& staging, VideoResult result) {
    report_.warnings.append_range(video_.warnings);
    track_frames();
    require_tracked_frames(result);
    add_warnings();
    update_report();
    report_.track->video->is_complete = true;
    publish_trajectories();
    write_trajectories(staging, segments_);
    if (method_ == TrackMethod::dense && get_main_segment().has_parallax) write_dense_results(staging);
  }

  /// Returns the model of the keyframes for stereo, whose images it writes into `image_directory`.
  [[nodiscard]] Model write_keyframes(const Path& image_directory) const {
    if (!get_main_segment().has_parallax) throw_after_tracking(no_parallax_message);
    Model model = write_stereo_keyframes(context_.threads(), image_directory, video_,
                                         tracker_.graph(find_main_segment(segments_)), get_main_segment().camera);
    if (model.points.empty())
      throw_after_tracking("the camera has moved too little for stereo; move it further sideways");
    return model;
  }

 private:
  [[nodiscard]] const Segment& get_main_segment() const { return segments_[find_main_segment(segments_)]; }

  [[noreturn]] void throw_after_tracking(std::string_view cause) const {
    const Path trajectory_path = Workspace(output_directory_).get_trajectory_path();
    io::throw_file_error(video_.path, publishes_progress_
                                          ? fmt::format("{}. The poses are in {}", cause, trajectory_path.string())
                                          : std::string(cause));
  }

  void measure_time(auto work) {
    const Timer timer;
    work();
    tracker_seconds_ += timer.get_elapsed_seconds();
  }

  void track_frames() {
    try {
      const std::string decoder_error =
          io::read_video_frames(context_.threads(), video_, [&](const VideoFrame& frame, double fraction) {
            measure_time([&] { tracker_.track(frame); });
            if (timer_.get_elapsed_seconds() > next_publication_seconds_) publish_progress();
            context_.report_progress("track", fraction);
          });
      if (!decoder_error.empty()) report_.warnings.push_back(decoder_error);
    } catch (const DeviceError&) {
      throw;
    } catch (...) {
      publish_progress();
      throw;
    }
    measure_time([&] { tracker_.finish(); });
    context_.report_progress("track", 1);
    segments_ = tracker_.segments();
  }

  void require_tracked_frames(VideoResult result) const {
    // Structure from motion and stereo would process every frame, so a longer video is not passed to them.
    constexpr std::size_t max_untracked_video_length = 1000;
    const std::size_t frame_count = tracker_.frames(), lost_count = list_lost_frames(segments_, frame_count).size();
    const bool is_short = frame_count <= max_untracked_video_length;
    std::string cause;
    if (video_.layout == io::image_directory_layout && 3 * lost_count > frame_count) {
      cause = fmt::format("tracking failed for {} of {} images (limit: one third); {}", lost_count, frame_count,
                          io::unposed_images_hint);
    } else if (segments_.empty()) {
      cause = fmt::format("none of its {} frames could be tracked: they are textureless, blurred or too far apart",
                          frame_count);
      if (!is_short) io::throw_file_error(video_.path, cause);
    } else if (result == VideoResult::posed_images && is_short && 2 * lost_count > frame_count) {
      cause = fmt::format("tracking failed for {} of {} frames", lost_count, frame_count);
    }
    if (!cause.empty()) throw TrackingFailure(fmt::format("{}: {}", video_.path.string(), cause), frame_count);
  }

  void add_warnings() {
    const Segment& main = get_main_segment();
    std::vector<std::string>& warnings = report_.warnings;
    if (const std::vector<std::size_t> lost = list_lost_frames(segments_, tracker_.frames()); !lost.empty()) {
      warnings.push_back(
          fmt::format("{} frames were lost, and have no pose; the first is frame {}", lost.size(), lost[0]));
      if (video_.layout == io::image_directory_layout)
        warnings.back() += fmt::format(". Note that {}", io::unposed_images_hint);
    }
    if (segments_.size() > 1) {
      warnings.push_back(fmt::format(
          "tracking broke into {} segments, each with its own frame of reference and scale. All are in segments/; the "
          "other results are of frames {} to {}",
          segments_.size(), main.frames.front(), main.frames.back()));
    }
    if (const std::size_t count = tracker_.get_discarded_solution_count(); count > 0) {
      warnings.push_back(
          fmt::format("{} bundle adjustments diverged and were discarded, so some poses are unrefined", count));
    }
    if (!main.has_parallax) warnings.emplace_back(no_parallax_message);
    const double input_focal_length = video_.camera.camera.paraxial().fx, focal_length = main.camera.paraxial().fx;
    // A smaller change is a normal refinement of a correct calibration.
    constexpr double max_refinement = 0.03;
    if (video_.camera.knows_focal_length && abs(focal_length / input_focal_length - 1) > max_refinement) {
      warnings.push_back(
          fmt::format("a focal length of {:.1f} fits the video better than the calibration's {:.1f}, and is used; "
                      "`fixed_focal_length` keeps the calibration's",
                      focal_length, input_focal_length));
    }
  }

  void update_report() {
    report_.track = make_track_report(video_, method_, tracker_, segments_);
    report_.track->seconds = tracker_seconds_;
  }

  /// Publishes about once a second, and less often if that would take over a thirtieth of the time.
  void publish_progress() {
    if (!publishes_progress_) return;
    const double start_seconds = timer_.get_elapsed_seconds();
    segments_ = tracker_.segments();
    if (segments_.empty()) return;
    update_report();
    publish_trajectories();
    const double end_seconds = timer_.get_elapsed_seconds();
    next_publication_seconds_ = end_seconds + max(1., 30 * (end_seconds - start_seconds));
  }

  /// Commits the trajectories and the report ahead of the run, so that an interruption keeps what was tracked.
  void publish_trajectories() {
    if (!publishes_progress_) return;
    OutputTransaction transaction(context_.threads(), output_directory_,
                                  {.name = "progress", .overwrite = runner_.may_overwrite()});
    const Workspace names = runner_.get_output_names(), staging(transaction.get_staging_directory());
    transaction.declare(tracking_stage_name, std::array{names.get_trajectory_path(), names.get_segment_directory() / "",
                                                        names.get_report_path()});
    transaction.invalidate(tracking_stage_name);
    report_.finalize(context_, runner_.get_settings().timer.get_elapsed_seconds());
    write_file(staging.get_report_path(), report_.json());
    write_trajectories(staging, segments_);
    transaction.commit();
  }

  void write_dense_results(const Workspace& staging) {
    const video::KeyframeGraph& graph = tracker_.graph(find_main_segment(segments_));
    video::GridMaps maps;
    measure_time([&] { maps = video::compute_grid_maps(context_, graph); });
    if (maps.cloud.size() == 0)
      throw_after_tracking("no depth of a keyframe is confirmed by two others: the camera has moved too little");
    write_keyframe_maps(context_.threads(), staging, video_, graph, get_main_segment(), maps);
    report_.track->seconds = tracker_seconds_;
    report_.track->video->points = maps.cloud.size();
    report_.track->video->map_camera = Camera::from(maps.camera);
  }

  StageRunner& runner_;
  const Context& context_ = runner_.get_context();
  const Path& output_directory_ = runner_.get_settings().output_directory;
  Report& report_ = runner_.get_data().report;
  TrackMethod method_ = runner_.get_options().surface.video.method;
  /// Results of a previous run are replaced only by complete ones.
  bool publishes_progress_ = has_no_complete_results(output_directory_, runner_.get_transaction().get_manifest());
  const io::VideoSequence& video_;
  VideoTracker tracker_;
  std::vector<Segment> segments_;
  Timer timer_;
  double tracker_seconds_ = 0;
  double next_publication_seconds_ = 1;
};

std::vector<Path> list_staged_files(const Path& staging_directory) {
  std::vector<Path> names;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(staging_directory)) {
    if (entry.is_regular_file()) names.push_back(entry.path().lexically_relative(staging_directory));
  }
  return names;
}

class VideoTrackingStage final : public Stage {
 public:
  explicit VideoTrackingStage(VideoResult result) : result_(result) {}

  [[nodiscard]] StageDeclaration declare(const StageRunner& runner) const override {
    const Workspace names = runner.get_output_names();
    return {.name = tracking_stage_name,
            .option_groups = {OptionGroup::video_tracking},
            .outputs = {names.get_trajectory_path(), names.get_segment_directory() / "",
                        names.get_keyframe_directory() / "", names.get_keyframe_cloud_path()},
            .is_resumable = result_ == VideoResult::posed_images};
  }

  void run(StageRunner& runner) override {
    Input& input = runner.get_data().input;
    const auto& video = std::get<io::VideoSequence>(input);
    const Workspace staging = runner.open_staging_workspace();
    if (result_ == VideoResult::trajectory) return VideoTrackingJob(runner, video).track(staging, result_);

    // No stage declares this directory, so the commit discards it.
    const Path image_directory = staging.get_directory() / "frames";
    std::optional<Model> model = restore_pose_checkpoint(runner, tracking_stage_name);
    if (!model) {
      remove_all(staging.get_directory());
      VideoTrackingJob job(runner, video);
      job.track(staging, result_);
      model = job.write_keyframes(image_directory);
      save_pose_checkpoint(runner, tracking_stage_name, *model, list_staged_files(staging.get_directory()));
    }
    PosedImages images{.image_directory = image_directory, .model_path = video.path, .model = std::move(*model)};
    find_masks(images, {});
    input = std::move(images);
  }

 private:
  VideoResult result_;
};

}  // namespace

std::shared_ptr<Stage> make_video_tracking_stage(VideoResult result) {
  return std::make_shared<VideoTrackingStage>(result);
}

}  // namespace rayknit::pipeline
