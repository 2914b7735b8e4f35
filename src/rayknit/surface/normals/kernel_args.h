#pragma once

// Kernel arguments of estimate_normals(). The finite points are sorted along a Hilbert curve, and a complete binary
// tree of bounding boxes is built over that order. A point's `id` is its row in the caller's array, and its
// `sorted_index` is its index in the Hilbert order.

#include <cstdint>

#include "rayknit/compute/view.h"
#include "rayknit/geometry/vector.h"

namespace rayknit::surface {

/// The curve traverses a cube with 2^10 cells per side. If a cell is overfull, the next round sorts its points along a
/// curve through their bounding box, so the order adapts to any density. A run is a set of points that are sorted
/// together.
struct HilbertOrder {
  static constexpr int bits_per_axis = 10;
  /// A Hilbert code is radix-sorted as two digits of this width.
  static constexpr int digit_bits = 3 * bits_per_axis / 2;
  /// A run with more points is overfull, so start / max_cell_points is unique among overfull runs.
  static constexpr int max_cell_points = 32;

  int count;
  /// Indexed by sorted index.
  std::int32_t* ids;
  /// Indexed by id: the sorted index at which the point's run starts, or its bitwise complement if the run needs no
  /// further round.
  std::int32_t* runs;
  /// Indexed by id: the Hilbert code within the run.
  std::int32_t* codes;
};

template <class T>
struct MarkFinitePoints {
  static constexpr const char* name = "mark finite points";
  static constexpr int warp_count = 4;
  View<const T, 2> points;
  std::int32_t* is_finite;
  /// The outputs of non-finite points are set to zero.
  View<float, 2> normals;
  View<float, 1> curvatures;
};

template <class T>
struct ComputeHilbertCodes {
  static constexpr const char* name = "compute Hilbert codes";
  static constexpr int warp_count = 4;
  enum class Phase { compute_bounds, compute_codes };
  Phase phase;
  View<const T, 2> points;
  HilbertOrder order;
  /// Six values per overfull run, initially zero: the maxima of x, -x, y, -y, z and -z, as order-preserving integers.
  std::uint64_t* bounds;
};

/// The steps before and after each pass of a radix sort by run and code, and the steps that find the next round's runs.
struct SortHilbertRuns {
  static constexpr const char* name = "sort Hilbert runs";
  static constexpr int warp_count = 4;
  enum class Phase { low_digits, high_digits, run_digits, permute, join_keys, split };
  Phase phase;
  HilbertOrder order;
  /// Indexed by sorted index: the keys of a pass, later overwritten by the permuted ids.
  std::int32_t* digits;
  std::int32_t* permutation;
  /// Indexed by sorted index: the run's start in the high half, and the code in the low half.
  std::int64_t* keys;
  /// Set to one if any run needs another round.
  int* has_overfull_run;
};

/// Node 1 is the root, node i has the children 2 i and 2 i + 1, and node `leaf_count` + j holds the j-th group of
/// `leaf_size` sorted points.
template <class T>
struct PointTree {
  static constexpr int leaf_size = 16;
  /// An empty box has low = infinity and high = -infinity.
  struct Box {
    Vec3<T> low, high;
  };

  int count;
  /// A power of two.
  int leaf_count;
  /// Indexed by sorted index. The last leaf in use is padded with points at infinity.
  Vec3<T>* points;
  Box* boxes;
};

/// Computes the boxes of one tree level: the nodes from `level` to 2 `level` - 1.
template <class T>
struct BuildPointTree {
  static constexpr const char* name = "build point tree";
  static constexpr int warp_count = 4;
  View<const T, 2> points;
  const std::int32_t* ids;
  PointTree<T> tree;
  int level;
};

/// Fits the normals of the sorted indices in [begin, end). The scratch memory holds k integers per lane of the thread
/// block.
template <class T>
struct FitNormals {
  static constexpr const char* name = "fit normals";
  static constexpr int warp_count = 4;
  PointTree<T> tree;
  const std::int32_t* ids;
  int begin;
  int end;
  int k;
  bool has_viewpoint;
  Vec3d viewpoint;
  View<float, 2> normals;
  View<float, 1> curvatures;
  int* degenerate_count;
};

}  // namespace rayknit::surface
