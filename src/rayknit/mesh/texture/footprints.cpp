#include "rayknit/mesh/texture/footprints.h"

#include <algorithm>
#include <limits>

#include "rayknit/mesh/simplify/morton_order.h"
#include "rayknit/mesh/texture/frustum.h"

namespace rayknit::texturing {
namespace {

struct FootprintCamera {
  Frustum frustum;
  float pixel_size;
};

constexpr std::size_t footprint_block_size = 256;

/// Stores the footprints of up to footprint_block_size vertices. The compiler vectorizes the loop over them.
void store_block_footprints(std::span<const MeshVertex> vertices, std::span<const FootprintCamera* const> cameras,
                            float* footprints) {
  std::array<float, footprint_block_size> x{}, y{}, z{}, squared_footprints{};
  for (std::size_t i = 0; const auto& [position, color] : vertices) {
    x.at(i) = position.x;
    y.at(i) = position.y;
    z.at(i) = position.z;
    squared_footprints.at(i++) = INFINITY;
  }
  const std::size_t count = min(vertices.size(), footprint_block_size);
  for (const FootprintCamera* camera : cameras) {
    const Frustum frustum = camera->frustum;
    const float inside_scale = square(camera->pixel_size), outside_scale = square(out_of_view_factor) * inside_scale;
    for (std::size_t i = 0; i < count; ++i) {
      const Vec3f position{x.at(i), y.at(i), z.at(i)}, offset = position - frustum.apex;
      const float scale = frustum.is_within(position, 0) ? inside_scale : outside_scale;
      squared_footprints.at(i) = min(scale * dot(offset, offset), squared_footprints.at(i));
    }
  }
  for (std::size_t i = 0; i < count; ++i)
    footprints[i] = sqrt(max(squared_footprints.at(i), std::numeric_limits<float>::min()));
}

/// Stores the footprints of vertices in Morton order. Those are close to each other, so each level of the recursion
/// discards the cameras that are nowhere the finest, and the cost hardly depends on the number of cameras.
void store_footprints(std::span<const MeshVertex> vertices, std::vector<const FootprintCamera*> cameras,
                      float* footprints) {
  constexpr std::size_t max_direct_camera_count = 4;
  const BoundingSphere sphere = compute_bounding_sphere(vertices);
  // A negative `margin` gives an upper bound for the sphere, and a positive one a lower bound.
  const auto compute_bound = [](const FootprintCamera* camera, Vec3f position, float margin) {
    return camera->pixel_size * (norm(position - camera->frustum.apex) - margin) *
           (camera->frustum.is_within(position, margin) ? 1 : out_of_view_factor);
  };
  float upper_bound = INFINITY;
  for (const FootprintCamera* camera : cameras)
    upper_bound = min(compute_bound(camera, sphere.center, -sphere.radius), upper_bound);
  std::erase_if(cameras,
                [&](auto* camera) { return compute_bound(camera, sphere.center, sphere.radius) > upper_bound; });
  if (cameras.size() > max_direct_camera_count && vertices.size() > footprint_block_size) {
    const std::size_t half_count = vertices.size() / 2;
    store_footprints(vertices.first(half_count), cameras, footprints);
    store_footprints(vertices.subspan(half_count), std::move(cameras), footprints + half_count);
    return;
  }
  for (std::size_t i = 0; i < vertices.size(); i += footprint_block_size)
    store_block_footprints(vertices.subspan(i, min(footprint_block_size, vertices.size() - i)), cameras,
                           footprints + i);
}

}  // namespace

Array<float> compute_pixel_footprints(const Threads& threads, const Mesh& mesh, std::span<const TextureView> views) {
  std::vector<FootprintCamera> cameras;
  std::vector<const FootprintCamera*> pointers;
  cameras.reserve(views.size());
  for (const TextureView& view : views) {
    const auto pixel_size = static_cast<float>(1 / sqrt(abs(view.depth_camera.fx * view.depth_camera.fy)));
    pointers.push_back(&cameras.emplace_back(Frustum(view, mesh.origin), pixel_size));
  }
  Array<float> footprints(mesh.vertices.size());
  const Array<std::int32_t> order = meshing::compute_morton_order(
      threads, footprints.size(), [&](std::size_t i) { return mesh.vertices[i].position; });
  // Each chunk tests every camera, so the number of chunks is bounded.
  const std::size_t chunk_size = max<std::size_t>(footprints.size() / 256, 4096);
  threads.for_each_chunk(footprints.size(), chunk_size, [&](std::size_t begin, std::size_t end) {
    std::vector<MeshVertex> vertices(end - begin);
    std::vector<float> values(end - begin);
    for (std::size_t i = begin; i < end; ++i) vertices[i - begin].position = mesh.vertices[order[i]].position;
    store_footprints(vertices, pointers, values.data());
    for (std::size_t i = begin; i < end; ++i) footprints[order[i]] = values[i - begin];
  });
  return footprints;
}

}  // namespace rayknit::texturing
