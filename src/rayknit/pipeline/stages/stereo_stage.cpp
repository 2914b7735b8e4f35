#include <fmt/format.h>

#include <algorithm>

#include "rayknit/mesh/crop.h"
#include "rayknit/pipeline/options/crop_option.h"
#include "rayknit/pipeline/stages/depth_priors.h"
#include "rayknit/pipeline/stages/map_writer.h"
#include "rayknit/pipeline/stages/memory_budget.h"
#include "rayknit/pipeline/stages/stages.h"
#include "rayknit/pipeline/stages/texture_views.h"
#include "rayknit/pipeline/stages/view_photos.h"
#include "rayknit/pipeline/stages/workspace_files.h"
#include "rayknit/stereo/depth_prior.h"
#include "rayknit/stereo/streamed_stereo.h"

namespace rayknit::pipeline {
namespace {

/// Returns the size to which a video's views are reduced, or 0. A video has views in proportion to its length, so they
/// are reduced until stereo takes minutes and a few gigabytes.
int choose_video_image_size(const Model& model, Report& report) {
  constexpr double max_total_pixels = 1.5e8;
  constexpr int min_size = 640;
  const Camera& camera = model.cameras.begin()->second;
  const int size = max(camera.width, camera.height);
  const double scale = sqrt(max_total_pixels / static_cast<double>(model.images.size() * camera.paraxial().pixels()));
  const int reduced_size = max(static_cast<int>(min(scale, 1.) * size), min_size);
  if (reduced_size >= size) return 0;
  report.warnings.push_back(fmt::format("the {} views are reduced to {} pixels; `max_image_size` {} keeps their size",
                                        model.images.size(), reduced_size, size));
  return reduced_size;
}

/// Returns a hash of what the ranks computed, each on its own device, before stereo.
Fingerprint compute_view_fingerprint(const std::vector<StereoView>& views) {
  Fingerprint fingerprint;
  for (const StereoView& view : views)
    fingerprint.add(view.camera, view.camera_from_world, view.near, view.far, view.baseline).add_range(view.sources);
  return fingerprint;
}

/// Releases the photos that an earlier stage has left on the device, unless stereo can spare their memory.
void release_large_device_photos(const Context& context, PosedImages& images) {
  constexpr std::size_t budget_divisor = 32;
  std::size_t bytes = 0;
  for (std::size_t i = 0; i < images.device_photos.size(); ++i)
    bytes += sizeof(Rgba) * images.get_camera(i).paraxial().pixels();
  if (bytes > context.memory() / budget_divisor) images.device_photos.clear();
}

class StereoStage final : public Stage {
 public:
  explicit StereoStage(StereoOutput output) : writes_workspace_(output == StereoOutput::workspace) {}

  [[nodiscard]] StageDeclaration declare(const StageRunner& runner) const override {
    StageDeclaration declaration{
        .name = name, .option_groups = {OptionGroup::view_preparation, OptionGroup::map_output}, .is_resumable = true};
    if (runner.get_options().depth_use != DepthUse::fuse) declaration.option_groups.push_back(OptionGroup::stereo);
    if (writes_workspace_) {
      declaration.outputs = declare_workspace_outputs(runner);
      return declaration;
    }
    // The maps of the views that patch-match.cfg does not list stay.
    declaration.stale_owners = {};
    declaration.input_files = {Workspace(runner.get_settings().output_directory).get_match_list_path()};
    const auto& images = std::get<PosedImages>(runner.get_data().input);
    for (std::size_t i = 0; i < images.model.images.size(); ++i) {
      if (!images.is_reference_image(i)) continue;
      for (const mvs::MapKind kind : {mvs::MapKind::filtered, mvs::MapKind::unfiltered})
        declaration.outputs.append_range(list_map_files(runner, images.model.images[i].name, kind));
    }
    return declaration;
  }

  void run(StageRunner& runner) override {
    const Context& context = runner.get_context();
    const ReconstructOptions& options = runner.get_options();
    StageData& data = runner.get_data();
    auto& images = std::get<PosedImages>(data.input);
    std::vector<Image<float>> depth_priors = plan_views(runner);
    StereoPlan& plan = data.plan.value();
    if (parse_crop_option(options.surface.crop).mode == CropOption::Mode::subject) meshing::validate_orbit(plan.model);
    // A budget that is too small and a conflicting output are rejected before any image is read.
    plan_memory_budget(context, images, plan.views, nullptr,
                       runner.has_stage("texture") ? estimate_texture_stage_bytes(context, images, plan) : 0);
    declare_view_files(runner);

    const MemoryBudget budget =
        plan_memory_budget(context, images, plan.views, runner.open_checkpoint().get_blob_store(), 0, options.dmb);
    require_equal_on_all_ranks(context.get_communicator(), compute_view_fingerprint(plan.views));
    release_large_device_photos(context, images);
    writer_.emplace(runner, budget.writer_thread_count);
    compute_maps(runner, budget.storage, std::move(depth_priors));

    const auto finish_maps = [this] {
      if (writer_) writer_->finish();
      writer_.reset();
    };
    // If memory is short, the next stages need the writer's part of the budget.
    if (budget.writer_thread_count == 1 || budget.storage.host_cache_bytes == 0) finish_maps();
    runner.add_pending_write([this, finish_maps] {
      finish_maps();
      if (model_job_.valid()) model_job_.get();
    });
  }

