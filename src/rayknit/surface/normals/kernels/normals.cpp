#include "rayknit/compute/thread_block.h"
#include "rayknit/geometry/symmetric_eigen.h"
#include "rayknit/surface/normals/kernel_args.h"
#include "rayknit/surface/normals/kernels/tree_traversal.h"

namespace rayknit::RAYKNIT_TARGET {
namespace {

using namespace surface;

// Within this range of squared distances, sums of squares are normalized floats.
constexpr float min_squared_distance = 0x1p-100f;
constexpr float max_squared_distance = 0x1p100f;
/// The points of a run with a smaller extent are treated as coincident.
constexpr double min_run_extent = 0x1p-60;

constexpr std::uint64_t sign_bit = std::uint64_t{1} << 63;

/// Returns an integer that has the same order as `x`.
DEVICE std::uint64_t to_ordered(double x) {
  std::uint64_t bits = 0;
  memcpy(&bits, &x, sizeof bits);
  return bits ^ ((0 - (bits >> 63)) | sign_bit);
}

DEVICE double from_ordered(std::uint64_t ordered) {
  const std::uint64_t bits = (ordered & sign_bit) != 0 ? ordered ^ sign_bit : ~ordered;
  double x = 0;
  memcpy(&x, &bits, sizeof x);
  return x;
}

/// Most values do not change the bound, and on a GPU a load is cheaper than an atomic update.
DEVICE void update_max(std::uint64_t* bound, double x) {
  const std::uint64_t ordered = to_ordered(x);
  if (ordered > atomic_load(bound)) atomic_max(bound, ordered);
}

/// Returns the cell's index along the Hilbert curve (Skilling 2004).
DEVICE Int compute_hilbert_code(Int (&cell)[3]) {
  for (int bit = 1 << (HilbertOrder::bits_per_axis - 1); bit > 1; bit /= 2) {
    UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const Mask is_set = (cell[axis] & bit) != 0;
      const Int exchanged = select(is_set, Int(0), (cell[0] ^ cell[axis]) & (bit - 1));
      cell[0] = cell[0] ^ select(is_set, Int(bit - 1), exchanged);
      cell[axis] = cell[axis] ^ exchanged;
    }
  }
  Int code = 0;
  for (int bit = HilbertOrder::bits_per_axis - 1; bit >= 0; --bit) {
    UNROLL
    for (const Int& coordinate : cell) code = code << 1 | (coordinate >> bit & 1);
  }
  // `code` is the Gray code of the index; this loop decodes it.
  UNROLL
  for (int shift = 1; shift < 32; shift *= 2) code = code ^ code >> shift;
  return code;
}

template <class T>
DEVICE void update_run_bounds(const ComputeHilbertCodes<T>& kernel, int sorted_index) {
  const int id = kernel.order.ids[sorted_index];
  const int start = kernel.order.runs[id];
  if (start < 0) return;
  std::uint64_t* bounds = kernel.bounds + start / HilbertOrder::max_cell_points * 6;
  UNROLL
  for (int axis = 0; axis < 3; ++axis) {
    const double x = kernel.points(id, axis);
    update_max(bounds + 2 * axis, x);
    update_max(bounds + 2 * axis + 1, -x);
  }
}

/// Returns the point's cell in the bounding cube of its run. Coordinates are halved so that no difference overflows.
template <class T>
DEVICE Vec3<int> compute_cell_in_run(const ComputeHilbertCodes<T>& kernel, int id) {
  const int start = kernel.order.runs[id];
  if (start < 0) return {0, 0, 0};
  const std::uint64_t* bounds = kernel.bounds + start / HilbertOrder::max_cell_points * 6;
  double offsets[3];
  double extent = 0;
  UNROLL
  for (int axis = 0; axis < 3; ++axis) {
    const double low = -0.5 * from_ordered(bounds[2 * axis + 1]);
    offsets[axis] = 0.5 * kernel.points(id, axis) - low;
    extent = max(0.5 * from_ordered(bounds[2 * axis]) - low, extent);
  }
  if (extent < min_run_extent) {
    kernel.order.runs[id] = ~start;
    return {0, 0, 0};
  }
  return cast<int>(((1 << HilbertOrder::bits_per_axis) - 0.5) / extent * Vec3d{offsets[0], offsets[1], offsets[2]});
}

template <class T>
DEVICE void compute_pack_codes(const ComputeHilbertCodes<T>& kernel, int first) {
  const HilbertOrder& order = kernel.order;
  const int active_lane_count = min(lane_count, order.count - first);
  std::int32_t axes[3][lane_count] = {};
  for (int lane = 0; lane < active_lane_count; ++lane) {
    const Vec3<int> cell = compute_cell_in_run(kernel, order.ids[first + lane]);
    axes[0][lane] = cell.x;
    axes[1][lane] = cell.y;
    axes[2][lane] = cell.z;
  }
  Int cells[3] = {load(axes[0]), load(axes[1]), load(axes[2])};
  store(axes[0], compute_hilbert_code(cells));
  for (int lane = 0; lane < active_lane_count; ++lane) order.codes[order.ids[first + lane]] = axes[0][lane];
}

DEVICE int get_run_start(const HilbertOrder& order, int id) { return max(order.runs[id], ~order.runs[id]); }

/// Returns the first sorted index with the same key if more than max_cell_points points have that key, and otherwise
/// -1.
DEVICE int find_overfull_run_start(const std::int64_t* keys, int count, int sorted_index) {
  const auto has_same_key = [&](int other) ALWAYS_INLINE {
    return is_in_range(other, count) && keys[other] == keys[sorted_index];
  };
  if (!has_same_key(sorted_index - HilbertOrder::max_cell_points / 2) &&
      !has_same_key(sorted_index + HilbertOrder::max_cell_points / 2))
    return -1;
  int start = sorted_index;
  int step = 1;
  for (; has_same_key(start - step); step *= 2) start -= step;
  for (; step > 0; step /= 2) start -= has_same_key(start - step) ? step : 0;
  return has_same_key(start + HilbertOrder::max_cell_points) ? start : -1;
}

template <class Box>
DEVICE Box merge_boxes(const Box& a, const Box& b) {
  return {{min(a.low.x, b.low.x), min(a.low.y, b.low.y), min(a.low.z, b.low.z)},
          {max(a.high.x, b.high.x), max(a.high.y, b.high.y), max(a.high.z, b.high.z)}};
}

template <class T>
DEVICE typename PointTree<T>::Box fill_leaf(const BuildPointTree<T>& kernel, int leaf) {
  using Box = typename PointTree<T>::Box;
  const PointTree<T>& tree = kernel.tree;
  const Vec3<T> infinite_point{INFINITY, INFINITY, INFINITY};
  const int first = leaf * tree.leaf_size;
  Box box{infinite_point, -infinite_point};
  if (first >= tree.count) return box;
  for (int sorted_index = first; sorted_index < first + tree.leaf_size; ++sorted_index) {
    Vec3<T> point = infinite_point;
    if (sorted_index < tree.count) {
      const int id = kernel.ids[sorted_index];
      point = {kernel.points(id, 0), kernel.points(id, 1), kernel.points(id, 2)};
      box = merge_boxes(box, Box{point, point});
    }
    tree.points[sorted_index] = point;
  }
  return box;
}

/// Each lane's k smallest distances so far, in ascending order, stored in the thread block's scratch memory.
class NearestDistances {
 public:
  static constexpr int batch_size = 8;

