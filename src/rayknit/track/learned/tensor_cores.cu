// Half-precision correlation on tensor cores. Adjacent query pixels have nearly the same window, so a warp multiplies a
// block of query pixels with every map pixel in the bounding box of their windows. Each query pixel then interpolates
// its own window from those products.

#include <algorithm>

#include "rayknit/track/learned/correlation_kernel_args.h"
#include "rayknit/track/learned/kernels/window.h"

namespace rayknit::learned::tensor_cores {
namespace {

using cuda::WindowAxis;

constexpr int radius = 3;
constexpr int side = 2 * radius + 2;
constexpr int max_warp_count = 8;
/// A box of `box_capacity` pixels contains all windows within `box_margin` pixels of a reference window.
constexpr int box_margin = 3;
constexpr int box_capacity = 208;
static_assert((side + 2 * box_margin) * (side + 2 * box_margin) <= box_capacity && box_capacity % 16 == 0);

// The packed layout is [chunk of 8 pixels][4 groups of 32 channels][8 pixels][4 vectors of 8 channels]. So a warp's
// load of 8 adjacent pixels is nearly contiguous, and a pixel's groups have a constant stride.

/// Eight channels. A dot product is invariant to the channel order, so they are multiplied in the order of loading.
using ChannelVector = uint4;
constexpr int group_count = 4;
constexpr int max_channel_count = 32 * group_count;
constexpr int vectors_per_group = 32;

HOST_DEVICE int get_chunk_count(const FeatureSelection& selection) { return (selection.get_pixel_count() + 7) / 8; }
DEVICE unsigned get_vector_offset(unsigned pixel) {
  return pixel / 8 * group_count * vectors_per_group + pixel % 8 * 4;
}

DEVICE const ChannelVector* get_edge_features(const FeatureSelection& selection, const Half* packed, int batch,
                                              int edge) {
  const unsigned batch_slot = batch * selection.capacity + selection.slot_of_feature[selection.get_feature_index(edge)];
  return reinterpret_cast<const ChannelVector*>(packed) +
         std::size_t{batch_slot} * (get_chunk_count(selection) * group_count * vectors_per_group);
}

/// Each thread transposes 8 channels of one chunk, and each warp processes one group of 8 chunks.
__global__ void __launch_bounds__(32 * max_warp_count)
    copy_features(const __grid_constant__ FeatureSelection selection,
                  const __grid_constant__ View<const Half, 5> features, Half* packed, bool is_aligned, unsigned count) {
  const unsigned warp = blockIdx.x * max_warp_count + threadIdx.x / 32;
  const unsigned chunk = warp / group_count * 8 + threadIdx.x % 32 / 4;
  const unsigned batch_slot = chunk / get_chunk_count(selection);
  const int slot = batch_slot % selection.capacity;
  if (chunk >= count || slot >= selection.get_selected_count()) return;
  const int first = chunk % get_chunk_count(selection) * 8;
  const int channel = warp % group_count * 32 + threadIdx.x % 4 * 8;
  const Half* source = &features(batch_slot / selection.capacity, selection.feature_of_slot[slot]);

  unsigned rows[8][4] = {};
  if (is_aligned) {
    UNROLL
    for (int c = 0; c < 8; ++c) {
      if (channel + c >= features.shape[2]) continue;
      const uint4 row = __ldcs(reinterpret_cast<const uint4*>(source + (channel + c) * features.strides[2] + first));
      rows[c][0] = row.x, rows[c][1] = row.y, rows[c][2] = row.z, rows[c][3] = row.w;
    }
  } else {
    UNROLL
    for (int p = 0; p < 8; ++p) {
      if (first + p >= selection.get_pixel_count()) continue;
      const Half* pixel = source + (first + p) / selection.width * features.strides[3] +
                          (first + p) % selection.width * features.strides[4];
      UNROLL
      for (int c = 0; c < 8; ++c) {
        if (channel + c >= features.shape[2]) continue;
        rows[c][p / 2] |= unsigned{pixel[(channel + c) * features.strides[2]].bits} << p % 2 * 16;
      }
    }
  }
  ChannelVector* destination = reinterpret_cast<ChannelVector*>(packed) +
                               (std::size_t{chunk} * group_count + warp % group_count) * vectors_per_group;
  UNROLL
  for (int p = 0; p < 8; ++p) {
    const auto pack_pair = [&](int c) {
      return __byte_perm(rows[c][p / 2], rows[c + 1][p / 2], p % 2 ? 0x7632 : 0x5410);
    };
    destination[4 * p + threadIdx.x % 4] = {pack_pair(0), pack_pair(2), pack_pair(4), pack_pair(6)};
  }
}

/// Accumulates the products over 16 channels of 16 queries with 8 pixels. With g = lane / 4 and t = lane % 4, a thread
/// supplies four channels of queries g and g + 8 and of pixel g, and receives those queries' sums for pixels 2t and
/// 2t + 1.
DEVICE void multiply_accumulate(float (&sums)[4], uint2 upper, uint2 lower, uint2 pixel) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(pixel.x), "r"(pixel.y));
#elif __CUDA_ARCH__ >= 750
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%8}, {%0,%1,%2,%3};"
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%6,%7}, {%9}, {%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(pixel.x), "r"(pixel.y));
#endif
}

