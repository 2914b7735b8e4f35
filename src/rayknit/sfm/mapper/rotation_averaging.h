#pragma once

#include <optional>
#include <vector>

#include "rayknit/estimation/relative_pose.h"
#include "rayknit/sfm/mapper/reconstruction.h"

namespace rayknit::mapping {

/// Returns the relative pose of the edge's images from a sample of its matches, or nothing if few agree with any pose.
std::optional<RelativePose> estimate_edge_pose(const Edge& edge, std::span<const ImageGeometry> geometries);

/// Replaces all poses by rotations that agree with the confirmed edges (Chatterjee and Govindu 2013), with centers at
/// the origin. Images outside the largest consistent component become unregistered. An edge that the previous poses
/// explain keeps their relative rotation, which is more accurate than an estimate from two views.
void average_rotations(const Problem& problem, Reconstruction& reconstruction);

}  // namespace rayknit::mapping
