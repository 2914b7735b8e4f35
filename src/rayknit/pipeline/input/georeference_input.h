#pragma once

// Collects the measurements that georeference a set of photos, and rejects those that cannot, before any long work.

#include <span>

#include "rayknit/georef/measurements.h"
#include "rayknit/io/photo_metadata.h"
#include "rayknit/pipeline/input/posed_images.h"
#include "rayknit/pipeline/reconstruct.h"

namespace rayknit::pipeline {

/// Returns the GPS fix of each photo that has one. A position without an altitude counts, at the height zero, only if
/// no photo has an altitude. Of the photos with the same latitude and longitude, all but the earliest are marked
/// repeated.
std::vector<std::optional<georef::GpsFix>> list_gps_fixes(std::span<const io::PhotoMetadata> metadata);

/// What is used besides the options' own files.
struct MeasurementSources {
  /// The photos' GPS positions, and a gcp_list.txt in their directory or beside an images/ directory.
  bool uses_metadata_gps = true, searches_gcp_list = true;
  /// A list of GPS positions that replaces those of the metadata.
  Path gps_list = {};
};

/// Reads the metadata of `images` and their control points. Throws InputError if a file or an option is invalid, or if
/// the control points are too few or collinear and nothing else could give a frame.
georef::Measurements read_measurements(const Threads& threads, const PosedImages& images,
                                       const GeoreferenceOptions& options, const MeasurementSources& sources,
                                       std::vector<std::string>& warnings);

/// Returns whether `measurements` are enough, in number, to georeference a model.
bool can_georeference(const georef::Measurements& measurements);

}  // namespace rayknit::pipeline
