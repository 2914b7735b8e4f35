#include "rayknit/stereo/streaming/batches.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "rayknit/stereo/streaming/reuse_order.h"

namespace rayknit::mvs {
namespace {

/// Appends up to `max_count` unvisited views to `order`, by breadth-first search over the sources from `start_index`.
void append_breadth_first(const std::vector<StereoView>& views, int start_index, std::size_t max_count,
                          std::vector<bool>& is_visited, std::vector<int>& order) {
  const std::size_t first = order.size();
  const auto visit_view = [&](int view_index) {
    if (is_visited[view_index] || order.size() - first == max_count) return;
    order.push_back(view_index);
    is_visited[view_index] = true;
  };
  visit_view(start_index);
  for (std::size_t next = first; next < order.size(); ++next)
    std::ranges::for_each(views[order[next]].sources, visit_view);
}

/// Returns an order in which consecutive views have most of their sources in common. A single breadth-first search
/// over an aerial grid has long, thin frontiers, so that search only orders the start views of compact clusters.
std::vector<int> compute_locality_order(const std::vector<StereoView>& views) {
  constexpr std::size_t cluster_size = 64;
  std::vector<int> start_indices, order;
  std::vector<bool> is_visited(views.size());
  for (int i = 0; i < std::ssize(views); ++i) append_breadth_first(views, i, views.size(), is_visited, start_indices);
  is_visited.assign(views.size(), false);
  for (const int start_index : start_indices) append_breadth_first(views, start_index, cluster_size, is_visited, order);
  return order;
}

/// Appends `sources` to `batch`, each in the slot that it has in `previous` if that is available.
void append_sources(std::set<int> sources, const Batch& previous, Batch& batch) {
  constexpr int no_view = -1;
  std::vector<int>& slots = batch.view_indices;
  slots.resize(batch.reference_count + sources.size(), no_view);
  for (std::size_t i = batch.reference_count; i < min(slots.size(), previous.view_indices.size()); ++i) {
    if (sources.erase(previous.view_indices[i]) > 0) slots[i] = previous.view_indices[i];
  }
  for (int& view_index : slots) {
    if (view_index == no_view) view_index = sources.extract(sources.begin()).value();
  }
}

}  // namespace

Batch make_complete_batch(std::size_t view_count) {
  Batch batch{std::vector<int>(view_count), static_cast<int>(view_count)};
  std::ranges::iota(batch.view_indices, 0);
  return batch;
}

std::vector<int> partition_views(const std::vector<StereoView>& views, const Communicator& communicator) {
  std::size_t total_pixel_count = 0, preceding_pixel_count = 0;
  for (const StereoView& view : views) total_pixel_count += view.camera.pixels();
  std::vector<int> local_indices;
  for (const int view_index : compute_locality_order(views)) {
    const std::size_t pixel_count = views[view_index].camera.pixels();
    const std::size_t rank = (preceding_pixel_count + pixel_count / 2) * communicator.size() / total_pixel_count;
    if (static_cast<int>(rank) == communicator.get_rank()) local_indices.push_back(view_index);
    preceding_pixel_count += pixel_count;
  }
  return local_indices;
}

// A large batch grows breadth first until its slots are full, since a compact cluster has the fewest sources outside
// it. A small one cannot contain its sources, so it follows the order in which consecutive batches share the most.
std::vector<Batch> divide_into_batches(const std::vector<StereoView>& views, const std::vector<int>& view_indices,
                                       BatchLimits limits) {
  constexpr std::size_t max_small_reference_count = 16;
  const bool is_small = limits.reference_count <= max_small_reference_count;
  const std::vector<int> order = is_small ? compute_reuse_order(views, view_indices) : view_indices;
  std::set<int> pending(order.begin(), order.end());
  const auto is_pending = [&](int view_index) { return pending.contains(view_index); };
  std::vector<Batch> batches;
  for (auto first_pending = order.begin(); !pending.empty();) {
    Batch batch;
    std::vector<int> queue;
    std::set<int> resident;
    const auto needs_slot = [&](int view_index) { return !resident.contains(view_index); };
    for (std::size_t next = 0; !pending.empty() && batch.view_indices.size() < limits.reference_count;) {
      while (next < queue.size() && !is_pending(queue[next])) ++next;
      first_pending = std::find_if(first_pending, order.end(), is_pending);
      const int view_index = next < queue.size() ? queue[next] : *first_pending;
      const std::vector<int>& sources = views[view_index].sources;
      const std::size_t added_count = std::ranges::count_if(sources, needs_slot) + (needs_slot(view_index) ? 1 : 0);
      if (resident.size() + added_count > limits.slot_count) break;
      pending.erase(view_index);
      batch.view_indices.push_back(view_index);
      resident.insert(view_index);
      for (const int source : sources) {
        if (resident.insert(source).second && !is_small) queue.push_back(source);
      }
    }
    batch.reference_count = static_cast<int>(batch.view_indices.size());
    for (const int view_index : batch.view_indices) resident.erase(view_index);
    append_sources(std::move(resident), batches.empty() ? Batch() : batches.back(), batch);
    batches.push_back(std::move(batch));
  }
  return batches;
}

}  // namespace rayknit::mvs
