#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "rayknit/compute/context.h"
#include "rayknit/retrieval/kernel_args.h"
#include "rayknit/scene/features.h"

namespace rayknit::retrieval {

struct VocabularyTree {
  /// The root is the first node.
  std::vector<TreeNode> nodes;
  /// The word of each result of DescendTree.
  std::vector<std::int32_t> word_of_leaf;
  /// The mean of each word's samples, which is shorter than a descriptor.
  std::vector<Descriptor> word_means;
};

/// Clusters `samples` by hierarchical spherical k-means, until a leaf has about `samples_per_word` of them. Without
/// samples, the tree has one word.
VocabularyTree train_tree(const Context& context, std::span<const Descriptor> samples, int samples_per_word);

}  // namespace rayknit::retrieval
