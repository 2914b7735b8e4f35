#pragma once

// The arguments that the native adjustments share with those of the drop-in modules.

#include "call.h"
#include "rayknit/bundle/anchored/adjust.h"

namespace rayknit::python {

enum class IntrinsicsMode { fixed, refined };

/// Fixed intrinsics may be a read-only array.
AnchoredFrames read_frames(ArrayCall& call, nb::handle poses, nb::handle intrinsics, nb::handle ii, nb::handle jj,
                           IntrinsicsMode intrinsics_mode);

DenseProblem read_dense_problem(ArrayCall& call, const AnchoredFrames& frames, nb::handle disps, nb::handle targets,
                                nb::handle weights);

/// Returns the frames in [t0, t1). Throws InputError if they are not rows of `poses`.
FrameSet make_pose_window(std::int64_t t0, std::int64_t t1, const View<float, 2>& poses);

void bind_droid_adjustments(nb::module_& module);

}  // namespace rayknit::python
