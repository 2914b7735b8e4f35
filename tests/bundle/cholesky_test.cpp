#include "rayknit/bundle/cholesky/cholesky.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "rayknit/bundle/cholesky/bisection.h"
#include "rayknit/bundle/cholesky/envelope.h"
#include "support/devices.h"

namespace rayknit::cholesky {
namespace {

using Cholesky = DeviceTest;

/// Returns a ring in which each node is coupled with the next `radius` nodes, with shuffled node indices.
Cliques make_shuffled_ring(int count, int radius) {
  std::vector<int> labels(count);
  std::iota(labels.begin(), labels.end(), 0);
  std::shuffle(labels.begin(), labels.end(), std::mt19937(2));
  Cliques cliques;
  for (int node = 0; node < count; ++node) {
    for (int step = 0; step <= radius; ++step) cliques.add_member(labels[(node + step) % count]);
    cliques.finish_clique();
  }
  return cliques;
}

Cliques permute_nodes(const Cliques& cliques, const std::vector<int>& order) {
  std::vector<int> indices(order.size(), -1);
  for (int i = 0; i < std::ssize(order); ++i) indices.at(order[i]) = i;
  EXPECT_EQ(std::ranges::count(indices, -1), 0);
  Cliques result;
  for (int i = 0; i < cliques.size(); ++i) {
    for (const int node : cliques[i]) result.add_member(indices[node]);
    result.finish_clique();
  }
  return result;
}

/// Returns the length of the longest dependency chain of diagonal tiles.
int compute_dependency_depth(const TilePattern& pattern) {
  std::vector<int> depths(pattern.get_index().row_count, 1);
  for (const int tile : pattern.tiles_by_column) {
    const int row = pattern.tile_rows[tile];
    if (row != pattern.columns[tile]) depths[row] = std::max(depths[row], depths[pattern.columns[tile]] + 1);
  }
  return std::ranges::max(depths);
}

/// Solves a system whose matrix is the identity plus an outer product for each clique. Returns the largest error.
double compute_solution_error(const Context& context, int size, const Cliques& cliques) {
  std::mt19937 random(1);
  std::uniform_real_distribution distribution(-1., 1.);
  std::vector<double> x(size);
  for (double& value : x) value = distribution(random);
  std::vector<double> b = x;
  HostSystem system{TilePattern(size, cliques)};
  system.clear();
  for (int i = 0; i < size; ++i) system.at(i, i) = 1;
  std::vector<double> v(size);
  for (int i = 0; i < cliques.size(); ++i) {
    for (const int row : cliques[i]) v[row] = distribution(random);
    for (const int row : cliques[i]) {
      for (const int column : cliques[i]) {
        if (row >= column) system.at(row, column) += v[row] * v[column];
        b[row] += v[row] * v[column] * x[column];
      }
    }
  }
  EXPECT_TRUE(system.solve(context, b));
  double error = 0;
  for (int i = 0; i < size; ++i) error = std::isnan(b[i]) ? 1 : std::max(error, std::abs(b[i] - x[i]));
  return error;
}

// The condition numbers of the matrices are below 1000.
constexpr double tolerance = 1e-11;

TEST_P(Cholesky, SolvesFullMatricesOfAnySize) {
  for (const int size : {1, 5, 47, 48, 49, 150}) {
    Cliques all;
    for (int copy = 0; copy < 20; ++copy) {
      for (int i = 0; i < size; ++i) all.add_member(i);
      all.finish_clique();
    }
    EXPECT_LT(compute_solution_error(get_context(), size, all), tolerance) << size;
  }
}

TEST_P(Cholesky, SolvesARingInEitherOrder) {
  constexpr int size = 1501;
  const Cliques ring = make_shuffled_ring(size, 30);
  EXPECT_LT(compute_solution_error(get_context(), size, permute_nodes(ring, compute_banded_order(ring, size))),
            tolerance);
  EXPECT_LT(
      compute_solution_error(get_context(), size, permute_nodes(ring, compute_dissection_order(ring, size, tile_side))),
      tolerance);
}

TEST_P(Cholesky, RejectsAnIndefiniteMatrix) {
  HostSystem system{TilePattern(2, {})};
  system.clear();
  system.at(0, 0) = system.at(1, 1) = 1;
  system.at(1, 0) = 2;
  std::vector<double> b = {1, 1};
  EXPECT_FALSE(system.solve(get_context(), b));
}

RUN_ON(Cholesky, get_all_devices());

TEST(Ordering, KeepsARingSparseAndDissectionMakesItShallow) {
  constexpr int size = 20'000;
  const Cliques ring = make_shuffled_ring(size, 30);
  const TilePattern banded(size, permute_nodes(ring, compute_banded_order(ring, size)));
  const TilePattern dissected(size, permute_nodes(ring, compute_dissection_order(ring, size, tile_side)));
  EXPECT_LT(banded.get_index().tile_count, 4 * banded.get_index().row_count);
  EXPECT_LT(dissected.get_index().tile_count, 5 * dissected.get_index().row_count);
  EXPECT_LT(10 * compute_dependency_depth(dissected), compute_dependency_depth(banded));
}

TEST(Bisection, GivesEachIndexThePartThatContainsIt) {
  const auto bisection = Bisection::make_with_part_size(1003, 16);
  EXPECT_EQ(bisection.get_part_count(), 64);
  for (int index = 0; index < bisection.node_count; ++index) {
    ASSERT_LE(bisection.get_start(bisection.find_part(index)), index);
    ASSERT_GT(bisection.get_start(bisection.find_part(index) + 1), index);
  }
}

TEST(Bisection, CutsFewEdgesOfAGrid) {
  constexpr int side = 64;
  const auto get_node = [](int x, int y) { return (y * side + x) * 1237 % (side * side); };
  Cliques edges;
  for (int i = 0; i < side * (side - 1); ++i) {
    edges.add_pair(get_node(i % side, i / side), get_node(i % side, i / side + 1));
    edges.add_pair(get_node(i / side, i % side), get_node(i / side + 1, i % side));
  }
  const Bisection bisection{side * side, 4};
  const Cliques sorted = permute_nodes(edges, compute_bisection_order(edges, bisection));
  int cut_count = 0;
  for (int i = 0; i < sorted.size(); ++i)
    cut_count += bisection.find_part(sorted[i][0]) != bisection.find_part(sorted[i][1]) ? 1 : 0;
  // Sixteen squares cut 6 side edges, diagonal borders about twice as many, and a random order 120 side.
  EXPECT_LT(cut_count, 14 * side);
}

TEST(EnvelopeSystem, SolvesASingularRing) {
  constexpr int node_count = 50, node_size = 2;
  const Cliques ring = make_shuffled_ring(node_count, 1);
  EnvelopeSystem system(ring, node_count, node_size);
  EXPECT_LT(system.get_multiplication_count(), 20 * node_count * node_size);
  // The matrix is the Laplacian of the ring times ((2, 1), (1, 2)), so the solution is determined up to a constant.
  const auto get_weight = [](int row, int column) { return row == column ? 2. : 1.; };
  const auto get_expected = [](int node, int row) { return std::sin(node + 0.5 * row); };
  std::vector<double> x(std::size_t{node_count} * node_size);
  system.clear();
  for (int i = 0; i < 4 * ring.size(); ++i) {
    const int a = ring[i / 4][i % 2], b = ring[i / 4][i / 2 % 2];
    const double sign = a == b ? 1 : -1;
    if (system.is_stored(a, b))
      system.add_block(a, b, [&](int row, int column) { return sign * get_weight(row, column); });
    for (int k = 0; k < 4; ++k) x[node_size * a + k % 2] += sign * get_weight(k % 2, k / 2) * get_expected(b, k / 2);
  }
  system.factorize();
  system.solve(x);
  for (int i = 0; i < std::ssize(x); ++i)
    ASSERT_NEAR(x[i] - x[i % 2], get_expected(i / 2, i % 2) - get_expected(0, i % 2), tolerance);
}

TEST(TilePattern, StopsAboveMaxMultiplicationCount) {
  EXPECT_TRUE(std::isinf(TilePattern(20'000, make_shuffled_ring(20'000, 30), 1e9).multiplication_count));
}

}  // namespace
}  // namespace rayknit::cholesky
