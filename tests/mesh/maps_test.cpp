#include <map>
#include <numbers>

#include "rayknit/core/noise.h"
#include "rayknit/core/statistics.h"
#include "rayknit/mesh/maps/map_renderer.h"
#include "rayknit/synthetic/flight.h"
#include "support/devices.h"
#include "support/files.h"

namespace rayknit::ortho {
namespace {

/// The map coordinates of the world's origin, which floats cannot represent to a centimeter.
constexpr Vec3d test_map_origin{412'345.678, 5'212'345.678, 540};

/// Distorted photos, with the true depth maps of pinhole cameras at the same poses.
struct TrueFlightViews {
  synthetic::Flight flight, pinhole_flight;

  static const TrueFlightViews& get_instance() {
    static const TrueFlightViews instance = [] {
      synthetic::FlightOptions options{.strip_count = 3, .photos_per_strip = 4, .width = 240, .height = 180};
      options.radial_distortion = 0.05;
      synthetic::Flight flight = synthetic::render_flight(get_host_threads(), options);
      options.radial_distortion = 0;
      return TrueFlightViews{std::move(flight), synthetic::render_flight(get_host_threads(), options)};
    }();
    return instance;
  }
};

struct RenderedMap : RenderedRegion {
  MapGrid grid;

  [[nodiscard]] Vec2d get_world_position(int x, int y) const {
    return {grid.west + (x + 0.5) * grid.cell_size - test_map_origin.x,
            grid.north - (y + 0.5) * grid.cell_size - test_map_origin.y};
  }
};

Vec3d unpack_map_color(Rgba color) { return {1. * (color & 255), 1. * (color >> 8 & 255), 1. * (color >> 16 & 255)}; }

/// The errors within the area that several photos show, except next to the building's walls.
struct MapErrors {
  /// In ground sample distances.
  double max_height_error = 0;
  /// In intensity levels, after one gain for each channel.
  double rms_color_error = 0, max_color_error = 0;
  /// The largest difference between the mean errors of green in adjacent blocks of 16 x 16 cells, as at a seam.
  double max_block_error = 0;
  /// The ratio of the orthophoto's gradients to the terrain's.
  double sharpness = 0;
  std::size_t missing_count = 0;
};

MapErrors measure_map_errors(const RenderedMap& map, const synthetic::Flight& flight) {
  const synthetic::Terrain& terrain = flight.terrain;
  const double wall_margin = 2 * max(flight.ground_sample_distance_m, map.grid.cell_size);
  MapErrors errors;
  std::vector<std::pair<Vec3d, Vec3d>> colors;
  // The sums of the actual green, of the expected green, and of ones.
  std::map<std::pair<int, int>, Vec3d> blocks;
  Vec3d actual_sum{0, 0, 0}, expected_sum{0, 0, 0};
  for (int y = 0; y < map.grid.height; ++y) {
    for (int x = 0; x < map.grid.width; ++x) {
      const Vec2d position = map.get_world_position(x, y);
      if (abs(position.x) > terrain.get_half_extent().x || abs(position.y) > terrain.get_half_extent().y) continue;
      errors.missing_count += map.colors.at(x, y) == 0 || map.heights.at(x, y) == dsm_no_data ? 1 : 0;
      if (abs(terrain.get_building_distance(position)) < wall_margin) continue;
      const double height_error = map.heights.at(x, y) - test_map_origin.z - terrain.get_height(position);
      errors.max_height_error = max(errors.max_height_error, abs(height_error) / flight.ground_sample_distance_m);
      const auto& [actual, expected] =
          colors.emplace_back(unpack_map_color(map.colors.at(x, y)), terrain.get_color(position));
      Vec3d& block = blocks[{x / 16, y / 16}];
      block = block + Vec3d{actual.y, expected.y, 1};
      actual_sum = actual_sum + actual;
      expected_sum = expected_sum + expected;
    }
  }
  const Vec3d gain{expected_sum.x / actual_sum.x, expected_sum.y / actual_sum.y, expected_sum.z / actual_sum.z};
  double actual_gradient = 0, expected_gradient = 0;
  for (std::size_t i = 1; i < colors.size(); ++i) {
    const auto& [actual, expected] = colors[i];
    const double error =
        norm(Vec3d{gain.x * actual.x, gain.y * actual.y, gain.z * actual.z} - expected) / std::numbers::sqrt3;
    errors.rms_color_error += square(error) / static_cast<double>(colors.size());
    errors.max_color_error = max(errors.max_color_error, error);
    actual_gradient += gain.y * abs(actual.y - colors[i - 1].first.y);
    expected_gradient += abs(expected.y - colors[i - 1].second.y);
  }
  std::erase_if(blocks, [](const auto& block) { return block.second.z < 64; });
  const auto get_block_error = [&](Vec3d sums) { return (gain.y * sums.x - sums.y) / sums.z; };
  for (const auto& [key, sums] : blocks) {
    for (const auto& neighbor : {std::pair(key.first + 1, key.second), std::pair(key.first, key.second + 1)}) {
      if (!blocks.contains(neighbor)) continue;
      errors.max_block_error =
          max(errors.max_block_error, abs(get_block_error(sums) - get_block_error(blocks.at(neighbor))));
    }
  }
  errors.rms_color_error = sqrt(errors.rms_color_error);
  errors.sharpness = actual_gradient / expected_gradient;
  return errors;
}

class MapRendering : public DeviceTest {
 protected:
  MapRendering() {
    for (const PosedImage& image : flight.model.images)
      views.views.push_back(
          {flight.model.cameras.at(1).paraxial(), image.camera_from_world, flight.model.cameras.at(1)});
    views.read_depth = [this](int view_index) { return depths[view_index]; };
    views.read_photo = [this](int view_index) { return photos[view_index]; };
    views.convert_to_map = [](Vec3d position) { return position + test_map_origin; };
  }

  [[nodiscard]] RenderedMap render_map(const MapRenderOptions& options = {}) const {
    MapRenderer renderer(get_context(), views, options);
    const MapGrid& grid = renderer.get_layout().grid;
    return {renderer.render_region({0, 0, grid.width, grid.height}), grid};
  }

  /// Calls edit(view_index, x, y, position) with the world position that each pixel of the depth maps shows.
  void for_each_depth_pixel(auto edit) {
    for (int i = 0; i < std::ssize(depths); ++i) {
      const Pose world_from_camera = views.views[i].camera_from_world.inverse();
      for (int y = 0; y < depths[i].height; ++y) {
        for (int x = 0; x < depths[i].width; ++x)
          edit(i, x, y, world_from_camera * (depths[i].at(x, y) * views.views[i].camera.ray({x + 0.5, y + 0.5})));
      }
    }
  }

  /// Removes all depths in a disk on a slope, and a third of the others in small squares.
  void remove_some_depths() {
    const double radius = 10 * flight.ground_sample_distance_m;
    for_each_depth_pixel([&](int i, int x, int y, Vec3d position) {
      if (std::hypot(position.x + 4 * radius, position.y) < radius || hash_counters(i, x / 4, y / 4) % 3 == 0)
        depths[i].at(x, y) = 0;
    });
  }

  const synthetic::Flight& flight = TrueFlightViews::get_instance().flight;
  std::vector<Image<float>> depths = TrueFlightViews::get_instance().pinhole_flight.depths;
  std::vector<Photo> photos = flight.photos;
  MapViews views;
};

class MapKernels : public MapRendering {};

TEST_P(MapKernels, TrueDepthsGiveTheTerrainsHeightsAndColors) {
  const RenderedMap map = render_map();
  EXPECT_NEAR(map.grid.cell_size, flight.ground_sample_distance_m, 0.1 * flight.ground_sample_distance_m);
  const MapErrors errors = measure_map_errors(map, flight);
  EXPECT_EQ(errors.missing_count, 0);
  // A point lies up to half a cell from its cell's center, on slopes of up to 0.4.
  EXPECT_LT(errors.max_height_error, 0.3);
  // The photos differ by 20 levels through exposure and vignetting.
  EXPECT_LT(errors.max_block_error, 3);
  // The texture varies by 17 levels. A linear trend of the exposures across the flight cannot be told from the sun's
  // shading, and remains.
  EXPECT_LT(errors.rms_color_error, 3);
  // The colors of the roof, the walls and the ground differ by 50 levels, so no occluded view was used.
  EXPECT_LT(errors.max_color_error, 25);
  EXPECT_NEAR(errors.sharpness, 1, 0.1);
  // Only one photo shows the corner.
  EXPECT_EQ(map.colors.at(0, 0), 0);
  EXPECT_EQ(map.heights.at(0, 0), dsm_no_data);
}

TEST_P(MapRendering, HolesAreInterpolatedAndFalseMatchesAreIgnored) {
  for_each_depth_pixel([&](int i, int x, int y, Vec3d) {
    const std::uint64_t hash = hash_counters(i, x / 3, y / 3, 1);
    if (hash % 300 < 2) depths[i].at(x, y) *= hash % 300 == 0 ? 0.8f : 2.5f;
  });
  remove_some_depths();
  const RenderedMap map = render_map();
  const double pixel_size = flight.ground_sample_distance_m;
  std::vector<double> errors, hole_errors;
  for (int y = 0; y < map.grid.height; ++y) {
    for (int x = 0; x < map.grid.width; ++x) {
      if (map.heights.at(x, y) == dsm_no_data) continue;
      const Vec2d position = map.get_world_position(x, y);
      errors.push_back(abs(map.heights.at(x, y) - test_map_origin.z - flight.terrain.get_height(position)));
      if (std::hypot(position.x / pixel_size + 40, position.y / pixel_size) < 10) hole_errors.push_back(errors.back());
    }
  }
  // The remaining cells are at the walls and at the border, which few views show.
  EXPECT_LT(compute_quantile(errors, 0.98), pixel_size);
  EXPECT_GT(hole_errors.size(), 250);
  EXPECT_LT(std::ranges::max(hole_errors), 2 * pixel_size);
  // The matches below the ground are up to 2.5 times as far from the cameras' nadir.
  EXPECT_LT(map.grid.width * map.grid.cell_size, 400 * pixel_size);
}

TEST_P(MapRendering, CellsDependOnNeitherTheWindowNorTheMemoryNorTheThreads) {
  remove_some_depths();
  const Context other_context = make_context({.threads = 3});
  for (const double relative_resolution : {0.45, 3.}) {
    MapRenderOptions options{.resolution_m = relative_resolution * flight.ground_sample_distance_m};
    const RenderedMap expected = render_map(options);
    // This holds a few views, and the smallest regions.
    options.host_memory = options.device_memory = 10 << 20;
    MapRenderer renderer(other_context, views, options);
    std::vector<Window> windows = renderer.list_regions();
    if (relative_resolution < 1) {
      EXPECT_GE(windows.size(), 9);
    }
    windows.push_back({37, 41, 70, 58});
    for (const Window& window : windows) {
      const RenderedRegion region = renderer.render_region(window);
      int difference_count = 0;
      for (int y = window.top; y < window.bottom; ++y) {
        for (int x = window.left; x < window.right; ++x) {
          difference_count += region.colors.at(x - window.left, y - window.top) != expected.colors.at(x, y) ? 1 : 0;
          difference_count += region.heights.at(x - window.left, y - window.top) != expected.heights.at(x, y) ? 1 : 0;
        }
      }
      EXPECT_EQ(difference_count, 0) << relative_resolution << ": " << window.left << ", " << window.top;
    }
  }
}

TEST_P(MapRendering, ReducedDepthMapsKeepThePhotosSharpness) {
  for (std::size_t i = 0; i < depths.size(); ++i) {
    Image<float> reduced(depths[i].width / 3, depths[i].height / 3);
    for (int y = 0; y < reduced.height; ++y) {
      for (int x = 0; x < reduced.width; ++x) reduced.at(x, y) = depths[i].at(3 * x + 1, 3 * y + 1);
    }
    views.views[i].camera = views.views[i].camera.resized(reduced.width, reduced.height);
    depths[i] = std::move(reduced);
  }
  const RenderedMap map = render_map();
  EXPECT_NEAR(map.grid.cell_size, flight.ground_sample_distance_m, 0.1 * flight.ground_sample_distance_m);
  const MapErrors errors = measure_map_errors(map, flight);
  EXPECT_EQ(errors.missing_count, 0);
  EXPECT_NEAR(errors.sharpness, 1, 0.1);
}

TEST_P(MapRendering, ShadingByTheSunAddsNoRampToTheMap) {
  for_each_depth_pixel([&](int i, int x, int y, Vec3d position) {
    const Vec3d ray = normalized(position - views.views[i].camera_from_world.centre());
    const auto [red, green, blue] = 0.7 * std::exp(0.6 * ray.x) * unpack_map_color(photos[i].at(x, y));
    const auto to_level = [](double value) { return static_cast<unsigned>(std::lround(min(value, 255.))); };
    photos[i].at(x, y) = rgba(to_level(red), to_level(green), to_level(blue));
  });
  // Exposures that explained the shading would give a ramp of 30% to either side, which is an error of 17 levels. The
  // borders keep some, since all their views are on one side.
  EXPECT_LT(measure_map_errors(render_map(), flight).rms_color_error, 8);
}

TEST_P(MapRendering, MaskedPixelsColorNoCell) {
  for (std::size_t i = 0; i < photos.size(); i += 2) {
    for (int y = 70; y < 110; ++y) std::fill_n(&photos[i].at(100, y), 40, Rgba{0x00ff00ff});
  }
  const MapErrors errors = measure_map_errors(render_map(), flight);
  EXPECT_EQ(errors.missing_count, 0);
  // Magenta differs from the terrain by 150 levels.
  EXPECT_LT(errors.max_color_error, 40);
}

TEST_P(MapRendering, BadInputThrowsInputError) {
  EXPECT_THAT([&] { return render_map({.resolution_m = 0.001}); }, throws_input_error("`resolution_m` is 0.001"));
  EXPECT_THAT([&] { return render_map({.host_memory = 1 << 20}); }, throws_input_error("raise `memory`"));
  for (MapView& view : views.views)
    view.camera_from_world = view.camera_from_world * Pose{Rotation::from_vector({std::numbers::pi, 0, 0})};
  EXPECT_THAT([&] { return render_map(); }, throws_input_error("12 depth maps", "below the horizon"));
}

RUN_ON(MapKernels, get_all_devices());
RUN_ON(MapRendering, get_backend_devices());

}  // namespace
}  // namespace rayknit::ortho
