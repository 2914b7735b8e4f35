#include "rayknit/track/video/pruning.h"

#include <algorithm>
#include <bit>

namespace rayknit::video {
namespace {

/// The number of latest keyframes that are never pruned, since tracking and the local window use them.
constexpr int retained_keyframe_count = 16;
/// The solver's approximate memory for each observation.
constexpr std::size_t solver_bytes_per_observation = 60;
/// The features of a place, and their entries in the index.
constexpr std::size_t bytes_per_place = 90'000;
constexpr int min_active_patch_count = 32;

/// Counts the observations in the edges of a range of Keyframe or TrackedFrame.
std::size_t count_observations(const auto& frames) {
  std::size_t count = 0;
  for (const auto& frame : frames) {
    for (const Edge& edge : frame.edges) count += edge.observations.size();
  }
  return count;
}

void remove_inactive_observations(const KeyframeGraph& graph, std::vector<Edge>& edges) {
  for (Edge& edge : edges) {
    std::erase_if(edge.observations, [&](const PatchObservation& observation) {
      return observation.patch_index >= graph.keyframes[edge.host].active_patch_count;
    });
    edge.observations.shrink_to_fit();
  }
}

std::size_t get_image_bytes(const Keyframe& keyframe) {
  return keyframe.pyramid.texels.size() * sizeof(Texel) + (keyframe.place_index == no_place ? 0 : bytes_per_place);
}

}  // namespace

void prune_pyramids(std::list<KeyframeGraph>& graphs, std::size_t max_bytes) {
  std::vector<Keyframe*> prunable;
  std::size_t used_bytes = 0;
  for (KeyframeGraph& graph : graphs) {
    const int end_index = graph.get_last_keyframe_index() - (&graph == &graphs.back() ? retained_keyframe_count : -1);
    for (int i = 0; Keyframe& keyframe : graph.keyframes) {
      used_bytes += get_image_bytes(keyframe);
      if (i++ < end_index && !keyframe.pyramid.empty()) prunable.push_back(&keyframe);
    }
  }
  // The places whose index has the fewest trailing zero bits go first, which leaves multiples of a power of two.
  std::ranges::stable_sort(prunable, {}, [](const Keyframe* keyframe) {
    return keyframe->place_index == no_place ? -1 : std::countr_zero(static_cast<unsigned>(keyframe->place_index));
  });
  for (Keyframe* keyframe : prunable) {
    if (used_bytes <= max_bytes) break;
    used_bytes -= get_image_bytes(*keyframe);
    keyframe->pyramid = {};
  }
}

void prune_observations(KeyframeGraph& graph, std::size_t max_bytes) {
  const int end_index = graph.get_last_keyframe_index() - retained_keyframe_count;
  const std::size_t initial_count = count_observations(graph.keyframes);
  const std::size_t used_bytes = initial_count * (sizeof(PatchObservation) + solver_bytes_per_observation) +
                                 count_observations(graph.frames) * sizeof(PatchObservation);
  if (used_bytes <= max_bytes) return;
  int limit = 0;
  for (int i = 0; i < end_index; ++i)
    limit = max(limit, min(graph.keyframes[i].active_patch_count, graph.keyframes[i].corner_count));
  for (; limit >= min_active_patch_count && count_observations(graph.keyframes) > initial_count / 4 * 3;
       limit = limit * 3 / 4) {
    for (int i = 0; i < end_index; ++i) {
      Keyframe& keyframe = graph.keyframes[i];
      keyframe.active_patch_count = min(min(keyframe.active_patch_count, keyframe.corner_count), limit);
    }
    for (Keyframe& keyframe : graph.keyframes) remove_inactive_observations(graph, keyframe.edges);
    for (TrackedFrame& frame : graph.frames) remove_inactive_observations(graph, frame.edges);
  }
}

}  // namespace rayknit::video
