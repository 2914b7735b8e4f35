#pragma once

#include <span>

#include "rayknit/compute/buffer.h"
#include "rayknit/scene/bundle.h"

namespace rayknit::sparse {

/// One rank's partition of a problem: consecutive points, with about as many observations as each other rank has. If a
/// rank would have no observations, every rank keeps the complete problem.
class Shard {
 public:
  /// `observations` must be sorted by point and not empty.
  Shard(const Communicator& communicator, std::size_t total_point_count,
        std::span<const BundleObservation> observations);

  /// Returns the ranks whose shards form the problem.
  [[nodiscard]] const Communicator& get_ranks() const { return *ranks_; }
  [[nodiscard]] bool is_complete() const { return ranks_->size() == 1; }

  [[nodiscard]] std::size_t get_first_point() const { return first_point_; }
  [[nodiscard]] std::size_t get_point_count() const { return point_count_; }
  /// Returns the shard's observations, with point indices relative to get_first_point().
  [[nodiscard]] std::span<const BundleObservation> get_observations() const {
    return is_complete() ? all_observations_ : std::span<const BundleObservation>(local_observations_);
  }
  [[nodiscard]] std::span<const BundleObservation> get_all_observations() const { return all_observations_; }

  /// Replaces the first `count` values on the device by their sums over the shards.
  void all_reduce_sum(Buffer<double>& values, std::size_t count) const;
  /// Replaces the points of the other shards by the values from their ranks.
  void exchange_points(Array<Vec3d>& points) const;

 private:
  const Communicator* ranks_ = &Communicator::get_single_process();
  std::span<const BundleObservation> all_observations_;
  Array<BundleObservation> local_observations_;
  std::size_t first_point_ = 0;
  std::size_t point_count_;
};

/// Returns whether `vote` is true on all ranks.
bool is_unanimous(const Communicator& communicator, bool vote);

/// Throws InputError unless all ranks have the same problem size and kind of device. Each rank updates its own copy of
/// the cameras, so all must round identically.
void check_ranks_match(const Context& context, const Communicator& communicator, const Bundle& bundle);

}  // namespace rayknit::sparse
