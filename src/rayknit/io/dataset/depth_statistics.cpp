#include "rayknit/io/dataset/depth_statistics.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "rayknit/io/file/file_error.h"
#include "rayknit/io/file/parallel_read.h"

namespace rayknit::io {
namespace {

/// The number of frames decoded for the depth statistics.
constexpr std::size_t max_sampled_frame_count = 8;

}  // namespace

void compute_depth_statistics(const Threads& threads, Recording& recording) {
  const std::size_t sample_count = std::min(max_sampled_frame_count, recording.frames.size());
  std::vector<SensorDepth> depths(sample_count);
  read_in_parallel(threads, sample_count, [&](std::size_t i) {
    const std::size_t frame_index = i * (recording.frames.size() - 1) / std::max<std::size_t>(sample_count - 1, 1);
    // read_frame() also validates the color image, but for a phone that may decode a whole video.
    depths[i] = recording.frame_reader
                    ? recording.frame_reader->read_depth(recording.frames[frame_index], recording.sensor.depth_camera)
                    : read_frame(recording, frame_index).depth;
  });
  // Floating-point depths are counted in thousandths of their unit.
  const double bins_per_unit = std::holds_alternative<Image<float>>(depths.front()) ? 1000 : 1;
  std::vector<std::size_t> histogram(1 << 16);
  const auto count_depths = [&](const auto& image) {
    for (const double value : image.values)
      ++histogram[value > 0 ? static_cast<std::size_t>(std::min(value * bins_per_unit + 0.5, 65535.)) : 0];
  };
  for (const SensorDepth& depth : depths) std::visit(count_depths, depth);
  histogram.front() = histogram.back() = 0;
  std::partial_sum(histogram.begin(), histogram.end(), histogram.begin());
  const std::size_t valid_count = histogram.back();
  if (valid_count == 0) {
    throw_file_error(recording.directory,
                     fmt::format("all depth is missing (0 or 65535) in {} sampled frames, such as {}; check how the "
                                 "recording was exported",
                                 sample_count, recording.frames.front().depth.string()));
  }
  const auto median = std::ranges::upper_bound(histogram, valid_count / 2) - histogram.begin();
  recording.median_depth_m = static_cast<double>(median) / bins_per_unit / recording.sensor.units_per_metre;
  recording.missing_share = 1 - 1.0 * valid_count / (sample_count * recording.sensor.depth_camera.pixels());
}

void require_plausible_depth_unit(const Recording& recording, const RecordingOptions& options) {
  // Depth cameras measure from decimetres to several metres. An explicit unit may be an endoscope's or a lidar's.
  const double median_m = recording.median_depth_m, range_factor = options.units_per_metre ? 10 : 1;
  if (median_m >= 0.15 / range_factor && median_m <= 12 * range_factor) return;
  const double median = median_m * recording.sensor.units_per_metre;
  // The suggestion is a common unit if one fits, and otherwise the power of ten that brings the median nearest to 2 m.
  double suggested_unit = std::pow(10, std::round(std::log10(median / 2)));
  for (const double common_unit : {10000, 5000, 1000}) {
    if (median / common_unit >= 0.4 && median / common_unit <= 5) suggested_unit = common_unit;
  }
  throw_file_error(
      recording.directory,
      fmt::format("at {:g} units per metre the median depth is {:g} m, which is implausible; set `units_per_metre` to "
                  "the sensor's unit, such as {:g}, which gives {:.3g} m",
                  recording.sensor.units_per_metre, median_m, suggested_unit, median / suggested_unit));
}

void require_unambiguous_depth_unit(const Recording& recording, const RgbdListing& listing) {
  constexpr double max_expected_median_m = 5;
  const double unit = recording.sensor.units_per_metre, median_at_1000_m = recording.median_depth_m * unit / 1000;
  const bool suggests_millimetres = median_at_1000_m < max_expected_median_m;
  const bool is_ambiguous = (unit == 5000 && !listing.published_calibration && suggests_millimetres) ||
                            (unit == 1000 && !suggests_millimetres);
  if (!is_ambiguous) return;
  throw_file_error(
      recording.directory,
      fmt::format("the depth unit is ambiguous: set `units_per_metre` to 1000 if the median depth is {:.3g} m, or 5000 "
                  "if it is {:.3g} m",
                  median_at_1000_m, median_at_1000_m / 5));
}

}  // namespace rayknit::io
