#pragma once

// The subsets of the option tables that some Python functions accept. The others accept a complete table.

#include "rayknit/pipeline/options/option_tables.h"

namespace rayknit::python {

/// For adjust() in memory, and for the dict `adjust` of reconstruct().
OptionTable select_solver_keywords(AdjustModelOptions& options);
/// For stereo() in memory.
OptionTable select_stereo_keywords(ReconstructOptions& options);
/// All rows except `adjust`, which may also be a dict.
OptionTable select_reconstruct_keywords(ReconstructOptions& options);
OptionTable select_depth_tracker_keywords(SurfaceOptions& options);
OptionTable select_video_tracker_keywords(SurfaceOptions& options);

}  // namespace rayknit::python
