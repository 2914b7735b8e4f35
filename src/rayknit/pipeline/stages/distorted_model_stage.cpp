#include <future>

#include "rayknit/pipeline/stage_runner.h"
#include "rayknit/pipeline/stages/stages.h"
#include "rayknit/pipeline/stages/workspace_files.h"

namespace rayknit::pipeline {
namespace {

class DistortedModelStage final : public Stage {
 public:
  explicit DistortedModelStage(SfmResult result) : precedes_stereo_(result == SfmResult::posed_images) {}

  [[nodiscard]] StageDeclaration declare(const StageRunner& runner) const override {
    // Structure from motion declares all of sparse/.
    if (!precedes_stereo_) return {.name = "distorted_model"};
    return {.name = "distorted_model",
            .outputs = list_colmap_file_paths(runner.get_output_names().get_distorted_model_directory() / "0")};
  }

  /// The model is written while stereo runs, which does not modify it.
  void run(StageRunner& runner) override {
    const Workspace staging = runner.open_staging_workspace();
    const Path directory =
        (precedes_stereo_ ? staging.get_distorted_model_directory() : staging.get_model_directory()) / "0";
    if (!runner.is_root()) return;
    job_ = std::async(std::launch::async, [&runner, directory] {
      write_colmap_model(runner.get_context().threads(), directory,
                         std::get<PosedImages>(runner.get_data().input).model, ModelEncoding::binary);
    });
    runner.add_pending_write([this] { job_.get(); });
  }

 private:
  bool precedes_stereo_;
  std::future<void> job_;
};

}  // namespace

std::shared_ptr<Stage> make_distorted_model_stage(SfmResult result) {
  return std::make_shared<DistortedModelStage>(result);
}

}  // namespace rayknit::pipeline
