#include <numeric>

#include "rayknit/image/masks.h"
#include "rayknit/io/mask_file.h"
#include "rayknit/pipeline/stages/stages.h"
#include "rayknit/pipeline/stages/workspace_files.h"

namespace rayknit::pipeline {
namespace {

class UndistortStage final : public Stage {
 public:
  explicit UndistortStage(int source_count) : source_count_(source_count) {}

  [[nodiscard]] StageDeclaration declare(const StageRunner& runner) const override {
    // The stereo stage writes the same files, so the two are one owner.
    return {.name = "stereo",
            .option_groups = {OptionGroup::view_preparation},
            .outputs = declare_workspace_outputs(runner)};
  }

  void run(StageRunner& runner) override {
    const Context& context = runner.get_context();
    const auto& images = std::get<PosedImages>(runner.get_data().input);
    const PinholeModel pinholes =
        convert_to_pinholes(context.threads(), images.model, runner.get_options().max_image_size);
    const std::vector<PosedImage>& views = pinholes.model.images;
    std::vector<Pinhole> cameras;
    for (const PosedImage& view : views) cameras.push_back(pinholes.model.cameras.at(view.camera_id).paraxial());
    std::vector<int> view_indices(views.size());
    std::ranges::iota(view_indices, 0);

    const Workspace staging = runner.open_staging_workspace();
    resample_views(context, images, pinholes.faces, cameras, view_indices, [&](std::size_t view, Photo photo) {
      if (has_mask(photo)) write_mask(get_view_mask_path(staging, views[view].name), photo);
      write_view_image(staging.get_image_directory() / views[view].name, images, pinholes.faces[view].image_index,
                       cameras[view], [&] { return std::make_shared<const Photo>(std::move(photo)); });
    });
    write_workspace_model(context.threads(), staging, pinholes.model, ModelEncoding::binary,
                          std::vector<std::size_t>(views.size(), source_count_));
    // COLMAP's stereo does not create these directories.
    for (const PosedImage& view : views) {
      for (const char* kind : {"depth_maps", "normal_maps", "consistency_graphs"})
        create_directories((staging.get_stereo_directory() / kind / view.name).parent_path());
    }
    runner.get_data().report.warnings = images.warnings;
  }

 private:
  int source_count_;
};

}  // namespace

std::shared_ptr<Stage> make_undistort_stage(int source_count) { return std::make_shared<UndistortStage>(source_count); }

}  // namespace rayknit::pipeline