DEVICE int min_over_warp(int value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_min_sync(~0u, value);
#else
  for (int distance = 16; distance > 0; distance /= 2) value = min(value, __shfl_xor_sync(~0u, value, distance));
  return value;
#endif
}

/// A rectangle of map pixels, indexed in row-major order. It may extend outside the map.
struct Box {
  int left, top, width, height;

  /// Constructs the bounding box of the windows of the lanes with `is_included` set.
  DEVICE Box(bool is_included, int2 corner) {
    constexpr int infinity = 1 << 30;
    left = min_over_warp(is_included ? corner.x : infinity);
    top = min_over_warp(is_included ? corner.y : infinity);
    width = side - min_over_warp(is_included ? -corner.x : infinity) - left;
    height = side - min_over_warp(is_included ? -corner.y : infinity) - top;
  }

  [[nodiscard]] DEVICE bool fits_capacity() const {
    return max(width, height) < box_capacity && width * height <= box_capacity;
  }
};

/// A patch is a query of 3 x 3 pixels, and an image is a query of any other size.
enum class QueryShape { patch, image };

/// Processes one block of a query's pixels. Blocks are wide, so that a row fills more of a cache line. A patch is one
/// block.
template <QueryShape shape>
struct WarpCorrelator {
  static constexpr bool is_patch = shape == QueryShape::patch;
  static constexpr int block_width = is_patch ? 3 : 8;
  static constexpr int block_height = is_patch ? 3 : 2;
  static constexpr int query_count = block_width * block_height;
  static constexpr int result_count = query_count * (side - 1) * (side - 1);
  /// The columns of a query pixel's window are partitioned among this many lanes.
  static constexpr int part_count = 32 / query_count;
  static constexpr int part_column_count = (side - 1 + part_count - 1) / part_count;
  /// The padding puts the rows in different shared memory banks.
  static constexpr int row_stride = box_capacity + 8;
  /// The scratch size in Half elements. A patch's results are assembled there, so that they can be stored contiguously.
  static constexpr int scratch_size = query_count * row_stride + (is_patch ? result_count + 1 : 0);

  const CorrelationArgs& args;
  const ChannelVector* zero_padding;
  /// One row for each query pixel.
  __half* products;
  const int lane = cuda::get_rank_in_warp();

  DEVICE void multiply_box(const Box& box, const ChannelVector (&query_vectors)[2][group_count],
                           const ChannelVector* map) const {
    constexpr int tile_count = 2;
    // Multiplying by this reciprocal divides exactly for all indices within a box.
    const int reciprocal = __float2int_ru(65536.f / static_cast<float>(box.width) + 0.01f);
    for (int first = 0; first < box.width * box.height; first += 8 * tile_count) {
      ChannelVector map_vectors[tile_count][group_count];
      UNROLL
      for (int tile = 0; tile < tile_count; ++tile) {
        const int i = first + 8 * tile + lane / 4;
        const int row = i * reciprocal >> 16;
        const unsigned x = box.left + i - row * box.width;
        const unsigned y = box.top + row;
        const bool inside = x < args.maps.width && y < args.maps.height && row < box.height;
        const ChannelVector* source = inside ? map + get_vector_offset(y * args.maps.width + x) : zero_padding;
        UNROLL
        for (int g = 0; g < group_count; ++g) map_vectors[tile][g] = __ldg(source + g * vectors_per_group);
      }
      UNROLL
      for (int tile = 0; tile < tile_count; ++tile) {
        float sums[4] = {};
        UNROLL
        for (int g = 0; g < group_count; ++g) {
          const ChannelVector &upper = query_vectors[0][g], &lower = query_vectors[1][g], &pixel = map_vectors[tile][g];
          multiply_accumulate(sums, {upper.x, upper.y}, {lower.x, lower.y}, {pixel.x, pixel.y});
          multiply_accumulate(sums, {upper.z, upper.w}, {lower.z, lower.w}, {pixel.z, pixel.w});
        }
        UNROLL
        for (int half = 0; half < 2; ++half) {
          if (lane / 4 + 8 * half >= query_count) continue;
          __half* destination = products + (lane / 4 + 8 * half) * row_stride + first + 8 * tile + lane % 4 * 2;
          *reinterpret_cast<__half2*>(destination) =
              __floats2half2_rn(args.scale * sums[2 * half], args.scale * sums[2 * half + 1]);
        }
      }
    }
  }

