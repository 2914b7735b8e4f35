#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rayknit/core/blob_store.h"
#include "rayknit/core/communicator.h"
#include "rayknit/core/threads.h"
#include "rayknit/surface/meshing/marching_cubes.h"

namespace rayknit::surface {

/// A mesh as the tiles of consecutive slabs. The tiles are in a blob store, unless one tile covers the whole volume.
class MeshTiles {
 public:
  /// `name` is part of the blobs' keys. `blob_store` may be null if there will be one tile.
  MeshTiles(const Threads& threads, std::shared_ptr<BlobStore> blob_store, std::string name,
            const VolumeOptions& volume);

  /// Adds the tile of `slab`. Slabs must be added in ascending order.
  void add_tile(Slab slab, SlabTile tile);
  /// If an interrupted run has stored the tile of `slab`, adds it and returns true.
  bool reuse_stored_tile(Slab slab);
  /// Adds the slabs of all other ranks, whose tiles are in the same blob store. All ranks must call it.
  void gather_slabs(const Communicator& communicator);

  /// Returns the whole mesh if one tile covers it, and otherwise null.
  [[nodiscard]] Mesh* get_single_tile() { return single_tile_ ? &single_tile_->mesh : nullptr; }
  /// Replaces each stored tile by its part of the result of edit(window), where the window also has the adjacent block
  /// layer on either side. `edit` may change vertices and erase triangles. If its result at a vertex depends only on
  /// the vertices within `voxels_per_side` edges, it equals that on the whole mesh. The tiles are distributed among the
  /// ranks, which must all call it, and those that an interrupted run has edited are skipped.
  void edit_windows(const Communicator& communicator, const std::function<void(Mesh& window)>& edit);

  /// Removes the connected components that have fewer than `min_triangle_count` triangles, and returns true. If that
  /// would remove all of them, it removes only unused vertices. It must be called before the functions below.
  bool remove_small_components(std::size_t min_triangle_count);

  [[nodiscard]] std::size_t get_tile_count() const { return first_layers_.size(); }
  [[nodiscard]] std::size_t get_vertex_count() const { return vertex_count_; }
  [[nodiscard]] std::size_t get_triangle_count() const { return triangle_count_; }
  [[nodiscard]] std::size_t get_removed_triangle_count() const { return removed_triangle_count_; }
  [[nodiscard]] const VolumeOptions& get_volume_options() const { return volume_; }

  /// Calls `visit_tile` for each tile in order. A tile's vertex indices start at its first vertex, and continue into
  /// the vertices of the next tile.
  void for_each_tile(const std::function<void(const Mesh&)>& visit_tile) const;

  /// The times of marching cubes and of photometric refinement.
  double extraction_seconds = 0, refinement_seconds = 0;

 private:
  [[nodiscard]] std::string make_key(int version) const;
  [[nodiscard]] std::size_t get_blob_index(std::size_t tile_index) const;
  void store_tile(int version, std::size_t blob_index, const SlabTile& tile) const;
  [[nodiscard]] SlabTile load_tile(int version, std::size_t blob_index) const;
  void edit_window(std::size_t tile_index, const std::function<void(Mesh& window)>& edit) const;
  bool try_to_filter_components(std::size_t min_triangle_count);

  const Threads* threads_;
  std::shared_ptr<BlobStore> blob_store_;
  std::string name_;
  VolumeOptions volume_;
  /// The first layer of each slab.
  std::vector<int> first_layers_;
  /// Set if one tile covers the whole volume.
  std::optional<SlabTile> single_tile_;
  /// The number of edits of the stored tiles, which is part of their keys.
  int version_ = 0;
  std::size_t vertex_count_ = 0, triangle_count_ = 0, removed_triangle_count_ = 0;
};

}  // namespace rayknit::surface
