#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "rayknit/core/error.h"
#include "rayknit/io/file/output_file.h"
#include "rayknit/io/mesh_formats.h"
#include "rayknit/pipeline/export/export_formats.h"
#include "rayknit/pipeline/export/map_export.h"
#include "rayknit/pipeline/stage_runner.h"
#include "rayknit/pipeline/stages/stages.h"

namespace rayknit::pipeline {
namespace {

/// Returns the photos that this run's views were reduced from.
std::optional<OriginalPhotos> find_run_originals(StageRunner& runner, const PosedImages& workspace_images) {
  const StageData& data = runner.get_data();
  if (data.plan) return OriginalPhotos{std::get<PosedImages>(data.input), data.plan->faces};
  // The results of an identical run are reused, so no stage has opened the photos.
  return open_export_originals(runner.get_context().threads(), runner.get_results().get_directory(), workspace_images);
}

void export_workspace_views(StageRunner& runner, ExportFormat format, const Path& output) {
  const auto& writer = std::get<ViewWriter>(get_export_format_row(format).writer);
  const Path workspace_directory = runner.get_results().get_directory();
  PosedImages images = open_export_images(runner.get_context().threads(), workspace_directory, {}, writer);
  const std::optional<OriginalPhotos> originals = runner.get_options().full_size_images && writer.is_for_splatting
                                                      ? find_run_originals(runner, images)
                                                      : std::nullopt;
  export_views(runner.get_context(), std::move(images), writer,
               {.input = workspace_directory,
                .output_directory = output,
                .format_name = get_export_format_name(format),
                .max_point_count = runner.get_options().max_points,
                .originals = originals ? &*originals : nullptr});
}

void export_workspace_mesh(StageRunner& runner, ExportFormat format, const Path& mesh_path, const Path& output) {
  const Threads& threads = runner.get_context().threads();
  ExportMesh mesh = read_export_mesh(threads, mesh_path);
  // This run's report is not written yet.
  mesh.report = runner.get_data().report;
  const std::string owner = get_export_owner(output.filename());
  runner.get_transaction().declare(owner, list_mesh_export_files(format, output.filename(), mesh));
  std::get<MeshWriter>(get_export_format_row(format).writer)(threads, output, mesh);
}

/// A killed run may have left files that are as large as the maps, which could fill the disk.
void remove_interrupted_maps(io::DirectoryBlobStore& blob_store, const Path& staging_directory) {
  blob_store.clear();
  std::error_code ignored_error;  // The directory may not exist.
  for (const Path& path : std::filesystem::directory_iterator(staging_directory, ignored_error)) {
    if (io::is_partial_file(path)) remove(path);
  }
}

/// Writes all map formats together, since the two rasters share their heights. All ranks call it.
void export_workspace_maps(StageRunner& runner, const Path& staging_directory) {
  const ReconstructOptions& options = runner.get_options();
  MapExportOptions map_options{{}, options.crs, options.resolution_m};
  for (const ExportFormat format : options.to) {
    if (is_map_format(format)) map_options.paths[format] = staging_directory / export_name(format);
  }
  if (map_options.paths.empty()) return;
  const Context& context = runner.get_context();
  // The options of exports are not part of the checkpoint's fingerprint, so these blobs are apart from the others.
  io::DirectoryBlobStore blob_store(runner.open_checkpoint().get_path() / "maps");
  map_options.ranks = {&context.get_communicator(), &blob_store};
  if (runner.is_root()) remove_interrupted_maps(blob_store, staging_directory);
  context.get_communicator().barrier();
  const Workspace workspace = runner.get_results();
  StageData& data = runner.get_data();
  runner.mark_report_changed();
  if (data.plan) {
    data.report.map_export = export_maps(
        context, {workspace, data.plan->model, std::get<PosedImages>(data.input), data.plan->faces}, map_options);
    return;
  }
  // The results of an identical run are reused, so no stage has opened the photos.
  const PosedImages images = open_posed_images(context.threads(), workspace.get_directory());
  const OriginalPhotos photos =
      open_map_photos(context.threads(), workspace.get_directory(), images, data.report.warnings);
  data.report.map_export = export_maps(context, {workspace, images.model, photos.images, photos.faces}, map_options);
}

class ExportStage final : public Stage {
 public:
  [[nodiscard]] StageDeclaration declare(const StageRunner& runner) const override {
    const bool has_views = get_input_kind(runner.get_data().input) != InputKind::rgbd_sequence;
    for (const ExportFormat format : runner.get_options().to) {
      if (has_views || is_mesh_format(format)) continue;
      throw InputError(
          fmt::format("`to` is '{}', and an RGB-D recording gives a mesh alone; export it to glb, obj or stl",
                      get_export_format_name(format)));
    }
    return {.name = "export", .option_groups = {OptionGroup::exports}, .is_repeated = true};
  }

  /// Each export has an owner of its own, which it shares with `convert`.
  void declare_outputs(StageRunner& runner, const StageDeclaration& /*declaration*/) const override {
    for (const ExportFormat format : runner.get_options().to)
      declare_export(runner.get_transaction(), runner.get_settings().output_directory, format, export_name(format));
    // The other files of the textured model are declared once their number is known.
    if (std::ranges::contains(runner.get_options().to, ExportFormat::obj))
      runner.get_transaction().declare(get_export_owner(textured_obj_name),
                                       list_textured_obj_files(textured_obj_name, 1));
  }

  void run(StageRunner& runner) override {
    const ReconstructOptions& options = runner.get_options();
    if (options.to.empty()) return;
    const Path staging_directory = runner.open_staging_workspace().get_directory();
    runner.finish_pending_writes();
    // An export reads the results from their files, and gets their memory.
    runner.get_data().maps.reset();
    export_workspace_maps(runner, staging_directory);
    if (!runner.is_root()) return;
    for (const ExportFormat format : std::set(options.to.begin(), options.to.end())) {
      if (is_map_format(format)) continue;
      const Path output = staging_directory / export_name(format);
      remove_all(output);
      if (is_view_format(format)) {
        export_workspace_views(runner, format, output);
      } else if (is_mesh_format(format)) {
        export_workspace_mesh(runner, format, runner.get_results().get_mesh_path(), output);
      }
    }
    const Path textured_path = runner.get_results().get_textured_mesh_path();
    if (std::ranges::contains(options.to, ExportFormat::obj) && exists(textured_path))
      export_workspace_mesh(runner, ExportFormat::obj, textured_path, staging_directory / textured_obj_name);
  }
};

}  // namespace

std::shared_ptr<Stage> make_export_stage() { return std::make_shared<ExportStage>(); }

}  // namespace rayknit::pipeline
