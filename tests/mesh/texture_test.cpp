#include <gmock/gmock.h>

#include <atomic>
#include <cmath>
#include <random>

#include "rayknit/io/photo.h"
#include "rayknit/mesh/raster/rasterizer.h"
#include "rayknit/mesh/texture/footprints.h"
#include "rayknit/mesh/texture/rectangle_packing.h"
#include "rayknit/mesh/texture/texture_mesh.h"
#include "support/devices.h"
#include "support/files.h"
#include "support/thread_ranks.h"

namespace rayknit::texturing {
namespace {

constexpr Pinhole wall_camera{202, 150, 190, 190, 101, 75};
constexpr int wall_view_count = 5, middle_view_index = 2;
/// The wall is at z = 0 and faces the cameras at negative z. The plate floats in front of it, and has a back.
constexpr float plate_z = -0.4f, plate_half_side = 0.2f;

/// The wall has stripes with a period of 7 pixels, which reveal blur. The plate is green.
Vec3d get_true_color(Vec3d point) {
  if (point.z < plate_z / 2) return {40, 150, 60};
  const double detail = 30 * std::sin(55 * point.x) + 15 * std::sin(23 * point.y + 9 * point.x);
  return {130 + detail + 20 * point.x, 100 + detail, 90 + detail - 20 * point.y};
}

Vec3d unpack_test_color(Rgba color) { return {1. * (color & 255), 1. * (color >> 8 & 255), 1. * (color >> 16 & 255)}; }

void append_square(Mesh& mesh, float half_side, float z, int cell_count, bool faces_cameras) {
  const int first = static_cast<int>(mesh.vertices.size()), pitch = cell_count + 1;
  const auto to_coordinate = [&](int i) { return half_side * (2.f * i / cell_count - 1); };
  for (int i = 0; i < pitch * pitch; ++i) {
    mesh.vertices.push_back({{to_coordinate(i % pitch), to_coordinate(i / pitch), z}, rgba(10, 20, 200)});
    if (i % pitch == cell_count || i / pitch == cell_count) continue;
    const int a = first + i, b = a + (faces_cameras ? pitch : 1), c = a + (faces_cameras ? 1 : pitch);
    mesh.triangles.insert(mesh.triangles.end(), {{a, b, c}, {c, b, a + pitch + 1}});
  }
}

/// A point of a textured triangle and its color in the atlas.
struct TextureSample {
  Vec3d position, color;
  [[nodiscard]] double compute_error() const { return norm(color - get_true_color(position)) / std::sqrt(3); }
};

/// Samples each triangle inside and on an edge, with the bilinear filter of a renderer.
std::vector<TextureSample> sample_textured_mesh(const TexturedMesh& mesh,
                                                const std::function<bool(Vec3d)>& is_selected) {
  std::vector<TextureSample> samples;
  for (const TexturedPart& part : mesh.parts) {
    const Photo atlas = decode_jpeg(part.jpeg);
    for (const Triangle& triangle : part.triangles) {
      for (const std::array<double, 3> weights : {std::array{0.2, 0.3, 0.5}, {0.6, 0.3, 0.1}, {0.45, 0.55, 0.}}) {
        Vec3d position{0, 0, 0};
        double x = -0.5, y = -0.5;
        for (int i = 0; i < 3; ++i) {
          const TexturedVertex& vertex = part.vertices[triangle.at(i)];
          position = position + weights.at(i) * cast<double>(vertex.position);
          x += weights.at(i) * vertex.texture_coordinates.x * atlas.width;
          y += weights.at(i) * vertex.texture_coordinates.y * atlas.height;
        }
        if (!is_selected(position)) continue;
        const int column = static_cast<int>(x), row = static_cast<int>(y);
        const auto interpolate_row = [&](int j) {
          return (1 + column - x) * unpack_test_color(atlas.at(column, j)) +
                 (x - column) * unpack_test_color(atlas.at(column + 1, j));
        };
        samples.push_back({position, (1 + row - y) * interpolate_row(row) + (y - row) * interpolate_row(row + 1)});
      }
    }
  }
  EXPECT_GT(samples.size(), 20);
  return samples;
}

double compute_rms_error(std::span<const TextureSample> samples) {
  double sum = 0;
  for (const TextureSample& sample : samples) sum += square(sample.compute_error());
  return std::sqrt(sum / static_cast<double>(samples.size()));
}

std::vector<std::string> list_files(const TextureResult& result) {
  std::vector<std::string> files;
  for (const TexturedPart& part : result.mesh.parts) files.push_back(part.jpeg);
  return files;
}

bool is_on_wall_center(Vec3d point) { return point.z > plate_z / 2 && max(abs(point.x), abs(point.y)) < 0.9; }

class Texturing : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (IsSkipped()) return;
    append_square(mesh, 1, 0, 24, true);
    append_square(mesh, plate_half_side, plate_z, 4, true);
    const meshing::DeviceMesh device_mesh(get_context(), mesh);
    for (int i = 0; i < wall_view_count; ++i) {
      const Pose pose = Pose::look_at({0.9 * (i - middle_view_index), 0.1 * i, -3}, {0, 0, 0}, {0, 1, 0});
      views.push_back({wall_camera, wall_camera, pose});
      depths.push_back(
          meshing::rasterize_mesh_to_host(get_context(), device_mesh.get_view(), wall_camera, pose).depths);
      photos.push_back(render_photo(i, {1, 1, 1}));
    }
  }