 private:
  static constexpr const char* name = "stereo";

  /// Sets the runner's plan, and returns the views' depth priors if the options ask for them.
  static std::vector<Image<float>> plan_views(StageRunner& runner) {
    ReconstructOptions options = runner.get_options();
    StageData& data = runner.get_data();
    const auto& images = std::get<PosedImages>(data.input);
    if (data.report.track && options.max_image_size == 0)
      options.max_image_size = choose_video_image_size(images.model, data.report);
    StereoPlan& plan = data.plan.emplace(plan_stereo(runner.get_context(), images, options));
    std::vector<Image<float>> depth_priors;
    if (options.depth_use || !options.depth.empty())
      depth_priors = read_depth_priors(runner.get_context(), images, plan);
    if (options.depth_use == DepthUse::fuse) fit_views_to_depths(depth_priors, plan);
    data.report.warnings.append_range(plan.warnings);
    return depth_priors;
  }

  /// The names of the views are known only once they are planned.
  void declare_view_files(StageRunner& runner) const {
    if (!runner.is_root() || !writes_workspace_) return;
    for (const PosedImage& image : runner.get_data().plan->model.images) {
      std::vector<Path> names = list_map_files(runner, image.name, mvs::MapKind::filtered);
      names.push_back(runner.get_output_names().get_image_directory() / image.name);
      if (runner.get_options().keep_unfiltered)
        names.append_range(list_map_files(runner, image.name, mvs::MapKind::unfiltered));
      runner.get_transaction().declare(name, names);
    }
  }

  void start_writing_model(StageRunner& runner) {
    if (!runner.is_root() || !writes_workspace_) return;
    model_job_ = std::async(std::launch::async, [&runner, staging = runner.open_staging_workspace()] {
      const StageData& data = runner.get_data();
      std::vector<std::size_t> source_counts;
      for (const StereoView& view : data.plan->views) source_counts.push_back(view.sources.size());
      write_workspace_model(runner.get_context().threads(), staging, data.plan->model,
                            std::get<PosedImages>(data.input).encoding, source_counts);
    });
  }

  /// Sets the runner's maps. Each image and each map is passed to the writer as soon as it is final.
  void compute_maps(StageRunner& runner, const mvs::Storage& storage, std::vector<Image<float>> depth_priors) {
    const Context& context = runner.get_context();
    const ReconstructOptions& options = runner.get_options();
    StageData& data = runner.get_data();
    auto& images = std::get<PosedImages>(data.input);
    const StereoPlan& plan = *data.plan;
    ViewPhotoSource photos{.images = images, .faces = plan.faces, .on_finished = [&] {
                             images.device_photos.clear();
                             start_writing_model(runner);
                           }};
    mvs::StereoListener listener{.on_map = [&](int view, const mvs::SharedBlob& layer) {
      if (images.is_reference_image(view)) writer_->write_maps(view, layer);
    }};
    if (writes_workspace_) {
      listener.on_photo = [&](int view, const mvs::SharedBlob& layer) {
        if (images.is_reference_image(view)) writer_->write_image(view, layer);
      };
      photos.on_masked_photo = [&](int view, Photo photo) {
        if (images.is_reference_image(view)) writer_->write_masked_image(view, std::move(photo));
      };
    }
    if (options.depth_use == DepthUse::fuse) {
      const auto convert_prior = [&](int view) {
        return mvs::compute_depth_normals(std::move(depth_priors[view]), plan.views[view].camera);
      };
      data.maps = mvs::import_depth_maps(context, plan.views, std::ref(photos), storage, convert_prior, listener);
      return;
    }
    const Timer timer;
    const StereoOptions stereo_options{options.quality, options.seed, options.matching};
    StereoResult result =
        mvs::compute_depth_maps(context, plan.views, std::ref(photos), storage, stereo_options, listener, depth_priors);
    data.maps = std::move(result.maps);
    data.report.stereo = {
        .seconds = plan.seconds + timer.get_elapsed_seconds() - photos.seconds,
        .views = plan.views.size(),
        .options = stereo_options,
        .levels = result.levels,
        .batches = result.batches,
        .counts = result.counts,
        .unconfirmed_images = list_unconfirmed_images(images, plan, result.kept_pixel_counts, data.report.warnings)};
  }

  bool writes_workspace_;
  std::optional<MapWriter> writer_;
  std::future<void> model_job_;
};

}  // namespace

std::shared_ptr<Stage> make_stereo_stage(StereoOutput output) { return std::make_shared<StereoStage>(output); }

}  // namespace rayknit::pipeline
