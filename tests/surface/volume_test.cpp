#include <random>
#include <set>

#include "rayknit/compute/backend.h"
#include "rayknit/mesh/vertex_normals.h"
#include "rayknit/stereo/fuse.h"
#include "rayknit/surface/meshing/marching_cubes.h"
#include "rayknit/surface/photo_mesh.h"
#include "rayknit/surface/tsdf/blocks.h"
#include "rayknit/track/depth_tracker.h"
#include "support/devices.h"
#include "support/files.h"
#include "support/mesh_topology.h"
#include "support/rooms.h"

namespace rayknit {
namespace {

using Surfaces = DeviceTest;

Pose make_yaw_pose(double angle, Vec3d position = {0, 0, 0}) {
  return {Rotation::from_vector({0, angle, 0}), position};
}

DepthTracker fuse_room(const Context& context, Vec3d translation = {0, 0, 0}) {
  DepthTracker tracker(context, small_sensor, {.voxel_size = 0.02});
  for (int i = 0; i < 12; ++i) {
    tracker.fuse(render_rgbd_frame(make_yaw_pose(0.5 * i), Room{}), make_yaw_pose(0.5 * i, translation));
  }
  return tracker;
}

TEST_P(Surfaces, MeshMatchesScenePositionOrientationAndColour) {
  // The translation has the magnitude of georeferenced coordinates.
  const Vec3d translation{4e6, -3e5, 100};
  const Mesh mesh = fuse_room(get_context(), translation).mesh();
  count_open_edges(mesh, false);
  const std::vector<Vec3f> normals = meshing::compute_vertex_normals(mesh);
  std::size_t inlier_count = 0;
  for (std::size_t i = 0; i < normals.size(); ++i) {
    const Vec3d position = mesh.origin - translation + cast<double>(mesh.vertices[i].position);
    const double red = (mesh.vertices[i].colour & 255) / 255.;
    const bool faces_inwards = Room{}.compute_distance(position + 0.02 * cast<double>(normals[i])) > 0.01;
    inlier_count += abs(Room{}.compute_distance(position)) < 0.005 && faces_inwards &&
                            abs(red - Room{}.compute_colour(position).x) < 0.05
                        ? 1
                        : 0;
  }
  EXPECT_GT(normals.size(), 40'000);
  EXPECT_GT(inlier_count, 0.97 * normals.size());
}

TEST_P(Surfaces, RenderingFromNewPoseMatchesScene) {
  const Pose pose{Rotation::from_vector({0.05, 0.2, 0.1}), {-0.1, 0.02, 0.3}};
  const Rendering view = render(fuse_room(get_context()).volume(), small_sensor.depth_camera, pose);
  const auto expected_depth = std::get<0>(render_rgbd_frame(pose, Room{}).depth);
  std::size_t hit_count = 0;
  std::size_t inlier_count = 0;
  for (std::size_t i = 0; i < expected_depth.pixels(); ++i) {
    hit_count += view.depth.values[i] > 0 ? 1 : 0;
    inlier_count += abs(view.depth.values[i] - expected_depth.values[i] / 1000.) < 0.006 ? 1 : 0;
  }
  EXPECT_GT(hit_count, 0.9 * expected_depth.pixels());
  EXPECT_GT(inlier_count, 0.97 * hit_count);
  const Vec3d normal{view.normal.at(20, 20, 0), view.normal.at(20, 20, 1), view.normal.at(20, 20, 2)};
  EXPECT_LT((pose.rotation * normal).z, -0.99);
}

/// Random distances produce every marching cubes case.
TEST_P(Surfaces, RandomFieldYieldsClosedManifold) {
  const DepthTracker tracker = fuse_room(get_context());
  const Volume& volume = tracker.volume();
  std::vector<int> words(std::size_t{surface::voxels_per_block} * volume.block_count());
  std::mt19937 random(3);
  for (std::size_t i = surface::voxels_per_block; i < std::size_t{60} * surface::voxels_per_block; ++i) {
    // The voxels on each block's faces have a positive distance, which closes the surface.
    const bool is_inner = (i + 1) % 8 > 1 && (i / 8 + 1) % 8 > 1 && (i / 64 + 1) % 8 > 1;
    words[i] = (is_inner ? static_cast<int>(random() % 5) - 3 + static_cast<int>(random() % 2) : 1) * 0x10000000 + 100;
  }
  get_context().backend().upload(volume.get_blocks().distances, words.data(), words.size() * sizeof(int));
  const Mesh mesh = surface::extract_mesh(volume, 1);
  EXPECT_GT(mesh.triangles.size(), 30'000);
  EXPECT_EQ(count_open_edges(mesh), 0);
}

TEST_P(Surfaces, MeshIsIdenticalForAnyThreadCountAndAfterClear) {
  const Context multi_threaded = make_context({.threads = 3});
  const Mesh first = fuse_room(make_context({.threads = 1})).mesh();
  DepthTracker tracker = fuse_room(multi_threaded, {1, 2, 3});
  const int block_count = tracker.volume().block_count();
  tracker.clear();
  for (int i = 0; i < 12; ++i) tracker.fuse(render_rgbd_frame(make_yaw_pose(0.5 * i), Room{}), make_yaw_pose(0.5 * i));
  const Mesh second = tracker.mesh();
  EXPECT_EQ(tracker.volume().block_count(), block_count);
  EXPECT_TRUE(have_same_bytes(first, second));
}

TEST_P(Surfaces, FuseMeshClearCyclesReuseMemory) {
  const RgbdFrame frame = render_rgbd_frame({}, Room{});
  DepthTracker tracker(get_context(), small_sensor, {.voxel_size = 0.2});
  std::set<std::tuple<const int*, int, std::size_t>> states;
  for (int i = 0; i < 1000; ++i) {
    tracker.fuse(frame, {});
    states.emplace(tracker.volume().get_blocks().distances, tracker.volume().get_blocks().entry_count,
                   tracker.mesh().triangles.size());
    tracker.clear();
  }
  EXPECT_EQ(states.size(), 1);
}

TEST_P(Surfaces, MeshesOneFloatFrameWithMissingDepths) {
  Image<float> depth(163, 121);
  for (int i = 0; i < 163 * 121; ++i)
    depth.values[i] = i % 163 < 80 ? 1.5f : std::array{NAN, INFINITY, 0.f, -1.f, 65535.f}.at(i % 5);
  DepthTracker tracker(get_context(), {small_sensor.depth_camera, {}, 1});
  tracker.fuse({depth}, {});
  const Mesh mesh = tracker.mesh();
  EXPECT_EQ(mesh.resolution, 0.015);
  for (const MeshVertex& vertex : mesh.vertices)
    ASSERT_TRUE(abs(vertex.position.z - 1.5) < 1e-3 && vertex.position.x < 0.01);
}

TEST_P(Surfaces, ErrorSuggestsVoxelSize) {
  const RgbdFrame frame = render_rgbd_frame({}, Room{});
  EXPECT_THAT([&] { DepthTracker(get_context(), small_sensor, {.voxel_size = 0.002}).fuse(frame, {}); },
              throws_input_error("MB", "near 0.02"));
  const Context low_memory_context = make_context({.memory = 2'000'000});
  DepthTracker tracker(low_memory_context, small_sensor, {.voxel_size = 0.02});
  tracker.fuse(frame, {});
  const std::size_t triangle_count = tracker.mesh().triangles.size();
  EXPECT_THAT([&] { tracker.fuse(frame, make_yaw_pose(3)); },
              throws_input_error("only 1 MB are available", "`voxel_size`"));
  EXPECT_EQ(tracker.mesh().triangles.size(), triangle_count);
}

RUN_ON(Surfaces, get_all_devices());

using PhotoMeshes = DeviceTest;

TEST_P(PhotoMeshes, KeepNearAndFarSurfacesAndRemoveSmallComponents) {
  // The scene has a plane at 2 m, a small floating disk at 1.5 m, and a wall at 60 m.
  const Pinhole camera{320, 240, 300, 300, 160, 120};
  std::vector<StereoView> views;
  views.reserve(3);
  for (int i = 0; i < 3; ++i)
    views.push_back({camera, {{}, {0.05 * i, 0, 0}}, {(i + 1) % 3, (i + 2) % 3}, 1, 80, 0.05});
  const auto make_depth_map = [&](int view) {
    DepthMap map = DepthMap::blank(320, 240);
    for (int i = 0; i < 320 * 240; ++i) {
      const int y = i / 320;
      const Vec3d ray = camera.ray({i % 320 + 0.5, y + 0.5});
      const bool is_on_disk = std::hypot(1.5 * ray.x - 0.05 * view, 1.5 * ray.y - 0.3) < 0.03;
      map.depth.values[i] = is_on_disk ? 1.5f : y > 30 ? 2.f : 60.f;
      map.normal.values[2 * 320 * 240 + i] = -1;
    }
    return map;
  };
  const DepthMaps maps = DepthMaps::from(get_context(), views, std::vector(3, Photo(320, 240)), make_depth_map);
  const PhotoMesh result = mesh_of(maps, fuse(maps));
  count_open_edges(result.mesh);
  const auto count_vertices_at_depth = [&](double depth, double relative_tolerance) {
    return std::ranges::count_if(result.mesh.vertices, [&](const MeshVertex& vertex) {
      return abs(result.mesh.origin.z + vertex.position.z - depth) < relative_tolerance * depth;
    });
  };
  EXPECT_GT(count_vertices_at_depth(2, 0.002), 8000);
  EXPECT_GT(count_vertices_at_depth(60, 0.05), 300);
  EXPECT_EQ(count_vertices_at_depth(1.5, 0.1), 0);
  EXPECT_GT(result.removed_triangles, 0);
}

RUN_ON(PhotoMeshes, get_backend_devices());

}  // namespace
}  // namespace rayknit
