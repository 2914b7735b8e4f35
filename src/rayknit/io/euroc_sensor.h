#pragma once

#include "rayknit/geometry/pose.h"
#include "rayknit/io/calibration.h"

namespace rayknit {

struct EurocSensor {
  Calibration calibration;
  Pose body_from_camera;
};

/// Reads the sensor.yaml of a EuRoC camera, with radial-tangential or equidistant distortion.
EurocSensor read_euroc_sensor(const Path& path);

/// Reads the cameras cam0, cam1, ... of Kalibr's camchain.yaml, or the one camera of a sensor.yaml. A file without the
/// extension .yaml or .yml is one camera in a format of read_calibration(). For a camchain, the body frame is cam0's.
std::vector<EurocSensor> read_camera_rig(const Threads& threads, const Path& path);

}  // namespace rayknit
