#include "rayknit/sfm/mapper/track_builder.h"

#include <algorithm>
#include <array>
#include <utility>

namespace rayknit::mapping {

TrackBuilder::TrackBuilder(const Problem& problem)
    : threads_(problem.context.threads()), offsets_(problem.keypoint_offsets), nodes_(offsets_.back()) {
  threads_.for_each(problem.images.size(), [&](std::size_t image) {
    for (int i = offsets_[image]; i < offsets_[image + 1]; ++i) {
      nodes_[i] = {.root = i,
                   .next = i,
                   .image = static_cast<int>(image),
                   .region = static_cast<std::uint8_t>(
                       problem.images[image].find_grid_cell(i - offsets_[image], region_grid_side)),
                   .size = 1,
                   .image_bits = 1ULL << image % 64};
    }
  });
}

void TrackBuilder::for_each_node(int root, auto body) const {
  for (int i = root, remaining_count = nodes_[root].size; remaining_count-- > 0; i = nodes_[i].next) body(i);
}

bool TrackBuilder::has_common_image(int first_root, int second_root) const {
  const std::uint64_t common_bits = nodes_[first_root].image_bits & nodes_[second_root].image_bits;
  if (common_bits == 0) return false;
  if (offsets_.size() <= 64 + 1) return true;
  const auto is_candidate = [&](int node) { return (common_bits >> nodes_[node].image % 64 & 1) != 0; };
  std::array<int, max_track_length> images;  // NOLINT(*-member-init): only the first `count` are read.
  std::size_t count = 0;
  for_each_node(second_root, [&](int node) {
    if (is_candidate(node)) images[count++] = nodes_[node].image;
  });
  bool is_common = false;
  for_each_node(first_root, [&](int node) {
    is_common |= is_candidate(node) && std::ranges::contains(std::span(images).first(count), nodes_[node].image);
  });
  return is_common;
}

void TrackBuilder::merge_tracks(int first_root, int second_root) {
  if (nodes_[first_root].size < nodes_[second_root].size) std::swap(first_root, second_root);
  Node& larger = nodes_[first_root];
  Node& smaller = nodes_[second_root];
  if (larger.size + smaller.size > max_track_length || has_common_image(first_root, second_root)) return;
  for_each_node(second_root, [&](int node) { nodes_[node].root = first_root; });
  std::swap(larger.next, smaller.next);
  larger.size += smaller.size;
  larger.image_bits |= smaller.image_bits;
}

void TrackBuilder::add_tracks(const Tracks& tracks) {
  threads_.for_each_chunk(tracks.size(), 1024, [&](std::size_t begin, std::size_t end) {
    for (std::size_t track = begin; track < end; ++track) {
      for (const TrackElement element : tracks[track].subspan(1)) add_match(tracks[track].front(), element);
    }
  });
}

void TrackBuilder::add_match(TrackElement first, TrackElement second) {
  const int first_root = get_node(first.image, first.keypoint).root;
  const int second_root = get_node(second.image, second.keypoint).root;
  if (first_root != second_root) merge_tracks(first_root, second_root);
}

void TrackBuilder::add_matches(const Edge& edge, std::span<const FeatureMatch> matches) {
  for (const FeatureMatch match : matches) add_match({edge.first, match.first}, {edge.second, match.second});
}

int TrackBuilder::compare_tracks(const Node& first, const Node& second) const {
  if (first.root == second.root) return 1;
  const auto is_tracked = [&](const Node& node) { return &nodes_[node.next] != &node; };
  return is_tracked(first) && is_tracked(second) ? -1 : 0;
}

bool TrackBuilder::implies_edge(const Edge& edge) const {
  constexpr std::size_t sample_count = 100;
  // Fewer could be false matches among the inliers of other edges.
  constexpr int min_implied_count = 5;
  const std::size_t stride = edge.get_sample_stride(sample_count);
  int balance = 0, implied_count = 0;
  for (std::size_t i = 0; i < edge.matches.size(); i += stride) {
    const int vote =
        compare_tracks(get_node(edge.first, edge.matches[i].first), get_node(edge.second, edge.matches[i].second));
    balance += vote;
    implied_count += vote > 0 ? 1 : 0;
  }
  return implied_count >= min_implied_count && balance >= 0;
}

void TrackBuilder::add_implied_regions(const Edge& edge) {
  // A region needs only a third of its votes, since it has few.
  std::array<int, std::size_t{region_grid_side} * region_grid_side> first_balances{}, second_balances{};
  for (const FeatureMatch match : edge.matches) {
    const Node& first = get_node(edge.first, match.first);
    const Node& second = get_node(edge.second, match.second);
    const int vote = compare_tracks(first, second);
    first_balances[first.region] += vote > 0 ? 2 : vote;
    second_balances[second.region] += vote > 0 ? 2 : vote;
  }
  for (const FeatureMatch match : edge.matches) {
    const Node& first = get_node(edge.first, match.first);
    const Node& second = get_node(edge.second, match.second);
    if (first.root != second.root && first_balances[first.region] >= 0 && second_balances[second.region] >= 0)
      merge_tracks(first.root, second.root);
  }
}

Tracks TrackBuilder::extract_tracks() const {
  return collect_tracks(threads_, nodes_.size(), 2048, [&](std::size_t begin, std::size_t end, Tracks& tracks) {
    for (int root = static_cast<int>(begin); std::cmp_less(root, end); ++root) {
      if (nodes_[root].root != root || nodes_[root].size < 2) continue;
      for_each_node(root, [&](int node) {
        tracks.elements.push_back({nodes_[node].image, node - offsets_[nodes_[node].image]});
      });
      std::ranges::sort(std::span(tracks.elements).subspan(tracks.starts.back()), {}, &TrackElement::image);
      tracks.finish_track();
    }
  });
}

}  // namespace rayknit::mapping