  [[nodiscard]] Photo render_photo(int view_index, Vec3d gain, Vec3d offset = {0, 0, 0}) const {
    Photo photo(wall_camera.width, wall_camera.height);
    const Pose world_from_camera = views[view_index].camera_from_world.inverse();
    for (int y = 0; y < photo.height; ++y) {
      for (int x = 0; x < photo.width; ++x) {
        const double depth = depths[view_index].at(x, y);
        const Vec3d color =
            depth > 0 ? get_true_color(world_from_camera * (depth * wall_camera.ray({x + 0.5, y + 0.5})) + offset)
                      : Vec3d{150, 150, 150};
        photo.at(x, y) =
            rgba(std::lround(gain.x * color.x), std::lround(gain.y * color.y), std::lround(gain.z * color.z));
      }
    }
    return photo;
  }

  /// Paints the wall's left part in the middle view, which has the highest weight there. A negative `depth` is not
  /// stored.
  void paint_patch(Rgba color, float depth) {
    for (int y = 55; y < 95; ++y) {
      std::fill_n(&photos[middle_view_index].at(50, y), 24, color);
      if (depth >= 0) std::fill_n(&depths[middle_view_index].at(50, y), 24, depth);
    }
  }

  TextureResult run_texturing(const Context& context, const AtlasOptions& options = {}) {
    const TextureViews sources{views,
                               [&](std::span<const int> view_indices, const auto& consume) {
                                 for (const int i : view_indices) consume(i, photos[i]);
                                 read_count += view_indices.size();
                               },
                               [&](int i) {
                                 ++depth_read_count;
                                 Buffer<float> depth(context, depths[i].pixels());
                                 depth.upload(depths[i].values);
                                 return depth;
                               }};
    return texture_mesh(context, mesh, sources, options);
  }
  TextureResult run_texturing() { return run_texturing(get_context()); }

  Mesh mesh;
  std::vector<TextureView> views;
  std::vector<Image<float>> depths;
  std::vector<Photo> photos;
  std::atomic<std::size_t> read_count = 0, depth_read_count = 0;
};

// The stripes have an RMS of 24 levels. JPEG and resampling leave an error of about 2.
constexpr double max_rms_error = 3.5;

TEST_P(Texturing, RecoversColorsDespiteExposureAndWhiteBalance) {
  photos[0] = render_photo(0, {0.6, 0.6, 0.6});
  photos[middle_view_index] = render_photo(middle_view_index, {1.25, 1.1, 0.8});
  const TextureResult result = run_texturing();
  EXPECT_EQ(result.view_count, wall_view_count);
  EXPECT_NEAR(result.texel_size, 3 / wall_camera.fx, 0.002);
  const std::vector<TextureSample> samples = sample_textured_mesh(result.mesh, is_on_wall_center);
  EXPECT_LT(compute_rms_error(samples), max_rms_error);
  // A seam, or the plate's color on the wall behind it, would be an error of over 40.
  EXPECT_LT(std::ranges::max(samples, {}, &TextureSample::compute_error).compute_error(), 25);
}

TEST_P(Texturing, RejectsPassersByHighlightsAndMaskedPixels) {
  const auto is_behind_patch = [](Vec3d point) { return abs(point.x + 0.6) < 0.25 && abs(point.y) < 0.35; };
  // The depth maps confirm a highlight, contradict an object that is not in the mesh, and lack one that moved.
  for (const auto& [color, depth] : {std::pair{rgba(255, 255, 255), -1.f},
                                     {Rgba{0x008080a0}, -1.f},
                                     {rgba(110, 90, 130), 2.f},
                                     {rgba(20, 20, 60), 0.f}}) {
    paint_patch(color, depth);
    EXPECT_LT(compute_rms_error(sample_textured_mesh(run_texturing().mesh, is_behind_patch)), max_rms_error) << color;
  }
}

