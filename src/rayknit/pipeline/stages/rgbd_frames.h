#pragma once

// What the two stages on RGB-D recordings share.

#include "rayknit/pipeline/stage_runner.h"

namespace rayknit::pipeline {

/// Describes the recording in the report.
void report_recording(StageRunner& runner);

/// Replaces the recording's colour camera by an estimate from its frames, if that registers colour to depth clearly
/// better. Returns whether it does.
bool register_recording_colour(const Context& context, Recording& recording);

/// Calls `process` for each of `frame_indices`, which other threads decode ahead. Returns the seconds that the calls
/// and the device took. `stage_name` is for the progress reports.
double process_rgbd_frames(const Context& context, const Recording& recording,
                           std::span<const std::size_t> frame_indices, std::string_view stage_name,
                           const std::function<void(std::size_t frame_index, const RgbdFrame&)>& process);

}  // namespace rayknit::pipeline
