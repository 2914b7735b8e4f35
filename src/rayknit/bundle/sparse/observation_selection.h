#pragma once

#include <span>

#include "rayknit/bundle/sparse/adjust.h"
#include "rayknit/bundle/sparse/validation.h"

namespace rayknit::sparse {

/// The observations in use, sorted by point. It refers to the bundle's array unless that must be sorted or filtered.
class ObservationSelection {
 public:
  /// Selects all observations of `bundle`, which are in `order`.
  ObservationSelection(const Bundle& bundle, ObservationOrder order);

  [[nodiscard]] std::span<const BundleObservation> get_observations() const {
    return sorted_observations_.empty() ? bundle_.observations : sorted_observations_;
  }

  /// Excludes the observations that cannot be projected in the bundle's state. Throws InputError if none remains.
  void exclude_unprojectable(const Threads& threads);

  /// Excludes the observations whose error in `state` exceeds `max_error_px`. Throws InputError if none remains.
  void exclude_outliers(const Threads& threads, const BundleState& state, double max_error_px);

  /// An entry for each of the bundle's observations.
  Array<Use> uses;

 private:
  /// Replaces each Use::used by classify(observation).
  void classify_used(const Threads& threads, auto classify);
  /// Updates the sorted observations from `uses`, and returns their count.
  std::size_t update_observations();
  void gather_used();

  const Bundle& bundle_;
  ObservationOrder order_;
  Array<BundleObservation> sorted_observations_;
};

}  // namespace rayknit::sparse
