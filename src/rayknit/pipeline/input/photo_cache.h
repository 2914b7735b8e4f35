#pragma once

// Decodes photos once for the stages that read them.

#include "rayknit/pipeline/input/posed_images.h"

namespace rayknit::pipeline {

/// Decodes photos into `images.cached_photos` until the device is open, or they take a small part of the host's budget.
/// It skips those that a GPU decodes faster, and those that cannot be read, which the stages report.
void prefetch_photos(const Context& context, PosedImages& images);

/// Decodes into `images.cached_photos` the photos that a GPU does not decode itself, and with `includes_device` all
/// into `images.device_photos`. Throws one InputError that lists the images that cannot be read.
void cache_photos(const Context& context, PosedImages& images, bool includes_device);

}  // namespace rayknit::pipeline
