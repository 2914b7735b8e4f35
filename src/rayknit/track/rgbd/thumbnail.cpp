#include "rayknit/track/rgbd/thumbnail.h"

#include <vector>

#include "rayknit/core/statistics.h"

namespace rayknit::rgbd {
namespace {

/// Calls visit(cell, value) for `samples_per_side` x `samples_per_side` pixels in each cell of a grid.
template <class T>
void sample_cells(const Image<T>& image, int column_count, int row_count, int samples_per_side, auto visit) {
  if (image.pixels() == 0) return;
  for (int y = 0; y < row_count * samples_per_side; ++y) {
    for (int x = 0; x < column_count * samples_per_side; ++x) {
      visit(y / samples_per_side * column_count + x / samples_per_side,
            image.at((2 * x + 1) * image.width / (2 * column_count * samples_per_side),
                     (2 * y + 1) * image.height / (2 * row_count * samples_per_side)));
    }
  }
}

void sample_depths(const RgbdFrame& frame, double units_per_metre, double max_depth_m, int column_count, int row_count,
                   int samples_per_side, auto visit) {
  const auto visit_valid_depth = [&](int cell, double value) {
    const double depth = value / units_per_metre;
    if (value != 65535 && depth > 0 && depth <= min(max_depth_m, 1e6)) visit(cell, static_cast<float>(depth));
  };
  std::visit(
      [&](const auto& image) { sample_cells(image, column_count, row_count, samples_per_side, visit_valid_depth); },
      frame.depth);
}

}  // namespace

double compute_median_depth_m(const RgbdFrame& frame, double units_per_metre, double max_depth_m, int reduction) {
  std::vector<float> depths;
  sample_depths(frame, units_per_metre, max_depth_m, 80 / reduction, 60 / reduction, 1,
                [&](int /*cell*/, float depth) { depths.push_back(depth); });
  return compute_median(depths);
}

Thumbnail::Thumbnail(const RgbdFrame& frame, double units_per_metre, double max_depth_m) {
  constexpr int samples_per_side = 3;
  std::array<float, column_count * row_count> counts{};
  sample_depths(frame, units_per_metre, max_depth_m, column_count, row_count, samples_per_side,
                [&](int cell, float depth) { depths_m_.at(cell) += (depth - depths_m_.at(cell)) / ++counts.at(cell); });
  sample_cells(frame.colour, column_count, row_count, samples_per_side, [&](int cell, Rgba colour) {
    intensities_.at(cell) += static_cast<float>(colour >> 8 & 255) / (255 * samples_per_side * samples_per_side);
  });
}

double Thumbnail::compute_distance(const Thumbnail& other) const {
  double sum = 0;
  for (int i = 0; i < column_count * row_count; ++i) {
    const float a = depths_m_.at(i);
    const float b = other.depths_m_.at(i);
    sum += min(4 * abs(a - b) / max(max(a, b), 1e-9f), 1.f) +
           min(4 * abs(intensities_.at(i) - other.intensities_.at(i)), 1.f);
  }
  return sum / (column_count * row_count);
}

}  // namespace rayknit::rgbd
