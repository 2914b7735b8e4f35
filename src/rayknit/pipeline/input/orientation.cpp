#include "rayknit/pipeline/input/orientation.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>

#include "rayknit/core/error.h"
#include "rayknit/io/photo.h"

namespace rayknit::pipeline {
namespace {

constexpr std::size_t max_orientation_pair_count = 6;
/// The correlation of n unrelated samples has a standard deviation of 1 / sqrt(n), so fewer points are too noisy.
constexpr std::size_t min_shared_point_count = 20;
/// The right orientation gives a correlation near 1, and the wrong one a correlation near 0.
constexpr double min_correlation_difference = 0.2;

struct ImageOverlap {
  std::size_t other_index = 0;
  std::vector<Vec3d> points;
};

/// Returns the image that shares the most sparse points with `image_index`, and those points.
ImageOverlap find_largest_overlap(const Model& model, std::size_t image_index) {
  const std::uint32_t image_id = model.images[image_index].id;
  std::map<std::uint32_t, std::vector<Vec3d>> points_by_image_id;
  for (const SparsePoint& point : model.points) {
    if (!std::ranges::contains(point.track, image_id, &Observation::image_id)) continue;
    for (const Observation& observation : point.track)
      points_by_image_id[observation.image_id].push_back(point.position);
  }
  ImageOverlap overlap;
  for (std::size_t i = 0; i < model.images.size(); ++i) {
    const auto entry = points_by_image_id.find(model.images[i].id);
    if (i != image_index && entry != points_by_image_id.end() && entry->second.size() > overlap.points.size())
      overlap = {i, entry->second};
  }
  return overlap;
}

/// Returns the green channel around the projection of each point, with zero mean and unit norm over all points.
std::vector<double> sample_normalized_intensities(const PosedImages& images, std::size_t image_index,
                                                  const Photo& photo, std::span<const Vec3d> points) {
  const Camera& camera = images.get_camera(image_index);
  // Sparse points lie on corners, where a single pixel would vary with the reprojection error.
  const int radius = std::max(photo.width / 400, 1);
  std::vector<double> values;
  for (const Vec3d& point : points) {
    const Vec2d pixel =
        camera.project(images.model.images[image_index].camera_from_world * point).value_or(Vec2d{0, 0});
    const auto center_x = static_cast<int>(std::fmin(std::fmax(pixel.x / camera.width, 0), 1) * photo.width);
    const auto center_y = static_cast<int>(std::fmin(std::fmax(pixel.y / camera.height, 0), 1) * photo.height);
    double& sum = values.emplace_back();
    for (int y = center_y - radius; y <= center_y + radius; ++y) {
      for (int x = center_x - radius; x <= center_x + radius; ++x)
        sum += photo.at(std::clamp(x, 0, photo.width - 1), std::clamp(y, 0, photo.height - 1)) >> 8 & 255;
    }
  }
  const double mean = std::accumulate(values.begin(), values.end(), 0.) / static_cast<double>(values.size());
  for (double& value : values) value -= mean;
  const double length = std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.));
  for (double& value : values) value = length > 0 ? value / length : 0;
  return values;
}

/// Returns the correlation of the upright images minus that of the stored images, if the overlap is large enough.
std::optional<double> compute_upright_advantage(const PosedImages& images, std::size_t image_index) {
  const ImageOverlap overlap = find_largest_overlap(images.model, image_index);
  if (overlap.points.size() < min_shared_point_count) return {};
  std::vector<std::vector<double>> stored_samples, upright_samples;
  for (const std::size_t i : {image_index, overlap.other_index}) {
    const Photo photo = read_photo(images.get_image_path(i));
    stored_samples.push_back(sample_normalized_intensities(images, i, photo, overlap.points));
    upright_samples.push_back(
        sample_normalized_intensities(images, i, upright(photo, images.orientations[i]), overlap.points));
  }
  const auto correlate = [](const std::vector<std::vector<double>>& pair) {
    return std::inner_product(pair[0].begin(), pair[0].end(), pair[1].begin(), 0.);
  };
  return correlate(upright_samples) - correlate(stored_samples);
}

}  // namespace

OrientationEvidence compare_orientations(const Threads& threads, const PosedImages& images,
                                         std::span<const std::size_t> tagged_indices) {
  const std::size_t pair_count = std::min(max_orientation_pair_count, tagged_indices.size());
  std::vector<std::optional<double>> advantages(pair_count);
  threads.for_each(pair_count, [&](std::size_t i) {
    try {
      advantages[i] = compute_upright_advantage(images, tagged_indices[i * tagged_indices.size() / pair_count]);
    } catch (const InputError&) {
      // read_photos() reports all corrupt images together.
      advantages[i] = std::nullopt;
    }
  });
  std::erase(advantages, std::nullopt);
  double mean_advantage = 0;
  for (const std::optional<double>& advantage : advantages)
    mean_advantage += advantage.value_or(0) / static_cast<double>(advantages.size());
  if (std::abs(mean_advantage) < min_correlation_difference) return OrientationEvidence::inconclusive;
  return mean_advantage > 0 ? OrientationEvidence::upright : OrientationEvidence::stored;
}

}  // namespace rayknit::pipeline
