#pragma once

// Finds the views that show each triangle.

#include <vector>

#include "rayknit/mesh/simplify/rank_exchange.h"
#include "rayknit/mesh/texture/view_cache.h"

namespace rayknit::texturing {

struct Candidate {
  /// The square of the triangle's area in pixels, times its mean weight. It is zero in an unused slot.
  float score;
  int view_index;
  /// The triangle's mean color, with its RMS gradient as alpha.
  Rgba color;
};

/// The triangles of a cluster that a view shows without occlusion.
struct ClusterCoverage {
  std::int32_t view_index, cluster_index;
  std::array<std::uint32_t, cluster_size / 32> bits;
};

struct TriangleViews {
  Array<ClusterCandidates> clusters;
  /// For each view, the clusters of which it shows a triangle without occlusion, in ascending order.
  std::vector<std::vector<ClusterCoverage>> coverages;

  /// Returns the area in the best view, or zero for a triangle that no view shows.
  [[nodiscard]] float get_pixel_area(std::size_t triangle_index) const {
    return clusters[triangle_index / cluster_size].pixel_areas[triangle_index % cluster_size];
  }
  [[nodiscard]] bool is_seen(std::size_t triangle_index) const { return get_pixel_area(triangle_index) > 0; }
  /// Slot zero has the best view.
  [[nodiscard]] Candidate get_candidate(std::size_t triangle_index, int slot) const {
    const ClusterCandidates& cluster = clusters[triangle_index / cluster_size];
    const std::size_t i = triangle_index % cluster_size;
    return {cluster.scores[slot][i], cluster.view_indices[slot][i], static_cast<Rgba>(cluster.colors[slot][i])};
  }
  [[nodiscard]] bool is_unoccluded(std::size_t triangle_index, int view_index) const;
};

/// Each rank measures a part of the views, and all get the result. Calls report_progress(fraction) after each view.
TriangleViews find_triangle_views(const Context& context, const ClusteredMesh& mesh, ViewCache& cache,
                                  const meshing::RankExchange& exchange,
                                  const std::function<void(double)>& report_progress);

}  // namespace rayknit::texturing
