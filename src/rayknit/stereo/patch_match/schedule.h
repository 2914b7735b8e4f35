#pragma once

#include <optional>
#include <vector>

#include "rayknit/stereo/patch_match/kernel_args.h"

namespace rayknit::mvs {

/// The work at one pyramid level. In each round, every view first searches its planes with sweeps and plane fits. Once
/// all views have done so, each regularizes its planes with AverageViews, an edge sweep and WeightedMedianFilter.
struct LevelSchedule {
  int round_count = 2;
  /// The number of sweeps in each round.
  int sweep_count = 3;
  bool propagates_between_views = true;
  /// If true, a round begins with RefinePlanes. Otherwise its first sweep visits every pixel.
  bool refines_planes = false;
  /// See SelectSources::block_bits.
  int selection_block_bits = 0;
  SearchParameters search = {};
  /// See Matcher::noise_variance. Downsampling removes most of the noise.
  float noise_variance = 0.025f;
  /// The sample spacing of each wide FitPlanes, at most padding_px / 2.
  std::vector<int> wide_fit_spacings = {3, 9, 20};

  std::optional<SearchParameters> edge_search = {};
  float edge_noise_variance = 0;
  /// Only the finest level sets this, since at a lower resolution the median filter would erase thin objects.
  bool applies_median_filter = false;

  /// The sample spacing of each AggregateDistinctiveness, at most padding_px / 2. If there are none, the level keeps
  /// the distinctiveness of the coarser one.
  std::vector<int> aggregation_spacings = {};
  /// If true, this is the first level that measures distinctiveness. It also runs MeasureShading.
  bool is_wide_context_level = false;
  /// If set, the checkerboard sweeps use this cost in place of the NCC over `window`.
  std::optional<GeneralCostParameters> general_cost = {};

  /// Returns whether the sweeps skip the pixels whose distinctiveness is too low. They must not if this level measures
  /// it again, or if there is no RefinePlanes to replace the first sweep for those pixels.
  [[nodiscard]] bool skips_indistinct_pixels() const { return refines_planes && aggregation_spacings.empty(); }
};

/// Returns a schedule for each pyramid level, starting with the full size, for images whose longer side is
/// `image_size`.
std::vector<LevelSchedule> make_schedule(Quality quality, int image_size, const MatchOptions& matching = {});

}  // namespace rayknit::mvs
