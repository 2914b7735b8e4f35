#include "rayknit/pipeline/export/export_formats.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "rayknit/core/error.h"
#include "rayknit/io/file/directory_listing.h"
#include "rayknit/io/mesh_formats.h"
#include "rayknit/pipeline/export/export_index.h"
#include "rayknit/pipeline/export/view_writers.h"

namespace rayknit::pipeline {
namespace {

constexpr auto export_format_table = std::to_array<ExportFormatRow>({
    {.format = ExportFormat::gaussian_splatting,
     .writer = ViewWriter{.write_files = write_gaussian_splatting,
                          .has_images = true,
                          .centers_principal_point = true,
                          .has_masks_in_alpha = true,
                          .is_for_splatting = true},
     .workspace_name = "gaussian-splatting"},
    {.format = ExportFormat::nerfstudio,
     .writer = ViewWriter{.write_files = write_nerfstudio, .has_images = true, .is_for_splatting = true},
     .workspace_name = "nerfstudio"},
    {.format = ExportFormat::mvsnet,
     .writer = ViewWriter{.write_files = write_mvsnet, .has_images = true, .naming = ViewNaming::numbered_jpeg},
     .workspace_name = "mvsnet"},
    {.format = ExportFormat::npy, .writer = ViewWriter{.write_files = write_npy_maps}, .workspace_name = "npy"},
    {.format = ExportFormat::pfm, .writer = ViewWriter{.write_files = write_pfm_maps}, .workspace_name = "pfm"},
    {.format = ExportFormat::png, .writer = ViewWriter{.write_files = write_png_maps}, .workspace_name = "png"},
    {.format = ExportFormat::glb, .writer = write_glb_export, .workspace_name = "mesh.glb", .extension = ".glb"},
    {.format = ExportFormat::obj, .writer = write_obj_export, .workspace_name = "mesh.obj", .extension = ".obj"},
    {.format = ExportFormat::stl, .writer = write_stl_export, .workspace_name = "mesh.stl", .extension = ".stl"},
    {.format = ExportFormat::bal, .writer = BundleFormat::bal},
    {.format = ExportFormat::bundler, .writer = BundleFormat::bundler},
    {.format = ExportFormat::nvm, .writer = BundleFormat::nvm},
    {.format = ExportFormat::colmap_text, .writer = BundleFormat::colmap_text},
    {.format = ExportFormat::colmap_binary, .writer = BundleFormat::colmap_binary},
    {.format = ExportFormat::orthophoto, .writer = MapKind::raster, .workspace_name = "orthophoto.tif"},
    {.format = ExportFormat::dsm, .writer = MapKind::raster, .workspace_name = "dsm.tif"},
    {.format = ExportFormat::las, .writer = MapKind::cloud, .workspace_name = "fused.las", .extension = ".las"},
});
static_assert(export_format_table.size() == export_format_names.size(), "each export format needs a row");

}  // namespace

const ExportFormatRow& get_export_format_row(ExportFormat format) {
  const auto* const row = std::ranges::find(export_format_table, format, &ExportFormatRow::format);
  if (row == export_format_table.end())
    throw InputError(fmt::format("`to` is {}, which is not an export format", std::to_underlying(format)));
  return *row;
}

std::optional<ExportFormat> find_export_format(const Path& output) {
  const std::string extension = io::to_lower_case(output.extension().string());
  for (const ExportFormatRow& row : export_format_table) {
    if (!extension.empty() && row.extension == extension) return row.format;
    if (is_raster_map_format(row.format) && row.workspace_name == io::to_lower_case(output.filename().string()))
      return row.format;
  }
  return std::nullopt;
}

std::string_view get_export_format_name(ExportFormat format) {
  return export_format_names.at(std::to_underlying(format));
}

bool is_view_format(ExportFormat format) {
  return std::holds_alternative<ViewWriter>(get_export_format_row(format).writer);
}

bool is_mesh_format(ExportFormat format) {
  return std::holds_alternative<MeshWriter>(get_export_format_row(format).writer);
}

bool is_map_format(ExportFormat format) {
  return std::holds_alternative<MapKind>(get_export_format_row(format).writer);
}

bool is_raster_map_format(ExportFormat format) {
  return is_map_format(format) && std::get<MapKind>(get_export_format_row(format).writer) == MapKind::raster;
}

std::vector<Path> list_workspace_export_names() {
  std::vector<Path> names;
  for (const ExportFormatRow& row : export_format_table) {
    if (!row.workspace_name.empty()) names.emplace_back(row.workspace_name);
  }
  return names;
}

std::string get_export_owner(const Path& name) { return "export:" + name.string(); }

void declare_export(OutputTransaction& transaction, const Path& directory, ExportFormat format, const Path& name) {
  const std::string owner = get_export_owner(name);
  if (is_view_format(format)) {
    if (!transaction.get_manifest().contains((name / export_index_name).string()))
      transaction.adopt(owner, list_indexed_export_files(directory, name));
    transaction.declare(owner, std::array{name / ""});
  } else {
    transaction.declare(owner, std::array{name});
  }
  transaction.invalidate(owner);
}

std::vector<Path> list_mesh_export_files(ExportFormat format, const Path& name, const ExportMesh& mesh) {
  if (format != ExportFormat::obj || !mesh.textured_mesh) return {name};
  return list_textured_obj_files(name, mesh.textured_mesh->parts.size());
}

}  // namespace rayknit::pipeline

namespace rayknit {

Path export_name(ExportFormat format) {
  const std::string_view name = pipeline::get_export_format_row(format).workspace_name;
  if (name.empty()) {
    throw InputError(fmt::format("`to` is {}, a format of sparse models, which only rayknit convert writes",
                                 pipeline::get_export_format_name(format)));
  }
  return name;
}

}  // namespace rayknit
