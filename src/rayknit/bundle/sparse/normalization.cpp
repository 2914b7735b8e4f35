#include "rayknit/bundle/sparse/normalization.h"

#include <cmath>

#include "rayknit/core/statistics.h"

namespace rayknit::sparse {

Normalization::Normalization(const Bundle& bundle, const BundleState& state,
                             std::span<const BundleObservation> observations) {
  constexpr std::size_t sample_count = 200;
  std::array<std::vector<double>, 4> columns;
  for (std::size_t i = 0; i < observations.size(); i += observations.size() / sample_count + 1) {
    const Vec3d center = state.camera_from_world(bundle.images[observations[i].image]).centre();
    const std::array row = {center.x, center.y, center.z, norm(state.points[observations[i].point] - center)};
    for (std::size_t j = 0; j < row.size(); ++j) columns.at(j).push_back(row.at(j));
  }
  origin = {compute_median(columns[0]), compute_median(columns[1]), compute_median(columns[2])};
  const double median_distance = compute_median(columns[3]);
  if (std::isnormal(median_distance)) unit = std::exp2(std::ilogb(median_distance));
}

}  // namespace rayknit::sparse
