#pragma once

// Pairs the depth images of a recording with its other files, by the numbers in their names.

#include <cstdint>
#include <span>
#include <vector>

#include "rayknit/io/recording.h"

namespace rayknit::io {

/// The frame rate assumed for a sequence without timestamps.
inline constexpr double default_fps = 30;

/// Returns a frame for each depth image, with the colour image of the same frame number.
std::vector<RecordedFrame> pair_by_frame_number(std::span<const Path> depth_images, std::span<const Path> color_images);

/// `frame` must come from pair_by_frame_number().
std::uint64_t get_frame_number(const RecordedFrame& frame);

/// Returns a frame for each depth image, whose `colour` is the matching one of `other_files`. The frames are in the
/// same order for any `other_files`. Timestamps take precedence over frame numbers, since each stream may have its own
/// counter.
std::vector<RecordedFrame> pair_by_name(std::span<const Path> depth_images, std::span<const Path> other_files);

/// Depth and colour may be numbered from different starts, so equally many images are paired in sorted order. That is
/// skipped if most already match and the offset between their numbers varies, since each stream then dropped frames.
void pair_renumbered_streams(std::span<const Path> depth_images, std::span<const Path> color_images,
                             std::vector<RecordedFrame>& frames);

}  // namespace rayknit::io
