#include "rayknit/features/match_batch.h"

#include <algorithm>
#include <utility>

#include "rayknit/compute/launch.h"

namespace rayknit::features {
namespace {

static_assert(sizeof(Descriptor) == descriptor_word_count * sizeof(std::int32_t));

/// With fewer descriptors in either image, a cell has too few for a meaningful ratio test.
constexpr int min_partitioned_count = 512;
constexpr int min_descriptors_per_cell = 64;
/// More iterations of k-means change the number of matches by less than 1%.
constexpr int center_update_count = 2;

int choose_cell_count(const DescriptorPair& pair) {
  if (std::min(pair.first.count, pair.second.count) < min_partitioned_count) return std::min(pair.first.count, 1);
  return std::min(pair.first.count / min_descriptors_per_cell, max_cell_count);
}

/// Divides one block of device memory into arrays. Without a block, it only measures them.
class BlockLayout {
 public:
  explicit BlockLayout(std::byte* memory = nullptr) : memory_(memory) {}

  template <class T>
  T* allocate(std::size_t count) {
    // Whole cache lines keep the threads of different pairs apart.
    const std::size_t offset = std::exchange(bytes_, bytes_ + (count * sizeof(T) + 63) / 64 * 64);
    return memory_ == nullptr ? nullptr : reinterpret_cast<T*>(memory_ + offset);
  }

  [[nodiscard]] std::size_t get_bytes() const { return bytes_; }

 private:
  std::byte* memory_;
  std::size_t bytes_ = 0;
};

struct BatchPlan {
  /// One for each run of pairs with the same first image.
  std::vector<CellGrouping> first_groupings;
  std::vector<CellGrouping> second_groupings;
  std::vector<PairSearch> searches;
  MatchKey* matches = nullptr;
};

CellGrouping make_grouping(BlockLayout& layout, DescriptorList list, std::int32_t* centers, int cell_count,
                           int probe_count) {
  return {.descriptors = list.words,
          .count = list.count,
          .centers = centers,
          .cell_count = cell_count,
          .probe_count = probe_count,
          .probes = layout.allocate<std::int32_t>(list.count),
          .starts = layout.allocate<std::int32_t>(max_cell_count + 1),
          .entries = layout.allocate<std::int32_t>(list.count * probe_count),
          .is_candidate = layout.allocate<std::uint8_t>(list.count)};
}

BatchPlan plan_searches(BlockLayout& layout, std::span<const DescriptorPair> pairs, bool is_exhaustive) {
  BatchPlan plan;
  std::size_t max_match_count = 0;
  for (const DescriptorPair& pair : pairs) {
    const int cell_count = std::min(choose_cell_count(pair), is_exhaustive ? 1 : max_cell_count);
    if (plan.first_groupings.empty() || plan.first_groupings.back().descriptors != pair.first.words ||
        plan.first_groupings.back().cell_count != cell_count) {
      auto* centers = layout.allocate<std::int32_t>(cell_count * descriptor_word_count);
      plan.first_groupings.push_back(make_grouping(layout, pair.first, centers, cell_count, 1));
    }
    const CellGrouping& first = plan.first_groupings.back();
    plan.second_groupings.push_back(
        make_grouping(layout, pair.second, first.centers, cell_count, std::min(cell_count, max_probe_count)));
    plan.searches.push_back({first, plan.second_groupings.back(), layout.allocate<TwoNeighbors>(pair.first.count),
                             layout.allocate<TwoNeighbors>(pair.second.count * max_probe_count)});
    max_match_count += std::min(pair.first.count, pair.second.count);
  }
  plan.matches = layout.allocate<MatchKey>(max_match_count);
  return plan;
}

/// Groupings in device memory.
class GroupingList {
 public:
  GroupingList(const Context& context, Scratch& scratch, std::span<const CellGrouping> groupings)
      : context_(context),
        groupings_(scratch.upload(groupings)),
        count_(static_cast<int>(groupings.size())),
        max_descriptor_count_(std::ranges::max(groupings, {}, &CellGrouping::count).count) {}

