#pragma once

// The table of export formats, and the functions that the export stage of reconstruct() calls.

#include <string>
#include <variant>
#include <vector>

#include "rayknit/io/bundle_file.h"
#include "rayknit/pipeline/convert.h"
#include "rayknit/pipeline/export/mesh_export.h"
#include "rayknit/pipeline/export/view_export.h"
#include "rayknit/pipeline/workspace/output_transaction.h"

namespace rayknit::pipeline {

/// The formats that export_maps() writes.
enum class MapKind { raster, cloud };

struct ExportFormatRow {
  ExportFormat format;
  /// The alternative determines what is exported: views, a mesh, a sparse model or a map.
  std::variant<ViewWriter, MeshWriter, BundleFormat, MapKind> writer;
  /// The output's name in a workspace. It is empty if only convert() writes the format.
  std::string_view workspace_name = {};
  /// The lower-case extension that selects the format if `to` is unset. format_for() has those of sparse models.
  std::string_view extension = {};
};

const ExportFormatRow& get_export_format_row(ExportFormat format);

/// Returns the format whose extension `output` has, or for a raster map whose name, in any letter case.
std::optional<ExportFormat> find_export_format(const Path& output);

std::string_view get_export_format_name(ExportFormat format);

/// Returns whether the output is a directory with files for each view.
bool is_view_format(ExportFormat format);
bool is_mesh_format(ExportFormat format);
/// Returns whether the format is orthophoto, dsm or las, which read `crs`.
bool is_map_format(ExportFormat format);
/// Returns whether the format is orthophoto or dsm, which read `resolution_m`.
bool is_raster_map_format(ExportFormat format);

/// Returns export_name() of every format that has one.
std::vector<Path> list_workspace_export_names();

/// Returns the manifest's owner of the export `name`.
std::string get_export_owner(const Path& name);

/// Declares an export of views, a mesh or a map, and makes the commit remove the stale files of the previous one.
/// `name` is relative to the transaction's `directory`; it is empty if views are written into that directory itself.
/// Throws InputError if the export would replace a file that the transaction protects.
void declare_export(OutputTransaction& transaction, const Path& directory, ExportFormat format, const Path& name);

/// Returns the names of the files that exporting `mesh` to the file `name` writes.
std::vector<Path> list_mesh_export_files(ExportFormat format, const Path& name, const ExportMesh& mesh);

}  // namespace rayknit::pipeline
