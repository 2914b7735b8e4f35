#include "rayknit/mesh/texture/triangle_views.h"

#include <algorithm>

#include "rayknit/compute/launch.h"

namespace rayknit::texturing {
namespace {

struct IndexedCandidates {
  std::int32_t cluster_index;
  ClusterCandidates candidates;
};

/// Adds a view to `candidates`, and returns its coverage.
std::vector<ClusterCoverage> measure_view(const Context& context, const ClusteredMesh& mesh, int view_index,
                                          const LoadedView& view, ClusterCandidates* candidates) {
  using Bits = decltype(ClusterCoverage::bits);
  std::vector<Bits> bits(view.cluster_indices.size());
  Scratch scratch(context.get_arena());
  auto* device_bits = scratch.allocate_zeroed<std::uint32_t>(bits.size() * Bits().size());
  launch(context, {cluster_size, static_cast<int>(bits.size())},
         MeasureTriangles{.clusters = mesh.upload_clusters(view.cluster_indices, scratch),
                          .view = view.geometry,
                          .view_index = view_index,
                          .cells = view.cells.get(),
                          .reliable_cells = view.reliable_cells.get(),
                          .candidates = candidates,
                          .unoccluded_bits = device_bits});
  context.backend().download(bits.data(), device_bits, bits.size() * sizeof(Bits));
  std::vector<ClusterCoverage> coverage;
  for (std::size_t i = 0; i < bits.size(); ++i) {
    if (bits[i] != Bits()) coverage.push_back({view_index, view.cluster_indices[i], bits[i]});
  }
  coverage.shrink_to_fit();
  return coverage;
}

/// Keeps the best of both clusters' candidates, which are of different views, in `result`.
void merge_candidates(const ClusterCandidates& other, ClusterCandidates& result) {
  const ClusterCandidates own = result;
  for (int i = 0; i < cluster_size; ++i) {
    for (int own_slot = 0, other_slot = 0, slot = 0; slot < candidate_count; ++slot) {
      const bool takes_other = std::pair(-other.scores[other_slot][i], other.view_indices[other_slot][i]) <
                               std::pair(-own.scores[own_slot][i], own.view_indices[own_slot][i]);
      const ClusterCandidates& source = takes_other ? other : own;
      const int source_slot = takes_other ? other_slot++ : own_slot++;
      result.scores[slot][i] = source.scores[source_slot][i];
      result.view_indices[slot][i] = source.view_indices[source_slot][i];
      result.colors[slot][i] = source.colors[source_slot][i];
      if (slot == 0) result.pixel_areas[i] = source.pixel_areas[i];
    }
  }
}

/// Adds the views of the other ranks to `result`.
void merge_rank_views(const Threads& threads, const meshing::RankExchange& exchange, TriangleViews& result) {
  Array<ClusterCoverage> local_coverages;
  for (std::vector<ClusterCoverage>& coverage : result.coverages)
    local_coverages.append_range(std::exchange(coverage, {}));
  exchange.for_each_rank_values("texture-coverage", local_coverages, [&](int /*rank*/, const auto& coverages) {
    for (const ClusterCoverage& coverage : coverages) result.coverages[coverage.view_index].push_back(coverage);
  });

  Array<IndexedCandidates> local_clusters;
  for (std::int32_t i = 0; i < std::ssize(result.clusters); ++i) {
    if (std::ranges::max(result.clusters[i].scores[0]) > 0) local_clusters.push_back({i, result.clusters[i]});
  }
  exchange.for_each_rank_values("texture-candidates", local_clusters, [&](int rank, const auto& clusters) {
    if (rank == exchange.communicator->get_rank()) return;
    threads.for_each(clusters.size(), [&](std::size_t i) {
      merge_candidates(clusters[i].candidates, result.clusters[clusters[i].cluster_index]);
    });
  });
}

}  // namespace

bool TriangleViews::is_unoccluded(std::size_t triangle_index, int view_index) const {
  const auto cluster_index = static_cast<std::int32_t>(triangle_index / cluster_size);
  const auto cluster =
      std::ranges::lower_bound(coverages[view_index], cluster_index, {}, &ClusterCoverage::cluster_index);
  return cluster != coverages[view_index].end() && cluster->cluster_index == cluster_index &&
         (cluster->bits.at(triangle_index % cluster_size / 32) >> triangle_index % 32 & 1) != 0;
}

TriangleViews find_triangle_views(const Context& context, const ClusteredMesh& mesh, ViewCache& cache,
                                  const meshing::RankExchange& exchange,
                                  const std::function<void(double)>& report_progress) {
  // A rank's rows of the atlases are along the same curve, so it later needs mostly the same views.
  const std::vector<int> all_indices = cache.list_views_along_mesh();
  std::vector<int> view_indices;
  for (const std::size_t i : exchange.get_local_indices(all_indices.size())) view_indices.push_back(all_indices[i]);
  std::ranges::sort(view_indices);

  TriangleViews result{Array<ClusterCandidates>(mesh.get_cluster_count()), {}};
  result.coverages.resize(cache.get_view_count());
  {
    const Buffer<ClusterCandidates> gpu_candidates(context, context.on_gpu() ? result.clusters.size() : 0);
    double visited_count = 0;
    cache.for_each_view(view_indices, PhotoUse::unused, [&](int view_index, const LoadedView& view) {
      result.coverages[view_index] = measure_view(context, mesh, view_index, view,
                                                  context.on_gpu() ? gpu_candidates.data() : result.clusters.data());
      report_progress(++visited_count / static_cast<double>(view_indices.size()));
    });
    if (context.on_gpu()) gpu_candidates.download(result.clusters);
  }
  if (exchange.has_several_ranks()) merge_rank_views(context.threads(), exchange, result);
  return result;
}

}  // namespace rayknit::texturing
