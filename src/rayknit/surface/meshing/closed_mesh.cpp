#include "rayknit/surface/meshing/closed_mesh.h"

#include <fmt/format.h>

#include "rayknit/core/error.h"
#include "rayknit/core/timer.h"
#include "rayknit/surface/refinement/classify_probes.h"
#include "rayknit/surface/tsdf/blocks.h"

namespace rayknit::surface {
namespace {

constexpr std::size_t min_component_triangle_count = 200;

void transform_vertices(const Threads& threads, Mesh& mesh, auto transform) {
  threads.for_each_chunk(mesh.vertices.size(), 1 << 14, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) mesh.vertices[i].position = transform(mesh.vertices[i].position);
  });
}

}  // namespace

ClosedMesh::ClosedMesh(const Context& context, MeshTiles tiles, SurfaceViews& views, const MeshingOptions& options)
    : threads_(&context.threads()), tiles_(std::move(tiles)) {
  const Timer timer;
  const bool has_large_component = tiles_.remove_small_components(min_component_triangle_count);
  // Fragments would become loose parts of a print.
  if (options.is_watertight && tiles_.get_triangle_count() / 100 > min_component_triangle_count)
    tiles_.remove_small_components(tiles_.get_triangle_count() / 100);
  if (tiles_.get_triangle_count() == 0 && !options.crop_box) {
    throw InputError(fmt::format(
        "the mesh is empty: the depth maps cover no complete voxel of size {:g}; set a smaller `voxel_size`",
        tiles_.get_volume_options().voxel_size));
  }
  meshing::StripSplitter& splitter = splitter_.emplace(*threads_, tiles_.get_vertex_count());
  if (tiles_.get_triangle_count() > 0) {
    meshing::BorderStrip strip = splitter.extract_strip(
        [&](const meshing::TileVisitor& visit) { tiles_.for_each_tile(visit); }, options.crop_box);
    close_strip(context, views, options, has_large_component ? min_component_triangle_count : 1, strip);
    last_tile_ = splitter.convert_to_last_tile(strip);
    summary_.vertex_count = splitter.get_remaining_vertex_count() + last_tile_.vertices.size();
  }
  summary_.triangle_count =
      tiles_.get_triangle_count() - splitter.get_extracted_triangle_count() + last_tile_.triangles.size();
  summary_.cropped_triangle_count = splitter.get_cropped_triangle_count();
  summary_.closing_seconds = timer.get_elapsed_seconds();
  if (summary_.triangle_count == 0)
    throw InputError("the mesh is empty: no surface lies inside `crop`, whose coordinates are in the model's frame");
}

void ClosedMesh::close_strip(const Context& context, SurfaceViews& views, const MeshingOptions& options,
                             std::size_t min_triangle_count, meshing::BorderStrip& strip) {
  const VolumeOptions& volume = tiles_.get_volume_options();
  const auto voxel_size = static_cast<float>(volume.voxel_size);
  // In the coordinates of the voxel grid, the edges have about unit length everywhere.
  const Contraction contraction{static_cast<float>(volume.contraction_radius / volume.voxel_size)};
  transform_vertices(*threads_, strip.mesh, [&](Vec3f p) { return contraction.contract_point(1 / voxel_size * p); });
  const meshing::ProbeClassifier classify = [&](std::span<const meshing::SurfaceProbe> probes) {
    return classify_probes(context, volume, views, probes);
  };
  meshing::smooth_borders(*threads_, strip, min_triangle_count);
  const std::size_t open_triangle_count = strip.mesh.triangles.size();
  meshing::bridge_slits(*threads_, strip, classify);
  meshing::fill_holes(*threads_, strip, classify, options.max_unobserved_width);
  transform_vertices(*threads_, strip.mesh, [&](Vec3f p) { return contraction.expand_point(p); });
  if (options.is_watertight) meshing::close_all_loops(*threads_, strip, sample_vertices(options.crop_box));
  transform_vertices(*threads_, strip.mesh, [&](Vec3f p) { return voxel_size * p; });
  summary_.filled_triangle_count = strip.mesh.triangles.size() - open_triangle_count;
  for (const meshing::BorderLoop& loop : strip.loops) summary_.boundary_edge_count += loop.size();
}

/// Returns a sample of the vertices inside `crop_box`, in units of the voxel size.
std::vector<Vec3f> ClosedMesh::sample_vertices(const std::optional<meshing::OrientedBox>& crop_box) const {
  constexpr std::size_t sample_count = 50'000;
  const std::size_t stride = tiles_.get_vertex_count() / sample_count + 1;
  std::vector<Vec3f> points;
  std::size_t index = 0;
  tiles_.for_each_tile([&](const Mesh& tile) {
    for (; index < tile.vertices.size(); index += stride) {
      const Vec3f position = tile.vertices[index].position;
      if (!crop_box || crop_box->contains(tile.origin + cast<double>(position)))
        points.push_back(static_cast<float>(1 / tile.resolution) * position);
    }
    index -= tile.vertices.size();
  });
  return points;
}

void ClosedMesh::for_each_tile(const meshing::TileVisitor& visit_tile) const {
  std::size_t first_vertex = 0;
  tiles_.for_each_tile([&](const Mesh& tile) {
    Mesh remainder{tile.origin, tile.resolution, {}, {}};
    splitter_->append_remainder(tile, first_vertex, remainder);
    visit_tile(remainder);
    first_vertex += tile.vertices.size();
  });
  visit_tile(last_tile_);
}

Mesh ClosedMesh::assemble() const {
  Mesh mesh{last_tile_.origin, last_tile_.resolution, {}, {}};
  mesh.vertices.reserve(summary_.vertex_count);
  mesh.triangles.reserve(summary_.triangle_count);
  std::size_t first_vertex = 0;
  tiles_.for_each_tile([&](const Mesh& tile) {
    splitter_->append_remainder(tile, first_vertex, mesh);
    first_vertex += tile.vertices.size();
  });
  const auto offset = static_cast<std::int32_t>(mesh.vertices.size());
  const std::size_t first_triangle = mesh.triangles.size();
  mesh.vertices.append_range(last_tile_.vertices);
  mesh.triangles.resize(summary_.triangle_count);
  threads_->for_each_chunk(last_tile_.triangles.size(), 1 << 15, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) {
      const auto [a, b, c] = last_tile_.triangles[i];
      mesh.triangles[first_triangle + i] = {a + offset, b + offset, c + offset};
    }
  });
  return mesh;
}

}  // namespace rayknit::surface
