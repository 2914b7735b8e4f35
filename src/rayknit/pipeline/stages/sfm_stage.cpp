#include <fmt/format.h>
#include <malloc.h>

#include "rayknit/core/error.h"
#include "rayknit/features/scale_space.h"
#include "rayknit/pipeline/input/photo_cache.h"
#include "rayknit/pipeline/stages/pose_checkpoint.h"
#include "rayknit/pipeline/stages/sfm_checkpoint.h"
#include "rayknit/pipeline/stages/sfm_results.h"
#include "rayknit/pipeline/stages/stages.h"
#include "rayknit/pipeline/stages/workspace_files.h"
#include "rayknit/sfm/build_view_graph.h"

namespace rayknit::pipeline {
namespace {

const char* const map_stage_name = "map";

/// Per feature: its keypoint and descriptor, and as much again for its matches, track and observation.
constexpr std::size_t bytes_per_feature = 300;
/// Per pixel of the largest photo: more than stereo needs for one view with its sources.
constexpr std::size_t stereo_reserve_bytes_per_pixel = 1000;

std::size_t count_photo_pixels(const PosedImages& images) {
  std::size_t pixel_count = 0;
  for (std::size_t i = 0; i < images.model.images.size(); ++i) pixel_count += images.get_camera(i).paraxial().pixels();
  return pixel_count;
}

std::size_t get_max_photo_pixels(const PosedImages& images) {
  std::size_t pixel_count = 0;
  for (const auto& [id, camera] : images.model.cameras) pixel_count = max(pixel_count, camera.paraxial().pixels());
  return pixel_count;
}

/// Returns the host memory that the budget leaves. Throws InputError if the features of all photos do not fit.
std::size_t require_sfm_memory(const Context& context, const PosedImages& images,
                               const features::ExtractionOptions& options) {
  constexpr int mib_shift = 20;
  std::size_t extraction_bytes = 0;
  for (const auto& [id, camera] : images.model.cameras) {
    const features::PhotoPyramid pyramid = features::plan_pyramid(camera.width, camera.height, options.max_image_size);
    extraction_bytes = max(extraction_bytes, features::get_pyramid_bytes(pyramid));
  }
  const std::size_t required_bytes = context.get_used_host_memory() + images.get_max_decode_bytes() +
                                     (context.on_gpu() ? 0 : extraction_bytes) +
                                     images.model.images.size() * options.max_features * bytes_per_feature;
  if (required_bytes <= context.host_memory()) return context.host_memory() - required_bytes;
  // The figure is rounded up, since the process's own memory varies a little from run to run.
  throw InputError(
      fmt::format("the features and matches of {} photos need {} MiB, and {} MiB may be used; raise `memory`, or lower "
                  "`max_features` from {}",
                  images.model.images.size(), (required_bytes >> mib_shift) + 4, context.host_memory() >> mib_shift,
                  options.max_features));
}

/// Keeps the decoded photos for stereo and texturing if they take a small part of `available_bytes`, so that those need
/// no more batches. On the CPU, stereo works in the same memory. Ranks divide the photos anew for each stage.
void plan_photo_cache(const Context& context, PosedImages& images, std::size_t available_bytes) {
  const std::size_t photo_bytes = sizeof(Rgba) * count_photo_pixels(images);
  const std::size_t reserve_bytes = stereo_reserve_bytes_per_pixel * get_max_photo_pixels(images);
  if (context.get_communicator().size() > 1 ||
      (context.on_gpu() ? 4 : 16) * photo_bytes + reserve_bytes > available_bytes)
    return;
  cache_photos(context, images, context.on_gpu() && 8 * photo_bytes <= context.memory());
}

/// The heap keeps freed descriptors and matches resident, where they count against the budget, and large arrays do not
/// reuse them. For a small job, returning them takes longer than it is worth.
void return_freed_memory([[maybe_unused]] const Context& context, [[maybe_unused]] std::size_t feature_count) {
#ifdef __GLIBC__
  if (feature_count * sizeof(Descriptor) > context.host_memory() / 16) malloc_trim(0);
#endif
}

/// Estimates the models of one set of photos, and adds its three steps to the report.
class SfmJob {
 public:
  SfmJob(StageRunner& runner, UnposedImages& photos, SfmCheckpoint& checkpoint)
      : runner_(runner), photos_(photos), checkpoint_(checkpoint) {}

  MapResult estimate_models(const features::ExtractionOptions& options) {
    extract_features(options);
    match_features();
    return map_photos();
  }

 private:
  void extract_features(const features::ExtractionOptions& options) {
    const Timer timer;
    features_ = checkpoint_.extract_features(photos_.images, options);
    report_.features = {.seconds = timer.get_elapsed_seconds(),
                        .image_count = features_.size(),
                        .megapixels = static_cast<double>(count_photo_pixels(photos_.images)) / 1e6};
    for (const ImageFeatures& image : features_) report_.features->feature_count += image.keypoints.size();
  }

