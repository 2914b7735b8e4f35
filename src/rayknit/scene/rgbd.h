#pragma once

#include <optional>
#include <variant>

#include "rayknit/geometry/camera.h"
#include "rayknit/geometry/pose.h"
#include "rayknit/scene/image.h"

namespace rayknit {

/// Depth along z, in the sensor's unit. Zero, 65535, negative values and non-finite values mean no measurement.
using SensorDepth = std::variant<Image<std::uint16_t>, Image<float>>;

struct RgbdFrame {
  SensorDepth depth;
  /// The image may be empty, or differ in size from `depth`.
  Photo colour = {};
  /// The timestamp in seconds. With it, a tracker recognizes dropped frames.
  std::optional<double> time = {};
};

/// The depth camera and the colour camera have the same orientation.
struct RgbdSensor {
  Pinhole depth_camera;
  /// The camera of RgbdFrame::colour. If its width is zero, colour images of any size have the depth camera's field of
  /// view.
  Pinhole colour_camera = {};
  double units_per_metre = 1000;
  /// The cameras with distortion, if there is any. Their images are resampled to the pinhole cameras above. If
  /// `colour_camera` has a width of zero, `depth_lens` also applies to colour.
  std::optional<Camera> depth_lens = {};
  std::optional<Camera> colour_lens = {};
  /// The position of the colour camera in the depth camera's frame, in metres. Zero if depth is registered to colour.
  Vec3d colour_position_m{0, 0, 0};
};

struct TimedPose {
  /// The timestamp, in seconds.
  double time = 0;
  Pose world_from_camera;
};

}  // namespace rayknit