  DEVICE NearestDistances(const ThreadBlock& thread_block, int k)
      : rows_(reinterpret_cast<std::int32_t*>(thread_block.scratch) + get_rank_in_block()),
        k_(k),
        kth_distance_(to_bits(Real(max_squared_distance))) {
    for (int i = 0; i < k; ++i) store(get_row(i), kth_distance_);
  }

  [[nodiscard]] DEVICE Int get_kth_distance() const { return kth_distance_; }

  /// Returns the number of distances that equal the k-th.
  [[nodiscard]] DEVICE Int count_ties() const {
    Int count = 1;
    for (int i = k_ - 2; i >= 0 && any(load(get_row(i)) == kth_distance_); --i) {
      count += select(load(get_row(i)) == kth_distance_, Int(1), Int(0));
    }
    return count;
  }

  /// Sorting the batch first limits the insertions to those of the lane that needs the most.
  DEVICE void insert_batch(Int (&keys)[batch_size]) {
    sort(keys);
    UNROLL
    for (int i = 0; i < batch_size; i += 2) {
      if (!any(keys[i] < kth_distance_)) return;
      insert_pair(keys[i], keys[i + 1]);
    }
  }

 private:
  /// Batcher's sorting network, with 19 comparators.
  DEVICE static void sort(Int (&keys)[batch_size]) {
    constexpr int lower[] = {0, 2, 4, 6, 0, 1, 4, 5, 1, 5, 0, 1, 2, 3, 2, 3, 1, 3, 5};
    constexpr int upper[] = {1, 3, 5, 7, 2, 3, 6, 7, 2, 6, 4, 5, 6, 7, 4, 5, 2, 4, 6};
    UNROLL
    for (int i = 0; i < 19; ++i) {
      const Int smaller = min(keys[lower[i]], keys[upper[i]]);
      keys[upper[i]] = max(keys[lower[i]], keys[upper[i]]);
      keys[lower[i]] = smaller;
    }
  }

