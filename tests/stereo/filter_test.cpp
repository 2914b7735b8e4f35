#include "rayknit/stereo/filter/filter.h"

#include <bit>
#include <cmath>

#include "rayknit/compute/launch.h"
#include "rayknit/core/noise.h"
#include "rayknit/stereo/filter/kernel_args.h"
#include "rayknit/stereo/pyramid.h"
#include "support/scenes.h"

namespace rayknit::mvs {
namespace {

/// What a ray meets. Only the pixels that are `is_scored` count in a test's result.
struct RaySample {
  double depth;
  double gray;
  bool is_scored = true;
};

/// Returns smooth noise from -1 to 1 whose cells have a side of 1.
double sample_smooth_noise(double x, double y) {
  const auto column = static_cast<int>(std::floor(x)), row = static_cast<int>(std::floor(y));
  const auto sample_row = [&](int j) {
    return std::lerp(sample_white_noise(0, column, j), sample_white_noise(0, column + 1, j), x - column);
  };
  return std::lerp(sample_row(row), sample_row(row + 1), y - row);
}

constexpr double wall_depth = 4;

/// At the wall's depth, the finer cells have 2.5 pixels.
double sample_wall_texture(Vec3d point) {
  return 128 + 40 * sample_smooth_noise(16 * point.x, 16 * point.y) +
         30 * sample_smooth_noise(4 * point.x, 4 * point.y);
}

/// Parallel cameras on the x axis, half a unit apart. The sides of their images are odd.
struct CameraRow {
  static constexpr int view_count = 3;
  static constexpr Pinhole camera{161, 121, 160, 160, 80.5, 60.5};

  /// `trace_ray` takes the camera's center and a ray whose z is 1.
  explicit CameraRow(const std::function<RaySample(Vec3d center, Vec3d ray)>& trace_ray) {
    for (int i = 0; i < view_count; ++i) {
      const Vec3d center{0.5 * (i - 1), 0, 0};
      views.push_back({.camera = camera,
                       .camera_from_world = Pose::from_centre({}, center),
                       .sources = {(i + 1) % view_count, (i + 2) % view_count},
                       .near = 3,
                       .far = 6,
                       .baseline = 0.5});
      Photo& photo = photos.emplace_back(camera.width, camera.height);
      for (int y = 0; y < camera.height; ++y) {
        for (int x = 0; x < camera.width; ++x) {
          const RaySample sample = trace_ray(center, camera.ray({x + 0.5, y + 0.5}));
          const auto gray = static_cast<unsigned>(clamp(sample.gray + 1.5 * sample_white_noise(1, i, x, y), 0, 255));
          photo.at(x, y) = rgba(gray, gray, gray);
          if (i == 1) middle_samples.push_back(sample);
        }
      }
    }
  }

  /// Returns the fractions of the middle view's scored pixels that have a depth, and that have the true one within 2%.
  [[nodiscard]] std::pair<double, double> score_stereo(const Context& context) const {
    const Image<float> depth = stereo(context, views, photos).maps.download()[1].depth;
    double scored_count = 0, kept_count = 0, correct_count = 0;
    for (std::size_t i = 0; i < depth.pixels(); ++i) {
      if (!middle_samples[i].is_scored) continue;
      ++scored_count;
      kept_count += depth.values[i] > 0 ? 1 : 0;
      correct_count += abs(depth.values[i] / middle_samples[i].depth - 1) < 0.02 ? 1 : 0;
    }
    EXPECT_GT(scored_count, 1000);
    return {kept_count / scored_count, correct_count / scored_count};
  }

  std::vector<StereoView> views;
  std::vector<Photo> photos;
  std::vector<RaySample> middle_samples;
};

/// Returns a textured square on the wall, with `shade_background` around it. Only the background is scored.
CameraRow render_poster(const std::function<double(Vec3d point, Vec3d ray)>& shade_background) {
  return CameraRow([&](Vec3d center, Vec3d ray) -> RaySample {
    const Vec3d point = center + wall_depth * ray;
    if (max(abs(point.x), abs(point.y)) < 0.7) return {wall_depth, sample_wall_texture(point), false};
    return {wall_depth, shade_background(point, ray), abs(point.x) < 1.5};
  });
}

/// A wall, whose maps all claim that it is at one depth, with sufficient distinctiveness. It is textured unless `color`
/// is set.
struct ClaimedWall {
  ClaimedWall(const Context& context, double claimed_depth, std::optional<Rgba> color = {})
      : view_set(context, row.views, {}), level(view_set, 0, LevelUse::matching) {
    std::vector<Photo> photos = row.photos;
    for (Photo& photo : photos) {
      if (color) std::ranges::fill(photo.values, *color);
    }
    upload_photos(make_photo_source(photos, row.views.size()), level);
    level.load_texture(view_set.get_batches().front());
    const auto q = static_cast<float>(CameraRow::camera.fx * row.views[0].baseline / claimed_depth);
    const std::vector<PackedPlane> planes(CameraRow::camera.width, std::bit_cast<std::uint32_t>(q));
    const std::vector<Distinctiveness> values(planes.size(), distinctiveness_scale);
    for (int slot = 0; slot < CameraRow::view_count; ++slot) {
      for (int y = 0; y < CameraRow::camera.height; ++y) {
        const std::size_t index = slot * level.layout.get_layer_size() + std::size_t{1} * y * level.layout.get_pitch();
        context.backend().upload(level.maps.get_origin() + index, planes.data(), std::span(planes).size_bytes());
        context.backend().upload(level.distinctiveness.get_origin() + index, values.data(),
                                 std::span(values).size_bytes());
      }
    }
  }

