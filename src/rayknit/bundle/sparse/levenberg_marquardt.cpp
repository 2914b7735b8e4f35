#include "rayknit/bundle/sparse/levenberg_marquardt.h"

#include <fmt/format.h>

#include <cmath>

#include "rayknit/bundle/sparse/retriangulate.h"
#include "rayknit/bundle/sparse/step_solver.h"
#include "rayknit/core/error.h"

namespace rayknit::sparse {
namespace {

/// The damping factor, updated as in Nielsen (1999). It multiplies the diagonal of J^T J (Jacobi scaling), so it is
/// independent of the units of the unknowns.
class Damping {
 public:
  explicit Damping(bool is_near_minimum = false) : value_(is_near_minimum ? 1e-9 : 1e-4) {}

  [[nodiscard]] DampingFactors get_factors() const {
    return {max(value_, pose_floor_), max(value_, intrinsics_floor_), max(value_, point_floor)};
  }
  [[nodiscard]] bool is_exhausted() const { return get_factors().poses > 1e8; }

  /// `ratio` is the actual cost decrease divided by the predicted decrease.
  void decrease_after_success(double ratio) {
    value_ = max(value_ * max(0.2, 1 - std::pow(2 * ratio - 1, 3)), min_value);
    failure_count_ = 0;
  }

  void increase_after_failure() { value_ *= std::exp2(++failure_count_ + 1); }

  /// Raises the lower bounds after rounding has made the system indefinite.
  void raise_floor() {
    // The cause is usually the gauge freedom, which does not involve the intrinsics.
    if (get_factors().poses > 1e-6) intrinsics_floor_ = 4 * get_factors().poses;
    pose_floor_ = 4 * get_factors().poses;
  }

 private:
  // The lower bounds keep the damping of each kind of unknown above the rounding error of its sums.
  static constexpr double min_value = 1e-14;
  static constexpr double point_floor = 1e-10;

  double value_;
  double pose_floor_ = 1e-9;
  double intrinsics_floor_ = 0;
  int failure_count_ = 0;
};

/// Below this size, converging to full precision is cheap.
constexpr std::size_t small_problem_observation_count = 100'000;

/// Every rank runs the complete loop. Each branch depends only on values reduced over all ranks, so all ranks take the
/// same path.
class LevenbergMarquardt {
 public:
  LevenbergMarquardt(const Context& context, const Bundle& bundle, const BundleState& start, const Shard& shard,
                     const std::vector<bool>& is_prior_ignored, const AdjustOptions& options, const Timer& timer,
                     const SolverSetup& setup)
      : context_(context),
        bundle_(bundle),
        start_(start),
        observations_(shard.get_all_observations()),
        options_(options),
        timer_(timer),
        starts_near_minimum_(setup.starts_near_minimum),
        normalization_(bundle, start, observations_),
        layout_(bundle, options, setup),
        motion_(context, buffers_, bundle, start, is_prior_ignored, layout_, normalization_),
        structure_(context, buffers_, bundle, start, shard, options, layout_.size, normalization_),
        damping_(setup.starts_near_minimum) {
    if (!setup.uses_coarse_space || options.fixed_points || options.linear_solver == LinearSolver::cholesky) return;
    coarse_space_.emplace(context, start, bundle, layout_, motion_,
                          Aggregation(bundle, start, observations_, layout_, normalization_));
    if (!coarse_space_->is_useful()) coarse_space_.reset();
  }

  std::optional<MinimizationResult> run() {
    cost_ = compute_candidate_cost();
    if (!(cost_ < square(max_representable_error_px) / 2)) return std::nullopt;
    buffers_.accept();
    MinimizationResult result{{}, StopReason::max_iterations, {{timer_.get_elapsed_seconds(), cost_}}};

    StepSolver solver(context_, layout_, motion_, structure_, options_.linear_solver,
                      coarse_space_ ? &*coarse_space_ : nullptr, starts_near_minimum_);
    for (int iteration_number = 1;
         iteration_number <= options_.max_iterations && result.stop_reason == StopReason::max_iterations;
         ++iteration_number) {
      if (!is_within_time_limit()) {
        result.stop_reason = StopReason::max_seconds;
        break;
      }
      Iteration& iteration = result.trace.emplace_back();
      const bool converged = run_iteration(solver, iteration);
      iteration.seconds = timer_.get_elapsed_seconds();
      iteration.cost = cost_;
      context_.report_progress("adjust", 1. * iteration_number / options_.max_iterations);
      if (!is_unanimous(*options_.cluster, !options_.keep_going || options_.keep_going(iteration)))
        result.stop_reason = StopReason::cancelled;
      if (converged) result.stop_reason = StopReason::converged;
    }
    result.state = download_state();
    return result;
  }

 private:
  [[nodiscard]] bool is_within_time_limit() const {
    return std::isinf(options_.max_seconds) ||
           is_unanimous(*options_.cluster, timer_.get_elapsed_seconds() < options_.max_seconds);
  }

