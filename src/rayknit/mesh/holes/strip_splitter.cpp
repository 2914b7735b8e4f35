#include "rayknit/mesh/holes/strip_splitter.h"

#include <algorithm>
#include <atomic>
#include <map>

#include "rayknit/mesh/compaction.h"

namespace rayknit::meshing {
namespace {

constexpr std::size_t splitter_chunk_size = 1 << 14;

/// The finalizer of SplitMix64.
std::uint64_t hash_vertex_index(std::uint64_t x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

void for_each_triangle(const Threads& threads, const Mesh& tile, auto body) {
  threads.for_each_chunk(tile.triangles.size(), splitter_chunk_size, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) body(tile.triangles[i]);
  });
}

inline bool has_vertex_in(const VertexSet& set, const Triangle& triangle, std::size_t first_vertex) {
  return set.contains(first_vertex + triangle[0]) || set.contains(first_vertex + triangle[1]) ||
         set.contains(first_vertex + triangle[2]);
}

/// Adds to each corner's sum the hash of the next corner minus that of the previous one. Nearby triangles share their
/// vertices, so a direct-mapped cache combines most of the atomic additions, and cancels those of closed fans.
void add_fan_hashes(std::span<const Triangle> triangles, std::size_t first_vertex, std::span<std::uint64_t> sums) {
  struct CachedSum {
    std::int32_t vertex;
    std::uint64_t value;
  };
  std::array<CachedSum, 1024> cache{};
  const auto flush_sum = [&](const CachedSum& sum) {
    if (sum.value != 0) std::atomic_ref(sums[sum.vertex]).fetch_add(sum.value, std::memory_order_relaxed);
  };
  const auto add_to_sum = [&](std::int32_t vertex, std::uint64_t value) {
    CachedSum& sum = cache[vertex % cache.size()];
    if (sum.vertex != vertex) flush_sum(std::exchange(sum, {vertex, 0}));
    sum.value += value;
  };
  for (const auto [a, b, c] : triangles) {
    const std::uint64_t hash_a = hash_vertex_index(first_vertex + a), hash_b = hash_vertex_index(first_vertex + b),
                        hash_c = hash_vertex_index(first_vertex + c);
    add_to_sum(a, hash_b - hash_c);
    add_to_sum(b, hash_c - hash_a);
    add_to_sum(c, hash_a - hash_b);
  }
  std::ranges::for_each(cache, flush_sum);
}

/// Returns the number of vertices up to the last one that `tile` contains or refers to.
std::size_t count_referenced_vertices(const Mesh& tile) {
  std::size_t count = tile.vertices.size();
  for (const Triangle& triangle : tile.triangles) count = max(count, std::ranges::max(triangle) + std::size_t{1});
  return count;
}

/// The fixed vertices are inside `box`, so they keep their positions, which identify them afterwards.
void clip_strip(BorderStrip& strip, const OrientedBox& box) {
  const auto make_key = [](const MeshVertex& vertex) {
    return std::array{vertex.position.x, vertex.position.y, vertex.position.z};
  };
  std::map<std::array<float, 3>, std::int32_t> fixed_vertices;
  for (std::size_t i = 0; i < strip.fixed_indices.size(); ++i) {
    if (strip.fixed_indices[i] != no_index) fixed_vertices[make_key(strip.mesh.vertices[i])] = strip.fixed_indices[i];
  }
  strip.mesh = clip_mesh(strip.mesh, box);
  strip.fixed_indices.clear();
  for (const MeshVertex& vertex : strip.mesh.vertices) {
    const auto entry = fixed_vertices.find(make_key(vertex));
    strip.fixed_indices.push_back(entry == fixed_vertices.end() ? no_index : entry->second);
  }
}

}  // namespace

void VertexSet::insert(std::size_t vertex) {
  const std::atomic_ref word(words_[vertex / 64]);
  const std::uint64_t bit = std::uint64_t{1} << vertex % 64;
  if ((word.load(std::memory_order_relaxed) & bit) == 0) word.fetch_or(bit, std::memory_order_relaxed);
}

void VertexSet::build_ranks() {
  ranks_.resize(words_.size());
  std::transform_exclusive_scan(words_.begin(), words_.end(), ranks_.begin(), 0, std::plus(),
                                [](std::uint64_t word) { return std::popcount(word); });
}

// In a closed fan, each neighbor follows the vertex in one triangle and precedes it in another, so the hashes cancel.
VertexSet StripSplitter::find_seeds(const TileSequence& for_each_tile, const std::optional<OrientedBox>& box) const {
  VertexSet seeds(vertex_count_);
  std::size_t first = 0;
  Array<std::uint64_t> carried_sums;
  for_each_tile([&](const Mesh& tile) {
    const std::size_t count = tile.vertices.size();
    Array<std::uint64_t> sums(first + count == vertex_count_ ? count : count_referenced_vertices(tile));
    std::ranges::copy(carried_sums, sums.begin());
    threads_.for_each_chunk(tile.triangles.size(), splitter_chunk_size, [&](std::size_t begin, std::size_t end) {
      add_fan_hashes(std::span(tile.triangles).subspan(begin, end - begin), first, sums);
    });
    threads_.for_each_chunk(count, splitter_chunk_size, [&](std::size_t begin, std::size_t end) {
      for (std::size_t i = begin; i < end; ++i) {
        if (sums[i] != 0 || (box && !box->contains(tile.origin + cast<double>(tile.vertices[i].position))))
          seeds.insert(first + i);
      }
    });
    carried_sums.assign(sums.begin() + count, sums.end());
    first += count;
  });
  return seeds;
}

