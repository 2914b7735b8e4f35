#include <random>

#include "rayknit/mesh/holes/strip_splitter.h"
#include "support/devices.h"
#include "support/mesh_topology.h"

namespace rayknit::meshing {
namespace {

/// Returns the triangles of a wavy grid of unit squares for whose squares is_kept(x, y) is true. It faces +z.
Mesh make_perforated_sheet(int side, auto is_kept) {
  Mesh mesh{.resolution = 1, .vertices = {}, .triangles = {}};
  std::vector<std::int32_t> indices(square(side + 1), no_index);
  const auto get_vertex = [&](int x, int y) {
    std::int32_t& index = indices[y * (side + 1) + x];
    if (index == no_index) {
      index = static_cast<std::int32_t>(mesh.vertices.size());
      const Vec3d position{x + 0.2 * std::sin(x * y + 1), y + 0.2 * std::cos(x * x + y), std::sin(0.2 * x)};
      mesh.vertices.push_back({cast<float>(position), rgba(90, 90, 90)});
    }
    return index;
  };
  for (int y = 0; y < side; ++y) {
    for (int x = 0; x < side; ++x) {
      if (is_kept(x, y)) mesh.triangles.push_back({get_vertex(x, y), get_vertex(x + 1, y), get_vertex(x + 1, y + 1)});
      if (is_kept(x, y)) mesh.triangles.push_back({get_vertex(x, y), get_vertex(x + 1, y + 1), get_vertex(x, y + 1)});
    }
  }
  return mesh;
}

/// Runs all steps, and checks that the loops are the result's boundary.
Mesh close_sheet(const Mesh& sheet, auto classify_position, bool is_watertight = false,
                 float max_unobserved_width = default_unobserved_width) {
  const Threads& threads = get_host_threads();
  const ProbeClassifier classify = [&](std::span<const SurfaceProbe> probes) {
    std::vector<ProbeResult> results;
    for (const SurfaceProbe& probe : probes) results.push_back(classify_position(probe.position));
    return results;
  };
  StripSplitter splitter(threads, sheet.vertices.size());
  BorderStrip strip = splitter.extract_strip([&](const TileVisitor& visit) { visit(sheet); }, {});
  smooth_borders(threads, strip, 20);
  bridge_slits(threads, strip, classify);
  fill_holes(threads, strip, classify, max_unobserved_width);
  if (is_watertight) close_all_loops(threads, strip, {});

  Mesh mesh{sheet.origin, sheet.resolution, {}, {}};
  splitter.append_remainder(sheet, 0, mesh);
  const Mesh last_tile = splitter.convert_to_last_tile(strip);
  const auto offset = static_cast<std::int32_t>(mesh.vertices.size());
  mesh.vertices.append_range(last_tile.vertices);
  for (const auto& [a, b, c] : last_tile.triangles) mesh.triangles.push_back({a + offset, b + offset, c + offset});
  std::size_t loop_edge_count = 0;
  for (const BorderLoop& loop : strip.loops) loop_edge_count += loop.size();
  EXPECT_EQ(count_open_edges(mesh), loop_edge_count);
  return mesh;
}

/// Returns the area of the triangles' projections along z, which counts overlaps and folds twice.
double compute_covered_area(const Mesh& mesh) {
  double area = 0;
  for (const auto& [a, b, c] : mesh.triangles) {
    const Vec3f corner = mesh.vertices[a].position;
    area += abs(cross(mesh.vertices[b].position - corner, mesh.vertices[c].position - corner).z) / 2;
  }
  return area;
}

TEST(Holes, RandomlyPerforatedSheetsStayManifold) {
  std::mt19937 random(1);
  const auto classify = [&](Vec3f /*position*/) { return static_cast<ProbeResult>(random() % 8 % 3); };
  for (const unsigned percent : {2, 10, 20, 30}) {
    SCOPED_TRACE(percent);
    const Mesh sheet = make_perforated_sheet(50, [&](int, int) { return random() % 100 >= percent; });
    EXPECT_LT(count_open_edges(close_sheet(sheet, classify)), count_open_edges(sheet, false) / 2);
    EXPECT_EQ(count_open_edges(close_sheet(sheet, classify, true)), 0);
  }
}

TEST(Holes, AnOpenSlitAndTheRingAroundAnIslandAreFilledWithoutOverlap) {
  const Mesh sheet = make_perforated_sheet(80, [](int x, int y) {
    const double radius = std::hypot(x - 50, y - 40);
    return (radius < 12 || radius > 18) && (x < 12 || x > 17 || y > 60);
  });
  const Mesh mesh = close_sheet(sheet, [](Vec3f) { return ProbeResult::unobserved; });
  // Smoothing rounds the corners and straightens the sides by a fraction of a square.
  EXPECT_NEAR(compute_covered_area(mesh), 80 * 80, 100);
  EXPECT_LT(count_open_edges(mesh), 60);
}

TEST(Holes, AWideHoleIsFilledOnlyWhereASurfaceIsObserved) {
  const Mesh sheet = make_perforated_sheet(130, [](int x, int y) { return std::hypot(x - 65, y - 65) > 55; });
  const auto compute_area = [&](ProbeResult result) {
    return compute_covered_area(close_sheet(sheet, [&](Vec3f) { return result; }));
  };
  const double open_area = compute_covered_area(sheet);
  EXPECT_NEAR(compute_area(ProbeResult::surface), 130 * 130, 150);
  EXPECT_NEAR(compute_area(ProbeResult::free_space), open_area, 300);
  EXPECT_LT(compute_area(ProbeResult::unobserved), open_area + 0.25 * std::numbers::pi * 55 * 55);
}

TEST(Holes, TheWidthLimitDecidesWhetherAnUnobservedHoleIsFilled) {
  const Mesh sheet = make_perforated_sheet(60, [](int x, int y) { return std::hypot(x - 30, y - 30) > 18; });
  const auto compute_area = [&](float max_unobserved_width) {
    return compute_covered_area(
        close_sheet(sheet, [](Vec3f) { return ProbeResult::unobserved; }, false, max_unobserved_width));
  };
  EXPECT_NEAR(compute_area(default_unobserved_width), 60 * 60, 80);
  EXPECT_LT(compute_area(8), 60 * 60 - 0.5 * std::numbers::pi * 18 * 18);
}

TEST(Holes, ABlankRegionIsFilledOnlyIfItIsEnclosed) {
  const auto compute_area = [](int hole_top) {
    const Mesh sheet =
        make_perforated_sheet(60, [&](int x, int y) { return x < 24 || x >= 36 || y < 20 || y >= hole_top; });
    return compute_covered_area(close_sheet(sheet, [](Vec3f) { return ProbeResult::blank; }));
  };
  EXPECT_NEAR(compute_area(50), 60 * 60, 80);
  EXPECT_NEAR(compute_area(60), 60 * 60 - 12 * 40, 80);
}

}  // namespace
}  // namespace rayknit::meshing
