#include "rayknit/georef/gps_priors.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "rayknit/core/error.h"
#include "rayknit/estimation/least_squares.h"
#include "rayknit/geometry/coordinate_median.h"
#include "rayknit/geometry/geodesy.h"
#include "rayknit/sfm/gps_frame.h"

namespace rayknit::georef {
namespace {

constexpr Accuracy default_gps_accuracy{mapping::default_gps_horizontal_m, mapping::default_gps_vertical_m};

/// Fewer residuals do not give a deviation, since the fit absorbs much of them.
constexpr std::size_t min_gps_sample_count = 8;

constexpr double min_correlation_factor = 2;

/// Returns the factor by which fixes are worth less than their residuals suggest. Consecutive errors are correlated:
/// those of an uncorrected receiver drift over minutes, so that a flight has only about ten independent ones.
double compute_correlation_factor(std::size_t fix_count, bool has_stated_accuracy) {
  constexpr double independent_error_count = 10;
  return max(has_stated_accuracy ? 0 : std::sqrt(static_cast<double>(fix_count) / independent_error_count),
             min_correlation_factor);
}

/// Returns the smallest deviations that `fix` can have.
Accuracy get_base_accuracy(const GpsFix& fix) {
  // The timing of the exposure limits even RTK to a centimeter. Unstated accuracies may come from post-processing.
  constexpr Accuracy min_stated{0.01, 0.01}, min_unstated{0.05, 0.1};
  if (!fix.accuracy) return min_unstated;
  return {max(fix.accuracy->horizontal_m, min_stated.horizontal_m),
          max(fix.accuracy->vertical_m, min_stated.vertical_m)};
}

std::vector<Rotation> list_world_from_cameras(const Bundle& bundle) {
  std::vector<Rotation> rotations;
  for (const BundleImage& image : bundle.images)
    rotations.push_back(bundle.camera_from_world(image).rotation.inverse());
  return rotations;
}

/// Returns the median residual of the robust similarity, in the unit of the centers.
double compute_median_fit_error(std::span<const sparse::PriorMatch> matches) {
  const Similarity fit = sparse::fit_to_priors(matches, ScaleMode::estimated);
  std::vector<double> errors;
  for (const auto& [center, prior] : matches) errors.push_back(norm(fit * center - prior.position));
  return compute_median(errors) / fit.scale;
}

/// Returns the sum of the squared vertical residuals about the best quadric surface, or about the best plane if
/// `curvature_scale` is zero.
double compute_height_fit_cost(std::span<const sparse::PriorMatch> matches, double curvature_scale) {
  std::vector<Vec3d> centers;
  for (const sparse::PriorMatch& match : matches) centers.push_back(match.center);
  const double inverse_size = 1 / measure_point_spread(centers).length;
  // The damping covers the terms that a single strip leaves undetermined.
  NormalEquations<6> equations(1e-9);
  for (const auto& [center, prior] : matches) {
    const auto [x, y, z] = inverse_size * (center - centers.front());
    const double residual = center.z - prior.position.z, c = curvature_scale;
    equations.add_residual(residual, {1, x, y, c * x * x, c * x * y, c * y * y});
    equations.cost += square(residual);
  }
  const auto step = equations.compute_step();
  return std::inner_product(step.begin(), step.end(), equations.gradient.begin(), equations.cost);
}

}  // namespace

bool looks_upward(const Bundle& bundle, const Rotation& rotation) {
  constexpr double min_mean_sine = 0.6;
  double sum = 0;
  for (const Rotation& world_from_camera : list_world_from_cameras(bundle))
    sum += (rotation * world_from_camera * Vec3d{0, 0, 1}).z;
  return sum > min_mean_sine * static_cast<double>(bundle.images.size());
}

GpsPriors::GpsPriors(const Model& model, const Measurements& measurements, Vec3d geodetic_origin)
    : image_count_(model.images.size()) {
  for (std::size_t i = 0; i < image_count_; ++i) {
    const auto image = measurements.images.find(model.images[i].name);
    if (image == measurements.images.end()) continue;
    if (const std::optional<GpsFix>& fix = image->second.gps) {
      entries_.push_back({i, &model.images[i].name, &*fix, convert_to_enu(geodetic_origin, fix->geodetic_position),
                          fix->accuracy ? get_base_accuracy(*fix) : default_gps_accuracy});
    }
  }
}

std::size_t GpsPriors::count_distinct_fixes() const {
  return std::ranges::count_if(entries_, [](const Entry& entry) { return !entry.fix->is_repeated; });
}

bool GpsPriors::has_precise_plan() const {
  return std::ranges::any_of(entries_, [](const Entry& entry) {
    return entry.is_used() && 2 * entry.deviation.horizontal_m < default_gps_accuracy.horizontal_m;
  });
}

bool GpsPriors::shows_dome(const Bundle& bundle) const {
  // The 95% quantile of the chi-square distribution with the three degrees of freedom of a curvature.
  constexpr double min_chi_square_decrease = 7.8;
  const std::vector<sparse::PriorMatch> matches = list_matches(bundle);
  if (matches.size() < min_gps_sample_count) return false;
  const double curved = compute_height_fit_cost(matches, 1), flat = compute_height_fit_cost(matches, 0);
  const double factor = compute_correlation_factor(matches.size(), entries_.front().fix->accuracy.has_value());
  const double variance = square(factor) * curved / (static_cast<double>(matches.size()) - 6);
  return flat - curved > min_chi_square_decrease * variance;
}

std::optional<Similarity> GpsPriors::fit_frame(const Bundle& bundle, bool is_upright) const {
  const std::vector<sparse::PriorMatch> matches = list_matches(bundle);
  const std::optional<Similarity> fit = is_upright ? mapping::fit_gps_positions(matches, {})
                                                   : mapping::fit_gps_frame(matches, list_world_from_cameras(bundle));
  if (matches.size() >= min_gps_sample_count) reject_swapped_angles(bundle, fit);
  return fit;
}

void GpsPriors::reject_swapped_angles(const Bundle& bundle, const std::optional<Similarity>& fit) const {
  const std::vector<sparse::PriorMatch> matches = list_matches(bundle);
  std::vector<Vec3d> positions;
  for (const Entry& entry : entries_) {
    const Vec3d position = entry.fix->geodetic_position;
    if (entry.is_used()) positions.push_back({position.y, position.x, position.z});
  }
  const Vec3d origin = select_central_position(positions);
  if (abs(origin.x) > 90) return;
  std::vector<sparse::PriorMatch> swapped = matches;
  for (std::size_t i = 0; i < swapped.size(); ++i) swapped[i].prior.position = convert_to_enu(origin, positions[i]);
  // The exchange mirrors a flight and stretches it. Without the stretch it fits as well, with the cameras upside down.
  const double max_error_ratio = fit && looks_upward(bundle, fit->rotation) ? 1.2 : 0.2;
  if (!(compute_median_fit_error(swapped) < max_error_ratio * compute_median_fit_error(matches))) return;
  const std::optional<Similarity> swapped_fit = mapping::fit_gps_frame(swapped, list_world_from_cameras(bundle));
  if (!swapped_fit || looks_upward(bundle, swapped_fit->rotation)) return;
  throw InputError(fmt::format(
      "the GPS positions have latitude and longitude swapped: they fit the photos only at latitude {:.4f}, longitude "
      "{:.4f}; correct them, or set `no_gps`",
      origin.x, origin.y));
}

Vec3d GpsPriors::compute_residual(const Bundle& bundle, const Entry& entry) const {
  return bundle.camera_from_world(bundle.images[entry.image_index]).centre() - entry.position - offset_;
}

double GpsPriors::update_deviations(const Bundle& bundle, bool has_stated_accuracy) {
  // The medians of the length of two standard normal variables, and of one.
  constexpr double horizontal_median = 1.177, vertical_median = 0.6745;
  const auto is_member = [&](const Entry& entry) {
    return !entry.fix->is_repeated && entry.fix->accuracy.has_value() == has_stated_accuracy;
  };
  std::vector<double> horizontal, vertical;
  for (const Entry& entry : entries_) {
    if (!is_member(entry)) continue;
    const Vec3d residual = compute_residual(bundle, entry);
    horizontal.push_back(std::hypot(residual.x, residual.y) / get_base_accuracy(*entry.fix).horizontal_m);
    vertical.push_back(abs(residual.z) / get_base_accuracy(*entry.fix).vertical_m);
  }
  if (horizontal.size() < min_gps_sample_count && !has_stated_accuracy) return 1;
  const double correlation_factor = compute_correlation_factor(entries_.size(), has_stated_accuracy);
  const double horizontal_ratio = compute_median(horizontal) / horizontal_median;
  const double vertical_ratio = compute_median(vertical) / vertical_median;
  // The residuals of a long flight may be its dome, which priors weaker than the default would leave in place.
  const auto inflate = [&](double noise_m, double default_m) {
    return min(correlation_factor * noise_m, max(default_m, min_correlation_factor * noise_m));
  };
  double decrease = 1;
  for (Entry& entry : entries_) {
    if (!is_member(entry)) continue;
    const Accuracy base = get_base_accuracy(*entry.fix);
    entry.noise = {max(horizontal_ratio, 1 / min_correlation_factor) * base.horizontal_m,
                   max(vertical_ratio, 1 / min_correlation_factor) * base.vertical_m};
    const Accuracy previous = entry.deviation;
    entry.deviation = {inflate(entry.noise.horizontal_m, default_gps_accuracy.horizontal_m),
                       inflate(entry.noise.vertical_m, default_gps_accuracy.vertical_m)};
    decrease = std::max({decrease, previous.horizontal_m / entry.deviation.horizontal_m,
                         previous.vertical_m / entry.deviation.vertical_m});
  }
  return decrease;
}

double GpsPriors::update_weights(const Bundle& bundle, bool estimates_offset) {
  constexpr double max_deviation_count = 10;
  offset_ = {0, 0, 0};
  if (estimates_offset) {
    std::vector<Vec3d> residuals;
    for (const Entry& entry : entries_) {
      if (!entry.fix->is_repeated) residuals.push_back(compute_residual(bundle, entry));
    }
    offset_ = compute_coordinate_median(residuals);
  }
  const double decrease = max(update_deviations(bundle, true), update_deviations(bundle, false));
  for (Entry& entry : entries_) {
    const Vec3d residual = compute_residual(bundle, entry);
    const auto [horizontal_m, vertical_m] = entry.noise;
    const double deviation_count =
        std::hypot(residual.x / horizontal_m, residual.y / horizontal_m, residual.z / vertical_m);
    // An error that any receiver may have is left to the robust loss, unless the fix claims to be better.
    entry.is_outlier = !entry.fix->is_repeated && deviation_count > max_deviation_count &&
                       (entry.fix->accuracy || norm(residual) > default_gps_accuracy.horizontal_m);
  }
  return decrease;
}

std::vector<std::optional<PositionPrior>> GpsPriors::list_priors() const {
  std::vector<std::optional<PositionPrior>> priors(image_count_);
  for (const Entry& entry : entries_) {
    const auto [horizontal_m, vertical_m] = entry.deviation;
    if (entry.is_used())
      priors[entry.image_index] = mapping::make_gps_prior(entry.position + offset_, horizontal_m, vertical_m);
  }
  return priors;
}

std::vector<sparse::PriorMatch> GpsPriors::list_matches(const Bundle& bundle) const {
  const std::vector<std::optional<PositionPrior>> priors = list_priors();
  std::vector<sparse::PriorMatch> matches;
  for (std::size_t i = 0; i < priors.size(); ++i) {
    if (const auto& prior = priors[i]) matches.push_back({bundle.camera_from_world(bundle.images[i]).centre(), *prior});
  }
  return matches;
}

std::vector<GpsResidual> GpsPriors::list_residuals(const Bundle& bundle) const {
  std::vector<GpsResidual> residuals;
  for (const Entry& entry : entries_) {
    const Vec3d center = bundle.camera_from_world(bundle.images[entry.image_index]).centre();
    residuals.push_back({*entry.image_name, center, center - entry.position, entry.is_used()});
  }
  return residuals;
}

}  // namespace rayknit::georef
