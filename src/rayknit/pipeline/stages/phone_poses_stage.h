#pragma once

#include "rayknit/pipeline/stage.h"

namespace rayknit::pipeline {

/// Returns the stage that gives the frames of `recording` their poses, and writes the trajectory. That is RGB-D
/// tracking, except that a phone's own poses replace a result that contradicts them, and that keyframes are not
/// tracked.
std::shared_ptr<Stage> make_recording_pose_stage(const Recording& recording);

}  // namespace rayknit::pipeline