  /// Interpolates this lane's columns of its window. get_product(a, b) returns the dot product at pixel (a, b).
  DEVICE void interpolate(const WindowAxis& x_axis, const WindowAxis& y_axis, int left, Half* destination,
                          auto get_product) const {
    const int stride = is_patch ? query_count : args.queries.get_pixel_count();
    float previous_row[part_column_count];
    UNROLL
    for (int b = 0; b < side; ++b) {
      UNROLL
      for (int a = 0; a < part_column_count; ++a) {
        const float interpolated = x_axis.interpolate(get_product(a, b), get_product(a + 1, b));
        if (b > 0)
          cuda::store_pack(destination + ((left + a) * (side - 1) + b - 1) * stride,
                           y_axis.interpolate(previous_row[a], interpolated));
        previous_row[a] = interpolated;
      }
    }
  }

  DEVICE void process_item(const Half* packed_queries, const Half* maps, const View<Half, 6>& windows,
                           unsigned item) const {
    const int width = is_patch ? block_width : args.queries.width;
    const int height = is_patch ? block_height : args.queries.height;
    const unsigned blocks_per_row = (width + block_width - 1) / block_width;
    const unsigned block_count = blocks_per_row * ((height + block_height - 1) / block_height);
    const int batch = windows.shape[0] == 1 ? 0 : item / block_count / args.get_edge_count();
    const int edge_rank = item / block_count - batch * args.get_edge_count();
    const int edge = args.order != nullptr ? args.order[edge_rank] : edge_rank;
    const int x = item % block_count % blocks_per_row * block_width + lane % block_width;
    const int y = item % block_count / blocks_per_row * block_height + lane % query_count / block_width;
    const bool exists = x < width && y < height && lane < part_count * query_count;
    const float* coordinate = &args.coordinates(batch, edge, 0, y, x);
    const WindowAxis columns(exists ? coordinate[0] : NAN, radius);
    const WindowAxis rows(exists ? coordinate[args.coordinates.strides[2]] : NAN, radius);
    const ChannelVector* map = get_edge_features(args.maps, maps, batch, edge) + lane % 4;
    const ChannelVector* query = get_edge_features(args.queries, packed_queries, batch, edge) + lane % 4;
    // The last part overlaps the one before it, and both write the same values there.
    const int left = min(lane / query_count * part_column_count, side - 1 - part_column_count);
    Half* const output =
        is_patch ? reinterpret_cast<Half*>(products + query_count * row_stride) : &windows(batch, edge);
    Half* const destination = output + y * width + x;

    const int2 corner{columns.first, rows.first};
    bool is_pending = corner.x > -side && corner.y > -side && corner.x < args.maps.width && corner.y < args.maps.height;
    if (exists && !is_pending) interpolate(columns, rows, left, destination, [](int, int) { return 0.f; });
    ChannelVector query_vectors[2][group_count];
    UNROLL
    for (int half = 0; half < 2; ++half) {
      const int pixel = __shfl_sync(~0u, exists ? y * width + x : 0, min(lane / 4 + 8 * half, query_count - 1));
      UNROLL
      for (int g = 0; g < group_count; ++g)
        query_vectors[half][g] = __ldg(query + get_vector_offset(pixel) + g * vectors_per_group);
    }
    while (cuda::any_in_warp(is_pending)) {
      bool is_included = is_pending;
      Box box(is_included, corner);
      if (!box.fits_capacity()) {
        const int leader = __ffs(__ballot_sync(~0u, is_pending)) - 1;
        const int2 leader_corner{__shfl_sync(~0u, corner.x, leader), __shfl_sync(~0u, corner.y, leader)};
        is_included = is_pending && ::abs(corner.x - leader_corner.x) <= box_margin &&
                      ::abs(corner.y - leader_corner.y) <= box_margin;
        box = Box(is_included, corner);
      }
      multiply_box(box, query_vectors, map);
      __syncwarp();
      const __half* source =
          products + lane % query_count * row_stride + (corner.y - box.top) * box.width + corner.x - box.left + left;
      if (is_included)
        interpolate(columns, rows, left, destination,
                    [&](int a, int b) { return __half2float(source[b * box.width + a]); });
      __syncwarp();
      is_pending = is_pending && !is_included;
    }
    if constexpr (is_patch) {
      __syncwarp();
      Half* const out = &windows(batch, edge);
      UNROLL
      for (int i = 0; i < result_count; i += 32) {
        if (i + lane < result_count) out[i + lane] = output[i + lane];
      }
      __syncwarp();
    }
  }
};

