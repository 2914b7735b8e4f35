#include "rayknit/track/loop_closure/pose_graph.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "rayknit/bundle/pose_graph/solve.h"
#include "rayknit/compute/scratch.h"
#include "rayknit/estimation/least_squares.h"

namespace rayknit::loop_closure {
namespace {

constexpr int tangent_size = 7;
constexpr int max_pose_graph_iteration_count = 20;
/// The solver has converged if a step changes no residual by this many standard deviations.
constexpr double residual_tolerance = 0.01;
/// The scale of the robust losses, in standard deviations.
constexpr double loop_loss_scale = 3;
/// A Gaussian error with seven degrees of freedom exceeds this norm with a probability below 1e-4.
constexpr double max_standardized_error = 5.5;
/// Drift cannot bring a nearly straight path back to its start, although its linearized covariance may allow that.
constexpr double max_drift_per_path_length = 0.8;
/// An error of the calibration changes the scale in the same direction at every step. This is the standard deviation of
/// that bias, as a fraction of PoseDeviation::scale.
constexpr double scale_bias_fraction = 0.1;

/// A small similarity that multiplies a pose from the left: p -> p + cross(rotation, p) + translation + scale p.
struct Tangent {
  Vec3d rotation{0, 0, 0};
  Vec3d translation{0, 0, 0};
  double scale = 0;
};
using TangentArray = std::array<double, tangent_size>;

TangentArray to_array(const Tangent& tangent) { return std::bit_cast<TangentArray>(tangent); }

Tangent make_basis_tangent(int axis) {
  TangentArray values{};
  values.at(axis) = 1;
  return std::bit_cast<Tangent>(values);
}

int get_dimension(ScaleMode mode) { return mode == ScaleMode::fixed ? tangent_size - 1 : tangent_size; }

/// Returns the tangent t' with t' `pose` = `pose` t.
Tangent apply_adjoint(const ScaledPose& pose, const Tangent& t) {
  const Vec3d rotation = pose.rotation * t.rotation;
  return {rotation,
          pose.scale * (pose.rotation * t.translation) + cross(pose.translation, rotation) - t.scale * pose.translation,
          t.scale};
}

Tangent to_residual(const ScaledPose& error) {
  return {error.rotation.vector(), error.translation, std::log(error.scale)};
}

TangentArray standardize(const Tangent& t, const PoseDeviation& deviation) {
  return to_array(
      {1 / deviation.rotation * t.rotation, 1 / deviation.translation * t.translation, t.scale / deviation.scale});
}

ScaledPose get_relative_pose(const PoseGraphProblem& problem, const PoseConstraint& constraint) {
  return problem.camera_from_world[constraint.second] * problem.camera_from_world[constraint.first].inverse();
}

TangentArray compute_residual(const PoseGraphProblem& problem, const PoseConstraint& constraint) {
  return standardize(to_residual(get_relative_pose(problem, constraint) * constraint.second_from_first.inverse()),
                     constraint.deviation);
}

double compute_norm(const TangentArray& values, ScaleMode mode) {
  return sqrt(std::inner_product(values.begin(), values.begin() + get_dimension(mode), values.begin(), 0.));
}

/// Returns for each node the index of the first constraint on a shortest path to `root`, or -1.
std::vector<int> find_paths_to_node(const PoseGraphProblem& problem, int root) {
  // Each node's constraints form a linked list of ends. The end 2 i + 1 is the second node of constraint i.
  std::vector<int> first_ends(problem.camera_from_world.size(), -1), next_ends;
  for (const PoseConstraint& constraint : problem.constraints) {
    for (const int node : {constraint.first, constraint.second})
      next_ends.push_back(std::exchange(first_ends[node], static_cast<int>(next_ends.size())));
  }
  std::vector<int> path_constraints(first_ends.size(), -1), queue{root};
  for (std::size_t i = 0; i < queue.size(); ++i) {
    for (int end = first_ends[queue[i]]; end >= 0; end = next_ends[end]) {
      const PoseConstraint& constraint = problem.constraints[end / 2];
      const int neighbor = end % 2 == 0 ? constraint.second : constraint.first;
      if (neighbor == root || path_constraints[neighbor] >= 0) continue;
      path_constraints[neighbor] = end / 2;
      queue.push_back(neighbor);
    }
  }
  return path_constraints;
}

/// A constraint on the path of a loop, directed towards the loop's second node.
struct PathStep {
  ScaledPose next_from_previous;
  PoseDeviation deviation;
  /// The change of the logarithm of its scale under a bias of one standard deviation.
  double scale_bias;
};

/// Returns the steps from the loop's second node back to its first, or none if they are not connected. They are the
/// measurements, since the poses may not satisfy recent loops yet.
std::vector<PathStep> list_path_steps(const PoseGraphProblem& problem, const PoseConstraint& loop) {
  const std::vector<int> path_constraints = find_paths_to_node(problem, loop.first);
  std::vector<PathStep> steps;
  for (int node = loop.second; path_constraints[node] >= 0;) {
    const PoseConstraint& constraint = problem.constraints[path_constraints[node]];
    const bool is_forward = constraint.second == node;
    steps.push_back({is_forward ? constraint.second_from_first : constraint.second_from_first.inverse(),
                     constraint.deviation, (is_forward ? 1 : -1) * scale_bias_fraction * constraint.deviation.scale});
    node = is_forward ? constraint.first : constraint.second;
  }
  return steps;
}

/// Distributes the loop's error of scale over `steps` in the most likely way, and returns its squared standardized
/// value. The other errors depend on a large one nonlinearly.
double remove_scale_error(const PoseConstraint& loop, std::span<PathStep> steps) {
  double error = -std::log(loop.second_from_first.scale), variance = square(loop.deviation.scale), bias = 0;
  for (const PathStep& step : steps) {
    error += std::log(step.next_from_previous.scale);
    variance += square(step.deviation.scale);
    bias += step.scale_bias;
  }
  variance += square(bias);
  for (PathStep& step : steps) {
    const double gain = (square(step.deviation.scale) + step.scale_bias * bias) / variance;
    step.next_from_previous = ScaledPose{.scale = std::exp(-gain * error)} * step.next_from_previous;
  }
  return square(error) / variance;
}

/// Adds the covariance of a constraint, expressed in a target frame, to the `hessian` of `covariance`.
void add_covariance(const PoseDeviation& deviation, const ScaledPose& target_from_second, ScaleMode mode,
                    NormalEquations<tangent_size>& covariance) {
  for (int axis = 0; axis < get_dimension(mode); ++axis) {
    const double variance = square(axis < 3 ? deviation.rotation : axis < 6 ? deviation.translation : deviation.scale);
    covariance.add_residual(0, to_array(apply_adjoint(target_from_second, make_basis_tangent(axis))), variance);
  }
}

/// The arrays of a PoseGraph, in host memory.
struct Linearization {
  std::vector<float> by_first, by_second, errors;
  /// The solver fixes its last nodes, so node 0 is renumbered as the last.
  std::vector<std::int64_t> first, second;

