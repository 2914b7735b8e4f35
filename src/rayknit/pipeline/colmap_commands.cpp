#include "rayknit/pipeline/colmap_commands.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <numeric>
#include <unordered_map>

#include "rayknit/core/error.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/file/text_reader.h"
#include "rayknit/io/image_lists.h"
#include "rayknit/io/view_lists.h"
#include "rayknit/pipeline/export/export_formats.h"
#include "rayknit/pipeline/input/auxiliary_files.h"
#include "rayknit/pipeline/input/image_headers.h"
#include "rayknit/pipeline/stages/stages.h"
#include "rayknit/pipeline/stages/workspace_files.h"
#include "rayknit/scene/model_editing.h"

namespace rayknit {
namespace pipeline {
namespace {

/// Followed by the file name, it is the owner of a cloud that is not the workspace's fused.ply.
constexpr const char* named_cloud_owner_prefix = "fuse:";

PosedImages open_dense_workspace(const Threads& threads, const Workspace& workspace) {
  complete_interrupted_commit(threads, workspace.get_directory());
  if (!find_colmap_model(workspace.get_model_directory())) {
    throw InputError(fmt::format("{}: it has no model; give the directory that image_undistorter wrote",
                                 workspace.get_model_directory().string()));
  }
  PosedImages images = open_posed_images(threads, workspace.get_directory());
  require_pinhole_cameras(images);
  fit_cameras_to_images(threads, images);
  return images;
}

/// Removes the images that the file at `list_path` does not name. Like COLMAP, it warns about a name that the model
/// lacks, since such a list usually includes images that could not be registered.
void keep_listed_images(const Threads& threads, const Path& list_path, PosedImages& images) {
  constexpr std::size_t max_name_count = 5;
  const std::vector<std::string> names = images.get_image_names();
  std::unordered_map<std::string_view, int> index_by_name;
  for (int i = 0; i < std::ssize(names); ++i) index_by_name.emplace(names[i], i);
  std::vector<int> image_indices;
  std::vector<std::string> unmatched_names;
  io::TextReader reader(threads, list_path);
  reader.set_known_names(names);
  while (reader.read_next_line()) {
    const std::string_view name = reader.read_rest_of_line("an image name");
    if (const auto entry = index_by_name.find(name); entry != index_by_name.end()) {
      image_indices.push_back(entry->second);
    } else {
      unmatched_names.emplace_back(name);
    }
  }
  if (image_indices.empty()) {
    io::throw_file_error(list_path, fmt::format("no line is the name of one of the model's images, such as {}",
                                                names.empty() ? "" : names.front()));
  }
  keep_images(images.model, image_indices);
  if (unmatched_names.empty()) return;
  images.warnings.push_back(
      fmt::format("{}: {} of the listed images are not in the model, and are skipped: {}{}", list_path.string(),
                  unmatched_names.size(),
                  fmt::join(std::span(unmatched_names).first(min(unmatched_names.size(), max_name_count)), ", "),
                  unmatched_names.size() > max_name_count ? ", ..." : ""));
}

/// Excludes the images that fusion.cfg does not list, and those without a map.
void select_fused_images(const Threads& threads, const Workspace& workspace, PosedImages& images) {
  const std::vector<std::string> names = images.get_image_names();
  std::vector<int> image_indices(names.size());
  std::ranges::iota(image_indices, 0);
  if (exists(workspace.get_fusion_list_path()))
    image_indices = read_image_list(threads, workspace.get_fusion_list_path(), names);
  const std::size_t missing_count =
      std::erase_if(image_indices, [&](int image) { return !exists(workspace.get_map_path("depth", names[image])); });
  if (image_indices.size() < 2) {
    throw InputError(
        fmt::format("{}: fusion needs two listed images with a map such as {}, and finds {}; run patch_match_stereo, "
                    "and check --input_type",
                    workspace.get_directory().string(),
                    workspace.get_map_path("depth", names.front()).filename().string(), image_indices.size()));
  }
  if (missing_count > 0)
    images.warnings.push_back(fmt::format("images excluded, since they have no map: {}", missing_count));
  images.source_rules.assign(names.size(), {.is_left_out = true});
  for (const int image : image_indices) images.source_rules[image] = {.is_reference = true};
}

/// Removes the clouds, meshes and exports that were computed from the workspace's previous maps.
class InvalidateFusionStage final : public Stage {
 public:
  [[nodiscard]] StageDeclaration declare(const StageRunner& /*runner*/) const override {
    return {.name = "invalidate_fusion", .stale_owners = {"fuse", "mesh", "texture"}};
  }

