#include "rayknit/surface/meshing/marching_cubes.h"

#include <algorithm>

#include "rayknit/compute/launch.h"
#include "rayknit/surface/meshing/kernel_args.h"

namespace rayknit::surface {
namespace {

/// Removes the vertices and triangles that lie in the slab's halo.
SlabTile remove_halo(Mesh mesh, const MarchCubes& kernel, Backend& backend) {
  if (kernel.slab.is_unbounded()) return {{std::move(mesh)}};
  std::vector<KeyPair> order(kernel.block_count);
  backend.download(order.data(), kernel.order, order.size() * sizeof(KeyPair));
  const auto get_layer_start = [&](const int* starts, int layer) {
    int start = 0;
    backend.download(&start, starts + (std::ranges::lower_bound(order, layer, {}, &KeyPair::major) - order.begin()),
                     sizeof start);
    return start;
  };
  const int first = kernel.slab.first, end = kernel.slab.end;
  const auto crop_to_slab = [&](auto& values, const int* starts) {
    values.resize(get_layer_start(starts, end));
    values.erase(values.begin(), values.begin() + get_layer_start(starts, first));
  };
  crop_to_slab(mesh.vertices, kernel.vertex_starts);
  crop_to_slab(mesh.triangles, kernel.triangle_starts);
  const int first_vertex = get_layer_start(kernel.vertex_starts, first);
  for (Triangle& triangle : mesh.triangles) {
    for (std::int32_t& vertex : triangle) vertex -= first_vertex;
  }
  const auto count_layer_vertices = [&](int layer) -> std::size_t {
    return get_layer_start(kernel.vertex_starts, layer + 1) - get_layer_start(kernel.vertex_starts, layer);
  };
  return {{.mesh = std::move(mesh),
           .head_vertex_count = count_layer_vertices(first),
           .tail_vertex_count = count_layer_vertices(end)},
          count_layer_vertices(end - 1)};
}

}  // namespace

Mesh extract_mesh(const Volume& volume, float min_weight) { return extract_mesh_tile(volume, min_weight).mesh; }

SlabTile extract_mesh_tile(const Volume& volume, float min_weight) {
  using Phase = MarchCubes::Phase;
  const Context& context = volume.context();
  Backend& backend = context.backend();
  Scratch scratch(context.get_arena());
  const std::size_t block_count = volume.block_count();
  MarchCubes kernel{.blocks = volume.get_blocks(),
                    .block_count = volume.block_count(),
                    .min_weight = max(static_cast<int>(min_weight * weight_unit), 1),
                    .cases = scratch.upload(cube_cases),
                    .order = scratch.allocate<KeyPair>(block_count),
                    .sorted_indices = scratch.allocate<int>(block_count),
                    .cube_case_indices = scratch.allocate<std::uint8_t>(voxels_per_block * block_count),
                    .edge_masks = scratch.allocate_zeroed<unsigned>(MarchCubes::edge_word_count * block_count),
                    .edge_offsets = scratch.allocate<std::uint16_t>(MarchCubes::edge_word_count * block_count),
                    .vertex_starts = scratch.allocate_zeroed<int>(block_count + 1),
                    .triangle_starts = scratch.allocate_zeroed<int>(block_count + 1),
                    .vertices = nullptr,
                    .triangles = nullptr,
                    .phase = {},
                    .slab = volume.options().slab};
  const auto run_phase = [&](Phase phase, std::int64_t thread_block_count) {
    kernel.phase = phase;
    launch_thread_blocks(context, thread_block_count, MarchCubes::scratch_bytes, kernel);
  };
  run_phase(Phase::write_sort_keys, compute_thread_block_count<MarchCubes>(kernel.block_count));
  backend.sort(kernel.order, kernel.block_count);
  run_phase(Phase::classify_cubes, kernel.block_count);
  run_phase(Phase::count_vertices, compute_thread_block_count<MarchCubes>(kernel.block_count));
  run_phase(Phase::prefix_sum, 2);
  int vertex_count = 0;
  int triangle_count = 0;
  backend.download(&vertex_count, kernel.vertex_starts + block_count, sizeof vertex_count);
  backend.download(&triangle_count, kernel.triangle_starts + block_count, sizeof triangle_count);

  const auto write_mesh = [&](MeshVertex* vertices, Triangle* triangles) {
    kernel.vertices = vertices;
    kernel.triangles = reinterpret_cast<std::int32_t*>(triangles);
    run_phase(Phase::write_mesh, kernel.block_count);
  };
  // A GPU writes to scratch memory while the host allocates the result. The CPU writes directly to the result.
  if (context.on_gpu())
    write_mesh(scratch.allocate<MeshVertex>(vertex_count), scratch.allocate<Triangle>(triangle_count));
  Mesh mesh{.origin = volume.options().origin,
            .resolution = volume.options().voxel_size,
            .vertices = Array<MeshVertex>(vertex_count),
            .triangles = Array<Triangle>(triangle_count)};
  if (context.on_gpu()) {
    backend.download(mesh.vertices.data(), kernel.vertices, vertex_count * sizeof(MeshVertex));
    backend.download(mesh.triangles.data(), kernel.triangles, triangle_count * sizeof(Triangle));
  } else {
    write_mesh(mesh.vertices.data(), mesh.triangles.data());
  }
  return remove_halo(std::move(mesh), kernel, backend);
}

}  // namespace rayknit::surface
