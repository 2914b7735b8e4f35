#include <fmt/format.h>

#include "rayknit/core/error.h"
#include "rayknit/io/colmap_map.h"
#include "rayknit/io/colmap_map_file.h"
#include "rayknit/pipeline/stages/memory_budget.h"
#include "rayknit/pipeline/stages/stages.h"
#include "rayknit/pipeline/stages/view_photos.h"
#include "rayknit/pipeline/stages/workspace_files.h"
#include "rayknit/pipeline/workspace/marker.h"
#include "rayknit/stereo/streamed_stereo.h"

namespace rayknit::pipeline {
namespace {

/// Returns the views of a workspace at the sizes of their maps: COLMAP's may be smaller than its images.
StereoPlan plan_views_of_maps(const Context& context, const PosedImages& images, const Workspace& workspace) {
  StereoPlan plan = plan_stereo(context, images, {}, PointEstimation::for_whole_model);
  for (std::size_t i = 0; i < plan.views.size(); ++i) {
    if (plan.views[i].sources.empty()) continue;
    const Vec2<int> size = colmap_map_size(workspace.get_map_path("depth", images.model.images[i].name));
    const Path normal_path = workspace.get_map_path("normal", images.model.images[i].name);
    if (const Vec2<int> normal_size = colmap_map_size(normal_path);
        normal_size.x != size.x || normal_size.y != size.y) {
      throw InputError(fmt::format("{}: it is {} x {}, and its depth map is {} x {}; run stereo again",
                                   normal_path.string(), normal_size.x, normal_size.y, size.x, size.y));
    }
    plan.views[i].camera = plan.views[i].camera.resized(size.x, size.y);
  }
  return plan;
}

class ReadMapsStage final : public Stage {
 public:
  explicit ReadMapsStage(Path directory) : directory_(std::move(directory)) {}

  [[nodiscard]] StageDeclaration declare(const StageRunner& runner) const override {
    const auto& images = std::get<PosedImages>(runner.get_data().input);
    check_workspace_format(directory_);
    require_pinhole_cameras(images);
    const Workspace workspace(directory_, runner.get_settings().names);
    // The later stages save their points and tiles in this stage's blob store.
    StageDeclaration declaration{
        .name = "fusion", .input_files = {workspace.get_fusion_list_path()}, .is_resumable = true};
    for (const PosedImage& image : images.model.images) {
      for (const char* kind : {"depth", "normal"})
        declaration.input_files.push_back(workspace.get_map_path(kind, image.name));
    }
    return declaration;
  }

  void run(StageRunner& runner) override {
    const Context& context = runner.get_context();
    StageData& data = runner.get_data();
    const auto& images = std::get<PosedImages>(data.input);
    const Workspace workspace(directory_, runner.get_settings().names);
    StereoPlan& plan = data.plan.emplace(plan_views_of_maps(context, images, workspace));
    data.report.warnings.append_range(plan.warnings);
    const MemoryBudget budget =
        plan_memory_budget(context, images, plan.views, runner.open_checkpoint().get_blob_store());
    ViewPhotoSource photos{images, plan.faces};

    const Timer timer;
    double read_seconds = 0;
    data.maps = mvs::import_depth_maps(context, plan.views, std::ref(photos), budget.storage, [&](int view) {
      const Pinhole& camera = plan.views[view].camera;
      if (plan.views[view].sources.empty()) return DepthMap::blank(camera.width, camera.height);
      const Timer read_timer;
      const std::string& name = images.model.images[view].name;
      DepthMap map{io::read_map_file(workspace.get_map_path("depth", name), 1, &context.threads()),
                   io::read_map_file(workspace.get_map_path("normal", name), 3, &context.threads()),
                   {}};
      read_seconds += read_timer.get_elapsed_seconds();
      return map;
    });
    data.map_upload_seconds = timer.get_elapsed_seconds() - read_seconds - photos.seconds;
    if (runner.has_stage("texture")) mvs::reduce_device_cache(*data.maps);
  }

 private:
  Path directory_;
};

}  // namespace

std::shared_ptr<Stage> make_read_maps_stage(Path directory) {
  return std::make_shared<ReadMapsStage>(std::move(directory));
}

}  // namespace rayknit::pipeline
