#include "rayknit/pipeline/stages/cloud_fusion.h"
#include "rayknit/pipeline/stages/cloud_writer.h"
#include "rayknit/pipeline/stages/stages.h"

namespace rayknit::pipeline {
namespace {

class FuseStage final : public Stage {
 public:
  [[nodiscard]] StageDeclaration declare(const StageRunner& runner) const override {
    // A cloud at a path of the user's choice is in a transaction of its own directory.
    if (!runner.get_settings().names.cloud.empty())
      return {.name = "fuse", .option_groups = {OptionGroup::fusion}, .stale_owners = {}};
    const Workspace names = runner.get_output_names();
    return {.name = "fuse",
            .option_groups = {OptionGroup::fusion},
            .outputs = {names.get_cloud_path(), names.get_visibility_path()}};
  }

  void run(StageRunner& runner) override {
    StageData& data = runner.get_data();
    const Timer timer;
    const mvs::FusedCloud cloud = fuse_within_budget(*data.maps);
    sample_cloud(data, cloud);
    data.report.fuse = {.seconds = data.map_upload_seconds + timer.get_elapsed_seconds(), .points = cloud.size()};
    if (!runner.is_root()) return;
    writer_.emplace(runner, cloud);
    runner.add_pending_write([this] {
      writer_->finish();
      writer_.reset();
    });
  }

 private:
  std::optional<CloudWriter> writer_;
};

}  // namespace

std::shared_ptr<Stage> make_fuse_stage() { return std::make_shared<FuseStage>(); }

}  // namespace rayknit::pipeline
