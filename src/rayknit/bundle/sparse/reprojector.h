#pragma once

#include <span>

#include "rayknit/bundle/sparse/adjust.h"
#include "rayknit/bundle/sparse/residual.h"
#include "rayknit/compute/backend.h"

namespace rayknit::sparse {

/// Calls body(track) in parallel with the observations of each observed point. `observations` must be sorted by point.
void for_each_track(const Threads& threads, std::span<const BundleObservation> observations, auto body) {
  threads.for_each_chunk(observations.size(), fill_chunk_size, [&](std::size_t begin, std::size_t end) {
    const auto continues_track = [&](std::size_t i) { return observations[i].point == observations[i - 1].point; };
    while (begin > 0 && begin < end && continues_track(begin)) ++begin;
    while (begin < end) {
      std::size_t last = begin + 1;
      while (last < observations.size() && continues_track(last)) ++last;
      body(observations.subspan(begin, last - begin));
      begin = last;
    }
  });
}

/// Computes the reprojection errors of a bundle's state on the host, in double precision, independently of the kernels.
class Reprojector {
 public:
  struct Result {
    double squared_error;
    bool is_behind;
  };

  struct Costs {
    /// The cost of the used observations, including the prior terms.
    double used = 0;
    double outliers = 0;
  };

  Reprojector(const Bundle& bundle, const BundleState& state);

  [[nodiscard]] Result operator()(const BundleObservation& observation) const {
    const View& view = views_[observation.image];
    const ProjectionResult<double> error =
        compute_reprojection_error(view.model, view.distorts_measurements, view.parameters,
                                   view.rotation * (state_.points[observation.point] - view.center), observation.pixel);
    return {squared_norm(error.position), !error.valid};
  }

  [[nodiscard]] Costs compute_costs(const Threads& threads, std::span<const Use> uses,
                                    const AdjustOptions& options) const;

  /// Sets the summary's errors_px, images and diagnostics, except the component count. `used` must be sorted by point.
  void fill_summary(const Threads& threads, std::span<const Use> uses, std::span<const BundleObservation> used,
                    AdjustSummary& summary) const;

 private:
  struct View {
    Mat3d rotation;
    Vec3d center;
    CameraModel model;
    bool distorts_measurements;
    const double* parameters;
  };

  void count_weak_points(const Threads& threads, std::span<const BundleObservation> used,
                         Diagnostics& diagnostics) const;

  const Bundle& bundle_;
  const BundleState& state_;
  std::vector<View> views_;
};

}  // namespace rayknit::sparse
