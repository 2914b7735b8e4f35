#include "rayknit/bundle/sparse/model_result.h"

#include <algorithm>

#include "rayknit/scene/model_bundle.h"
#include "rayknit/scene/model_editing.h"

namespace rayknit::sparse {

void apply_adjustment(const Bundle& bundle, const AdjustSummary& summary, Model& model) {
  update_model(bundle, model);
  std::size_t index = 0;
  for (SparsePoint& point : model.points) {
    double inlier_count = 0;
    for (const std::size_t end = index + point.track.size(); index < end; ++index) {
      if (summary.uses[index] == Use::outlier) continue;
      point.error_px = (point.error_px * inlier_count + summary.errors_px[index]) / (inlier_count + 1);
      ++inlier_count;
    }
  }
  if (std::ranges::contains(summary.uses, Use::outlier))
    remove_observations(model, [&](std::size_t i) { return summary.uses[i] == Use::outlier; });
}

}  // namespace rayknit::sparse
