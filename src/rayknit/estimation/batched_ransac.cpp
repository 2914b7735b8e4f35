#include "rayknit/estimation/batched_ransac.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <limits>

#include "rayknit/compute/launch.h"
#include "rayknit/estimation/kernel_args.h"
#include "rayknit/estimation/problems/absolute_pose.h"
#include "rayknit/estimation/problems/epipolar.h"

namespace rayknit::estimation {
namespace {

/// The sets of correspondences of one launch, each padded to whole blocks.
class CorrespondenceLayout {
 public:
  static constexpr std::size_t block_size = correspondence_block_size;

  /// Returns the offset of the set.
  int append(std::span<const Correspondence> set) {
    const std::size_t offset = get_size();
    sets_.push_back(set);
    ends_.push_back(offset + (set.size() + block_size - 1) / block_size * block_size);
    // The kernel has 32-bit offsets for the six coordinates.
    constexpr std::size_t max_size = std::numeric_limits<int>::max() / 6;
    if (get_size() > max_size)
      throw InputError(fmt::format("a RANSAC batch has at least {} correspondences (limit: {})", get_size(), max_size));
    return static_cast<int>(offset);
  }

  [[nodiscard]] std::size_t get_size() const { return ends_.empty() ? 0 : ends_.back(); }

  const float* upload(const Context& context, Scratch& scratch) const {
    auto* coordinates = scratch.allocate<float>(6 * get_size());
    const auto write_range = [&](std::size_t first_block, std::size_t end_block, void* destination) {
      // A range of upload_from() has too many blocks for one thread.
      context.threads().for_each_chunk(end_block - first_block, 256, [&](std::size_t begin, std::size_t end) {
        write_blocks((first_block + begin) * block_size, (first_block + end) * block_size,
                     static_cast<float*>(destination) + 6 * block_size * begin);
      });
    };
    context.backend().upload_from(coordinates, get_size() / block_size, block_size * sizeof(Correspondence),
                                  write_range);
    return coordinates;
  }

 private:
  void write_blocks(std::size_t begin, std::size_t end, float* block) const {
    std::size_t set = std::ranges::upper_bound(ends_, begin) - ends_.begin();
    for (std::size_t offset = begin; offset < end; offset += block_size, block += 6 * block_size) {
      while (offset >= ends_[set]) ++set;
      const auto remaining = sets_[set].subspan(offset - (set == 0 ? 0 : ends_[set - 1]));
      for (std::size_t i = 0; i < block_size; ++i) {
        const auto values = std::bit_cast<std::array<float, 6>>(remaining[min(i, remaining.size() - 1)]);
        UNROLL
        for (std::size_t k = 0; k < 6; ++k) block[k * block_size + i] = values[k];
      }
    }
  }

  std::vector<std::span<const Correspondence>> sets_;
  std::vector<std::size_t> ends_;
};

std::vector<std::int32_t> list_set_bits(const std::uint32_t* words, int bit_count) {
  std::vector<std::int32_t> indices;
  indices.reserve(bit_count);
  for (int first = 0; first < bit_count; first += 32) {
    for (std::uint32_t bits = words[first / 32]; bits != 0; bits &= bits - 1)
      indices.push_back(first + std::countr_zero(bits));
  }
  return indices;
}

}  // namespace

template <class Problem>
std::vector<Consensus<Problem>> run_ransac_batch(const Context& context, std::span<const RansacTask<Problem>> tasks) {
  using Model = Problem::template Model<float>;
  CorrespondenceLayout layout;
  std::vector<ConsensusSlot<Model>> slots;
  std::vector<std::size_t> task_indices;
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    const RansacTask<Problem>& task = tasks[i];
    if (task.correspondences.size() < Problem::sample_size) continue;
    task_indices.push_back(i);
    slots.push_back({layout.append(task.correspondences), static_cast<int>(task.correspondences.size()),
                     square(task.max_error), task.min_inlier_count, task.max_trial_count,
                     task.initial_model.has_value(), task.initial_model.value_or(Model{}), 0, 0});
  }
  std::vector<Consensus<Problem>> results(tasks.size());
  if (slots.empty()) return results;

  Scratch scratch(context.get_arena());
  std::vector<std::uint32_t> inlier_bits(layout.get_size() / correspondence_block_size);
  const FindConsensus<Problem> kernel{layout.upload(context, scratch), scratch.upload(slots),
                                      scratch.allocate<std::uint32_t>(inlier_bits.size())};
  launch_warps(context, static_cast<int>(slots.size()), kernel);
  context.backend().download(slots.data(), kernel.slots, std::span(slots).size_bytes());
  context.backend().download(inlier_bits.data(), kernel.inlier_bits, std::span(inlier_bits).size_bytes());
  context.threads().for_each(slots.size(), [&](std::size_t i) {
    const ConsensusSlot<Model>& slot = slots[i];
    Consensus<Problem>& result = results[task_indices[i]];
    result.cost = slot.cost;
    result.trial_count = slot.trial_count;
    if (!slot.has_model) return;
    result.model = slot.model;
    result.inliers = list_set_bits(inlier_bits.data() + slot.offset / correspondence_block_size, slot.count);
  });
  return results;
}

#define RAYKNIT_INSTANTIATE_RANSAC(Problem) \
  template std::vector<Consensus<Problem>> run_ransac_batch(const Context&, std::span<const RansacTask<Problem>>)
RAYKNIT_INSTANTIATE_RANSAC(FundamentalProblem);
RAYKNIT_INSTANTIATE_RANSAC(EssentialProblem);
RAYKNIT_INSTANTIATE_RANSAC(EpipoleProblem);
RAYKNIT_INSTANTIATE_RANSAC(HomographyProblem);
RAYKNIT_INSTANTIATE_RANSAC(AbsolutePoseProblem);
RAYKNIT_INSTANTIATE_RANSAC(PoseAndFocalLengthProblem);
#undef RAYKNIT_INSTANTIATE_RANSAC

}  // namespace rayknit::estimation