  /// For a <= b, row i becomes min(row i, max(row i - 1, a), max(row i - 2, b)), where rows before the first are 0.
  DEVICE void insert_pair(Int a, Int b) {
    Int current = kth_distance_;
    Int previous = k_ > 1 ? load(get_row(k_ - 2)) : Int(0);
    const auto update_row = [&](int i, Int second_previous) ALWAYS_INLINE {
      store(get_row(i), min(current, min(max(previous, a), max(second_previous, b))));
      current = previous;
      previous = second_previous;
    };
    int i = k_ - 1;
    // A single lane stops at the first unchanged row. For a pack, that test costs more than it saves.
    for (; i >= 2 && (lane_count > 1 || any(a < current)); --i) update_row(i, load(get_row(i - 2)));
    if (i == 1) update_row(i--, Int(0));
    if (i == 0) update_row(i, Int(0));
    kth_distance_ = load(get_row(k_ - 1));
  }

  [[nodiscard]] DEVICE std::int32_t* get_row(int i) const {
    return rows_ + i * (get_block_thread_count() * lane_count);
  }

  std::int32_t* rows_;
  int k_;
  Int kth_distance_;
};

/// A lane's neighbours are the points nearer than `radius`, plus `tie_count` of those at exactly that distance.
struct Neighbourhood {
  Int radius;
  Int tie_count;

