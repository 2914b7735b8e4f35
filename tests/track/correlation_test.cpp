#include "rayknit/track/correlation.h"

#include <Eigen/Core>

#include "support/arrays.h"
#include "support/devices.h"
#include "support/files.h"

namespace rayknit {
namespace {

double to_double(double x) { return x; }
double to_double(Half x) { return static_cast<float>(Eigen::numext::bit_cast<Eigen::half>(x.bits)); }

template <class T>
T round_to(float x) {
  if constexpr (std::same_as<T, Half>) {
    return {Eigen::numext::bit_cast<std::uint16_t>(Eigen::half(x))};
  } else {
    return x;
  }
}

template <class T, int rank>
TestArray<T, rank> make_random_array(RandomGenerator& generator, const std::int64_t (&shape)[rank],
                                     const char* name = "noise") {
  TestArray<T, rank> array(shape, name);
  for (T& value : array.get_values()) value = round_to<T>(generator.next_signed_float(1));
  return array;
}

/// Expects errors within a few roundings of the largest expected magnitude.
template <class T, int rank>
void expect_close(TestArray<T, rank>& result, const TestArray<double, rank>& expected) {
  std::vector<double> values;
  for (const T value : result.download()) values.push_back(to_double(value));
  const double max_magnitude =
      std::max(std::ranges::max(expected.get_values()), -std::ranges::min(expected.get_values()));
  EXPECT_GT(max_magnitude, 0.01);
  EXPECT_LT(compute_max_difference(values, expected.get_values()),
            (std::same_as<T, Half> ? 2e-3 : 3e-6) * max_magnitude);
}

/// Calls body(a, b, row, column, weight) for each pixel inside the image that contributes to window entry (a, b).
void for_each_tap(double x, double y, int radius, int height, int width, auto body) {
  if (!(std::abs(x) + std::abs(y) < 1e6)) return;
  const int n = 2 * radius + 1;
  for (int i = 0; i < 4 * n * n; ++i) {
    const int a = i / 4 / n;
    const int b = i / 4 % n;
    const int column = static_cast<int>(std::floor(x)) + a - radius + i % 2;
    const int row = static_cast<int>(std::floor(y)) + b - radius + i / 2 % 2;
    if (!is_in_range(column, width) || !is_in_range(row, height)) continue;
    body(a, b, row, column, (1 - std::abs(x + a - radius - column)) * (1 - std::abs(y + b - radius - row)));
  }
}

/// Generates the coordinates of a smooth flow, with some random outliers and some NaN or huge values.
void fill_coordinates(RandomGenerator& generator, float* xs, int height, int width, double extent) {
  const Vec2d corner{generator(-8, extent + 2), generator(-8, extent + 2)};
  const double zoom = generator(0.3, 1.8);
  for (int i = 0; i < height * width; ++i) {
    const int row = i / width;
    const double chance = generator(0, 1);
    xs[i] = chance < 0.01
                ? NAN
                : static_cast<float>(chance < 0.1 ? generator(-9, extent + 9) : corner.x + zoom * (i % width));
    xs[i + height * width] = chance > 0.99 ? -1e20f : static_cast<float>(corner.y + zoom * row);
  }
}

class CorrelationLookup : public DeviceTest {
 protected:
  struct Sizes {
    int batch_count, edge_count, channel_count, height, width, map_height, map_width, radius;
  };