  const CameraRow row{
      [](Vec3d center, Vec3d ray) { return RaySample{wall_depth, sample_wall_texture(center + wall_depth * ray)}; }};

  ViewSet view_set;
  Level level;
};

/// Returns the NCC of the 5 x 5 blocks around a block by its definition, with the source shifted by `shift_px`.
double compute_block_correlation(const Photo& reference, const Photo& source, double shift_px, int column, int row) {
  const auto average_block = [](const Photo& photo, double left, int top) {
    const auto x = static_cast<int>(left);
    double sum = 0;
    for (int i = 0; i < 4; ++i)
      sum += std::lerp(photo.at(x + i % 2, top + i / 2) & 255, photo.at(x + i % 2 + 1, top + i / 2) & 255, left - x);
    return sum / 4;
  };
  double a = 0, b = 0, aa = 0, ab = 0, bb = 0;
  for (int i = 0; i < 25; ++i) {
    const int x = 2 * (column + i % 5 - 2), y = 2 * (row + i / 5 - 2);
    const double u = average_block(reference, x, y), v = average_block(source, x + shift_px, y);
    a += u / 25;
    b += v / 25;
    aa += u * u / 25;
    ab += u * v / 25;
    bb += v * v / 25;
  }
  return (ab - a * b) / sqrt((aa - a * a + 1) * (bb - b * b + 1));
}

using FilterOnEachDevice = DeviceTest;
RUN_ON(FilterOnEachDevice, get_all_devices());

TEST_P(FilterOnEachDevice, WarpedCorrelationMatchesItsDefinition) {
  constexpr double disparity_px = 18.75;
  const ClaimedWall wall(get_context(), 80 / disparity_px);
  const Layout layout = wall.level.view_set.get_layout(1);
  const BlockLayout blocks{layout.get_pitch(), static_cast<int>(layout.get_layer_size())};
  const LayerArray<std::uint16_t> warped_images(get_context(), layout, warped_images_per_view);
  const LayerArray<std::int16_t> correlations(get_context(), layout, correlation_images_per_view);
  const LayerArray<float> variance(get_context(), layout, 1);
  const LevelView level_view = wall.level.get_level_view({});
  launch(get_context(), {layout.width, layout.height},
         WarpSources{level_view, blocks, wall.level.grays.get_origin(), wall.level.texture->get_sampler(),
                     warped_images.get_origin()});
  launch(get_context(), {layout.width, layout.height},
         CorrelateWarpedImages{level_view, blocks, warped_images.get_origin(), correlations.get_origin(),
                               variance.get_origin()});
  std::vector<std::int16_t> results(layout.get_layer_size());
  get_context().backend().download(results.data(), correlations.get_origin(), std::span(results).size_bytes());

  // Slot 0 has the first view, whose first source is the second view.
  for (int row = 2; row < layout.height - 3; row += 3) {
    EXPECT_EQ(results[row * blocks.pitch + 8], 0) << "outside the source";
    for (int column = 12; column < layout.width - 3; ++column) {
      const double expected =
          compute_block_correlation(wall.row.photos[0], wall.row.photos[1], -disparity_px, column, row);
      // The warped images and the result are rounded to 16 bits.
      ASSERT_NEAR(results[row * blocks.pitch + column] / correlation_scale, expected, 0.001) << column << ", " << row;
    }
  }
}

TEST_P(FilterOnEachDevice, ThePhotosRefuteAWrongDepthOnWhichAllViewsAgree) {
  ClaimedWall true_wall(get_context(), wall_depth), false_wall(get_context(), 0.6 * wall_depth);
  const FilterCounts true_counts = filter_maps(true_wall.level, {}).counts;
  const FilterCounts false_counts = filter_maps(false_wall.level, {}).counts;
  EXPECT_GT(true_counts.supported, 0.99 * true_counts.seen);
  EXPECT_EQ(false_counts.confirmed, false_counts.seen);
  EXPECT_LT(false_counts.supported, 0.03 * false_counts.seen);
}

TEST_P(FilterOnEachDevice, DistinctivenessKeepsAPlainWallButNoBlackBackdropOrSky) {
  const auto compute_kept_fraction = [&](Rgba color) {
    ClaimedWall wall(get_context(), wall_depth, color);
    const FilterCounts counts = filter_maps(wall.level, {}).counts;
    return static_cast<double>(counts.supported) / static_cast<double>(counts.seen);
  };
  EXPECT_GT(compute_kept_fraction(rgba(150, 170, 200)), 0.99);
  EXPECT_EQ(compute_kept_fraction(rgba(2, 2, 2)), 0);
  EXPECT_EQ(compute_kept_fraction(rgba(215, 235, 250)), 0);
}

using Filter = DeviceTest;
RUN_ON(Filter, get_backend_devices());

TEST_P(Filter, AShadedWallIsKeptAndAShadedSkyIsNot) {
  const auto shade = [](Vec3d point) { return 190 + 4 * std::sin(2 * point.x) + 4 * std::sin(point.x + 2 * point.y); };
  // Far from the poster, the views do not agree on the wall closely enough.
  EXPECT_GT(render_poster([&](Vec3d point, Vec3d) { return shade(point); }).score_stereo(get_context()).second, 0.6);
  // The remainder is a fringe of about one pixel around the poster.
  EXPECT_LT(render_poster([&](Vec3d, Vec3d ray) { return shade(wall_depth * ray); }).score_stereo(get_context()).first,
            0.03);
}

TEST_P(Filter, ABackgroundThatIsFixedToTheCameraGetsNoDepth) {
  // Its period is the poster's disparity, so it matches at the poster's depth, as a turntable's can by chance.
  const auto shade = [](Vec3d /*point*/, Vec3d ray) {
    const double x = wall_depth * ray.x + 5, y = wall_depth * ray.y;
    return 0.7 * sample_wall_texture({std::fmod(x, 0.5), y, 0}) + 0.3 * sample_wall_texture({x, y + 9, 0});
  };
  // The remainder is the fifth of the region whose windows include the poster.
  EXPECT_LT(render_poster(shade).score_stereo(get_context()).first, 0.25);
}

TEST_P(Filter, AWhitePanelIsKeptOnlyIfItIsEnclosed) {
  const auto score_panel = [&](double top) {
    const CameraRow row([&](Vec3d center, Vec3d ray) -> RaySample {
      const Vec3d point = center + wall_depth * ray;
      const bool is_white = abs(point.x) < 0.45 && point.y > top && point.y < 0.45;
      return {wall_depth, is_white ? 300 : sample_wall_texture(point), is_white};
    });
    return row.score_stereo(get_context());
  };
  EXPECT_GT(score_panel(-0.45).second, 0.95);
  EXPECT_LT(score_panel(-9).first, 0.3);
}

TEST_P(Filter, GroundAtAGrazingAngleIsKept) {
  // The cameras are a fifth of their baseline above the ground, which shears a window by 5 pixels in each row.
  constexpr double height = 0.1;
  const CameraRow row([](Vec3d center, Vec3d ray) -> RaySample {
    if (wall_depth * ray.y < height) return {wall_depth, sample_wall_texture(center + wall_depth * ray), false};
    const Vec3d point = center + height / ray.y * ray;
    // Nearer ground is outside the other views.
    return {point.z, sample_wall_texture({0.25 * point.x, 0.25 * std::log(point.z), 0}), point.z > 1};
  });
  EXPECT_GT(row.score_stereo(get_context()).second, 0.5);
}

TEST_P(Filter, ConfidenceRanksTheErrorAndMinConfidenceSelectsByIt) {
  const SyntheticScene scene = render_small_scene(5, 160, 120);
  const std::vector<StereoView> views = select_views(get_host_threads(), scene.model);
  const std::vector<DepthMap> all = stereo(get_context(), views, scene.photos).maps.download();
  const std::vector<DepthMap> confident =
      stereo(get_context(), views, scene.photos, {.matching = {.min_confidence = 0.5}}).maps.download();
  std::array<double, 4> kept_counts{}, wrong_counts{};
  for (std::size_t view = 0; view < all.size(); ++view) {
    for (std::size_t i = 0; i < all[view].depth.pixels(); ++i) {
      const float depth = all[view].depth.values[i], confidence = all[view].confidence.values[i];
      if (confident[view].depth.values[i] > 0) {
        ASSERT_GE(confidence, 0.5);
        ASSERT_EQ(confident[view].depth.values[i], depth);
      }
      if (depth == 0) continue;
      const int quarter = min(static_cast<int>(4 * confidence), 3);
      ++kept_counts.at(quarter);
      wrong_counts.at(quarter) += abs(depth - scene.truth[view].depth.values[i]) > 0.01 * depth ? 1 : 0;
    }
  }
  for (int i = 1; i < 4; ++i)
    EXPECT_LT(wrong_counts.at(i) / kept_counts.at(i), 0.7 * wrong_counts.at(i - 1) / kept_counts.at(i - 1)) << i;
  EXPECT_GT(score_maps(confident, scene.truth).estimated, 0.25);
}

}  // namespace
}  // namespace rayknit::mvs