  [[nodiscard]] DEVICE Int get_limit() const { return radius + min(tie_count, Int(1)); }
};

template <class T>
DEVICE Neighbourhood find_neighbourhood(const FitNormals<T>& kernel, const ThreadBlock& thread_block,
                                        const TreeQueries<T>& queries, int first, VisitedLeaves& visited) {
  constexpr int batch_size = NearestDistances::batch_size;
  NearestDistances nearest(thread_block, kernel.k);
  TreeTraversal<T> traversal(kernel.tree, first);
  do {
    visited.add(traversal.get_leaf());
    const Vec3<T>* points = get_leaf_points(kernel.tree, traversal.get_leaf());
    NO_UNROLL
    for (int start = 0; start < PointTree<T>::leaf_size; start += batch_size) {
      Int keys[batch_size];
      UNROLL
      for (int i = 0; i < batch_size; ++i) keys[i] = compute_distance_key(queries.compute_offset(points[start + i]));
      nearest.insert_batch(keys);
    }
  } while (traversal.advance(queries, nearest.get_kth_distance()));
  return {nearest.get_kth_distance(),
          select(nearest.get_kth_distance() < to_bits(Real(max_squared_distance)), nearest.count_ties(), Int(0))};
}

struct ScatterMatrix {
  Real count;
  /// The sum of (p - mean) (p - mean)^T.
  Symmetric3<Real> matrix;
};

/// A second traversal is cheaper than moving the neighbours' indices through the insertions of the first. Offsets are
/// relative to the query point, which is one of its own neighbours, so subtracting the mean cancels at most a factor of
/// k.
template <class T>
DEVICE ScatterMatrix compute_scatter_matrix(const PointTree<T>& tree, const TreeQueries<T>& queries, int first,
                                            Neighbourhood neighbourhood, VisitedLeaves& visited) {
  Real count = 0.f;
  Vec3<Real> sum{0.f, 0.f, 0.f};
  Symmetric3<Real> s{0.f, 0.f, 0.f, 0.f, 0.f, 0.f};
  const auto add_leaf = [&](int leaf) ALWAYS_INLINE {
    const Vec3<T>* points = get_leaf_points(tree, leaf);
    NO_UNROLL
    for (int i = 0; i < PointTree<T>::leaf_size; ++i) {
      const Vec3<Real> offset = queries.compute_offset(points[i]);
      const Int key = compute_distance_key(offset);
      const Mask is_neighbour = key < neighbourhood.get_limit();
      neighbourhood.tie_count =
          select(key == neighbourhood.radius, max(neighbourhood.tie_count - 1, Int(0)), neighbourhood.tie_count);
      const Vec3<Real> d = select_vector(is_neighbour, offset, Vec3<Real>{0.f, 0.f, 0.f});
      count += mask_to_real(is_neighbour);
      sum = sum + d;
      s = {s.xx + d.x * d.x, s.xy + d.x * d.y, s.xz + d.x * d.z, s.yy + d.y * d.y, s.yz + d.y * d.z, s.zz + d.z * d.z};
    }
  };
  if (visited.is_complete()) {
    // Some leaves were visited while the radius was larger. Removing them first avoids a branch that would be
    // mispredicted.
    int kept_count = 0;
    for (unsigned i = 0; i < visited.count; ++i) {
      visited.leaves[kept_count] = visited.leaves[i];
      kept_count += int{any(queries.compute_distance(tree.boxes[visited.leaves[i]]) < neighbourhood.get_limit())};
    }
    for (int i = 0; i < kept_count; ++i) add_leaf(visited.leaves[i]);
  } else {
    TreeTraversal<T> traversal(tree, first);
    do add_leaf(traversal.get_leaf());
    while (traversal.advance(queries, neighbourhood.get_limit()));
  }
  const Vec3<Real> mean = 1.f / max(count, Real(1.f)) * sum;
  return {count,
          {s.xx - mean.x * sum.x, s.xy - mean.x * sum.y, s.xz - mean.x * sum.z, s.yy - mean.y * sum.y,
           s.yz - mean.y * sum.z, s.zz - mean.z * sum.z}};
}

template <class Kernel>
DEVICE void store_result(const Kernel& kernel, int id, Vec3f normal, float curvature) {
  kernel.normals(id, 0) = normal.x;
  kernel.normals(id, 1) = normal.y;
  kernel.normals(id, 2) = normal.z;
  if (kernel.curvatures.data != nullptr) kernel.curvatures(id) = curvature;
}

template <class T>
DEVICE void fit_pack(const FitNormals<T>& kernel, const ThreadBlock& thread_block, int first) {
  const TreeQueries<T> queries(kernel.tree, first);
  VisitedLeaves visited;
  const Neighbourhood neighbourhood = find_neighbourhood(kernel, thread_block, queries, first, visited);
  const ScatterMatrix scatter = compute_scatter_matrix(kernel.tree, queries, first, neighbourhood, visited);
  const Eigensystem3<Real> axes = compute_eigensystem(scatter.matrix);
  const Real trace = scatter.matrix.xx + scatter.matrix.yy + scatter.matrix.zz;
  const unsigned has_plane = to_bitmask(scatter.count > 2.5f && trace > min_squared_distance);

  float rows[4][lane_count];
  store(rows[0], axes.vectors.x.x);
  store(rows[1], axes.vectors.x.y);
  store(rows[2], axes.vectors.x.z);
  store(rows[3], clamp(axes.values.x / trace, 0.f, 1.f / 3));
  int degenerate_count = 0;
  for (int lane = 0; lane < min(lane_count, kernel.end - first); ++lane) {
    const int id = kernel.ids[first + lane];
    if ((has_plane >> lane & 1) == 0) {
      store_result(kernel, id, {0, 0, 0}, 0);
      ++degenerate_count;
      continue;
    }
    const Vec3f normal{rows[0][lane], rows[1][lane], rows[2][lane]};
    const Vec3d view_direction =
        kernel.has_viewpoint ? kernel.viewpoint - cast<double>(kernel.tree.points[first + lane]) : Vec3d{0, 0, 1};
    store_result(kernel, id, select(dot(cast<double>(normal), view_direction) < 0, -1.f, 1.f) * normal, rows[3][lane]);
  }
  if (degenerate_count > 0) atomic_add(kernel.degenerate_count, degenerate_count);
}

}  // namespace

