#pragma once

// TUM's trajectory format, which has a line `time tx ty tz qx qy qz qw` for each world_from_camera pose.

#include <optional>
#include <vector>

#include "rayknit/core/threads.h"
#include "rayknit/io/file.h"
#include "rayknit/scene/rgbd.h"

namespace rayknit {

/// Writes each number with enough digits to read back the same double.
void write_trajectory(const Path& path, std::span<const TimedPose> poses);

/// Returns the poses sorted by time. A line with an infinite or NaN pose marks lost tracking, and is skipped. A
/// header line that names the eight columns may give them another order.
std::vector<TimedPose> read_trajectory(const Threads& threads, const Path& path);

/// Interpolates between poses at most 0.2 s apart, and otherwise returns the nearest pose if it is within 0.02 s of
/// `time`. `poses` must be sorted by time.
std::optional<Pose> pose_at(std::span<const TimedPose> poses, double time);

}  // namespace rayknit