/// A thread block processes consecutive items, so that its warps share cached map pixels.
template <QueryShape shape>
__global__ void __launch_bounds__(32 * max_warp_count, 3)
    correlate_blocks(const __grid_constant__ CorrelationArgs args, const Half* __restrict__ queries,
                     const Half* __restrict__ maps, const ChannelVector* zero_padding,
                     const __grid_constant__ View<Half, 6> windows, int count, int items_per_block) {
  extern __shared__ __half2 products[];
  if (*args.has_invalid_index != 0) return;
  const int warp_index = threadIdx.x / 32;
  const WarpCorrelator<shape> warp{
      args, zero_padding, reinterpret_cast<__half*>(products) + warp_index * WarpCorrelator<shape>::scratch_size};
  const int warp_count = blockDim.x / 32;
  for (int item = blockIdx.x * items_per_block + warp_index;
       item < min(count, static_cast<int>(blockIdx.x + 1) * items_per_block); item += warp_count) {
    warp.process_item(queries, maps, windows, item);
  }
}

template <QueryShape shape>
void launch_blocks(const CorrelationArgs& args, const Half* queries, const Half* maps,
                   const ChannelVector* zero_padding, View<Half, 6> windows, cudaStream_t stream) {
  // The warp count keeps the block within the default limit of shared memory.
  constexpr int warp_count = shape == QueryShape::patch ? max_warp_count : max_warp_count / 2;
  constexpr std::size_t bytes = sizeof(__half) * warp_count * WarpCorrelator<shape>::scratch_size;
  const auto divide_up = [](int extent, int block) { return (extent + block - 1) / block; };
  const int count = static_cast<int>(windows.shape[0]) * args.get_edge_count() *
                    divide_up(args.queries.width, WarpCorrelator<shape>::block_width) *
                    divide_up(args.queries.height, WarpCorrelator<shape>::block_height);
  const int items_per_block = warp_count * std::clamp(count / (2048 * warp_count), 1, 4);
  correlate_blocks<shape><<<(count + items_per_block - 1) / items_per_block, 32 * warp_count, bytes, stream>>>(
      args, queries, maps, zero_padding, windows, count, items_per_block);
  check_cuda(cudaGetLastError(), "correlating features");
}

}  // namespace

bool is_supported(const CorrelationArgs& args) {
  // Offsets within a slot or within an edge's windows must fit 32 bits, and a map's extent must be exact as a float.
  constexpr int max_pixel_count = 1 << 23;
  if (args.radius != radius || args.maps.channel_count > max_channel_count ||
      std::max(args.queries.get_pixel_count(), args.maps.get_pixel_count()) > max_pixel_count) {
    return false;
  }
  cudaFuncAttributes attributes{};
  check_cuda(cudaFuncGetAttributes(&attributes, copy_features), "correlating features");
  return attributes.ptxVersion >= 75;
}

std::size_t get_packed_size(const FeatureSelection& selection, int batch_count) {
  return std::size_t{8} * max_channel_count * get_chunk_count(selection) * selection.capacity * batch_count;
}

void pack_features(const FeatureSelection& selection, View<const Half, 5> features, Half* packed, void* stream) {
  const std::int64_t* strides = features.strides;
  const std::int64_t stride_bits =
      selection.get_pixel_count() | (features.shape[0] > 1 ? strides[0] : 0) | strides[1] | strides[2];
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(features.data) % sizeof(ChannelVector) == 0 &&
                          strides[4] == 1 && strides[3] == selection.width && stride_bits % 8 == 0;
  const auto count = static_cast<unsigned>(features.shape[0] * selection.capacity * get_chunk_count(selection));
  constexpr int chunks_per_block = max_warp_count / group_count * 8;
  copy_features<<<(count + chunks_per_block - 1) / chunks_per_block, 32 * max_warp_count, 0,
                  static_cast<cudaStream_t>(stream)>>>(selection, features, packed, is_aligned, count);
  check_cuda(cudaGetLastError(), "copying features");
}

void correlate(const CorrelationArgs& args, const Half* queries, const Half* maps, const void* zero_padding,
               View<Half, 6> windows, void* stream) {
  const auto* padding = static_cast<const ChannelVector*>(zero_padding);
  const auto cuda_stream = static_cast<cudaStream_t>(stream);
  if (args.queries.width == 3 && args.queries.height == 3) {
    launch_blocks<QueryShape::patch>(args, queries, maps, padding, windows, cuda_stream);
  } else {
    launch_blocks<QueryShape::image>(args, queries, maps, padding, windows, cuda_stream);
  }
}

}  // namespace rayknit::learned::tensor_cores
