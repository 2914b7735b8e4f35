#include <set>

#include "rayknit/mesh/raster/rasterizer.h"
#include "rayknit/stereo/fuse.h"
#include "rayknit/surface/meshing/tiled_meshing.h"
#include "rayknit/surface/views/kernel_args.h"
#include "rayknit/surface/views/view_cache.h"
#include "rayknit/surface/views/view_culling.h"
#include "support/devices.h"
#include "support/files.h"
#include "support/mesh_topology.h"

namespace rayknit::surface {
namespace {

// The scenes are near the plane z = 2, where a pixel is 1 cm wide and a voxel 2.5 cm.
const Pinhole facade_camera{203, 151, 200, 200, 101.5, 75.5};

struct FacadeSample {
  /// The z coordinate that the depth map reports, or zero.
  double z;
  Rgba color;
};

Rgba compute_facade_color(Vec3d p) {
  const auto gray = static_cast<unsigned>(110 + 30 * std::sin(83 * p.x + 5 * std::sin(17 * p.y)) +
                                          30 * std::sin(61 * p.x - 47 * p.y) + 20 * std::sin(29 * p.x + 71 * p.y));
  return rgba(gray, gray, gray);
}

Vec3d intersect_plane(Vec3d origin, Vec3d ray, double z) { return origin + (z - origin.z) / ray.z * ray; }

struct FacadeViews {
  Pinhole camera = facade_camera;
  /// A large value keeps meshing from reducing the views.
  double far = 5;
};

/// Renders five views on a line of 1.6 m, which look at (0, 0, 2). trace(origin, ray) returns a FacadeSample.
DepthMaps render_facade(const Context& context, auto trace, const FacadeViews& options = {}) {
  const Pinhole& camera = options.camera;
  std::vector<StereoView> views;
  std::vector<Photo> photos;
  std::vector<DepthMap> maps;
  for (int i = 0; i < 5; ++i) {
    const Vec3d center{0.4 * (i - 2), 0, 0};
    const Pose pose = Pose::look_at(center, {0, 0, 2}, {0, 1, 0});
    const Mat3d world_from_camera = pose.rotation.inverse().matrix();
    const Vec3f normal = cast<float>(pose.rotation * Vec3d{0, 0, -1});
    views.push_back({camera, pose, {(i + 1) % 5, (i + 4) % 5}, 1, options.far, 0.4});
    Photo& photo = photos.emplace_back(camera.width, camera.height);
    DepthMap& map = maps.emplace_back(DepthMap::blank(photo.width, photo.height));
    for (int y = 0; y < photo.height; ++y) {
      for (int x = 0; x < photo.width; ++x) {
        const Vec3d ray = world_from_camera * camera.ray({x + 0.5, y + 0.5});
        const FacadeSample sample = trace(center, ray);
        photo.at(x, y) = sample.color;
        map.depth.at(x, y) = narrow(sample.z / ray.z);
        map.normal.at(x, y, 0) = normal.x;
        map.normal.at(x, y, 2) = normal.z;
      }
    }
  }
  return DepthMaps::from(context, views, photos, [&](int view) { return maps[view]; });
}

ClosedMesh mesh_facade(const DepthMaps& maps, const MeshingOptions& options = {}, std::size_t memory_bytes = 1 << 30) {
  const Cloud cloud = fuse(maps);
  CloudSample sample(maps.views(), cloud.size());
  sample.add_parts(cloud.parts);
  return compute_photo_mesh(maps, sample, options, memory_bytes).value();
}

/// Returns the depths of `mesh` from the middle view.
Image<float> render_facade_depths(const Context& context, const Mesh& mesh) {
  return meshing::rasterize_mesh_to_host(context, meshing::DeviceMesh(context, mesh).get_view(), facade_camera, {})
      .depths;
}

/// A blank wall with four squares: a window onto a wall at z = 3, a window onto the sky, a region without depth, and a
/// plate at z = 1.75.
FacadeSample trace_openings(Vec3d origin, Vec3d ray) {
  const auto is_in_square = [&](double z, double x, double y) {
    const Vec3d p = intersect_plane(origin, ray, z);
    return max(abs(p.x - x), abs(p.y - y)) < 0.18;
  };
  constexpr Rgba wall_color = rgba(140, 120, 100);
  if (is_in_square(1.75, 0.4, 0.3)) return {1.75, wall_color};
  if (is_in_square(2, -0.4, -0.3)) return {3, wall_color};
  if (is_in_square(2, 0.4, -0.3)) return {0, rgba(150, 190, 240)};
  return {is_in_square(2, -0.4, 0.3) ? 0. : 2., wall_color};
}

using ClosedMeshes = DeviceTest;

TEST_P(ClosedMeshes, ABlankRegionIsFilledAndWindowsStayOpen) {
  const DepthMaps maps = render_facade(get_context(), trace_openings);
  const ClosedMesh closed = mesh_facade(maps);
  const Mesh mesh = closed.assemble();
  EXPECT_EQ(count_open_edges(mesh), closed.get_summary().boundary_edge_count);
  EXPECT_GT(closed.get_summary().filled_triangle_count, 0);
  const Image<float> depths = render_facade_depths(get_context(), mesh);
  // The squares are 36 pixels wide, and their corners may be rounded by two voxels.
  for (int i = 0; i < 25 * 25; ++i) {
    const int x = i % 25 - 12, y = i / 25 - 12;
    ASSERT_GT(abs(depths.at(61 + x, 45 + y) - 2), 0.5) << "the window onto a wall at " << x << ", " << y;
    ASSERT_EQ(depths.at(141 + x, 45 + y), 0) << "the window onto the sky at " << x << ", " << y;
    ASSERT_NEAR(depths.at(61 + x, 105 + y), 2, 0.01) << "the blank region at " << x << ", " << y;
  }
}

/// Returns the mesh's error on a relief, as a fraction of that of the flat depth maps.
double measure_relief_error(const Context& context, const FacadeViews& views = {}, const MeshingOptions& options = {}) {
  const auto compute_relief = [](double x) { return 2 + 0.015 * std::sin(20 * x); };
  const DepthMaps maps = render_facade(
      context,
      [&](Vec3d origin, Vec3d ray) {
        Vec3d point = intersect_plane(origin, ray, 2);
        for (int i = 0; i < 4; ++i) point = intersect_plane(origin, ray, compute_relief(point.x));
        // The exposure differs between the views.
        const auto gray = static_cast<unsigned>((compute_facade_color(point) & 255) * (1 + 0.3 * origin.x));
        return FacadeSample{2, rgba(gray, gray, gray)};
      },
      views);
  const Mesh mesh = mesh_facade(maps, options).assemble();
  double squared_error = 0, flat_squared_error = 0;
  for (const MeshVertex& vertex : mesh.vertices) {
    const Vec3d point = mesh.origin + cast<double>(vertex.position);
    if (max(abs(point.x), abs(point.y)) > 0.6) continue;
    squared_error += square(point.z - compute_relief(point.x));
    flat_squared_error += square(2 - compute_relief(point.x));
  }
  return std::sqrt(squared_error / flat_squared_error);
}

TEST_P(ClosedMeshes, RefinementRecoversReliefThatTheDepthMapsLack) {
  EXPECT_LT(measure_relief_error(get_context()), 0.3);
}

RUN_ON(ClosedMeshes, get_all_devices());

using FacadeMeshes = DeviceTest;

// The odd sizes leave out a row and a column.
TEST_P(FacadeMeshes, ReducingTheViewsByTwoDoesNotHarmTheRelief) {
  const Pinhole camera = facade_camera.resized(467, 347);
  const MeshingOptions options{.voxel_size = 0.026};
  EXPECT_LT(measure_relief_error(get_context(), {camera}, options),
            1.05 * measure_relief_error(get_context(), {camera, 100}, options));
}

TEST_P(FacadeMeshes, TheCacheReducesViewsWithoutShiftingThemAndIsIndependentOfItsCapacity) {
  const auto trace = [](Vec3d origin, Vec3d ray) {
    return FacadeSample{2, rgba(static_cast<unsigned>(120 + 50 * intersect_plane(origin, ray, 2).x), 0, 0)};
  };
  const DepthMaps maps = render_facade(get_context(), trace);
  DepthViewCache cache(maps, 0.07, 2);
  const std::array view_indices = {0, 1, 2, 3, 4};
  // Returns the number of batches.
  const auto check_views = [&] {
    int batch_count = 0;
    const auto check_batch = [&](std::span<const int> batch, std::span<const ViewImages> images) {
      ++batch_count;
      for (std::size_t i = 0; i < batch.size(); ++i) {
        const auto& [camera, camera_from_world] = cache.get_views()[batch[i]];
        ASSERT_EQ(camera.width, facade_camera.width / 2);
        Image<float> depths(camera.width, camera.height);
        Photo colors(camera.width, camera.height);
        get_context().backend().download(depths.values.data(), images[i].image.depths, sizeof(float) * camera.pixels());
        get_context().backend().download(colors.values.data(), images[i].image.colours, sizeof(Rgba) * camera.pixels());
        for (const int x : {0, 37, camera.width - 1}) {
          const Vec3d point = camera_from_world.inverse() * (depths.at(x, 20) * camera.ray({x + 0.5, 20.5}));
          // Half a source pixel would be 1 mm in the outer views.
          EXPECT_NEAR(point.z, 2, 1e-4);
          EXPECT_NEAR(colors.at(x, 20) & 255, 119.5 + 50 * point.x, 1);
        }
      }
    };
    cache.visit_views(view_indices, SurfaceViews::Contents::images_and_intensities, check_batch);
    return batch_count;
  };
  // A batch ends with each view that had to be read.
  EXPECT_EQ(check_views(), 5);
  cache.set_capacity(cache.count_total_bytes() * 7 / 10);
  EXPECT_EQ(check_views(), 5);
  EXPECT_EQ(check_views(), 2);
  cache.set_capacity(cache.count_total_bytes());
  EXPECT_EQ(check_views(), 2);
  EXPECT_EQ(check_views(), 1);
}

/// Views without images, in one batch.
class ImagelessViews final : public SurfaceViews {
 public:
  explicit ImagelessViews(std::vector<SurfaceView> views) : views_(std::move(views)) {}

