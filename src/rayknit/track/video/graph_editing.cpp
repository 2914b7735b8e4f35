#include "rayknit/track/video/graph_editing.h"

#include <algorithm>
#include <numeric>

namespace rayknit::video {
namespace {

/// Replaces each keyframe index i in `graph` by new_indices[i].
void renumber_keyframes(KeyframeGraph& graph, std::span<const int> new_indices) {
  const auto renumber = [&](int& index) {
    if (index != no_keyframe) index = new_indices[index];
  };
  const auto renumber_edges = [&](std::vector<Edge>& edges) {
    for (Edge& edge : edges) {
      renumber(edge.host);
      renumber(edge.target);
    }
  };
  for (Keyframe& keyframe : graph.keyframes) {
    renumber(keyframe.parent_index);
    renumber_edges(keyframe.edges);
  }
  for (TrackedFrame& frame : graph.frames) {
    renumber(frame.keyframe_index);
    renumber_edges(frame.edges);
  }
  for (loop_closure::PoseConstraint& loop : graph.open_loops) {
    renumber(loop.first);
    renumber(loop.second);
  }
}

/// Sorts `elements` by `key`, and returns the new index of each.
std::vector<int> sort_and_get_indices(auto& elements, auto key) {
  std::vector<int> order(elements.size()), new_indices(elements.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int i) { return elements[i].*key; });
  std::remove_reference_t<decltype(elements)> sorted;
  for (const int i : order) {
    new_indices[i] = static_cast<int>(sorted.size());
    sorted.push_back(std::move(elements[i]));
  }
  elements = std::move(sorted);
  return new_indices;
}

}  // namespace

void transform_keyframes(KeyframeGraph& graph, std::span<const loop_closure::ScaledPose> old_from_new) {
  using loop_closure::ScaledPose;
  for (std::size_t i = 0; i < graph.keyframes.size(); ++i) {
    Keyframe& keyframe = graph.keyframes[i];
    const Pose pose = (ScaledPose::from_pose(keyframe.camera_from_world) * old_from_new[i]).to_pose();
    keyframe.camera_from_world = {Rotation::from_vector(pose.rotation.vector()), pose.translation};
    const auto scale = static_cast<float>(old_from_new[i].scale);
    if (scale == 1) continue;
    keyframe.median_disparity *= scale;
    for (Patch& patch : keyframe.patches) {
      patch.disparity *= scale;
      patch.information *= 1 / square(scale);
    }
  }
  for (TrackedFrame& frame : graph.frames) {
    Vec3d& translation = frame.camera_from_keyframe.translation;
    translation = 1 / old_from_new[frame.keyframe_index].scale * translation;
  }
  for (loop_closure::PoseConstraint& loop : graph.open_loops) {
    loop.second_from_first = ScaledPose{.scale = 1 / old_from_new[loop.second].scale} * loop.second_from_first *
                             ScaledPose{.scale = old_from_new[loop.first].scale};
    loop.deviation.translation /= old_from_new[loop.second].scale;
  }
}

void sort_graph(KeyframeGraph& graph) {
  const std::vector<int> frame_indices = sort_and_get_indices(graph.frames, &TrackedFrame::input_index);
  for (Keyframe& keyframe : graph.keyframes) keyframe.frame_index = frame_indices[keyframe.frame_index];
  renumber_keyframes(graph, sort_and_get_indices(graph.keyframes, &Keyframe::frame_index));
}

void merge_graphs(KeyframeGraph& target, KeyframeGraph& source) {
  std::vector<int> new_indices(source.keyframes.size());
  std::iota(new_indices.begin(), new_indices.end(), static_cast<int>(target.keyframes.size()));
  renumber_keyframes(source, new_indices);
  for (Keyframe& keyframe : source.keyframes) {
    keyframe.frame_index += target.frames.size();
    target.keyframes.push_back(std::move(keyframe));
  }
  std::ranges::move(source.frames, std::back_inserter(target.frames));
  target.loops.append_range(source.loops);
  target.open_loops.append_range(source.open_loops);
  target.discarded_solution_count += source.discarded_solution_count;
  target.is_adjusted = false;
  sort_graph(target);
}

}  // namespace rayknit::video
