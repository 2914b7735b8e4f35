#pragma once

// The division of views among ranks and into batches, so that views with common sources are processed together.

#include <span>
#include <vector>

#include "rayknit/core/communicator.h"
#include "rayknit/stereo/views.h"

namespace rayknit::mvs {

/// Views that are on the device at the same time.
struct Batch {
  /// The view in each slot: first the reference views, which the batch processes, and then their other sources.
  std::vector<int> view_indices;
  int reference_count = 0;

  [[nodiscard]] std::span<const int> get_references() const { return std::span(view_indices).first(reference_count); }
};

/// The maximum number of views in a batch, and of those that are references.
struct BatchLimits {
  std::size_t slot_count = 1;
  std::size_t reference_count = 1;

  void include_batch(const Batch& batch) {
    slot_count = max(slot_count, batch.view_indices.size());
    reference_count = max<std::size_t>(reference_count, batch.reference_count);
  }
};

/// Returns the batch that has view i in slot i.
Batch make_complete_batch(std::size_t view_count);

/// Returns the views that this rank processes. The ranks have similar pixel counts, and neighboring views tend to have
/// the same rank.
std::vector<int> partition_views(const std::vector<StereoView>& views, const Communicator& communicator);

/// Returns batches in which each of `view_indices` is a reference view exactly once. The slot count of `limits` must
/// exceed the source count of every view. A source tends to have the same slot in consecutive batches.
std::vector<Batch> divide_into_batches(const std::vector<StereoView>& views, const std::vector<int>& view_indices,
                                       BatchLimits limits);

}  // namespace rayknit::mvs
