#pragma once

#include <nlohmann/json.hpp>

#include "rayknit/pipeline/report/report.h"

namespace rayknit::pipeline {

/// Returns the data of report_tracking.js, whose size is bounded for any number of frames. The page draws the poses of
/// trajectory.txt that sample_indices(`pose_count`, `max_drawn_pose_count`) selects.
nlohmann::ordered_json summarize_tracking(const TrackReport& stage, std::size_t pose_count,
                                          std::size_t max_drawn_pose_count);

}  // namespace rayknit::pipeline
