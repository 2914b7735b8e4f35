#pragma once

// Converts the results of structure from motion to the report's fields and warnings.

#include "rayknit/pipeline/report/report.h"
#include "rayknit/sfm/map_images.h"

namespace rayknit::pipeline {

/// Returns the report of mapping, with no time.
MapReport make_map_report(const ViewGraph& graph, const MapResult& result);

/// Returns the mapper's warnings, and those about further models and unregistered images. `model_directory` contains
/// the numbered models.
std::vector<std::string> list_map_warnings(const ViewGraph& graph, const MapResult& result,
                                           const std::string& model_directory);

}  // namespace rayknit::pipeline
