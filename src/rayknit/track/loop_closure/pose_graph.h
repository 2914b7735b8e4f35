#pragma once

// A robust pose graph over Sim(3) (Strasdat, Montiel and Davison 2010) or SE(3). A node is a camera_from_world.

#include <span>
#include <vector>

#include "rayknit/compute/context.h"
#include "rayknit/geometry/similarity.h"
#include "rayknit/track/loop_closure/scaled_pose.h"

namespace rayknit::loop_closure {

/// The standard deviations of a relative pose. Each must be positive.
struct PoseDeviation {
  /// In radians.
  double rotation = 1;
  /// In the unit of length of the second camera's frame.
  double translation = 1;
  /// Of the logarithm of the scale. ScaleMode::fixed ignores it.
  double scale = 1;
};

/// A measurement of the relative pose of two different nodes.
struct PoseConstraint {
  int first = 0, second = 0;
  ScaledPose second_from_first = {};
  PoseDeviation deviation = {};
  /// A loop constraint may be false. The others are odometry, and must connect all nodes.
  bool is_loop = false;
};

struct PoseGraphProblem {
  /// Node 0 is fixed.
  std::vector<ScaledPose> camera_from_world = {};
  std::vector<PoseConstraint> constraints = {};
  /// ScaleMode::fixed selects SE(3).
  ScaleMode scale_mode = ScaleMode::fixed;
};

/// Returns whether drift can explain the error of `loop`, which is not yet one of the constraints. The covariance of
/// the drift is accumulated along the shortest path of constraints between the loop's nodes. Repeated structure fails
/// this test, unless its copies are closer to each other than the drift. Nodes without a path pass it.
bool is_loop_plausible(const PoseGraphProblem& problem, const PoseConstraint& loop);

/// Gauss-Newton with a robust loss, which rejects a loop that other loops contradict. A false loop that only
/// contradicts the odometry would bend it, so each loop must have passed is_loop_plausible(). The caller schedules the
/// iterations, each of which takes time in proportion to the number of nodes.
class PoseGraphOptimizer {
 public:
  PoseGraphOptimizer(const Context& context, PoseGraphProblem problem);

  /// Does nothing once is_finished() is true.
  void run_iteration();
  [[nodiscard]] bool is_finished() const { return is_finished_; }

  [[nodiscard]] const PoseGraphProblem& get_problem() const { return problem_; }
  /// Returns the ascending indices of the loop constraints that contradict the current poses.
  [[nodiscard]] std::vector<int> find_outliers() const;

 private:
  const Context* context_;
  PoseGraphProblem problem_;
  int iteration_count_ = 0;
  /// Whether the convex loss of the first iterations has been replaced by one that ignores outliers.
  bool is_redescending_ = false;
  bool is_finished_ = false;
};

/// Runs a PoseGraphOptimizer to its end, updates the poses of `problem`, and returns find_outliers().
std::vector<int> optimize_pose_graph(const Context& context, PoseGraphProblem& problem);

}  // namespace rayknit::loop_closure
