#pragma once

#include <nlohmann/json.hpp>

#include "rayknit/pipeline/report/report.h"
#include "rayknit/pipeline/workspace/workspace.h"
#include "rayknit/scene/model.h"

namespace rayknit::pipeline {

/// Returns the data of the plan view that report_flight.js draws: the orthophoto and the overlap if `workspace` has
/// them, the cameras, and the GPS and control residuals. Its size is bounded. Returns null if the results are not
/// georeferenced. A map that cannot be read adds an entry to `warnings`.
nlohmann::ordered_json summarize_flight(const Threads& threads, const Workspace& workspace, const Report& report,
                                        const Model& model, nlohmann::ordered_json& warnings);

/// Truncates the lists of the report's `georeference` stage, and stores their sizes in it.
void truncate_georeference_lists(nlohmann::ordered_json& stage);

}  // namespace rayknit::pipeline
