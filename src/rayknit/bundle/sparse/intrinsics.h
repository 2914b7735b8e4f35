#pragma once

// Conversions of a bundle's cameras before adjustment.

#include <array>
#include <span>
#include <string_view>

#include "rayknit/scene/bundle.h"

namespace rayknit {

/// PBA's three camera models: SIMPLE_PINHOLE, SIMPLE_RADIAL, and the latter with BundleCamera::distorts_measurements.
enum class Distortion { none, projection, measurement };
inline constexpr std::array<std::string_view, 3> distortion_names = {"none", "projection", "measurement"};

/// Converts every camera to the model `distortion`, matching it to third order near the optical axis.
void change_distortion(Bundle& bundle, Distortion distortion);

/// Assigns one camera to the images of each group, initialized to the mean of their cameras. `groups` has a group id
/// for each image, negative for no group. Throws InputError if a group's cameras differ in model or size.
void share_intrinsics(Bundle& bundle, std::span<const int> groups);

}  // namespace rayknit
