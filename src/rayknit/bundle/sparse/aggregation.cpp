#include "rayknit/bundle/sparse/aggregation.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "rayknit/bundle/cholesky/bisection.h"

namespace rayknit::sparse {
namespace {

using PointObservations = std::span<const BundleObservation>;

void for_each_point_track(PointObservations observations, auto body) {
  for (std::size_t begin = 0, end = 0; begin < observations.size(); begin = end) {
    while (end < observations.size() && observations[end].point == observations[begin].point) ++end;
    body(observations.subspan(begin, end - begin));
  }
}

std::vector<int> order_frames_by_locality(const Bundle& bundle, PointObservations observations,
                                          cholesky::Bisection bisection) {
  // This many observations link a frame to its neighbors on all sides.
  constexpr std::size_t samples_per_frame = 32;
  const std::size_t stride = observations.size() / (samples_per_frame * bundle.frames.size()) + 1;
  cholesky::Cliques cliques;
  for_each_point_track(observations, [&](PointObservations track) {
    if (track.front().point % stride != 0) return;
    for (const BundleObservation& observation : track) cliques.add_member(bundle.images[observation.image].frame);
    cliques.finish_clique();
  });
  return compute_bisection_order(cliques, bisection);
}

void assign_frames(const Bundle& bundle, PointObservations observations, const BlockLayout& layout,
                   Aggregation& aggregation) {
  // With more aggregates than 2^8, the sequential coarse solve takes longer than a Schur product on a GPU.
  constexpr int max_aggregate_size = 32, max_depth = 8;
  constexpr unsigned pose_rows = (1U << pose_row_count) - 1;
  const auto bisection =
      cholesky::Bisection::make_with_part_size(static_cast<int>(bundle.frames.size()), max_aggregate_size, max_depth);
  const std::vector<int> order = order_frames_by_locality(bundle, observations, bisection);
  std::vector<int> frame_aggregates(order.size(), bisection.get_part_count());
  for (int part = 0; part < bisection.get_part_count(); ++part) {
    for (int i = bisection.get_start(part); i < bisection.get_start(part + 1); ++i) {
      const int frame = order[i];
      const bool has_images = layout.first_members[frame] < layout.first_members[frame + 1];
      if ((layout.blocks[frame].free_rows & pose_rows) != pose_rows || !has_images) continue;
      frame_aggregates[frame] = part;
      aggregation.members.push_back(frame);
    }
    aggregation.first_members.push_back(static_cast<int>(aggregation.members.size()));
  }
  for (const BundleImage& image : bundle.images) aggregation.image_aggregates.push_back(frame_aggregates[image.frame]);
}

/// Calls add_link(track, weight) for an even sample of the points of each pair of a first and a last aggregate, so that
/// no weak coupling is lost.
void sample_linking_points(PointObservations observations, const Aggregation& aggregation, auto add_link) {
  // This many points fix the seven relative unknowns about as evenly as all do.
  constexpr int max_sample_count = 24;
  const int side = aggregation.get_aggregate_count() + 1;
  std::vector<std::pair<PointObservations, int>> candidates;
  std::vector<int> counts(square(side)), ranks(square(side));
  for_each_point_track(observations, [&](PointObservations track) {
    const auto [first, last] = std::ranges::minmax(track | std::views::transform([&](const BundleObservation& element) {
                                                     return aggregation.image_aggregates[element.image];
                                                   }));
    if (first < last) ++counts[candidates.emplace_back(track, first * side + last).second];
  });
  for (const auto& [track, key] : candidates) {
    const int stride = (counts[key] - 1) / max_sample_count + 1;
    const int sample_count = (counts[key] - 1) / stride + 1;
    if (ranks[key]++ % stride == 0) add_link(track, 1. * counts[key] / sample_count);
  }
}

}  // namespace

Aggregation::Aggregation(const Bundle& bundle, const BundleState& state, PointObservations observations,
                         const BlockLayout& layout, const Normalization& normalization) {
  assign_frames(bundle, observations, layout, *this);
  std::vector<std::pair<int, int>> sorted_images;
  sample_linking_points(observations, *this, [&](PointObservations track, double weight) {
    sorted_images.clear();
    for (const BundleObservation& observation : track)
      sorted_images.emplace_back(image_aggregates[observation.image], observation.image);
    std::ranges::sort(sorted_images);
    for (int previous = -1; const auto& [aggregate, image] : sorted_images) {
      link_images.add_member(image);
      if (std::exchange(previous, aggregate) != aggregate && aggregate < get_aggregate_count())
        link_aggregates.add_member(aggregate);
    }
    link_images.finish_clique();
    link_aggregates.finish_clique();
    const Pose camera_from_world = state.camera_from_world(bundle.images[sorted_images.front().second]);
    links.push_back({1 / normalization.unit * (camera_from_world * state.points[track.front().point]), weight});
  });
}

}  // namespace rayknit::sparse
