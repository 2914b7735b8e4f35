#pragma once

#include <optional>

#include "rayknit/track/video/frame_pose.h"
#include "rayknit/track/video/place_index.h"

namespace rayknit::video {

/// Tracks a frame that is too far from the last keyframe for track_frame(), in a graph without depth. The two images'
/// features give the relative pose, and the keyframe's patches are then searched along their epipolar lines. The result
/// is a pure rotation, with the observations for initialize_from_parallax(). Empty if the features do not match.
std::optional<PoseEstimate> track_by_features(const PyramidBuilder& builder, KeyframeGraph& graph,
                                              const TargetFrame& frame, const ImageFeatures& keyframe_features,
                                              const ImageFeatures& frame_features,
                                              std::span<const FeatureMatch> matches);

}  // namespace rayknit::video
