#include "rayknit/stereo/patch_match/solver.h"

#include <cmath>
#include <numbers>

#include "rayknit/compute/launch.h"
#include "rayknit/core/noise.h"

namespace rayknit::mvs {
namespace {

/// The approximate distances of the neighbors from which a sweep propagates planes.
struct NeighborRadii {
  double near_px, far_px;
};
constexpr NeighborRadii main_neighbor_radii{4.5, 24};
constexpr NeighborRadii edge_neighbor_radii{3, 7};

/// Sets `offsets` to the adjacent pixels, four pixels near the diagonals at about `radii.near_px`, and four near the
/// axes at about `radii.far_px`. All have the opposite checkerboard parity. `seed` varies the angles and distances.
void draw_neighbor_offsets(Offset (&offsets)[neighbor_count], NeighborRadii radii, std::uint32_t seed) {
  constexpr double right_angle = std::numbers::pi / 2;
  constexpr double max_rotation = 0.47;
  constexpr double max_scale = 1.6;
  static_assert(neighbor_count == 3 * adjacent_count && max_scale * main_neighbor_radii.far_px + 2 < padding_px);
  for (int ring = 0; ring < 3; ++ring) {
    const double radius =
        (ring == 1 ? radii.near_px : radii.far_px) * std::pow(max_scale, sample_white_noise(seed, ring, 0));
    const double angle = (ring == 1 ? right_angle / 2 : 0) + max_rotation * sample_white_noise(seed, ring, 1);
    Offset offset{static_cast<int>(std::lround(radius * std::cos(angle))),
                  static_cast<int>(std::lround(radius * std::sin(angle)))};
    if ((offset.x + offset.y) % 2 == 0) --offset.x;
    if (ring == 0) offset = {1, 0};
    for (int i = 0; i < adjacent_count; ++i, offset = {-offset.y, offset.x})
      offsets[ring * adjacent_count + i] = offset;
  }
}

}  // namespace

template <class T>
LayerArray<T> PatchMatchSolver::allocate_layers() const {
  return {context_, level_.layout, level_.view_set.get_group_size(level_.index)};
}

PlaneFields PatchMatchSolver::get_planes(std::size_t buffer_index) const {
  const auto get_field = [&](std::size_t i) { return plane_fields_.at(4 * buffer_index + i).get_origin(); };
  return {.q = get_field(0), .gx = get_field(1), .gy = get_field(2), .weight = get_field(3)};
}

template <class Kernel>
void PatchMatchSolver::launch_and_swap(Grid grid, const Kernel& kernel) {
  launch(context_, grid, kernel);
  input_buffer_index_ = 1 - input_buffer_index_;
}

template <SweepKind kind>
void PatchMatchSolver::launch_sweep(Sweep<kind> sweep) {
  sweep.input = get_input();
  if (schedule_.skips_indistinct_pixels()) sweep.distinctiveness = level_.distinctiveness.get_origin();
  if constexpr (kind == SweepKind::edge) {
    sweep.output = get_output();
    launch_and_swap(grid_, sweep);
  } else {
    sweep.output = sweep.input;
    launch(context_, {(grid_.width + 1) / 2, grid_.height, grid_.layer_count}, sweep);
  }
}

template <SweepKind kind>
void PatchMatchSolver::run_checkerboard_sweep(int sweep_index, InitialPlanes initial_planes, std::uint32_t seed) {
  Sweep<kind> sweep{.level = level_view_,
                    .search = schedule_.search,
                    .matcher = matcher_,
                    .seed = seed + sweep_index,
                    .selections = get_selections(),
                    .variance = variance_.get_origin(),
                    .general_cost = schedule_.general_cost.value_or(GeneralCostParameters{})};
  draw_neighbor_offsets(sweep.neighbors, main_neighbor_radii, sweep.seed);
  if (schedule_.propagates_between_views && sweep_index == 0) sweep.propagated_planes = propagated_planes_.get_origin();
  if (!schedule_.refines_planes && sweep_index == 0) sweep.search.min_priority = 0;
  // Random neighboring planes are no basis for a smoothness term, so its weight increases over the first sweeps.
  if (initial_planes == InitialPlanes::random && sweep_index < 2)
    sweep.search.smoothness_weight *= static_cast<float>(sweep_index) / 3;
  for (sweep.parity = 0; sweep.parity < 2; ++sweep.parity) launch_sweep(sweep);
}

PatchMatchSolver::PatchMatchSolver(const Level& level, const LevelSchedule& schedule)
    : context_(level.view_set.get_context()),
      level_(level),
      schedule_(schedule),
      matcher_(make_matcher<main_sample_count>(level, schedule.noise_variance)),
      edge_matcher_(make_matcher<edge_sample_count>(level, schedule.edge_noise_variance)),
      variance_(allocate_layers<float>()),
      selected_sources_(allocate_layers<std::int32_t>()) {
  for (LayerArray<float>& field : plane_fields_) field = allocate_layers<float>();
  if (schedule.propagates_between_views) propagated_planes_ = allocate_layers<PackedPlane>();
}

void PatchMatchSolver::select_group(ViewGroup group) {
  group_ = group;
  level_view_ = level_.get_level_view(group);
  grid_ = level_.get_grid(group);
  // Pixels outside a view or inside its mask must be zero, but the previous group may have written them.
  if (!level_.view_set.has_mixed_sizes() && !level_.view_set.has_masks()) return;
  for (LayerArray<float>& field : plane_fields_) field.clear();
  variance_.clear();
}

void PatchMatchSolver::initialize_planes(std::uint32_t seed) {
  launch_and_swap(grid_, InitializePlanes{level_view_, seed, get_output()});
}

void PatchMatchSolver::unpack_planes() { launch_and_swap(grid_, UnpackPlanes{level_view_, get_output()}); }

void PatchMatchSolver::regularize_planes(std::uint32_t seed) {
  launch_and_swap(grid_, AverageViews{level_view_, get_output()});
  if (schedule_.edge_search) {
    EdgeSweep sweep{.level = level_view_, .search = *schedule_.edge_search, .matcher = edge_matcher_, .seed = ~seed};
    draw_neighbor_offsets(sweep.neighbors, edge_neighbor_radii, sweep.seed);
    launch_sweep(sweep);
  }
  if (schedule_.applies_median_filter)
    launch_and_swap(grid_, WeightedMedianFilter{level_view_, get_input(), get_output()});
}

void PatchMatchSolver::search_planes(InitialPlanes initial_planes, std::uint32_t seed) {
  if (schedule_.propagates_between_views) {
    propagated_planes_.clear();
    launch(context_, {grid_.width, grid_.height, grid_.layer_count * max_source_count},
           PropagateBetweenViews{level_view_, propagated_planes_.get_origin()});
  }
  launch(context_, grid_,
         SelectSources{.level = level_view_,
                       .source_count = schedule_.search.source_count,
                       .block_bits = schedule_.selection_block_bits,
                       .input = get_input(),
                       .selected_sources = selected_sources_.get_origin()});
  if (schedule_.refines_planes) {
    const RefinePlanes refinement{.level = level_view_,
                                  .search = schedule_.search,
                                  .matcher = matcher_,
                                  .selections = get_selections(),
                                  .planes = get_input(),
                                  .variance = variance_.get_origin()};
    launch(context_, grid_, refinement);
  }
  for (int i = 0; i < schedule_.sweep_count; ++i) {
    if (schedule_.general_cost) {
      run_checkerboard_sweep<SweepKind::general>(i, initial_planes, seed);
    } else {
      run_checkerboard_sweep<SweepKind::main>(i, initial_planes, seed);
    }
  }
  launch_and_swap(grid_,
                  FitPlanes<FitWindow::compact>{.level = level_view_, .input = get_input(), .output = get_output()});
  for (const int spacing : schedule_.wide_fit_spacings) {
    launch_and_swap(grid_, FitPlanes<FitWindow::wide>{.level = level_view_,
                                                      .spacing = spacing,
                                                      .variance = variance_.get_origin(),
                                                      .input = get_input(),
                                                      .output = get_output()});
  }
}

void PatchMatchSolver::update_distinctiveness() {
  if (schedule_.aggregation_spacings.empty()) return;
  // The unused plane buffer serves as scratch memory.
  const MeasurementFields measurements{.values = get_output().q, .contrast = get_output().gy};
  if (schedule_.is_wide_context_level) {
    launch(context_, grid_,
           MeasureShading{.level = level_view_, .matcher = matcher_, .input = get_input(), .output = measurements});
    aggregate_measurements(measurements, get_output().gx);
  }
  launch(context_, grid_,
         MeasureDistinctiveness{.level = level_view_,
                                .matcher = matcher_,
                                // At the finer level, a fainter window is mostly noise.
                                .min_variance = schedule_.is_wide_context_level ? 0 : 0.25f,
                                .distinctiveness = level_.distinctiveness.get_origin(),
                                .input = get_input(),
                                .output = measurements});
  aggregate_measurements(measurements, get_output().gx);
}

void PatchMatchSolver::aggregate_measurements(MeasurementFields measurements, float* scratch) {
  for (const int spacing : schedule_.aggregation_spacings) {
    launch(context_, grid_,
           AggregateDistinctiveness{.level = level_view_,
                                    .spacing = spacing,
                                    .input = measurements,
                                    .output = scratch,
                                    .distinctiveness = level_.distinctiveness.get_origin()});
    std::swap(measurements.values, scratch);
  }
}

void PatchMatchSolver::pack_planes(PackedPlane* maps) {
  launch(context_, grid_, PackPlanes{level_view_, get_input(), maps});
}

void PatchMatchSolver::upsample_planes(Level& finer) {
  launch(context_, finer.get_grid(group_),
         Upsample{.level = finer.get_level_view(group_),
                  .coarser_level = level_view_,
                  .input = get_input(),
                  .coarser_distinctiveness = level_.distinctiveness.get_origin(),
                  .output = finer.maps.get_origin(),
                  .distinctiveness = finer.distinctiveness.get_origin()});
}

}  // namespace rayknit::mvs