  Linearization(std::size_t edge_count, int size)
      : by_first(edge_count * size * size),
        by_second(by_first.size()),
        errors(edge_count * size),
        first(edge_count),
        second(edge_count) {}

  void set_edge(const PoseGraphProblem& problem, std::size_t index, bool is_redescending) {
    const PoseConstraint& constraint = problem.constraints[index];
    const int size = get_dimension(problem.scale_mode);
    const std::int64_t node_count = std::ssize(problem.camera_from_world);
    first[index] = (constraint.first + node_count - 1) % node_count;
    second[index] = (constraint.second + node_count - 1) % node_count;
    const ScaledPose relative = get_relative_pose(problem, constraint);
    const ScaledPose error = relative * constraint.second_from_first.inverse();
    const TangentArray residual = standardize(to_residual(error), constraint.deviation);
    // The factor is the square root of the weight of the Geman-McClure or the Huber loss.
    const double ratio = constraint.is_loop ? compute_norm(residual, problem.scale_mode) / loop_loss_scale : 0;
    const double factor = is_redescending ? 1 / (1 + square(ratio)) : 1 / sqrt(max(ratio, 1.));
    const auto differentiate = [&](Tangent t) {
      t.translation = t.translation + cross(t.rotation, error.translation) + t.scale * error.translation;
      return standardize(t, constraint.deviation);
    };
    for (int axis = 0; axis < size; ++axis) {
      const TangentArray first_column = differentiate(apply_adjoint(relative, make_basis_tangent(axis)));
      const TangentArray second_column = differentiate(make_basis_tangent(axis));
      for (int row = 0; row < size; ++row) {
        by_first[(index * size + row) * size + axis] = static_cast<float>(-factor * first_column[row]);
        by_second[(index * size + row) * size + axis] = static_cast<float>(factor * second_column[row]);
      }
      errors[index * size + axis] = static_cast<float>(factor * residual[axis]);
    }
  }
};

PoseGraphStep compute_step(const Context& context, const PoseGraphProblem& problem, bool is_redescending) {
  const int size = get_dimension(problem.scale_mode);
  const std::int64_t edge_count = std::ssize(problem.constraints);
  Linearization arrays(edge_count, size);
  context.threads().for_each_chunk(edge_count, 256, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) arrays.set_edge(problem, i, is_redescending);
  });
  Scratch scratch(context.get_arena());
  // A long chain bends at very little cost, so the damping only keeps the system positive definite.
  return solve_pose_graph(
      context,
      {.by_first = view_of(scratch.upload(arrays.by_first), {edge_count, size, size}),
       .by_second = view_of(scratch.upload(arrays.by_second), {edge_count, size, size}),
       .first = view_of(arrays.first.data(), {edge_count}),
       .second = view_of(arrays.second.data(), {edge_count}),
       .errors = view_of(scratch.upload(arrays.errors), {edge_count, size})},
      {.absolute_damping = 1e-20, .relative_damping = 1e-12, .free_nodes = std::ssize(problem.camera_from_world) - 1});
}