  void match_features() {
    const Timer timer;
    mapping::ViewGraphOptions options;
    options.process_batch = [&](const mapping::PairProcessor& process_pairs, std::span<const ImagePair> pairs) {
      return checkpoint_.process_batch(process_pairs, pairs);
    };
    const mapping::ViewGraphSummary summary = mapping::build_view_graph(context_, features_, photos_.graph, options);
    checkpoint_.finish_saving();
    for (ImageFeatures& image : features_) image.descriptors = std::vector<Descriptor>();
    return_freed_memory(context_, report_.features.value().feature_count);
    report_.match = {.seconds = timer.get_elapsed_seconds(),
                     .pair_count = summary.matched_pair_count,
                     .verified_pair_count = summary.verified_pair_count,
                     .inlier_count = summary.inlier_count};
  }

  /// Every rank solves the whole problem, and gets the same result.
  MapResult map_photos() {
    const Timer timer;
    MapResult result;
    try {
      result = map_images(context_, features_, photos_.graph,
                          {.keep_camera_groups = runner_.get_options().single_camera, .warns_about_gps = false});
    } catch (const EmptyResult& error) {
      throw EmptyResult(fmt::format("{}: {}", photos_.path.string(), error.what()));
    }
    report_.map = make_map_report(photos_.graph, result);
    report_.map->seconds = timer.get_elapsed_seconds();
    return result;
  }

  StageRunner& runner_;
  const Context& context_ = runner_.get_context();
  Report& report_ = runner_.get_data().report;
  UnposedImages& photos_;
  SfmCheckpoint& checkpoint_;
  std::vector<ImageFeatures> features_;
};

class SfmStage final : public Stage {
 public:
  explicit SfmStage(SfmResult result) : precedes_stereo_(result == SfmResult::posed_images) {}

  [[nodiscard]] StageDeclaration declare(const StageRunner& runner) const override {
    const Path directory = get_model_parent(runner.get_output_names());
    StageDeclaration declaration{.name = map_stage_name,
                                 .option_groups = {OptionGroup::structure_from_motion},
                                 .outputs = {directory / ""},
                                 .is_resumable = true};
    // `no_gps` changes the pairs and the model.
    if (runner.get_options().georeference.no_gps) declaration.option_groups.push_back(OptionGroup::georeferencing);
    if (precedes_stereo_) {
      // Stereo reads the depth priors.
      declaration.option_groups.push_back(OptionGroup::posed_image_input);
    } else {
      // Another program's files would be read in place of the new model, or as a part of it.
      for (const Path& model : {directory, directory / "0"})
        declaration.outputs.append_range(list_colmap_file_paths(model));
    }
    return declaration;
  }

  void run(StageRunner& runner) override {
    Input& input = runner.get_data().input;
    auto& photos = std::get<UnposedImages>(input);
    if (runner.get_options().georeference.no_gps) {
      for (ViewGraphImage& image : photos.graph.images) image.gps_position.reset();
    }
    features::ExtractionOptions options;
    if (runner.get_options().max_features > 0) options.max_features = runner.get_options().max_features;
    const std::size_t available_bytes = require_sfm_memory(runner.get_context(), photos.images, options);
    std::optional<Model> model = restore_pose_checkpoint(runner, map_stage_name);
    if (!model) {
      if (precedes_stereo_) plan_photo_cache(runner.get_context(), photos.images, available_bytes);
      model = estimate_and_write_models(runner, photos, options);
    }
    PosedImages images = assign_poses(std::move(photos.images), std::move(*model));
    // The report has them, and stereo would repeat them.
    images.warnings.clear();
    const std::size_t feature_count = photos.graph.images.size() * options.max_features;
    input = std::move(images);
    if (precedes_stereo_) return_freed_memory(runner.get_context(), feature_count);
  }

 private:
  [[nodiscard]] Path get_model_parent(const Workspace& workspace) const {
    return precedes_stereo_ ? workspace.get_distorted_model_directory() : workspace.get_model_directory();
  }

  /// Returns the first model.
  Model estimate_and_write_models(StageRunner& runner, UnposedImages& photos,
                                  const features::ExtractionOptions& options) const {
    SfmCheckpoint checkpoint(runner.get_context(), runner.open_checkpoint());
    MapResult result = SfmJob(runner, photos, checkpoint).estimate_models(options);
    const Path parent_name = get_model_parent(runner.get_output_names());
    std::vector<std::string>& warnings = runner.get_data().report.warnings;
    warnings.append_range(photos.images.warnings);
    warnings.append_range(list_map_warnings(photos.graph, result, parent_name.string()));

    const Path staging_directory = runner.open_staging_workspace().get_directory();
    std::vector<Path> staged_files;
    for (std::size_t i = 1; i < result.models.size() && runner.is_root(); ++i) {
      const Path name = parent_name / std::to_string(i);
      const std::vector<Path> files = list_colmap_file_paths(name);
      runner.get_transaction().declare(map_stage_name, files);
      write_colmap_model(runner.get_context().threads(), staging_directory / name, result.models[i],
                         ModelEncoding::binary);
      std::ranges::copy_if(files, std::back_inserter(staged_files),
                           [&](const Path& file) { return exists(staging_directory / file); });
    }
    if (precedes_stereo_) {
      save_pose_checkpoint(runner, map_stage_name, result.models.front(), staged_files);
      checkpoint.clear();
    }
    return std::move(result.models.front());
  }

  bool precedes_stereo_;
};

}  // namespace

std::shared_ptr<Stage> make_sfm_stage(SfmResult result) { return std::make_shared<SfmStage>(result); }

}  // namespace rayknit::pipeline
