#pragma once

#include <functional>
#include <span>
#include <vector>

#include "rayknit/core/array.h"
#include "rayknit/sfm/mapper/reconstruction.h"

namespace rayknit::mapping {

struct TrackElement {
  int image, keypoint;
};

/// Sets of keypoints that show one point. A track has at least two elements, sorted by image.
struct Tracks {
  Array<int> starts = {0};
  Array<TrackElement> elements;
  /// The point of each track, or empty if the tracks are not triangulated.
  Array<Vec3d> positions;

  [[nodiscard]] int size() const { return static_cast<int>(starts.size()) - 1; }
  std::span<const TrackElement> operator[](std::size_t track) const {
    return {elements.data() + starts[track], elements.data() + starts[track + 1]};
  }
  /// Makes a track of the elements that were appended since the previous call.
  void finish_track() { starts.push_back(static_cast<int>(elements.size())); }
};

/// Returns the concatenation of the tracks that append_tracks(begin, end, tracks) makes of each chunk of items, on all
/// threads.
Tracks collect_tracks(const Threads& threads, std::size_t item_count, std::size_t chunk_size,
                      const std::function<void(std::size_t, std::size_t, Tracks&)>& append_tracks);

inline constexpr int no_track = -1;

/// Finds the track of a keypoint.
class TrackIndex {
 public:
  /// Refers to `problem`.
  TrackIndex(const Problem& problem, const Tracks& tracks);

  [[nodiscard]] int find_track(int image, int keypoint) const { return track_numbers_[offsets_[image] + keypoint] - 1; }

 private:
  std::span<const int> offsets_;
  /// For each keypoint, its track plus one. The initial zero is no_track.
  Array<int> track_numbers_;
};

/// The elements of tracks, grouped by image.
class ElementsByImage {
 public:
  struct Entry {
    int track;
    /// The index in Tracks::elements.
    int element;
  };

  ElementsByImage(const Problem& problem, const Tracks& tracks);

  std::span<const Entry> operator[](std::size_t image) const {
    return {entries_.data() + starts_[image], entries_.data() + starts_[image + 1]};
  }

 private:
  std::vector<int> starts_;
  Array<Entry> entries_;
};

/// Confirms a maximum spanning tree, and each edge whose matches the tracks of the confirmed edges imply. That holds if
/// its surfaces stay in view along a path between its images, and fails for two instances of a repeated structure (Yan
/// et al. 2017). Returns those tracks.
Tracks confirm_edges(const Problem& problem, std::vector<EdgeStatus>& edge_statuses);

/// Whether a confirmed edge that the poses do not explain contributes all its matches or none.
enum class UnexplainedEdges { drop, keep };

/// Returns the tracks of the confirmed edges' matches that agree with the poses, extended by all matches of the
/// unregistered images.
Tracks build_consistent_tracks(const Problem& problem, const Reconstruction& reconstruction, double max_error_px,
                               UnexplainedEdges unexplained_edges = UnexplainedEdges::drop);

/// Returns the indices of the confirmed edges that keep the graph connected, close a loop, or are among the
/// `edges_per_image` strongest of an image.
std::vector<int> find_essential_edges(const Problem& problem, std::span<const EdgeStatus> edge_statuses,
                                      int edges_per_image);

}  // namespace rayknit::mapping