  template <class T>
  void check_correlation(Sizes s) const {
    SCOPED_TRACE(testing::Message() << sizeof(T) << " bytes, " << s.edge_count << " edges, " << s.channel_count
                                    << " channels");
    RandomGenerator generator;
    const int n = 2 * s.radius + 1;
    auto queries = make_random_array<T>(generator, {s.batch_count, 5, s.channel_count, s.height, s.width});
    auto maps = make_random_array<T>(generator, {s.batch_count, 4, s.channel_count, s.map_height, s.map_width});
    auto gradients = make_random_array<float>(generator, {s.batch_count, s.edge_count, n, n, s.height, s.width});
    TestArray<float, 5> coordinates({s.batch_count, s.edge_count, 2, s.height, s.width});
    TestArray<std::int64_t, 1> query_of_edge({s.edge_count});
    TestArray<std::int64_t, 1> map_of_edge({s.edge_count});
    TestArray<double, 6> expected({s.batch_count, s.edge_count, n, n, s.height, s.width});
    TestArray<double, 5> expected_query_gradients({s.batch_count, 5, s.channel_count, s.height, s.width});
    TestArray<double, 5> expected_map_gradients({s.batch_count, 4, s.channel_count, s.map_height, s.map_width});
    constexpr float scale = 0.25;
    for (int i = 0; i < s.batch_count * s.edge_count; ++i) {
      const int batch = i / s.edge_count;
      const int e = i % s.edge_count;
      const std::int64_t q = query_of_edge(e) = 4 - e % 3 * 2;
      const std::int64_t m = map_of_edge(e) = 3 - e % 2 * 2;
      fill_coordinates(generator, &coordinates(batch, e), s.height, s.width, s.map_width);
      for (int p = 0; p < s.height * s.width; ++p) {
        for_each_tap(coordinates(batch, e, 0, 0, p), coordinates(batch, e, 1, 0, p), s.radius, s.map_height,
                     s.map_width, [&](int a, int b, int y, int x, double weight) {
                       const double gradient = scale * weight * gradients(batch, e, a, b, 0, p);
                       for (int c = 0; c < s.channel_count; ++c) {
                         const double query_value = to_double(queries(batch, q, c, 0, p));
                         const double map_value = to_double(maps(batch, m, c, y, x));
                         expected(batch, e, a, b, 0, p) += scale * weight * query_value * map_value;
                         expected_query_gradients(batch, q, c, 0, p) += gradient * map_value;
                         expected_map_gradients(batch, m, c, y, x) += gradient * query_value;
                       }
                     });
      }
    }
    const FeatureCorrelation<T> correlation{.queries = queries.upload(get_context()),
                                            .maps = maps.upload(get_context()),
                                            .coordinates = coordinates.upload(get_context()),
                                            .query_of_edge = query_of_edge.upload(get_context()),
                                            .map_of_edge = map_of_edge.upload(get_context()),
                                            .radius = s.radius,
                                            .scale = scale};
    auto windows = make_random_array<T>(generator, {s.batch_count, s.edge_count, n, n, s.height, s.width});
    auto query_gradients = queries;
    auto map_gradients = maps;
    correlate(get_context(), correlation, windows.upload(get_context()));
    correlate_backward<T>(get_context(), correlation, gradients.upload(get_context()),
                          query_gradients.upload(get_context()), map_gradients.upload(get_context()));
    expect_close(windows, expected);
    expect_close(query_gradients, expected_query_gradients);
    expect_close(map_gradients, expected_map_gradients);
  }

  template <class T>
  void check_volume(int radius) const {
    RandomGenerator generator;
    const int n = 2 * radius + 1;
    auto volume = make_random_array<T>(generator, {2, 5, 7, 9, 11});
    auto gradients = make_random_array<T>(generator, {2, n, n, 5, 7});
    TestArray<float, 4> coordinates({2, 2, 5, 7});
    TestArray<double, 5> expected({2, n, n, 5, 7});
    TestArray<double, 5> expected_volume_gradients({2, 5, 7, 9, 11});
    for (int e = 0; e < 2; ++e) {
      fill_coordinates(generator, &coordinates(e), 5, 7, 4);
      for (int p = 0; p < 35; ++p) {
        for_each_tap(coordinates(e, 0, 0, p), coordinates(e, 1, 0, p), radius, 9, 11,
                     [&](int a, int b, int y, int x, double weight) {
                       expected(e, a, b, 0, p) += weight * to_double(volume(e, 0, p, y, x));
                       expected_volume_gradients(e, 0, p, y, x) += weight * to_double(gradients(e, a, b, 0, p));
                     });
      }
    }
    auto windows = gradients;
    auto volume_gradients = volume;
    sample_volume<T>(get_context(), volume.upload(get_context()), coordinates.upload(get_context()), radius,
                     windows.upload(get_context()));
    sample_volume_backward<T>(get_context(), coordinates.upload(get_context()), radius, gradients.upload(get_context()),
                              volume_gradients.upload(get_context()));
    expect_close(windows, expected);
    expect_close(volume_gradients, expected_volume_gradients);
  }

