#pragma once

// The arguments of the kernels in retrieval/kernels/.

#include <cstdint>

#include "rayknit/features/matching_kernel_args.h"

namespace rayknit::retrieval {

inline constexpr int max_child_count = 32;

/// An inner node of a vocabulary tree.
struct TreeNode {
  /// The children's centers, transposed. Those of unused children are zero.
  std::int32_t center_words[features::descriptor_word_count][max_child_count];
  /// The index of each child's node, or zero for a leaf.
  std::int32_t child_nodes[max_child_count];
};

/// Moves each descriptor down the tree, always to the child with the largest dot product, until it reaches a leaf.
struct DescendTree {
  static constexpr const char* name = "descend vocabulary tree";
  static constexpr int grain_size = 512;
  const TreeNode* nodes;
  const std::int32_t* descriptors;
  /// The node at which each descriptor starts, or a negative number to skip it. If null, all start at the root.
  const std::int32_t* first_nodes;
  /// Receives max_child_count * node + child.
  std::int32_t* leaves;
};

}  // namespace rayknit::retrieval