  void declare_outputs(StageRunner& runner, const StageDeclaration& declaration) const override {
    Stage::declare_outputs(runner, declaration);
    OutputTransaction& transaction = runner.get_transaction();
    for (const Path& name : list_workspace_export_names()) transaction.invalidate(get_export_owner(name));
    for (const auto& [name, record] : transaction.get_manifest()) {
      if (record.owner.starts_with(named_cloud_owner_prefix)) transaction.invalidate(record.owner);
    }
  }

  void run(StageRunner& /*runner*/) override {}
};

}  // namespace
}  // namespace pipeline

Report undistort_images(const Context& context, const Path& model, const Path& image_directory, const Path& output,
                        const UndistortOptions& options) {
  using namespace pipeline;
  RunSettings settings{"image_undistorter", output, RunMode::replace_without_report};
  const ReconstructOptions stage_options{.max_image_size = options.max_image_size, .overwrite = options.overwrite};
  validate_options(stage_options);
  PosedImages images = open_posed_images(context.threads(), model, image_directory);
  if (!options.image_list.empty()) keep_listed_images(context.threads(), options.image_list, images);
  fit_cameras_to_images(context.threads(), images);
  return StageRunner(context, std::move(settings), stage_options, std::move(images))
      .run({make_undistort_stage(options.sources)});
}

Report match_workspace(const Context& context, const Path& directory, MapType type, const ReconstructOptions& options) {
  using namespace pipeline;
  RunSettings settings{
      "patch_match_stereo", directory, RunMode::update, {.is_photometric = type == MapType::photometric}};
  validate_options(options);
  const Workspace workspace(directory, settings.names);
  PosedImages images = open_dense_workspace(context.threads(), workspace);
  find_workspace_masks(images, directory);
  if (exists(workspace.get_match_list_path()))
    images.source_rules =
        read_source_rules(context.threads(), workspace.get_match_list_path(), images.get_image_names());
  StageList stages = {make_stereo_stage(StereoOutput::maps), std::make_shared<InvalidateFusionStage>()};
  return StageRunner(context, std::move(settings), options, std::move(images)).run(std::move(stages));
}

Report fuse_workspace(const Context& context, const Path& directory, MapType type, const Path& cloud_path,
                      const Path& mask_directory, const FuseOptions& options) {
  using namespace pipeline;
  if (is_directory(cloud_path) || !cloud_path.has_filename())
    throw InputError(
        fmt::format("{}: it is a directory; name the cloud's file, such as fused.ply", cloud_path.string()));
  RunSettings settings{"stereo_fusion", directory, RunMode::update, {type == MapType::photometric, cloud_path}};
  const Workspace workspace(directory, settings.names);
  PosedImages images = open_dense_workspace(context.threads(), workspace);
  if (!mask_directory.empty()) find_masks(images, mask_directory);
  select_fused_images(context.threads(), workspace, images);

  // The cloud may be outside the workspace, so it has a transaction of its own.
  std::optional<OutputTransaction> cloud_transaction;
  if (weakly_canonical(absolute(cloud_path)) == weakly_canonical(absolute(Workspace(directory).get_cloud_path()))) {
    settings.names.cloud.clear();
  } else if (context.get_communicator().is_root()) {
    const std::string name = cloud_path.filename().string();
    cloud_transaction.emplace(context.threads(), cloud_path.parent_path(),
                              TransactionOptions{.name = name, .overwrite = options.overwrite});
    cloud_transaction->declare(named_cloud_owner_prefix + name, std::array<Path, 2>{name, name + ".vis"});
    settings.names.cloud = cloud_transaction->get_staging_directory() / name;
  }
  const ReconstructOptions stage_options{.overwrite = options.overwrite};
  Report report = StageRunner(context, std::move(settings), stage_options, std::move(images))
                      .run({make_read_maps_stage(directory), make_fuse_stage()});
  if (cloud_transaction) cloud_transaction->commit();
  return report;
}

}  // namespace rayknit
