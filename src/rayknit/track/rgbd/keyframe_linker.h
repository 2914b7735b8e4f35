#pragma once

#include <deque>

#include "rayknit/track/rgbd/loop_corrector.h"
#include "rayknit/track/rgbd/place_search.h"

namespace rayknit::rgbd {

/// Connects each new keyframe to the earlier ones that it overlaps, and keeps their views within the memory budget.
class KeyframeLinker {
 public:
  KeyframeLinker(const Context& context, KeyframeGraph& graph, const PairAligner& aligner)
      : graph_(graph), aligner_(aligner), corrector_(context, graph), max_view_bytes_(context.memory() / 8) {}

  /// Aligns the last keyframe to its nearest keyframes from the current poses, and refines its pose with them. `parent`
  /// is the keyframe from which it got its pose, if any. Returns the keyframes that it now has a link to.
  std::vector<int> link_to_neighbours(std::optional<int> parent);
  /// For a last keyframe whose pose is given, and which therefore needs no links.
  void mark_if_redundant();
  /// Adds the result of a place search for the last keyframe: a link, a loop, or a join of two segments.
  void add_match(const PlaceMatch& match);
  /// Makes the last keyframe a candidate for later links, unless it is redundant, and releases old views.
  void complete_keyframe();

  [[nodiscard]] LoopCorrector& get_corrector() { return corrector_; }

 private:
  [[nodiscard]] std::vector<int> select_neighbours(std::optional<int> parent) const;
  /// Returns false if the poses contradict `link`, in which case it is proposed as a loop.
  bool add_link(const Link& link);

  KeyframeGraph& graph_;
  const PairAligner& aligner_;
  LoopCorrector corrector_;
  std::size_t max_view_bytes_;
  /// The keyframes that have a view, in ascending order. The number of distinct ones grows with the size of the scene
  /// rather than with the length of the sequence.
  std::deque<int> distinct_keyframes_;
  std::deque<int> redundant_keyframes_;
  std::optional<int> last_loop_keyframe_;
};

}  // namespace rayknit::rgbd
