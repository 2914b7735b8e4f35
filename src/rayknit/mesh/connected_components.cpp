#include "rayknit/mesh/connected_components.h"

#include <algorithm>
#include <numeric>
#include <span>
#include <unordered_map>
#include <utility>

#include "rayknit/compute/atomic.h"
#include "rayknit/mesh/compaction.h"

namespace rayknit::meshing {
namespace {

constexpr std::size_t chunk_size = 1 << 16;

/// Disjoint sets that support concurrent merging. A set's root is its smallest member, regardless of the merge order.
class ConcurrentDisjointSets {
 public:
  ConcurrentDisjointSets(const Threads& threads, std::size_t count) : parents_(count) {
    threads.for_each_chunk(count, chunk_size, [&](std::size_t begin, std::size_t end) {
      std::iota(parents_.begin() + begin, parents_.begin() + end, begin);
    });
  }

  int find_root(int i) {
    for (int parent = load_relaxed(&parents_[i]); parent != i; parent = load_relaxed(&parents_[i])) {
      const int grandparent = load_relaxed(&parents_[parent]);
      if (grandparent != parent) atomic_store(&parents_[i], grandparent);
      i = grandparent;
    }
    return i;
  }

  void merge_sets(int a, int b) {
    for (a = find_root(a), b = find_root(b); a != b; a = find_root(a), b = find_root(b)) {
      if (compare_and_swap(&parents_[max(a, b)], max(a, b), min(a, b)) == max(a, b)) return;
    }
  }

 private:
  Array<int> parents_;
};

/// The connected components of one tile in isolation, over its vertices followed by those that it uses from the next
/// tile.
struct TileComponents {
  TileComponents(const Threads& threads, const MeshTile& tile, int min_triangle_count)
      : sets(threads, tile.mesh.vertices.size() + tile.tail_vertex_count),
        triangle_counts(tile.mesh.vertices.size() + tile.tail_vertex_count) {
    const Array<Triangle>& triangles = tile.mesh.triangles;
    threads.for_each_chunk(triangles.size(), chunk_size, [&](std::size_t begin, std::size_t end) {
      for (std::size_t i = begin; i < end; ++i) {
        sets.merge_sets(triangles[i][0], triangles[i][1]);
        sets.merge_sets(triangles[i][0], triangles[i][2]);
      }
    });
    // Counting stops at the threshold, which avoids contention on the counter of a large component.
    threads.for_each_chunk(triangles.size(), chunk_size, [&](std::size_t begin, std::size_t end) {
      for (std::size_t i = begin; i < end; ++i) {
        if (int* size = &triangle_counts[sets.find_root(triangles[i][0])]; load_relaxed(size) < min_triangle_count)
          atomic_add(size, 1);
      }
    });
  }

  /// Calls body(root, i) for the vertices shared with the previous tile and then for those shared with the next, with i
  /// running through both ranges.
  void for_each_seam_vertex(const MeshTile& tile, auto body) {
    for (std::size_t i = 0; i < tile.head_vertex_count + tile.tail_vertex_count; ++i)
      body(sets.find_root(static_cast<int>(
               i < tile.head_vertex_count ? i : tile.mesh.vertices.size() + i - tile.head_vertex_count)),
           i);
  }

  ConcurrentDisjointSets sets;
  /// Triangle count of each root, capped near the threshold.
  Array<int> triangle_counts;
};

}  // namespace

int ComponentFilter::find_seam_root(std::size_t vertex) {
  int index = static_cast<int>(vertex);
  while (seam_parents_[index] != index) index = seam_parents_[index] = seam_parents_[seam_parents_[index]];
  return index;
}

void ComponentFilter::add_seams(const MeshTile& tile) {
  const std::size_t first = std::exchange(added_seam_vertex_count_, added_seam_vertex_count_ + tile.head_vertex_count);
  while (seam_parents_.size() < added_seam_vertex_count_ + tile.tail_vertex_count)
    seam_parents_.push_back(static_cast<int>(seam_parents_.size()));
  seam_triangle_counts_.resize(seam_parents_.size());
  TileComponents components(threads_, tile, min_triangle_count_);
  std::unordered_map<int, std::size_t> first_seam_vertices;
  components.for_each_seam_vertex(tile, [&](int component, std::size_t i) {
    const auto [entry, is_new] = first_seam_vertices.emplace(component, first + i);
    const int root = find_seam_root(entry->second), other_root = find_seam_root(first + i);
    int added_count = 0;
    if (is_new) {
      added_count = components.triangle_counts[component];
    } else if (other_root != root) {
      added_count = seam_triangle_counts_[other_root];
    }
    seam_triangle_counts_[root] = min(seam_triangle_counts_[root] + added_count, min_triangle_count_);
    seam_parents_[other_root] = root;
  });
}

MeshTile ComponentFilter::extract_large_components(const MeshTile& tile) {
  const std::size_t first =
      std::exchange(filtered_seam_vertex_count_, filtered_seam_vertex_count_ + tile.head_vertex_count);
  const Mesh& mesh = tile.mesh;
  TileComponents components(threads_, tile, min_triangle_count_);
  components.for_each_seam_vertex(tile, [&](int component, std::size_t i) {
    components.triangle_counts[component] = seam_triangle_counts_[find_seam_root(first + i)];
  });
  const auto is_kept = [&](std::size_t vertex) {
    return components.triangle_counts[components.sets.find_root(static_cast<int>(vertex))] >= min_triangle_count_;
  };

  Mesh result{mesh.origin, mesh.resolution, {}, {}};
  // Each vertex's output index plus one, or zero if the vertex is removed.
  Array<int> output_indices(components.triangle_counts.size());
  compact_indices(
      threads_, mesh.vertices.size(), is_kept, [&](std::size_t count) { result.vertices = Array<MeshVertex>(count); },
      [&](std::size_t i, std::size_t output_index) {
        result.vertices[output_index] = mesh.vertices[i];
        output_indices[i] = static_cast<int>(output_index) + 1;
      });
  for (std::size_t i = mesh.vertices.size(), next = result.vertices.size(); i < output_indices.size(); ++i) {
    if (is_kept(i)) output_indices[i] = static_cast<int>(++next);
  }
  compact_indices(
      threads_, mesh.triangles.size(), [&](std::size_t i) { return output_indices[mesh.triangles[i][0]] != 0; },
      [&](std::size_t count) { result.triangles = Array<Triangle>(count); },
      [&](std::size_t i, std::size_t output_index) {
        std::ranges::transform(mesh.triangles[i], result.triangles[output_index].begin(),
                               [&](int vertex) { return output_indices[vertex] - 1; });
      });
  const auto count_kept = [&](std::size_t begin, std::size_t count) -> std::size_t {
    return std::ranges::count_if(std::span(output_indices).subspan(begin, count), [](int index) { return index != 0; });
  };
  return {std::move(result), count_kept(0, tile.head_vertex_count),
          count_kept(mesh.vertices.size(), tile.tail_vertex_count)};
}

}  // namespace rayknit::meshing
