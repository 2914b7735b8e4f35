#pragma once

// The depth maps and the point cloud of the dense method.

#include "rayknit/scene/cloud.h"
#include "rayknit/track/video/graph.h"

namespace rayknit::video {

struct GridMaps {
  /// The camera of `depths`, in which a pixel is a grid cell.
  Pinhole camera;
  /// One for each keyframe. A depth is zero if its variance is high, or if fewer than two nearby keyframes confirm it.
  std::vector<Image<float>> depths = {};
  /// One part for each keyframe, with a black point for each nonzero depth in row-major order.
  Cloud cloud = {};
};

GridMaps compute_grid_maps(const Context& context, const KeyframeGraph& graph);

}  // namespace rayknit::video
