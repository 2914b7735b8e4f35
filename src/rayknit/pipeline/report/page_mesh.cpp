#include "rayknit/pipeline/report/page_mesh.h"

#include <tbb/parallel_sort.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <tuple>

#include "rayknit/core/concurrent_calls.h"
#include "rayknit/core/disjoint_sets.h"
#include "rayknit/io/jpeg.h"
#include "rayknit/io/photo.h"

namespace rayknit::pipeline {
namespace {

constexpr std::size_t page_mesh_chunk_size = 8192;

/// The vertices of all parts, numbered consecutively, in the cells of a grid.
class VertexClustering {
 public:
  VertexClustering(const Threads& threads, TexturedMesh& mesh) : threads_(threads), parts_(mesh.parts) {
    for (const TexturedPart& part : parts_) first_indices_.push_back(first_indices_.back() + part.vertices.size());
    cells_.resize(first_indices_.back());
    chart_indices_.resize(cells_.size());
    representatives_.resize(cells_.size());
  }

  void find_charts() {
    threads_.for_each(parts_.size(), [&](std::size_t k) {
      DisjointSets charts(parts_[k].vertices.size());
      for (const auto [a, b, c] : parts_[k].triangles) {
        charts.merge_sets(b, a);
        charts.merge_sets(c, a);
      }
      for (int i = 0; i < std::ssize(parts_[k].vertices); ++i)
        chart_indices_[first_indices_[k] + i] = static_cast<int>(first_indices_[k]) + charts.find_root(i);
    });
  }

  /// Returns the number of triangles that span three cells.
  std::size_t assign_cells(float cell_side) {
    std::atomic<std::size_t> triangle_count = 0;
    threads_.for_each(parts_.size(), [&](std::size_t k) {
      const TexturedPart& part = parts_[k];
      threads_.for_each_chunk(part.vertices.size(), page_mesh_chunk_size, [&](std::size_t begin, std::size_t end) {
        for (std::size_t i = begin; i < end; ++i)
          cells_[first_indices_[k] + i] = find_cell(part.vertices[i].position, cell_side);
      });
      threads_.for_each_chunk(part.triangles.size(), page_mesh_chunk_size, [&](std::size_t begin, std::size_t end) {
        triangle_count +=
            std::ranges::count_if(std::span(part.triangles).subspan(begin, end - begin),
                                  [&](const Triangle& triangle) { return spans_three_cells(k, triangle); });
      });
    });
    return triangle_count;
  }

  void sort_by_cell() {
    entries_.resize(cells_.size());
    threads_.for_each(parts_.size(), [&](std::size_t k) {
      threads_.for_each_chunk(parts_[k].vertices.size(), page_mesh_chunk_size, [&](std::size_t begin, std::size_t end) {
        for (std::size_t i = first_indices_[k] + begin; i < first_indices_[k] + end; ++i)
          entries_[i] = {cells_[i], static_cast<int>(i), static_cast<int>(k)};
      });
    });
    tbb::parallel_sort(entries_, [](const Entry& a, const Entry& b) {
      return std::tie(a.cell, a.vertex_index) < std::tie(b.cell, b.vertex_index);
    });
  }

  /// Leaves a vertex for each cell and chart. It follows find_charts() and sort_by_cell().
  void merge_vertices() {
    // A chunk has the cells that start in it. The boundaries are found first, since merging reorders the entries.
    std::vector<std::size_t> boundaries = {0};
    while (boundaries.back() < entries_.size())
      boundaries.push_back(
          find_cell_end(min(boundaries.back() + page_mesh_chunk_size, entries_.size()) - 1, entries_.size()));
    threads_.for_each(boundaries.size() - 1, [&](std::size_t chunk) {
      for (std::size_t begin = boundaries[chunk], end = 0; begin < boundaries[chunk + 1]; begin = end) {
        end = find_cell_end(begin, boundaries[chunk + 1]);
        merge_cell(std::span(entries_).subspan(begin, end - begin));
      }
    });
    threads_.for_each(parts_.size(), [&](std::size_t k) { compact_part(k); });
  }

 private:
  struct Entry {
    std::uint64_t cell;
    int vertex_index, part_index;
  };

  static std::uint64_t find_cell(Vec3f position, float cell_side) {
    // The contraction maps all of space into a sphere of radius 2.
    const float radius = max(norm(position), 1.f);
    const Vec3f cell = (2 - 1 / radius) / (radius * cell_side) * position;
    const auto to_field = [](float x) { return static_cast<std::uint64_t>(clamp(x + 0x1p15f, 0.f, 0xffff.p0f)); };
    return to_field(cell.x) << 32 | to_field(cell.y) << 16 | to_field(cell.z);
  }

