#pragma once

#include <array>

#include "rayknit/stereo/patch_match/schedule.h"
#include "rayknit/stereo/streaming/level.h"

namespace rayknit::mvs {

/// Returns the Matcher that correlates windows in the gray images and the texture of `level`.
template <int sample_count>
Matcher<sample_count> make_matcher(const Level& level, float noise_variance) {
  return {.noise_variance = noise_variance, .grays = level.grays.get_origin(), .texture = level.texture->get_sampler()};
}

enum class InitialPlanes { random, estimated };

/// Runs the kernels of a PatchMatch round on the planes of one group of views. It works only on images that are on the
/// device, and does not depend on batches, checkpoints or ranks.
class PatchMatchSolver {
 public:
  /// `level` and `schedule` must outlive the solver.
  PatchMatchSolver(const Level& level, const LevelSchedule& schedule);

  /// Selects a group of the level's current batch. One of the next three functions must then set the planes.
  void select_group(ViewGroup group);

  /// Sets the planes to the seeded depths in the level's maps, and to random depths elsewhere.
  void initialize_planes(std::uint32_t seed);
  /// Sets the planes to the level's maps.
  void unpack_planes();
  /// Sets the planes to the level's maps and finishes their round, for which it needs the other views' results of the
  /// same round. The edge sweep depends on those so strongly that, with older maps, it would undo the round's progress.
  void regularize_planes(std::uint32_t seed);

  /// Runs a round's sweeps and plane fits.
  void search_planes(InitialPlanes initial_planes, std::uint32_t seed);
  /// Measures and aggregates the level's distinctiveness at the current planes, as far as the schedule specifies.
  void update_distinctiveness();

  /// Writes the planes into the group's slots of `maps`.
  void pack_planes(PackedPlane* maps);
  /// Writes the planes and the distinctiveness into the group's slots of the next finer level.
  void upsample_planes(Level& finer);

 private:
  template <class T>
  [[nodiscard]] LayerArray<T> allocate_layers() const;
  [[nodiscard]] PlaneFields get_planes(std::size_t buffer_index) const;
  [[nodiscard]] PlaneFields get_input() const { return get_planes(input_buffer_index_); }
  [[nodiscard]] PlaneFields get_output() const { return get_planes(1 - input_buffer_index_); }
  [[nodiscard]] SourceSelections get_selections() const {
    return {.values = selected_sources_.get_origin(), .block_bits = schedule_.selection_block_bits};
  }

  /// Launches a kernel that writes get_output(), which then becomes get_input().
  template <class Kernel>
  void launch_and_swap(Grid grid, const Kernel& kernel);
  /// Runs one sweep for each parity of the checkerboard.
  template <SweepKind kind>
  void run_checkerboard_sweep(int sweep_index, InitialPlanes initial_planes, std::uint32_t seed);
  template <SweepKind kind>
  void launch_sweep(Sweep<kind> sweep);
  /// Sets the level's distinctiveness to the regional means of `measurements`, which it overwrites.
  void aggregate_measurements(MeasurementFields measurements, float* scratch);

  const Context& context_;
  const Level& level_;
  const LevelSchedule& schedule_;
  Matcher<main_sample_count> matcher_;
  Matcher<edge_sample_count> edge_matcher_;
  LayerArray<float> variance_;
  LayerArray<std::int32_t> selected_sources_;
  /// Two buffers, each with the four members of PlaneFields.
  std::array<LayerArray<float>, 8> plane_fields_;
  LayerArray<PackedPlane> propagated_planes_;
  std::size_t input_buffer_index_ = 0;
  ViewGroup group_;
  LevelView level_view_{};
  Grid grid_;
};

}  // namespace rayknit::mvs
