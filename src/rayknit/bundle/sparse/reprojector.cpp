#include "rayknit/bundle/sparse/reprojector.h"

#include <algorithm>
#include <atomic>

namespace rayknit::sparse {

Reprojector::Reprojector(const Bundle& bundle, const BundleState& state) : bundle_(bundle), state_(state) {
  views_.reserve(bundle.images.size());
  for (const BundleImage& image : bundle.images) {
    const Pose pose = state.camera_from_world(image);
    const BundleCamera& camera = state.cameras[image.camera];
    views_.push_back({.rotation = pose.rotation.matrix(),
                      .center = pose.centre(),
                      .model = camera.model,
                      .distorts_measurements = camera.distorts_measurements,
                      .parameters = camera.parameters.data()});
  }
}

Reprojector::Costs Reprojector::compute_costs(const Threads& threads, std::span<const Use> uses,
                                              const AdjustOptions& options) const {
  std::vector<Costs> partial_costs(uses.size() / fill_chunk_size + 1);
  threads.for_each_chunk(uses.size(), fill_chunk_size, [&](std::size_t begin, std::size_t end) {
    Costs partial_cost;
    for (std::size_t i = begin; i < end; ++i) {
      if (uses[i] != Use::used && uses[i] != Use::outlier) continue;
      const double cost =
          evaluate_loss(options.loss, options.loss_scale_px, (*this)(bundle_.observations[i]).squared_error).value / 2;
      if (uses[i] == Use::used) {
        partial_cost.used += cost;
      } else {
        partial_cost.outliers += cost;
      }
    }
    partial_costs[begin / fill_chunk_size] = partial_cost;
  });
  Costs total;
  for (const Costs& partial_cost : partial_costs)
    total = {total.used + partial_cost.used, total.outliers + partial_cost.outliers};
  for (std::size_t i = 0; i < views_.size(); ++i) {
    if (const std::optional<PositionPrior>& prior = bundle_.images[i].prior) {
      total.used += PriorTerm{prior->position, inverse(prior->covariance)}.evaluate_at(views_[i].center).value / 2;
    }
  }
  return total;
}

void Reprojector::fill_summary(const Threads& threads, std::span<const Use> uses,
                               std::span<const BundleObservation> used, AdjustSummary& summary) const {
  const Array<BundleObservation>& observations = bundle_.observations;
  summary.errors_px.resize(observations.size());
  std::atomic<std::size_t> behind_count = 0;
  threads.for_each_chunk(observations.size(), fill_chunk_size, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) {
      const Result result = (*this)(observations[i]);
      summary.errors_px[i] = static_cast<float>(min(sqrt(result.squared_error), max_representable_error_px));
      if (result.is_behind) ++behind_count;
    }
  });
  summary.oddities.observations_behind = behind_count;

  summary.images.assign(views_.size(), {});
  for (std::size_t i = 0; i < observations.size(); ++i) {
    if (uses[i] != Use::used) continue;
    ImageResiduals& image = summary.images[observations[i].image];
    const double error = summary.errors_px[i];
    image = {image.observations + 1, image.rms_px + square(error), max(image.max_px, error)};
  }
  for (ImageResiduals& image : summary.images) {
    image.rms_px = sqrt(image.rms_px / max(static_cast<double>(image.observations), 1.));
    summary.oddities.images_without_observations += image.observations == 0 ? 1 : 0;
  }
  count_weak_points(threads, used, summary.oddities);
}

void Reprojector::count_weak_points(const Threads& threads, std::span<const BundleObservation> used,
                                    Diagnostics& diagnostics) const {
  constexpr double min_angle_rad = 0.01 * std::numbers::pi / 180;
  // A baseline below this fraction of the coordinates is rounding error.
  constexpr double relative_rounding = 1e-13;
  enum Parallax : std::uint8_t { no_baseline, small_angle, sufficient };
  std::vector<Parallax> parallaxes(state_.points.size());
  for_each_track(threads, used, [&](std::span<const BundleObservation> track) {
    const Vec3d center = views_[track.front().image].center;
    const Vec3d ray = state_.points[track.front().point] - center;
    Parallax parallax = no_baseline;
    for (std::size_t i = 1; i < track.size() && parallax != sufficient; ++i) {
      const Vec3d baseline = views_[track[i].image].center - center;
      if (dot(baseline, baseline) <= square(relative_rounding) * dot(center, center)) continue;
      const Vec3d area = cross(ray, baseline);
      parallax = dot(area, area) > square(min_angle_rad * dot(ray, ray - baseline)) ? sufficient : small_angle;
    }
    parallaxes[track.front().point] = parallax;
  });
  diagnostics.points_without_baseline = std::ranges::count(parallaxes, no_baseline);
  diagnostics.points_near_infinity = std::ranges::count(parallaxes, small_angle);
}

}  // namespace rayknit::sparse
