#pragma once

#include "rayknit/bundle/sparse/options.h"
#include "rayknit/core/threads.h"
#include "rayknit/scene/bundle.h"

namespace rayknit::sparse {

enum class ObservationOrder { by_point, unsorted };

/// Throws InputError for the first option that is out of range.
void validate_options(const AdjustOptions& options);

/// Throws InputError for the first index that is out of range or value that is not finite. Returns the order of the
/// observations, which the same pass determines.
ObservationOrder validate_bundle(const Threads& threads, const Bundle& bundle);

}  // namespace rayknit::sparse