  void move_centers(bool is_initial) const {
    launch_warps(context_, count_ * max_cell_count, MoveCenters{groupings_, descriptor_norm, is_initial});
  }

  void probe_cells() const {
    const int chunk_count = (max_descriptor_count_ + ProbeCells::chunk_size - 1) / ProbeCells::chunk_size;
    launch(context_, {ProbeCells::chunk_size / ProbeCells::descriptors_per_lane, chunk_count, count_},
           ProbeCells{groupings_});
  }

  void group_by_cell(bool lists_only_candidates) const {
    launch_thread_blocks(context_, count_, max_cell_count * sizeof(int),
                         GroupByCell{groupings_, count_, lists_only_candidates});
  }

 private:
  const Context& context_;
  const CellGrouping* groupings_;
  int count_;
  int max_descriptor_count_;
};

void find_neighbors(const Context& context, const FindNeighbors& kernel, int pair_count) {
#ifdef RAYKNIT_HAS_CUDA
  if (context.on_gpu() && enqueue_on_tensor_cores(kernel, pair_count * max_cell_count, context.backend().get_stream()))
    return;
#endif
  launch_warps(context, pair_count * max_cell_count, kernel);
}

std::vector<std::vector<FeatureMatch>> download_matches(const Context& context, const CrossCheckCandidates& kernel) {
  std::vector<MatchRange> ranges(kernel.pair_count);
  context.backend().download(ranges.data(), kernel.ranges, ranges.size() * sizeof(MatchRange));
  std::size_t total_count = 0;
  for (const MatchRange& range : ranges) total_count += range.count;
  Array<MatchKey> all_keys(total_count);
  context.backend().download(all_keys.data(), kernel.matches, total_count * sizeof(MatchKey));
  std::vector<std::vector<FeatureMatch>> matches(ranges.size());
  context.threads().for_each(ranges.size(), [&](std::size_t pair) {
    const std::span keys = std::span(all_keys).subspan(ranges[pair].offset, ranges[pair].count);
    std::ranges::sort(keys);
    matches[pair].reserve(keys.size());
    for (const MatchKey key : keys)
      matches[pair].emplace_back(static_cast<std::uint16_t>(key >> 16), static_cast<std::uint16_t>(key));
  });
  return matches;
}

}  // namespace

std::vector<std::vector<FeatureMatch>> match_batch(const Context& context, std::span<const DescriptorPair> pairs,
                                                   const RatioTest& test, bool is_exhaustive) {
  Scratch scratch(context.get_arena());
  BlockLayout measured_layout;
  plan_searches(measured_layout, pairs, is_exhaustive);
  BlockLayout layout(scratch.allocate<std::byte>(measured_layout.get_bytes()));
  const BatchPlan plan = plan_searches(layout, pairs, is_exhaustive);
  const GroupingList first_images(context, scratch, plan.first_groupings);
  const GroupingList second_images(context, scratch, plan.second_groupings);
  const PairSearch* searches = scratch.upload(plan.searches);
  const int pair_count = static_cast<int>(pairs.size());
  const CrossCheckCandidates cross_check{searches,
                                         pair_count,
                                         test,
                                         plan.matches,
                                         scratch.allocate_zeroed<int>(1),
                                         scratch.allocate<MatchRange>(pair_count)};

  const bool is_partitioned = std::ranges::max(plan.first_groupings, {}, &CellGrouping::cell_count).cell_count > 1;
  for (int update = 0; update <= (is_partitioned ? center_update_count : 0); ++update) {
    first_images.move_centers(update == 0);
    first_images.probe_cells();
    first_images.group_by_cell(false);
  }
  second_images.probe_cells();
  second_images.group_by_cell(false);
  find_neighbors(context, {searches, false}, pair_count);
  launch_thread_blocks(context, pair_count, 0, MarkCandidates{searches, pair_count, test});
  second_images.group_by_cell(true);
  find_neighbors(context, {searches, true}, pair_count);
  launch_thread_blocks(context, pair_count, sizeof(int), cross_check);
  return download_matches(context, cross_check);
}

}  // namespace rayknit::features