  double compute_candidate_cost() {
    return structure_.compute_candidate_cost(motion_.get_candidate_images()) + motion_.compute_candidate_prior_cost();
  }

  double try_step(const StepSolver& solver) {
    // The points are updated first, because an in-place step overwrites the camera states that they read.
    structure_.set_candidate(motion_.get_images(), solver.get_step());
    motion_.set_candidate(solver.get_step());
    return compute_candidate_cost();
  }

  /// Returns whether the solver has converged.
  bool run_iteration(StepSolver& solver, Iteration& iteration) {
    const StepSolver::Step step = solver.solve(damping_.get_factors(), [&] { return is_within_time_limit(); });
    iteration.steps = step.step_count;
    iteration.used_cholesky = step.is_exact;
    if (!step.decrease) {
      damping_.raise_floor();
      return damping_.is_exhausted();
    }
    const double predicted_decrease = *step.decrease;
    const double min_decrease =
        cost_ * options_.tolerance.value_or(observations_.size() < small_problem_observation_count ? 1e-11 : 1e-6);
    double cost = try_step(solver);

    // A long step along a curved valley of the cost overshoots, and one or two cheap correction steps recover the
    // decrease.
    constexpr int max_correction_count = 2;
    constexpr double max_cost_ratio = 100;
    for (int i = 0; i < max_correction_count && predicted_decrease > min_decrease &&
                    cost > cost_ - predicted_decrease / 2 && cost < max_cost_ratio * cost_;
         ++i) {
      buffers_.start_from_candidate();
      iteration.steps += solver.solve_approximately(damping_.get_factors());
      cost = try_step(solver);
    }

    const double cost_decrease = cost_ - cost;
    if (cost_decrease > 0) {
      buffers_.accept();
      cost_ = cost;
      damping_.decrease_after_success(cost_decrease / predicted_decrease);
    } else {
      buffers_.reject();
      damping_.increase_after_failure();
    }
    const bool is_stalled =
        (predicted_decrease <= min_decrease && !(cost_decrease > min_decrease)) || damping_.is_exhausted();
    const bool is_poor_step = predicted_decrease > 1e-3 * cost_ && !(cost_decrease > predicted_decrease / 4);
    if ((is_stalled || is_poor_step) && retriangulate_outlying_points()) return false;
    return is_stalled;
  }

  /// A few points beside or behind a camera, or much too distant, can cause every step to be rejected.
  /// Returns whether retriangulating them decreased the cost.
  bool retriangulate_outlying_points() {
    if (remaining_retriangulation_count_ == 0) return false;
    BundleState state = download_state();
    const std::size_t moved_count =
        retriangulate(context_.threads(), bundle_, observations_, structure_.get_constant_points(), options_, state);
    --remaining_retriangulation_count_;
    if (moved_count == 0) return false;
    structure_.set_candidate(state.points);
    motion_.set_candidate(nullptr);
    const double cost = compute_candidate_cost();
    if (!(cost < cost_)) return false;
    buffers_.accept();
    cost_ = cost;
    damping_ = Damping();
    retriangulated_state_ = std::move(state);
    return true;
  }

  [[nodiscard]] BundleState download_state() const {
    BundleState state = retriangulated_state_ ? *retriangulated_state_ : start_;
    motion_.download_into(state);
    structure_.download_into(state.points);
    return state;
  }

  const Context& context_;
  const Bundle& bundle_;
  const BundleState& start_;
  std::span<const BundleObservation> observations_;
  const AdjustOptions& options_;
  const Timer& timer_;
  bool starts_near_minimum_;
  Normalization normalization_;
  BlockLayout layout_;
  StateBuffers buffers_;
  Motion motion_;
  Structure structure_;
  std::optional<CoarseSpace> coarse_space_;
  Damping damping_;
  double cost_ = 0;
  int remaining_retriangulation_count_ = 8;
  std::optional<BundleState> retriangulated_state_;
};

}  // namespace

std::optional<MinimizationResult> minimize_cost(const Context& context, const Bundle& bundle, const BundleState& start,
                                                std::span<const BundleObservation> observations,
                                                const std::vector<bool>& is_prior_ignored, const AdjustOptions& options,
                                                const Timer& timer, const SolverSetup& setup) {
  const Shard shard(*options.cluster, start.points.size(), observations);
  const std::size_t required_bytes =
      Structure::estimate_byte_count(shard.get_point_count(), shard.get_observations().size());
  if (required_bytes > context.memory()) {
    throw InputError(
        fmt::format("adjustment needs {} MiB on {}, and {} MiB may be used; raise `memory` or use another `device`",
                    (required_bytes >> 20) + 1, context.device(), context.memory() >> 20));
  }
  return LevenbergMarquardt(context, bundle, start, shard, is_prior_ignored, options, timer, setup).run();
}

}  // namespace rayknit::sparse
