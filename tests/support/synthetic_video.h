#pragma once

#include <functional>

#include "rayknit/geometry/similarity.h"
#include "rayknit/scene/video.h"
#include "rayknit/track/video_tracker.h"
#include "support/rooms.h"

namespace rayknit {

inline const Camera synthetic_video_camera = Camera::from({251, 187, 210, 210, 125.5, 93.5});

/// Returns the intensity along the unit vector `ray` in a room that is textured with noise at several scales.
std::uint8_t render_room_intensity(Vec3d origin, Vec3d ray, const Room& room = {});
GreyImage render_video_frame(const Pose& world_from_camera, const Camera& camera = synthetic_video_camera,
                             const Room& room = {});

/// Returns world_from_camera on a trajectory that moves about 3 cm and 1 degree per frame.
Pose get_video_pose(int frame_index);

/// Returns the first 40 frames of that trajectory. They are rendered on the first call.
const std::vector<VideoFrame>& get_synthetic_video();

/// Returns the RMS position error in metres after a similarity fit to `truth`. A frame's index is 30 times its time.
double compute_trajectory_error_m(std::span<const TimedPose> poses,
                                  const std::function<Pose(int)>& truth = get_video_pose,
                                  ScaleMode scale_mode = ScaleMode::estimated);

Photo convert_to_photo(const GreyImage& grey);

}  // namespace rayknit
