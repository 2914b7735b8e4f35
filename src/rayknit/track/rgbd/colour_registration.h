#pragma once

#include <span>

#include "rayknit/core/threads.h"
#include "rayknit/scene/rgbd.h"

namespace rayknit::rgbd {

/// Estimates the colour camera's lateral position, principal point and focal length relative to the depth camera, by
/// aligning the depth discontinuities of `frames` with their intensity edges. It needs no poses, and about ten frames.
///
/// Returns nullopt unless the result aligns them clearly better than `sensor` does, and for cameras with distortion,
/// whose calibration is trusted.
std::optional<RgbdSensor> register_colour_camera(const Threads& threads, const RgbdSensor& sensor,
                                                 std::span<const RgbdFrame> frames);

}  // namespace rayknit::rgbd
