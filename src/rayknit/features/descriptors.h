#pragma once

#include <cstdint>
#include <span>

#include "rayknit/scene/features.h"

namespace rayknit::features {

/// Converts a SIFT or RootSIFT descriptor of any norm, such as COLMAP's.
Descriptor import_descriptor(std::span<const std::uint8_t, descriptor_size> values);

/// Stores `descriptor` with the norm 512, as in COLMAP's database. import_descriptor() restores values up to 125.
void export_descriptor(const Descriptor& descriptor, std::span<std::uint8_t, descriptor_size> values);

}  // namespace rayknit::features
