#include "rayknit/track/video/disparity_lookup.h"

#include <algorithm>
#include <span>

namespace rayknit::video {
namespace {

/// About the spacing of the corners, as a fraction of the image size.
constexpr float corner_lookup_radius = 0.05f;

}  // namespace

DisparityLookup::DisparityLookup(const Pinhole& camera, float radius_px)
    : radius_px_(radius_px),
      last_indices_(static_cast<int>(camera.width / radius_px) + 3, static_cast<int>(camera.height / radius_px) + 3) {
  std::ranges::fill(last_indices_.values, -1);
}

DisparityLookup::DisparityLookup(const KeyframeGraph& graph, int keyframe_index)
    : DisparityLookup(graph.camera, corner_lookup_radius * graph.get_image_size_px()) {
  const Keyframe& keyframe = graph.keyframes[keyframe_index];
  const RollingShutter shutter = graph.get_keyframe_shutter(keyframe_index);
  for (const Patch& patch : std::span(keyframe.patches).first(keyframe.corner_count)) {
    if (patch.inlier_score > 0 && patch.information > 0) add_sample(shutter.distort(patch.position), patch.disparity);
  }
}

Vec2<int> DisparityLookup::get_cell(Vec2f pixel) const {
  return {1 + static_cast<int>(clamp(pixel.x / radius_px_, 0, last_indices_.width - 3)),
          1 + static_cast<int>(clamp(pixel.y / radius_px_, 0, last_indices_.height - 3))};
}

void DisparityLookup::add_sample(Vec2f pixel, float disparity) {
  const Vec2<int> cell = get_cell(pixel);
  int& last_index = last_indices_.at(cell.x, cell.y);
  samples_.push_back({pixel, disparity, last_index});
  last_index = static_cast<int>(samples_.size()) - 1;
}

float DisparityLookup::find_nearest(Vec2f pixel) const {
  const Vec2<int> cell = get_cell(pixel);
  float min_distance_px = radius_px_, disparity = 0;
  for (int y = cell.y - 1; y <= cell.y + 1; ++y) {
    for (int x = cell.x - 1; x <= cell.x + 1; ++x) {
      for (int i = last_indices_.at(x, y); i >= 0; i = samples_[i].previous_index) {
        const float distance_px = compute_distance(samples_[i].pixel, pixel);
        if (distance_px >= min_distance_px) continue;
        min_distance_px = distance_px;
        disparity = samples_[i].disparity;
      }
    }
  }
  return disparity;
}

}  // namespace rayknit::video
