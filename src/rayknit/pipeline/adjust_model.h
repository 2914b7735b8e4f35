#pragma once

// Adjustment in memory, with the list files and camera conversions of AdjustModelOptions.

#include "rayknit/pipeline/adjust.h"

namespace rayknit::pipeline {

/// Adjusts `model` in place and removes its outliers. Sets `report.adjust` and appends to `report.warnings`. With
/// position priors, it also sets the model's coordinate system. If it throws, `model` is unchanged.
void adjust_posed_model(const Context& context, Model& model, const AdjustModelOptions& options, Report& report);

/// Validates `options` and applies its camera conversions, constants and priors to the bundle of `file`. Returns the
/// geodetic origin if the priors are GPS positions.
std::optional<Vec3d> prepare_bundle_file(const Threads& threads, BundleFile& file, const AdjustModelOptions& options);

/// Adjusts a file after prepare_bundle_file(), which returned `geodetic_origin`, and removes its outliers.
/// Sets `report.adjust` and appends to `report.warnings`.
void adjust_bundle_file(const Context& context, BundleFile& file, const AdjustOptions& options,
                        std::optional<Vec3d> geodetic_origin, Report& report);

}  // namespace rayknit::pipeline