TEST_P(Texturing, MisregisteredViewsDoNotBlurTheDetail) {
  // The views' stripes are shifted by up to a period, so their mean would have a tenth of the contrast.
  for (int i = 0; i < wall_view_count; ++i) photos[i] = render_photo(i, {1, 1, 1}, {0.025 * i, 0.06 * i, 0});
  double sum = 0;
  const std::vector<TextureSample> samples = sample_textured_mesh(run_texturing().mesh, is_on_wall_center);
  for (const TextureSample& sample : samples) sum += square(sample.color.y - 100);
  EXPECT_GT(std::sqrt(sum / static_cast<double>(samples.size())), 0.8 * 24);
}

TEST_P(Texturing, FillsWhatNoViewShows) {
  // A back joins the plate along its border. A second square behind the wall is not connected to anything.
  const auto plate_triangles = std::vector(mesh.triangles.end() - 32, mesh.triangles.end());
  const int back_center = static_cast<int>(mesh.vertices.size()), plate_corner = plate_triangles[0][0];
  mesh.vertices.push_back({{0, 0, plate_z + 0.05f}, 0});
  for (int i = 0; i < 4; ++i) {
    for (const auto& [start, step] : {std::pair{0, 1}, {4, 5}, {24, -1}, {20, -5}})
      mesh.triangles.push_back({plate_corner + start + i * step, plate_corner + start + (i + 1) * step, back_center});
  }
  append_square(mesh, 0.5f, 1, 3, false);
  const TextureResult result = run_texturing();
  EXPECT_GE(result.unseen_triangle_count, 18 + 8);
  const auto is_on_back = [](Vec3d point) { return point.z > plate_z + 0.001 && point.z < plate_z / 2; };
  // The cells at the plate's border mix in some of the wall, which differs from it by 60.
  EXPECT_LT(compute_rms_error(sample_textured_mesh(result.mesh, is_on_back)), 15);
  for (const TextureSample& sample : sample_textured_mesh(result.mesh, [](Vec3d point) { return point.z > 0.5; }))
    ASSERT_LT(norm(sample.color - Vec3d{10, 20, 200}), 40);
}

TEST_P(Texturing, SmallAtlasesHaveTheSameBytesWithAnyBudgetAndAfterResuming) {
  const AtlasCheckpoint checkpoint{std::make_shared<MemoryBlobStore>(), "atlas", 0};
  const TextureResult expected =
      run_texturing(get_context(), {.max_atlas_size = min_atlas_size, .checkpoint = checkpoint});
  EXPECT_EQ(read_count.exchange(0), wall_view_count);
  EXPECT_GT(expected.mesh.parts.size(), 4);
  EXPECT_EQ(expected.atlas_size, min_atlas_size);
  EXPECT_LT(compute_rms_error(sample_textured_mesh(expected.mesh, is_on_wall_center)), max_rms_error);

  const Context single_thread = make_context({.threads = 1});
  EXPECT_EQ(list_files(run_texturing(single_thread, {min_atlas_size, 0, 0})), list_files(expected));
  EXPECT_EQ(read_count.exchange(0), 3 * wall_view_count);
  EXPECT_EQ(list_files(run_texturing(single_thread, {min_atlas_size, 0, 0, checkpoint})), list_files(expected));
  EXPECT_EQ(read_count.load(), 2 * wall_view_count);
}

TEST_P(Texturing, AViewsDepthIsReadOnceIfOnlyItsCellsFit) {
  const TextureResult expected = run_texturing();
  read_count = depth_read_count = 0;
  // An eighth of this surplus is for the cache, and the cells of a view take 0.75 bytes for each pixel.
  const std::size_t bytes = estimate_min_texture_bytes(views, mesh.triangles.size()) + 34 * wall_camera.pixels();
  EXPECT_EQ(list_files(run_texturing(get_context(), {.host_memory = bytes, .device_memory = bytes})),
            list_files(expected));
  EXPECT_EQ(depth_read_count.load(), wall_view_count);
  EXPECT_EQ(read_count.load(), 2 * wall_view_count);
}

