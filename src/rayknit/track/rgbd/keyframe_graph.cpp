#include "rayknit/track/rgbd/keyframe_graph.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace rayknit::rgbd {

void Keyframe::move_to(const Pose& pose) {
  const auto& [w, vector] = pose.rotation;
  const double scale = 1 / std::sqrt(w * w + dot(vector, vector));
  world_from_camera = {{scale * w, scale * vector}, pose.translation};
  axis = world_from_camera.rotation * Vec3d{0, 0, 1};
}

double compute_view_distance(const Keyframe& a, const Keyframe& b) {
  const double depth_m = (a.median_depth_m + b.median_depth_m) / 2;
  const Vec3d baseline = a.world_from_camera.translation - b.world_from_camera.translation;
  return 0.7 * norm(1 / depth_m * baseline + a.axis - b.axis) + 0.3 * norm(a.axis - b.axis);
}

Pose KeyframeGraph::compute_frame_pose(std::size_t frame_index) const {
  const FrameRecord& frame = frames[frame_index];
  const Keyframe& keyframe = keyframes[frame.keyframe];
  const Pose pose = keyframe.world_from_camera * frame.keyframe_from_camera;
  if (frame.is_fixed || frame.keyframe + 1 == std::ssize(keyframes)) return pose;
  const Keyframe& next = keyframes[frame.keyframe + 1];
  if (!next.previous_from_camera) return pose;
  // The correction of the next keyframe is interpolated, so that the trajectory has no step there.
  const Pose pose_from_next =
      next.world_from_camera * next.previous_from_camera->inverse() * frame.keyframe_from_camera;
  const double fraction = static_cast<double>(frame_index - keyframe.frame_index) /
                          static_cast<double>(next.frame_index - keyframe.frame_index);
  return pose * scale_motion(pose.inverse() * pose_from_next, fraction);
}

CameraVelocity KeyframeGraph::compute_velocity(std::size_t frame_index) const {
  const auto follows_previous = [&](std::size_t i) {
    if (i == 0 || i == frames.size() || frames[i].is_after_gap || min(frames[i - 1].keyframe, frames[i].keyframe) < 0)
      return false;
    return keyframes[frames[i - 1].keyframe].segment == keyframes[frames[i].keyframe].segment;
  };
  const std::size_t first = follows_previous(frame_index) ? frame_index - 1 : frame_index;
  const std::size_t last = follows_previous(frame_index + 1) ? frame_index + 1 : frame_index;
  const double seconds = frames[last].time - frames[first].time;
  if (!(seconds > 0)) return {};
  const Pose camera_from_world = compute_frame_pose(frame_index).inverse();
  const Pose before = camera_from_world * compute_frame_pose(first),
             after = camera_from_world * compute_frame_pose(last);
  return {.linear = cast<float>(1 / seconds * (after.translation - before.translation)),
          .angular = cast<float>(1 / seconds * (after.rotation.vector() - before.rotation.vector()))};
}

std::vector<std::optional<Pose>> KeyframeGraph::compute_world_poses() const {
  std::vector<std::optional<Pose>> poses(frames.size());
  for (std::size_t i = 0; i < frames.size(); ++i) {
    if (is_in_world(i)) poses[i] = compute_frame_pose(i);
  }
  return poses;
}

TrackingQuality KeyframeGraph::compute_quality() const {
  TrackingQuality quality;
  for (std::size_t i = 0; i < frames.size(); ++i)
    quality.confidences.push_back(is_in_world(i) ? frames[i].confidence : 0);
  std::ranges::copy_if(loops, std::back_inserter(quality.loops),
                       [&](const Loop& loop) { return is_in_world(loop.frame); });
  std::ranges::stable_sort(quality.loops, {}, &Loop::frame);
  return quality;
}

void KeyframeGraph::join_segments(const Link& link) {
  const int source = link.source, target = link.target;
  const Pose& target_from_source = link.linearization.target_from_source;
  links.push_back(link);
  edges.push_back({.first = target, .second = source});
  record_loop(link, LoopKind::join);
  int kept_segment = keyframes[target].segment, moved_segment = keyframes[source].segment;
  Pose kept_from_moved =
      keyframes[target].world_from_camera * target_from_source * keyframes[source].world_from_camera.inverse();
  if (moved_segment == world_segment || (kept_segment != world_segment && moved_segment < kept_segment)) {
    std::swap(kept_segment, moved_segment);
    kept_from_moved = kept_from_moved.inverse();
  }
  for (Keyframe& keyframe : keyframes) {
    if (keyframe.segment != moved_segment) continue;
    keyframe.segment = kept_segment;
    keyframe.move_to(kept_from_moved * keyframe.world_from_camera);
    keyframe.is_fixed = false;
  }
  ++correction_count;
}

void KeyframeGraph::close_loop(const Link& link) {
  edges.push_back({.first = link.target, .second = link.source, .is_loop = true});
  record_loop(link, LoopKind::loop);
}

void KeyframeGraph::record_loop(const Link& link, LoopKind kind) {
  loops.push_back({.frame = keyframes[link.source].frame_index,
                   .reference_frame = keyframes[link.target].frame_index,
                   .inlier_count = link.linearization.agreement.get_inlier_count(),
                   .kind = kind});
}

void KeyframeGraph::select_largest_segment() {
  std::map<int, std::size_t> frame_counts;
  for (const FrameRecord& frame : frames) {
    if (frame.keyframe >= 0) ++frame_counts[keyframes[frame.keyframe].segment];
  }
  std::size_t max_count = frame_counts[world_segment];
  for (const auto& [segment, frame_count] : frame_counts) {
    if (frame_count <= max_count) continue;
    max_count = frame_count;
    world_segment = segment;
    ++correction_count;
  }
}

}  // namespace rayknit::rgbd
