#include "rayknit/estimation/least_squares.h"

#include <Eigen/Cholesky>

namespace rayknit {

void solve_symmetric_system(std::span<const double> matrix, std::span<double> vector) {
  const auto size = std::ssize(vector);
  Eigen::Map<Eigen::VectorXd> solution(vector.data(), size);
  solution = Eigen::Map<const Eigen::MatrixXd>(matrix.data(), size, size).ldlt().solve(solution);
}

}  // namespace rayknit
