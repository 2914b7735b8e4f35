#pragma once

// Samples the depth images of a recording, and validates their unit.

#include "rayknit/io/dataset/rgbd_layouts.h"

namespace rayknit::io {

/// Sets `median_depth_m` and `missing_share`. Throws InputError if the sampled frames have no depth.
void compute_depth_statistics(const Threads& threads, Recording& recording);

/// Throws InputError, with a suggestion, if no depth camera has the recording's median depth.
void require_plausible_depth_unit(const Recording& recording, const RecordingOptions& options);

/// Throws InputError if the median depth suggests another unit than the layout's, since custom recordings often reuse a
/// dataset's layout.
void require_unambiguous_depth_unit(const Recording& recording, const RgbdListing& listing);

}  // namespace rayknit::io
