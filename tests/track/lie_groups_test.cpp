#include "rayknit/track/lie_groups.h"

#include <numbers>

#include "support/arrays.h"
#include "support/devices.h"
#include "support/files.h"

namespace rayknit {
namespace lie_reference {
namespace {

using Row = std::vector<double>;
using Rows = std::vector<Row>;
using enum LieRowType;

/// The reference represents an element, a tangent and a point (in the first column) as a 4 x 4 matrix.
struct Matrix {
  long double m[4][4] = {};

  static Matrix make_identity() { return {{{1, 0, 0, 0}, {0, 1, 0, 0}, {0, 0, 1, 0}, {0, 0, 0, 1}}}; }

  friend Matrix operator*(const Matrix& a, const Matrix& b) {
    Matrix c;
    for (int i = 0; i < 64; ++i) c.m[i / 16][i / 4 % 4] += a.m[i / 16][i % 4] * b.m[i % 4][i / 4 % 4];
    return c;
  }
  /// Returns this matrix plus factor * other.
  [[nodiscard]] Matrix add(long double factor, const Matrix& other) const {
    Matrix sum = *this;
    for (int i = 0; i < 16; ++i) sum.m[i / 4][i % 4] += factor * other.m[i / 4][i % 4];
    return sum;
  }
  [[nodiscard]] Row to_row() const {
    Row row;
    for (int i = 0; i < 16; ++i) row.push_back(static_cast<double>(m[i / 4][i % 4]));
    return row;
  }
};

Matrix compute_matrix_exponential(const Matrix& a) {
  Matrix result = Matrix::make_identity();
  for (int i = 11; i > 0; --i) result = Matrix::make_identity().add(1.L / (128 * i), a * result);
  for (int i = 0; i < 7; ++i) result = result * result;
  return result;
}

Matrix invert_similarity(const Matrix& x) {
  const long double squared_scale = square(x.m[0][0]) + square(x.m[0][1]) + square(x.m[0][2]);
  Matrix inverse = Matrix::make_identity();
  for (int i = 0; i < 3; ++i) {
    for (int j = 0; j < 3; ++j) {
      inverse.m[i][j] = x.m[j][i] / squared_scale;
      inverse.m[i][3] -= inverse.m[i][j] * x.m[j][3];
    }
  }
  return inverse;
}

double compute_dot_product(const Row& a, const Row& b) {
  double sum = 0;
  for (std::size_t i = 0; i < std::min(a.size(), b.size()); ++i) sum += a[i] * b[i];
  return sum;
}

/// Conversions between a group's rows and matrices.
struct Layout {
  explicit Layout(LieGroup lie_group)
      : group(lie_group), offset(group >= LieGroup::se3 ? 3 : 0), size(get_lie_row_size(group, tangent)) {}

  [[nodiscard]] bool has_scale() const { return size > offset + 3; }

  [[nodiscard]] Matrix to_matrix(LieRowType type, const Row& row) const {
    if (type != element && type != tangent) return {{{row[0]}, {row[1]}, {row[2]}, {type == point ? 1 : row[3]}}};
    const long double x = row[offset], y = row[offset + 1], z = row[offset + 2];
    const Matrix skew{{{0, -z, y, 0}, {z, 0, -x, 0}, {-y, x, 0, 0}, {}}};
    const Matrix diagonal{{{1, 0, 0, 0}, {0, 1, 0, 0}, {0, 0, 1, 0}, {}}};
    Matrix result = skew.add(has_scale() ? row.back() : 0, diagonal);
    if (type == element) {
      const long double w = row[offset + 3];
      const long double factor = 2 / (x * x + y * y + z * z + w * w);
      result = Matrix().add(has_scale() ? row.back() : 1, diagonal.add(factor * w, skew).add(factor, skew * skew));
      result.m[3][3] = 1;
    }
    for (int i = 0; i < offset; ++i) result.m[i][3] = row[i];
    return result;
  }

