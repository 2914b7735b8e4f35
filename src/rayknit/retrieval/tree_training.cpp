#include "rayknit/retrieval/tree_training.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "rayknit/compute/launch.h"

namespace rayknit::retrieval {
namespace {

constexpr int k_means_iteration_count = 3;
/// This depth suffices for a billion words. It ends the splitting of nearly equal samples.
constexpr int max_tree_depth = 6;

/// The sum of some descriptors.
struct DescriptorSum {
  std::array<std::int64_t, descriptor_size> values{};
  int count = 0;

  void add(const Descriptor& descriptor) {
    for (int i = 0; i < descriptor_size; ++i) values[i] += descriptor.values[i];
    ++count;
  }

  [[nodiscard]] Descriptor scale(double factor) const {
    Descriptor result{};
    for (int i = 0; i < descriptor_size; ++i)
      result.values[i] = static_cast<std::uint8_t>(std::min(factor * static_cast<double>(values[i]) + 0.5, 127.));
    return result;
  }

  [[nodiscard]] Descriptor normalize() const {
    double squared_norm = 0;
    for (const std::int64_t value : values) squared_norm += square(static_cast<double>(value));
    return scale(descriptor_norm / std::sqrt(std::max(squared_norm, 1.)));
  }
};

/// The samples of a node that is being trained, or of one of its children.
struct SampleCluster {
  int node = 0;
  std::vector<int> sample_indices;
};

void set_center(TreeNode& node, int child, const Descriptor& center) {
  for (int word = 0; word < features::descriptor_word_count; ++word)
    std::memcpy(&node.center_words[word][child], center.values + 4 * word, 4);
}

class TreeTrainer {
 public:
  TreeTrainer(const Context& context, std::span<const Descriptor> samples, int samples_per_word)
      : context_(context),
        samples_(samples),
        samples_per_word_(samples_per_word),
        scratch_(context.get_arena()),
        device_samples_(context.on_gpu() ? scratch_.upload(samples) : samples.data()),
        leaves_(samples.size()) {}

  VocabularyTree train() {
    std::vector<SampleCluster> clusters{{0, std::vector<int>(samples_.size())}};
    std::ranges::iota(clusters[0].sample_indices, 0);
    tree_.nodes.resize(1);
    for (int depth = 1; !clusters.empty(); ++depth) {
      cluster_level(clusters);
      clusters = split_level(clusters, depth < max_tree_depth);
    }
    tree_.word_means.resize(std::max<std::size_t>(word_samples_.size(), 1));
    context_.threads().for_each(word_samples_.size(), [&](std::size_t word) {
      DescriptorSum sum;
      for (const int i : word_samples_[word]) sum.add(samples_[i]);
      tree_.word_means[word] = sum.scale(1. / sum.count);
    });
    return std::move(tree_);
  }

 private:
  [[nodiscard]] std::size_t get_child_count(const SampleCluster& cluster) const {
    return std::clamp<std::size_t>(cluster.sample_indices.size() / samples_per_word_, 1, max_child_count);
  }

  /// Runs k-means in each of `clusters`, and leaves the samples' children in `leaves_`.
  void cluster_level(std::span<const SampleCluster> clusters) {
    std::vector<std::int32_t> first_nodes(samples_.size(), -1);
    context_.threads().for_each(clusters.size(), [&](std::size_t i) {
      const std::vector<int>& indices = clusters[i].sample_indices;
      for (const int sample : indices) first_nodes[sample] = clusters[i].node;
      const std::size_t child_count = get_child_count(clusters[i]);
      if (indices.empty()) return;
      for (std::size_t child = 0; child < child_count; ++child)
        set_center(tree_.nodes[clusters[i].node], child, samples_[indices[child * indices.size() / child_count]]);
    });
    Scratch scratch(context_.get_arena());
    const std::int32_t* device_first_nodes = scratch.upload(first_nodes);
    auto* nodes = scratch.allocate<TreeNode>(tree_.nodes.size());
    auto* leaves = scratch.allocate_zeroed<std::int32_t>(samples_.size());
    for (int iteration = 0; iteration < k_means_iteration_count; ++iteration) {
      if (iteration > 0)
        context_.threads().for_each(clusters.size(), [&](std::size_t i) { move_centers(clusters[i]); });
      context_.backend().upload(nodes, tree_.nodes.data(), tree_.nodes.size() * sizeof(TreeNode));
      launch_warps(
          context_, static_cast<int>(samples_.size()),
          DescendTree{nodes, reinterpret_cast<const std::int32_t*>(device_samples_), device_first_nodes, leaves});
      context_.backend().download(leaves_.data(), leaves, leaves_.size() * sizeof(std::int32_t));
    }
  }

  void move_centers(const SampleCluster& cluster) {
    const std::size_t child_count = get_child_count(cluster);
    std::vector<DescriptorSum> sums(child_count);
    for (const int i : cluster.sample_indices) sums[leaves_[i] % max_child_count].add(samples_[i]);
    for (std::size_t child = 0; child < child_count; ++child)
      set_center(tree_.nodes[cluster.node], child, sums[child].normalize());
  }

  /// Turns each child of `clusters` into a word or, if it has enough samples, into a node. Returns those nodes.
  std::vector<SampleCluster> split_level(std::span<const SampleCluster> clusters, bool may_add_nodes) {
    std::vector<SampleCluster> next_clusters;
    tree_.word_of_leaf.resize(tree_.nodes.size() * max_child_count);
    for (const SampleCluster& cluster : clusters) {
      std::array<std::vector<int>, max_child_count> children;
      for (const int i : cluster.sample_indices) children[leaves_[i] % max_child_count].push_back(i);
      for (int child = 0; child < max_child_count; ++child) {
        std::vector<int>& indices = children[child];
        if (indices.empty()) {
          set_center(tree_.nodes[cluster.node], child, {});
        } else if (may_add_nodes && std::ssize(indices) >= 2 * samples_per_word_ &&
                   indices.size() < cluster.sample_indices.size()) {
          tree_.nodes[cluster.node].child_nodes[child] = static_cast<int>(tree_.nodes.size());
          next_clusters.emplace_back(tree_.nodes.size(), std::move(indices));
          tree_.nodes.emplace_back();
        } else {
          tree_.word_of_leaf[cluster.node * max_child_count + child] = static_cast<int>(word_samples_.size());
          word_samples_.push_back(std::move(indices));
        }
      }
    }
    return next_clusters;
  }

  const Context& context_;
  std::span<const Descriptor> samples_;
  int samples_per_word_;
  Scratch scratch_;
  const Descriptor* device_samples_;
  std::vector<std::int32_t> leaves_;
  std::vector<std::vector<int>> word_samples_;
  VocabularyTree tree_;
};

}  // namespace

VocabularyTree train_tree(const Context& context, std::span<const Descriptor> samples, int samples_per_word) {
  return TreeTrainer(context, samples, samples_per_word).train();
}

}  // namespace rayknit::retrieval
