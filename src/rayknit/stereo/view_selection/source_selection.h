#pragma once

// The selection of a view's sources from the sparse points that it shares with other views, after Goesele et al.,
// "Multi-View Stereo for Community Photo Collections" (2007).

#include <functional>
#include <span>
#include <vector>

#include "rayknit/stereo/view_selection/view_points.h"
#include "rayknit/stereo/views.h"

namespace rayknit::mvs {

struct SelectedSources {
  /// Best first.
  std::vector<int> view_indices = {};
  /// See StereoView::baseline.
  double baseline = 1;
};

class SourceSelector {
 public:
  /// Both arguments must outlive the selector. It reads only the cameras and the poses of `views`.
  SourceSelector(std::span<const StereoView> views, const ViewPoints& view_points);

  /// Returns up to `max_count` of the views for which is_allowed(index) is true. Any thread may call it.
  [[nodiscard]] SelectedSources select_sources(int view_index, std::size_t max_count,
                                               const std::function<bool(int)>& is_allowed) const;

 private:
  struct Candidate;

  [[nodiscard]] std::vector<const SparsePoint*> sample_points(int view_index) const;
  [[nodiscard]] std::vector<Candidate> list_candidates(int view_index,
                                                       std::span<const SparsePoint* const> points) const;
  [[nodiscard]] std::vector<Candidate> pick_candidates(int view_index, std::vector<Candidate> candidates,
                                                       std::size_t point_count, std::size_t max_count) const;

  std::span<const StereoView> views_;
  const ViewPoints& view_points_;
  std::vector<Vec3d> centers_;
};

}  // namespace rayknit::mvs
