#pragma once

#include <vector>

#include "rayknit/synthetic/scene.h"
#include "support/devices.h"

namespace rayknit {

/// Renders the courtyard. The default size is not a multiple of any pack or block size.
inline SyntheticScene render_small_scene(int view_count = 5, int width = 251, int height = 189) {
  return render_scene(get_host_threads(), {std::vector(view_count, SyntheticOptions::synthetic_camera(width, height))});
}

inline DepthScore score_maps(const std::vector<DepthMap>& maps, const std::vector<DepthMap>& truth) {
  std::vector<Image<float>> depths;
  depths.reserve(maps.size());
  for (const DepthMap& map : maps) depths.push_back(map.depth);
  return synthetic::score_depth(depths, truth);
}

/// Returns `model` in coordinates where x becomes `scale` * x + `translation`.
inline Model scale_and_translate_model(Model model, double scale, Vec3d translation) {
  for (SparsePoint& point : model.points) point.position = scale * point.position + translation;
  for (PosedImage& image : model.images) {
    Pose& pose = image.camera_from_world;
    pose.translation = scale * pose.translation - pose.rotation * translation;
  }
  return model;
}

}  // namespace rayknit
