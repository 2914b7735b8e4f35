#pragma once

// The arguments of the kernels behind track/frame_geometry.h.

#include "rayknit/compute/index_check.h"
#include "rayknit/compute/key_pair.h"
#include "rayknit/track/frame_geometry.h"
#include "rayknit/track/learned/unified_intrinsics.h"

namespace rayknit::learned {

inline constexpr int cpu_pixel_chunk_size = 1024;

/// The shared arguments of the kernels whose item is a chunk of one frame's pixels.
struct PixelChunks {
  DisparityMaps maps;
  int chunk_size;
  int chunks_per_frame;
  IndexCheck check;
};

/// A chunk is either a complete frame, or one warp's part of it; in that case a thread block processes one pair.
template <class Intrinsics>
struct ComputeFrameDistances {
  static constexpr const char* name = "computing frame distances";
  static constexpr int warp_count = 8;
  PixelChunks chunks;
  int first_pair;
  int pair_count;
  Indices hosts;
  Indices targets;
  float beta;
  View<float, 1> distances;
};

/// A thread block processes one frame, and each of its warps one chunk.
struct ComputeCovisibilityDistances {
  static constexpr const char* name = "computing covisibility distances";
  static constexpr int warp_count = 8;
  PixelChunks chunks;
  Indices frames;
  View<float, 1> distances;
};

struct ProjectMaps {
  static constexpr const char* name = "projecting disparity maps";
  static constexpr int grain_size = 4;
  PixelChunks chunks;
  Indices hosts;
  Indices targets;
  View<float, 4> positions;
  View<float, 3> valid;
};

/// A warp first computes the relative pose of each neighbor frame, one in each thread, and stores them in its part of
/// the scratch memory.
template <class Intrinsics>
struct CountConsistentViews {
  static constexpr const char* name = "filtering depths";
  static constexpr int warp_count = 8;
  static constexpr std::size_t neighbor_bytes = 56 + sizeof(Intrinsics);
  PixelChunks chunks;
  Indices frames;
  View<const float, 1> thresholds;
  View<float, 3> counts;
  int offset_count;
  int offsets[max_filter_neighbours];
};

template <class Intrinsics>
struct BackProjectMaps {
  static constexpr const char* name = "back-projecting disparity maps";
  static constexpr int grain_size = 4;
  PixelChunks chunks;
  View<float, 4> points;
};

/// An item is `edges_per_item` consecutive edges.
struct ReprojectPatches {
  static constexpr const char* name = "reprojecting patches";
  static constexpr int grain_size = 64;
  static constexpr int edges_per_item = 10;
  View<const float, 2> poses;
  View<const float, 2> intrinsics;
  View<const float, 4> patches;
  Indices hosts;
  Indices targets;
  Indices patch_of_edge;
  View<float, 4> positions;
  IndexCheck check;
};

/// An item is `chunk_size` consecutive positions of one grid.
struct InterpolateGrids {
  static constexpr const char* name = "interpolating grids";
  static constexpr int grain_size = 4;
  View<const float, 3> grids;
  View<const float, 4> positions;
  View<float, 3> values;
  View<float, 5> jacobians;
  int chunk_size;
  int chunks_per_grid;
};

/// Inserts each entry into a hash chain selected by its group, and then searches each entry's chain. That is quadratic
/// in the group size, so a chain longer than `max_list_length` sets `has_overflowed`, and the host falls back to
/// sorting.
struct LinkNeighbors {
  static constexpr const char* name = "finding neighbors";
  static constexpr int warp_count = 4;
  static constexpr int max_list_length = 256;
  enum class Phase { list, search, fill_pairs, read_pairs };

  Indices groups;
  Indices keys;
  View<std::int64_t, 1> previous;
  View<std::int64_t, 1> next;
  KeyPair* pairs;
  /// One chain head for each entry, initially zero. In a chain, a pair's `index` is the next entry's index plus one.
  int* heads;
  int* has_overflowed;
  Phase phase;
};

}  // namespace rayknit::learned
