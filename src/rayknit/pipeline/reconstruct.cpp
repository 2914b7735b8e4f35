#include "rayknit/pipeline/reconstruct.h"

#include <fmt/format.h>

#include <algorithm>

#include "rayknit/core/error.h"
#include "rayknit/pipeline/input/texture_source.h"
#include "rayknit/pipeline/stage_runner.h"
#include "rayknit/pipeline/stages/phone_poses_stage.h"
#include "rayknit/pipeline/stages/stages.h"
#include "rayknit/pipeline/stages/view_photos.h"
#include "rayknit/stereo/streamed_stereo.h"

namespace rayknit {
namespace pipeline {
namespace {

/// Returns the stages that give each view its pose. `untracked_frame_count` is set once tracking has failed.
StageList list_pose_stages(const Threads& threads, const Input& input, const ReconstructOptions& options,
                           std::optional<std::size_t> untracked_frame_count) {
  const InputKind kind = get_input_kind(input);
  const std::optional<AdjustModelOptions> adjustment = get_adjust_options(options);
  const std::shared_ptr<Stage> georeference_stage = make_georeference_stage(threads, input, options);
  if (kind == InputKind::video_sequence && !untracked_frame_count) {
    // The tracker estimated the intrinsics from more observations than the keyframes' model has.
    return {make_video_tracking_stage(VideoResult::posed_images),
            make_adjust_stage(adjustment.value_or(AdjustModelOptions{
                {.loss = Loss::cauchy, .fixed_focal_length = true, .fixed_distortion = true, .tolerance = 1e-5}}))};
  }
  StageList stages;
  if (untracked_frame_count) stages.push_back(make_video_frames_stage(*untracked_frame_count));
  if (kind != InputKind::posed_images) stages.push_back(make_sfm_stage(SfmResult::posed_images));
  if (adjustment) stages.push_back(make_adjust_stage(*adjustment));
  if (georeference_stage) stages.push_back(georeference_stage);
  if (!stages.empty()) stages.push_back(make_distorted_model_stage());
  return stages;
}

StageList list_recording_stages(Recording& recording) {
  StageList stages = {make_recording_pose_stage(recording), make_rgbd_mesh_stage()};
  if (std::ranges::all_of(recording.frames, &Path::empty, &RecordedFrame::colour)) {
    recording.notes.emplace_back("there is no textured.glb, since the recording has no color images");
  } else {
    stages.push_back(make_texture_stage());
  }
  stages.push_back(make_export_stage());
  return stages;
}

/// Returns the kind of a directory of numbered images, if an option applies to only one of the two kinds.
std::optional<InputKind> infer_numbered_image_kind(const ReconstructOptions& options) {
  const RecordingOptions& recording = options.surface.recording;
  const VideoTrackerOptions& video = options.surface.video;
  if (options.max_features > 0 || options.single_camera) return InputKind::unposed_images;
  if (recording.fps || recording.monocular || recording.no_depth || video.fixed_focal_length ||
      video.method != VideoTrackerOptions{}.method)
    return InputKind::video_sequence;
  return std::nullopt;
}

InputReport describe_input(const Path& path, const InputOptions& options) {
  const auto resolve = [](const Path& name) { return name.empty() ? "" : weakly_canonical(absolute(name)).string(); };
  return {.path = resolve(path),
          .images = resolve(options.image_directory),
          .masks = resolve(options.mask_directory),
          .calibration = resolve(options.recording.calibration)};
}

/// Returns the stages for an input. It may complete the input and the settings.
using StageLister = std::function<StageList(Input&, RunSettings&)>;

/// Validates `options`, opens the input as one of `input_options.accepted_kinds`, and runs the stages for it.
Report run_command(const Context& context, RunSettings settings, const Path& input_path, InputOptions input_options,
                   const ReconstructOptions& options, const StageLister& list_stages) {
  validate_options(options);
  input_options.recording = options.surface.recording;
  input_options.image_directory = options.images;
  input_options.mask_directory = options.masks.empty() ? options.surface.masks : options.masks;
  if (options.depth_use || !options.depth.empty()) input_options.depth_prior_directory = options.depth;
  input_options.numbered_image_kind = infer_numbered_image_kind(options);
  input_options.single_camera = options.single_camera;
  complete_interrupted_commit(context.threads(), input_path);
  Input input = open_input(context.threads(), input_path, input_options);
  if (settings.mode == RunMode::replace) settings.input = describe_input(input_path, input_options);
  StageList stages = list_stages(input, settings);
  return StageRunner(context, std::move(settings), options, std::move(input)).run(std::move(stages));
}

/// Runs the stages from any accepted input to depth maps, and then those of `list_later_stages`. If a video cannot be
/// tracked, it starts again with structure from motion.
Report run_from_capture(const Context& context, const RunSettings& settings, const Path& input_path,
                        const InputOptions& input_options, const ReconstructOptions& options,
                        const std::function<StageList()>& list_later_stages) {
  std::optional<std::size_t> untracked_frame_count;
  const auto list_stages = [&](Input& input, RunSettings&) {
    if (auto* const recording = std::get_if<Recording>(&input)) return list_recording_stages(*recording);
    StageList stages = list_pose_stages(context.threads(), input, options, untracked_frame_count);
    stages.push_back(make_stereo_stage(StereoOutput::workspace));
    stages.append_range(list_later_stages());
    return stages;
  };
  try {
    return run_command(context, settings, input_path, input_options, options, list_stages);
  } catch (const TrackingFailure& failure) {
    untracked_frame_count = failure.frame_count;
  }
  return run_command(context, settings, input_path, input_options, options, list_stages);
}

StageList list_surface_stages() {
  return {make_fuse_stage(), make_mesh_stage(), make_texture_stage(), make_export_stage()};
}

}  // namespace
}  // namespace pipeline

Report reconstruct(const Context& context, const Path& input, const Path& output, const ReconstructOptions& options) {
  return pipeline::run_from_capture(context, {"reconstruct", output}, input, {}, options,
                                    pipeline::list_surface_stages);
}

Report stereo(const Context& context, const Path& input, const Path& output, const ReconstructOptions& options) {
  using namespace pipeline;
  return run_from_capture(context, {"stereo", output}, input,
                          {{InputKind::posed_images, InputKind::video_sequence, InputKind::unposed_images}}, options,
                          [] { return StageList(); });
}

Report sfm(const Context& context, const Path& input, const Path& output, const SfmOptions& options) {
  using namespace pipeline;
  validate_options(options);
  const ReconstructOptions stage_options{.masks = options.masks,
                                         .surface = {.recording = {.calibration = options.calibration}},
                                         .overwrite = options.overwrite,
                                         .max_features = options.max_features,
                                         .single_camera = options.single_camera,
                                         .georeference = options.georeference};
  const auto list_stages = [&](const Input& photos, RunSettings&) -> StageList {
    return {make_sfm_stage(SfmResult::models), make_georeference_stage(context.threads(), photos, stage_options),
            make_distorted_model_stage(SfmResult::models)};
  };
  return run_command(context, {"sfm", output}, input, {{InputKind::unposed_images}}, stage_options, list_stages);
}

Report track(const Context& context, const Path& input, const Path& output, const SurfaceOptions& options) {
  using namespace pipeline;
  const auto list_stages = [](const Input& sequence, RunSettings&) -> StageList {
    if (const auto* const recording = std::get_if<Recording>(&sequence)) return {make_recording_pose_stage(*recording)};
    return {make_video_tracking_stage(VideoResult::trajectory)};
  };
  return run_command(context, {"track", output, RunMode::update}, input,
                     {{InputKind::video_sequence, InputKind::rgbd_sequence}},
                     {.masks = options.masks, .surface = options}, list_stages);
}

Report fuse(const Context& context, const Path& workspace, const FuseOptions& options) {
  using namespace pipeline;
  const auto list_stages = [&](const Input&, RunSettings&) -> StageList {
    return {make_read_maps_stage(workspace), make_fuse_stage()};
  };
  return run_command(context, {"fuse", workspace, RunMode::update}, workspace,
                     {.accepted_kinds = {InputKind::posed_images}, .prepares_images = false},
                     {.overwrite = options.overwrite}, list_stages);
}

Report mesh(const Context& context, const Path& input, const Path& output, const SurfaceOptions& options) {
  using namespace pipeline;
  const auto list_stages = [&](const Input& source, RunSettings& settings) -> StageList {
    const bool is_recording = get_input_kind(source) == InputKind::rgbd_sequence;
    // A workspace that receives its own mesh keeps the record of the capture that its maps were computed from.
    if (std::error_code is_absent; is_recording || !equivalent(input, output, is_absent)) {
      settings.input = describe_input(input, {.recording = options.recording});
      settings.input->uses_given_poses = is_recording;
    }
    if (is_recording) return {make_rgbd_mesh_stage()};
    return {make_read_maps_stage(input), make_mesh_stage()};
  };
  return run_command(context, {"mesh", output, RunMode::update}, input,
                     {.accepted_kinds = {InputKind::posed_images, InputKind::rgbd_sequence}, .prepares_images = false},
                     {.masks = options.masks, .surface = options}, list_stages);
}

Report texture(const Context& context, const Path& workspace, const TextureOptions& options) {
  using namespace pipeline;
  validate_options(options);
  complete_interrupted_commit(context.threads(), workspace);
  const TextureSource source = find_texture_source(workspace, options);
  const auto list_stages = [&](Input& input, RunSettings&) -> StageList {
    if (auto* const recording = std::get_if<Recording>(&input)) {
      assign_frame_poses(context.threads(), source, *recording);
      return {make_texture_stage(source.mesh_path)};
    }
    const Path photo_path = source.input_path == options.source ? Path() : options.source;
    return {make_read_maps_stage(source.input_path), make_original_photos_stage(source.input_path, photo_path),
            make_texture_stage(source.mesh_path)};
  };
  return run_command(context, {"texture", workspace, RunMode::update}, source.input_path,
                     {.accepted_kinds = {InputKind::posed_images, InputKind::rgbd_sequence}, .prepares_images = false},
                     {.surface = {.recording = source.recording},
                      .overwrite = options.overwrite,
                      .max_triangles = options.max_triangles,
                      .texture_size = options.texture_size},
                     list_stages);
}

Report demo(const Context& context, const Path& output, const ReconstructOptions& options,
            const SyntheticOptions& scene_options) {
  using namespace pipeline;
  const RunSettings settings{"demo", output};
  validate_options(options);
  // Another program's project is rejected before the scene is written into it.
  const Workspace names({});
  OutputTransaction(context.threads(), output, {.name = "demo", .overwrite = options.overwrite})
      .declare("stereo", std::array{names.get_image_directory() / "", names.get_model_directory() / ""});
  SyntheticScene scene = render_scene(context.threads(), scene_options);
  const Path project = output / "input";
  write_project(context.threads(), project, scene, {.overwrite = options.overwrite});
  const auto list_stages = [&] {
    StageList stages = list_surface_stages();
    stages.push_back(make_score_stage(std::move(scene), scene_options));
    return stages;
  };
  if (scene_options.true_cameras) return run_from_capture(context, settings, project, {}, options, list_stages);
  return run_from_capture(context, settings, Workspace(project).get_image_directory(), {{InputKind::unposed_images}},
                          options, list_stages);
}

PosedMaps stereo(const Context& context, Model model, std::vector<Photo> photos, const ReconstructOptions& options) {
  using namespace pipeline;
  validate_options(options);
  reject_unused_options(options, std::array{OptionGroup::view_preparation, OptionGroup::stereo}, "stereo in memory");
  if (photos.size() != model.images.size())
    throw InputError(fmt::format("{} images are given, and the model has {}", photos.size(), model.images.size()));
  const PosedImages images{
      .image_directory = {}, .model_path = "model", .model = std::move(model), .photos = std::move(photos)};
  StereoPlan plan = plan_stereo(context, images, options);
  StereoResult result =
      mvs::compute_depth_maps(context, plan.views, ViewPhotoSource{images, plan.faces}, {.host_cache_bytes = SIZE_MAX},
                              {options.quality, options.seed, options.matching});
  list_unconfirmed_images(images, plan, result.kept_pixel_counts, plan.warnings);
  return {std::move(plan.model), std::move(result), std::move(plan.warnings)};
}

}  // namespace rayknit
