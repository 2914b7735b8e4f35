#include "rayknit/pipeline/export/export_index.h"

#include <fmt/format.h>

#include "rayknit/io/colmap_map.h"
#include "rayknit/pipeline/workspace/manifest.h"

namespace rayknit::pipeline {
namespace {

nlohmann::ordered_json describe_exported_view(const ViewExport& view_export, std::size_t view_index) {
  const ExportedView& view = view_export.views[view_index];
  Pinhole camera = view.camera;
  // Without images, the maps are exported at their stored size.
  if (!view_export.writer.has_images && view.has_depth()) {
    const Vec2<int> size = colmap_map_size(view.depth_map_path);
    camera = camera.resized(size.x, size.y);
  }
  nlohmann::ordered_json entry = {{"name", view.stem},
                                  {"source", view_export.plan.model.images[view_index].name},
                                  {"width", camera.width},
                                  {"height", camera.height},
                                  {"fx", camera.fx},
                                  {"fy", camera.fy},
                                  {"cx", camera.cx},
                                  {"cy", camera.cy},
                                  {"camera_from_world", to_matrix_rows(view.camera_from_world)}};
  if (view.depth_per_step) entry["depth_per_step"] = *view.depth_per_step;
  return entry;
}

/// Returns every file name that any view format has for the views in `index`. Release 0.1 removed no stale files, so a
/// directory may contain those of several formats.
std::vector<std::string> list_possible_export_files(const nlohmann::json& index) {
  std::vector<std::string> names = {std::string(export_index_name), "transforms.json", "points.ply", "pair.txt"};
  for (const char* name : {"cameras.bin", "images.bin", "points3D.bin", "points3D.ply", "depth_params.json"})
    names.push_back(fmt::format("sparse/0/{}", name));
  if (!index.contains("views")) return names;
  for (const nlohmann::json& view : index["views"]) {
    if (!view.contains("name") || !view["name"].is_string()) continue;
    const std::string stem = view["name"];
    if (stem.contains('/')) continue;
    names.push_back(fmt::format("cams/{}_cam.txt", stem));
    names.push_back(fmt::format("masks/{}.png", stem));
    for (const char* extension : {"jpg", "png"}) names.push_back(fmt::format("images/{}.{}", stem, extension));
    for (const char* subdirectory : {"depths", "depth", "normal", "confidence"}) {
      for (const char* extension : {"npy", "pfm", "png"})
        names.push_back(fmt::format("{}/{}.{}", subdirectory, stem, extension));
    }
  }
  return names;
}

}  // namespace

std::array<std::array<double, 4>, 4> to_matrix_rows(const Pose& pose) {
  const auto [x, y, z] = pose.rotation.matrix();
  const Vec3d t = pose.translation;
  return {{{x.x, y.x, z.x, t.x}, {x.y, y.y, z.y, t.y}, {x.z, y.z, z.z, t.z}, {0, 0, 0, 1}}};
}

void write_export_json(const Path& path, const nlohmann::ordered_json& document) {
  write_file(path, document.dump(1, ' ', false, nlohmann::ordered_json::error_handler_t::replace) + '\n');
}

void write_export_index(const ViewExport& view_export) {
  const Vec3d origin = view_export.origin;
  nlohmann::ordered_json index = {{"format", view_export.options.format_name},
                                  {"origin", {origin.x, origin.y, origin.z}}};
  for (std::size_t i = 0; i < view_export.views.size(); ++i)
    index["views"].push_back(describe_exported_view(view_export, i));
  write_export_json(view_export.options.output_directory / export_index_name, index);
}

std::vector<Path> list_indexed_export_files(const Path& directory, const Path& name) {
  const Path export_directory = directory / name;
  const std::optional<FileSignature> index_signature = get_file_signature(export_directory / export_index_name);
  if (!index_signature) return {};
  const auto index = nlohmann::json::parse(read_file(export_directory / export_index_name), nullptr, false);
  if (!index.contains("format") || !index.contains("origin")) return {};

  // An export that was moved into a workspace has a manifest in its directory. Without one, a file is edited if it is
  // newer than the index, which is written last. The tolerance is for copies that do not preserve modification times.
  constexpr std::int64_t mtime_tolerance_ns = 2'000'000'000;
  const Manifest local_manifest = read_manifest_file(export_directory / manifest_name);
  const auto is_unedited = [&](const std::string& file_name) {
    const Path path = export_directory / file_name;
    if (const auto entry = local_manifest.find(file_name); entry != local_manifest.end())
      return is_unmodified(path, entry->second);
    const std::optional<FileSignature> signature = get_file_signature(path);
    return signature && signature->mtime_ns - index_signature->mtime_ns <= mtime_tolerance_ns;
  };
  std::vector<Path> paths;
  for (const std::string& file_name : list_possible_export_files(index)) {
    if (is_unedited(file_name)) paths.push_back(name / file_name);
  }
  // The workspace's manifest supersedes that one.
  if (!name.empty() && local_manifest.contains(std::string(export_index_name))) paths.push_back(name / manifest_name);
  return paths;
}

}  // namespace rayknit::pipeline
