#include "rayknit/track/video/graph.h"

#include <algorithm>

namespace rayknit::video {

Pose KeyframeGraph::get_target_from_host(const Edge& edge) const {
  if (edge.host == edge.target) return second_from_first.value_or(Pose{});
  return keyframes[edge.target].camera_from_world * keyframes[edge.host].camera_from_world.inverse();
}

int KeyframeGraph::find_keyframe(std::size_t input_index) const {
  const auto get_key = [&](const Keyframe& keyframe) { return frames[keyframe.frame_index].input_index; };
  const auto keyframe = std::ranges::lower_bound(keyframes, input_index, {}, get_key);
  if (keyframe == keyframes.end() || get_key(*keyframe) != input_index) return no_keyframe;
  return static_cast<int>(keyframe - keyframes.begin());
}

std::vector<int> KeyframeGraph::list_ancestors(int keyframe_index, int max_depth) const {
  std::vector<int> ancestors;
  for (int i = keyframes[keyframe_index].parent_index; i != no_keyframe && max_depth > 0; --max_depth) {
    if (!keyframes[i].pyramid.empty()) ancestors.push_back(i);
    i = keyframes[i].parent_index;
  }
  return ancestors;
}

bool KeyframeGraph::is_continuous(const TrackedFrame& first, const TrackedFrame& second) const {
  return first.keyframe_index == second.keyframe_index ||
         keyframes[first.keyframe_index].parent_index == second.keyframe_index ||
         keyframes[second.keyframe_index].parent_index == first.keyframe_index;
}

Flow compute_flow(const KeyframeGraph& graph, const Keyframe& host, const Pose& target_from_world) {
  constexpr int max_sample_count = 48;
  const PatchReprojector reprojector(graph.camera, target_from_world * host.camera_from_world.inverse());
  const auto width = static_cast<float>(graph.camera.width), height = static_cast<float>(graph.camera.height);
  const int sample_count = min(host.corner_count, max_sample_count);
  const FrameIntrinsics intrinsics = graph.make_intrinsics(graph.frames.empty() ? 1 : graph.frames.back().zoom);
  Flow sum;
  for (int i = 0; i < sample_count; ++i) {
    const Patch& patch = host.patches[i];
    const Vec2f position = reprojector.project(patch).position;
    const Vec2f pixel = intrinsics.distort(position);
    if (min(pixel.x, pixel.y) < 0 || pixel.x > width || pixel.y > height) continue;
    const Vec2f position_at_infinity = reprojector.project({.position = patch.position, .disparity = 0}).position;
    sum.overlap += 1;
    sum.total_px += compute_distance(position, patch.position);
    sum.translation_px += min(compute_distance(position, position_at_infinity), width);
  }
  if (sum.overlap == 0) return {};
  return {.overlap = sum.overlap / static_cast<float>(sample_count),
          .total_px = sum.total_px / sum.overlap,
          .translation_px = sum.translation_px / sum.overlap};
}

void apply_pose_corrections(KeyframeGraph& graph, const std::function<void()>& correct_keyframes) {
  std::vector<float> previous_disparities;
  previous_disparities.reserve(graph.keyframes.size());
  for (const Keyframe& keyframe : graph.keyframes) previous_disparities.push_back(keyframe.median_disparity);
  correct_keyframes();
  for (TrackedFrame& frame : graph.frames) {
    const float scale =
        previous_disparities[frame.keyframe_index] / graph.keyframes[frame.keyframe_index].median_disparity;
    frame.camera_from_keyframe.translation = scale * frame.camera_from_keyframe.translation;
  }
}

}  // namespace rayknit::video
