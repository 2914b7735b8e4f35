#pragma once

#include <functional>
#include <vector>

#include "rayknit/geometry/camera.h"
#include "rayknit/geometry/pose.h"
#include "rayknit/scene/image.h"

namespace rayknit::ortho {

/// A depth map, and the original photo that it was computed from. Photos are sampled through their distortion, so that
/// the orthophoto interpolates them only once.
struct MapView {
  /// The camera of the depth map.
  Pinhole camera;
  Pose camera_from_world;
  Camera photo_camera;
  /// It is the identity, unless the view is a cube face of a wide-angle photo.
  Rotation camera_from_photo = {};
};

/// The functions are called from any thread, and possibly several times for a view.
struct MapViews {
  std::vector<MapView> views;
  /// Returns a depth map of the size of `camera`, which is zero where nothing was measured.
  std::function<Image<float>(int view_index)> read_depth;
  /// Returns a photo of the size of `photo_camera`.
  std::function<Photo(int view_index)> read_photo;
  /// Converts a world position in meters to easting, northing and height, also in meters. It must be smooth.
  std::function<Vec3d(Vec3d)> convert_to_map;
};

}  // namespace rayknit::ortho
