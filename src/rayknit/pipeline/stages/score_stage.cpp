#include <algorithm>

#include "rayknit/io/colmap_map.h"
#include "rayknit/pipeline/stage_runner.h"
#include "rayknit/pipeline/stages/stages.h"

namespace rayknit::pipeline {
namespace {

class ScoreStage final : public Stage {
 public:
  ScoreStage(SyntheticScene scene, SyntheticOptions options) : scene_(std::move(scene)), options_(std::move(options)) {}

  [[nodiscard]] StageDeclaration declare(const StageRunner& /*runner*/) const override { return {.name = "score"}; }

  void run(StageRunner& runner) override {
    runner.finish_pending_writes();
    StageData& data = runner.get_data();
    const Model& model = data.plan->model;
    // Reduced or undistorted images have their pixels on other rays, so the truth is rendered for their cameras.
    SyntheticOptions view_options = options_;
    std::vector<Image<float>> depths, normals;
    for (std::size_t i = 0; i < scene_.model.images.size(); ++i) {
      const std::string& name = scene_.model.images[i].name;
      Camera& camera = view_options.cameras[i];
      // The pixels of an unregistered photo count as not estimated.
      const auto image = std::ranges::find(model.images, name, &PosedImage::name);
      const bool is_registered = image != model.images.end();
      if (is_registered) camera = model.cameras.at(image->camera_id);
      const auto read_map = [&](std::string_view kind, int channel_count) {
        return is_registered ? read_colmap_map(runner.get_results().get_map_path(kind, name), channel_count)
                             : Image<float>(camera.width, camera.height, channel_count);
      };
      depths.push_back(read_map("depth", 1));
      normals.push_back(read_map("normal", 3));
    }
    if (view_options.cameras != options_.cameras)
      scene_.truth = synthetic::render_ground_truth(runner.get_context().threads(), view_options);
    if (!options_.true_cameras) synthetic::align_depth_scale(depths, scene_.truth);
    data.report.score = synthetic::score_depth(depths, scene_.truth);
    data.report.normal_score = synthetic::score_normals(normals, scene_.truth);
  }

 private:
  SyntheticScene scene_;
  SyntheticOptions options_;
};

}  // namespace

std::shared_ptr<Stage> make_score_stage(SyntheticScene scene, SyntheticOptions options) {
  return std::make_shared<ScoreStage>(std::move(scene), std::move(options));
}

}  // namespace rayknit::pipeline
