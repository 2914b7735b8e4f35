#include "rayknit/pipeline/adjust_model.h"
#include "rayknit/pipeline/stages/pose_checkpoint.h"
#include "rayknit/pipeline/stages/stages.h"

namespace rayknit::pipeline {
namespace {

/// Every rank solves the whole problem, and gets the same result.
class AdjustStage final : public Stage {
 public:
  explicit AdjustStage(AdjustModelOptions options) : options_(std::move(options)) {}

  [[nodiscard]] StageDeclaration declare(const StageRunner& /*runner*/) const override {
    return {.name = name, .option_groups = {OptionGroup::adjustment}, .is_resumable = true};
  }

  void run(StageRunner& runner) override {
    auto& images = std::get<PosedImages>(runner.get_data().input);
    if (std::optional<Model> model = restore_pose_checkpoint(runner, name)) {
      images.model = std::move(*model);
      return;
    }
    // Unreadable images are reported before any long work.
    images.read_photos(runner.get_context(), [](std::size_t, const Photo&) {});
    adjust_posed_model(runner.get_context(), images.model, options_, runner.get_data().report);
    save_pose_checkpoint(runner, name, images.model);
  }

 private:
  static constexpr const char* name = "adjust";
  AdjustModelOptions options_;
};

}  // namespace

std::shared_ptr<Stage> make_adjust_stage(AdjustModelOptions options) {
  return std::make_shared<AdjustStage>(std::move(options));
}

}  // namespace rayknit::pipeline
