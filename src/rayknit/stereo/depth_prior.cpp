#include "rayknit/stereo/depth_prior.h"

#include <algorithm>
#include <cmath>

#include "rayknit/compute/view.h"
#include "rayknit/core/statistics.h"
#include "rayknit/estimation/ransac.h"

namespace rayknit::mvs {
namespace {

constexpr std::size_t min_prior_sample_count = 8;
/// The largest median of the relative depth errors at which a mapping is used.
constexpr double max_mapping_error = 0.1;

enum class MappingKind { scaled_depth, affine_depth, affine_inverse_depth };

/// scale * value + offset is a depth or an inverse depth, depending on `kind`.
struct DepthMapping {
  MappingKind kind;
  double scale = 0, offset = 0;

  [[nodiscard]] bool has_offset() const { return kind != MappingKind::scaled_depth; }
  [[nodiscard]] double compute_depth(double value) const {
    return kind == MappingKind::affine_inverse_depth ? 1 / (scale * value + offset) : scale * value + offset;
  }
};

/// A RansacEstimator whose residual is the relative depth error.
struct DepthMappingEstimator {
  using Model = DepthMapping;
  static constexpr std::size_t sample_size = 2;

  MappingKind kind;
  std::span<const PriorSample> samples;

  [[nodiscard]] std::size_t size() const { return samples.size(); }

  /// Returns the quantity that scale * value + offset approximates.
  [[nodiscard]] double get_target(const PriorSample& sample) const {
    return kind == MappingKind::affine_inverse_depth ? 1 / sample.depth : sample.depth;
  }

  [[nodiscard]] DepthMapping fit_sample(const std::array<std::size_t, sample_size>& indices) const {
    const PriorSample& a = samples[indices[0]];
    const PriorSample& b = samples[indices[1]];
    if (kind == MappingKind::scaled_depth) return {kind, get_target(a) / a.value};
    const double scale = (get_target(a) - get_target(b)) / (a.value - b.value);
    return {kind, scale, get_target(a) - scale * a.value};
  }