  [[nodiscard]] bool spans_three_cells(std::size_t part_index, const Triangle& triangle) const {
    const std::uint64_t* const cells = cells_.data() + first_indices_[part_index];
    const std::uint64_t a = cells[triangle[0]], b = cells[triangle[1]], c = cells[triangle[2]];
    return a != b && b != c && c != a;
  }

  [[nodiscard]] std::size_t find_cell_end(std::size_t index, std::size_t limit) const {
    std::size_t end = index + 1;
    while (end < limit && entries_[end].cell == entries_[index].cell) ++end;
    return end;
  }

  [[nodiscard]] Vec3f& get_position(const Entry& entry) {
    return parts_[entry.part_index].vertices[entry.vertex_index - first_indices_[entry.part_index]].position;
  }

  /// In each chart, the vertex nearest to the cell's centroid moves there and represents the others.
  void merge_cell(std::span<Entry> entries) {
    Vec3f centroid{0, 0, 0};
    for (const Entry& entry : entries)
      centroid = centroid + 1 / static_cast<float>(entries.size()) * get_position(entry);
    std::ranges::sort(entries, {}, [&](const Entry& entry) {
      const Vec3f offset = get_position(entry) - centroid;
      return std::tuple(chart_indices_[entry.vertex_index], min(dot(offset, offset), INFINITY), entry.vertex_index);
    });
    for (int representative = entries[0].vertex_index; const Entry& entry : entries) {
      if (chart_indices_[entry.vertex_index] != chart_indices_[representative]) representative = entry.vertex_index;
      representatives_[entry.vertex_index] = representative;
      get_position(entry) = centroid;
    }
  }

  void compact_part(std::size_t part_index) {
    TexturedPart& part = parts_[part_index];
    const std::size_t first_index = first_indices_[part_index];
    std::erase_if(part.triangles, [&](const Triangle& triangle) { return !spans_three_cells(part_index, triangle); });
    // One more than the new index of each vertex, or zero.
    Array<std::int32_t> new_numbers(part.vertices.size());
    Array<TexturedVertex> vertices;
    vertices.reserve(part.vertices.size());
    for (Triangle& triangle : part.triangles) {
      for (std::int32_t& index : triangle) {
        const std::size_t representative = representatives_[first_index + index] - first_index;
        if (new_numbers[representative] == 0) {
          vertices.push_back(part.vertices[representative]);
          new_numbers[representative] = static_cast<std::int32_t>(vertices.size());
        }
        index = new_numbers[representative] - 1;
      }
    }
    part.vertices = std::move(vertices);
  }

  const Threads& threads_;
  std::vector<TexturedPart>& parts_;
  std::vector<std::size_t> first_indices_ = {0};
  Array<std::uint64_t> cells_;
  Array<int> chart_indices_, representatives_;
  Array<Entry> entries_;
};

}  // namespace

bool cluster_vertices(const Threads& threads, TexturedMesh& mesh, std::size_t max_triangle_count) {
  std::size_t triangle_count = 0;
  for (const TexturedPart& part : mesh.parts) triangle_count += part.triangles.size();
  if (triangle_count <= max_triangle_count) return false;
  VertexClustering clustering(threads, mesh);
  const auto find_cells = [&] {
    // A unit disk has about this many triangles at the initial side.
    const auto max_count = static_cast<float>(max_triangle_count);
    for (float cell_side = sqrt(4 / max_count); triangle_count > max_triangle_count;
         cell_side *= 1.1f * sqrt(static_cast<float>(triangle_count) / max_count))
      triangle_count = clustering.assign_cells(cell_side);
    clustering.sort_by_cell();
  };
  run_concurrently(threads, find_cells, [&] { clustering.find_charts(); });
  clustering.merge_vertices();
  return true;
}

bool reduce_atlases(const Threads& threads, TexturedMesh& mesh, std::size_t max_texel_count) {
  std::size_t texel_count = 0;
  for (const TexturedPart& part : mesh.parts) texel_count += decode_jpeg(part.jpeg, false).pixels();
  int factor = 1;
  for (; factor < io::max_jpeg_reduction && texel_count > max_texel_count; factor *= 2) texel_count /= 4;
  if (factor == 1) return false;
  threads.for_each(mesh.parts.size(),
                   [&](std::size_t i) { mesh.parts[i].jpeg = io::reduce_jpeg(mesh.parts[i].jpeg, factor, &threads); });
  return true;
}

}  // namespace rayknit::pipeline