/// Moves the camera's centre along a straight line, and rotates and scales about it. The steps of a long chain are
/// large, and nearly linear in that form.
void apply_step(std::span<const float> values, ScaledPose& camera_from_world) {
  TangentArray step_values{};
  std::ranges::copy(values, step_values.begin());
  const auto step = std::bit_cast<Tangent>(step_values);
  camera_from_world = ScaledPose{.rotation = Rotation::from_vector(step.rotation), .scale = std::exp(step.scale)} *
                      ScaledPose{.translation = step.translation} * camera_from_world;
  camera_from_world.rotation = Rotation::from_vector(camera_from_world.rotation.vector());
}

}  // namespace

bool is_loop_plausible(const PoseGraphProblem& problem, const PoseConstraint& loop) {
  std::vector<PathStep> steps = list_path_steps(problem, loop);
  if (steps.empty()) return true;
  const double scale_cost = problem.scale_mode == ScaleMode::fixed ? 0 : remove_scale_error(loop, steps);
  NormalEquations<tangent_size> covariance;
  add_covariance(loop.deviation, {}, problem.scale_mode, covariance);
  ScaledPose second_from_node;
  double path_length = 0, translation_variance = square(loop.deviation.translation);
  for (const PathStep& step : steps) {
    add_covariance(step.deviation, second_from_node, problem.scale_mode, covariance);
    translation_variance += square(second_from_node.scale * step.deviation.translation);
    path_length += second_from_node.scale * norm(step.next_from_previous.translation);
    second_from_node = second_from_node * step.next_from_previous;
  }
  Tangent error = to_residual(second_from_node * loop.second_from_first.inverse());
  if (norm(error.translation) >
      max_drift_per_path_length * path_length + max_standardized_error * sqrt(translation_variance))
    return false;
  error.scale = 0;
  if (problem.scale_mode == ScaleMode::fixed) covariance.hessian.back() = 1;
  covariance.gradient = to_array(error);
  const TangentArray step = covariance.compute_step();
  const double pose_cost = -std::inner_product(step.begin(), step.end(), covariance.gradient.begin(), 0.);
  return scale_cost + pose_cost < square(max_standardized_error);
}

PoseGraphOptimizer::PoseGraphOptimizer(const Context& context, PoseGraphProblem problem)
    : context_(&context), problem_(std::move(problem)), is_finished_(problem_.constraints.empty()) {}

void PoseGraphOptimizer::run_iteration() {
  if (is_finished_) return;
  std::vector<TangentArray> previous_residuals;
  for (const PoseConstraint& constraint : problem_.constraints)
    previous_residuals.push_back(compute_residual(problem_, constraint));
  const PoseGraphStep step = compute_step(*context_, problem_, is_redescending_);
  const int size = get_dimension(problem_.scale_mode);
  for (std::int64_t i = 0; i < min(step.nodes, std::ssize(problem_.camera_from_world) - 1); ++i)
    apply_step(std::span(step.values).subspan(i * size, size), problem_.camera_from_world[i + 1]);

  double max_change = 0, max_loop_error = 0;
  for (std::size_t i = 0; i < previous_residuals.size(); ++i) {
    const TangentArray residual = compute_residual(problem_, problem_.constraints[i]);
    for (int k = 0; k < size; ++k) max_change = max(max_change, abs(residual[k] - previous_residuals[i][k]));
    if (problem_.constraints[i].is_loop)
      max_loop_error = max(max_loop_error, compute_norm(residual, problem_.scale_mode));
  }
  const bool has_converged = max_change < residual_tolerance;
  is_finished_ = ++iteration_count_ == max_pose_graph_iteration_count ||
                 (has_converged && (is_redescending_ || max_loop_error < loop_loss_scale));
  is_redescending_ = is_redescending_ || has_converged || 2 * iteration_count_ >= max_pose_graph_iteration_count;
}

std::vector<int> PoseGraphOptimizer::find_outliers() const {
  std::vector<int> outliers;
  for (int i = 0; i < std::ssize(problem_.constraints); ++i) {
    const PoseConstraint& constraint = problem_.constraints[i];
    if (constraint.is_loop &&
        !(compute_norm(compute_residual(problem_, constraint), problem_.scale_mode) < max_standardized_error))
      outliers.push_back(i);
  }
  return outliers;
}

std::vector<int> optimize_pose_graph(const Context& context, PoseGraphProblem& problem) {
  PoseGraphOptimizer optimizer(context, problem);
  while (!optimizer.is_finished()) optimizer.run_iteration();
  problem.camera_from_world = optimizer.get_problem().camera_from_world;
  return optimizer.find_outliers();
}

}  // namespace rayknit::loop_closure
