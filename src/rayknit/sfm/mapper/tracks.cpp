#include "rayknit/sfm/mapper/tracks.h"

#include <algorithm>
#include <utility>

#include "rayknit/core/disjoint_sets.h"
#include "rayknit/sfm/mapper/edge_agreement.h"
#include "rayknit/sfm/mapper/image_ranges.h"
#include "rayknit/sfm/mapper/track_builder.h"

namespace rayknit::mapping {
namespace {

/// Returns the ray of each keypoint of the registered images, at Problem::keypoint_offsets. A keypoint is in many
/// edges.
Array<Vec3f> compute_all_rays(const Problem& problem, std::span<const ImageGeometry> geometries) {
  const std::vector<int>& offsets = problem.keypoint_offsets;
  Array<Vec3f> rays(offsets.back());
  problem.context.threads().for_each(geometries.size(), [&](std::size_t image) {
    for (int i = offsets[image]; i < offsets[image + 1] && geometries[image].is_registered; ++i)
      rays[i] = cast<float>(geometries[image].compute_ray(i - offsets[image]));
  });
  return rays;
}

/// Returns for each confirmed edge between registered images the matches that go into the tracks.
std::vector<std::vector<FeatureMatch>> find_consistent_matches(const Problem& problem,
                                                               const Reconstruction& reconstruction,
                                                               double max_error_px,
                                                               UnexplainedEdges unexplained_edges) {
  // Below a quarter, the matches that agree with the poses do so by chance.
  const double min_agreement = unexplained_edges == UnexplainedEdges::keep ? 0.5 : 0.25;
  const std::vector<ImageGeometry> geometries = make_image_geometries(problem, reconstruction);
  const Array<Vec3f> rays = compute_all_rays(problem, geometries);
  std::vector<std::vector<FeatureMatch>> consistent_matches(problem.edges.size());
  problem.context.threads().for_each(problem.edges.size(), [&](std::size_t i) {
    const Edge& edge = problem.edges[i];
    if (!reconstruction.is_confirmed(static_cast<int>(i)) || !reconstruction.has_both_poses(edge)) return;
    const EpipolarTest test(geometries[edge.first], geometries[edge.second], max_error_px);
    const Vec3f* first_rays = &rays[problem.keypoint_offsets[edge.first]];
    const Vec3f* second_rays = &rays[problem.keypoint_offsets[edge.second]];
    std::vector<FeatureMatch>& matches = consistent_matches[i];
    matches.reserve(edge.matches.size());
    for (const FeatureMatch match : edge.matches) {
      if (test.is_consistent(cast<double>(first_rays[match.first]), cast<double>(second_rays[match.second])))
        matches.push_back(match);
    }
    if (std::ssize(matches) >= min_agreement * std::ssize(edge.matches)) return;
    matches.clear();
    if (unexplained_edges == UnexplainedEdges::keep) matches.append_range(edge.matches);
  });
  return consistent_matches;
}

}  // namespace

Tracks collect_tracks(const Threads& threads, std::size_t item_count, std::size_t chunk_size,
                      const std::function<void(std::size_t, std::size_t, Tracks&)>& append_tracks) {
  std::vector<Tracks> chunks((item_count + chunk_size - 1) / chunk_size);
  threads.for_each_chunk(item_count, chunk_size, [&](std::size_t begin, std::size_t end) {
    // Adjacent elements of `chunks` share a cache line.
    Tracks chunk;
    append_tracks(begin, end, chunk);
    chunks[begin / chunk_size] = std::move(chunk);
  });
  std::vector<int> first_tracks{0}, first_elements{0};
  bool has_positions = false;
  for (const Tracks& chunk : chunks) {
    first_tracks.push_back(first_tracks.back() + chunk.size());
    first_elements.push_back(first_elements.back() + chunk.starts.back());
    has_positions |= !chunk.positions.empty();
  }
  Tracks tracks{Array<int>(first_tracks.back() + 1), Array<TrackElement>(first_elements.back()),
                Array<Vec3d>(has_positions ? first_tracks.back() : 0)};
  threads.for_each(chunks.size(), [&](std::size_t i) {
    const Tracks chunk = std::move(chunks[i]);
    for (int track = 1; track <= chunk.size(); ++track)
      tracks.starts[first_tracks[i] + track] = first_elements[i] + chunk.starts[track];
    std::ranges::copy(chunk.elements, tracks.elements.begin() + first_elements[i]);
    if (has_positions) std::ranges::copy(chunk.positions, tracks.positions.begin() + first_tracks[i]);
  });
  return tracks;
}

TrackIndex::TrackIndex(const Problem& problem, const Tracks& tracks)
    : offsets_(problem.keypoint_offsets), track_numbers_(offsets_.back()) {
  problem.context.threads().for_each_chunk(tracks.size(), 4096, [&](std::size_t begin, std::size_t end) {
    for (std::size_t track = begin; track < end; ++track) {
      for (const auto [image, keypoint] : tracks[track])
        track_numbers_[offsets_[image] + keypoint] = static_cast<int>(track) + 1;
    }
  });
}

/// A stable counting sort, in which each thread has a chunk of the tracks and a counter for each image.
ElementsByImage::ElementsByImage(const Problem& problem, const Tracks& tracks)
    : starts_{0}, entries_(tracks.elements.size()) {
  const Threads& threads = problem.context.threads();
  const std::size_t chunk_size = max(tracks.size() / threads.count() + 1, 4096);
  std::vector<std::vector<int>> counters((tracks.size() + chunk_size - 1) / chunk_size);
  threads.for_each_chunk(tracks.size(), chunk_size, [&](std::size_t begin, std::size_t end) {
    std::vector<int>& counts = counters[begin / chunk_size];
    counts.resize(problem.images.size());
    for (int i = tracks.starts[begin]; i < tracks.starts[end]; ++i) ++counts[tracks.elements[i].image];
  });
  for (int image = 0, total = 0; image < problem.get_image_count(); ++image) {
    for (std::vector<int>& counts : counters) total += std::exchange(counts[image], total);
    starts_.push_back(total);
  }
  threads.for_each_chunk(tracks.size(), chunk_size, [&](std::size_t begin, std::size_t end) {
    std::vector<int>& next_entries = counters[begin / chunk_size];
    for (std::size_t track = begin; track < end; ++track) {
      for (int i = tracks.starts[track]; i < tracks.starts[track + 1]; ++i)
        entries_[next_entries[tracks.elements[i].image]++] = {static_cast<int>(track), i};
    }
  });
}

Tracks confirm_edges(const Problem& problem, std::vector<EdgeStatus>& edge_statuses) {
  // Each pass extends the confirmed edges by at least one step, as along two adjacent flight lines.
  constexpr int max_pass_count = 10;
  const StepTimer timer(problem.log, "tracks");
  DisjointSets components(problem.images.size());
  std::vector<bool> is_in_tree;
  for (const Edge& edge : problem.edges) is_in_tree.push_back(components.merge_sets(edge.first, edge.second));
  TrackBuilder builder(problem);
  const auto try_edge = [&](int index) {
    const Edge& edge = problem.edges[index];
    if (is_in_tree[index]) {
      builder.add_matches(edge, edge.matches);
    } else if (builder.implies_edge(edge)) {
      builder.add_implied_regions(edge);
    } else {
      return false;
    }
    edge_statuses[index] = EdgeStatus::confirmed;
    return true;
  };
  const auto try_edges = [&](std::vector<int>& pending_edges) {
    for (int pass = 0; pass < max_pass_count; ++pass) {
      std::vector<int> remaining_edges;
      for (const int index : pending_edges) {
        if (!try_edge(index)) remaining_edges.push_back(index);
      }
      if (remaining_edges.size() == pending_edges.size()) break;
      pending_edges = std::move(remaining_edges);
    }
  };
  process_by_image_range(
      problem, problem.get_edge_count(), [&](int i) { return problem.edges[i].get_images(); }, try_edges);
  return builder.extract_tracks();
}

Tracks build_consistent_tracks(const Problem& problem, const Reconstruction& reconstruction, double max_error_px,
                               UnexplainedEdges unexplained_edges) {
  const StepTimer timer(problem.log, "tracks");
  std::vector<std::vector<FeatureMatch>> consistent_matches =
      find_consistent_matches(problem, reconstruction, max_error_px, unexplained_edges);
  TrackBuilder builder(problem);
  for_each_edge_by_range(
      problem, [&](int i) { builder.add_matches(problem.edges[i], std::exchange(consistent_matches[i], {})); });
  for (const Edge& edge : problem.edges) {
    if (!reconstruction.has_both_poses(edge)) builder.add_matches(edge, edge.matches);
  }
  return builder.extract_tracks();
}

std::vector<int> find_essential_edges(const Problem& problem, std::span<const EdgeStatus> edge_statuses,
                                      int edges_per_image) {
  DisjointSets components(problem.images.size());
  std::vector<int> degrees(problem.images.size());
  std::vector<int> indices;
  for (int i = 0; i < problem.get_edge_count(); ++i) {
    if (edge_statuses[i] == EdgeStatus::unconfirmed) continue;
    const Edge& edge = problem.edges[i];
    const bool is_among_strongest = min(++degrees[edge.first], ++degrees[edge.second]) <= edges_per_image;
    if (components.merge_sets(edge.first, edge.second) || is_among_strongest ||
        edge_statuses[i] == EdgeStatus::loop_closure)
      indices.push_back(i);
  }
  return indices;
}

}  // namespace rayknit::mapping
