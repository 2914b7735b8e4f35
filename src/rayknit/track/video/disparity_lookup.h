#pragma once

#include <vector>

#include "rayknit/track/video/graph.h"

namespace rayknit::video {

/// Scattered disparities in an image, for queries by position.
class DisparityLookup {
 public:
  /// `radius_px` is the largest distance of a result.
  DisparityLookup(const Pinhole& camera, float radius_px);
  /// Holds the measured corners of a keyframe, in the pixels of its pyramid.
  DisparityLookup(const KeyframeGraph& graph, int keyframe_index);

  void add_sample(Vec2f pixel, float disparity);
  /// Returns the disparity of the nearest sample, or zero if there is none within the radius.
  [[nodiscard]] float find_nearest(Vec2f pixel) const;

 private:
  struct Sample {
    Vec2f pixel;
    float disparity;
    /// The index of the previous sample of the same cell, or -1.
    int previous_index;
  };

  [[nodiscard]] Vec2<int> get_cell(Vec2f pixel) const;

  float radius_px_;
  /// The index of each cell's last sample, or -1. There is a border of one cell.
  Image<int> last_indices_;
  std::vector<Sample> samples_;
};

}  // namespace rayknit::video