  /// Returns the coordinates of a tangent or of a point.
  [[nodiscard]] Row to_coordinates(LieRowType type, const Matrix& matrix) const {
    const Row a = matrix.to_row();
    if (type == point) return {a[0], a[4], a[8]};
    if (type == homogeneous_point) return {a[0], a[4], a[8], a[12]};
    const Row all{a[3], a[7], a[11], a[9], a[2], a[4], a[0]};
    return {all.begin() + 3 - offset, all.begin() + 3 - offset + size};
  }

  [[nodiscard]] Matrix get_generator(int index) const {
    Row unit(size);
    unit[index] = 1;
    return to_matrix(tangent, unit);
  }

  /// For an element, the second-order term of the exponential is omitted, since a central difference cancels it.
  [[nodiscard]] Matrix perturb(LieRowType type, Matrix value, int index, long double step) const {
    if (type == element) return value.add(step, get_generator(index) * value);
    if (type == tangent) return value.add(step, get_generator(index));
    value.m[index][0] += step;
    return value;
  }

  LieGroup group;
  int offset;
  int size;
};

Matrix evaluate_reference(const Layout& layout, LieOperation operation, const std::array<Matrix, 2>& inputs) {
  const auto& [x, y] = inputs;
  switch (operation) {
    case LieOperation::exp: return compute_matrix_exponential(x);
    case LieOperation::invert: return invert_similarity(x);
    case LieOperation::adjoint: return x * y * invert_similarity(x);
    case LieOperation::to_matrix: return x;
    case LieOperation::transposed_adjoint: {
      // Pairs the matrices' coordinates without rounding them to double.
      Matrix result;
      for (int i = 0; i < layout.size; ++i) {
        const Matrix column = x * layout.get_generator(i) * invert_similarity(x);
        long double product = 0;
        for (const int entry : {3, 7, 11, 9, 2, 4, 0})
          product += column.m[entry / 4][entry % 4] * y.m[entry / 4][entry % 4];
        result = result.add(product, layout.get_generator(i));
      }
      return result;
    }
    default: return x * y;
  }
}

/// Returns the gradient for input `input_index` by central differences.
Row compute_reference_gradient(const Layout& layout, LieOperation operation, const std::array<Matrix, 2>& inputs,
                               int input_index, const Row& output_gradient) {
  constexpr long double step = 1e-6L;
  const LieSignature& signature = get_lie_signature(operation);
  const LieRowType type = signature.inputs[input_index].type;
  const Matrix to_tangent = signature.outputs[0] == element
                                ? invert_similarity(evaluate_reference(layout, operation, inputs))
                                : Matrix::make_identity();
  Row gradient(get_lie_row_size(layout.group, type));
  for (int i = 0; i < (type == element ? layout.size : std::ssize(gradient)); ++i) {
    Matrix derivative;
    for (const long double offset : {step, -step}) {
      std::array<Matrix, 2> perturbed = inputs;
      perturbed[input_index] = layout.perturb(type, inputs[input_index], i, offset);
      derivative = derivative.add(0.5L / offset, evaluate_reference(layout, operation, perturbed));
    }
    gradient[i] =
        compute_dot_product(output_gradient, layout.to_coordinates(signature.outputs[0], derivative * to_tangent));
  }
  return gradient;
}

constexpr std::array angles = {0., 1e-20, 1e-7, 1e-3, 0.9, 2., std::numbers::pi - 1e-4, std::numbers::pi, 3.3, 9.};
constexpr std::array log_scales = {0., -1e-5, 0.6, -2.};
/// One row for each angle and log-scale, and one more, so that the last pack is partial on every device.
constexpr int row_count = angles.size() * log_scales.size() + 1;

/// The values are floats, so both precisions get the same input. Quaternions are not normalized, and have either sign.
Rows make_rows(const Layout& layout, LieRowType type, RandomGenerator& generator) {
  Rows rows(row_count, Row(get_lie_row_size(layout.group, type)));
  for (std::size_t i = 0; i < rows.size(); ++i) {
    Row& row = rows[i];
    for (double& value : row) value = generator(-1, 1);
    if (type == element || type == tangent) {
      const double angle = angles[i % angles.size()];
      const double log_scale = log_scales[i / angles.size() % log_scales.size()];
      const double length = generator(0.5, 2) * (generator(-1, 1) < 0 ? -1 : 1);
      const Vec3d v = (type == tangent ? angle : length * std::sin(angle / 2)) * normalized(generator.next_vector(1));
      std::ranges::copy(std::array{v.x, v.y, v.z}, &row[layout.offset]);
      if (type == element) row[layout.offset + 3] = length * std::cos(angle / 2);
      if (layout.has_scale()) row.back() = type == element ? std::exp(log_scale) : log_scale;
    }
    for (double& value : row) value = static_cast<float>(value);
  }
  return rows;
}

Rows make_gradients(const Layout& layout, LieRowType type, RandomGenerator& generator) {
  Rows rows(row_count, Row(get_lie_row_size(layout.group, type)));
  for (Row& row : rows) std::ranges::generate(row, [&] { return generator.next_signed_float(1); });
  return rows;
}

template <class T>
std::vector<Rows> run_operation(const Context& context, LieOperation operation, LieGroup group,
                                const std::vector<Rows>& inputs) {
  const LieSignature& signature = get_lie_signature(operation);
  std::vector<TestArray<T, 2>> arrays;
  std::vector<View<const T, 2>> input_views;
  std::vector<View<T, 2>> output_views;
  for (const Rows& rows : inputs) {
    auto& array = arrays.emplace_back(TestArray<T, 2>({std::ssize(rows), std::ssize(rows[0])}, "input"));
    for (std::size_t i = 0; i < rows.size(); ++i) std::copy(rows[i].begin(), rows[i].end(), &array(i, 0));
    input_views.push_back(array.upload(context));
  }
  // Each output has one more row, which must keep its value.
  const std::int64_t count = std::ssize(inputs.back());
  for (int i = 0; i < signature.output_count; ++i) {
    auto& array = arrays.emplace_back(TestArray<T, 2>({count + 1, get_lie_row_size(group, signature.outputs[i])}));
    std::ranges::fill(array.get_values(), T(99));
    output_views.emplace_back(array.upload(context)).shape[0] = count;
  }
  apply_lie_operation<T>(context, operation, group, input_views, output_views);
  std::vector<Rows> outputs(signature.output_count);
  for (int i = 0; i < signature.output_count; ++i) {
    const std::vector<T>& values = arrays[inputs.size() + i].download();
    const std::int64_t size = output_views[i].shape[1];
    for (auto row = values.begin(); row != values.end(); row += size) outputs[i].emplace_back(row, row + size);
    EXPECT_EQ(outputs[i].back(), Row(size, 99));
    outputs[i].pop_back();
  }
  return outputs;
}

struct Precision {
  const char* name;
  decltype(&run_operation<float>) run;
  /// 40 roundings, relative to the largest value of a row. An angle of 9 alone amplifies its rounding tenfold.
  double tolerance;
};

constexpr std::array precisions = {Precision{"float", run_operation<float>, 40 * 0x1p-23},
                                   Precision{"double", run_operation<double>, 40 * 0x1p-52}};
constexpr std::array groups = {LieGroup::so3, LieGroup::rxso3, LieGroup::se3, LieGroup::sim3};

/// Returns the largest difference, relative to the largest expected value if that exceeds one.
double compute_relative_error(const Row& actual, const Row& expected) {
  return compute_max_difference(actual, expected) /
         std::max(1., compute_max_difference(expected, Row(expected.size())));
}

std::string describe_case(LieOperation operation, LieGroup group, const Precision& precision, int row) {
  return std::string(get_lie_signature(operation).name) + ", group " + std::to_string(std::to_underlying(group)) +
         ", " + precision.name + ", row " + std::to_string(row);
}

/// Random inputs of a forward operation, as rows and as matrices.
struct Inputs {
  Inputs(const Layout& layout, LieOperation operation, RandomGenerator& generator) : matrices(row_count) {
    const LieSignature& signature = get_lie_signature(operation);
    for (int i = 0; i < signature.input_count; ++i) {
      const LieRowType type = signature.inputs[i].type;
      rows.push_back(i > 0 && type == tangent ? make_gradients(layout, type, generator)
                                              : make_rows(layout, type, generator));
      for (int row = 0; row < row_count; ++row) matrices[row][i] = layout.to_matrix(type, rows[i][row]);
    }
  }