TEST_P(Texturing, RanksWriteTheBytesOfOneAndResumeEachOthersStrips) {
  // There are more views than candidates, and some have equal scores.
  for (int i = 0; i < wall_view_count; ++i) {
    views.push_back(views[i]);
    depths.push_back(depths[i]);
    photos.push_back(render_photo(i, {0.9, 0.8, 0.7}));
  }
  const TextureResult expected = run_texturing(get_context(), {.max_atlas_size = min_atlas_size});
  const AtlasCheckpoint checkpoint{std::make_shared<MemoryBlobStore>(), "atlas", 0};
  for (const int rank_count : {3, 2}) {
    run_on_thread_ranks(rank_count, checkpoint.blob_store, [&](const meshing::RankExchange& exchange) {
      const TextureResult result =
          run_texturing(make_context({.threads = 1}),
                        {.max_atlas_size = min_atlas_size, .checkpoint = checkpoint, .exchange = exchange});
      EXPECT_EQ(result.view_count, expected.view_count);
      EXPECT_EQ(list_files(result) == list_files(expected), exchange.communicator->is_root());
    });
  }
}

TEST_P(Texturing, AMeshOfTwoTrianglesKeepsTheResolution) {
  mesh = {};
  append_square(mesh, 1, 0, 1, true);
  const TextureResult result = run_texturing();
  EXPECT_EQ(result.mesh.parts.at(0).triangles.size(), 2);
  EXPECT_GT(result.atlas_size, 2 * wall_camera.fx / 3);
}

TEST_P(Texturing, RejectsAMeshThatNoViewShows) {
  mesh.origin = {0, 0, -50};
  EXPECT_THAT([&] { run_texturing(); }, throws_input_error("no view shows", "1184 triangles"));
  EXPECT_THAT([&] { run_texturing(get_context(), {.max_atlas_size = 8}); }, throws_input_error("`texture_size` is 8"));
}

TEST_P(Texturing, FootprintsAreThoseOfTheFinestView) {
  // This view is near the wall, and contains only its center.
  views.push_back({wall_camera, wall_camera, Pose::look_at({0.01, 0.02, -1}, {0.01, 0.02, 0}, {0, 1, 0})});
  const Array<float> footprints = compute_pixel_footprints(get_host_threads(), mesh, views);
  for (std::size_t i = 0; i < footprints.size(); ++i) {
    double expected = INFINITY;
    for (const TextureView& view : views) {
      const Vec3d point = view.camera_from_world * cast<double>(mesh.vertices[i].position);
      const Vec2d pixel = wall_camera.project(point);
      const bool is_inside = pixel.x > 0 && pixel.x < wall_camera.width && pixel.y > 0 && pixel.y < wall_camera.height;
      expected = min(expected, (is_inside ? 1 : out_of_view_factor) * norm(point) / wall_camera.fx);
    }
    ASSERT_NEAR(footprints[i], expected, 1e-6 * expected);
  }
}

TEST_P(Texturing, ChartsOfSeveralRegionsCoverTheMesh) {
  // The wall has three regions of charts, and two levels of bounding spheres.
  mesh = {};
  append_square(mesh, 1, 0, 130, true);
  append_square(mesh, plate_half_side, plate_z, 4, true);
  const TextureResult result = run_texturing();
  EXPECT_EQ(result.mesh.parts.at(0).triangles.size(), mesh.triangles.size());
  EXPECT_LT(result.chart_count, 30);
  const auto is_sampled = [](Vec3d point) { return is_on_wall_center(point) && abs(point.y - 0.4) < 0.1; };
  EXPECT_LT(compute_rms_error(sample_textured_mesh(result.mesh, is_sampled)), max_rms_error);
}

RUN_ON(Texturing, get_all_devices());

TEST(RectanglePacking, FillsPagesDenselyWithoutOverlap) {
  constexpr int side = 128;
  std::mt19937 generator(2);
  std::vector<Vec2<int>> sizes = {{side, side}};
  for (int i = 0; i < 600; ++i) {
    const int width = 2 + static_cast<int>(generator() % (i % 20 == 0 ? 70 : 12));
    sizes.push_back({width, 1 + static_cast<int>(generator() % width)});
  }
  const RectanglePacking packing = pack_rectangles(sizes, side, 4);
  std::vector<Image<int>> pages;
  for (const int height : packing.page_heights) pages.emplace_back(packing.page_width, height);
  std::size_t used_area = 0, page_area = 0;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const auto [page_index, left, top] = packing.rectangles[i];
    ASSERT_LE(left + sizes[i].x, side);
    ASSERT_LE(top + sizes[i].y, min(pages[page_index].height, side));
    for (int k = 0; k < sizes[i].x * sizes[i].y; ++k, ++used_area)
      ASSERT_EQ(pages[page_index].at(left + k % sizes[i].x, top + k / sizes[i].x)++, 0);
  }
  for (const Image<int>& page : pages) page_area += page.pixels();
  EXPECT_GT(used_area, page_area * 85 / 100);
}

}  // namespace
}  // namespace rayknit::texturing
