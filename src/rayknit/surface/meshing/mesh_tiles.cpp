#include "rayknit/surface/meshing/mesh_tiles.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "rayknit/core/error.h"
#include "rayknit/mesh/compaction.h"
#include "rayknit/mesh/connected_components.h"

namespace rayknit::surface {
namespace {

constexpr std::size_t slab_boundary_count = std::size_t{2} * max_block_coordinate + 1;

/// Returns a blob index that is unique to the slab from `first_layer` to `end_layer`.
std::size_t encode_slab(int first_layer, int end_layer) {
  return (first_layer + max_block_coordinate) * slab_boundary_count + (end_layer + max_block_coordinate);
}

/// Appends to `destination` the vertices of `source` from `begin` to `end`, and the triangles whose lowest index is in
/// that range and whose highest is below `index_limit`.
void append_range_of_mesh(const Threads& threads, const Mesh& source, std::size_t begin, std::size_t end,
                          std::size_t index_limit, Mesh& destination) {
  const std::size_t first_vertex = destination.vertices.size(), first_triangle = destination.triangles.size();
  const auto offset = static_cast<std::int32_t>(first_vertex - begin);
  destination.vertices.resize(first_vertex + end - begin);
  threads.copy(destination.vertices.data() + first_vertex, source.vertices.data() + begin,
               sizeof(MeshVertex) * (end - begin));
  meshing::compact_indices(
      threads, source.triangles.size(),
      [&](std::size_t i) {
        const auto [a, b, c] = source.triangles[i];
        const std::size_t lowest = min(a, min(b, c)), highest = max(a, max(b, c));
        return lowest >= begin && lowest < end && highest < index_limit;
      },
      [&](std::size_t count) { destination.triangles.resize(first_triangle + count); },
      [&](std::size_t i, std::size_t output_index) {
        const auto [a, b, c] = source.triangles[i];
        destination.triangles[first_triangle + output_index] = {a + offset, b + offset, c + offset};
      });
}

}  // namespace

MeshTiles::MeshTiles(const Threads& threads, std::shared_ptr<BlobStore> blob_store, std::string name,
                     const VolumeOptions& volume)
    : threads_(&threads), blob_store_(std::move(blob_store)), name_(std::move(name)), volume_(volume) {}

std::string MeshTiles::make_key(int version) const { return fmt::format("tile-{}-{}", name_, version); }

std::size_t MeshTiles::get_blob_index(std::size_t tile_index) const {
  const bool is_last = tile_index + 1 == get_tile_count();
  return encode_slab(first_layers_[tile_index], is_last ? max_block_coordinate : first_layers_[tile_index + 1]);
}

void MeshTiles::store_tile(int version, std::size_t blob_index, const SlabTile& tile) const {
  const std::string key = make_key(version);
  blob_store_->put_values(key + "-vertices", blob_index, tile.mesh.vertices);
  blob_store_->put_values(key + "-triangles", blob_index, tile.mesh.triangles);
  // This blob is written last, so its presence means that the tile is complete.
  blob_store_->put_values(key, blob_index,
                          std::array{tile.head_vertex_count, tile.tail_vertex_count, tile.last_layer_vertex_count});
}

SlabTile MeshTiles::load_tile(int version, std::size_t blob_index) const {
  const std::string key = make_key(version);
  std::array<std::size_t, 3> layer_vertex_counts{};
  blob_store_->get(key, blob_index, std::as_writable_bytes(std::span(layer_vertex_counts)));
  return {{.mesh = {.origin = volume_.origin,
                    .resolution = volume_.voxel_size,
                    .vertices = blob_store_->get_values<MeshVertex>(key + "-vertices", blob_index),
                    .triangles = blob_store_->get_values<Triangle>(key + "-triangles", blob_index)},
           .head_vertex_count = layer_vertex_counts[0],
           .tail_vertex_count = layer_vertex_counts[1]},
          layer_vertex_counts[2]};
}

void MeshTiles::add_tile(Slab slab, SlabTile tile) {
  first_layers_.push_back(slab.first);
  if (slab.is_unbounded()) {
    single_tile_ = std::move(tile);
  } else {
    store_tile(0, encode_slab(slab.first, slab.end), tile);
  }
}

bool MeshTiles::reuse_stored_tile(Slab slab) {
  if (!blob_store_->contains(make_key(0), encode_slab(slab.first, slab.end))) return false;
  first_layers_.push_back(slab.first);
  return true;
}

void MeshTiles::gather_slabs(const Communicator& communicator) {
  if (communicator.size() == 1) return;
  std::vector<double> is_first_layer(slab_boundary_count);
  for (const int layer : std::exchange(first_layers_, {})) is_first_layer[layer + max_block_coordinate] = 1;
  communicator.barrier();
  communicator.all_reduce_sum(is_first_layer);
  for (int layer = -max_block_coordinate; layer < max_block_coordinate; ++layer) {
    if (is_first_layer[layer + max_block_coordinate] > 0) first_layers_.push_back(layer);
  }
}

// A triangle belongs to the layer of its lowest vertex index, since none lies in a face of its cube.
void MeshTiles::edit_window(std::size_t tile_index, const std::function<void(Mesh& window)>& edit) const {
  // The tile and its two neighbors, which are empty at the ends.
  std::array<SlabTile, 3> tiles;
  threads_->for_each(tiles.size(), [&](std::size_t i) {
    if (tile_index + i > 0 && tile_index + i <= get_tile_count())
      tiles.at(i) = load_tile(version_, get_blob_index(tile_index + i - 1));
  });
  auto& [previous, tile, next] = tiles;
  const std::size_t begin = previous.last_layer_vertex_count, end = begin + tile.mesh.vertices.size();
  Mesh window{volume_.origin, volume_.voxel_size, {}, {}};
  window.vertices.reserve(end + tile.tail_vertex_count);
  // A vertex has about two triangles.
  window.triangles.reserve(tile.mesh.triangles.size() + 3 * (begin + tile.tail_vertex_count));
  const auto move_to_window = [&](Mesh& mesh, std::size_t first, std::size_t count, std::size_t index_limit) {
    append_range_of_mesh(*threads_, std::exchange(mesh, {}), first, first + count, index_limit, window);
  };
  move_to_window(previous.mesh, previous.mesh.vertices.size() - begin, begin, SIZE_MAX);
  move_to_window(tile.mesh, 0, end - begin, SIZE_MAX);
  move_to_window(next.mesh, 0, tile.tail_vertex_count, tile.tail_vertex_count);
  edit(window);
  append_range_of_mesh(*threads_, window, begin, end, SIZE_MAX, tile.mesh);
  store_tile(version_ + 1, get_blob_index(tile_index), tile);
}

void MeshTiles::edit_windows(const Communicator& communicator, const std::function<void(Mesh& window)>& edit) {
  for (std::size_t i = communicator.get_rank(); i < get_tile_count(); i += communicator.size()) {
    if (!blob_store_->contains(make_key(version_ + 1), get_blob_index(i))) edit_window(i, edit);
  }
  communicator.barrier();
  ++version_;
}

bool MeshTiles::try_to_filter_components(std::size_t min_triangle_count) {
  meshing::ComponentFilter filter(*threads_, min_triangle_count);
  vertex_count_ = triangle_count_ = 0;
  std::size_t input_triangle_count = 0;
  const auto filter_tile = [&](const MeshTile& tile) {
    SlabTile filtered{filter.extract_large_components(tile)};
    vertex_count_ += filtered.mesh.vertices.size();
    triangle_count_ += filtered.mesh.triangles.size();
    input_triangle_count += tile.mesh.triangles.size();
    return filtered;
  };
  if (single_tile_) {
    SlabTile filtered = filter_tile(*single_tile_);
    if (triangle_count_ > 0) single_tile_ = std::move(filtered);
  } else {
    for (std::size_t i = 0; i < get_tile_count(); ++i) filter.add_seams(load_tile(version_, get_blob_index(i)));
    for (std::size_t i = 0; i < get_tile_count(); ++i)
      store_tile(version_ + 1, get_blob_index(i), filter_tile(load_tile(version_, get_blob_index(i))));
  }
  if (triangle_count_ == 0) return false;
  removed_triangle_count_ += input_triangle_count - triangle_count_;
  return true;
}

bool MeshTiles::remove_small_components(std::size_t min_triangle_count) {
  const bool has_large_component = try_to_filter_components(min_triangle_count);
  if (!has_large_component) try_to_filter_components(1);
  ++version_;
  // Closing the holes adds some vertices.
  constexpr std::size_t max_vertex_count = 2'000'000'000;
  if (vertex_count_ > max_vertex_count) {
    throw InputError(fmt::format("the mesh has {} vertices, and a file can index {}; set `voxel_size` above {:.2g}",
                                 vertex_count_, max_vertex_count,
                                 volume_.voxel_size * std::sqrt(static_cast<double>(vertex_count_) / 1.9e9)));
  }
  return has_large_component;
}

void MeshTiles::for_each_tile(const std::function<void(const Mesh&)>& visit_tile) const {
  if (single_tile_) {
    visit_tile(single_tile_->mesh);
    return;
  }
  for (std::size_t i = 0; i < get_tile_count(); ++i) visit_tile(load_tile(version_, get_blob_index(i)).mesh);
}

}  // namespace rayknit::surface
