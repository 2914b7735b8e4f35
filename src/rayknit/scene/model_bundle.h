#pragma once

// The conversion between a Model, whose elements have ids, and the flat arrays of a Bundle.

#include "rayknit/scene/bundle.h"
#include "rayknit/scene/model.h"

namespace rayknit {

/// Returns the adjustment problem of `model`. Cameras are in the order of their ids; images, points and the
/// observations of each track are in the model's order. Throws InputError for an id or keypoint that does not exist.
Bundle make_bundle(const Model& model);

/// Copies the intrinsics, poses and point positions of `bundle`, which make_bundle() made from `model`, into `model`.
/// Images that share a camera in `bundle` get one camera id, unless the model has rigs.
void update_model(const Bundle& bundle, Model& model);

}  // namespace rayknit
