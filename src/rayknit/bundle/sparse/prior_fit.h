#pragma once

// The similarity between camera centers and their position priors, and which of its parameters the priors determine.

#include <span>

#include "rayknit/geometry/similarity.h"
#include "rayknit/scene/bundle.h"

namespace rayknit::sparse {

struct PriorMatch {
  Vec3d center;
  PositionPrior prior;
};

/// Returns the similarity from the centers to the priors, robustly to outliers. `matches` must not be empty.
Similarity fit_to_priors(std::span<const PriorMatch> matches, ScaleMode scale_mode);

/// Returns whether `fit` explains the priors significantly better than a single point does. If not, its scale and
/// rotation are noise.
bool has_significant_extent(std::span<const PriorMatch> matches, const Similarity& fit);

/// Returns `fit` with the translation that makes the coordinate-wise median of the residuals zero.
Similarity fit_translation(std::span<const PriorMatch> matches, Similarity fit);

/// For centers that are aligned to their priors, returns the rotation about the weakly determined axes that comes
/// closest to undoing `aligned_from_input`, as far as the priors do not contradict it. Returns nullopt if the priors
/// determine all axes.
std::optional<Similarity> undo_undetermined_rotation(std::span<const PriorMatch> matches, Rotation aligned_from_input);

}  // namespace rayknit::sparse
