#include "rayknit/track/frame_geometry.h"

#include <numeric>

#include "support/arrays.h"
#include "support/devices.h"
#include "support/files.h"

namespace rayknit {
namespace {

using FrameGeometry = DeviceTest;

enum class Motion { full, translation_only };

/// Frames with individual intrinsics, whose size is not a multiple of a pack or a chunk. Some points are behind the
/// last camera.
struct Frames {
  static constexpr int count = 5;
  static constexpr int height = 29;
  static constexpr int width = 37;
  static constexpr int pair_count = count * count;

  explicit Frames(ProjectionModel projection_model = ProjectionModel::pinhole)
      : model(projection_model), intrinsics({count, model == ProjectionModel::unified ? 5 : 4}, "intrinsics") {
    RandomGenerator generator;
    for (int i = 0; i < count; ++i) {
      set_pose(poses, i,
               {Rotation::from_vector(generator.next_vector(0.1)),
                generator.next_vector(0.2) + Vec3d{0, 0, i == 4 ? -1.3 : 0}});
      std::ranges::copy(std::array{generator(30, 34), generator(30, 34), generator(17, 19), generator(13, 15)},
                        &intrinsics(i));
      if (model == ProjectionModel::unified) intrinsics(i, 4) = 0.1f * static_cast<float>(i + 2);
    }
    for (float& disparity : disparities.get_values()) disparity = static_cast<float>(generator(0.3, 0.9));
    for (int i = 0; i < pair_count; ++i) {
      hosts(i) = i / count;
      targets(i) = i % count;
    }
  }

  DisparityMaps upload(const Context& context) {
    return {poses.upload(context), intrinsics.upload(context), disparities.upload(context), model};
  }

  [[nodiscard]] double get_xi(std::int64_t frame) const {
    return model == ProjectionModel::unified ? intrinsics(frame, 4) : 0;
  }

  [[nodiscard]] Vec3d compute_ray(std::int64_t frame, int pixel) const {
    const int row = pixel / width;
    const float* k = &intrinsics(frame);
    const Vec3d normalized{(pixel % width - double{k[2]}) / k[0], (row - double{k[3]}) / k[1], 0};
    // This inverts the projection of the unified model by fixed-point iteration.
    Vec3d ray{normalized.x, normalized.y, 1};
    for (int i = 0; i < (get_xi(frame) != 0 ? 40 : 0); ++i)
      ray = (1 + get_xi(frame) * norm(ray)) * normalized + Vec3d{0, 0, 1};
    return ray;
  }

  /// Returns x and y in the target frame, and the ratio of the depths.
  [[nodiscard]] Vec3d project(std::int64_t host, std::int64_t target, int pixel, Motion kind = Motion::full) const {
    Pose motion = get_pose(poses, target) * get_pose(poses, host).inverse();
    if (kind == Motion::translation_only) motion.rotation = {};
    const Vec3d p =
        motion.rotation * compute_ray(host, pixel) + double{disparities(host, 0, pixel)} * motion.translation;
    const float* k = &intrinsics(target);
    if (model == ProjectionModel::pinhole) return {k[0] * p.x / p.z + k[2], k[1] * p.y / p.z + k[3], p.z};
    const double z = p.z < 0.25 ? 0 : p.z;
    const double denominator = z + get_xi(target) * norm(Vec3d{p.x, p.y, z});
    const double scale = denominator < 0.25 ? 0 : 1 / denominator;
    return {k[0] * p.x * scale + k[2], k[1] * p.y * scale + k[3], p.z};
  }

