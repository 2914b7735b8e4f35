#pragma once

#include <cstdint>

#include "rayknit/core/array.h"
#include "rayknit/sfm/mapper/tracks.h"

namespace rayknit::mapping {

/// Merges matched keypoints into tracks, unless a track would get two keypoints of one image. Earlier matches therefore
/// take precedence. Several threads may add edges while no track links their images.
class TrackBuilder {
 public:
  /// Refers to `problem`.
  explicit TrackBuilder(const Problem& problem);

  /// Adds disjoint tracks to a new builder.
  void add_tracks(const Tracks& tracks);
  void add_match(TrackElement first, TrackElement second);
  void add_matches(const Edge& edge, std::span<const FeatureMatch> matches);

  /// Returns whether at least half of the edge's matches between tracked keypoints are within one track.
  [[nodiscard]] bool implies_edge(const Edge& edge) const;
  /// Adds the matches of the image regions in which the tracks imply the edge. An epipolar geometry can also admit the
  /// matches between two instances of an object, which are in a region of their own.
  void add_implied_regions(const Edge& edge);

  [[nodiscard]] Tracks extract_tracks() const;

 private:
  /// A keypoint. Those of a track form a circular list.
  struct Node {
    int root, next, image;
    std::uint8_t region;
    // These are valid for a root.
    std::int16_t size;
    /// Bit i is set if the track has an image whose index is i modulo 64.
    std::uint64_t image_bits;
  };

  static constexpr int region_grid_side = 8;
  /// Longer tracks add no accuracy, and their cost in an adjustment is quadratic.
  static constexpr int max_track_length = 200;

  [[nodiscard]] const Node& get_node(int image, int keypoint) const { return nodes_[offsets_[image] + keypoint]; }
  /// Returns 1 if the keypoints are in one track, -1 if they are in two, and 0 if one is in none.
  [[nodiscard]] int compare_tracks(const Node& first, const Node& second) const;
  /// Calls body(index) for each node of a track.
  void for_each_node(int root, auto body) const;
  [[nodiscard]] bool has_common_image(int first_root, int second_root) const;
  void merge_tracks(int first_root, int second_root);

  const Threads& threads_;
  std::span<const int> offsets_;
  Array<Node> nodes_;
};

}  // namespace rayknit::mapping
