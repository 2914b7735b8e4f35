#pragma once

#include "rayknit/bundle/sparse/adjust.h"

namespace rayknit::sparse {

/// Updates `model` from `bundle`, which make_bundle() made from it and adjust() has adjusted: copies the parameters,
/// sets each point's mean error, and removes the outliers of `summary`.
void apply_adjustment(const Bundle& bundle, const AdjustSummary& summary, Model& model);

}  // namespace rayknit::sparse
