#pragma once

#include <span>
#include <vector>

#include "rayknit/bundle/cholesky/ordering.h"
#include "rayknit/bundle/sparse/block_layout.h"
#include "rayknit/bundle/sparse/normalization.h"

namespace rayknit::sparse {

/// The division of the free frames into compact aggregates, and a sample of the points that link them. A point that
/// only one aggregate observes moves with it, and so has no term in the coarse system.
struct Aggregation {
  struct Link {
    /// The point in the coordinates of its first image, so that it follows that image's pose.
    Vec3d position;
    /// The number of points that it represents.
    double weight;
  };

  /// `observations` must be sorted by point.
  Aggregation(const Bundle& bundle, const BundleState& state, std::span<const BundleObservation> observations,
              const BlockLayout& layout, const Normalization& normalization);

  [[nodiscard]] int get_aggregate_count() const { return static_cast<int>(first_members.size()) - 1; }

  /// Aggregate a has the frames members[first_members[a]] to members[first_members[a + 1] - 1].
  std::vector<int> first_members{0};
  std::vector<int> members;
  /// For each image, its frame's aggregate, or get_aggregate_count() if that frame is not free.
  std::vector<int> image_aggregates;
  std::vector<Link> links;
  /// For each link, the images that observe it, sorted by aggregate.
  cholesky::Cliques link_images;
  /// For each link, its distinct aggregates.
  cholesky::Cliques link_aggregates;
};

}  // namespace rayknit::sparse
