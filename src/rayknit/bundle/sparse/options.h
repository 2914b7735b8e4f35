#pragma once

#include <array>
#include <functional>
#include <limits>
#include <optional>
#include <string_view>

#include "rayknit/bundle/loss.h"
#include "rayknit/core/communicator.h"

namespace rayknit {

enum class LinearSolver { automatic, cholesky, conjugate_gradients };
inline constexpr std::array<std::string_view, 3> linear_solver_names = {"auto", "cholesky", "cg"};

enum class StopReason { converged, max_iterations, max_seconds, cancelled };
inline constexpr std::array<std::string_view, 4> stop_reason_names = {"converged", "max_iterations", "max_seconds",
                                                                      "cancelled"};

/// The state after an iteration. A rejected step leaves the cost unchanged.
struct Iteration {
  /// The time since adjust() was called.
  double seconds = 0;
  double cost = 0;
  /// The number of conjugate gradient steps.
  int steps = 0;
  bool used_cholesky = false;
};

struct AdjustOptions {
  Loss loss = Loss::squared;
  /// The error at which a robust loss starts to deviate from the squared loss.
  double loss_scale_px = 1;
  /// If set, observations with a larger error after a first, robust adjustment are excluded from a second one.
  std::optional<double> max_error_px = {};

  // These apply to all cameras, poses and points, in addition to those that the bundle marks as constant.
  bool fixed_focal_length = false;
  bool fixed_distortion = false;
  bool fixed_poses = false;
  /// Fixes the poses of cameras within their rigs.
  bool fixed_rigs = false;
  bool fixed_points = false;
  bool refine_principal_point = false;

  int max_iterations = 100;
  /// No iteration starts after this time.
  double max_seconds = std::numeric_limits<double>::infinity();
  /// The solver has converged when a step decreases the cost by less than this fraction.
  /// Unset: 1e-11 below 100,000 observations, and otherwise 1e-6.
  std::optional<double> tolerance = {};
  LinearSolver linear_solver = LinearSolver::automatic;
  /// The number of observations whose intermediate results are stored at a time, at 32 bytes each. Unset: the fastest
  /// size for the device.
  std::optional<int> slab_size = {};
  /// Called after each iteration. Returning false stops the solver and keeps the best state so far.
  std::function<bool(const Iteration&)> keep_going = {};
  /// The ranks that partition the points. All must call with the same bundle and options, on the same kind of device,
  /// and all get the same result. If one rank stops, all do.
  const Communicator* cluster = &Communicator::get_single_process();
};

}  // namespace rayknit
