#pragma once

#include "rayknit/stereo/patch_match/schedule.h"
#include "rayknit/stereo/pyramid.h"
#include "rayknit/stereo/streaming/checkpoints.h"

namespace rayknit::mvs {

/// Runs PatchMatch on each level of `pyramid`, from the coarsest to level 0, and leaves the result in the maps and the
/// distinctiveness of level 0. It skips the passes that `checkpoints` reports as complete. `schedule` has one entry for
/// each level, and `depth_seeds` are the seeds of stereo(). On a GPU, it may return before the kernels have finished.
void match_pyramid(Pyramid& pyramid, const std::vector<LevelSchedule>& schedule, std::uint32_t random_seed,
                   std::span<const Image<float>> depth_seeds, Checkpoints& checkpoints);

}  // namespace rayknit::mvs
