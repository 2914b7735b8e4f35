#include "rayknit/mesh/texture/exposure.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>

#include "rayknit/core/statistics.h"

namespace rayknit::texturing {
namespace {

/// A triangle's color or gradient in a view.
struct LogObservation {
  int view_index;
  float value;
};

/// The observations of one channel in a part of the mesh, and that part's sums in an iteration.
struct ExposurePart {
  struct ObservedTriangle {
    std::size_t observation_count;
    float mean;
  };
  struct ViewSums {
    float residual, weight;
  };

  /// Only triangles with several observations are stored, and those follow each other.
  std::vector<ObservedTriangle> triangles;
  std::vector<LogObservation> observations;
  std::vector<ViewSums> view_sums;

  void add_triangle(const TriangleViews& triangle_views, std::size_t triangle_index, std::size_t channel) {
    // A lower score usually means that the view's depth does not confirm the triangle.
    constexpr float min_relative_score = 0.05f;
    // Values near the ends of the range are noisy or clipped.
    constexpr unsigned min_level = 4, max_level = 245;
    const float min_score = min_relative_score * triangle_views.get_candidate(triangle_index, 0).score;
    const std::size_t first = observations.size();
    for (int slot = 0; slot < candidate_count; ++slot) {
      const Candidate candidate = triangle_views.get_candidate(triangle_index, slot);
      const unsigned level = candidate.color >> 8 * channel & 255;
      if (candidate.score > min_score && level >= min_level && level <= max_level)
        observations.push_back({candidate.view_index, std::log(static_cast<float>(level))});
    }
    if (observations.size() > first + 1) {
      triangles.push_back({observations.size() - first, 0});
    } else {
      observations.resize(first);
    }
  }

  /// Updates the triangles' means under the Cauchy loss, and sums the views' weighted residuals.
  void accumulate_residuals(std::span<const float> gains, float inverse_loss_scale) {
    view_sums.assign(gains.size(), {});
    const LogObservation* next = observations.data();
    for (auto& [observation_count, mean] : triangles) {
      const std::span triangle(std::exchange(next, next + observation_count), observation_count);
      std::array<float, candidate_count> weights{};
      float sum = 0, weight_sum = 0;
      for (float* weight = weights.data(); const auto& [view_index, value] : triangle) {
        *weight = 1 / (1 + square((value + gains[view_index] - mean) * inverse_loss_scale));
        sum += *weight * (value + gains[view_index]);
        weight_sum += *weight++;
      }
      mean = sum / weight_sum;
      for (const float* weight = weights.data(); const auto& [view_index, value] : triangle) {
        view_sums[view_index].residual += *weight * (mean - value - gains[view_index]);
        view_sums[view_index].weight += *weight++;
      }
    }
  }
};

/// Returns the index of the largest triangle in each of a few hundred ranges per view.
std::vector<std::size_t> select_exposure_triangles(const Threads& threads, const TriangleViews& triangle_views) {
  constexpr std::size_t triangles_per_view = 200;
  const std::size_t count = triangle_views.clusters.size() * cluster_size;
  const std::size_t range_size = count / (triangles_per_view * triangle_views.coverages.size()) + 1;
  std::vector<std::size_t> triangle_indices((count + range_size - 1) / range_size);
  threads.for_each_chunk(count, range_size, [&](std::size_t begin, std::size_t end) {
    triangle_indices[begin / range_size] = std::ranges::max(
        std::views::iota(begin, end), {}, [&](std::size_t i) { return triangle_views.get_pixel_area(i); });
  });
  return triangle_indices;
}

/// Returns the offsets g that make the values x + g of each triangle equal, under the Cauchy loss. It alternates
/// between the triangles' means and the offsets. That levels neighboring views, and does not accumulate errors along a
/// chain. The offset of a view without observations is NaN.
std::vector<float> solve_log_gains(const Threads& threads, const TriangleViews& triangle_views,
                                   std::span<const std::size_t> triangle_indices, std::size_t channel) {
  constexpr int iteration_count = 30;
  // The loss starts wide, since exposures may differ by several stops, and narrows to 5%.
  constexpr float initial_loss_scale = 1, final_loss_scale = 0.05f;
  // The parts fix the order of the sums, so their number does not depend on the threads.
  std::vector<ExposurePart> parts(std::clamp<std::size_t>(triangle_indices.size() / 1024, 1, 16));
  threads.for_each(parts.size(), [&](std::size_t i) {
    for (std::size_t k = triangle_indices.size() * i / parts.size();
         k < triangle_indices.size() * (i + 1) / parts.size(); ++k)
      parts[i].add_triangle(triangle_views, triangle_indices[k], channel);
  });
  std::vector<float> gains(triangle_views.coverages.size());
  float loss_scale = initial_loss_scale;
  for (int iteration = 0; iteration < iteration_count; ++iteration) {
    threads.for_each(parts.size(),
                     [&](std::size_t i) { parts[i].accumulate_residuals(gains, iteration == 0 ? 0 : 1 / loss_scale); });
    for (std::size_t i = 0; i < gains.size(); ++i) {
      ExposurePart::ViewSums sums{};
      for (const ExposurePart& part : parts)
        sums = {sums.residual + part.view_sums[i].residual, sums.weight + part.view_sums[i].weight};
      gains[i] = sums.weight > 0 ? gains[i] + sums.residual / (sums.weight + 1) : NAN;
    }
    loss_scale = max(0.7f * loss_scale, final_loss_scale);
  }
  return gains;
}

}  // namespace

void center_log_gains(std::span<float> gains, std::span<const float> references) {
  std::vector<float> differences;
  for (std::size_t i = 0; i < gains.size(); ++i) {
    if (!std::isnan(gains[i])) differences.push_back(gains[i] - references[i]);
  }
  const float median = compute_median(differences);
  for (std::size_t i = 0; i < gains.size(); ++i) gains[i] = std::isnan(gains[i]) ? references[i] : gains[i] - median;
}

std::vector<ViewExposure> estimate_exposures(const Threads& threads, const TriangleViews& triangle_views) {
  const std::size_t view_count = triangle_views.coverages.size();
  const std::vector<std::size_t> triangle_indices = select_exposure_triangles(threads, triangle_views);
  std::array<std::vector<float>, 4> log_gains;
  threads.for_each(log_gains.size(), [&](std::size_t channel) {
    log_gains.at(channel) = solve_log_gains(threads, triangle_views, triangle_indices, channel);
  });
  // Independent medians could come from different views, and would then tint the result.
  auto& [red, green, blue, gradient] = log_gains;
  center_log_gains(green, std::vector<float>(view_count));
  for (std::vector<float>* gains : {&red, &blue, &gradient}) center_log_gains(*gains, green);
  std::vector<ViewExposure> exposures(view_count);
  for (std::size_t i = 0; i < view_count; ++i) {
    exposures[i] = {.gain = {std::exp(red[i]), std::exp(green[i]), std::exp(blue[i])},
                    .sharpness = std::exp(green[i] - gradient[i])};
  }
  return exposures;
}

}  // namespace rayknit::texturing
