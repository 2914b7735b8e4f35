#pragma once

#include "rayknit/stereo/stereo.h"
#include "rayknit/stereo/streaming/level.h"

namespace rayknit::mvs {

/// The blob store key of the final maps.
inline constexpr const char* filtered_maps_key = "filtered";

struct FilterResult {
  FilterCounts counts;
  /// See StereoResult::kept_pixel_counts.
  std::vector<std::size_t> kept_pixel_counts;
};

/// Replaces the maps of `level`, which must be level 0, by maps in which the rejected planes are marked. All ranks must
/// call it, and it returns the counts over all of them. `on_map` receives each new map of this rank.
FilterResult filter_maps(Level& level, const MatchOptions& options, const ImageListener& on_map = {});

/// If no pixel was kept, throws an EmptyResult that names the test that rejected the last ones.
void require_kept_pixels(const FilterCounts& counts);

}  // namespace rayknit::mvs
