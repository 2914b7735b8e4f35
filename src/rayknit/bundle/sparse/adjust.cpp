#include "rayknit/bundle/sparse/adjust.h"

#include <fmt/format.h>

#include <tuple>

#include "rayknit/bundle/sparse/gauge.h"
#include "rayknit/bundle/sparse/levenberg_marquardt.h"
#include "rayknit/bundle/sparse/model_result.h"
#include "rayknit/bundle/sparse/observation_selection.h"
#include "rayknit/bundle/sparse/reprojector.h"
#include "rayknit/bundle/sparse/shard.h"
#include "rayknit/bundle/sparse/validation.h"
#include "rayknit/core/error.h"
#include "rayknit/scene/model_bundle.h"

namespace rayknit::sparse {
namespace {

/// The first of two adjustments only has to separate the outliers, so it uses a robust loss and a coarse tolerance.
AdjustOptions make_outlier_detection_options(AdjustOptions options, double max_error_px) {
  if (options.loss == Loss::squared) {
    options.loss = Loss::cauchy;
    options.loss_scale_px = max_error_px / 2;
  }
  options.tolerance = max(options.tolerance.value_or(0), 1e-4);
  return options;
}

/// Also sets `alignment` to the state from which the solver started, if there are priors.
MinimizationResult solve_selection(const Context& context, const Bundle& bundle, ObservationSelection& selection,
                                   const AdjustOptions& options, const Timer& timer,
                                   std::optional<PriorAlignment>& alignment) {
  const auto minimize_from = [&](const BundleState& start, const AdjustOptions& pass_options) {
    return minimize_cost(context, bundle, start, selection.get_observations(),
                         alignment ? alignment->is_prior_ignored : std::vector<bool>(), pass_options, timer);
  };
  const auto try_minimize = [&] {
    const AdjustOptions first_options =
        options.max_error_px ? make_outlier_detection_options(options, *options.max_error_px) : options;
    alignment = align_to_priors(bundle, selection.get_observations(), options);
    return alignment ? minimize_from(alignment->state, first_options) : minimize_from(bundle, first_options);
  };
  // Finding unprojectable observations costs a host pass, so it is skipped if the solver accepts the initial state.
  std::optional<MinimizationResult> result = bundle.sees_behind ? try_minimize() : std::nullopt;
  if (!result) {
    selection.exclude_unprojectable(context.threads());
    result = try_minimize();
  }
  if (!result) {
    throw InputError(
        fmt::format("the initial cost is not a number below {:.0e}; check the camera parameters and the priors",
                    square(max_representable_error_px) / 2));
  }
  if (!options.max_error_px || result->stop_reason == StopReason::cancelled ||
      result->stop_reason == StopReason::max_seconds) {
    return std::move(*result);
  }

  selection.exclude_outliers(context.threads(), result->state, *options.max_error_px);
  MinimizationResult final_result = minimize_from(result->state, options).value();
  final_result.trace.insert(final_result.trace.begin(), result->trace.begin(), result->trace.end());
  return final_result;
}

AdjustSummary adjust_bundle(const Context& context, Bundle& bundle, const AdjustOptions& options) {
  // A GPU may still be starting, which must not count against `max_seconds` or appear in the trace.
  std::ignore = context.backend();
  const Timer timer;
  const Threads& threads = context.threads();
  validate_options(options);
  check_ranks_match(context, *options.cluster, bundle);
  ObservationSelection selection(bundle, validate_bundle(threads, bundle));
  std::optional<PriorAlignment> alignment;
  MinimizationResult result = solve_selection(context, bundle, selection, options, timer, alignment);
  context.report_progress("adjust", 1);

  const ConnectedComponents components(bundle, selection.get_observations());
  AdjustSummary summary;
  restore_gauge(bundle, selection.get_observations(), components, alignment, options, result.state, summary.oddities);

  const Reprojector::Costs start = Reprojector(bundle, bundle).compute_costs(threads, selection.uses, options);
  summary.initial_cost = start.used + start.outliers;
  summary.final_cost = Reprojector(bundle, result.state).compute_costs(threads, selection.uses, options).used;
  // If the input is already a minimum, rounding can make the result slightly worse.
  if (summary.final_cost < start.used) {
    static_cast<BundleState&>(bundle) = std::move(result.state);
  } else {
    summary.final_cost = start.used;
  }

  summary.stop_reason = result.stop_reason;
  summary.trace = std::move(result.trace);
  summary.oddities.parts = components.count_observed();
  Reprojector(bundle, bundle).fill_summary(threads, selection.uses, selection.get_observations(), summary);
  summary.uses = std::move(selection.uses);
  summary.seconds = timer.get_elapsed_seconds();
  return summary;
}

}  // namespace
}  // namespace rayknit::sparse

namespace rayknit {

AdjustSummary adjust(const Context& context, Bundle& bundle, const AdjustOptions& options) {
  return sparse::adjust_bundle(context, bundle, options);
}

AdjustSummary adjust_model(const Context& context, Model& model, const AdjustOptions& options) {
  Bundle bundle = make_bundle(model);
  AdjustSummary summary = adjust(context, bundle, options);
  sparse::apply_adjustment(bundle, summary, model);
  return summary;
}

}  // namespace rayknit
