#include "rayknit/mesh/texture/tiles.h"

#include <algorithm>
#include <atomic>

namespace rayknit::texturing {
namespace {

/// Returns the first and the last tile that the padded interval [lower, upper] overlaps, of `tile_count`.
std::pair<int, int> compute_tile_range(float lower, float upper, int tile_count) {
  return {max(static_cast<int>(lower - chart_padding) / tile_size, 0),
          min(static_cast<int>(upper + chart_padding) / tile_size, tile_count - 1)};
}

/// Returns false if the tile at (x, y) is beyond the padding of one of the triangle's edges.
bool is_near_tile(const AtlasTriangle& triangle, int x, int y) {
  constexpr float half_side = 0.5f * tile_size;
  return std::ranges::all_of(triangle.edges, [&](const Float4& edge) {
    const float center_distance =
        edge.x * (static_cast<float>(x) + half_side) + edge.y * (static_cast<float>(y) + half_side) + edge.z;
    return center_distance - half_side * (abs(edge.x) + abs(edge.y)) < chart_padding;
  });
}

/// Selects the views of tiles from the candidates of their triangles.
class TileViewSelector {
 public:
  explicit TileViewSelector(const TriangleViews& triangle_views)
      : triangle_views_(triangle_views), ranks_(triangle_views.coverages.size()) {}

  /// Appends the views in ascending order. A view's rank is its highest score relative to a triangle's best one.
  void append_views(std::span<const std::int32_t> triangle_indices, Array<std::int32_t>& view_indices) {
    // Even with an outlier in every other view, a view with a lower rank would change no color.
    constexpr float min_rank = 1e-4f;
    selected_.clear();
    for (const int triangle_index : triangle_indices) {
      if (!triangle_views_.is_seen(triangle_index)) continue;
      const float inverse_best_score = 1 / triangle_views_.get_candidate(triangle_index, 0).score;
      for (int slot = 0; slot < candidate_count; ++slot) {
        const Candidate candidate = triangle_views_.get_candidate(triangle_index, slot);
        const float rank = candidate.score * inverse_best_score;
        if (!(rank > min_rank)) break;
        if (ranks_[candidate.view_index] == 0) selected_.push_back(candidate.view_index);
        ranks_[candidate.view_index] = max(ranks_[candidate.view_index], rank);
      }
    }
    const std::size_t view_count = min<std::size_t>(selected_.size(), max_tile_view_count);
    if (view_count < selected_.size())
      std::ranges::sort(selected_, {}, [&](int view_index) { return std::pair(-ranks_[view_index], view_index); });
    for (const int view_index : selected_) ranks_[view_index] = 0;
    selected_.resize(view_count);
    std::ranges::sort(selected_);
    view_indices.append_range(selected_);
  }

 private:
  const TriangleViews& triangle_views_;
  std::vector<float> ranks_;
  std::vector<std::int32_t> selected_;
};

/// For each row of tiles of an atlas, the triangles whose bounds overlap it.
using RowTriangles = std::vector<std::vector<std::int32_t>>;

/// Returns the rows' triangles for consecutive parts of the atlas's triangles.
std::vector<RowTriangles> list_row_triangles(const Threads& threads, const AtlasLayout& layout, const Atlas& atlas) {
  const int row_count = atlas.height / tile_size;
  const std::size_t part_size = atlas.triangle_indices.size() / threads.count() + 1;
  std::vector<RowTriangles> parts(threads.count(), RowTriangles(row_count));
  threads.for_each_chunk(atlas.triangle_indices.size(), part_size, [&](std::size_t begin, std::size_t end) {
    RowTriangles& rows = parts[begin / part_size];
    for (const int triangle_index : std::span(atlas.triangle_indices).subspan(begin, end - begin)) {
      const Float4& bounds = layout.triangles[triangle_index].bounds;
      const auto [first, last] = compute_tile_range(bounds.y, bounds.w, row_count);
      for (int row = first; row <= last; ++row) rows[row].push_back(triangle_index);
    }
  });
  return parts;
}

/// Computes rows of tiles in one thread, and reuses its memory.
class TileRowBuilder {
 public:
  TileRowBuilder(const AtlasLayout& layout, const TriangleViews& triangle_views)
      : layout_(layout), selector_(triangle_views), columns_(layout.width / tile_size) {}

