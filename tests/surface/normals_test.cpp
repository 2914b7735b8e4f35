#include "rayknit/surface/normals.h"

#include <cfloat>
#include <cstring>
#include <ranges>

#include "rayknit/core/error.h"
#include "support/arrays.h"
#include "support/devices.h"
#include "support/jacobi.h"

namespace rayknit {
namespace {

using Points = std::vector<Vec3d>;

struct FitResult {
  [[nodiscard]] Vec3d get_normal(std::size_t i) const {
    return {normals[3 * i], normals[3 * i + 1], normals[3 * i + 2]};
  }

  std::vector<float> normals;
  std::vector<float> curvatures;
  NormalSummary summary;
};

template <class T = float>
FitResult fit_normals(const Context& context, const Points& points, const NormalOptions& options = {}) {
  const std::int64_t count = std::ssize(points);
  TestArray<T, 2> cloud({count, 3}, "points");
  for (std::int64_t i = 0; i < count; ++i)
    std::ranges::copy(std::array{points[i].x, points[i].y, points[i].z}, &cloud(i));
  TestArray<float, 2> normals({count, 3});
  TestArray<float, 1> curvatures({count});
  std::ranges::fill(normals.get_values(), NAN);
  std::ranges::fill(curvatures.get_values(), NAN);
  const NormalSummary summary = estimate_normals(context, View<const T, 2>(cloud.upload(context)),
                                                 normals.upload(context), curvatures.upload(context), options);
  return {normals.download(), curvatures.download(), summary};
}

Points round_to_float(Points points) {
  for (Vec3d& p : points) p = {narrow(p.x), narrow(p.y), narrow(p.z)};
  return points;
}

/// Returns a sphere with enough noise that one wrong neighbour changes the result.
Points make_noisy_sphere(int count, double radius = 1, Vec3d centre = {}) {
  RandomGenerator generator;
  Points points(count);
  for (Vec3d& point : points) point = centre + radius * generator(0.95, 1.05) * normalized(generator.next_vector(1));
  return points;
}

/// Returns the scatter matrix of the k nearest neighbours of point i, by brute force. Returns nullopt if the k-th
/// neighbour is ambiguous in float precision.
std::optional<Mat3d> compute_reference_scatter(const Points& points, std::size_t i, std::size_t k) {
  Points offsets;
  for (const Vec3d point : points) {
    if (norm(point - points[i]) < 1e15) offsets.push_back(point - points[i]);
  }
  if (offsets.size() > k) {
    std::ranges::partial_sort(offsets, offsets.begin() + k + 1, {}, [](Vec3d d) { return dot(d, d); });
    const bool is_duplicate = norm(offsets[k] - offsets[k - 1]) == 0;
    if (!is_duplicate && norm(offsets[k]) < (1 + 1e-6) * norm(offsets[k - 1])) return {};
    offsets.resize(k);
  }
  Vec3d mean{};
  for (const Vec3d d : offsets) mean = mean + 1. / static_cast<double>(offsets.size()) * d;
  Mat3d scatter{};
  for (const Vec3d offset : offsets) {
    const Vec3d d = offset - mean;
    scatter = scatter + Mat3d{d.x * d, d.y * d, d.z * d};
  }
  return scatter;
}

/// Checks each normal by its eigenvector residual, which is meaningful even if two eigenvalues are close.
void expect_matches_reference(const Points& points, const FitResult& actual, int k = 30, std::size_t step = 1) {
  // The tolerance covers rounding in float sums, part of which is amplified by subtracting the mean.
  constexpr double tolerance = 2e-5;
  std::size_t ambiguous_count = 0;
  for (std::size_t i = 0; i < points.size(); i += step) {
    const std::optional<Mat3d> scatter = compute_reference_scatter(points, i, k);
    if (!scatter) {
      ++ambiguous_count;
      continue;
    }
    const auto [min_eigenvalue, middle_eigenvalue, max_eigenvalue] = compute_jacobi_eigenvalues(*scatter);
    const double trace = min_eigenvalue + middle_eigenvalue + max_eigenvalue;
    const Vec3d normal = actual.get_normal(i);
    ASSERT_NEAR(norm(normal), trace > 0 ? 1 : 0, tolerance) << i;
    ASSERT_LE(norm(*scatter * normal - min_eigenvalue * normal), tolerance * trace) << i;
    ASSERT_NEAR(actual.curvatures[i], trace > 0 ? min_eigenvalue / trace : 0, tolerance) << i;
  }
  EXPECT_LE(ambiguous_count, points.size() / step / 20);
}

using Normals = DeviceTest;

TEST_P(Normals, MatchBruteForceReference) {
  const Points points = round_to_float(make_noisy_sphere(1501));
  // The largest k does not fit in a GPU's shared memory.
  for (const int k : {3, 4, 17, 30, 101, max_normal_neighbours}) {
    SCOPED_TRACE(k);
    const FitResult actual = fit_normals(get_context(), points, {.k = k});
    expect_matches_reference(points, actual, k, k == 30 ? 1 : 11);
    EXPECT_EQ(actual.summary.not_finite + actual.summary.degenerate, 0);
  }
}

TEST_P(Normals, AreOrientedToViewpointOrPositiveZ) {
  const Vec3d centre{5, -3, 2};
  const Points points = round_to_float(make_noisy_sphere(700, 1, centre));
  const FitResult inward = fit_normals(get_context(), points, {.viewpoint = centre});
  const FitResult upward = fit_normals(get_context(), points);
  for (std::size_t i = 0; i < points.size(); ++i) {
    // The noise tilts a normal by well under 30 degrees.
    ASSERT_GT(dot(inward.get_normal(i), normalized(centre - points[i])), 0.86) << i;
    ASSERT_GE(upward.get_normal(i).z, 0) << i;
  }
}

TEST_P(Normals, KeepDoublePrecisionFarFromOrigin) {
  const Points points = make_noisy_sphere(803, 0.01, {4e9, -5e6, 1e3});
  expect_matches_reference(points, fit_normals<double>(get_context(), points));
}

TEST_P(Normals, HandleNonUniformDensity) {
  Points points{{FLT_MAX, -FLT_MAX, 0}, {-FLT_MAX, 0, 1e30}};
  for (const double radius : {1e-9, 1e-4, 1., 1e8}) {
    for (const Vec3d point : make_noisy_sphere(251, radius, {3 * radius, 0, 0})) points.push_back(point);
  }
  points = round_to_float(points);
  std::ranges::shuffle(points, RandomGenerator().engine);
  const FitResult actual = fit_normals(get_context(), points);
  expect_matches_reference(points, actual);
  EXPECT_EQ(actual.summary.degenerate, 2);

  points.insert(points.end(), {{DBL_MAX, 0, -DBL_MAX}, {-DBL_MAX, 1e200, 0}});
  expect_matches_reference(points, fit_normals<double>(get_context(), points), 30, 3);
}

TEST_P(Normals, ExcludeNonFinitePoints) {
  Points points = round_to_float(make_noisy_sphere(500));
  for (int i = 0; i < 500; i += 10) {
    points[i].x = NAN;
    points[i + 3].y = INFINITY;
    points[i + 4].z = -INFINITY;
  }
  const FitResult actual = fit_normals(get_context(), points);
  expect_matches_reference(points, actual);
  EXPECT_EQ(actual.summary.not_finite, 150);
  EXPECT_EQ(actual.summary.degenerate, 0);

  const Points non_finite_points(5, {NAN, 0, 0});
  const FitResult non_finite_result = fit_normals<double>(get_context(), non_finite_points);
  expect_matches_reference(non_finite_points, non_finite_result);
  EXPECT_EQ(non_finite_result.summary.not_finite, 5);
}

TEST_P(Normals, CountDuplicatePointsAsNeighbours) {
  const Points distinct = round_to_float(make_noisy_sphere(150));
  Points points(100, distinct[0]);
  for (std::size_t i = 1; i < distinct.size(); ++i) points.insert(points.end(), 1 + i % 7, distinct[i]);
  const FitResult actual = fit_normals(get_context(), points);
  expect_matches_reference(points, actual);
  EXPECT_EQ(actual.summary.degenerate, 100);
  // An all-pairs comparison of these points would take minutes.
  EXPECT_EQ(fit_normals(get_context(), Points(200'000, {1, 2, 3})).summary.degenerate, 200'000);
}

TEST_P(Normals, ArePerpendicularToGridAndLine) {
  Points grid;
  Points line;
  for (const double x : std::views::iota(0, 23)) {
    for (const double y : std::views::iota(0, 19)) grid.push_back({x, y, 2 * x - y});
    line.push_back(x * Vec3d{1, 2, -3});
  }
  const FitResult grid_result = fit_normals(get_context(), grid);
  const FitResult line_result = fit_normals(get_context(), line);
  // The tolerance covers a few rounding errors.
  for (std::size_t i = 0; i < grid.size(); ++i)
    ASSERT_LT(norm(grid_result.get_normal(i) - normalized(Vec3d{-2, 1, 1})), 1e-5) << i;
  expect_matches_reference(line, line_result);
}

TEST_P(Normals, UseAllPointsOfCloudsSmallerThanK) {
  for (const int count : {0, 1, 2}) {
    const FitResult actual = fit_normals(get_context(), make_noisy_sphere(count));
    EXPECT_EQ(actual.summary.degenerate, count);
    EXPECT_EQ(actual.normals, std::vector<float>(3 * count));
  }
  for (const int count : {3, 4, 15, 16, 17, 29, 30, 31, 32, 33, 65}) {
    const Points points = round_to_float(make_noisy_sphere(count));
    expect_matches_reference(points, fit_normals(get_context(), points));
  }
}

TEST_P(Normals, AcceptStridedArraysWithoutCurvatures) {
  constexpr int count = 99;
  const Points points = round_to_float(make_noisy_sphere(count));
  TestArray<float, 2> columns({3, count});
  for (int i = 0; i < count; ++i)
    std::tie(columns(0, i), columns(1, i), columns(2, i)) = std::tuple(points[i].x, points[i].y, points[i].z);
  TestArray<float, 2> padded({count, 4});
  estimate_normals(get_context(), View<const float, 2>{columns.upload(get_context()).data, {count, 3}, {1, count}},
                   {padded.upload(get_context()).data, {count, 3}, {4, 1}});
  padded.download();
  const FitResult expected = fit_normals(get_context(), points);
  for (int i = 0; i < 4 * count; ++i)
    ASSERT_EQ(padded.get_values()[i], i % 4 < 3 ? expected.normals[i / 4 * 3 + i % 4] : 0) << i;
}

TEST_P(Normals, AreIdenticalForAnyThreadCount) {
  // One thread needs two batches for this point count, and the rounded coordinates make many distances equal.
  Points points = make_noisy_sphere(135'001, 100);
  for (Vec3d& p : points) p = {std::round(p.x), std::round(p.y), std::round(p.z)};
  const FitResult single_threaded = fit_normals(make_context({.threads = 1}), points, {.k = 6});
  const FitResult multi_threaded = fit_normals(make_context({.threads = 3}), points, {.k = 6});
  EXPECT_EQ(std::memcmp(single_threaded.normals.data(), multi_threaded.normals.data(),
                        single_threaded.normals.size() * sizeof(float)),
            0);
  EXPECT_EQ(
      std::memcmp(single_threaded.curvatures.data(), multi_threaded.curvatures.data(), points.size() * sizeof(float)),
      0);
}

TEST_P(Normals, AreExactInADeepTree) {
  Points points = round_to_float(make_noisy_sphere(40'001));
  // All leaves are at about the same distance from the centre, so its traversal exceeds VisitedLeaves::capacity.
  points.front() = {0, 0, 0};
  points.back() = {1e4, 0, 0};
  expect_matches_reference(points, fit_normals(get_context(), points), 30, 499);
}

TEST_P(Normals, RejectInvalidArguments) {
  const Points points = make_noisy_sphere(10);
  EXPECT_THROW(fit_normals(get_context(), points, {.k = 2}), InputError);
  EXPECT_THROW(fit_normals(get_context(), points, {.k = max_normal_neighbours + 1}), InputError);
  EXPECT_THROW(fit_normals(get_context(), points, {.viewpoint = Vec3d{0, NAN, 0}}), InputError);
  const auto estimate_with_shapes = [&](std::int64_t columns, std::int64_t normals, std::int64_t curvatures) {
    estimate_normals(get_context(), View<const float, 2>(TestArray<float, 2>({10, columns}).upload(get_context())),
                     TestArray<float, 2>({normals, 3}).upload(get_context()),
                     TestArray<float, 1>({curvatures}).upload(get_context()));
  };
  EXPECT_NO_THROW(estimate_with_shapes(3, 10, 10));
  EXPECT_THROW(estimate_with_shapes(2, 10, 10), InputError);
  EXPECT_THROW(estimate_with_shapes(3, 9, 10), InputError);
  EXPECT_THROW(estimate_with_shapes(3, 10, 9), InputError);
}

RUN_ON(Normals, get_all_devices());

}  // namespace
}  // namespace rayknit
