#include "rayknit/stereo/patch_match/match_pyramid.h"

#include <cmath>
#include <numeric>
#include <utility>

#include "rayknit/compute/launch.h"
#include "rayknit/core/noise.h"
#include "rayknit/stereo/patch_match/solver.h"
#include "rayknit/stereo/streaming/for_each_batch.h"

namespace rayknit::mvs {
namespace {

/// Returns each level's approximate fraction of the total time. A round's time is proportional to its pixel count
/// times its cost evaluations per pixel, plus a constant for the other kernels.
std::vector<double> estimate_time_fractions(const std::vector<LevelSchedule>& schedule) {
  std::vector<double> fractions;
  for (const LevelSchedule& level : schedule) {
    const SearchParameters& search = level.search;
    const int evaluation_count =
        level.sweep_count * search.source_count * (2 + search.propagated_count / 2 + search.random_count);
    fractions.push_back(
        std::ldexp(level.round_count * (evaluation_count + 12), -2 * static_cast<int>(fractions.size())));
  }
  const double total = std::reduce(fractions.begin(), fractions.end());
  for (double& fraction : fractions) fraction /= total;
  return fractions;
}

enum class SeedUse {
  /// The seeds are the initial planes of the coarsest level.
  initialization,
  /// The seeds replace the final planes whose distinctiveness is too low.
  completion,
};

/// Sequences the passes of PatchMatchSolver over the levels and the batches. A pass over all views finishes one round
/// and starts the next, so a level has one more pass than rounds.
class PyramidMatcher {
 public:
  PyramidMatcher(Pyramid& pyramid, const std::vector<LevelSchedule>& schedule, std::uint32_t random_seed,
                 std::span<const Image<float>> depth_seeds, Checkpoints& checkpoints)
      : pyramid_(pyramid),
        view_set_(pyramid.front()->view_set),
        schedule_(schedule),
        random_seed_(random_seed),
        depth_seeds_(depth_seeds),
        checkpoints_(checkpoints),
        time_fractions_(estimate_time_fractions(schedule)) {}

  void match_levels() {
    if (!checkpoints_.is_resuming()) initialize_level(*pyramid_.back());
    view_set_.get_communicator().barrier();
    for (int i = pyramid_.back()->index; i >= 0; --i) match_level(*pyramid_[i]);
    checkpoints_.restore_level(*pyramid_.front(), CheckpointPosition::finished);
  }

 private:
  /// The device memory that the passes of one level share.
  struct LevelState {
    Level& level;
    PatchMatchSolver solver;
    /// A pass writes these while other batches still read level.maps.
    ViewImages<PackedPlane> next_maps;
  };

  void initialize_level(Level& level) const {
    const CheckpointPosition start{level.index, 0};
    for_each_batch({.levels = {&level}}, {{.images = &level.colors}},
                   {{&level.maps, start.get_maps_key()}, {&level.distinctiveness, start.get_distinctiveness_key()}},
                   [&](const Batch& batch) { apply_seeds(level, batch, SeedUse::initialization, level.maps); });
  }

  void match_level(Level& level) {
    const LevelSchedule& schedule = schedule_[level.index];
    LevelState state{.level = level, .solver = {level, schedule}, .next_maps = {view_set_, level.index}};
    for (int pass_index = 0; pass_index <= schedule.round_count; ++pass_index) {
      const bool is_last_pass = pass_index == schedule.round_count;
      if (checkpoints_.is_pass_complete(level, pass_index)) {
        if (!is_last_pass) report_progress(level, view_set_.get_local_view_indices().size());
        continue;
      }
      checkpoints_.restore_level(level, pass_index);
      if (!is_last_pass) {
        run_search_pass(state, pass_index);
      } else if (level.index > 0) {
        run_upsampling_pass(state, *pyramid_[level.index - 1]);
      } else {
        run_final_pass(state);
      }
    }
  }

  /// Finishes the previous round, if there is one, and runs the search of round `pass_index`.
  void run_search_pass(LevelState& state, int pass_index) {
    Level& level = state.level;
    const std::uint32_t seed = compute_pass_seed(level, pass_index);
    const bool starts_at_random = pass_index == 0 && &level == pyramid_.back().get();
    const auto search_batch = [&](const Batch& batch) {
      level.load_texture(batch);
      for (const ViewGroup group : level.divide_into_groups(batch)) {
        state.solver.select_group(group);
        if (starts_at_random) {
          state.solver.initialize_planes(seed - 1);
        } else if (pass_index == 0) {
          state.solver.unpack_planes();
        } else {
          state.solver.regularize_planes(seed);
        }
        state.solver.search_planes(starts_at_random ? InitialPlanes::random : InitialPlanes::estimated, seed);
        state.solver.pack_planes(state.next_maps.get_origin());
        report_progress(level, group.view_count);
      }
    };
    std::vector<BatchInput> inputs = list_matching_inputs(level);
    inputs.push_back({.images = &level.distinctiveness, .is_needed = schedule_[level.index].skips_indistinct_pixels()});
    const CheckpointPosition next{level.index, pass_index + 1};
    for_each_batch(
        {.levels = {&level}, .on_skipped = [&](const Batch& batch) { report_progress(level, batch.reference_count); }},
        inputs, {{&state.next_maps, next.get_maps_key()}}, search_batch);
    std::swap(level.maps, state.next_maps);
    checkpoints_.save_level(level, next.pass_index);
  }

