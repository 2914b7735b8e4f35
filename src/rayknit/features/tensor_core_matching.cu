// FindNeighbors on tensor cores. A warp keeps 32 queries in registers and multiplies them with 8 descriptors at a time,
// so the matrix of dot products is never stored.

#include "rayknit/compute/cuda/check.cuh"
#include "rayknit/features/matching_kernel_args.h"

namespace rayknit::features {
namespace {

constexpr int queries_per_warp = 32;
constexpr int warp_count = 4;
/// A thread has a quarter of each of this many queries.
constexpr int thread_query_count = queries_per_warp / 8;

/// A quarter of a descriptor. A dot product is invariant to the order of the values, so they are multiplied in the
/// order of loading.
struct Fragment {
  int words[descriptor_word_count / 4];
};

DEVICE Fragment load_fragment(const std::int32_t* descriptors, std::int32_t entry) {
  const std::int32_t* descriptor = descriptors + descriptor_word_count * get_entry_index(entry);
  const int4* vectors = reinterpret_cast<const int4*>(descriptor) + threadIdx.x % 4;
  const int4 low = __ldg(vectors), high = __ldg(vectors + 4);
  return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
}

/// With g = lane / 4 and t = lane % 4, a thread supplies a fragment of the queries g and g + 8 and of the descriptor g.
/// It receives the sums of `upper` with the descriptors 2t and 2t + 1, and then those of `lower`.
DEVICE void multiply_fragments(int (&sums)[4], const Fragment& upper, const Fragment& lower, const Fragment& searched) {
#if __CUDA_ARCH__ >= 800
  UNROLL
  for (int i = 0; i < descriptor_word_count / 4; i += 2) {
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
        : "r"(upper.words[i]), "r"(lower.words[i]), "r"(upper.words[i + 1]), "r"(lower.words[i + 1]),
          "r"(searched.words[i]), "r"(searched.words[i + 1]));
  }
#elif __CUDA_ARCH__ >= 750
  UNROLL
  for (int i = 0; i < descriptor_word_count / 4; ++i) {
    asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1}, {%4}, {%6}, {%0,%1};"
        "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%2,%3}, {%5}, {%6}, {%2,%3};"
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
        : "r"(upper.words[i]), "r"(lower.words[i]), "r"(searched.words[i]));
  }
#endif
}

/// Updates `neighbors` with the cell's 8 entries from `first` on. If `is_partial`, those from `count` on are ignored.
template <bool is_partial>
DEVICE void search_tile(const Fragment (&queries)[thread_query_count], const Fragment& searched, int first, int count,
                        TwoNeighbors (&neighbors)[thread_query_count]) {
  const int index = first + 2 * static_cast<int>(threadIdx.x % 4);
  const auto to_neighbor = [&](int dot_product, int i) {
    const auto neighbor = static_cast<int>(dot_product * 65536u + (index + i + (unsigned{dot_product_bias} << 16)));
    return is_partial && index + i >= count ? no_neighbor : neighbor;
  };
  UNROLL
  for (int i = 0; i < thread_query_count; i += 2) {
    int sums[4] = {};
    multiply_fragments(sums, queries[i], queries[i + 1], searched);
    UNROLL
    for (int j = 0; j < 2; ++j) {
      const int a = to_neighbor(sums[2 * j], 0), b = to_neighbor(sums[2 * j + 1], 1);
      neighbors[i + j] = merge_neighbors(neighbors[i + j], {max(a, b), min(a, b)});
    }
  }
}

/// Searches for the `queries_per_warp` queries from `first_query` on.
DEVICE void search_queries(const CellSearch& search, int first_query) {
  const int group = threadIdx.x % 32 / 4;
  Fragment queries[thread_query_count];
  std::int32_t query_entries[thread_query_count];
  TwoNeighbors neighbors[thread_query_count];
  UNROLL
  for (int i = 0; i < thread_query_count; ++i) {
    query_entries[i] = search.query_entries[min(first_query + 8 * i + group, search.query_count - 1)];
    queries[i] = load_fragment(search.query_descriptors, query_entries[i]);
    neighbors[i] = {no_neighbor, no_neighbor};
  }

  if (search.count > 0) {
    // Entries are loaded two tiles ahead, and descriptors one tile ahead.
    const auto load_entry = [&](int first) { return __ldg(search.entries + min(first + group, search.count - 1)); };
    Fragment searched = load_fragment(search.descriptors, load_entry(0));
    std::int32_t next_entry = load_entry(8);
    int first = 0;
#pragma unroll 2
    for (; first + 8 <= search.count; first += 8) {
      const Fragment next = load_fragment(search.descriptors, next_entry);
      next_entry = load_entry(first + 16);
      search_tile<false>(queries, searched, first, search.count, neighbors);
      searched = next;
    }
    if (first < search.count) search_tile<true>(queries, searched, first, search.count, neighbors);
  }

  UNROLL
  for (int i = 0; i < thread_query_count; ++i) {
    TwoNeighbors result = neighbors[i];
    UNROLL
    for (int distance = 1; distance < 4; distance *= 2) {
      result = merge_neighbors(
          result, {__shfl_xor_sync(~0u, result.nearest, distance), __shfl_xor_sync(~0u, result.second, distance)});
    }
    if (threadIdx.x % 4 != 0 || first_query + 8 * i + group >= search.query_count) continue;
    // So far, a neighbor's index has been its position in the cell's list.
    if (search.count > 0)
      result.nearest = (result.nearest & ~0xffff) | get_entry_index(search.entries[get_neighbor_index(result.nearest)]);
    search.neighbors[query_entries[i] >> search.entry_shift] = result;
  }
}

__global__ void __launch_bounds__(32 * warp_count) find_neighbors(const __grid_constant__ FindNeighbors kernel) {
  const CellSearch search = kernel.get_cell_search(blockIdx.x);
  for (int first = threadIdx.x / 32 * queries_per_warp; first < search.query_count;
       first += warp_count * queries_per_warp)
    search_queries(search, first);
}

}  // namespace

bool enqueue_on_tensor_cores(const FindNeighbors& kernel, int item_count, void* stream) {
  cudaFuncAttributes attributes{};
  check_cuda(cudaFuncGetAttributes(&attributes, find_neighbors), FindNeighbors::name);
  if (attributes.ptxVersion < 75) return false;
  find_neighbors<<<item_count, 32 * warp_count, 0, static_cast<cudaStream_t>(stream)>>>(kernel);
  check_cuda(cudaGetLastError(), FindNeighbors::name);
  return true;
}

}  // namespace rayknit::features