  template <class T>
  void check_patches(int radius) const {
    RandomGenerator generator;
    const int side = 2 * radius + 2;
    auto images = make_random_array<T>(generator, {2, 35, 6, 9});
    auto gradients = make_random_array<T>(generator, {2, 8, 35, side, side});
    TestArray<float, 3> coordinates({2, 8, 2});
    for (float& value : coordinates.get_values()) value = static_cast<float>(generator(-2, 9));
    TestArray<double, 5> expected({2, 8, 35, side, side});
    TestArray<double, 4> expected_image_gradients({2, 35, 6, 9});
    for (int i = 0; i < std::ssize(expected.get_values()); ++i) {
      const int patch = i / (35 * side * side);
      const int x = static_cast<int>(std::floor(coordinates(0, patch, 0))) - radius + i % side;
      const int y = static_cast<int>(std::floor(coordinates(0, patch, 1))) - radius + i / side % side;
      if (!is_in_range(x, 9) || !is_in_range(y, 6)) continue;
      expected.get_values()[i] = to_double(images(patch / 8, i / (side * side) % 35, y, x));
      expected_image_gradients(patch / 8, i / (side * side) % 35, y, x) += to_double(gradients.get_values()[i]);
    }
    auto patches = gradients;
    auto image_gradients = images;
    patchify<T>(get_context(), images.upload(get_context()), coordinates.upload(get_context()), radius,
                patches.upload(get_context()));
    patchify_backward<T>(get_context(), coordinates.upload(get_context()), radius, gradients.upload(get_context()),
                         image_gradients.upload(get_context()));
    expect_close(patches, expected);
    expect_close(image_gradients, expected_image_gradients);
  }
};

TEST_P(CorrelationLookup, CorrelationMatchesTheReference) {
  for (const Sizes& sizes : {Sizes{1, 20, 128, 3, 3, 16, 24, 3},
                             {2, 4, 40, 6, 9, 19, 21, 3},
                             {1, 6, 136, 2, 1, 5, 7, 3},
                             {2, 5, 5, 4, 5, 13, 12, 4},
                             {1, 300, 8, 1, 1, 1, 3, 0}}) {
    check_correlation<Half>(sizes);
    check_correlation<float>(sizes);
  }
  check_correlation<double>({1, 5, 33, 3, 3, 10, 12, 1});
}

TEST_P(CorrelationLookup, CorrelationOfSortedPatchesMatchesTheReference) {
  check_correlation<Half>({1, 4100, 1, 3, 3, 30, 40, 3});
}

TEST_P(CorrelationLookup, VolumeSamplingAndPatchExtractionMatchTheReference) {
  for (const int radius : {0, 3, 4}) {
    check_volume<Half>(radius);
    check_volume<float>(radius);
    check_volume<double>(radius);
    check_patches<Half>(radius);
    check_patches<float>(radius);
    check_patches<double>(radius);
  }
}

TEST_P(CorrelationLookup, RoundsEveryHalfTieToEven) {
  // The sample lies halfway between each finite value and the next, so it must round to the even one.
  constexpr int count = 0x7bff;
  TestArray<Half, 5> volume({2, 1, count, 1, 2});
  TestArray<float, 4> coordinates({2, 2, 1, count});
  for (int i = 0; i < 2 * count; ++i) {
    const auto bits = static_cast<std::uint16_t>(i % count + i / count * 0x8000);
    volume(0, 0, i, 0, 0) = {bits};
    volume(0, 0, i, 0, 1) = {static_cast<std::uint16_t>(bits + 1)};
    coordinates(i / count, 0, 0, i % count) = 0.5;
  }
  TestArray<Half, 5> windows({2, 1, 1, 1, count});
  sample_volume<Half>(get_context(), volume.upload(get_context()), coordinates.upload(get_context()), 0,
                      windows.upload(get_context()));
  windows.download();
  for (int i = 0; i < 2 * count; ++i) ASSERT_EQ(windows.get_values()[i].bits, (volume(0, 0, i).bits + 1) & ~1) << i;
}

TEST_P(CorrelationLookup, RejectsAnIndexOutOfRange) {
  RandomGenerator generator;
  auto features = make_random_array<Half>(generator, {1, 2, 8, 3, 3}, "features");
  auto coordinates = make_random_array<float>(generator, {1, 2, 2, 3, 3});
  auto indices = make_indices({1, 2}, "indices");
  TestArray<Half, 6> windows({1, 2, 7, 7, 3, 3});
  const View<Half, 5> view = features.upload(get_context());
  const FeatureCorrelation<Half> correlation{
      view, view, coordinates.upload(get_context()), {}, indices.upload(get_context())};
  EXPECT_THAT([&] { correlate(get_context(), correlation, windows.upload(get_context())); },
              throws_input_error("indices[1] is 2"));
}

RUN_ON(CorrelationLookup, get_all_devices());

}  // namespace
}  // namespace rayknit