  /// Finishes the level's last round, and upsamples the result into `finer`.
  void run_upsampling_pass(LevelState& state, Level& finer) {
    Level& level = state.level;
    const auto upsample_batch = [&](const Batch& batch) {
      level.load_texture(batch);
      for (const ViewGroup group : level.divide_into_groups(batch)) {
        finish_last_round(state, group);
        state.solver.upsample_planes(finer);
      }
    };
    std::vector<BatchInput> inputs = list_matching_inputs(level);
    inputs.push_back({.images = &level.distinctiveness, .is_last_use = true});
    inputs.push_back({.images = &finer.colors});
    const CheckpointPosition next{finer.index, 0};
    for_each_batch({.levels = {&level, &finer}}, inputs,
                   {{&finer.maps, next.get_maps_key()}, {&finer.distinctiveness, next.get_distinctiveness_key()}},
                   upsample_batch);
    checkpoints_.save_level(finer, next.pass_index);
  }

  /// Finishes the last round of level 0.
  void run_final_pass(LevelState& state) {
    Level& level = state.level;
    const auto finish_batch = [&](const Batch& batch) {
      level.load_texture(batch);
      for (const ViewGroup group : level.divide_into_groups(batch)) {
        finish_last_round(state, group);
        state.solver.pack_planes(state.next_maps.get_origin());
      }
      apply_seeds(level, batch, SeedUse::completion, state.next_maps);
    };
    std::vector<BatchInput> inputs = list_matching_inputs(level);
    inputs.push_back({.images = &level.distinctiveness, .is_last_use = true});
    const CheckpointPosition next{level.index, CheckpointPosition::finished};
    for_each_batch({.levels = {&level}}, inputs,
                   {{&state.next_maps, next.get_maps_key()}, {&level.distinctiveness, next.get_distinctiveness_key()}},
                   finish_batch);
    std::swap(level.maps, state.next_maps);
    checkpoints_.save_level(level, next.pass_index);
  }

  void finish_last_round(LevelState& state, ViewGroup group) const {
    state.solver.select_group(group);
    state.solver.regularize_planes(compute_pass_seed(state.level, schedule_[state.level.index].round_count));
    state.solver.update_distinctiveness();
  }

  static std::vector<BatchInput> list_matching_inputs(Level& level) {
    const bool reads_source_colors = level.view_set.get_storage().reads_source_colors;
    return {{.images = &level.colors,
             .scope = reads_source_colors ? BatchScope::references_and_sources : BatchScope::references},
            {.images = &level.grays, .scope = BatchScope::references_and_sources},
            {.images = &level.maps, .scope = BatchScope::references_and_sources, .is_last_use = true}};
  }

  void apply_seeds(const Level& level, const Batch& batch, SeedUse use, ViewImages<PackedPlane>& maps) const {
    if (depth_seeds_.empty()) return;
    const Context& context = view_set_.get_context();
    for (int slot = 0; slot < batch.reference_count; ++slot) {
      const Image<float>& depth = depth_seeds_[batch.view_indices[slot]];
      if (depth.pixels() == 0) continue;
      Scratch scratch(context.get_arena());
      launch(context, level.get_grid({slot}),
             SeedPlanes{.level = level.get_level_view({slot}),
                        .depths = scratch.upload(depth.values),
                        .width = depth.width,
                        .height = depth.height,
                        .marks_valid = use == SeedUse::completion,
                        .maps = maps.get_origin(),
                        .distinctiveness = level.distinctiveness.get_origin()});
    }
  }

  [[nodiscard]] std::uint32_t compute_pass_seed(const Level& level, int pass_index) const {
    return static_cast<std::uint32_t>(std::abs(sample_white_noise(random_seed_, level.index, pass_index)) * INT32_MAX);
  }

  /// Reports that one round's search has been enqueued, or skipped, for `view_count` more views.
  void report_progress(const Level& level, std::size_t view_count) {
    if (view_count == 0) return;
    const auto local_view_count = static_cast<double>(view_set_.get_local_view_indices().size());
    progress_ += static_cast<double>(view_count) / local_view_count / schedule_[level.index].round_count *
                 time_fractions_[level.index];
    // The filter reports the last percent.
    view_set_.get_context().report_progress("stereo", 0.99 * progress_);
  }

  Pyramid& pyramid_;
  const ViewSet& view_set_;
  const std::vector<LevelSchedule>& schedule_;
  std::uint32_t random_seed_;
  std::span<const Image<float>> depth_seeds_;
  Checkpoints& checkpoints_;
  std::vector<double> time_fractions_;
  double progress_ = 0;
};

}  // namespace

void match_pyramid(Pyramid& pyramid, const std::vector<LevelSchedule>& schedule, std::uint32_t random_seed,
                   std::span<const Image<float>> depth_seeds, Checkpoints& checkpoints) {
  PyramidMatcher(pyramid, schedule, random_seed, depth_seeds, checkpoints).match_levels();
}

}  // namespace rayknit::mvs
