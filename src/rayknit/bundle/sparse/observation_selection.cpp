#include "rayknit/bundle/sparse/observation_selection.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "rayknit/bundle/sparse/reprojector.h"
#include "rayknit/core/error.h"

namespace rayknit::sparse {

ObservationSelection::ObservationSelection(const Bundle& bundle, ObservationOrder order)
    : uses(bundle.observations.size()), bundle_(bundle), order_(order) {
  if (order != ObservationOrder::by_point) gather_used();
}

void ObservationSelection::classify_used(const Threads& threads, auto classify) {
  threads.for_each_chunk(uses.size(), fill_chunk_size, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) {
      if (uses[i] == Use::used) uses[i] = classify(bundle_.observations[i]);
    }
  });
}

void ObservationSelection::exclude_unprojectable(const Threads& threads) {
  const Reprojector reprojector(bundle_, bundle_);
  // The solver rejects an initial state whose squared errors sum to max_representable_error_px^2.
  const double max_error_px = max_representable_error_px / std::sqrt(2. * static_cast<double>(uses.size()));
  classify_used(threads, [&](const BundleObservation& observation) {
    const Reprojector::Result result = reprojector(observation);
    if (result.is_behind && !bundle_.sees_behind) return Use::behind;
    return result.squared_error < square(max_error_px) ? Use::used : Use::unprojectable;
  });
  if (update_observations() > 0) return;
  throw InputError(
      fmt::format("none of the {} observations has its point in front of the camera; poses must be camera_from_world",
                  uses.size()));
}

void ObservationSelection::exclude_outliers(const Threads& threads, const BundleState& state, double max_error_px) {
  const Reprojector reprojector(bundle_, state);
  classify_used(threads, [&](const BundleObservation& observation) {
    return reprojector(observation).squared_error <= square(max_error_px) ? Use::used : Use::outlier;
  });
  // If a point has outliers and only one inlier, that inlier is unverified and is excluded too.
  struct TrackCounts {
    int inlier_count = 0;
    int outlier_count = 0;
  };
  std::vector<TrackCounts> tracks(state.points.size());
  for (std::size_t i = 0; i < uses.size(); ++i) {
    TrackCounts& track = tracks[bundle_.observations[i].point];
    if (uses[i] == Use::used) ++track.inlier_count;
    if (uses[i] == Use::outlier) ++track.outlier_count;
  }
  classify_used(threads, [&](const BundleObservation& observation) {
    const TrackCounts& track = tracks[observation.point];
    return track.inlier_count < 2 && track.outlier_count > 0 ? Use::outlier : Use::used;
  });
  if (update_observations() > 0) return;
  throw InputError(fmt::format("every observation is an outlier; raise `max_error_px`, which is {}", max_error_px));
}

std::size_t ObservationSelection::update_observations() {
  const std::size_t used_count = std::ranges::count(uses, Use::used);
  if (order_ != ObservationOrder::by_point || used_count < uses.size()) gather_used();
  return used_count;
}

void ObservationSelection::gather_used() {
  // A counting sort by point.
  std::vector<std::uint32_t> offsets(bundle_.points.size() + 1);
  for (std::size_t i = 0; i < uses.size(); ++i)
    offsets[bundle_.observations[i].point + 1] += uses[i] == Use::used ? 1 : 0;
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  sorted_observations_.resize(offsets.back());
  for (std::size_t i = 0; i < uses.size(); ++i) {
    if (uses[i] == Use::used) sorted_observations_[offsets[bundle_.observations[i].point]++] = bundle_.observations[i];
  }
}

}  // namespace rayknit::sparse
