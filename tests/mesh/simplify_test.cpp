#include "rayknit/mesh/simplify.h"

#include <gmock/gmock.h>

#include <cstring>
#include <map>

#include "rayknit/core/noise.h"
#include "rayknit/mesh/crop.h"
#include "support/devices.h"
#include "support/thread_ranks.h"

namespace rayknit::meshing {
namespace {

constexpr double full_turn = 360 * degree;

/// Samples surface(u, v) on the unit square. A periodic grid joins opposite sides.
Mesh make_grid_mesh(int size, bool is_periodic, auto surface) {
  const int side = is_periodic ? size : size + 1;
  Mesh mesh;
  for (int i = 0; i < side * side; ++i) {
    const int column = i % side, row = i / side;
    mesh.vertices.push_back({cast<float>(surface(1.0 * column / size, 1.0 * row / size)), rgba(200, 100, 50)});
  }
  const auto get_index = [&](int x, int y) { return y % side * side + x % side; };
  for (int i = 0; i < size * size; ++i) {
    const int x = i % size, y = i / size;
    mesh.triangles.push_back({get_index(x, y), get_index(x + 1, y), get_index(x + 1, y + 1)});
    mesh.triangles.push_back({get_index(x, y), get_index(x + 1, y + 1), get_index(x, y + 1)});
  }
  return mesh;
}

Mesh make_torus(int size) {
  return make_grid_mesh(size, true, [](double u, double v) {
    const double radius = 2 + std::cos(full_turn * v);
    return Vec3d{radius * std::cos(full_turn * u), radius * std::sin(full_turn * u), std::sin(full_turn * v)};
  });
}

double compute_torus_distance(Vec3f p) { return std::abs(std::hypot(std::hypot(p.x, p.y) - 2, p.z) - 1); }

/// Returns the number of boundary edges, and expects that no directed edge repeats.
int count_boundary_edges(const Mesh& mesh) {
  std::map<std::pair<int, int>, int> edges;
  for (const Triangle& t : mesh.triangles) {
    for (int i = 0; i < 3; ++i) EXPECT_EQ((++edges[{t[i], t[(i + 1) % 3]}]), 1);
  }
  return static_cast<int>(std::ranges::count_if(
      edges, [&](const auto& edge) { return !edges.contains({edge.first.second, edge.first.first}); }));
}

Vec3d compute_area_vector(const Mesh& mesh, const Triangle& t) {
  const auto get_position = [&](int i) { return cast<double>(mesh.vertices[t[i]].position); };
  return 0.5 * cross(get_position(1) - get_position(0), get_position(2) - get_position(0));
}

double compute_area(const Mesh& mesh) {
  double area = 0;
  for (const Triangle& t : mesh.triangles) area += norm(compute_area_vector(mesh, t));
  return area;
}

Mesh simplify_uniformly(const Context& context, const Mesh& mesh, float tolerance,
                        const SimplifyOptions& options = {}) {
  return simplify_mesh(context, mesh, std::vector<float>(mesh.vertices.size(), tolerance), options);
}

using Simplification = DeviceTest;
RUN_ON(Simplification, get_all_devices());

TEST_P(Simplification, KeepsATorusClosedAndWithinTheTolerance) {
  constexpr float tolerance = 0.01f;
  const Mesh mesh = simplify_uniformly(get_context(), make_torus(100), tolerance);
  EXPECT_LT(mesh.triangles.size(), 2500);
  EXPECT_EQ(count_boundary_edges(mesh), 0);
  EXPECT_EQ(2 * mesh.vertices.size(), mesh.triangles.size()) << "the Euler characteristic of a torus is 0";
  for (const MeshVertex& vertex : mesh.vertices) {
    // The tolerance bounds a root mean square, which a single distance can exceed.
    EXPECT_LT(compute_torus_distance(vertex.position), 3 * tolerance);
    EXPECT_EQ(vertex.colour, rgba(200, 100, 50));
  }
}

TEST_P(Simplification, ReachesTheTriangleLimitAtAnyScale) {
  for (const float scale : {1e-4f, 1e4f}) {
    Mesh input = make_torus(60);
    for (MeshVertex& vertex : input.vertices) vertex.position = scale * vertex.position;
    const Mesh mesh =
        simplify_uniformly(get_context(), input, 0.01f * scale, {.max_error = 0, .max_triangle_count = 1000});
    EXPECT_THAT(mesh.triangles.size(), testing::AllOf(testing::Le(1000), testing::Gt(950)));
    for (const MeshVertex& vertex : mesh.vertices) EXPECT_LT(compute_torus_distance(1 / scale * vertex.position), 0.05);
  }
  const Mesh minimal = simplify_uniformly(get_context(), make_torus(20), 0.01f, {.max_triangle_count = 1});
  EXPECT_EQ(count_boundary_edges(minimal), 0);
  EXPECT_EQ(2 * minimal.vertices.size(), minimal.triangles.size());
}

TEST_P(Simplification, KeepsTheOutlineAndASmallBumpOfAPlane) {
  const Mesh input = make_grid_mesh(80, false, [](double u, double v) {
    return Vec3d{u, v, 0.02 * std::exp(-(square(u - 0.5) + square(v - 0.5)) / square(0.02))};
  });
  const Mesh mesh = simplify_uniformly(get_context(), input, 0.001f);
  EXPECT_LT(mesh.triangles.size(), 400);
  double projected_area = 0;
  for (const Triangle& t : mesh.triangles) {
    EXPECT_GT(compute_area_vector(mesh, t).z, 0);
    projected_area += compute_area_vector(mesh, t).z;
  }
  EXPECT_NEAR(projected_area, 1, 0.002);
  EXPECT_NEAR(std::ranges::max(mesh.vertices, {}, [](const MeshVertex& v) { return v.position.z; }).position.z, 0.02,
              0.003);
}

TEST_P(Simplification, AcceptsDegenerateAndNonManifoldTriangles) {
  Mesh input = make_torus(20);
  const auto count = static_cast<std::uint64_t>(input.vertices.size());
  const auto pick_vertex = [&](int i, int corner) { return static_cast<int>(hash_counters(1, i, corner) % count); };
  for (int i = 0; i < 50; ++i) input.triangles.push_back({pick_vertex(i, 0), pick_vertex(i, 1), pick_vertex(i, i % 3)});
  input.vertices.push_back({});
  const Mesh mesh = simplify_uniformly(get_context(), input, 0.1f);
  EXPECT_LT(mesh.triangles.size(), 600);
  for (const Triangle& t : mesh.triangles) EXPECT_GT(norm(compute_area_vector(mesh, t)), 0);
}

using LargeSimplification = DeviceTest;
RUN_ON(LargeSimplification, get_backend_devices());

TEST_P(LargeSimplification, JoinsChunksWithoutSeams) {
  // A GPU has two chunks, and a CPU twenty.
  const Mesh input = make_torus(get_context().on_gpu() ? 1460 : 400);
  const Mesh mesh = simplify_uniformly(get_context(), input, 0.01f);
  EXPECT_LT(mesh.triangles.size(), 2500);
  EXPECT_EQ(count_boundary_edges(mesh), 0);
  EXPECT_EQ(2 * mesh.vertices.size(), mesh.triangles.size());
  for (const MeshVertex& vertex : mesh.vertices) EXPECT_LT(compute_torus_distance(vertex.position), 0.03);
}

TEST_P(LargeSimplification, KeepsTheOutlineAcrossChunksAndReachesALimit) {
  const Mesh input = make_grid_mesh(
      200, false, [](double u, double v) { return Vec3d{u, v, 0.05 * std::sin(9 * u) * std::sin(7 * v)}; });
  const Mesh mesh = simplify_uniformly(get_context(), input, 0.001f, {.max_error = 0, .max_triangle_count = 1000});
  EXPECT_THAT(mesh.triangles.size(), testing::AllOf(testing::Le(1000), testing::Gt(950)));
  double projected_area = 0;
  for (const Triangle& t : mesh.triangles) projected_area += std::abs(compute_area_vector(mesh, t).z);
  EXPECT_NEAR(projected_area, 1, 0.002);
  for (const auto& [p, color] : mesh.vertices) EXPECT_NEAR(p.z, 0.05 * std::sin(9 * p.x) * std::sin(7 * p.y), 0.003);
}

TEST_P(LargeSimplification, DoesNotDependOnThreadsOrRanks) {
  const Mesh torus = make_torus(150);
  const Mesh serial = simplify_uniformly(make_context({.threads = 1}), torus, 0.002f);
  const auto expect_equal = [&](const Mesh& mesh) {
    EXPECT_TRUE(serial.triangles == mesh.triangles);
    EXPECT_TRUE(std::ranges::equal(std::as_bytes(std::span(serial.vertices)), std::as_bytes(std::span(mesh.vertices))));
  };
  expect_equal(simplify_uniformly(make_context({.threads = 5}), torus, 0.002f));
  // There are more ranks than chunks.
  run_on_thread_ranks(4, std::make_shared<MemoryBlobStore>(), [&](const RankExchange& exchange) {
    expect_equal(
        simplify_mesh(make_context({.threads = 1}), torus, std::vector(torus.vertices.size(), 0.002f), {}, exchange));
  });
}

TEST(Crop, ClipsTrianglesAtTheFacesOfARotatedBox) {
  Mesh plane = make_grid_mesh(10, false, [](double u, double v) { return Vec3d{u, v, 0}; });
  plane.origin = {1e6, 0, 0};
  const OrientedBox box{.center = {1e6 + 0.5, 0.5, 0},
                        .axes = Rotation::from_vector({0, 0, 0.3}).matrix(),
                        .half_extent = {0.2, 0.3, 0.1}};
  const Mesh mesh = clip_mesh(plane, box);
  EXPECT_NEAR(compute_area(mesh), 0.4 * 0.6, 1e-3);
  EXPECT_EQ(2 * mesh.vertices.size() - mesh.triangles.size() - count_boundary_edges(mesh), 2) << "the result is a disk";
  EXPECT_TRUE(clip_mesh(plane, OrientedBox::from_corners({0, 0, 0}, {1, 1, 1})).triangles.empty());
}

/// Returns cameras on a circle above the plane z = 0, which look at `target`, or outwards if it is unset.
Model make_orbit_model(std::optional<Vec3d> target) {
  Model model;
  model.cameras[1] = Camera::from({.width = 400, .height = 300, .fx = 400, .fy = 400, .cx = 200, .cy = 150});
  for (std::uint32_t i = 0; i < 20; ++i) {
    const Vec3d eye{5 * std::cos(full_turn * i / 20), 5 * std::sin(full_turn * i / 20), 3};
    const Pose pose = Pose::look_at(eye, target.value_or(2.0 * eye), {0, 0, -1});
    model.images.push_back({.id = i + 1, .camera_id = 1, .name = {}, .camera_from_world = pose, .keypoints = {}});
  }
  return model;
}

TEST(Crop, FindsTheSubjectWithoutItsTableOrNearbyObjects) {
  const Vec3d subject{0, 0, 0.7}, other{3.5, 0, 0.7};
  std::vector<Vec3d> points;
  for (int i = 0; i < 10000; ++i) {
    const Vec3d noise{sample_white_noise(1, i), sample_white_noise(2, i), sample_white_noise(3, i)};
    points.append_range(std::array{Vec3d{6 * noise.x, 6 * noise.y, 0.005 * noise.z},
                                   (i % 2 == 0 ? subject : other) + 0.7 * normalized(noise)});
  }
  const OrientedBox box = find_subject_box(make_orbit_model(subject), points);
  for (const Vec3d point : points) {
    const double distance = norm(point - subject);
    if (distance < 0.701 || distance > 1.6) {
      EXPECT_EQ(box.contains(point), distance < 0.701) << distance;
    }
  }
  EXPECT_THAT([&] { find_subject_box(make_orbit_model({}), points); },
              testing::ThrowsMessage<InputError>(testing::HasSubstr("common subject")));
}

}  // namespace
}  // namespace rayknit::meshing
