#include "rayknit/synthetic/score.h"

#include <fmt/format.h>

#include <algorithm>
#include <numbers>
#include <ranges>
#include <vector>

#include "rayknit/core/error.h"
#include "rayknit/core/statistics.h"
#include "rayknit/geometry/vector.h"

namespace rayknit::synthetic {
namespace {

void require_same_size(const Image<float>& estimate, const DepthMap& truth, std::size_t view_index) {
  if (estimate.width == truth.depth.width && estimate.height == truth.depth.height) return;
  throw InputError(fmt::format("estimates[{0}] is {1} x {2}, but truth[{0}] is {3} x {4}", view_index, estimate.width,
                               estimate.height, truth.depth.width, truth.depth.height));
}

double count_within(const std::vector<float>& errors, float max_error) {
  return static_cast<double>(std::ranges::count_if(errors, [&](float error) { return error <= max_error; }));
}

}  // namespace

DepthScore score_depth(std::span<const Image<float>> estimates, std::span<const DepthMap> truth) {
  std::vector<float> errors;
  double truth_count = 0;
  for (std::size_t view_index = 0; view_index < estimates.size(); ++view_index) {
    const Image<float>& estimate = estimates[view_index];
    const Image<float>& depth = truth[view_index].depth;
    require_same_size(estimate, truth[view_index], view_index);
    for (std::size_t i = 0; i < depth.pixels(); ++i) {
      const float z = depth.values[i];
      truth_count += z > 0 ? 1 : 0;
      if (z > 0 && estimate.values[i] > 0) errors.push_back(abs(estimate.values[i] / z - 1));
    }
  }
  if (errors.empty()) return {};
  return {.estimated = static_cast<double>(errors.size()) / truth_count,
          .within_1_percent = count_within(errors, 0.01f) / truth_count,
          .within_quarter_percent = count_within(errors, 0.0025f) / truth_count,
          .median_error = compute_median(errors)};
}

NormalScore score_normals(std::span<const Image<float>> estimates, std::span<const DepthMap> truth) {
  std::vector<float> errors_deg;
  for (std::size_t view_index = 0; view_index < estimates.size(); ++view_index) {
    require_same_size(estimates[view_index], truth[view_index], view_index);
    const std::size_t pixel_count = estimates[view_index].pixels();
    for (std::size_t i = 0; i < pixel_count; ++i) {
      const auto get_normal = [&](const Image<float>& normals) {
        return Vec3f{normals.values[i], normals.values[pixel_count + i], normals.values[2 * pixel_count + i]};
      };
      const Vec3f actual = get_normal(estimates[view_index]), expected = get_normal(truth[view_index].normal);
      if (norm(actual) * norm(expected) == 0) continue;
      errors_deg.push_back(std::atan2(norm(cross(actual, expected)), dot(actual, expected)) *
                           (180 / std::numbers::pi_v<float>));
    }
  }
  if (errors_deg.empty()) return {};
  return {.within_10_degrees = count_within(errors_deg, 10) / static_cast<double>(errors_deg.size()),
          .median_error_deg = compute_median(errors_deg)};
}

void align_depth_scale(std::span<Image<float>> estimates, std::span<const DepthMap> truth) {
  std::vector<float> ratios;
  for (std::size_t view_index = 0; view_index < estimates.size(); ++view_index) {
    require_same_size(estimates[view_index], truth[view_index], view_index);
    for (const auto [actual, expected] :
         std::views::zip(estimates[view_index].values, truth[view_index].depth.values)) {
      if (actual > 0 && expected > 0) ratios.push_back(expected / actual);
    }
  }
  if (ratios.empty()) return;
  const auto scale = static_cast<float>(compute_median(ratios));
  for (Image<float>& estimate : estimates) {
    for (float& depth : estimate.values) depth *= scale;
  }
}

}  // namespace rayknit::synthetic
