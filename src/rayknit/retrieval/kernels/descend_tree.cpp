// Quantization of descriptors, with one child of a node in each lane.

#include "rayknit/features/kernels/byte_products.h"
#include "rayknit/retrieval/kernel_args.h"

namespace rayknit::RAYKNIT_TARGET {
namespace {

using retrieval::max_child_count;

DEVICE int get_max_over_warp_lanes(Int values) {
#ifdef __CUDACC__
  UNROLL
  for (int distance = warp_size / 2; distance > 0; distance /= 2)
    values = max(values, __shfl_xor_sync(~0u, values, distance));
  return values;
#else
  std::int32_t lanes[lane_count];
  store(lanes, values);
  int result = features::no_neighbor;
  for (const int value : lanes) result = max(result, value);
  return result;
#endif
}

/// Returns the child of the largest dot product, and the first of several.
template <class Products>
DEVICE int find_nearest_child(const retrieval::TreeNode& node, const std::int32_t* descriptor) {
  constexpr int pack_count = max_child_count / warp_lane_count;
  Int sums[pack_count];
  UNROLL
  for (Int& sum : sums) sum = Products::zero;
  UNROLL_ON_GPU
  for (int word = 0; word < features::descriptor_word_count; ++word) {
    const Int values = load_descriptor_word(descriptor + word);
    UNROLL
    for (int i = 0; i < pack_count; ++i) {
      const Int centers = load(node.center_words[word] + i * warp_lane_count + get_rank_in_warp());
      sums[i] = Products::add_products(sums[i], centers, values);
    }
  }
  Int nearest = features::no_neighbor;
  UNROLL
  for (int i = 0; i < pack_count; ++i) {
    const Int child = get_lane_indices() + (i * warp_lane_count + get_rank_in_warp());
    nearest = max(nearest, Products::to_neighbor(sums[i], max_child_count - 1 - child));
  }
  return max_child_count - 1 - features::get_neighbor_index(get_max_over_warp_lanes(nearest));
}

}  // namespace

DEVICE void run(const retrieval::DescendTree& kernel, const WarpItem& at) {
  const std::int32_t* descriptor = kernel.descriptors + std::ptrdiff_t{at.item} * features::descriptor_word_count;
  int node = kernel.first_nodes == nullptr ? 0 : kernel.first_nodes[at.item];
  if (node < 0) return;
  dispatch_byte_products([&](auto products) ALWAYS_INLINE {
    int leaf = 0;
    do {
      const int child = find_nearest_child<decltype(products)>(kernel.nodes[node], descriptor);
      leaf = max_child_count * node + child;
      node = kernel.nodes[node].child_nodes[child];
    } while (node != 0);
    if (get_rank_in_warp() == 0) kernel.leaves[at.item] = leaf;
  });
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(retrieval::DescendTree);
