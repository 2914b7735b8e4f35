#include "rayknit/scene/welding.h"

#include <algorithm>
#include <bit>

namespace rayknit {
namespace {

std::uint64_t hash_position(Vec3f position) {
  std::uint64_t hash = 0;
  // Adding zero turns -0 into +0.
  for (const float value : {position.x, position.y, position.z})
    hash = (std::rotl(hash, 32) ^ std::bit_cast<std::uint32_t>(value + 0.f)) * 0x9e3779b97f4a7c15;
  return hash;
}

void remap_vertex_indices(Array<Triangle>& triangles, const std::vector<std::int32_t>& new_indices) {
  for (Triangle& triangle : triangles) {
    for (std::int32_t& index : triangle) index = new_indices[index];
  }
}

void remove_unused_vertices(Mesh& mesh) {
  std::vector<std::int32_t> new_indices(mesh.vertices.size(), -1);
  for (const auto [a, b, c] : mesh.triangles) new_indices[a] = new_indices[b] = new_indices[c] = 0;
  std::int32_t used_count = 0;
  for (std::size_t i = 0; i < new_indices.size(); ++i) {
    if (new_indices[i] == 0) mesh.vertices[new_indices[i] = used_count++] = mesh.vertices[i];
  }
  if (used_count == std::ssize(mesh.vertices)) return;
  mesh.vertices.resize(used_count);
  remap_vertex_indices(mesh.triangles, new_indices);
}

}  // namespace

std::vector<std::int32_t> remove_duplicate_positions(std::vector<Vec3f>& positions) {
  // The table has linear probing, and is at most half full.
  const int table_bits = std::bit_width(positions.size()) + 1;
  std::vector<std::int32_t> table(std::size_t{1} << table_bits, -1), indices(positions.size());
  std::int32_t unique_count = 0;
  for (std::size_t i = 0; i < positions.size(); ++i) {
    const Vec3f position = positions[i];
    const auto is_equal = [&](Vec3f other) {
      return other.x == position.x && other.y == position.y && other.z == position.z;
    };
    std::size_t slot = hash_position(position) >> (64 - table_bits);
    while (table[slot] >= 0 && !is_equal(positions[table[slot]])) slot = (slot + 1) & (table.size() - 1);
    if (table[slot] < 0) positions[table[slot] = unique_count++] = position;
    indices[i] = table[slot];
  }
  positions.resize(unique_count);
  return indices;
}

void weld_boundaries(Mesh& mesh) {
  // The edges that leave an interior vertex lead to the same vertices as those that enter it, so their hashes cancel.
  std::vector<std::uint64_t> balances(mesh.vertices.size());
  for (const Triangle& triangle : mesh.triangles) {
    const auto hash_corner = [&](int i) { return square(triangle[i] + std::uint64_t{0x9e3779b9}); };
    for (int i = 0; i < 3; ++i) balances[triangle[i]] += hash_corner((i + 1) % 3) - hash_corner((i + 2) % 3);
  }
  std::vector<std::int32_t> indices(mesh.vertices.size()), boundary_indices, representatives;
  std::vector<Vec3f> positions;
  for (std::int32_t i = 0; i < std::ssize(indices); ++i) {
    indices[i] = i;
    if (balances[i] == 0) continue;
    boundary_indices.push_back(i);
    positions.push_back(mesh.vertices[i].position);
  }
  for (std::size_t i = 0; const std::int32_t position_index : remove_duplicate_positions(positions)) {
    if (position_index == std::ssize(representatives)) representatives.push_back(boundary_indices[i]);
    indices[boundary_indices[i++]] = representatives[position_index];
  }
  if (representatives.size() < boundary_indices.size()) remap_vertex_indices(mesh.triangles, indices);
  std::erase_if(mesh.triangles, [](const Triangle& t) { return t[0] == t[1] || t[1] == t[2] || t[2] == t[0]; });
  remove_unused_vertices(mesh);
}

Mesh merge_parts(const TexturedMesh& mesh) {
  Mesh merged;
  merged.origin = mesh.origin;
  merged.coordinate_system = mesh.coordinate_system;
  for (const TexturedPart& part : mesh.parts) {
    const auto offset = static_cast<std::int32_t>(merged.vertices.size());
    for (const TexturedVertex& vertex : part.vertices)
      merged.vertices.push_back({vertex.position, rgba(128, 128, 128)});
    for (const auto [a, b, c] : part.triangles) merged.triangles.push_back({a + offset, b + offset, c + offset});
  }
  return merged;
}

}  // namespace rayknit
