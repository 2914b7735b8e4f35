#include "rayknit/mesh/simplify.h"

#include <fmt/format.h>

#include "rayknit/mesh/simplify/chunks.h"
#include "rayknit/mesh/simplify/edge_collapser.h"

namespace rayknit::meshing {
namespace {

QuadricMesh simplify_on_gpu(const Context& context, const CollapseInput& input, const SimplifyOptions& options,
                            const RankExchange& exchange) {
  if (input.triangles.size() <= get_simplification_chunk_size(context))
    return EdgeCollapser(context, input).simplify(options);
  const QuadricMesh mesh = simplify_chunks(context, input, options, 0, exchange);
  if (mesh.triangles.size() > get_simplification_chunk_size(context) && !options.max_triangle_count)
    return simplify_chunks(context, CollapseInput::from(mesh), options, 1, exchange);
  return EdgeCollapser(context, CollapseInput::from(mesh)).simplify(options);
}

QuadricMesh simplify_on_cpu(const Context& context, const CollapseInput& input, const SimplifyOptions& options,
                            const RankExchange& exchange) {
  QuadricMesh mesh = simplify_chunks(context, input, options, 0, exchange);
  // A pass simplifies the borders of the previous one's chunks. If those were most of the mesh, so are its own.
  std::size_t previous_count = input.triangles.size();
  for (int pass_index = 1; previous_count > get_simplification_chunk_size(context); ++pass_index) {
    if (mesh.triangles.empty() || (pass_index > 1 && mesh.triangles.size() > previous_count / 2)) break;
    previous_count = mesh.triangles.size();
    mesh = simplify_chunks(context, CollapseInput::from(mesh), options, pass_index, exchange);
  }
  // Only rounds compare the costs of the whole mesh.
  if (mesh.triangles.size() <= options.max_triangle_count.value_or(SIZE_MAX)) return mesh;
  return EdgeCollapser(context, CollapseInput::from(mesh)).simplify(options);
}

}  // namespace

Mesh simplify_mesh(const Context& context, const Mesh& mesh, std::span<const float> tolerances,
                   const SimplifyOptions& options, const RankExchange& exchange) {
  if (tolerances.size() != mesh.vertices.size())
    throw InputError(
        fmt::format("tolerances has {} elements for {} vertices", tolerances.size(), mesh.vertices.size()));
  Mesh result{.origin = mesh.origin,
              .resolution = mesh.resolution,
              .vertices = {},
              .triangles = {},
              .coordinate_system = mesh.coordinate_system};
  if (mesh.triangles.empty()) return result;
  const CollapseInput input{.plain_vertices = mesh.vertices, .tolerances = tolerances, .triangles = mesh.triangles};
  QuadricMesh simplified = (context.on_gpu() ? simplify_on_gpu : simplify_on_cpu)(context, input, options, exchange);
  result.vertices = Array<MeshVertex>(simplified.vertices.size());
  context.threads().for_each_chunk(result.vertices.size(), 8192, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) result.vertices[i] = simplified.vertices[i].vertex;
  });
  result.triangles = std::move(simplified.triangles);
  return result;
}

std::size_t estimate_simplification_bytes(const Context& context, std::size_t triangle_count,
                                          const SimplifyOptions& options) {
  // Without a limit, a tolerance of about a pixel leaves a quarter of a mesh from marching cubes.
  const std::size_t kept_count =
      options.max_triangle_count
          ? min(chunk_allowance * min(*options.max_triangle_count, triangle_count), triangle_count)
          : triangle_count / 4;
  // A closed surface has half as many vertices as triangles, and boundaries add some.
  const auto estimate_round_bytes = [](std::size_t count) {
    return EdgeCollapser::estimate_bytes(count * 3 / 5, count);
  };
  // The Morton order takes this much. The kept triangles exist as a pass's input, its chunks and its result.
  constexpr std::size_t sorting_bytes = 16, kept_bytes = 3 * (sizeof(Triangle) + sizeof(QuadricVertex) * 3 / 5);
  const std::size_t concurrent_count =
      get_simplification_chunk_size(context) * (context.on_gpu() ? 1 : context.threads().count());
  return max(max(triangle_count * sorting_bytes, kept_count * kept_bytes) +
                 estimate_round_bytes(min(triangle_count, concurrent_count)),
             options.max_triangle_count ? estimate_round_bytes(kept_count) : 0);
}

}  // namespace rayknit::meshing
