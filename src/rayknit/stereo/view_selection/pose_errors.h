#pragma once

// The detection of single views whose poses are wrong. Each test compares a view with the others, so it finds nothing
// if all poses are equally poor.

#include <span>
#include <vector>

#include "rayknit/stereo/view_selection/view_points.h"
#include "rayknit/stereo/views.h"

namespace rayknit::mvs {

/// Returns the sorted indices of the images whose sparse points project far from their keypoints. The cameras must be
/// pinholes.
std::vector<int> find_misposed_views(const Threads& threads, const Model& model, const ViewPoints& view_points);

/// Returns the sorted indices of the views of which the filter kept a far smaller fraction than of their sources.
/// `kept_pixel_counts` has an entry for each view.
std::vector<int> find_unconfirmed_views(std::span<const StereoView> views,
                                        std::span<const std::size_t> kept_pixel_counts);

}  // namespace rayknit::mvs
