#pragma once

// Computes the colors of the atlases in two passes. The first finds a consensus of the views for each cell. The second
// levels each view to that consensus, rejects what differs from it, and blends the full-size photos.

#include <string>
#include <vector>

#include "rayknit/mesh/texture/exposure.h"
#include "rayknit/mesh/texture/texture_mesh.h"
#include "rayknit/mesh/texture/tiles.h"

namespace rayknit::texturing {

/// The height of a grid on a GPU allows no more.
inline constexpr std::size_t max_batch_tile_count = 131072;

class AtlasBaker {
 public:
  /// Returns the device memory that a batch needs for each tile position.
  static std::size_t estimate_tile_bytes();

  /// The arguments must outlive the baker. `tile_rows` are this rank's part of the rows of tiles. A batch has whole
  /// rows, and no more than `batch_tile_count` tile positions unless it has one row.
  AtlasBaker(const Context& context, const ClusteredMesh& mesh, ViewCache& cache, const AtlasLayout& layout,
             std::span<const TileLists> tile_rows, std::span<const ViewExposure> exposures,
             std::size_t batch_tile_count, const meshing::RankExchange& exchange);

  /// Returns the number of views that the tiles of any rank blend.
  [[nodiscard]] std::size_t count_used_views() const;

  /// Both passes call report_progress(fraction) after each batch.
  void compute_consensus(const std::function<void(double)>& report_progress);
  /// Returns a JPEG file for each atlas on the root, and none on other ranks. `texel_size` is a typical side of a
  /// texel, which scales the weights.
  std::vector<std::string> blend_views(double texel_size, const AtlasCheckpoint& checkpoint,
                                       const std::function<void(double)>& report_progress);

 private:
  /// Consecutive rows of tiles, with their lists on the host and on the device.
  struct Batch {
    std::size_t first_row, row_count;
    TileLists lists;
    const AtlasTile* tiles;
    const std::int32_t* triangle_indices;
  };

  /// Visits tile_rows_ from `first_row` on.
  void for_each_batch(std::size_t first_row, std::size_t row_count,
                      const std::function<void(const Batch&, Scratch&)>& body,
                      const std::function<void(double)>& report_progress);
  /// Calls body(view_index, view, entries, entry_count) for the batch's views, in ascending order.
  void for_each_batch_view(const Batch& batch, PhotoUse photo_use,
                           const std::function<void(int, LoadedView&, const TileEntry*, int)>& body);
  template <int spacing>
  SurfacePoints locate_texels(const Batch& batch, Scratch& scratch, std::int32_t* vertex_colors) const;
  void exchange_consensus() const;
  void fill_unseen_cells(const Atlas& atlas) const;
  void compute_corrections(LoadedView& view, Vec3f gain) const;
  [[nodiscard]] TexelSums accumulate_batch(const Batch& batch, Scratch& scratch, double texel_size);
  void encode_batch(const Batch& batch, const TexelSums& sums, std::span<std::string> strips);

  const Context& context_;
  const ClusteredMesh& mesh_;
  ViewCache& cache_;
  const AtlasLayout& layout_;
  std::span<const TileLists> tile_rows_;
  std::span<const ViewExposure> exposures_;
  const meshing::RankExchange& exchange_;
  /// The index of the first of tile_rows_ among the rows of all ranks.
  std::size_t rank_first_row_;
  std::size_t batch_row_count_;
  /// For each view, one more than the last of tile_rows_ that blends it, or zero.
  std::vector<std::size_t> view_end_rows_;
  Buffer<AtlasTriangle> atlas_triangles_;
  DeviceColorImage consensus_;
  /// On a GPU, the host's copy of a batch's colors.
  Array<Rgba> host_texels_;
};

}  // namespace rayknit::texturing
