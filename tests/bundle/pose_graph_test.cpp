#include <Eigen/Cholesky>

#include "rayknit/bundle/pose_graph/solve.h"
#include "support/arrays.h"
#include "support/devices.h"
#include "support/files.h"

namespace rayknit {
namespace {

/// The graph is a chain with loop closures and a repeated edge.
class PoseGraphs : public DeviceTest {
 protected:
  static constexpr int node_count = 70;
  static constexpr int edge_count = node_count + 3;
  static constexpr int node_size = 7;

  PoseGraphs() {
    for (int i = 1; i < node_count; ++i) {
      first_.push_back(i);
      second_.push_back(i - 1);
    }
    RandomGenerator generator;
    for (int i = 0; i < edge_count * node_size * node_size; ++i) {
      const float unit = i % node_size == i / node_size % node_size ? 1 : 0;
      by_first_.get_values()[i] = unit + generator.next_signed_float(0.2);
      by_second_.get_values()[i] = -unit + generator.next_signed_float(0.2);
    }
    for (float& error : errors_.get_values()) error = generator.next_signed_float(0.1);
  }

  PoseGraphStep solve_graph(const PoseGraphOptions& options) {
    PoseGraphStep step =
        solve_pose_graph(get_context(),
                         {by_first_.upload(get_context()), by_second_.upload(get_context()),
                          view_of(first_.data(), {edge_count}, "first"),
                          view_of(second_.data(), {edge_count}, "second"), errors_.upload(get_context())},
                         options);
    return step;
  }

  void TearDown() override { by_first_ = by_second_ = {{0, 0, 0}}, errors_ = {{0, 0}}; }

  std::vector<std::int64_t> first_{3, 60, 60, 25};
  std::vector<std::int64_t> second_{50, 10, 10, 69};
  TestArray<float, 3> by_first_{{edge_count, node_size, node_size}};
  TestArray<float, 3> by_second_{{edge_count, node_size, node_size}};
  TestArray<float, 2> errors_{{edge_count, node_size}};
};

TEST_P(PoseGraphs, StepMatchesTheDenseNormalEquations) {
  for (const int free_node_count : {node_count, 55, 1}) {
    Eigen::MatrixXd jacobian = Eigen::MatrixXd::Zero(edge_count * node_size, node_count * node_size);
    for (int row = 0; row < edge_count * node_size; ++row) {
      for (int i = 0; i < node_size; ++i) {
        jacobian(row, first_[row / node_size] * node_size + i) = by_first_(0, row, i);
        jacobian(row, second_[row / node_size] * node_size + i) = by_second_(0, row, i);
      }
    }
    const Eigen::MatrixXd free_jacobian = jacobian.leftCols(free_node_count * node_size);
    Eigen::MatrixXd matrix = free_jacobian.transpose() * free_jacobian;
    matrix.diagonal() = (1 + 1e-6) * matrix.diagonal().array() + 1e-5;
    std::vector<double> expected(node_count * node_size);
    Eigen::VectorXd::Map(expected.data(), free_node_count * node_size) =
        matrix.llt().solve(-free_jacobian.transpose() *
                           Eigen::VectorXf::Map(errors_.get_values().data(), edge_count * node_size).cast<double>());
    // The result is rounded to float.
    EXPECT_LT(compute_max_difference(
                  solve_graph({1e-5, 1e-6, free_node_count == node_count ? -1 : free_node_count}).values, expected),
              1e-6)
        << free_node_count;
  }
}

TEST_P(PoseGraphs, InvalidGraphsAreRejected) {
  errors_(4, 2) = NAN;
  EXPECT_THAT([&] { solve_graph({}); }, throws_input_error("no finite step"));
  second_[1] = 60;
  EXPECT_THAT([&] { solve_graph({}); }, throws_input_error("first[1] and second[1] are both 60"));
  second_[1] = -1;
  EXPECT_THAT([&] { solve_graph({}); }, throws_input_error("second[1] is -1"));
}

RUN_ON(PoseGraphs, get_backend_devices());

}  // namespace
}  // namespace rayknit
