#include "rayknit/track/rgbd/keyframe_images.h"

#include <algorithm>

namespace rayknit::rgbd {
namespace {

/// A keyframe replaces at least this many frames, so its weight is theirs.
constexpr int frames_per_keyframe = 2;
constexpr std::size_t min_image_count = 4;

}  // namespace

void KeyframeImages::add_last_keyframe(const surface::DepthImage& image, bool is_fused) {
  if (offered_count_++ % stride_ != 0) return;
  const std::size_t image_bytes = (sizeof(float) + sizeof(Rgba)) * image.width * image.height;
  if (entries_.size() >= max(context_.memory() / 8 / image_bytes, min_image_count)) {
    for (std::size_t i = 1; 2 * i < entries_.size(); ++i) entries_[i] = std::move(entries_[2 * i]);
    entries_.resize((entries_.size() + 1) / 2);
    stride_ *= 2;
    queue_unfused_entries();
  }
  Entry& entry = entries_.emplace_back(static_cast<int>(graph_.keyframes.size()) - 1);
  entry.image.store(context_, image);
  if (is_fused) entry.fused_pose = graph_.keyframes.back().world_from_camera;
}

bool KeyframeImages::is_displaced(const Entry& entry, double tolerance_voxels) const {
  if (!entry.fused_pose) return false;
  const Keyframe& keyframe = graph_.keyframes[entry.keyframe];
  const Pose change = entry.fused_pose->inverse() * keyframe.world_from_camera;
  // A lateral translation and a rotation can cancel, so the displacement is measured at the surface.
  const double tolerance_m = tolerance_voxels * volume_.get_volume().options().voxel_size;
  const auto is_point_displaced = [&](Vec3d ray) {
    const Vec3d point = keyframe.median_depth_m * ray;
    return norm(change * point - point) > tolerance_m;
  };
  return !is_in_world(entry) || is_point_displaced({-0.4, 0.3, 1}) || is_point_displaced({0.4, 0.3, 1}) ||
         is_point_displaced({0, -0.3, 1});
}

void KeyframeImages::queue_unfused_entries() {
  queue_.clear();
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    if (!entries_[i].fused_pose && is_in_world(entries_[i])) queue_.push_back(i);
  }
  std::ranges::stable_sort(queue_, std::greater(), [&](std::size_t i) {
    return compute_view_distance(graph_.keyframes[entries_[i].keyframe], graph_.keyframes.back());
  });
}

void KeyframeImages::queue_corrections(double tolerance_voxels) {
  if (std::exchange(correction_count_, graph_.correction_count) == graph_.correction_count) return;
  if (std::ranges::any_of(entries_, [&](const Entry& entry) { return is_displaced(entry, tolerance_voxels); })) {
    volume_.clear();
    for (Entry& entry : entries_) entry.fused_pose.reset();
  }
  queue_unfused_entries();
}

void KeyframeImages::fuse_queued(std::size_t max_count) {
  for (; max_count > 0 && !queue_.empty(); --max_count) {
    Entry& entry = entries_[queue_.back()];
    const Keyframe& keyframe = graph_.keyframes[entry.keyframe];
    volume_.integrate(
        corrected_image_.store(context_, entry.image.get_image(), graph_.compute_correction(keyframe.frame_index)),
        keyframe.world_from_camera, frames_per_keyframe);
    entry.fused_pose = keyframe.world_from_camera;
    queue_.pop_back();
  }
}

}  // namespace rayknit::rgbd
