#pragma once

// A pixel of a photo is masked if its alpha is zero.

#include "rayknit/scene/image.h"

namespace rayknit {

/// Returns whether any pixel of `photo` is masked.
bool has_mask(const Photo& photo);

/// Masks the pixels of `photo` at which `mask` is black or transparent. `mask` may have any size.
void apply_mask(const Photo& mask, Photo& photo);

/// Replaces the color of each masked pixel by interpolating between the nearest unmasked pixels of its row. The pixel
/// stays masked. Its original color then has no effect on matching, and the mask's border is not an image edge.
Photo fill_masked_pixels(Photo photo);

}  // namespace rayknit
