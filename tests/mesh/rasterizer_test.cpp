#include "rayknit/mesh/raster/rasterizer.h"

#include <cmath>
#include <random>

#include "rayknit/compute/launch.h"
#include "rayknit/mesh/raster/projection.h"
#include "support/devices.h"

namespace rayknit::meshing {
namespace {

class Rasterizer : public DeviceTest {};

/// The width fills no whole pack.
constexpr Pinhole raster_camera{75, 41, 50, 52, 36.2, 21.4};

/// Returns random triangles of all sizes around the origin, so that some extend behind a camera there.
Mesh make_random_triangles(Vec3d origin) {
  std::mt19937 generator(1);
  std::uniform_real_distribution<float> uniform(-1, 1);
  const auto draw_vector = [&] { return Vec3f{uniform(generator), uniform(generator), uniform(generator)}; };
  Mesh mesh{.origin = origin, .vertices = {}, .triangles = {}};
  for (int i = 0; i < 101; ++i) {
    const Vec3f center = 3.f * draw_vector();
    for (int corner = 0; corner < 3; ++corner)
      mesh.vertices.push_back({center + (i % 10 == 0 ? 3.f : 0.4f) * draw_vector(), 0});
    mesh.triangles.push_back({3 * i, 3 * i + 1, 3 * i + 2});
  }
  return mesh;
}

/// Returns the depth and the index of the first triangle on a pixel's ray, by Cramer's rule in double precision.
std::pair<double, int> cast_reference_ray(const std::vector<Mat3d>& triangles, Vec2d pixel, FaceCulling culling) {
  std::pair<double, int> hit{0, no_triangle};
  for (int i = 0; std::cmp_less(i, triangles.size()); ++i) {
    const Mat3d& corners = triangles[i];
    const Vec3d weights = inverse(corners) * raster_camera.ray(pixel);
    if (std::min({weights.x, weights.y, weights.z}) < 0) continue;
    if (culling == FaceCulling::back && dot(cross(corners.y - corners.x, corners.z - corners.x), corners.x) > 0)
      continue;
    const double depth = 1 / (weights.x + weights.y + weights.z);
    if (hit.second == no_triangle || depth < hit.first) hit = {depth, i};
  }
  return hit;
}

TEST_P(Rasterizer, AgreesWithRayCastingFarFromTheOrigin) {
  const Vec3d origin{4e6, -3e5, 100};
  const Mesh mesh = make_random_triangles(origin);
  const DeviceMesh device_mesh(get_context(), mesh);
  const Pose pose = Pose::look_at(origin + Vec3d{0.1, 0.2, -0.3}, origin + Vec3d{1, 0.5, 2}, {0, 1, 0});
  std::vector<Mat3d> triangles;
  const auto get_corner = [&](int index) { return pose * (origin + cast<double>(mesh.vertices[index].position)); };
  for (const auto [a, b, c] : mesh.triangles) triangles.push_back({get_corner(a), get_corner(b), get_corner(c)});
  for (const FaceCulling culling : {FaceCulling::none, FaceCulling::back}) {
    const MeshRaster raster =
        rasterize_mesh_to_host(get_context(), device_mesh.get_view(), raster_camera, pose, culling);
    int mismatch_count = 0, covered_count = 0;
    for (int y = 0; y < raster_camera.height; ++y) {
      for (int x = 0; x < raster_camera.width; ++x) {
        const auto [depth, index] = cast_reference_ray(triangles, {x + 0.5, y + 0.5}, culling);
        covered_count += index != no_triangle ? 1 : 0;
        if (index != raster.triangle_indices.at(x, y)) {
          ++mismatch_count;
          continue;
        }
        // Triangles seen edge-on lose about three of float's seven digits.
        ASSERT_NEAR(raster.depths.at(x, y), depth, 1e-4 * depth);
      }
    }
    EXPECT_GT(covered_count, 300);
    // A pixel center may lie within rounding of an edge.
    EXPECT_LE(mismatch_count, 2);
  }
}

TEST_P(Rasterizer, LeavesNoGapWhereEdgesPassThroughPixelCenters) {
  constexpr int side = 31;
  Mesh mesh;
  for (int i = 0; i < side * side; ++i) {
    const Vec3d ray = raster_camera.ray({3 * (i % side) - 2.5, 3 * (i / side) - 2.5});  // NOLINT(*-integer-division)
    mesh.vertices.push_back({cast<float>((2 + 0.01 * (i % 7)) * ray), 0});
    if (i % side == side - 1 || i / side == side - 1) continue;
    mesh.triangles.insert(mesh.triangles.end(), {{i, i + side, i + 1}, {i + 1, i + side, i + side + 1}});
  }
  const DeviceMesh device_mesh(get_context(), mesh);
  const MeshRaster raster =
      rasterize_mesh_to_host(get_context(), device_mesh.get_view(), raster_camera, {}, FaceCulling::back);
  EXPECT_EQ(std::ranges::count(raster.triangle_indices.values, no_triangle), 0);

  const Context single_thread = make_context({.threads = 1});
  const DeviceMesh copy(single_thread, mesh);
  EXPECT_EQ(rasterize_mesh_to_host(single_thread, copy.get_view(), raster_camera, {}).triangle_indices,
            raster.triangle_indices);
}

TEST_P(Rasterizer, TheGpuScheduleSelectsTheSameTriangles) {
  const Context& context = get_context();
  const DeviceMesh mesh(context, make_random_triangles({0, 0, 0}));
  const int triangle_count = mesh.get_view().triangle_count;
  constexpr int pitch = 5 * max_lane_count;
  const Buffer<std::uint64_t> fragments(context, std::size_t{pitch} * raster_camera.height);
  const Buffer<std::int32_t> large_triangles(context, triangle_count + 1), indices(context, raster_camera.pixels());
  const RasterPass pass{mesh.vertices.data(),
                        mesh.triangles.data(),
                        triangle_count,
                        make_mesh_projection(raster_camera, {}, mesh.origin),
                        false,
                        fragments.data(),
                        pitch};
  launch(context, {triangle_count}, DrawSmallTriangles{pass, large_triangles.data()});
  launch_thread_blocks(context, 4, 0, DrawLargeTriangles{pass, large_triangles.data()});
  launch(context, {raster_camera.width, raster_camera.height}, ResolveFragments{pass, nullptr, indices.data()});
  EXPECT_GT(large_triangles.download_first(1)[0], 0);
  EXPECT_EQ(indices.download_first(raster_camera.pixels()),
            rasterize_mesh_to_host(context, mesh.get_view(), raster_camera, {}).triangle_indices.values);
}

TEST_P(Rasterizer, AnEmptyMeshCoversNoPixel) {
  const MeshRaster raster = rasterize_mesh_to_host(get_context(), {}, raster_camera, {});
  EXPECT_EQ(raster.depths, Image<float>(raster_camera.width, raster_camera.height));
  EXPECT_EQ(std::ranges::count(raster.triangle_indices.values, no_triangle), raster_camera.pixels());
}

RUN_ON(Rasterizer, get_all_devices());

}  // namespace
}  // namespace rayknit::meshing
