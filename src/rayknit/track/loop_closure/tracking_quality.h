#pragma once

// What a tracker reports besides poses. Frame indices count all frames that the tracker received, from 0.

#include <array>
#include <cstddef>
#include <string_view>
#include <vector>

namespace rayknit {

enum class LoopKind {
  /// The camera revisited a view while it was tracked.
  loop,
  /// Tracking had failed, and resumed at this frame.
  relocalization,
  /// Two segments were merged into one coordinate frame.
  join
};
inline constexpr std::array<std::string_view, 3> loop_kind_names = {"loop", "relocalization", "join"};

/// A verified relative pose between a frame and an earlier keyframe.
struct Loop {
  std::size_t frame = 0;
  std::size_t reference_frame = 0;
  /// The number of correspondences that are consistent with the relative pose.
  int inlier_count = 0;
  LoopKind kind = LoopKind::loop;

  bool operator==(const Loop&) const = default;
};

struct TrackingQuality {
  /// In ascending order of Loop::frame.
  std::vector<Loop> loops = {};
  /// For each frame, the fraction of its measurements that are consistent with its pose. Zero if it is lost.
  std::vector<float> confidences = {};

  bool operator==(const TrackingQuality&) const = default;
};

}  // namespace rayknit
