#include <fmt/format.h>

#include "rayknit/core/error.h"
#include "rayknit/io/dataset/frame_queue.h"
#include "rayknit/pipeline/stages/mesh_output.h"
#include "rayknit/pipeline/stages/rgbd_frames.h"
#include "rayknit/pipeline/stages/stages.h"
#include "rayknit/surface/views/kernel_args.h"
#include "rayknit/track/rgbd/corrected_image.h"
#include "rayknit/track/rgbd/depth_frame.h"
#include "rayknit/track/rgbd/fusion_volume.h"

namespace rayknit::pipeline {
namespace {

/// Uploads the frames of a recording, without the sensor's errors if tracking has estimated them.
class FrameUploader {
 public:
  explicit FrameUploader(const StageRunner& runner)
      : context_(runner.get_context()),
        corrections_(runner.get_data().frame_corrections),
        device_frame_(context_, std::get<Recording>(runner.get_data().input).sensor,
                      runner.get_options().surface.tracker.max_depth_m) {}

  const surface::DepthImage& upload(std::size_t frame_index, const RgbdFrame& frame) {
    device_frame_.upload(frame);
    if (corrections_.empty()) return device_frame_.get_image();
    return corrected_image_.store(context_, device_frame_.get_image(), corrections_[frame_index]);
  }

 private:
  const Context& context_;
  std::span<const rgbd::FrameCorrection> corrections_;
  rgbd::DepthFrame device_frame_;
  rgbd::CorrectedImage corrected_image_;
};

void register_colour(StageRunner& runner) {
  auto& recording = std::get<Recording>(runner.get_data().input);
  if (!register_recording_colour(runner.get_context(), recording)) return;
  runner.get_data().report.warnings.push_back(
      fmt::format("colour is not registered to depth, so its camera was estimated: it is {:.1f} cm along x from the "
                  "depth camera, with a focal length of {:.0f} pixels",
                  100 * recording.sensor.colour_position_m.x, abs(recording.sensor.colour_camera.fx)));
}

/// Returns the seconds that fusion took.
double fuse_posed_frames(StageRunner& runner, FrameUploader& uploader, rgbd::FusionVolume& volume) {
  const auto& recording = std::get<Recording>(runner.get_data().input);
  std::vector<std::size_t> frame_indices;
  for (std::size_t i = 0; i < recording.frames.size(); ++i) {
    if (recording.frames[i].world_from_camera) frame_indices.push_back(i);
  }
  if (frame_indices.empty()) {
    throw InputError(
        fmt::format("{}: no frame has a pose; rayknit reconstruct estimates them", recording.directory.string()));
  }
  return process_rgbd_frames(runner.get_context(), recording, frame_indices, "mesh",
                             [&](std::size_t frame_index, const RgbdFrame& frame) {
                               const Pose& pose = *recording.frames[frame_index].world_from_camera;
                               const surface::DepthImage& image = uploader.upload(frame_index, frame);
                               if (volume.initialize(frame, pose)) volume.integrate(image, pose);
                             });
}

/// The posed frames of a recording between which the camera has moved enough to see around an edge.
class RecordingViews final : public surface::SurfaceViews {
 public:
  RecordingViews(const Context& context, const Recording& recording, FrameUploader& uploader)
      : context_(context), recording_(recording), uploader_(uploader) {
    // In radians, and as a fraction of the median depth.
    constexpr double min_motion = 0.1;
    for (std::size_t i = 0; i < recording.frames.size(); ++i) {
      const std::optional<Pose>& pose = recording.frames[i].world_from_camera;
      if (!pose) continue;
      if (!views_.empty()) {
        const Pose motion = views_.back().camera_from_world * *pose;
        if (norm(motion.rotation.vector()) + norm(motion.translation) / recording.median_depth_m < min_motion) continue;
      }
      views_.push_back({recording.sensor.depth_camera, pose->inverse()});
      frame_indices_.push_back(i);
    }
  }

  [[nodiscard]] std::span<const surface::SurfaceView> get_views() const override { return views_; }

  /// Each batch has one view, without intensities. Other threads decode the following ones.
  void visit_views(std::span<const int> view_indices, Contents /*contents*/, const BatchVisitor& visit_batch) override {
    io::FrameQueue<RgbdFrame> queue(view_indices.size(), context_.threads().count(), [&](std::size_t i) {
      return read_frame(recording_, frame_indices_[view_indices[i]]);
    });
    for (const int& view_index : view_indices) {
      // The progress is constant, and is reported so that the caller can cancel.
      context_.report_progress("mesh", 1);
      const surface::ViewImages images{uploader_.upload(frame_indices_[view_index], queue.pop()), {}};
      visit_batch({&view_index, 1}, {&images, 1});
    }
  }

 private:
  const Context& context_;
  const Recording& recording_;
  FrameUploader& uploader_;
  std::vector<surface::SurfaceView> views_;
  std::vector<std::size_t> frame_indices_;
};

meshing::OrientedBox find_recording_subject(std::span<const surface::SurfaceView> views, const Mesh& mesh) {
  constexpr std::size_t point_count = 20'000;
  Model model;
  model.cameras[0] = Camera::from(views.front().camera);
  for (const surface::SurfaceView& view : views)
    model.images.push_back({.name = {}, .camera_from_world = view.camera_from_world, .keypoints = {}});
  std::vector<Vec3d> points;
  for (std::size_t i = 0; i < mesh.vertices.size(); i += mesh.vertices.size() / point_count + 1)
    points.push_back(mesh.origin + cast<double>(mesh.vertices[i].position));
  return meshing::find_subject_box(model, points);
}

// The mesh is not refined against the colors: a sensor's depth is more precise than their registration to it.
class RgbdMeshStage final : public Stage {
 public:
  [[nodiscard]] StageDeclaration declare(const StageRunner& runner) const override {
    StageDeclaration declaration = declare_mesh_stage(runner, OptionGroup::rgbd_meshing);
    declaration.option_groups = {OptionGroup::rgbd_tracking, OptionGroup::rgbd_meshing};
    return declaration;
  }

  void run(StageRunner& runner) override {
    const Context& context = runner.get_context();
    const auto& recording = std::get<Recording>(runner.get_data().input);
    if (!runner.has_stage("track")) report_recording(runner);
    register_colour(runner);
    FrameUploader uploader(runner);
    rgbd::FusionVolume fusion_volume(context, recording.sensor, runner.get_options().surface.tracker);
    const double fusion_seconds = fuse_posed_frames(runner, uploader, fusion_volume);
    const Timer timer;
    Mesh open_mesh = fusion_volume.extract_mesh();
    const Volume& volume = fusion_volume.get_volume();
    surface::MeshTiles tiles(context.threads(), nullptr, {}, volume.options());
    tiles.extraction_seconds = timer.get_elapsed_seconds();

    RecordingViews views(context, recording, uploader);
    surface::MeshingOptions options =
        make_meshing_options(runner, [&] { return find_recording_subject(views.get_views(), open_mesh); });
    // A sensor measures blank surfaces too, so its holes are mostly behind other surfaces. There, a patch that is much
    // wider than the truncation band would be a guess.
    options.max_unobserved_width = 8;
    tiles.add_tile({}, {{std::move(open_mesh)}});
    const surface::ClosedMesh mesh(context, std::move(tiles), views, options);
    output_.write(runner, mesh, options, fusion_seconds + timer.get_elapsed_seconds(), volume.frames());
  }

 private:
  MeshOutput output_;
};

}  // namespace

std::shared_ptr<Stage> make_rgbd_mesh_stage() { return std::make_shared<RgbdMeshStage>(); }

}  // namespace rayknit::pipeline
