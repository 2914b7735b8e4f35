#include "rayknit/bundle/sparse/prior_fit.h"

#include <numbers>

#include "rayknit/bundle/sparse/residual.h"
#include "rayknit/estimation/ransac.h"
#include "rayknit/geometry/coordinate_median.h"
#include "rayknit/geometry/symmetric_eigen.h"

namespace rayknit::sparse {
namespace {

struct SimilarityEstimator {
  using Model = Similarity;
  static constexpr std::size_t sample_size = 3;

  [[nodiscard]] std::size_t size() const { return matches.size(); }
  [[nodiscard]] Similarity fit_sample(const std::array<std::size_t, sample_size>& sample) const {
    return fit_similarity(std::array{matches[sample[0]], matches[sample[1]], matches[sample[2]]}, scale_mode);
  }
  [[nodiscard]] double compute_residual(const Similarity& model, std::size_t index) const {
    return norm(model * matches[index].source - matches[index].target);
  }

  std::span<const PointMatch> matches;
  ScaleMode scale_mode;
};

double compute_squared_distance(const PositionPrior& prior, Vec3d position) {
  const Vec3d residual = position - prior.position;
  return dot(residual, inverse(prior.covariance) * residual);
}

/// With fewer than 7 matches a triple would determine the median residual, so every triple is scored by the solver's
/// robust cost instead.
Similarity fit_few_priors(std::span<const PriorMatch> matches, const SimilarityEstimator& estimator, Similarity best) {
  const auto compute_cost = [&](const Similarity& fit) {
    double cost = 0;
    for (const auto& [center, prior] : matches)
      cost += PriorTerm{prior.position, inverse(prior.covariance)}.evaluate_at(fit * center).value;
    return cost;
  };
  for (std::size_t i = 0; i < matches.size(); ++i) {
    for (std::size_t j = 0; j < i; ++j) {
      for (std::size_t k = 0; k < j; ++k) {
        const Similarity fit = estimator.fit_sample({i, j, k});
        if (compute_cost(fit) < compute_cost(best)) best = fit;
      }
    }
  }
  return best;
}

/// The priors that agree with a fit, and the noise that their residuals imply.
class PriorInliers {
 public:
  PriorInliers(std::span<const PriorMatch> all_matches, const Similarity& fit) {
    // The median and the 99.9% quantile of the chi-square distribution with 3 degrees of freedom.
    constexpr double expected_median = 2.37;
    constexpr double max_squared_distance = 16.3;
    std::vector<double> distances;
    for (const auto& [center, prior] : all_matches) distances.push_back(compute_squared_distance(prior, fit * center));
    const double threshold = max_squared_distance * max(compute_median(std::vector(distances)) / expected_median, 1.);
    double weight_sum = 0;
    for (std::size_t i = 0; i < all_matches.size(); ++i) {
      if (distances[i] > threshold) continue;
      const auto& [center, prior] = matches.emplace_back(fit * all_matches[i].center, all_matches[i].prior);
      const double weight = 1 / (prior.covariance.x.x + prior.covariance.y.y + prior.covariance.z.z);
      weight_sum += weight;
      center_mean = center_mean + weight / weight_sum * (center - center_mean);
      prior_mean = prior_mean + weight / weight_sum * (prior.position - prior_mean);
      chi_square += distances[i];
    }
    // Residuals above the stated deviations raise the noise. GPS errors are correlated and leave small residuals, so
    // these lower it only if they are below a tenth of the deviations, as with exact positions in a small unit.
    if (matches.size() < 3) return;
    const double ratio = chi_square / (3 * static_cast<double>(matches.size()) - 7);
    variance_factor = ratio > 1 ? ratio : clamp(100 * ratio, 1e-12, 1.);
  }

  /// Returns by how much the chi-square value increases if each center is replaced by get_position(center).
  [[nodiscard]] double compute_chi_square_increase(auto get_position) const {
    double sum = 0;
    for (const auto& [center, prior] : matches) sum += compute_squared_distance(prior, get_position(center));
    return (sum - chi_square) / variance_factor;
  }

  /// Returns the information matrix of a rotation about `center_mean`.
  [[nodiscard]] Symmetric3<double> compute_rotation_information() const {
    Symmetric3<double> sum{0, 0, 0, 0, 0, 0};
    for (const auto& [center, prior] : matches) {
      const Mat3d information = inverse(prior.covariance);
      const Vec3d x = cross(Vec3d{1, 0, 0}, center - center_mean);
      const Vec3d y = cross(Vec3d{0, 1, 0}, center - center_mean);
      const Vec3d z = cross(Vec3d{0, 0, 1}, center - center_mean);
      sum.xx += dot(x, information * x);
      sum.xy += dot(x, information * y);
      sum.xz += dot(x, information * z);
      sum.yy += dot(y, information * y);
      sum.yz += dot(y, information * z);
      sum.zz += dot(z, information * z);
    }
    return 1 / variance_factor * sum;
  }

