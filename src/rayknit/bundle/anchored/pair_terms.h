#pragma once

#include "rayknit/compute/view.h"

namespace rayknit::anchored {

/// The number of unknowns of a similarity transform: translation, rotation, and the logarithm of the scale.
inline constexpr int similarity_size = 7;

/// The normal equations of P terms that each depend on the similarity transforms of two frames.
struct PairTerms {
  /// [P]: the frames of each term.
  Indices first;
  Indices second;
  /// [4 P, 7, 7]: the blocks (first, first) of all terms, followed by (first, second), (second, first) and
  /// (second, second). Only entries in the lower triangle of the assembled matrix are read.
  View<const float, 3> hessians;
  /// [2 P, 7]: the right-hand sides of the first frames, followed by those of the second.
  View<const float, 2> gradients;
};

}  // namespace rayknit::anchored
