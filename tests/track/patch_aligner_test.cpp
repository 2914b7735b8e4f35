#include <set>

#include "rayknit/core/noise.h"
#include "rayknit/core/statistics.h"
#include "rayknit/track/video/matcher.h"
#include "support/devices.h"
#include "support/files.h"
#include "support/synthetic_video.h"

namespace rayknit::video {
namespace {

class PatchAligner : public DeviceTest {
 protected:
  static Pyramid build_test_pyramid(const PyramidBuilder& builder, const GreyImage& image) {
    Pyramid pyramid;
    builder.build_pyramid(image, RigCamera::first, pyramid);
    return pyramid;
  }

  static Image<double> download_level(const PyramidBuilder& builder, const Pyramid& pyramid, int level_index) {
    const Level& level = builder.get_levels().at(level_index);
    const Array<Texel> texels = pyramid.texels.download_first(pyramid.texels.size());
    Image<double> image(level.width, level.height);
    for (std::size_t i = 0; i < image.pixels(); ++i) image.values[i] = texels[level.offset + i] / 256.;
    return image;
  }

  static Image<double> downsample_reference(const Image<double>& finer) {
    constexpr std::array taps = {1. / 8, 3. / 8, 3. / 8, 1. / 8};
    Image<double> image(finer.width / 2, finer.height / 2);
    for (int i = 0; i < image.width * image.height * 16; ++i) {
      const int x = i / 16 % image.width, y = i / 16 / image.width;
      image.at(x, y) +=
          taps.at(i % 4) * taps.at(i / 4 % 4) *
          finer.at(clamp(2 * x + i % 4 - 1, 0, finer.width - 1), clamp(2 * y + i / 4 % 4 - 1, 0, finer.height - 1));
    }
    return image;
  }

  struct AlignmentErrors {
    /// The fraction of the visible patches that have a match.
    double matched_fraction;
    float median_px;
  };

