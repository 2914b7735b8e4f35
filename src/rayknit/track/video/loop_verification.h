#pragma once

// Verification of a relative pose by aligning patches, which is independent of the features that proposed it.

#include <functional>
#include <optional>
#include <span>

#include "rayknit/track/video/frame_pose.h"
#include "rayknit/track/video/place_index.h"

namespace rayknit::video {

struct VerifiedLoop {
  int reference_index;
  /// From the reference keyframe to the last keyframe. The scale converts between their units of length.
  loop_closure::ScaledPose last_from_reference;
  int inlier_count;
};

/// Refines the pose of `frame` with the patches of a keyframe, which must have a pyramid. Returns nothing if there are
/// too few inliers.
std::optional<PoseEstimate> verify_pose(const PyramidBuilder& builder, KeyframeGraph& graph, int keyframe_index,
                                        const TargetFrame& frame, const Pose& frame_from_keyframe);

/// Returns whether the inliers of a result of verify_pose() are spread over most of the common view. Those on an object
/// that occurs in two different surroundings are not.
bool covers_view(const KeyframeGraph& graph, const PoseEstimate& estimate);

/// Verifies a loop of the last keyframe of `graph` whose pose the graph predicts.
std::optional<VerifiedLoop> verify_predicted_loop(const PyramidBuilder& builder, KeyframeGraph& graph,
                                                  int reference_index,
                                                  const loop_closure::ScaledPose& last_from_reference);

/// Verifies a loop from the last keyframe of `graph` to a place of any graph. Appearance alone proposed it, so each of
/// the two keyframes must explain the other's image, and their depths must agree up to one scale.
std::optional<VerifiedLoop> verify_recognized_loop(const PyramidBuilder& builder, KeyframeGraph& graph,
                                                   const RecognizedPlace& place);

/// Returns the first of `places` for which verify() is true. Returns null if there is none, or if a later one of the
/// same graph is verified too and gives a different pose, as repeated structure does.
const RecognizedPlace* select_unambiguous_place(std::span<const RecognizedPlace> places,
                                                const std::function<bool(const RecognizedPlace&)>& verify);

}  // namespace rayknit::video
