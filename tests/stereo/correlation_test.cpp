#include <cmath>

#include "kernels/probes.h"
#include "rayknit/compute/launch.h"
#include "rayknit/stereo/patch_match/solver.h"
#include "rayknit/stereo/pyramid.h"
#include "support/scenes.h"

namespace rayknit::mvs {
namespace {

double get_channel(Rgba color, int channel) { return color >> 8 * channel & 255; }

double sample_gray(const Photo& photo, Vec2d position) {
  double sum = 0;
  for (const int y : {static_cast<int>(position.y), static_cast<int>(position.y) + 1}) {
    for (const int x : {static_cast<int>(position.x), static_cast<int>(position.x) + 1}) {
      const Rgba color = photo.at(x, y);
      sum += (1 - abs(position.x - x)) * (1 - abs(position.y - y)) *
             (0.299 * get_channel(color, 0) + 0.587 * get_channel(color, 1) + 0.114 * get_channel(color, 2));
    }
  }
  return sum;
}

std::vector<double> compute_reference_weights(const Photo& photo, int x, int y) {
  std::vector<double> weights;
  double inverse_sum = 0;
  for (int i = 0; i < main_sample_count; ++i) {
    const Offset offset = get_window_offset(i);
    double difference = 0;
    for (int channel = 0; channel < 3; ++channel) {
      difference +=
          abs(get_channel(photo.at(x, y), channel) - get_channel(photo.at(x + offset.x, y + offset.y), channel));
    }
    weights.push_back(difference / 3);
    inverse_sum += 1 / (difference / 3 + 2);
  }
  const double contrast = main_sample_count / inverse_sum - 2;
  const double spread = 1 + 0.8 * contrast + 0.1 * square(contrast);
  for (double& weight : weights) weight = std::exp(-0.7 * weight / spread - 0.3 * square(weight / spread));
  return weights;
}

/// Returns the weighted NCC by its definition, projecting each sample separately, or nothing near the source's border.
std::optional<double> compute_reference_correlation(const SyntheticScene& scene, const std::vector<StereoView>& views,
                                                    const LevelSchedule& schedule, Plane<float> plane, int x, int y) {
  const StereoView& reference = views[0];
  const StereoView& source = views[1];
  const std::vector<double> weights = compute_reference_weights(scene.photos[0], x, y);
  double w = 0, a = 0, b = 0, aa = 0, ab = 0, bb = 0;
  for (int i = 0; i < main_sample_count; ++i) {
    const Vec2d pixel{1. * x + get_window_offset(i).x, 1. * y + get_window_offset(i).y};
    const double depth = reference.camera.fx * reference.baseline / (plane.q + plane.gx * pixel.x + plane.gy * pixel.y);
    const Vec3d point =
        reference.camera_from_world.inverse() * (depth * reference.camera.ray({pixel.x + 0.5, pixel.y + 0.5}));
    const Vec2d source_pixel = source.camera.project(source.camera_from_world * point);
    if (min(source_pixel.x, source_pixel.y) < 1 || source_pixel.x > source.camera.width - 1 ||
        source_pixel.y > source.camera.height - 1)
      return {};
    const double reference_gray = sample_gray(scene.photos[0], pixel);
    const double source_gray = sample_gray(scene.photos[1], {source_pixel.x - 0.5, source_pixel.y - 0.5});
    w += weights[i];
    a += weights[i] * reference_gray;
    b += weights[i] * source_gray;
    aa += weights[i] * reference_gray * reference_gray;
    ab += weights[i] * reference_gray * source_gray;
    bb += weights[i] * source_gray * source_gray;
  }
  const auto compute_covariance = [&](double product, double first, double second) {
    return product / w - first * second / (w * w) + schedule.noise_variance;
  };
  return compute_covariance(ab, a, b) / sqrt(compute_covariance(aa, a, a) * compute_covariance(bb, b, b));
}

using Matching = DeviceTest;
RUN_ON(Matching, get_all_devices());

TEST_P(Matching, CorrelationMatchesItsDefinition) {
  const SyntheticScene scene = render_small_scene(2);
  const std::vector<StereoView> views = select_views(get_host_threads(), scene.model);
  const ViewSet view_set(get_context(), views, {});
  Level level(view_set, 0, LevelUse::matching);
  upload_photos(make_photo_source(scene.photos, views.size()), level);
  level.texture->load(level.grays.get_first_layer(), view_set.get_slot_count());

  const Pinhole& camera = views[0].camera;
  const LevelSchedule schedule = make_schedule(Quality::balanced, camera.width).front();
  const Plane<float> plane{static_cast<float>(camera.fx * views[0].baseline / 8), 0.02f, 0.1f};
  const Buffer<float> output(get_context(), camera.pixels());
  launch(get_context(), level.get_grid({}),
         Correlation{level.get_level_view({}), make_matcher<main_sample_count>(level, schedule.noise_variance), plane,
                     output.data()});
  const Array<float> results = output.download_first(output.size());

  int compared_count = 0;
  double error_sum = 0;
  for (int y = 5; y < camera.height - 6; ++y) {
    for (int x = 5; x < camera.width - 6; ++x) {
      const std::optional<double> expected = compute_reference_correlation(scene, views, schedule, plane, x, y);
      if (!expected) continue;
      const double error = abs(results[y * camera.width + x] - *expected);
      // The kernel linearizes the homography, which displaces the window's corners by hundredths of a pixel.
      ASSERT_LT(error, 0.2) << x << ", " << y;
      error_sum += error;
      ++compared_count;
    }
  }
  ASSERT_GT(compared_count, 30'000);
  EXPECT_LT(error_sum / compared_count, 0.004);
}

}  // namespace
}  // namespace rayknit::mvs