  /// The centers have the fit applied.
  std::vector<PriorMatch> matches;
  Vec3d center_mean{0, 0, 0};
  Vec3d prior_mean{0, 0, 0};
  double chi_square = 0;
  /// The factor by which the covariances are multiplied.
  double variance_factor = 1;
};

/// Returns the rotation R about `axis` for which R `rotation` is closest to the identity. The z axis has most of the
/// weight, so that an upright model stays upright whatever its heading.
Rotation find_closest_twist(Vec3d axis, Rotation rotation) {
  const auto compute_agreement = [&](double angle) {
    const Mat3d matrix = (Rotation::from_vector(angle * axis) * rotation).matrix();
    return matrix.z.z + 0.05 * (matrix.x.x + matrix.y.y);
  };
  // The agreement is a cos(angle) + b sin(angle) + c.
  constexpr double pi = std::numbers::pi;
  const double a = compute_agreement(0) - compute_agreement(pi);
  const double b = compute_agreement(pi / 2) - compute_agreement(-pi / 2);
  return Rotation::from_vector(std::atan2(b, a) * axis);
}

}  // namespace

Similarity fit_to_priors(std::span<const PriorMatch> matches, ScaleMode scale_mode) {
  constexpr int refit_count = 5;
  std::vector<PointMatch> points;
  for (const auto& [center, prior] : matches)
    points.push_back(
        {center, prior.position, 1 / (prior.covariance.x.x + prior.covariance.y.y + prior.covariance.z.z)});
  const SimilarityEstimator estimator{points, scale_mode};
  Similarity best = fit_similarity(points, scale_mode);
  if (matches.size() < 7) return fit_few_priors(matches, estimator, best);

  // Least median of squares over random triples, then refits with Cauchy weights on the scale of that median.
  double median_residual = compute_median_residual(estimator, best);
  const RansacResult result = run_ransac(estimator, {.max_trial_count = 100}, LehmerSampler{});
  if (result.model && result.cost < median_residual) {
    best = *result.model;
    median_residual = result.cost;
  }
  for (int refit = 0; refit < refit_count && median_residual > 0; ++refit) {
    std::vector<PointMatch> weighted = points;
    for (std::size_t i = 0; i < weighted.size(); ++i)
      weighted[i].weight /= 1 + square(estimator.compute_residual(best, i) / (2 * median_residual));
    best = fit_similarity(weighted, scale_mode);
  }
  return best;
}

bool has_significant_extent(std::span<const PriorMatch> matches, const Similarity& fit) {
  const PriorInliers inliers(matches, fit);
  // Four parameters fitted to pure noise decrease the chi-square value by less than 20, with a probability of 99.95%.
  // Two priors leave no residual to test, so they only have to be further apart than their deviations.
  const double threshold = inliers.matches.size() > 2 ? 20 : 1;
  return inliers.compute_chi_square_increase([&](Vec3d /*center*/) { return inliers.prior_mean; }) > threshold;
}

Similarity fit_translation(std::span<const PriorMatch> matches, Similarity fit) {
  std::vector<Vec3d> residuals;
  for (const auto& [center, prior] : matches) residuals.push_back(prior.position - fit * center);
  fit.target_origin = fit.target_origin + compute_coordinate_median(residuals);
  return fit;
}

std::optional<Similarity> undo_undetermined_rotation(std::span<const PriorMatch> matches, Rotation aligned_from_input) {
  constexpr double max_deviation_rad = 3 * degree;
  // The 99.9% quantile of the chi-square distribution with 2 degrees of freedom.
  constexpr double max_chi_square_increase = 13.8;
  const PriorInliers inliers(matches, {});
  const auto [values, vectors] = compute_eigensystem(inliers.compute_rotation_information());
  std::vector<Vec3d> weak_axes;
  for (const auto& [information, axis] :
       {std::pair(values.x, vectors.x), {values.y, vectors.y}, {values.z, vectors.z}}) {
    if (information * square(max_deviation_rad) < 1) weak_axes.push_back(axis);
  }
  if (weak_axes.empty()) return std::nullopt;

  // Rotations about different axes do not commute, so this is a coordinate ascent.
  constexpr int sweep_count = 3;
  Similarity correction{inliers.center_mean, inliers.center_mean, {}};
  for (int sweep = 0; sweep < sweep_count; ++sweep) {
    for (const Vec3d axis : weak_axes) {
      Similarity candidate = correction;
      candidate.rotation = find_closest_twist(axis, correction.rotation * aligned_from_input) * correction.rotation;
      if (inliers.compute_chi_square_increase([&](Vec3d center) { return candidate * center; }) <
          max_chi_square_increase)
        correction = candidate;
    }
  }
  return correction;
}

}  // namespace rayknit::sparse
