#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "rayknit/geometry/camera.h"
#include "rayknit/geometry/pose.h"
#include "rayknit/scene/coordinate_system.h"

namespace rayknit {

inline constexpr std::uint64_t no_point = UINT64_MAX;

struct Keypoint {
  Vec2d pixel{0, 0};
  std::uint64_t point_id = no_point;
};

struct PosedImage {
  std::uint32_t id = 0;
  std::uint32_t camera_id = 0;
  /// The file's path relative to the image directory.
  std::string name;
  Pose camera_from_world;
  std::vector<Keypoint> keypoints;
};

struct Observation {
  std::uint32_t image_id = 0;
  std::uint32_t keypoint = 0;
};

struct SparsePoint {
  std::uint64_t id = 0;
  Vec3d position{0, 0, 0};
  std::array<std::uint8_t, 3> colour{};
  double error_px = 0;
  std::vector<Observation> track;
};

enum class SensorType { invalid = -1, camera, imu };

struct Sensor {
  SensorType type = SensorType::camera;
  /// For a camera sensor, the camera id.
  std::uint32_t id = 0;

  bool operator==(const Sensor&) const = default;
};

struct RigSensor {
  Sensor sensor;
  std::optional<Pose> sensor_from_rig;
};

/// Rigidly connected sensors. The first defines the rig's coordinate frame, so its pose is the identity.
struct Rig {
  std::uint32_t id = 0;
  std::vector<RigSensor> mounts;
};

struct Capture {
  Sensor sensor;
  /// For a camera sensor, the image id.
  std::uint64_t data_id = 0;
};

/// The pose and the captures of a rig at one timestamp.
struct Frame {
  std::uint32_t id = 0;
  std::uint32_t rig_id = 0;
  Pose rig_from_world;
  std::vector<Capture> captures;
};

/// A sparse reconstruction in COLMAP's data model, in the order of its files. `rigs` and `frames` may be empty.
struct Model {
  std::map<std::uint32_t, Camera> cameras;
  std::vector<PosedImage> images;
  std::vector<SparsePoint> points;
  std::vector<Rig> rigs;
  std::vector<Frame> frames;
  CoordinateSystem coordinate_system = {};
};

}  // namespace rayknit
