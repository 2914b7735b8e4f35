#pragma once

// The arguments of the PatchMatch kernels, in the order in which they run. Their bodies are in kernels/.

#include "rayknit/compute/sampler.h"
#include "rayknit/stereo/level_view.h"
#include "rayknit/stereo/options.h"

namespace rayknit::mvs {

/// Sets the planes of one view's pixels whose distinctiveness is too low from a depth image of any size.
struct SeedPlanes {
  static constexpr const char* name = "seed planes";
  LevelView level;
  const float* depths;
  int width, height;
  /// If true, the seeded pixels get sufficient_distinctiveness, so that the filter can keep them.
  bool marks_valid;
  PackedPlane* maps;
  Distinctiveness* distinctiveness;
};

/// Initializes the coarsest level with the seeded depths, and with random depths where there is no seed.
struct InitializePlanes {
  static constexpr const char* name = "initialize planes";
  LevelView level;
  std::uint32_t seed;
  PlaneFields output;
};

struct UnpackPlanes {
  static constexpr const char* name = "unpack planes";
  LevelView level;
  PlaneFields output;
};

/// Inter-view propagation. Each confident point of a source that lies in front of the reference view's surface becomes
/// a candidate plane of the pixel onto which it projects. A thin object that one view has found thus reaches the other
/// views. The grid has max_source_count layers for each reference view.
struct PropagateBetweenViews {
  static constexpr const char* name = "propagate planes between views";
  LevelView level;
  PackedPlane* propagated_planes;
};

/// Selects for each pixel the sources in which its planes are scored. The pixels of a square block share the selection
/// of its first pixel, except those at another depth.
struct SelectSources {
  static constexpr const char* name = "select sources";
  static constexpr bool is_sparse = true;
  LevelView level;
  int source_count;
  /// The side of a block is 2^block_bits.
  int block_bits;
  PlaneFields input;
  std::int32_t* selected_sources;
};

/// The results of SelectSources.
struct SourceSelections {
  /// The value of a pixel that shares the selection of its block.
  static constexpr std::int32_t shared = -1;
  const std::int32_t* values = nullptr;
  int block_bits = 0;
};

/// The neighbors are four adjacent pixels, four nearby pixels on the diagonals and four distant pixels on the axes.
inline constexpr int neighbor_count = 12;
inline constexpr int adjacent_count = 4;

inline constexpr int max_selected_source_count = 7;

/// The number of distributions from which a sweep draws random planes.
inline constexpr int random_plane_kind_count = 3;

/// The candidate planes that a sweep evaluates, and the terms of their cost.
struct SearchParameters {
  /// The number of sources in which a plane is scored; at most max_selected_source_count.
  int source_count = 4;
  /// The planes other than the current one are scored in at most this many sources: first in the current plane's best
  /// source, then in the others in their order.
  int candidate_source_count = max_selected_source_count;
  /// If false, a plane is compared only with the map of the source in which it has the minimum photometric cost.
  bool compares_all_maps = false;
  /// The number of candidates that are propagated from neighbors.
  int propagated_count = 4;
  /// The number of random candidates, at most random_plane_kind_count. They are drawn only for the pixels whose best
  /// plane has at least the photometric cost `refuted_cost`. Weak texture never reaches the default.
  int random_count = 1;
  float refuted_cost = 0.6f;
  /// A neighbor's plane is skipped if it is within this distance of a plane that was already evaluated.
  float novelty_px = 0.2f;

  /// The sample spacing of the parabola fit that refines the disparity. An edge sweep has no such fit.
  float parabola_px = 0.5f;
  /// The weights of three terms: the disagreement with the best source's map, the occlusion of the sources' surfaces,
  /// and the distance from the neighbors' planes.
  float geometry_weight = 0.01f, free_space_weight = 0, smoothness_weight = 0.15f;
  /// In strong texture, the photometric cost of a plane that is well behind the current one counts this many more
  /// times. Foliage matches poorly in a small window at any depth, so the smooth ground around it would otherwise
  /// replace the depth that a coarser level found.
  float jump_weight = 0;
  /// Subtracted from the cost of a plane that is nearer than the current one, and added to that of a farther one. It
  /// compensates for large windows, which dilate the foreground, and for small ones, which erode it.
  float near_bonus = 0;
  /// A main sweep skips a pixel unless it is refuted, it has a plane from inter-view propagation, or a neighbor's
  /// priority (see CandidateSet) exceeds this multiple of the pixel's weight. With zero, no pixel is skipped.
  float min_priority = 1;
};

inline constexpr int main_sample_count = 17;
inline constexpr int edge_sample_count = 9;

/// Returns the offset of a sample of the matching window. The first sample is the center, and the first nine are the
/// window of an edge sweep.
HOST_DEVICE constexpr Offset get_window_offset(int sample_index) {
  // clang-format off
  constexpr Offset offsets[main_sample_count] = {
      {0, 0}, {-1, -1}, {0, -1}, {1, -1}, {-1, 0}, {1, 0}, {-1, 1}, {0, 1}, {1, 1},
      {-2, -2}, {2, -2}, {-2, 2}, {2, 2}, {0, -3}, {-3, 0}, {3, 0}, {0, 3}};
  // clang-format on
  return offsets[sample_index];
}

/// The data that correlating a reference window with a source view requires.
template <int sample_count>
struct Matcher {
  /// Added to both variances and to the covariance, in squared gray levels, so that two textureless windows match.
  float noise_variance;
  const std::uint16_t* grays;
  Sampler texture;
};

/// The MatchOptions at one pyramid level.
struct GeneralCostParameters {
  Cost cost;
  Combine combine;
  int best_n;
  /// The window is a square of this radius, sampled at every `stride`-th pixel.
  int radius, stride;
};

enum class SweepKind {
  /// Updates the pixels of one parity of a checkerboard in place. Its grid is half as wide as the image.
  main,
  /// Like `main`, with the matching cost of GeneralCostParameters.
  general,
  /// Updates every pixel at a depth discontinuity, with a small window.
  edge,
};

/// One PatchMatch iteration.
template <SweepKind kind>
struct Sweep {
  static constexpr const char* name = "match patches";
  static constexpr bool is_sparse = true;
  static constexpr int min_blocks = 3;
  static constexpr bool is_general = kind == SweepKind::general;
  static constexpr int sample_count = kind == SweepKind::edge ? edge_sample_count : main_sample_count;
  LevelView level;
  SearchParameters search;
  Matcher<sample_count> matcher;
  Offset neighbors[neighbor_count] = {};

