#pragma once

// Traversal of a PointTree. The lanes of a pack hold consecutive sorted points and traverse the tree together.

#include "rayknit/compute/kernel.h"
#include "rayknit/surface/normals/kernel_args.h"

namespace rayknit::RAYKNIT_TARGET {

using surface::PointTree;

/// Returns a b + c with the same rounding at every call site. The compiler may or may not fuse the plain expression.
DEVICE Real multiply_add(Real a, Real b, Real c) {
#if RAYKNIT_LANES == 1 && (defined(__CUDACC__) || defined(__FP_FAST_FMAF))
  return ::fmaf(a, b, c);
#elif defined(__FMA__)
  return Real(RAYKNIT_X86(fmadd_ps)(a.v, b.v, c.v));
#elif defined(__aarch64__) && RAYKNIT_LANES > 1
  return Real(vfmaq_f32(c.v, a.v, b.v));
#else
  return a * b + c;
#endif
}

/// Returns the bit pattern of the squared length, which has the same order and compares faster. Rounding is monotonic,
/// so no point is nearer than its bounding box.
DEVICE Int compute_distance_key(Vec3<Real> d) {
  return to_bits(multiply_add(d.x, d.x, multiply_add(d.y, d.y, d.z * d.z)));
}

#ifdef __CUDACC__
DEVICE int count_trailing_zeros(unsigned bits) { return __ffs(static_cast<int>(bits)) - 1; }
DEVICE int count_set_lanes(Mask mask) { return mask ? 1 : 0; }
#else
DEVICE int count_trailing_zeros(unsigned bits) { return __builtin_ctz(bits); }
DEVICE int count_set_lanes(Mask mask) { return lane_count == 1 ? any(mask) : __builtin_popcount(to_bitmask(mask)); }
#endif

/// The query points from sorted index `first` on, one per lane. Lanes past the end repeat the last point.
template <class T>
class TreeQueries {
 public:
  DEVICE TreeQueries(const PointTree<T>& tree, int first) {
    T axes[3][lane_count];
    for (int lane = 0; lane < lane_count; ++lane) {
      const Vec3<T> point = tree.points[min(first + lane, tree.count - 1)];
      axes[0][lane] = point.x;
      axes[1][lane] = point.y;
      axes[2][lane] = point.z;
    }
    queries_ = {load(axes[0]), load(axes[1]), load(axes[2])};
  }

  [[nodiscard]] DEVICE Vec3<Real> compute_offset(const Vec3<T>& point) const {
    return {round_to_float(point.x - queries_.x), round_to_float(point.y - queries_.y),
            round_to_float(point.z - queries_.z)};
  }

  [[nodiscard]] DEVICE Int compute_distance(const typename PointTree<T>::Box& box) const {
    return compute_distance_key({compute_gap(box.low.x, box.high.x, queries_.x),
                                 compute_gap(box.low.y, box.high.y, queries_.y),
                                 compute_gap(box.low.z, box.high.z, queries_.z)});
  }

 private:
  using Pack = std::conditional_t<std::same_as<T, float>, Real, Double>;

  DEVICE static Real round_to_float(Real x) { return x; }
  DEVICE static Real round_to_float(Double x) { return to_real(x); }
  DEVICE static Real compute_gap(T low, T high, Pack x) {
    return max(round_to_float(max(low - x, x - high)), Real(0.f));
  }

  Vec3<Pack> queries_;
};

/// Visits the leaves that are within a distance limit of any lane: the leaf of sorted index `first`, then the sibling
/// subtree of each of its ancestors, nearer children first. The limit may decrease during the traversal.
template <class T>
class TreeTraversal {
 public:
  DEVICE TreeTraversal(const PointTree<T>& tree, int first)
      : tree_(tree), node_(tree.leaf_count + first / PointTree<T>::leaf_size), pending_(tree.leaf_count - 1) {}

  [[nodiscard]] DEVICE int get_leaf() const { return node_; }

  /// Moves to the next leaf whose distance is below `limit`. Returns false if there is none.
  DEVICE bool advance(const TreeQueries<T>& queries, Int limit) {
    while (pending_ != 0) {
      const int level_count = count_trailing_zeros(pending_);
      node_ = (node_ >> level_count) ^ 1;
      pending_ = (pending_ >> level_count) ^ 1;
      if (any(queries.compute_distance(tree_.boxes[node_]) < limit) && descend_to_leaf(queries, limit)) return true;
    }
    return false;
  }

 private:
  DEVICE bool descend_to_leaf(const TreeQueries<T>& queries, Int limit) {
    while (node_ < tree_.leaf_count) {
      const Int left = min(queries.compute_distance(tree_.boxes[2 * node_]), limit);
      const Int right = min(queries.compute_distance(tree_.boxes[2 * node_ + 1]), limit);
      const int child_count = int{any(left < limit)} + int{any(right < limit)};
      if (child_count == 0) return false;
      node_ = 2 * node_ + int{count_set_lanes(right < left) > count_set_lanes(left < right)};
      pending_ = 2 * pending_ + (child_count - 1);
    }
    return true;
  }

  const PointTree<T>& tree_;
  int node_;
  /// Bit i is set if the sibling of the node's i-th ancestor has not been visited.
  unsigned pending_;
};

/// The leaves that a traversal visited. Replaying them avoids a second traversal's chain of dependent box tests.
struct VisitedLeaves {
  static constexpr unsigned capacity = 256;

  DEVICE void add(int leaf) {
    if constexpr (warp_size == 1) leaves[count++ % capacity] = leaf;
  }
  /// Always false on a GPU, which hides the latency with other threads and has little memory per thread.
  [[nodiscard]] DEVICE bool is_complete() const { return warp_size == 1 && count <= capacity; }

  unsigned count = 0;
  int leaves[warp_size == 1 ? capacity : 1];
};

template <class T>
DEVICE const Vec3<T>* get_leaf_points(const PointTree<T>& tree, int leaf) {
  return tree.points + (leaf - tree.leaf_count) * PointTree<T>::leaf_size;
}

}  // namespace rayknit::RAYKNIT_TARGET
