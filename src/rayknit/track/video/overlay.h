#pragma once

// Detection of static overlays, such as burnt-in text, a logo or a car's bonnet: corners that stay at the same pixels
// while most of the image changes.

#include "rayknit/track/video/graph.h"

namespace rayknit::video {

/// Updates the graph's overlay map from `pyramid`, the frame after the graph's last one, if that is due. Then adds the
/// overlay to the mask of `pyramid`. Removes the recent observations of patches on a newly confirmed overlay.
void mask_overlay(const PyramidBuilder& builder, KeyframeGraph& graph, Pyramid& pyramid);

/// Returns a mask for frames of `camera`, the refined camera of the graph's first frame, that is black on the overlay
/// that was present throughout. It is empty if there is none.
Photo compute_overlay_mask(const KeyframeGraph& graph, const Camera& camera);

}  // namespace rayknit::video
