// Dot products of features, vectorized over the channels.

#include "rayknit/compute/thread_block.h"
#include "rayknit/track/learned/correlation_kernel_args.h"
#include "rayknit/track/learned/kernels/window.h"

namespace rayknit::RAYKNIT_TARGET {

using namespace learned;

namespace {

/// Marks the feature that `edge` refers to as selected. Returns false if its index is out of range.
DEVICE bool mark_feature(const FeatureSelection& selection, int edge) {
  const std::int64_t index = selection.get_feature_index(edge);
  if (!is_in_range(index, selection.feature_count)) return false;
  if (load_relaxed(selection.slot_of_feature + index) == 0) atomic_store(selection.slot_of_feature + index, 1);
  return true;
}

DEVICE void assign_slots(const FeatureSelection& selection, int* thread_sums) {
  compute_block_prefix_sums(selection.slot_of_feature, selection.feature_count + 1, thread_sums);
  for (int i = get_rank_in_block(); i < selection.feature_count; i += get_block_thread_count()) {
    if (selection.slot_of_feature[i + 1] > selection.slot_of_feature[i])
      selection.feature_of_slot[selection.slot_of_feature[i]] = i;
  }
}

/// Returns the bits of the grid cell of `coordinate`, spread out for interleaving with the other axis (Morton order).
DEVICE int compute_morton_bits(float coordinate, int extent) {
  constexpr int cell_count = SelectFeatures::cells_per_axis;
  const int cell = static_cast<int>(clamp(coordinate / static_cast<float>(extent) * cell_count, 0, cell_count - 1));
  return (cell & 1) | (cell & 2) << 1 | (cell & 4) << 2;
}

DEVICE int compute_sort_key(const CorrelationArgs& args, int edge) {
  const int map = static_cast<int>(args.maps.get_feature_index(edge) & (SelectFeatures::key_map_count - 1));
  return map * square(SelectFeatures::cells_per_axis) +
         compute_morton_bits(args.coordinates(0, edge, 0), args.maps.width) +
         2 * compute_morton_bits(args.coordinates(0, edge, 1), args.maps.height);
}

/// One pixel of one edge's query.
struct QueryPixel {
  DEVICE QueryPixel(const CorrelationArgs& args, int item)
      : batch(item / args.queries.get_pixel_count() / args.get_edge_count()),
        edge(item / args.queries.get_pixel_count() % args.get_edge_count()),
        pixel(item % args.queries.get_pixel_count()) {
    if (args.order != nullptr) edge = args.order[edge];
    x = pixel % args.queries.width;
    y = pixel / args.queries.width;
    feature_offset = args.queries.get_edge_offset(batch, edge) + std::ptrdiff_t{pixel} * args.queries.channel_count;
    map_offset = args.maps.get_edge_offset(batch, edge);
  }

  [[nodiscard]] DEVICE SampleWindow get_window(const CorrelationArgs& args) const {
    return {args.coordinates(batch, edge, 0, y, x), args.coordinates(batch, edge, 1, y, x), args.radius};
  }

