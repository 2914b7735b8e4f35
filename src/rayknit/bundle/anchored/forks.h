#pragma once

// The variants of dense adjustment that forks of DROID-SLAM add. docs/slam.md lists their quirks. Arrays, options and
// errors are those of adjust.h.

#include "rayknit/bundle/anchored/adjust.h"
#include "rayknit/bundle/anchored/pair_terms.h"

namespace rayknit::anchored {

/// MegaSaM's adjustment, which differs from adjust() in three ways:
/// - `relative_damping` applies before the disparities are eliminated.
/// - With `refine_focal_length`, the unknown is added to fx in units of 2 cx. `focal_step`, [1], receives its last step
///   unless its data is null.
/// - Only the first step changes the disparities. Later steps continue from a copy that is clamped to [1e-6, 10].
AnchoredSummary adjust_with_megasam_quirks(const Context& context, const DenseProblem& problem,
                                           const AnchoredOptions& options, View<float, 1> focal_step);

/// HI-SLAM2's step for similarity transforms, with additional `terms`. `problem.poses` is [N, 8] and
/// `problem.pose_steps` is [free pose count, 7], both with the scale last. The disparities are updated once and the
/// poses are not, regardless of `iterations` and `holds_poses`. The intrinsics must be fixed.
///
/// As in HI-SLAM2, the edges have no derivative with respect to a scale, and their derivative with respect to the
/// host's rotation is multiplied by the ratio of the target's scale to the host's.
AnchoredSummary compute_similarity_step(const Context& context, DenseProblem problem, const PairTerms& terms,
                                        AnchoredOptions options);

/// Computes the disparities' part of the normal equations, without damping or prior: the diagonal `curvatures` and the
/// right-hand side `gradients`. Both are [row count, H, W], with at least min(N, E) rows. Returns the number of rows
/// written: one for each host, in frame order.
int linearize_disparities(const Context& context, DenseProblem problem, AnchoredOptions options,
                          View<float, 3> curvatures, View<float, 3> gradients);

}  // namespace rayknit::anchored
