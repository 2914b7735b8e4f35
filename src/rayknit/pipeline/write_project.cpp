#include "rayknit/io/colmap_model.h"
#include "rayknit/io/photo.h"
#include "rayknit/pipeline/reconstruct.h"
#include "rayknit/pipeline/workspace/marker.h"
#include "rayknit/pipeline/workspace/output_transaction.h"
#include "rayknit/pipeline/workspace/workspace.h"

namespace rayknit {

void write_project(const Threads& threads, const Path& directory, const SyntheticScene& scene,
                   const ProjectOptions& options) {
  // These are the directories of a workspace, and have that owner.
  const std::string owner = "stereo";
  pipeline::OutputTransaction transaction(threads, directory, {.name = "project", .overwrite = options.overwrite});
  const pipeline::Workspace names({}), staging(transaction.get_staging_directory());
  transaction.declare(owner, std::array<Path, 3>{names.get_image_directory() / "", names.get_model_directory() / "",
                                                 pipeline::marker_name});
  transaction.invalidate(owner);
  pipeline::write_marker(staging.get_directory());
  write_colmap_model(threads, staging.get_model_directory(), scene.model, ModelEncoding::text);
  threads.for_each(scene.photos.size(), [&](std::size_t i) {
    write_photo(staging.get_image_directory() / scene.model.images[i].name, scene.photos[i]);
  });
  transaction.commit();
}

}  // namespace rayknit
