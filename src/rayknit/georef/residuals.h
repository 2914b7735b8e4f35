#pragma once

// The parts of a GeoreferenceSummary, and the warnings about the measurements that were left out.

#include "rayknit/georef/gps_priors.h"
#include "rayknit/georef/marked_points.h"

namespace rayknit::georef {

/// Returns why the GPS positions gave no frame, or an empty string if there are none.
std::string describe_unusable_gps(const Measurements& measurements, const GpsPriors& gps);

void add_gps_residuals(const Bundle& bundle, const GpsPriors& gps, GeoreferenceSummary& summary,
                       std::vector<std::string>& warnings);

/// Residuals are added only if `summary` has a geodetic origin. The warnings start with `file_name`.
void add_point_residuals(const Bundle& bundle, std::string_view file_name, std::span<const MeasuredPoint> points,
                         GeoreferenceSummary& summary, std::vector<std::string>& warnings);

}  // namespace rayknit::georef
