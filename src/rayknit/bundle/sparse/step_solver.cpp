#include "rayknit/bundle/sparse/step_solver.h"

#include <fmt/format.h>

#include <cmath>

#include "rayknit/bundle/sparse/image_pairs.h"
#include "rayknit/core/error.h"

namespace rayknit::sparse {
namespace {

/// The relative tolerance of conjugate gradients; see ComputeCgStepSize.
constexpr double cg_tolerance = 0.2;
/// The valleys between shared intrinsics and the shape of a large model appear only after a plateau of some ten steps.
constexpr double precise_cg_tolerance = 0.005;

constexpr int max_step_count = 500;
/// The solver takes at least this many steps before it considers factorizing, which defers the cost of the estimate.
constexpr int min_break_even_step_count = 16;

// Above these limits, the explicit system takes too much memory.
constexpr double max_pair_count = 2e7;
constexpr std::size_t max_image_count = 10'000;
constexpr double max_multiplication_count = 2e11;

// Approximate times in nanoseconds. They are constants, not measurements, so that the result does not depend on the
// load or the thread count.
constexpr double multiplication_ns = 0.1;
struct CostModel {
  double step_ns, observation_ns, pair_ns;
};
constexpr CostModel cpu_cost_model{5e3, 3, 10};
constexpr CostModel gpu_cost_model{3e4, 0.03, 0.2};

}  // namespace

StepSolver::StepSolver(const Context& context, const BlockLayout& layout, const Motion& motion, Structure& structure,
                       LinearSolver linear_solver, CoarseSpace* coarse_space, bool starts_near_minimum)
    : context_(context),
      layout_(layout),
      motion_(motion),
      structure_(structure),
      observations_(structure.get_shard().get_all_observations()),
      linear_solver_(linear_solver),
      coarse_space_(coarse_space),
      cg_tolerance_(coarse_space != nullptr && starts_near_minimum ? precise_cg_tolerance : cg_tolerance),
      implicit_(context, layout, motion, structure) {
  if (linear_solver != LinearSolver::cholesky) return;
  while (!explicit_ && std::isfinite(estimate_break_even_step_count())) refine_cost_estimate();
  if (std::isinf(estimate_break_even_step_count())) {
    throw InputError(fmt::format(
        "`linear_solver` is cholesky, and {} images with {} observations exceed its memory limits; use auto",
        layout.images.size(), observations_.size()));
  }
}

double StepSolver::estimate_break_even_step_count() const {
  if (linear_solver_ == LinearSolver::conjugate_gradients || layout_.images.size() > max_image_count ||
      static_cast<double>(observations_.size()) > max_pair_count || pair_count_ > max_pair_count) {
    return std::numeric_limits<double>::infinity();
  }
  const CostModel cost_model = context_.on_gpu() ? gpu_cost_model : cpu_cost_model;
  // Until the pairs are enumerated, the estimate includes the host time for enumerating them.
  const double pair_ns = explicit_ ? cost_model.pair_ns : cost_model.pair_ns + cpu_cost_model.pair_ns;
  const double direct_ns =
      pair_count_.value_or(0) * pair_ns + (explicit_ ? explicit_->get_multiplication_count() * multiplication_ns : 0);
  const double step_ns = cost_model.step_ns + static_cast<double>(observations_.size()) * cost_model.observation_ns;
  return max(direct_ns / step_ns, 1. * min_break_even_step_count);
}

void StepSolver::refine_cost_estimate() {
  if (explicit_) return;
  if (pair_count_) {
    explicit_.emplace(context_, layout_, motion_, structure_, max_multiplication_count);
  } else {
    pair_count_ = ImagePairs::count_pairs(observations_);
  }
}

double StepSolver::prepare_system(DampingFactors damping) {
  const double point_decrease = structure_.linearize(motion_.get_images(), damping.points);
  implicit_.prepare_system(damping);
  return point_decrease;
}

StepSolver::Step StepSolver::solve(DampingFactors damping, const std::function<bool()>& should_continue) {
  const double point_decrease = prepare_system(damping);
  int step_count = 0;
  if (linear_solver_ != LinearSolver::cholesky) {
    if (coarse_space_ != nullptr) implicit_.add_coarse_level(*coarse_space_, damping);
    for (;; refine_cost_estimate()) {
      const int step_limit = static_cast<int>(min(estimate_break_even_step_count(), 1. * max_step_count));
      const CgState cg_state = implicit_.iterate_cg(cg_tolerance_, step_limit, should_continue);
      step_count = cg_state.step_count;
      if (cg_state.is_finished || step_count < step_limit || estimate_break_even_step_count() > max_step_count)
        return {point_decrease + cg_state.decrease, step_count};
      if (explicit_ && estimate_break_even_step_count() < step_count + 1) break;
    }
    linear_solver_ = LinearSolver::cholesky;
    // The Schur products have overwritten the image sums.
    prepare_system(damping);
  }
  const std::optional<double> decrease = explicit_->solve(implicit_, structure_.download_image_sums());
  return {.decrease = decrease ? std::optional(point_decrease + *decrease) : std::nullopt,
          .step_count = step_count,
          .is_exact = true};
}

int StepSolver::solve_approximately(DampingFactors damping) {
  prepare_system(damping);
  return implicit_.iterate_cg(0, 2, [] { return true; }).step_count;
}

}  // namespace rayknit::sparse
