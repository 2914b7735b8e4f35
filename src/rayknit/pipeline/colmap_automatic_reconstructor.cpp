#include <fmt/format.h>

#include "rayknit/core/timer.h"
#include "rayknit/io/colmap_model.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/pipeline/colmap_commands.h"
#include "rayknit/pipeline/colmap_sfm.h"

namespace rayknit::pipeline {
namespace {

/// Runs stereo, fusion and meshing on one model, and returns their report.
Report reconstruct_dense_model(const Context& context, const Path& model_directory, const Path& image_directory,
                               const Path& directory, const AutomaticReconstructionOptions& options) {
  const ReconstructOptions stereo_options{.max_image_size = options.max_image_size,
                                          .masks = options.extraction.mask_directory,
                                          .images = image_directory,
                                          .overwrite = options.overwrite};
  Report report = stereo(context, model_directory, directory, stereo_options);
  const Report fusion = fuse(context, directory, {.overwrite = options.overwrite});
  const Report meshing = mesh(context, directory, directory, {.overwrite = options.overwrite});
  report.fuse = fusion.fuse;
  report.mesh = meshing.mesh;
  report.warnings.append_range(fusion.warnings);
  report.warnings.append_range(meshing.warnings);
  return report;
}

}  // namespace

Report reconstruct_colmap_workspace(const Context& context, const Path& directory, const Path& image_directory,
                                    const AutomaticReconstructionOptions& options) {
  const Timer timer;
  const Path database_path = directory / "database.db", sparse_directory = directory / "sparse";
  Report report = extract_database_features(context, database_path, image_directory, options.extraction);
  const Report matching = match_database_images(context, database_path, options.matching);
  report.match = matching.match;
  report.warnings.append_range(matching.warnings);
  if (options.is_sparse) {
    const Report mapping = map_database_images(context, database_path, image_directory, sparse_directory,
                                               {.overwrite = options.overwrite});
    report.map = mapping.map;
    report.warnings.append_range(mapping.warnings);
  }
  if (options.is_dense && !find_colmap_model(sparse_directory / "0"))
    io::throw_file_error(sparse_directory / "0", "it has no model for the dense stages; pass --sparse 1");
  for (int index = 0; options.is_dense && find_colmap_model(sparse_directory / std::to_string(index)); ++index) {
    const std::string name = std::to_string(index);
    try {
      const Report dense = reconstruct_dense_model(context, sparse_directory / name, image_directory,
                                                   directory / "dense" / name, options);
      report.warnings.append_range(dense.warnings);
      if (index == 0)
        std::tie(report.stereo, report.fuse, report.mesh) = std::tie(dense.stereo, dense.fuse, dense.mesh);
    } catch (const EmptyResult& error) {
      if (index == 0) throw;
      report.warnings.push_back(fmt::format("model {} has no dense result: {}", index, error.what()));
    }
  }
  report.finalize(context, timer.get_elapsed_seconds());
  return report;
}

}  // namespace rayknit::pipeline
