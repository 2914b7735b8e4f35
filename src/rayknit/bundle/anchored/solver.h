#pragma once

#include "rayknit/bundle/anchored/kernel_args.h"
#include "rayknit/bundle/anchored/node_layout.h"

namespace rayknit::anchored {

/// A problem whose shapes and options have been validated. The kernels validate its indices.
struct Task {
  PointType points;
  Problem problem;
  NodeLayout layout;
  /// Only the edges, their limits, `free_frame_count` and `expected_strip_count` are set.
  BuildGraph build;

  // The functions of forks.h only.
  PairTerms pair_terms = {};
  /// Whether the steps after the first one update a clamped copy of the disparities.
  bool updates_disparities_once = false;
  /// If their data is not null, these receive the results of LinearizeDisparities before any step.
  Field<float> curvatures = {};
  Field<float> gradients = {};
};

struct Solution {
  AnchoredSummary summary;
  /// If the status reports invalid input, no array has been modified.
  SolverStatus status;
};

/// For a small problem (a sliding window), all kernels are enqueued before one synchronization. A larger graph is first
/// downloaded, to compute a fill-reducing order.
Solution solve(const Context& context, Task task, const AnchoredOptions& options);

/// Validates the shapes and options of a dense problem.
Task make_dense_task(const DenseProblem& problem, const AnchoredOptions& options);

/// Solves a task that make_dense_task() made from `problem`. Throws InputError for an invalid index or row count.
AnchoredSummary solve_dense_task(const Context& context, Task task, const DenseProblem& problem,
                                 const AnchoredOptions& options);

}  // namespace rayknit::anchored
