#include <fmt/format.h>

#include "rayknit/core/error.h"
#include "rayknit/pipeline/input/original_photos.h"
#include "rayknit/pipeline/stage_runner.h"
#include "rayknit/pipeline/stages/stages.h"

namespace rayknit::pipeline {
namespace {

class OriginalPhotosStage final : public Stage {
 public:
  OriginalPhotosStage(Path directory, Path source_path)
      : directory_(std::move(directory)), source_path_(std::move(source_path)) {}

  [[nodiscard]] StageDeclaration declare(const StageRunner& /*runner*/) const override {
    return {.name = "original_photos"};
  }

  void run(StageRunner& runner) override {
    StageData& data = runner.get_data();
    StereoPlan& plan = data.plan.value();
    std::optional<OriginalPhotos> originals;
    try {
      originals = open_original_photos(runner.get_context().threads(), directory_, plan.model, source_path_);
    } catch (const InputError& error) {
      if (!source_path_.empty()) throw;
      data.report.warnings.push_back(
          fmt::format("the texture comes from the workspace's images, which may be reduced; set `source` to the "
                      "original input. {}",
                      error.what()));
    }
    if (!originals) return;
    data.input = std::move(originals->images);
    plan.faces = std::move(originals->faces);
  }

 private:
  Path directory_, source_path_;
};

}  // namespace

std::shared_ptr<Stage> make_original_photos_stage(Path directory, Path source_path) {
  return std::make_shared<OriginalPhotosStage>(std::move(directory), std::move(source_path));
}

}  // namespace rayknit::pipeline
