#pragma once

// Writes the orthophoto, the DSM and the LAS cloud of a georeferenced workspace, from its files.

#include <map>

#include "rayknit/mesh/maps/map_ranks.h"
#include "rayknit/pipeline/convert.h"
#include "rayknit/pipeline/input/original_photos.h"
#include "rayknit/pipeline/workspace/workspace.h"

namespace rayknit::pipeline {

/// The references must outlive the export.
struct MapSource {
  Workspace workspace;
  /// The views of the workspace's depth maps, and their coordinate system.
  const Model& model;
  /// The photos that the orthophoto is sampled from, and the part of them that each view shows.
  const PosedImages& photos;
  std::span<const ImageFace> faces;
};

struct MapExportOptions {
  /// The output of each map format that is written.
  std::map<ExportFormat, Path> paths;
  /// As in ConvertOptions.
  std::string crs = {};
  double resolution_m = 0;
  /// The ranks that share the work. They must all call export_maps(), and only the root's report is complete.
  ortho::MapRanks ranks = {};
};

/// Returns the files of the workspace that the format is computed from, other than the model and the photos. Throws
/// InputError if there are none.
std::vector<Path> list_map_input_files(const Workspace& workspace, const Model& model, ExportFormat format);

/// Returns the photos that the `images` of the workspace in `directory` were computed from. If those are gone, it
/// returns `images`, and adds a warning.
OriginalPhotos open_map_photos(const Threads& threads, const Path& directory, PosedImages images,
                               std::vector<std::string>& warnings);

/// Throws InputError, before it reads any image, if the model is not georeferenced or `crs` does not suit it.
MapExportReport export_maps(const Context& context, const MapSource& source, const MapExportOptions& options);

}  // namespace rayknit::pipeline
