#include "rayknit/stereo/patch_match/schedule.h"

namespace rayknit::mvs {
namespace {

/// Returns the finest level that is small enough for a window to span a textureless wall.
int find_wide_context_level(int image_size) {
  constexpr int max_size_px = 256;
  int level_index = 0;
  while (image_size >> level_index > max_size_px) ++level_index;
  return level_index;
}

/// The search starts at the wide-context level, or at up to an eighth of the size if that is smaller and still has
/// `min_size_px`.
int find_coarsest_level(int image_size) {
  constexpr int min_size_px = 48;
  int level_index = find_wide_context_level(image_size);
  while (level_index < 3 && image_size >> (level_index + 1) >= min_size_px) ++level_index;
  return level_index;
}

/// The coarsest level starts from random planes.
LevelSchedule make_coarsest_schedule() {
  LevelSchedule schedule;
  schedule.round_count = 3;
  schedule.propagates_between_views = false;
  schedule.search.propagated_count = 6;
  schedule.search.random_count = random_plane_kind_count;
  schedule.search.refuted_cost = 0;
  schedule.search.min_priority = 0;
  return schedule;
}

LevelSchedule make_intermediate_schedule() {
  LevelSchedule schedule;
  schedule.refines_planes = true;
  schedule.search.candidate_source_count = 3;
  return schedule;
}

/// The two finest levels have 94% of the pixels, so they evaluate few planes. The other views' maps are accurate there,
/// so they have more weight.
LevelSchedule make_half_size_schedule() {
  LevelSchedule schedule;
  schedule.sweep_count = 2;
  schedule.refines_planes = true;
  schedule.selection_block_bits = 1;
  schedule.search.candidate_source_count = 3;
  schedule.search.propagated_count = 3;
  schedule.search.geometry_weight = 0.05f;
  schedule.search.near_bonus = -0.02f;
  schedule.search.jump_weight = 1;
  schedule.wide_fit_spacings = {3, 20};
  // The small window is unreliable alone, so the other views and the neighbors weigh more.
  schedule.edge_search = SearchParameters{.source_count = 3,
                                          .compares_all_maps = true,
                                          .propagated_count = 2,
                                          .random_count = 0,
                                          .novelty_px = 0.5f,
                                          .geometry_weight = 0.4f,
                                          .smoothness_weight = 0.3f,
                                          .jump_weight = 2,
                                          .near_bonus = 0.1f};
  schedule.edge_noise_variance = 0.25f;
  return schedule;
}

/// Sets what the last level needs. Its images have all of the sensor's noise, and no finer level corrects its edges.
void finalize_schedule(LevelSchedule& schedule) {
  schedule.search.parabola_px = 0.25f;
  schedule.search.free_space_weight = 0.2f;
  schedule.edge_search->free_space_weight = 0.1f;
  schedule.edge_search->novelty_px = 0.2f;
  schedule.edge_search->near_bonus = 0;
  schedule.edge_noise_variance = 5;
  schedule.applies_median_filter = true;
}

LevelSchedule make_full_size_schedule() {
  LevelSchedule schedule = make_half_size_schedule();
  schedule.round_count = 1;
  schedule.sweep_count = 1;
  schedule.propagates_between_views = false;
  schedule.selection_block_bits = 2;
  schedule.search.source_count = 2;
  schedule.search.propagated_count = 1;
  schedule.search.random_count = 0;
  schedule.search.novelty_px = 0.4f;
  schedule.search.smoothness_weight = 0.1f;
  schedule.search.near_bonus = 0;
  schedule.noise_variance = 2;
  schedule.wide_fit_spacings = {3};
  return schedule;
}

/// A small image has few levels to correct each other's errors, and takes little time with a thorough search.
void intensify_search(LevelSchedule& schedule) {
  schedule.refines_planes = false;
  schedule.selection_block_bits = 0;
  schedule.search.candidate_source_count = max_selected_source_count;
  schedule.search.compares_all_maps = true;
  schedule.search.min_priority /= 2;
}

/// Distinctiveness is measured at `wide_context_level` and at the next finer level, where downsampling has reduced the
/// noise. At coarser levels, a roof's edge would validate much of the sky.
void schedule_distinctiveness(LevelSchedule& schedule, int level_index, int wide_context_level) {
  if (level_index != wide_context_level && level_index != wide_context_level - 1) return;
  schedule.aggregation_spacings = {1, 3, 8, 16};
  schedule.is_wide_context_level = level_index == wide_context_level;
}

void apply_quality(LevelSchedule& schedule, Quality quality, int level_index, int coarsest_level) {
  const bool is_coarsest = level_index == coarsest_level;
  if (quality == Quality::fast) schedule.round_count = is_coarsest ? 2 : 1;
  if (quality == Quality::best) {
    schedule.round_count = is_coarsest ? 10 : schedule.round_count + 2;
    schedule.propagates_between_views = !is_coarsest;
    schedule.search.source_count = SearchParameters().source_count + 2;
    schedule.search.candidate_source_count = max_selected_source_count;
    schedule.selection_block_bits = 0;
    schedule.search.propagated_count += 1;
    schedule.search.min_priority /= 2;
    if (schedule.edge_search) schedule.edge_search->source_count += 2;
  }
}

void apply_match_options(LevelSchedule& schedule, const MatchOptions& matching, int level_index) {
  schedule.sweep_count = matching.iterations.value_or(schedule.sweep_count);
  if (!matching.is_general()) return;
  schedule.refines_planes = false;
  schedule.selection_block_bits = 0;
  schedule.search.candidate_source_count = max_selected_source_count;
  schedule.search.min_priority = 0;
  schedule.search.near_bonus = 0;
  if (matching.cost == Cost::gradient || matching.cost == Cost::colour_gradient) {
    // These costs vary much less with depth than a correlation does, so the other terms would outweigh them.
    constexpr float weight_factor = 0.2f;
    schedule.search.geometry_weight *= weight_factor;
    schedule.search.free_space_weight *= weight_factor;
    schedule.search.smoothness_weight *= weight_factor;
    schedule.search.jump_weight *= weight_factor;
  }
  // The window covers the same part of the scene at every level, but its radius is not reduced below 2.
  const int radius = max(matching.window_radius() >> level_index, min(matching.window_radius(), 2));
  schedule.general_cost = GeneralCostParameters{.cost = matching.cost,
                                                .combine = matching.combine,
                                                .best_n = matching.best_n,
                                                .radius = radius,
                                                .stride = radius > 2 ? 2 : 1};
  const int requested_count = matching.combine == Combine::best_n ? matching.best_n + 1 : max_selected_source_count;
  schedule.search.source_count = clamp(
      requested_count, max(schedule.search.source_count, SearchParameters().source_count), max_selected_source_count);
}

}  // namespace

std::vector<LevelSchedule> make_schedule(Quality quality, int image_size, const MatchOptions& matching) {
  const int coarsest_level = find_coarsest_level(image_size);
  std::vector<LevelSchedule> levels = {make_full_size_schedule(), make_half_size_schedule()};
  // The inexpensive full-size schedule needs three coarser levels. Images that are too small for those use the
  // half-size schedule at full size.
  if (coarsest_level < 3) {
    levels.erase(levels.begin());
    intensify_search(levels.front());
  }
  finalize_schedule(levels.front());
  levels.resize(coarsest_level, coarsest_level < 3 ? LevelSchedule() : make_intermediate_schedule());
  levels.push_back(make_coarsest_schedule());
  // The full-size images are too noisy for measuring distinctiveness.
  const int wide_context_level = min(max(find_wide_context_level(image_size), 2), coarsest_level);
  for (int level_index = 0; level_index <= coarsest_level; ++level_index) {
    schedule_distinctiveness(levels[level_index], level_index, wide_context_level);
    apply_quality(levels[level_index], quality, level_index, coarsest_level);
    apply_match_options(levels[level_index], matching, level_index);
  }
  return levels;
}

}  // namespace rayknit::mvs
