#pragma once

#include <bit>
#include <functional>
#include <optional>
#include <vector>

#include "rayknit/core/threads.h"
#include "rayknit/mesh/crop.h"
#include "rayknit/mesh/holes/border_strip.h"

namespace rayknit::meshing {

/// Receives a range of a mesh's vertices and triangles. The triangles' indices are relative to the first vertex of the
/// range, and may refer to other ranges.
using TileVisitor = std::function<void(const Mesh& tile)>;

/// A set of vertex indices, with one bit for each vertex of the mesh.
class VertexSet {
 public:
  explicit VertexSet(std::size_t vertex_count) : words_(vertex_count / 64 + 1) {}

  /// Several threads may call it concurrently.
  void insert(std::size_t vertex);
  [[nodiscard]] bool contains(std::size_t vertex) const { return (words_[vertex / 64] >> vertex % 64 & 1) != 0; }
  /// Call it after the last insert(), and before count_below().
  void build_ranks();
  [[nodiscard]] std::int32_t count_below(std::size_t vertex) const {
    const std::uint64_t bits = words_[vertex / 64] & ((std::uint64_t{1} << vertex % 64) - 1);
    // Host code is built for processors without a popcount instruction, and most words are empty.
    return ranks_[vertex / 64] + (bits == 0 ? 0 : std::popcount(bits));
  }

 private:
  Array<std::uint64_t> words_;
  std::vector<std::int32_t> ranks_;
};

/// Divides a mesh into the strip of triangles within two edges of its boundary, which is edited in memory, and the
/// remainder, which is only streamed. The results do not depend on how the mesh is divided into tiles.
class StripSplitter {
 public:
  /// Visits the mesh's tiles in order. Each refers only to its own vertices and to those of the next tile.
  using TileSequence = std::function<void(const TileVisitor&)>;

  StripSplitter(const Threads& threads, std::size_t vertex_count)
      : threads_(threads), vertex_count_(vertex_count), free_vertices_(vertex_count) {}

  /// Returns the strip, clipped to `crop_box`. Call it once, before the functions below.
  BorderStrip extract_strip(const TileSequence& for_each_tile, const std::optional<OrientedBox>& crop_box);

  /// Appends to `result` the part of `tile` that is not in the strip. `first_vertex` is the index of its first vertex
  /// in the mesh.
  void append_remainder(const Mesh& tile, std::size_t first_vertex, Mesh& result) const;
  /// Returns the edited strip as a tile that follows those of the remainder.
  [[nodiscard]] Mesh convert_to_last_tile(const BorderStrip& strip) const;

  [[nodiscard]] std::size_t get_remaining_vertex_count() const {
    return vertex_count_ - free_vertices_.count_below(vertex_count_);
  }
  /// Returns the number of the mesh's triangles that went into the strip, and of those that clipping removed.
  [[nodiscard]] std::size_t get_extracted_triangle_count() const { return extracted_triangle_count_; }
  [[nodiscard]] std::size_t get_cropped_triangle_count() const { return cropped_triangle_count_; }

 private:
  [[nodiscard]] VertexSet find_seeds(const TileSequence& for_each_tile, const std::optional<OrientedBox>& box) const;
  void mark_free_vertices(const TileSequence& for_each_tile, const VertexSet& seeds);
  [[nodiscard]] BorderStrip gather_strip(const TileSequence& for_each_tile) const;

  const Threads& threads_;
  std::size_t vertex_count_;
  /// The vertices whose triangles are all in the strip.
  VertexSet free_vertices_;
  std::size_t extracted_triangle_count_ = 0, cropped_triangle_count_ = 0;
};

}  // namespace rayknit::meshing
