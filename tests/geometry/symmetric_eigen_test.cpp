#include "rayknit/geometry/symmetric_eigen.h"

#include <cfloat>

#include "kernels/eigen_probe.h"
#include "rayknit/compute/launch.h"
#include "support/arrays.h"
#include "support/devices.h"
#include "support/jacobi.h"

namespace rayknit {
namespace {

using Matrices = std::vector<Symmetric3<double>>;

/// This is about sixteen rounding errors of a float.
constexpr double float_tolerance = 2e-6;

/// The eigenvalues of planes, lines and spheres, including repeated, nearly repeated and negative ones.
constexpr Vec3d test_spectra[] = {
    {1e-6, 0.3, 1}, {1e-2, 0.9, 1},  {2.5e-4, 1e-3, 1}, {2.5e-5, 1e-4, 1}, {0.3, 0.301, 1}, {0.3, 0.3001, 1},
    {0.01, 1, 1},   {0.98, 0.99, 1}, {1, 1, 1},         {1, 1, 1 + 1e-6},  {2, 2, 1},       {-1, 2, 3},
    {0, 0, 1},      {0, 1, 1},       {-1, 0, 1},        {-1, -1, 2},       {-3, -2, -1}};

/// Returns each test spectrum axis-aligned and under small and large rotations, followed by random spectra.
Matrices make_test_matrices() {
  RandomGenerator generator;
  Matrices matrices;
  const auto add_matrix = [&](Vec3d values, double max_angle) {
    const Rotation rotation = Rotation::from_vector(generator.next_vector(max_angle));
    const Mat3d axes{rotation * Vec3d{1, 0, 0}, rotation * Vec3d{0, 1, 0}, rotation * Vec3d{0, 0, 1}};
    const Mat3d m = Mat3d{values.x * axes.x, values.y * axes.y, values.z * axes.z} * transposed(axes);
    matrices.push_back({m.x.x, m.x.y, m.x.z, m.y.y, m.y.z, m.z.z});
  };
  for (const auto [a, b, c] : test_spectra) {
    for (const Vec3d values : {Vec3d{a, b, c}, Vec3d{b, c, a}, Vec3d{c, a, b}}) {
      for (const double max_angle : {0., 1e-30, 1e-20, 1e-16, 1e-12, 1e-7, 1e-3}) add_matrix(values, max_angle);
      for (int i = 0; i < 100; ++i) add_matrix(values, 3);
    }
  }
  for (int i = 0; i < 1000; ++i) add_matrix({generator(0, 1), generator(0, 1), generator(0, 1)}, 3);
  for (int i = 0; i < 1000; ++i) add_matrix(generator.next_vector(1), 3);
  return matrices;
}

Matrices scale_matrices(Matrices matrices, double scale) {
  for (Symmetric3<double>& matrix : matrices) matrix = scale * matrix;
  return matrices;
}

/// Succeeds if the residuals and the eigenvalue errors relative to |A|, and the orthogonality errors, are within
/// `tolerance`. NaN fails.
testing::AssertionResult is_eigensystem(const Symmetric3<double>& a, const Eigensystem3<double>& actual,
                                        double tolerance) {
  const std::array expected = compute_jacobi_eigenvalues({{a.xx, a.xy, a.xz}, {a.xy, a.yy, a.yz}, {a.xz, a.yz, a.zz}});
  const double size = std::max(-expected[0], expected[2]);
  const std::array values{actual.values.x, actual.values.y, actual.values.z};
  const std::array vectors{actual.vectors.x, actual.vectors.y, actual.vectors.z};
  bool is_correct = std::ranges::is_sorted(values);
  for (int i = 0; i < 3; ++i) {
    is_correct = is_correct && std::abs(values[i] - expected[i]) <= tolerance * size &&
                 norm(a * vectors[i] - values[i] * vectors[i]) <= tolerance * size &&
                 std::abs(dot(vectors[i], vectors[i]) - 1) <= tolerance &&
                 std::abs(dot(vectors[i], vectors[(i + 1) % 3])) <= tolerance;
  }
  if (is_correct) return testing::AssertionSuccess();
  return testing::AssertionFailure() << testing::PrintToString(std::array{a.xx, a.xy, a.xz, a.yy, a.yz, a.zz})
                                     << " gives " << testing::PrintToString(values);
}

class SymmetricEigen : public DeviceTest {
 protected:
  void expect_solved(const Matrices& matrices) const {
    const int width = static_cast<int>(matrices.size());
    std::vector<float> entries(6 * matrices.size());
    for (int i = 0; i < width; ++i) {
      const auto [xx, xy, xz, yy, yz, zz] = matrices[i];
      for (int row = 0; const double entry : {xx, xy, xz, yy, yz, zz}) entries[row++ * width + i] = narrow(entry);
    }
    const Buffer<float> input = copy_to_device(entries);
    TestArray<float, 2> results({12, width});
    launch(get_context(), {width}, SolveEigensystems{input.data(), results.upload(get_context()).data, width});
    results.download();
    for (int i = 0; i < width; ++i) {
      const auto get_entry = [&](int row) { return entries[row * width + i]; };
      const auto get_vector = [&](int row) { return Vec3d{results(row, i), results(row + 1, i), results(row + 2, i)}; };
      ASSERT_TRUE(is_eigensystem({get_entry(0), get_entry(1), get_entry(2), get_entry(3), get_entry(4), get_entry(5)},
                                 {get_vector(0), {get_vector(3), get_vector(6), get_vector(9)}}, float_tolerance));
    }
  }
};

TEST_P(SymmetricEigen, SolvesCloseAndEqualValuesOfEitherSign) { expect_solved(make_test_matrices()); }

TEST_P(SymmetricEigen, SolvesHugeTinyAndZeroMatrices) {
  for (const double scale : {1e38, 1e20, 1e12, 1e-12, 1e-20, 1e-30, 0.})
    expect_solved(scale_matrices(make_test_matrices(), scale));
  expect_solved({{FLT_MAX / 2, 0, 0, -FLT_MAX / 2, 0, 1}, {0, FLT_MAX / 2, 0, 0, 0, 0}, {0, 0, 0, 0, 0, 2 * FLT_MIN}});
}

TEST_P(SymmetricEigen, SolvesEntriesOfMixedMagnitudes) {
  RandomGenerator generator;
  Matrices matrices(5001);
  const auto generate_entry = [&] { return generator(-1, 1) * std::pow(10., generator(-25, 25)); };
  for (Symmetric3<double>& matrix : matrices)
    matrix = {generate_entry(), generate_entry(), generate_entry(),
              generate_entry(), generate_entry(), generate_entry()};
  expect_solved(matrices);
}

RUN_ON(SymmetricEigen, get_all_devices());

TEST(SymmetricEigenInDouble, KeepsAllDigitsOverTheWholeRange) {
  for (const Symmetric3<double>& matrix : make_test_matrices()) {
    for (const double scale : {1., 0x1p1020, 0x1p-1000}) {
      Eigensystem3<double> actual = compute_eigensystem(scale * matrix);
      actual.values = 1 / scale * actual.values;
      // The tolerance is a few tens of rounding errors, including the reference's.
      ASSERT_TRUE(is_eigensystem(matrix, actual, 1e-14)) << scale;
    }
  }
}

}  // namespace
}  // namespace rayknit