template <class T>
DEVICE void run(const MarkFinitePoints<T>& kernel, const ThreadBlock& thread_block) {
  for_each_index(thread_block, static_cast<int>(kernel.points.shape[0]), [&](int id) ALWAYS_INLINE {
    const auto is_axis_finite = [&](int axis) ALWAYS_INLINE { return abs(kernel.points(id, axis)) < T{INFINITY}; };
    const bool is_finite = is_axis_finite(0) && is_axis_finite(1) && is_axis_finite(2);
    kernel.is_finite[id] = is_finite ? 1 : 0;
    if (!is_finite) store_result(kernel, id, {0, 0, 0}, 0);
  });
}

template <class T>
DEVICE void run(const ComputeHilbertCodes<T>& kernel, const ThreadBlock& thread_block) {
  if (kernel.phase == ComputeHilbertCodes<T>::Phase::compute_bounds) {
    for_each_index(thread_block, kernel.order.count,
                   [&](int sorted_index) ALWAYS_INLINE { update_run_bounds(kernel, sorted_index); });
  } else {
    const int pack_count = (kernel.order.count + lane_count - 1) / lane_count;
    for_each_index(thread_block, pack_count,
                   [&](int pack) ALWAYS_INLINE { compute_pack_codes(kernel, pack * lane_count); });
  }
}

DEVICE void run(const SortHilbertRuns& kernel, const ThreadBlock& thread_block) {
  using Phase = SortHilbertRuns::Phase;
  const HilbertOrder& order = kernel.order;
  for_each_index(thread_block, order.count, [&](int sorted_index) ALWAYS_INLINE {
    const int id = order.ids[sorted_index];
    switch (kernel.phase) {
      case Phase::low_digits:
        kernel.digits[sorted_index] = order.codes[id] & ((1 << HilbertOrder::digit_bits) - 1);
        break;
      case Phase::high_digits: kernel.digits[sorted_index] = order.codes[id] >> HilbertOrder::digit_bits; break;
      case Phase::run_digits: kernel.digits[sorted_index] = get_run_start(order, id); break;
      case Phase::permute: kernel.digits[sorted_index] = order.ids[kernel.permutation[sorted_index]]; break;
      case Phase::join_keys:
        kernel.keys[sorted_index] = std::int64_t{get_run_start(order, id)} << 32 | order.codes[id];
        break;
      case Phase::split: {
        const int start = order.runs[id] < 0 ? -1 : find_overfull_run_start(kernel.keys, order.count, sorted_index);
        order.runs[id] = start < 0 ? ~sorted_index : start;
        if (start == sorted_index) atomic_store(kernel.has_overfull_run, 1);
      }
    }
  });
}

template <class T>
DEVICE void run(const BuildPointTree<T>& kernel, const ThreadBlock& thread_block) {
  auto* boxes = kernel.tree.boxes;
  for_each_index(thread_block, kernel.level, [&](int i) ALWAYS_INLINE {
    const int node = kernel.level + i;
    boxes[node] = kernel.level == kernel.tree.leaf_count ? fill_leaf(kernel, i)
                                                         : merge_boxes(boxes[2 * node], boxes[2 * node + 1]);
  });
}

template <class T>
DEVICE void run(const FitNormals<T>& kernel, const ThreadBlock& thread_block) {
  const int points_per_item = get_block_thread_count() * lane_count;
  for_each_item(thread_block, (kernel.end - kernel.begin + points_per_item - 1) / points_per_item,
                [&](int item) ALWAYS_INLINE {
                  const int first = kernel.begin + item * points_per_item + get_rank_in_block();
                  if (first < kernel.end) fit_pack(kernel, thread_block, first);
                });
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_THREAD_BLOCK_KERNEL(surface::MarkFinitePoints<float>);
RAYKNIT_THREAD_BLOCK_KERNEL(surface::MarkFinitePoints<double>);
RAYKNIT_THREAD_BLOCK_KERNEL(surface::ComputeHilbertCodes<float>);
RAYKNIT_THREAD_BLOCK_KERNEL(surface::ComputeHilbertCodes<double>);
RAYKNIT_THREAD_BLOCK_KERNEL(surface::SortHilbertRuns);
RAYKNIT_THREAD_BLOCK_KERNEL(surface::BuildPointTree<float>);
RAYKNIT_THREAD_BLOCK_KERNEL(surface::BuildPointTree<double>);
RAYKNIT_THREAD_BLOCK_KERNEL(surface::FitNormals<float>);
RAYKNIT_THREAD_BLOCK_KERNEL(surface::FitNormals<double>);