  /// Aligns two views of a wall 2 m away, of which the target has less brightness and contrast. The aligner starts at
  /// `initial_pose` and `disparity`.
  [[nodiscard]] AlignmentErrors run_alignment(const Pose& target_from_host, const Pose& initial_pose, float disparity,
                                              SearchRange range) const {
    const Room wall{{50, 50, 2}, {}, 0};
    const PyramidBuilder builder(get_context(), {synthetic_video_camera});
    KeyframeGraph graph{builder.get_camera()};
    graph.frames.resize(1);
    Keyframe& host = graph.keyframes.emplace_back(
        Keyframe{.pyramid = build_test_pyramid(builder, render_video_frame({}, synthetic_video_camera, wall))});
    for (const Vec2f& position : builder.detect_corners(host.pyramid).positions)
      host.patches.push_back({position, disparity});
    GreyImage image = render_video_frame(target_from_host.inverse(), synthetic_video_camera, wall);
    for (std::uint8_t& intensity : image.values) intensity = static_cast<std::uint8_t>(0.6 * intensity + 20.5);
    const Pyramid target = build_test_pyramid(builder, image);
    PatchMatcher matcher(builder, graph);
    matcher.add_edge({0, no_keyframe}, target, initial_pose, range, static_cast<int>(host.patches.size()),
                     [](const Patch&) { return true; });
    const PatchMatcher::Result matches = std::move(matcher).match_patches();
    std::vector<float> errors;
    for (const PatchObservation& observation : matches.edges[0].observations) {
      const Vec2d expected = graph.camera.project(
          target_from_host * (2. * graph.unproject(host.patches[observation.patch_index].position)));
      errors.push_back(static_cast<float>(
          std::hypot(observation.position.x + 0.5 - expected.x, observation.position.y + 0.5 - expected.y)));
    }
    return {static_cast<double>(errors.size()) / matches.visible_count, compute_median(errors)};
  }
};

TEST_P(PatchAligner, PyramidsMatchADoublePrecisionReference) {
  // The second size is downsampled before level 0.
  for (const auto& [width, height] : {std::pair(131, 97), {1103, 701}}) {
    GreyImage image(width, height);
    Image<double> expected(width, height);
    for (int i = 0; i < width * height; ++i)
      expected.values[i] = image.values[i] = static_cast<std::uint8_t>(128 + 127 * sample_white_noise(0, i));
    const PyramidBuilder builder(get_context(), VideoCamera::guessed(width, height));
    const Pyramid pyramid = build_test_pyramid(builder, image);
    if (width > 1000) expected = downsample_reference(expected);
    EXPECT_EQ(builder.get_camera().cx, width / (width > 1000 ? 4. : 2.));
    for (int level = 0; level < std::ssize(builder.get_levels()); ++level, expected = downsample_reference(expected)) {
      const Image<double> actual = download_level(builder, pyramid, level);
      ASSERT_EQ(actual.pixels(), expected.pixels());
      // Each level is rounded to 1/256.
      for (std::size_t i = 0; i < actual.pixels(); ++i)
        ASSERT_NEAR(actual.values[i], expected.values[i], 0.012) << level << ' ' << i;
    }
  }
}

TEST_P(PatchAligner, DetectsCornersButNotEdgesOrUniformRegions) {
  GreyImage image(synthetic_video_camera.width, synthetic_video_camera.height);
  for (int y = 0; y < image.height; ++y) {
    for (int x = 0; x < image.width; ++x)
      image.at(x, y) = (x >= 60 && x < 120 && y >= 50 && y < 130) || x >= 200 ? 200 : 40;
  }
  const PyramidBuilder builder(get_context(), {synthetic_video_camera});
  std::set<int> corners;
  for (const auto& [x, y] : builder.detect_corners(build_test_pyramid(builder, image)).positions) {
    EXPECT_LE(max(abs(abs(x - 89.5f) - 30), abs(abs(y - 89.5f) - 40)), 6) << x << ' ' << y;
    corners.insert((x < 90 ? 0 : 1) + (y < 90 ? 0 : 2));
  }
  EXPECT_EQ(corners.size(), 4);
}

TEST_P(PatchAligner, AMaskIsUndistortedAndDilated) {
  const Camera camera{CameraModel::opencv, 251, 187, {210, 210, 125.5, 93.5, -0.3, 0.08, 0, 0}};
  const PyramidBuilder builder(get_context(), {camera});
  GreyImage mask(camera.width, camera.height);
  std::ranges::fill(mask.values, 255);
  for (int y = 28; y < 33; ++y) std::fill_n(&mask.at(28, y), 5, 0);
  const Pyramid pyramid{.masked_cells = builder.compute_masked_cells(mask)};
  const Vec2d center = builder.get_camera().project(camera.ray({30.5, 30.5}).value());
  const auto is_masked = [&](double dx) { return pyramid.is_masked({narrow(center.x + dx), narrow(center.y)}); };
  EXPECT_TRUE(is_masked(-6) && is_masked(0) && is_masked(6));
  EXPECT_FALSE(is_masked(-20) || is_masked(20));
  EXPECT_THAT([&] { return builder.compute_masked_cells({100, 100}); }, throws_input_error("mask is 100 x 100"));
}

TEST_P(PatchAligner, MatchesUnderRotationScaleAndExposureChanges) {
  const Pose motion{Rotation::from_vector({0.05, -0.1, 0.5}), {0.2, 0.05, -0.5}};
  // The initial pose has an error of six pixels.
  const AlignmentErrors errors =
      run_alignment(motion, Pose{Rotation::from_vector({0.02, 0.02, 0})} * motion, 0.5f, {.coarsest_level = 3});
  EXPECT_GT(errors.matched_fraction, 0.85);
  EXPECT_LT(errors.median_px, 0.1);
}

TEST_P(PatchAligner, EpipolarSearchRecoversFromAWrongDisparity) {
  const Pose motion{Rotation::from_vector({0, 0.02, 0}), {-0.2, 0.05, 0}};
  EXPECT_LT(run_alignment(motion, motion, 0.1f, {.coarsest_level = 1}).matched_fraction, 0.4);
  const AlignmentErrors errors = run_alignment(motion, motion, 0.1f, {.coarsest_level = 1, .max_search_disparity = 1});
  EXPECT_GT(errors.matched_fraction, 0.7);
  EXPECT_LT(errors.median_px, 0.1);
}

TEST_P(PatchAligner, NanAndHugePosesGiveNoMatches) {
  EXPECT_FALSE(
      run_alignment({}, {{}, {NAN, 0, 0}}, 0.5f, {.coarsest_level = 3, .max_search_disparity = 1}).matched_fraction >
      0);
  EXPECT_FALSE(run_alignment({}, {{}, {1e30, 0, 0}}, 0.5f, {.coarsest_level = 3}).matched_fraction > 0);
}

RUN_ON(PatchAligner, get_all_devices());

}  // namespace
}  // namespace rayknit::video
