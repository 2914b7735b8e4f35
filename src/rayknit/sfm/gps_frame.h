#pragma once

// The similarity from a model to the east-north-up frame of its GPS positions.

#include <optional>
#include <span>

#include "rayknit/bundle/sparse/prior_fit.h"

namespace rayknit::mapping {

/// The standard deviations of consumer receivers.
inline constexpr double default_gps_horizontal_m = 3, default_gps_vertical_m = 6;

/// Returns the prior that a GPS position puts on a center.
PositionPrior make_gps_prior(Vec3d position, double horizontal_m = default_gps_horizontal_m,
                             double vertical_m = default_gps_vertical_m);

/// Returns the rotation that maps `up` to the z axis, and the x axis of `world_from_camera` into the xz plane.
Rotation make_upright_rotation(Vec3d up, const Rotation& world_from_camera);

/// Returns the transform to the GPS frame that is as near to `upright_from_world` as the positions allow, if they agree
/// with the centers.
std::optional<Similarity> fit_gps_positions(std::span<const sparse::PriorMatch> matches,
                                            const Rotation& upright_from_world);

/// The same, with the up direction that the cameras' orientations suggest. There must be at least one.
std::optional<Similarity> fit_gps_frame(std::span<const sparse::PriorMatch> matches,
                                        std::span<const Rotation> world_from_cameras);

}  // namespace rayknit::mapping