  ProjectionModel model;
  TestArray<float, 2> poses{{count, 7}, "poses"};
  TestArray<float, 2> intrinsics;
  TestArray<float, 3> disparities{{count, height, width}};
  TestArray<std::int64_t, 1> hosts{{pair_count}, "hosts"};
  TestArray<std::int64_t, 1> targets{{pair_count}, "targets"};
};

constexpr int pixel_count = Frames::height * Frames::width;

Vec3d get_pixel_position(int pixel) {
  const int row = pixel / Frames::width;
  return {1. * (pixel % Frames::width), 1. * row, 0};
}

void expect_mean_flow(const Context& context, Frames f) {
  TestArray<float, 1> distances({Frames::pair_count});
  frame_distance(context, f.upload(context), f.hosts.upload(context), f.targets.upload(context), 0.25,
                 distances.upload(context));
  std::vector<double> expected;
  for (int pair = 0; pair < Frames::pair_count; ++pair) {
    double flow = 0;
    double valid = 0;
    for (int i = 0; i < 2 * pixel_count; ++i) {
      const Vec3d projection =
          f.project(f.hosts(pair), f.targets(pair), i / 2, i % 2 == 0 ? Motion::full : Motion::translation_only) -
          get_pixel_position(i / 2);
      const double weight = projection.z <= 0.25 ? 0 : i % 2 == 0 ? 0.25 : 0.75;
      flow += weight * std::hypot(projection.x, projection.y);
      valid += weight;
    }
    expected.push_back(valid < 0.75 * pixel_count ? 1000 : flow / valid);
  }
  EXPECT_GT(std::ranges::count(expected, 1000), 0);
  EXPECT_LT(compute_max_difference(distances.download(), expected), 5e-5);
}

TEST_P(FrameGeometry, DistanceIsTheMeanFlow) {
  expect_mean_flow(get_context(), Frames());
  expect_mean_flow(get_context(), Frames(ProjectionModel::unified));
}

TEST_P(FrameGeometry, CovisibilityDistanceIsTheFractionOutsideBothNeighbors) {
  Frames f;
  auto frames = make_indices({3, 0, 1, 2, 4}, "frames");
  TestArray<float, 1> distances({5});
  compute_covisibility_distances(get_context(), f.upload(get_context()), frames.upload(get_context()),
                                 distances.upload(get_context()));
  std::vector<double> expected;
  for (const std::int64_t host : frames.get_values()) {
    int outside_count = 0;
    for (int pixel = 0; pixel < pixel_count; ++pixel) {
      const auto is_outside = [&](std::int64_t target) {
        if (!is_in_range(target, Frames::count)) return true;
        const Vec3d p = f.project(host, target, pixel);
        return p.x < 0 || p.x >= Frames::width || p.y < 0 || p.y >= Frames::height;
      };
      outside_count += is_outside(host - 1) && is_outside(host + 1) ? 1 : 0;
    }
    expected.push_back(static_cast<double>(outside_count) / pixel_count);
  }
  EXPECT_GT(expected[0], 0.01);
  EXPECT_LT(compute_max_difference(distances.download(), expected), 1e-6);
}

TEST_P(FrameGeometry, BackProjectsWithTheUnifiedModel) {
  Frames f(ProjectionModel::unified);
  TestArray<float, 4> points({Frames::count, Frames::height, Frames::width, 3});
  DisparityMaps maps = f.upload(get_context());
  iproj(get_context(), maps, points.upload(get_context()));
  std::vector<double> expected;
  for (int i = 0; i < Frames::count * pixel_count; ++i) {
    const Vec3d point = get_pose(f.poses, i / pixel_count) *
                        (1. / f.disparities(0, 0, i) * f.compute_ray(i / pixel_count, i % pixel_count));
    expected.insert(expected.end(), {point.x, point.y, point.z});
  }
  // The bound is about ten float roundings of the largest coordinate.
  EXPECT_LT(compute_max_difference(points.download(), expected), 5e-6);
  maps.model = ProjectionModel::pinhole;
  EXPECT_THAT([&] { iproj(get_context(), maps, points.upload(get_context())); },
              throws_input_error("intrinsics has the shape"));
}

TEST_P(FrameGeometry, InterpolatesGridsWithZerosOutside) {
  constexpr int grid_height = 3;
  constexpr int grid_width = 4;
  TestArray<float, 3> grids({2, grid_height, grid_width});
  TestArray<float, 4> positions({2, Frames::height, Frames::width, 2});
  TestArray<float, 3> values({2, Frames::height, Frames::width});
  TestArray<float, 5> jacobians({2, Frames::height, Frames::width, grid_height, grid_width});
  RandomGenerator generator;
  for (float& node : grids.get_values()) node = generator.next_signed_float(1);
  for (float& coordinate : positions.get_values()) coordinate = static_cast<float>(generator(-1.5, 4.5));
  std::ranges::copy(std::array<float, 6>{0, 0, grid_width - 1, grid_height - 1, NAN, 1}, &positions(0));
  interpolate_grids(get_context(), grids.upload(get_context()), positions.upload(get_context()),
                    values.upload(get_context()), jacobians.upload(get_context()));
  std::vector<double> expected_values(2 * pixel_count);
  std::vector<double> expected_jacobians(jacobians.get_values().size());
  for (int i = 0; i < 2 * pixel_count; ++i) {
    const double x = positions(0, 0, i, 0);
    const double y = positions(0, 0, i, 1);
    for (int corner = 0; corner < 4 && !std::isnan(x); ++corner) {
      const int column = static_cast<int>(std::floor(x)) + corner % 2;
      const int row = static_cast<int>(std::floor(y)) + corner / 2;
      if (!is_in_range(column, grid_width) || !is_in_range(row, grid_height)) continue;
      const double weight = (1 - std::abs(x - column)) * (1 - std::abs(y - row));
      expected_jacobians[(i * grid_height + row) * grid_width + column] = weight;
      expected_values[i] += weight * grids(i / pixel_count, row, column);
    }
  }
  EXPECT_LT(compute_max_difference(values.download(), expected_values), 3e-7);
  EXPECT_LT(compute_max_difference(jacobians.download(), expected_jacobians), 2e-7);
}

TEST_P(FrameGeometry, ProjectsAndBackProjectsEveryPixel) {
  Frames f;
  TestArray<float, 4> positions({Frames::pair_count, Frames::height, Frames::width, 3});
  TestArray<float, 3> valid({Frames::pair_count, Frames::height, Frames::width});
  TestArray<float, 4> points({Frames::count, Frames::height, Frames::width, 3});
  const DisparityMaps maps = f.upload(get_context());
  projmap(get_context(), maps, f.hosts.upload(get_context()), f.targets.upload(get_context()),
          positions.upload(get_context()), valid.upload(get_context()));
  iproj(get_context(), maps, points.upload(get_context()));
  positions.download();
  valid.download();
  points.download();
  const auto read_vector = [](const float* xyz) { return Vec3d{xyz[0], xyz[1], xyz[2]}; };
  for (int i = 0; i < Frames::pair_count * pixel_count; ++i) {
    const std::int64_t host = f.hosts(i / pixel_count);
    const Vec3d projection = f.project(host, f.targets(i / pixel_count), i % pixel_count);
    const Vec3d expected =
        projection.z > 0.01 ? Vec3d{projection.x, projection.y, 0} : get_pixel_position(i % pixel_count);
    // The effect of the rounding error of z grows as z shrinks.
    ASSERT_LT(norm(read_vector(&positions(0, 0, i)) - expected), 5e-5 / square(std::max(projection.z, 0.01)));
    ASSERT_EQ(valid(0, 0, i), projection.z > 0.25 ? 1 : 0);
    const Vec3d point =
        get_pose(f.poses, host) * (1. / f.disparities(host, 0, i % pixel_count) * f.compute_ray(host, i % pixel_count));
    ASSERT_LT(norm(read_vector(&points(host, 0, i % pixel_count)) - point), 3e-6);
  }
}

void expect_consistent_counts(const Context& context, Frames f) {
  auto frames = make_indices({3, 0, 1}, "frames");
  TestArray<float, 1> thresholds({3});
  std::ranges::copy(std::array{0.1f, 0.2f, 0.05f}, thresholds.get_values().begin());
  TestArray<float, 3> counts({3, Frames::height, Frames::width});
  const std::vector offsets = {-2, -1, 1, 9};
  depth_filter(context, f.upload(context), frames.upload(context), thresholds.upload(context), offsets,
               counts.upload(context));
  std::vector<int> expected(3 * pixel_count);
  for (int i = 0; i < 3 * pixel_count; ++i) {
    const std::int64_t host = frames(i / pixel_count);
    for (const int offset : offsets) {
      if (!is_in_range(host + offset, Frames::count)) continue;
      const Vec3d projection = f.project(host, host + offset, i % pixel_count);
      if (projection.x < 0 || projection.y < 0 || projection.x >= Frames::width - 1 ||
          projection.y >= Frames::height - 1)
        continue;
      const auto is_consistent = [&](int k) {
        const double other = f.disparities(host + offset, static_cast<int>(projection.y) + k / 2,
                                           static_cast<int>(projection.x) + k % 2);
        return abs(projection.z / f.disparities(host, 0, i % pixel_count) - 1 / other) < thresholds(i / pixel_count);
      };
      expected[i] += std::ranges::any_of(std::array{0, 1, 2, 3}, is_consistent) ? 1 : 0;
    }
  }
  EXPECT_GE(std::ranges::max(expected), 2);
  EXPECT_EQ(compute_max_difference(counts.download(), expected), 0);
}

TEST_P(FrameGeometry, CountsConsistentNeighborFrames) {
  expect_consistent_counts(get_context(), Frames());
  expect_consistent_counts(get_context(), Frames(ProjectionModel::unified));
}

TEST_P(FrameGeometry, ReprojectsEachPixelOfAPatch) {
  Frames f;
  constexpr int side = 5;
  TestArray<float, 4> patches({Frames::count, 3, side, side});
  const auto get_pixel_index = [](int cell) { return cell / side * Frames::width + cell % side + 200; };
  for (int i = 0; i < Frames::count * side * side; ++i) {
    const int frame = i / (side * side);
    const int cell = i % (side * side);
    patches(frame, 0, 0, cell) = static_cast<float>(get_pixel_position(get_pixel_index(cell)).x);
    patches(frame, 1, 0, cell) = static_cast<float>(get_pixel_position(get_pixel_index(cell)).y);
    patches(frame, 2, 0, cell) = f.disparities(frame, 0, get_pixel_index(cell));
  }
  TestArray<float, 4> positions({Frames::pair_count, 2, side, side});
  const Indices hosts = f.hosts.upload(get_context());
  reproject(get_context(), f.poses.upload(get_context()), f.intrinsics.upload(get_context()),
            patches.upload(get_context()), hosts, f.targets.upload(get_context()), hosts,
            positions.upload(get_context()));
  positions.download();
  for (int pair = 0; pair < Frames::pair_count; ++pair) {
    for (int cell = 0; cell < side * side; ++cell) {
      const Vec3d projection = f.project(f.hosts(pair), f.targets(pair), get_pixel_index(cell));
      ASSERT_LT(std::hypot(positions(pair, 0, 0, cell) - projection.x, positions(pair, 1, 0, cell) - projection.y),
                5e-5 / square(projection.z));
    }
  }
}

TEST_P(FrameGeometry, FindsNeighborsInSmallAndLargeGroups) {
  constexpr int count = 3001;
  for (const int group_count : {400, 2}) {
    TestArray<std::int64_t, 1> groups({count});
    TestArray<std::int64_t, 1> keys({count});
    TestArray<std::int64_t, 1> previous({count});
    TestArray<std::int64_t, 1> next({count});
    RandomGenerator generator;
    for (int i = 0; i < count; ++i) {
      groups(i) = (static_cast<std::int64_t>(generator(0, group_count)) - 1) * (std::int64_t{1} << 40);
      keys(i) = static_cast<std::int64_t>(generator(-5, 5));
    }
    neighbors(get_context(), groups.upload(get_context()), keys.upload(get_context()), previous.upload(get_context()),
              next.upload(get_context()));
    previous.download();
    next.download();
    std::vector<int> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int i) { return std::pair(groups(i), keys(i)); });
    const auto get_neighbor = [&](int i, int j) {
      return is_in_range(j, count) && groups(order[j]) == groups(order[i]) ? order[j] : -1;
    };
    for (int i = 0; i < count; ++i) {
      ASSERT_EQ(previous(order[i]), get_neighbor(i, i - 1));
      ASSERT_EQ(next(order[i]), get_neighbor(i, i + 1));
    }
  }
}

TEST_P(FrameGeometry, RejectsAnIndexOutOfRange) {
  Frames f;
  f.targets(7) = Frames::count;
  TestArray<float, 1> distances({Frames::pair_count});
  const auto compute_distances = [&] {
    frame_distance(get_context(), f.upload(get_context()), f.hosts.upload(get_context()),
                   f.targets.upload(get_context()), 0.25, distances.upload(get_context()));
  };
  EXPECT_THAT(compute_distances, throws_input_error("targets[7] is 5, which is out of range: poses has 5 rows"));
}

RUN_ON(FrameGeometry, get_all_devices());

}  // namespace
}  // namespace rayknit