  TileLists compute_row(const Atlas& atlas, int row_index, std::span<const RowTriangles> parts) {
    const int column_count = static_cast<int>(columns_.size()), y = row_index * tile_size;
    for (const RowTriangles& rows : parts) {
      for (const int triangle_index : rows[row_index]) {
        const AtlasTriangle& triangle = layout_.triangles[triangle_index];
        const auto [first, last] = compute_tile_range(triangle.bounds.x, triangle.bounds.z, column_count);
        for (int column = first; column <= last; ++column) {
          if (is_near_tile(triangle, column * tile_size, y)) columns_[column].push_back(triangle_index);
        }
      }
    }
    TileLists row;
    for (int column = 0; column < column_count; ++column) {
      if (columns_[column].empty()) continue;
      const auto triangle_begin = static_cast<int>(row.triangle_indices.size());
      const auto view_begin = static_cast<int>(row.view_indices.size());
      row.triangle_indices.append_range(columns_[column]);
      selector_.append_views(columns_[column], row.view_indices);
      columns_[column].clear();
      row.tiles.push_back({column * tile_size, y, atlas.first_row + y, triangle_begin,
                           static_cast<int>(row.triangle_indices.size()), view_begin,
                           static_cast<int>(row.view_indices.size())});
    }
    return row;
  }

 private:
  const AtlasLayout& layout_;
  TileViewSelector selector_;
  std::vector<std::vector<std::int32_t>> columns_;
};

}  // namespace

TileLists concatenate_tile_rows(const Threads& threads, std::span<const TileLists> rows) {
  std::vector<std::array<int, 3>> offsets(1);
  for (const auto& [tiles, triangle_indices, view_indices] : rows) {
    const auto [tile, triangle, view] = offsets.back();
    offsets.push_back({tile + static_cast<int>(tiles.size()), triangle + static_cast<int>(triangle_indices.size()),
                       view + static_cast<int>(view_indices.size())});
  }
  const auto [tile_count, triangle_count, view_count] = offsets.back();
  TileLists result{Array<AtlasTile>(tile_count), Array<std::int32_t>(triangle_count), Array<std::int32_t>(view_count)};
  threads.for_each(rows.size(), [&](std::size_t i) {
    auto [tile_offset, triangle_offset, view_offset] = offsets[i];
    for (const AtlasTile& tile : rows[i].tiles) {
      result.tiles[tile_offset++] = {tile.x,
                                     tile.y,
                                     tile.stack_y,
                                     tile.triangle_begin + triangle_offset,
                                     tile.triangle_end + triangle_offset,
                                     tile.view_begin + view_offset,
                                     tile.view_end + view_offset};
    }
    std::ranges::copy(rows[i].triangle_indices, result.triangle_indices.begin() + triangle_offset);
    std::ranges::copy(rows[i].view_indices, result.view_indices.begin() + view_offset);
  });
  return result;
}

std::vector<TileLists> compute_tile_rows(const Threads& threads, const AtlasLayout& layout,
                                         const TriangleViews& triangle_views, int first_row, int row_count) {
  std::vector<TileLists> rows(row_count);
  std::vector builders(threads.count(), TileRowBuilder(layout, triangle_views));
  for (const Atlas& atlas : layout.atlases) {
    const int atlas_row = atlas.first_row / tile_size;
    const int end_row = min(atlas_row + atlas.height / tile_size, first_row + row_count);
    std::atomic<int> next_row = max(atlas_row, first_row);
    if (next_row >= end_row) continue;
    const std::vector<RowTriangles> parts = list_row_triangles(threads, layout, atlas);
    threads.for_each(builders.size(), [&](std::size_t i) {
      for (int row = next_row++; row < end_row; row = next_row++)
        rows[row - first_row] = builders[i].compute_row(atlas, row - atlas_row, parts);
    });
  }
  return rows;
}

}  // namespace rayknit::texturing
