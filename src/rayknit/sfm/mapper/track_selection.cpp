#include "rayknit/sfm/mapper/track_selection.h"

#include <algorithm>
#include <array>

#include "rayknit/sfm/mapper/image_ranges.h"

namespace rayknit::mapping {
namespace {

class TrackSelector {
 public:
  TrackSelector(const Problem& problem, const Tracks& tracks, const TrackSelectionOptions& options)
      : problem_(problem),
        tracks_(tracks),
        options_(options),
        is_element_selected_(tracks.elements.size()),
        is_track_selected_(tracks.size()),
        cell_counts_(problem.images.size() * grid_side * grid_side),
        image_counts_(problem.images.size()),
        cells_(tracks.elements.size()) {
    problem.context.threads().for_each_chunk(cells_.size(), 4096, [&](std::size_t begin, std::size_t end) {
      for (std::size_t i = begin; i < end; ++i) {
        const auto [image, keypoint] = tracks.elements[i];
        cells_[i] = image * grid_side * grid_side + problem.images[image].find_grid_cell(keypoint, grid_side);
      }
    });
  }

  void cover_images() {
    for (const std::vector<int>& group : group_by_decreasing_length()) {
      const auto get_images = [&](int i) {
        return ImagePair{tracks_[group[i]].front().image, tracks_[group[i]].back().image};
      };
      process_by_image_range(problem_, static_cast<int>(group.size()), get_images, [&](std::vector<int>& items) {
        for (const int i : items) select_if_needed(group[i]);
        items.clear();
      });
    }
  }

  /// Without this, the only tracks between two clusters of images could all be left out.
  void cover_edges(std::span<const int> edges) {
    const TrackIndex index(problem_, tracks_);
    std::vector<std::vector<int>> edge_tracks(edges.size());
    problem_.context.threads().for_each(
        edges.size(), [&](std::size_t i) { edge_tracks[i] = sample_edge_tracks(problem_.edges[edges[i]], index); });
    for (std::size_t i = 0; i < edges.size(); ++i) cover_edge(problem_.edges[edges[i]], edge_tracks[i]);
  }

  [[nodiscard]] Tracks extract_tracks() const {
    const auto append_selection = [&](std::size_t begin, std::size_t end, Tracks& selection) {
      for (std::size_t track = begin; track < end; ++track) {
        if (is_track_selected_[track] == 0) continue;
        for (int i = tracks_.starts[track]; i < tracks_.starts[track + 1]; ++i) {
          if (is_element_selected_[i] != 0) selection.elements.push_back(tracks_.elements[i]);
        }
        selection.finish_track();
        if (!tracks_.positions.empty()) selection.positions.push_back(tracks_.positions[track]);
      }
    };
    return collect_tracks(problem_.context.threads(), tracks_.size(), 4096, append_selection);
  }

 private:
  static constexpr int grid_side = 8;
  static constexpr std::size_t max_length = 64;

  /// Among tracks of equal length the later ones come first, since keypoints are sorted by decreasing scale and small
  /// ones are more precise.
  [[nodiscard]] std::array<std::vector<int>, max_length> group_by_decreasing_length() const {
    std::array<std::vector<int>, max_length> groups;
    for (int track = tracks_.size() - 1; track >= 0; --track)
      groups[max_length - min(tracks_[track].size(), max_length)].push_back(track);
    return groups;
  }

  void select_if_needed(int track) {
    if (!is_reliable_or_needed(track)) return;
    for (int i = tracks_.starts[track]; i < tracks_.starts[track + 1]; ++i) {
      if (cell_counts_[cells_[i]] < options_.elements_per_cell) select_element(track, i);
    }
    if (is_track_selected_[track] != 0) complete_track(track);
  }

  /// Returns the tracks that contain a sample of the edge's matches.
  static std::vector<int> sample_edge_tracks(const Edge& edge, const TrackIndex& index) {
    constexpr std::size_t sample_count = 64;
    std::vector<int> tracks;
    tracks.reserve(sample_count);
    const std::size_t stride = edge.get_sample_stride(sample_count);
    for (std::size_t i = 0; i < edge.matches.size(); i += stride) {
      const int track = index.find_track(edge.first, edge.matches[i].first);
      if (track != no_track && track == index.find_track(edge.second, edge.matches[i].second)) tracks.push_back(track);
    }
    return tracks;
  }

  void cover_edge(const Edge& edge, std::span<const int> edge_tracks) {
    constexpr int min_track_count = 12;
    int missing_count = min_track_count;
    for (const int track : edge_tracks) {
      if (is_track_selected_[track] == 0) continue;
      select_edge_elements(track, edge);
      if (--missing_count == 0) return;
    }
    std::vector<std::pair<int, int>> candidates;
    for (const int track : edge_tracks) {
      if (is_track_selected_[track] == 0) candidates.emplace_back(-std::ssize(tracks_[track]), track);
    }
    std::ranges::sort(candidates);
    for (int i = 0; i < min(missing_count, static_cast<int>(candidates.size())); ++i) {
      select_edge_elements(candidates[i].second, edge);
      complete_track(candidates[i].second);
    }
  }

  /// A short track can be a false match along the epipolar lines. Its point is then far from the surface, where it has
  /// much leverage, so it is used only for images that lack long tracks.
  [[nodiscard]] bool is_reliable_or_needed(int track) const {
    constexpr std::size_t min_reliable_length = 4;
    constexpr int sufficient_element_count = 200;
    return tracks_[track].size() >= min_reliable_length ||
           std::ranges::any_of(tracks_[track], [&](TrackElement element) {
             return image_counts_[element.image] < sufficient_element_count;
           });
  }

  void select_element(int track, int element) {
    if (is_element_selected_[element] != 0) return;
    ++cell_counts_[cells_[element]];
    ++image_counts_[tracks_.elements[element].image];
    is_element_selected_[element] = is_track_selected_[track] = 1;
  }

  void select_edge_elements(int track, const Edge& edge) {
    for (int i = tracks_.starts[track]; i < tracks_.starts[track + 1]; ++i) {
      if (tracks_.elements[i].image == edge.first || tracks_.elements[i].image == edge.second) select_element(track, i);
    }
  }

  /// Selects evenly spaced elements. In a sequence they include both ends, which have the widest baseline.
  void complete_track(int track) {
    const int length = static_cast<int>(tracks_[track].size());
    const int count = min(length, options_.preferred_length);
    for (int i = 0; i < count; ++i) select_element(track, tracks_.starts[track] + i * (length - 1) / (count - 1));
  }

  const Problem& problem_;
  const Tracks& tracks_;
  TrackSelectionOptions options_;
  Array<std::uint8_t> is_element_selected_;
  Array<std::uint8_t> is_track_selected_;
  std::vector<int> cell_counts_;
  std::vector<int> image_counts_;
  /// For each element, its index in `cell_counts_`.
  Array<int> cells_;
};

}  // namespace

Tracks select_tracks(const Problem& problem, const Reconstruction& reconstruction, const Tracks& tracks,
                     const TrackSelectionOptions& options) {
  constexpr int edges_per_image = 6;
  const StepTimer timer(problem.log, "track selection");
  TrackSelector selector(problem, tracks, options);
  selector.cover_images();
  selector.cover_edges(find_essential_edges(problem, reconstruction.edge_statuses, edges_per_image));
  return selector.extract_tracks();
}

}  // namespace rayknit::mapping
