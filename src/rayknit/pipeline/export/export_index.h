#pragma once

// The index file of a view export, which lists each view's name, source image and camera.

#include <array>
#include <nlohmann/json.hpp>
#include <string_view>
#include <vector>

#include "rayknit/pipeline/export/view_export.h"

namespace rayknit::pipeline {

inline constexpr std::string_view export_index_name = "rayknit-export.json";

/// Returns the rows of the pose's 4x4 matrix.
std::array<std::array<double, 4>, 4> to_matrix_rows(const Pose& pose);

void write_export_json(const Path& path, const nlohmann::ordered_json& document);

void write_export_index(const ViewExport& view_export);

/// Identifies the unedited files of the export in DIRECTORY/NAME from its index, and returns their paths relative to
/// `directory`. This serves exports that the manifest of `directory` does not list: those of release 0.1, and those
/// that were moved or copied.
std::vector<Path> list_indexed_export_files(const Path& directory, const Path& name);

}  // namespace rayknit::pipeline