  int batch, edge, pixel, x, y;
  std::ptrdiff_t feature_offset, map_offset;
};

DEVICE int get_query_count(const CorrelationArgs& args) {
  return *args.has_invalid_index != 0 ? 0 : static_cast<int>(args.coordinates.size() / 2);
}

/// Calls body(QueryPixel) for each query pixel, with one warp for each.
DEVICE void for_each_query(const CorrelationArgs& args, const ThreadBlock& thread_block, auto body) {
  const int count = get_query_count(args);
  for_each_item(thread_block, (count + get_block_warp_count() - 1) / get_block_warp_count(),
                [&](int item) ALWAYS_INLINE {
                  if (item * get_block_warp_count() + get_warp_index() < count)
                    body(QueryPixel(args, item * get_block_warp_count() + get_warp_index()));
                });
}

/// Computes the dot products of `query` with each pixel of `window`, in row-major order.
DEVICE void compute_window_products(const FeatureSelection& maps, const float* map, const float* query,
                                    const SampleWindow& window, float* products) {
  constexpr int strip_width = 8;
  for (int row = 0; row < window.side; ++row) {
    const int y = window.get_top() + row;
    for (int left = 0; left < window.side; left += strip_width) {
      const int x = window.get_left() + left;
      Real sums[strip_width] = {};
      if (is_in_range(y, maps.height) && x > -strip_width && x < maps.width) {
        const float* pixels[strip_width];
        UNROLL
        for (int i = 0; i < strip_width; ++i) {
          pixels[i] = map + (std::ptrdiff_t{y} * maps.width + clamp(x + i, 0, maps.width - 1)) * maps.channel_count;
        }
        for (int c = get_rank_in_warp(); c < maps.channel_count; c += warp_lane_count) {
          const Real query_values = load(query + c);
          UNROLL
          for (int i = 0; i < strip_width; ++i) sums[i] += query_values * load(pixels[i] + c);
        }
        if (x < 0 || x + strip_width > maps.width) {
          UNROLL
          for (int i = 0; i < strip_width; ++i) sums[i] = is_in_range(x + i, maps.width) ? sums[i] : Real(0.f);
        }
      }
      // Sums past the end of a row are overwritten by the next row.
      store_warp_sums(sums, products + row * window.side + left);
      sync_warp();
    }
  }
}

DEVICE void add_pack(float* destination, Real value) {
#ifdef __CUDACC__
  atomicAdd(destination, value);
#else
  store(destination, load(destination) + value);
#endif
}

/// Accumulates the gradients of `pack_count` packs of channels in each thread, starting at channel `first`.
template <int pack_count>
DEVICE void add_gradients(const CorrelateBackward& kernel, const QueryPixel& query, const SampleWindow& window,
                          const float* weights, int first) {
  const FeatureSelection& maps = kernel.args.maps;
  Real query_values[pack_count];
  Real sums[pack_count] = {};
  UNROLL
  for (int i = 0; i < pack_count; ++i)
    query_values[i] = load(kernel.queries + query.feature_offset + first + i * warp_lane_count);
  for (int y = max(window.get_top(), 0); y < min(window.get_top() + window.side, maps.height); ++y) {
    for (int x = max(window.get_left(), 0); x < min(window.get_left() + window.side, maps.width); ++x) {
      const float weight = weights[(y - window.get_top()) * window.side + x - window.get_left()];
      const std::ptrdiff_t offset =
          query.map_offset + (std::ptrdiff_t{y} * maps.width + x) * maps.channel_count + first;
      UNROLL
      for (int i = 0; i < pack_count; ++i) {
        sums[i] += weight * load(kernel.maps + offset + i * warp_lane_count);
        add_pack(kernel.map_gradients + offset + i * warp_lane_count, weight * query_values[i]);
      }
    }
  }
  UNROLL
  for (int i = 0; i < pack_count; ++i)
    add_pack(kernel.query_gradients + query.feature_offset + first + i * warp_lane_count, sums[i]);
}

}  // namespace

DEVICE void run(const SelectFeatures& kernel, const ThreadBlock& thread_block) {
  const CorrelationArgs& args = kernel.args;
  if (kernel.phase == SelectFeatures::Phase::sum) {
    int* thread_sums = reinterpret_cast<int*>(thread_block.scratch);
    return for_each_item(thread_block, SelectFeatures::prefix_sum_count, [&](int item) ALWAYS_INLINE {
      if (item < 2) return assign_slots(item == 0 ? args.queries : args.maps, thread_sums);
      if (get_rank_in_block() == get_block_thread_count() - 1)
        atomic_store(kernel.index_status, *args.has_invalid_index != 0 ? indices_invalid : indices_valid);
      if (kernel.ranks != nullptr) compute_block_prefix_sums(kernel.starts, SelectFeatures::key_count, thread_sums);
    });
  }
  for_each_index(thread_block, args.get_edge_count(), [&](int edge) ALWAYS_INLINE {
    if (kernel.phase == SelectFeatures::Phase::order) {
      kernel.order[kernel.starts[compute_sort_key(args, edge)] + kernel.ranks[edge]] = edge;
      return;
    }
    if (!mark_feature(args.queries, edge) || !mark_feature(args.maps, edge)) atomic_store(args.has_invalid_index, 1);
    if (kernel.ranks != nullptr) kernel.ranks[edge] = atomic_add(kernel.starts + compute_sort_key(args, edge), 1);
  });
}

template <class T, CopyDirection direction>
DEVICE void run(const CopyFeatures<T, direction>& kernel, WarpItem warp) {
  const FeatureSelection& selection = kernel.selection;
  const int chunk_count = (selection.get_pixel_count() + kernel.chunk_size - 1) / kernel.chunk_size;
  const int slot = warp.item / chunk_count % selection.capacity;
  const int batch = warp.item / chunk_count / selection.capacity;
  if (slot >= selection.get_selected_count()) return;
  const int first = warp.item % chunk_count * kernel.chunk_size;
  const int index = selection.feature_of_slot[slot];
  const int channel_count = static_cast<int>(kernel.features.shape[2]);
  for (int c = get_rank_in_warp(); c < selection.channel_count; c += warp_lane_count) {
    int x = first % selection.width;
    int y = first / selection.width;
    for (int p = first; p < min(first + kernel.chunk_size, selection.get_pixel_count()); ++p) {
      float* packed_pixel =
          kernel.packed + selection.get_slot_offset(batch, slot) + std::ptrdiff_t{p} * selection.channel_count + c;
      auto* feature = &kernel.features(batch, index, min(c, channel_count - 1), y, x);
      if constexpr (direction == CopyDirection::unpack) {
        store_partial(feature, load(packed_pixel), channel_count - c, kernel.features.strides[2]);
      } else {
        store(packed_pixel, load_partial(feature, channel_count - c, kernel.features.strides[2]));
      }
      if (++x == selection.width) {
        x = 0;
        ++y;
      }
    }
  }
}

template <class T>
DEVICE void run(const Correlate<T>& kernel, const ThreadBlock& thread_block) {
  const CorrelationArgs& args = kernel.args;
  const int scratch_size = Correlate<T>::get_scratch_size(args.radius);
  float* products = reinterpret_cast<float*>(thread_block.scratch) + get_warp_index() * scratch_size;
  T* results = reinterpret_cast<T*>(products + scratch_size / 3);
  for_each_query(args, thread_block, [&](const QueryPixel& query) ALWAYS_INLINE {
    const SampleWindow window = query.get_window(args);
    const int n = window.side - 1;
    compute_window_products(args.maps, kernel.maps + query.map_offset, kernel.queries + query.feature_offset, window,
                            products);
    for (int i = get_rank_in_warp(); i < n * window.side - 1; i += warp_lane_count) {
      const auto interpolate_row = [&](const float* row)
                                       ALWAYS_INLINE { return window.x.interpolate(load(row), load(row + 1)); };
      store_pack(results + i, args.scale * window.y.interpolate(interpolate_row(products + i),
                                                                interpolate_row(products + i + window.side)));
    }
    sync_warp();
    T* destination = &kernel.windows(query.batch, query.edge) + query.pixel;
    const std::ptrdiff_t stride = args.queries.get_pixel_count();
    for (int a = 0; a < n; ++a) {
      for (int b = get_rank_in_warp(); b < n; b += warp_size)
        destination[(a * n + b) * stride] = results[b * window.side + a];
    }
    sync_warp();
  });
}

DEVICE void run(const CorrelateBackward& kernel, const ThreadBlock& thread_block) {
  const CorrelationArgs& args = kernel.args;
  constexpr int alignment = FeatureSelection::channel_alignment;
  float* weights = reinterpret_cast<float*>(thread_block.scratch) + get_warp_index() * square(2 * args.radius + 2);
  const auto accumulate = [&](const QueryPixel& query, int first, int end) ALWAYS_INLINE {
    const SampleWindow window = query.get_window(args);
    for (int row = 0; row < window.side; ++row) {
      for (int column = get_rank_in_warp(); column < window.side; column += warp_size) {
        weights[row * window.side + column] =
            args.scale * window.compute_pixel_gradient(column, row, [&](int a, int b) ALWAYS_INLINE {
              return kernel.windows(query.batch, query.edge, a, b, query.y, query.x);
            });
      }
    }
    sync_warp();
    for (int c = first; c < end; c += alignment)
      add_gradients<alignment / warp_lane_count>(kernel, query, window, weights, c + get_rank_in_warp());
    sync_warp();
  };
  const int channel_count = args.maps.channel_count;
  if constexpr (warp_size > 1) {
    for_each_query(args, thread_block,
                   [&](const QueryPixel& query) ALWAYS_INLINE { accumulate(query, 0, channel_count); });
  } else {
    const auto get_first_channel = [&](int index) ALWAYS_INLINE {
      return channel_count / alignment * index / thread_block.count * alignment;
    };
    for (int item = 0; item < get_query_count(args); ++item) {
      accumulate(QueryPixel(args, item), get_first_channel(thread_block.index),
                 get_first_channel(thread_block.index + 1));
    }
  }
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_THREAD_BLOCK_KERNEL(learned::SelectFeatures);
RAYKNIT_THREAD_BLOCK_KERNEL(learned::CorrelateBackward);
#define RAYKNIT_CORRELATION_KERNELS(T)        \
  RAYKNIT_KERNEL(learned::PackFeatures<T>);   \
  RAYKNIT_KERNEL(learned::UnpackFeatures<T>); \
  RAYKNIT_THREAD_BLOCK_KERNEL(learned::Correlate<T>)
RAYKNIT_EACH_FEATURE_TYPE(RAYKNIT_CORRELATION_KERNELS);