  std::vector<Rows> rows;
  std::vector<std::array<Matrix, 2>> matrices;
};

using LieGroups = DeviceTest;

TEST_P(LieGroups, ForwardOperationsMatchMatrixAlgebra) {
  using enum LieOperation;
  RandomGenerator generator;
  for (const LieGroup group : groups) {
    const Layout layout(group);
    for (const auto operation : {exp, invert, multiply, adjoint, transposed_adjoint, act, act_homogeneous, to_matrix}) {
      const LieRowType type = get_lie_signature(operation).outputs[0];
      const Inputs inputs(layout, operation, generator);
      Rows expected;
      for (const auto& matrices : inputs.matrices)
        expected.push_back(evaluate_reference(layout, operation, matrices).to_row());
      for (const Precision& precision : precisions) {
        const Rows results = precision.run(get_context(), operation, group, inputs.rows)[0];
        for (int i = 0; i < row_count; ++i) {
          const Row actual = type == matrix ? results[i] : layout.to_matrix(type, results[i]).to_row();
          ASSERT_LT(compute_relative_error(actual, expected[i]), precision.tolerance)
              << describe_case(operation, group, precision, i);
        }
      }
    }
  }
}

TEST_P(LieGroups, GradientsMatchFiniteDifferences) {
  using enum LieOperation;
  RandomGenerator generator;
  for (const LieGroup group : groups) {
    const Layout layout(group);
    for (const auto operation : {exp, invert, multiply, adjoint, transposed_adjoint, act, act_homogeneous}) {
      const auto backward = LieOperation{std::to_underlying(exp_backward) + std::to_underlying(operation)};
      Inputs inputs(layout, operation, generator);
      inputs.rows.insert(inputs.rows.begin(),
                         make_gradients(layout, get_lie_signature(operation).outputs[0], generator));
      const std::array results = {precisions[0].run(get_context(), backward, group, inputs.rows),
                                  precisions[1].run(get_context(), backward, group, inputs.rows)};
      for (int i = 0; i < row_count; ++i) {
        for (int input = 0; input < std::ssize(results[0]); ++input) {
          const Row expected =
              compute_reference_gradient(layout, operation, inputs.matrices[i], input, inputs.rows[0][i]);
          // The differences are accurate to 1e-10: the rounding of a long double exponential, divided by the step.
          for (int p = 0; p < 2; ++p) {
            ASSERT_LT(compute_relative_error(results[p][input][i], expected), precisions[p].tolerance + 1e-9)
                << describe_case(backward, group, precisions[p], i) << ", input " << input;
          }
        }
      }
    }
  }
}

TEST_P(LieGroups, LogarithmInvertsTheExponentialAndItsJacobian) {
  using enum LieOperation;
  RandomGenerator generator;
  for (const LieGroup group : groups) {
    const Layout layout(group);
    const Rows x = make_rows(layout, element, generator);
    const Rows g = make_gradients(layout, tangent, generator);
    const Rows b = make_gradients(layout, tangent, generator);
    for (const Precision& precision : precisions) {
      const Rows a = precision.run(get_context(), log, group, {x})[0];
      const Rows gradient = precision.run(get_context(), log_backward, group, {g, x})[0];
      const Rows round_trip = precision.run(get_context(), exp_backward, group, {gradient, a})[0];
      const Rows solved = precision.run(get_context(), inverse_jacobian, group, {x, b})[0];
      for (int i = 0; i < row_count; ++i) {
        SCOPED_TRACE(describe_case(log, group, precision, i));
        ASSERT_LT(compute_relative_error(compute_matrix_exponential(layout.to_matrix(tangent, a[i])).to_row(),
                                         layout.to_matrix(element, x[i]).to_row()),
                  precision.tolerance);
        const double* q = &x[i][layout.offset];
        const double* phi = &a[i][layout.offset];
        const double angle = 2 * std::atan2(std::hypot(q[0], q[1], q[2]), std::abs(q[3]));
        ASSERT_NEAR(std::hypot(phi[0], phi[1], phi[2]), angle, precision.tolerance * angle);
        ASSERT_LT(compute_relative_error(round_trip[i], g[i]), precision.tolerance);
        ASSERT_EQ(gradient[i].back(), 0);
        ASSERT_NEAR(compute_dot_product(g[i], solved[i]), compute_dot_product(gradient[i], b[i]), precision.tolerance);
      }
    }
  }
}

TEST_P(LieGroups, ProjectorIsTheDerivativeOfTheStoredElement) {
  using enum LieOperation;
  RandomGenerator generator;
  for (const LieGroup group : groups) {
    const Layout layout(group);
    const int side = layout.size + 1;
    const Rows x = make_rows(layout, element, generator);
    Rows expected(row_count, Row(side * side));
    for (int column = 0; column < layout.size; ++column) {
      for (const double step : {1e-5, -1e-5}) {
        Row epsilon(layout.size);
        epsilon[column] = step;
        const Rows motion = run_operation<double>(get_context(), exp, group, {{epsilon}})[0];
        const Rows moved = run_operation<double>(get_context(), multiply, group, {motion, x})[0];
        for (int i = 0; i < row_count * side; ++i)
          expected[i / side][i % side * side + column] += moved[i / side][i % side] / (2 * step);
      }
    }
    for (const Precision& precision : precisions) {
      const Rows results = precision.run(get_context(), LieOperation::projector, group, {x})[0];
      for (int i = 0; i < row_count; ++i) {
        ASSERT_LT(compute_relative_error(results[i], expected[i]), precision.tolerance + 1e-9)
            << describe_case(LieOperation::projector, group, precision, i);
      }
    }
  }
}

TEST_P(LieGroups, ARowIsIndependentOfItsNeighborsAndOfBroadcasting) {
  RandomGenerator generator;
  const Layout layout(LieGroup::sim3);
  Rows a = make_rows(layout, tangent, generator);
  a[3][4] = INFINITY;
  a[4][6] = NAN;
  const Rows x = make_rows(layout, element, generator);
  Rows points;
  Rows repeated;
  for (int i = 0; i < 101 * row_count; ++i) {
    points.push_back({generator(-1, 1), generator(-1, 1), generator(-1, 1)});
    repeated.push_back(x[i / 101]);
  }
  for (const Precision& precision : precisions) {
    const Rows results = precision.run(get_context(), LieOperation::exp, layout.group, {a})[0];
    EXPECT_TRUE(std::isnan(results[3][6]) && std::isnan(results[4][7]));
    for (const int i : {0, 2, 5, 9, row_count - 1})
      EXPECT_EQ(precision.run(get_context(), LieOperation::exp, layout.group, {{a[i]}})[0][0], results[i]);
    EXPECT_TRUE(precision.run(get_context(), LieOperation::act, layout.group, {x, points}) ==
                precision.run(get_context(), LieOperation::act, layout.group, {repeated, points}));
  }
  points.pop_back();
  const std::vector<Rows> inputs{x, points};
  EXPECT_THAT([&] { run_operation<float>(get_context(), LieOperation::act, layout.group, inputs); },
              throws_input_error("input has 41 rows", "4140"));
}

RUN_ON(LieGroups, get_all_devices());

}  // namespace
}  // namespace lie_reference
}  // namespace rayknit
