#pragma once

// Edits of a Model that keep its tracks and keypoints consistent with each other.

#include <functional>
#include <span>

#include "rayknit/scene/model.h"

namespace rayknit {

/// Appends a point without observations. Its id is one more than that of the last point, so the point ids must be in
/// ascending order. The reference is valid until `model.points` next changes.
SparsePoint& add_point(Model& model, Vec3d position, std::array<std::uint8_t, 3> color);

/// Appends a keypoint at `pixel` to `image`, and adds it to the track of `point`.
void add_observation(SparsePoint& point, PosedImage& image, Vec2d pixel);

/// Removes each observation for which should_remove(index) is true, and each point that loses its last observation.
/// `index` counts the observations of all tracks in order, as make_bundle() does. The keypoints remain, unlinked.
void remove_observations(Model& model, const std::function<bool(std::size_t)>& should_remove);

/// Removes all images except those at `image_indices`, the points that those do not observe, and all rigs and frames.
void keep_images(Model& model, std::span<const int> image_indices);

/// Removes all rigs and frames. Each image keeps its pose.
void remove_rigs(Model& model);

}  // namespace rayknit
