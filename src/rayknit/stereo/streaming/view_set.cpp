#include "rayknit/stereo/streaming/view_set.h"

#include <algorithm>
#include <set>

#include "rayknit/stereo/streaming/image_cache.h"
#include "rayknit/stereo/streaming/memory_plan.h"

namespace rayknit::mvs {
namespace {

/// Returns a greedy coloring of the graph whose edges connect each view with its sources.
std::vector<int> color_view_graph(const std::vector<StereoView>& views) {
  std::vector<std::vector<int>> lower_neighbors(views.size());
  for (int i = 0; i < std::ssize(views); ++i) {
    for (const int source : views[i].sources) lower_neighbors[max(i, source)].push_back(min(i, source));
  }
  std::vector<int> colors;
  for (const std::vector<int>& neighbors : lower_neighbors) {
    std::set<int> used_colors;
    for (const int neighbor : neighbors) used_colors.insert(colors[neighbor]);
    int color = 0;
    while (used_colors.contains(color)) ++color;
    colors.push_back(color);
  }
  return colors;
}

}  // namespace

ViewSet::ViewSet(const Context& context, std::vector<StereoView> views, Storage storage)
    : context_(context),
      views_(std::move(views)),
      storage_(std::move(storage)),
      full_layout_(compute_full_layout(views_)) {
  const MemoryPlan plan = plan_device_memory(context_, views_, storage_);
  is_streamed_ = plan.is_streamed;
  group_pixel_count_ = plan.group_pixel_count;
  for (const StereoView& view : views_) {
    has_masks_ |= view.has_mask;
    has_mixed_sizes_ |= view.camera.width != views_[0].camera.width || view.camera.height != views_[0].camera.height;
  }
  tie_breakers_ = color_view_graph(views_);

  const std::vector<int> partition = partition_views(views_, get_communicator());
  levels_.resize(plan.batch_limits.size());
  context_.threads().for_each(levels_.size(), [&](std::size_t i) {
    LevelBatches& level = levels_[i];
    level.batches = is_streamed_ ? divide_into_batches(views_, partition, plan.batch_limits[i])
                                 : std::vector{make_complete_batch(views_.size())};
  });
  for (std::size_t i = 0; i < levels_.size(); ++i) {
    // A pass over two levels takes the batches of the finer one.
    if (i > 0) levels_[i].size = levels_[i - 1].size;
    for (const Batch& batch : levels_[i].batches) levels_[i].size.include_batch(batch);
  }
  for (const Batch& batch : get_batches()) local_view_indices_.append_range(batch.get_references());

  spill_store_ = std::make_unique<SpillStore>(context_, storage_.blob_store, storage_.host_cache_bytes.value_or(0));
  cache_ = std::make_unique<ImageCache>(context_, *spill_store_, plan.cache_bytes, !is_write_back());
}

ViewSet::~ViewSet() = default;

int ViewSet::get_group_size(int level_index) const {
  return static_cast<int>(std::clamp<std::size_t>(group_pixel_count_ / get_layout(level_index).get_layer_size(), 1,
                                                  get_level(level_index).size.reference_count));
}

void ViewSet::set_has_mask(int view_index, bool has_mask) {
  views_.at(view_index).has_mask = has_mask;
  has_masks_ |= has_mask;
}

}  // namespace rayknit::mvs