  [[nodiscard]] double compute_residual(const DepthMapping& mapping, std::size_t index) const {
    return min(abs(mapping.compute_depth(samples[index].value) / samples[index].depth - 1), 1e9);
  }
};

struct MappingFit {
  DepthMapping mapping;
  /// The median of the relative depth errors.
  double median_error;
};

/// Fits a mapping by least median of squares, and refines it by iteratively reweighted least squares on the relative
/// errors, with Cauchy weights.
MappingFit fit_depth_mapping(MappingKind kind, std::span<const PriorSample> samples) {
  constexpr int refinement_count = 4;
  // Strides of two primes spread the samples over the image.
  const auto draw_sample = [](int trial, std::size_t sample_count, std::span<std::size_t> indices) {
    const auto i = static_cast<std::size_t>(trial);
    indices[0] = i * 7919 % sample_count;
    indices[1] = (i * 104'729 + sample_count / 2) % sample_count;
  };
  const DepthMappingEstimator estimator{kind, samples};
  const auto initial = run_ransac(estimator, {.max_trial_count = 32}, draw_sample);
  MappingFit fit{initial.model.value_or(DepthMapping{kind}), initial.cost};
  for (int i = 0; i < refinement_count; ++i) {
    // These are weighted sums of 1, the value (x), the target (y), and their products.
    double w = 0, x = 0, y = 0, xx = 0, xy = 0;
    for (const PriorSample& sample : samples) {
      const double target = estimator.get_target(sample);
      const double error = fit.mapping.compute_depth(sample.value) / sample.depth - 1;
      const double weight = 1 / (square(target) * (1 + square(error / (3 * fit.median_error + 1e-6))));
      w += weight;
      x += weight * sample.value;
      y += weight * target;
      xx += weight * square(sample.value);
      xy += weight * sample.value * target;
    }
    const bool has_offset = fit.mapping.has_offset();
    const double scale = has_offset ? (xy - x * y / w) / (xx - x * x / w) : xy / xx;
    if (!std::isfinite(scale)) continue;
    fit.mapping = {kind, scale, has_offset ? (y - scale * x) / w : 0};
    fit.median_error = compute_median_residual(estimator, fit.mapping);
  }
  return fit;
}

double compute_mapping_error(const DepthMapping& mapping, std::span<const PriorSample> samples) {
  return compute_median_residual(DepthMappingEstimator{mapping.kind, samples}, mapping);
}

/// The fits of one view's prior.
struct PriorFits {
  MappingFit scaled, best;
};

std::optional<PriorFits> fit_prior(std::span<const PriorSample> samples) {
  // An offset is poorly determined if the points have similar depths, so it must reduce the error by a third.
  constexpr double max_error_ratio_with_offset = 2. / 3;
  if (samples.size() < min_prior_sample_count) return {};
  const MappingFit scaled = fit_depth_mapping(MappingKind::scaled_depth, samples);
  const MappingFit affine =
      std::ranges::min(fit_depth_mapping(MappingKind::affine_depth, samples),
                       fit_depth_mapping(MappingKind::affine_inverse_depth, samples), {}, &MappingFit::median_error);
  return PriorFits{scaled, affine.median_error < max_error_ratio_with_offset * scaled.median_error ? affine : scaled};
}

/// Returns the scale of all priors, if they have a common one.
std::optional<DepthMapping> find_shared_mapping(std::span<const std::vector<PriorSample>> samples,
                                                std::span<const std::optional<PriorFits>> fits) {
  // The errors of poses and of sparse points are correlated within a view, and its own fit absorbs a part of them.
  constexpr double max_error_ratio = 2;
  // The precision of a consumer depth sensor. A network's scale varies by several times as much from image to image.
  constexpr double sensor_error = 0.01;
  // Returns the median of measure(view_index) over the views that have a fit.
  const auto compute_view_median = [&](const auto& measure) {
    std::vector<double> values;
    for (std::size_t i = 0; i < fits.size(); ++i) {
      if (fits[i]) values.push_back(measure(i));
    }
    return compute_median(values);
  };
  const auto compute_error = [&](double scale) {
    return compute_view_median(
        [&](std::size_t i) { return compute_mapping_error({MappingKind::scaled_depth, scale}, samples[i]); });
  };
  const double scale = compute_view_median([&](std::size_t i) { return fits[i]->scaled.mapping.scale; });
  if (!(scale > 0)) return {};
  const double error = compute_error(scale);
  const double individual_error = compute_view_median([&](std::size_t i) { return fits[i]->best.median_error; });
  if (error > clamp(max_error_ratio * individual_error, sensor_error, max_mapping_error)) return {};
  // If the model is metric too, the scale converts a unit, and any deviation from that is within the fit's noise.
  const double unit_scale = std::pow(10., std::round(std::log10(scale)));
  return DepthMapping{MappingKind::scaled_depth,
                      abs(scale / unit_scale - 1) < min(error, sensor_error) ? unit_scale : scale};
}

bool is_valid_prior(float value) { return value != 0 && std::isfinite(value); }

void apply_mapping(const DepthMapping& mapping, Image<float>& prior) {
  for (float& value : prior.values) {
    const double depth = is_valid_prior(value) ? mapping.compute_depth(value) : 0;
    value = depth > 0 && depth < 1e30 ? static_cast<float>(depth) : 0;
  }
}

}  // namespace

std::vector<PriorSample> sample_depth_prior(const Image<float>& prior, const Pinhole& camera,
                                            const Pose& camera_from_world, std::span<const Vec3d> points) {
  const Pinhole prior_camera = camera.resized(prior.width, prior.height);
  std::vector<PriorSample> samples;
  for (const Vec3d& point : points) {
    const Vec3d point_in_camera = camera_from_world * point;
    const Vec2d pixel = prior_camera.project(point_in_camera);
    if (!(point_in_camera.z > 0 && min(pixel.x, pixel.y) >= 0 && pixel.x < prior.width && pixel.y < prior.height))
      continue;
    if (const float value = prior.at(static_cast<int>(pixel.x), static_cast<int>(pixel.y)); is_valid_prior(value))
      samples.push_back({value, point_in_camera.z});
  }
  return samples;
}

void align_depth_priors(const Threads& threads, std::span<const std::vector<PriorSample>> samples,
                        std::span<Image<float>> priors) {
  std::vector<std::optional<PriorFits>> fits(priors.size());
  threads.for_each(priors.size(), [&](std::size_t i) { fits[i] = fit_prior(samples[i]); });
  const std::optional<DepthMapping> shared_mapping = find_shared_mapping(samples, fits);
  threads.for_each(priors.size(), [&](std::size_t i) {
    if (shared_mapping && (!fits[i] || compute_mapping_error(*shared_mapping, samples[i]) < max_mapping_error)) {
      apply_mapping(*shared_mapping, priors[i]);
    } else if (fits[i] && fits[i]->best.median_error < max_mapping_error) {
      apply_mapping(fits[i]->best.mapping, priors[i]);
    } else {
      priors[i] = {};
    }
  });
}

Image<float> resize_depth(const Image<float>& depth, int width, int height) {
  Image<float> result(width, height);
  if (depth.pixels() == 0) return result;
  for (int y = 0; y < height; ++y) {
    for (int x = 0; x < width; ++x) {
      result.at(x, y) = depth.at(static_cast<int>((x + 0.5) * depth.width / width),
                                 static_cast<int>((y + 0.5) * depth.height / height));
    }
  }
  return result;
}

DepthMap compute_depth_normals(Image<float> depth, const Pinhole& camera) {
  // A neighbor is on another surface if the depth changes by more than this multiple of the lateral distance.
  constexpr double max_tilt_tangent = 12;
  DepthMap map = DepthMap::blank(depth.width, depth.height);
  for (int y = 0; y < depth.height; ++y) {
    for (int x = 0; x < depth.width; ++x) {
      const double z = depth.at(x, y);
      // Returns the slope of the inverse depth, which is affine over a plane, in the direction (dx, dy).
      const auto compute_slope = [&](int dx, int dy, double focal) {
        double numerator = 0, denominator = 0;
        for (const int step : {-2, -1, 1, 2}) {
          if (!is_in_range(x + step * dx, depth.width) || !is_in_range(y + step * dy, depth.height)) continue;
          const double difference = 1 / depth.at(x + step * dx, y + step * dy) - 1 / z;
          if (!(abs(difference) * z * focal < max_tilt_tangent * std::abs(step))) continue;
          numerator += step * difference;
          denominator += step * step;
        }
        return focal * numerator / denominator;
      };
      const Vec3d ray = camera.ray({x + 0.5, y + 0.5});
      const Vec2d slopes{compute_slope(1, 0, camera.fx), compute_slope(0, 1, camera.fy)};
      const Vec3d normal = -normalized(Vec3d{slopes.x, slopes.y, 1 / z - dot(slopes, {ray.x, ray.y})});
      if (!(z > 0 && std::isfinite(normal.z))) continue;
      map.depth.at(x, y) = depth.at(x, y);
      for (int channel = 0; const double component : {normal.x, normal.y, normal.z})
        map.normal.at(x, y, channel++) = static_cast<float>(component);
    }
  }
  return map;
}

}  // namespace rayknit::mvs
