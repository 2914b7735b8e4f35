#include "rayknit/pipeline/export/export_formats.h"
#include "rayknit/pipeline/export/mesh_export.h"
#include "rayknit/pipeline/stages/cloud_fusion.h"
#include "rayknit/pipeline/stages/memory_budget.h"
#include "rayknit/pipeline/stages/mesh_output.h"
#include "rayknit/pipeline/stages/stages.h"
#include "rayknit/surface/meshing/tiled_meshing.h"

namespace rayknit::pipeline {
namespace {

class MeshStage final : public Stage {
 public:
  [[nodiscard]] StageDeclaration declare(const StageRunner& runner) const override {
    return declare_mesh_stage(runner, OptionGroup::meshing);
  }

  void run(StageRunner& runner) override {
    StageData& data = runner.get_data();
    const DepthMaps& maps = *data.maps;
    if (!data.cloud_sample) sample_cloud(data, fuse_within_budget(maps));
    const Timer timer;
    data.cloud_sample->broadcast(runner.get_context().get_communicator());
    const surface::MeshingOptions options = make_meshing_options(
        runner, [&] { return meshing::find_subject_box(data.plan->model, data.cloud_sample->list_positions()); });
    const std::optional<surface::ClosedMesh> mesh =
        surface::compute_photo_mesh(maps, *data.cloud_sample, options, get_mesh_memory(maps));
    if (mesh) output_.write(runner, *mesh, options, timer.get_elapsed_seconds(), maps.views().size());
  }

 private:
  MeshOutput output_;
};

}  // namespace

StageDeclaration declare_mesh_stage(const StageRunner& runner, OptionGroup option_group) {
  StageDeclaration declaration{
      .name = "mesh", .option_groups = {option_group}, .outputs = {runner.get_output_names().get_mesh_path()}};
  declaration.stale_owners.emplace_back("texture");
  declaration.stale_owners.push_back(get_export_owner(textured_obj_name));
  for (const Path& name : list_workspace_export_names()) {
    if (name.stem() == "mesh") declaration.stale_owners.push_back(get_export_owner(name));
  }
  return declaration;
}

std::shared_ptr<Stage> make_mesh_stage() { return std::make_shared<MeshStage>(); }

}  // namespace rayknit::pipeline