  [[nodiscard]] std::span<const SurfaceView> get_views() const override { return views_; }
  void visit_views(std::span<const int> view_indices, Contents /*contents*/, const BatchVisitor& visit_batch) override {
    EXPECT_EQ(view_indices.size(), views_.size());
    visit_batch(view_indices, std::vector<ViewImages>(view_indices.size()));
  }

 private:
  std::vector<SurfaceView> views_;
};

TEST_P(FacadeMeshes, CullingListsEveryViewOfAPointAndFewOthers) {
  // The points of a wall are 1 cm apart, in columns. Each view contains about 200 of the columns.
  constexpr int view_count = 40, column_size = 16, point_count = 100 * view_count * column_size;
  const auto get_position = [](std::size_t i) {
    return 0.01f * cast<float>(Vec3<std::size_t>{i / column_size, i % column_size, 200});
  };
  std::vector<SurfaceView> wall_views;
  for (int i = 0; i < view_count; ++i)
    wall_views.push_back({facade_camera, Pose::look_at({i + 5., 0, 0}, {i + 5.2, 0, 2}, {0, 1, 0})});
  ImagelessViews views(wall_views);
  const VolumeOptions volume{.voxel_size = 0.01, .origin = {5, 0, 0}};
  std::set<std::pair<int, int>> pairs;
  const auto download = [&](const std::int32_t* values, int count) {
    std::vector<int> result(count);
    get_context().backend().download(result.data(), values, sizeof(int) * count);
    return result;
  };
  ViewCulling culling(get_context(), volume, views, point_count, get_position, 0);
  culling.visit_batches(SurfaceViews::Contents::images, [&](const ViewBatch& batch, double /*fraction*/) {
    const std::vector chunks = download(batch.chunk_indices, batch.chunk_count);
    const std::vector starts = download(batch.starts, batch.chunk_count + 1);
    const std::vector view_indices = download(batch.view_indices, starts.back());
    for (int i = 0; i < batch.chunk_count; ++i) {
      for (int k = starts[i]; k < starts[i + 1]; ++k) pairs.emplace(chunks[i], view_indices[k]);
    }
  });
  std::set<std::pair<int, int>> expected_pairs;
  for (int i = 0; i < point_count; i += column_size) {
    for (int view = 0; view < view_count; ++view) {
      const Vec3d point = wall_views[view].camera_from_world * (volume.origin + cast<double>(get_position(i)));
      if (abs(facade_camera.fx * point.x) < facade_camera.cx * point.z)
        expected_pairs.emplace(i / item_chunk_size, view);
    }
  }
  EXPECT_TRUE(std::ranges::includes(pairs, expected_pairs));
  EXPECT_LE(pairs.size(), expected_pairs.size() + view_count);
}

TEST_P(FacadeMeshes, BarsSurviveAndTheGapsBetweenThemStayOpen) {
  // The bars are two voxels wide, and eight apart.
  const DepthMaps maps = render_facade(get_context(), [](Vec3d origin, Vec3d ray) {
    const Vec3d point = intersect_plane(origin, ray, 2);
    const bool is_bar = abs(std::remainder(point.x, 0.2)) < 0.025 || abs(abs(point.y) - 0.5) < 0.03;
    return FacadeSample{is_bar ? 2 : 2.3,
                        is_bar ? rgba(40, 40, 40) : compute_facade_color(intersect_plane(origin, ray, 2.3))};
  });
  const Image<float> depths = render_facade_depths(get_context(), mesh_facade(maps).assemble());
  for (int y = 35; y < 116; ++y) {
    for (int x = 41; x <= 161; x += 20) {
      ASSERT_NEAR(depths.at(x, y), 2, 0.04) << "the bar at " << x << ", " << y;
      ASSERT_NEAR(depths.at(x + 10, y), 2.3, 0.04) << "the gap at " << x + 10 << ", " << y;
    }
  }
}

TEST_P(FacadeMeshes, ACroppedWatertightMeshIsASolidOverTheBox) {
  const DepthMaps maps = render_facade(get_context(), trace_openings);
  MeshingOptions options{.crop_box = meshing::OrientedBox::from_corners({-0.8, -0.6, 1.5}, {0.1, 0.6, 2.5})};
  const Mesh cropped = mesh_facade(maps, options).assemble();
  EXPECT_GT(count_open_edges(cropped), 0);
  Bounds bounds;
  for (const MeshVertex& vertex : cropped.vertices) bounds.add_point(cropped.origin + cast<double>(vertex.position));
  // Clipping keeps a new vertex 1% of an edge away from its neighbors.
  EXPECT_LT(norm(bounds.min_corner - Vec3d{-0.8, -0.6, 2}) + norm(bounds.max_corner - Vec3d{0.1, 0.6, 2}), 0.02);

  options.is_watertight = true;
  const Mesh solid = mesh_facade(maps, options).assemble();
  EXPECT_EQ(count_open_edges(solid), 0);
  // The base is two voxels thick.
  EXPECT_NEAR(compute_enclosed_volume(solid) / (0.9 * 1.2 * solid.resolution), 2.2, 0.4);

  options.crop_box = meshing::OrientedBox::from_corners({5, 5, 5}, {6, 6, 6});
  EXPECT_THAT([&] { mesh_facade(maps, options); }, throws_input_error("is empty", "`crop`"));
}

TEST_P(FacadeMeshes, TilesAndThreadsDoNotChangeTheBytes) {
  const auto trace = [](Vec3d origin, Vec3d ray) {
    const FacadeSample sample = trace_openings(origin, ray);
    return FacadeSample{sample.z, compute_facade_color(intersect_plane(origin, ray, sample.z + 0.01))};
  };
  const Context single_threaded = make_context({.threads = 1}), multi_threaded = make_context({.threads = 3});
  const DepthMaps maps = render_facade(single_threaded, trace), other_maps = render_facade(multi_threaded, trace);
  const auto box = meshing::OrientedBox::from_corners({-0.9, -0.6, 1.5}, {0.9, 0.6, 3.5});
  for (const MeshingOptions& options : {MeshingOptions{}, MeshingOptions{.crop_box = box, .is_watertight = true}}) {
    const ClosedMesh tiled = mesh_facade(other_maps, options, 4'000'000);
    EXPECT_GT(tiled.get_tiles().get_tile_count(), 1);
    EXPECT_TRUE(have_same_bytes(tiled.assemble(), mesh_facade(maps, options).assemble()));
    // The second run finds the tiles of the first in the blob store.
    EXPECT_TRUE(have_same_bytes(tiled.assemble(), mesh_facade(other_maps, options, 4'000'000).assemble()));
  }
}

RUN_ON(FacadeMeshes, get_backend_devices());

}  // namespace
}  // namespace rayknit::surface