  /// The pixels with (x + y) % 2 == parity are updated.
  int parity = 0;
  std::uint32_t seed;
  /// The results of SelectSources and PropagateBetweenViews; the second may be null. An edge sweep uses neither.
  SourceSelections selections = {};
  const PackedPlane* propagated_planes = nullptr;
  /// These are the same, except in an edge sweep.
  PlaneFields input = {}, output = {};
  /// Receives the variance of each pixel's window, except in an edge sweep.
  float* variance = nullptr;
  GeneralCostParameters general_cost = {};
  /// If not null, the textureless pixels whose distinctiveness is far below the filter's threshold are skipped.
  const Distinctiveness* distinctiveness = nullptr;
};

using MainSweep = Sweep<SweepKind::main>;
using GeneralSweep = Sweep<SweepKind::general>;
using EdgeSweep = Sweep<SweepKind::edge>;

/// Refines each plane's disparity in its best source by a fraction of a pixel, and computes its confidence, in place.
/// That suffices for most pixels of a fine level, and takes a quarter of a sweep's time.
struct RefinePlanes {
  static constexpr const char* name = "refine planes";
  static constexpr bool is_general = false;
  LevelView level;
  SearchParameters search;
  Matcher<main_sample_count> matcher;
  SourceSelections selections;
  PlaneFields planes;
  /// Receives the variance of each pixel's window.
  float* variance;
};

enum class FitWindow {
  /// The samples are adjacent pixels.
  compact,
  /// The samples are spaced apart and weighted by color similarity, and only weakly textured pixels change.
  wide,
};

/// Fits each pixel's plane to the disparities of those of its 5 x 5 neighbors that are on the same surface.
template <FitWindow window>
struct FitPlanes {
  static constexpr const char* name = "fit planes";
  LevelView level;
  int spacing = 1;
  const float* variance = nullptr;
  PlaneFields input, output;
};

struct PackPlanes {
  static constexpr const char* name = "pack planes";
  LevelView level;
  PlaneFields input;
  PackedPlane* output;
};

/// Averages each pixel's disparity with those of the sources that nearly agree, and lowers its confidence if few do.
struct AverageViews {
  static constexpr const char* name = "average views";
  LevelView level;
  PlaneFields output;
};

/// Where the weighted median of the 7 x 7 neighbors is clearly nearer or farther than a pixel, replaces the pixel's
/// plane by that of a neighbor on the median's side.
struct WeightedMedianFilter {
  static constexpr const char* name = "apply weighted median filter";
  static constexpr bool is_sparse = true;
  static constexpr float min_dense_fraction = 0.25f;
  LevelView level;
  PlaneFields input, output;
};

/// What AggregateDistinctiveness averages, and the contrast of each pixel's window, by which it weights.
struct MeasurementFields {
  float* values;
  float* contrast;
};

/// Measures how much better the shading of a textureless region matches the sources at its planes than at infinity,
/// like the sky's, and than at the same pixel, like vignetting or a turntable's background. A painted wall has no other
/// evidence.
struct MeasureShading {
  static constexpr const char* name = "measure shading";
  LevelView level;
  Matcher<main_sample_count> matcher;
  PlaneFields input;
  MeasurementFields output;
};

/// Measures how much better a window correlates at its disparity than a few pixels nearer and farther, wherever the
/// coarser levels' value is insufficient. This finds the faint texture that noise hides at full size. Agreement between
/// views does not prove a depth: errors propagate between views, and in the sky every depth matches.
struct MeasureDistinctiveness {
  static constexpr const char* name = "measure distinctiveness";
  LevelView level;
  Matcher<main_sample_count> matcher;
  /// A pixel whose window has a lower variance keeps its previous distinctiveness.
  float min_variance;
  const Distinctiveness* distinctiveness;
  PlaneFields input;
  MeasurementFields output;
};

/// Averages the measurements over 5 x 5 spaced pixels, weighted by their similarity in color and contrast. Repeating
/// this with a growing spacing averages over a uniform region: a wall's weak texture accumulates, and the sky outweighs
/// its border with a roof.
struct AggregateDistinctiveness {
  static constexpr const char* name = "aggregate distinctiveness";
  LevelView level;
  int spacing;
  MeasurementFields input;
  float* output;
  Distinctiveness* distinctiveness;
};

/// Copies to each pixel the plane and the distinctiveness of one of the four nearest pixels of the coarser level.
struct Upsample {
  static constexpr const char* name = "upsample maps";
  LevelView level;
  LevelView coarser_level;
  PlaneFields input;
  const Distinctiveness* coarser_distinctiveness;
  PackedPlane* output;
  Distinctiveness* distinctiveness;
};

}  // namespace rayknit::mvs
