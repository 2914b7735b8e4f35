#pragma once

// A plane of Gaussian spots, whose image and blurred gradient are known in closed form.

#include <algorithm>
#include <cmath>
#include <vector>

#include "rayknit/core/noise.h"
#include "rayknit/geometry/vector.h"
#include "rayknit/scene/image.h"

namespace rayknit::features {

struct GaussianSpot {
  Vec2d center;
  double deviation;
  double amplitude;
};

/// Returns overlapping spots of many sizes in a rectangle with a corner at the origin.
inline std::vector<GaussianSpot> make_random_spots(int width, int height, std::uint64_t seed = 1) {
  std::vector<GaussianSpot> spots(width * height / 30);
  for (int i = 0; i < std::ssize(spots); ++i) {
    const auto sample = [&](int counter) { return 0.5 + 0.5 * sample_white_noise(seed, i, counter); };
    spots[i] = {{width * sample(0), height * sample(1)}, 1.5 + 3 * std::pow(sample(2), 4), 80 * sample(3) - 40};
  }
  return spots;
}

/// Renders the spots on a gray background.
inline Photo render_spots(const std::vector<GaussianSpot>& spots, int width, int height) {
  std::vector<double> values(static_cast<std::size_t>(width) * height, 128);
  for (const auto& [center, deviation, amplitude] : spots) {
    const auto evaluate = [&](double offset) { return std::exp(-0.5 * square(offset / deviation)); };
    const int left = std::max(static_cast<int>(center.x - 4 * deviation), 0);
    std::vector<double> profile;
    for (int x = left; x < width && x < center.x + 4 * deviation; ++x) profile.push_back(evaluate(x + 0.5 - center.x));
    for (int y = std::max(static_cast<int>(center.y - 4 * deviation), 0); y < height && y < center.y + 4 * deviation;
         ++y) {
      const double factor = amplitude * evaluate(y + 0.5 - center.y);
      for (std::size_t i = 0; i < profile.size(); ++i) values[y * width + left + i] += factor * profile[i];
    }
  }
  Photo photo(width, height);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto gray = static_cast<unsigned>(std::clamp(values[i] + 0.5, 0., 255.));
    photo.values[i] = rgba(gray, gray, gray);
  }
  return photo;
}

/// A rotation and a scaling about `pivot`.
struct PlaneSimilarity {
  Vec2d pivot;
  double angle;
  double scale;

  [[nodiscard]] Vec2d transform_point(Vec2d point) const {
    const double x = scale * (point.x - pivot.x), y = scale * (point.y - pivot.y);
    return {pivot.x + std::cos(angle) * x - std::sin(angle) * y, pivot.y + std::sin(angle) * x + std::cos(angle) * y};
  }

  [[nodiscard]] std::vector<GaussianSpot> transform_spots(std::vector<GaussianSpot> spots) const {
    for (GaussianSpot& spot : spots) spot = {transform_point(spot.center), scale * spot.deviation, spot.amplitude};
    return spots;
  }
};

/// Returns the gradient of the spots' image after a Gaussian blur of the deviation `blur`.
inline Vec2d compute_spot_gradient(const std::vector<GaussianSpot>& spots, Vec2d point, double blur) {
  Vec2d gradient{0, 0};
  for (const auto& [center, deviation, amplitude] : spots) {
    const double x = center.x - point.x, y = center.y - point.y, variance = deviation * deviation + blur * blur;
    if (x * x + y * y > 20 * variance) continue;
    const double factor = amplitude * square(deviation / variance) * std::exp(-0.5 * (x * x + y * y) / variance);
    gradient = {gradient.x + factor * x, gradient.y + factor * y};
  }
  return gradient;
}

}  // namespace rayknit::features