void StripSplitter::mark_free_vertices(const TileSequence& for_each_tile, const VertexSet& seeds) {
  std::size_t first = 0;
  for_each_tile([&](const Mesh& tile) {
    for_each_triangle(threads_, tile, [&](const Triangle& triangle) {
      if (!has_vertex_in(seeds, triangle, first)) return;
      for (const std::int32_t vertex : triangle) free_vertices_.insert(first + vertex);
    });
    first += tile.vertices.size();
  });
  free_vertices_.build_ranks();
}

BorderStrip StripSplitter::gather_strip(const TileSequence& for_each_tile) const {
  BorderStrip strip;
  Mesh& mesh = strip.mesh;
  VertexSet used_vertices(vertex_count_);
  std::size_t first = 0;
  for_each_tile([&](const Mesh& tile) {
    mesh.origin = tile.origin;
    mesh.resolution = tile.resolution;
    const std::size_t triangle_start = mesh.triangles.size(), vertex_start = mesh.vertices.size();
    compact_indices(
        threads_, tile.triangles.size(),
        [&](std::size_t i) { return has_vertex_in(free_vertices_, tile.triangles[i], first); },
        [&](std::size_t count) { mesh.triangles.resize(triangle_start + count); },
        [&](std::size_t i, std::size_t output_index) {
          for (std::size_t corner = 0; corner < 3; ++corner) {
            const std::size_t vertex = first + tile.triangles[i][corner];
            mesh.triangles[triangle_start + output_index][corner] = static_cast<std::int32_t>(vertex);
            used_vertices.insert(vertex);
          }
        });
    compact_indices(
        threads_, tile.vertices.size(), [&](std::size_t i) { return used_vertices.contains(first + i); },
        [&](std::size_t count) {
          mesh.vertices.resize(vertex_start + count);
          strip.fixed_indices.resize(vertex_start + count);
        },
        [&](std::size_t i, std::size_t output_index) {
          const auto vertex = static_cast<std::int32_t>(first + i);
          mesh.vertices[vertex_start + output_index] = tile.vertices[i];
          strip.fixed_indices[vertex_start + output_index] =
              free_vertices_.contains(vertex) ? no_index : vertex - free_vertices_.count_below(vertex);
        });
    first += tile.vertices.size();
  });
  used_vertices.build_ranks();
  threads_.for_each_chunk(mesh.triangles.size(), splitter_chunk_size, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) {
      for (std::int32_t& vertex : mesh.triangles[i]) vertex = used_vertices.count_below(vertex);
    }
  });
  return strip;
}

BorderStrip StripSplitter::extract_strip(const TileSequence& for_each_tile,
                                         const std::optional<OrientedBox>& crop_box) {
  mark_free_vertices(for_each_tile, find_seeds(for_each_tile, crop_box));
  BorderStrip strip = gather_strip(for_each_tile);
  extracted_triangle_count_ = strip.mesh.triangles.size();
  if (!crop_box) return strip;
  cropped_triangle_count_ = std::ranges::count_if(strip.mesh.triangles, [&](const Triangle& triangle) {
    return std::ranges::none_of(triangle, [&](std::int32_t vertex) {
      return crop_box->contains(strip.mesh.origin + cast<double>(strip.get_position(vertex)));
    });
  });
  clip_strip(strip, *crop_box);
  return strip;
}

void StripSplitter::append_remainder(const Mesh& tile, std::size_t first_vertex, Mesh& result) const {
  const std::size_t vertex_start = result.vertices.size(), triangle_start = result.triangles.size();
  compact_indices(
      threads_, tile.vertices.size(), [&](std::size_t i) { return !free_vertices_.contains(first_vertex + i); },
      [&](std::size_t count) { result.vertices.resize(vertex_start + count); },
      [&](std::size_t i, std::size_t output_index) {
        result.vertices[vertex_start + output_index] = tile.vertices[i];
      });
  const std::int32_t offset = free_vertices_.count_below(first_vertex) + static_cast<std::int32_t>(vertex_start);
  compact_indices(
      threads_, tile.triangles.size(),
      [&](std::size_t i) { return !has_vertex_in(free_vertices_, tile.triangles[i], first_vertex); },
      [&](std::size_t count) { result.triangles.resize(triangle_start + count); },
      [&](std::size_t i, std::size_t output_index) {
        std::ranges::transform(
            tile.triangles[i], result.triangles[triangle_start + output_index].begin(),
            [&](std::int32_t vertex) { return vertex - free_vertices_.count_below(first_vertex + vertex) + offset; });
      });
}

Mesh StripSplitter::convert_to_last_tile(const BorderStrip& strip) const {
  VertexSet new_vertices(strip.mesh.vertices.size());
  for_each_triangle(threads_, strip.mesh, [&](const Triangle& triangle) {
    for (const std::int32_t vertex : triangle) {
      if (!strip.is_fixed(vertex)) new_vertices.insert(vertex);
    }
  });
  new_vertices.build_ranks();
  Mesh tile{strip.mesh.origin, strip.mesh.resolution, {}, Array<Triangle>(strip.mesh.triangles.size())};
  compact_indices(
      threads_, strip.mesh.vertices.size(), [&](std::size_t i) { return new_vertices.contains(i); },
      [&](std::size_t count) { tile.vertices.resize(count); },
      [&](std::size_t i, std::size_t output_index) { tile.vertices[output_index] = strip.mesh.vertices[i]; });
  const auto first = static_cast<std::int32_t>(get_remaining_vertex_count());
  threads_.for_each_chunk(tile.triangles.size(), splitter_chunk_size, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) {
      std::ranges::transform(strip.mesh.triangles[i], tile.triangles[i].begin(), [&](std::int32_t vertex) {
        return strip.is_fixed(vertex) ? strip.fixed_indices[vertex] - first : new_vertices.count_below(vertex);
      });
    }
  });
  return tile;
}

}  // namespace rayknit::meshing
