#include "rayknit/compute/launch.h"
#include "rayknit/track/video/calibration.h"
#include "rayknit/track/video/grid_maps.h"
#include "rayknit/track/video/overlay.h"
#include "rayknit/track/video/overlay_kernel_args.h"
#include "rayknit/track/video/sparse_model.h"
#include "support/devices.h"
#include "support/files.h"
#include "support/synthetic_video.h"

namespace rayknit {
namespace {

/// The trajectory is 1.2 m long and 2 m from the walls, where this is a quarter of a pixel.
constexpr double calibration_tolerance_m = 0.0025;

Pose get_fast_pose(int frame_index) { return get_video_pose(2 * frame_index); }

class VideoCalibration : public DeviceTest {
 protected:
  static std::vector<VideoFrame> render_video(int frame_count, const std::function<Camera(int)>& get_camera,
                                              const std::function<Pose(int)>& get_pose = get_fast_pose) {
    std::vector<VideoFrame> frames(frame_count);
    for (int i = 0; i < frame_count; ++i) frames[i] = {i / 30., render_video_frame(get_pose(i), get_camera(i))};
    return frames;
  }

  static Camera make_zoomed_camera(double zoom) {
    return Camera::from({251, 187, 210 * zoom, 210 * zoom, 125.5, 93.5});
  }

  Segment track_video(std::span<const VideoFrame> frames, const VideoCamera& camera,
                      TrackMethod method = TrackMethod::patch) {
    tracker_.emplace(get_context(), camera, VideoTrackerOptions{method});
    for (const VideoFrame& frame : frames) tracker_->track(frame);
    tracker_->finish();
    const std::vector<Segment> segments = tracker_->segments();
    EXPECT_EQ(segments.size(), 1);
    EXPECT_EQ(segments.at(0).frames.size(), frames.size());
    return segments[0];
  }

  [[nodiscard]] const video::KeyframeGraph& get_graph() const { return tracker_.value().graph(0); }

  /// Returns the largest distance between the two projections of a ray, over the inner 80% of the image.
  static double compute_projection_error_px(const Camera& actual, const Camera& expected) {
    double error = 0;
    for (int y = 1; y < 10; ++y) {
      for (int x = 1; x < 10; ++x) {
        const Vec2d pixel{0.1 * x * expected.width, 0.1 * y * expected.height};
        const Vec2d projected = actual.project(expected.ray(pixel).value()).value();
        error = max(error, std::hypot(projected.x - pixel.x, projected.y - pixel.y));
      }
    }
    return error;
  }

  /// Builds the sparse model, and expects its points to project onto their keypoints.
  [[nodiscard]] Model build_consistent_model(const Segment& segment) const {
    Model model = video::build_sparse_model(get_graph(), video::select_stereo_keyframes(get_graph()), segment.camera);
    double sum = 0, count = 0;
    for (const PosedImage& image : model.images) {
      for (const Keypoint& keypoint : image.keypoints) {
        const Vec3d point = image.camera_from_world * model.points.at(keypoint.point_id - 1).position;
        const Vec2d pixel = model.cameras.at(image.camera_id).project(point).value();
        sum += std::hypot(pixel.x - keypoint.pixel.x, pixel.y - keypoint.pixel.y);
        ++count;
      }
    }
    EXPECT_LT(sum / count, 0.25);
    return model;
  }

  void TearDown() override { tracker_.reset(); }

 private:
  std::optional<VideoTracker> tracker_;
};

using VideoCalibrationOnAllDevices = VideoCalibration;

TEST_P(VideoCalibration, RefinesACalibrationWithItsOwnModel) {
  Camera truth{CameraModel::opencv_fisheye, 251, 187, {210, 208, 123, 95, 0.2, 0, 0, 0}};
  const Camera calibration{CameraModel::opencv_fisheye, 251, 187, {213.15, 211.12, 123, 95, 0.23, 0, 0, 0}};
  const Segment segment = track_video(render_video(20, [&](int) { return truth; }), {calibration});
  EXPECT_EQ(segment.camera.model, truth.model);
  EXPECT_LT(compute_projection_error_px(segment.camera, truth), 0.3 * compute_projection_error_px(calibration, truth));
  EXPECT_LT(compute_trajectory_error_m(segment.poses, get_fast_pose), calibration_tolerance_m);
  EXPECT_EQ(build_consistent_model(segment).cameras.size(), 1);
}

TEST_P(VideoCalibration, KeepsACalibrationThatTheMotionDoesNotDetermine) {
  // Under a pure translation, every focal length fits equally well.
  const auto get_pose = [](int i) { return Pose{{}, {-0.5 + 0.05 * i, 0, -0.3 + 0.02 * i}}; };
  const Segment segment =
      track_video(render_video(20, [](int) { return synthetic_video_camera; }, get_pose), {synthetic_video_camera});
  EXPECT_LT(compute_projection_error_px(segment.camera, synthetic_video_camera), 0.3);
  EXPECT_THAT(segment.zooms, testing::IsEmpty());
}

TEST_P(VideoCalibration, EstimatesTheDistortionWithoutACalibration) {
  Camera truth{CameraModel::simple_radial, 251, 187, {180, 125.5, 93.5, -0.15}};
  const Segment segment =
      track_video(render_video(20, [&](int) { return truth; }), VideoCamera::guessed(251, 187), TrackMethod::dense);
  // Without the distortion, the error is 13 pixels.
  EXPECT_LT(compute_projection_error_px(segment.camera, truth), 1);
  EXPECT_LT(compute_trajectory_error_m(segment.poses, get_fast_pose), calibration_tolerance_m);
  EXPECT_EQ(build_consistent_model(segment).cameras.size(), 1);

  const double scale = norm(get_fast_pose(19).translation - get_fast_pose(0).translation) /
                       norm(segment.poses.back().world_from_camera.translation);
  const video::GridMaps maps = video::compute_grid_maps(get_context(), get_graph());
  std::size_t inlier_count = 0;
  for (const CloudPart& part : maps.cloud.parts) {
    inlier_count += std::ranges::count_if(part.points, [&](const CloudPoint& point) {
      return abs(Room{}.compute_distance(get_fast_pose(0) * (scale * (part.origin + cast<double>(point.position))))) <
             0.04;
    });
  }
  EXPECT_GT(maps.cloud.size(), maps.depths.size() * maps.camera.pixels() / 3);
  EXPECT_GT(inlier_count, 0.95 * maps.cloud.size());
}

TEST_P(VideoCalibration, FollowsAFastAndASlowZoom) {
  const std::function<double(int)> fast = [](int i) { return std::pow(1.05, clamp(i - 10, 0, 8)); };
  const std::function<double(int)> slow = [](int i) { return std::pow(0.997, i); };
  for (const auto& get_zoom : {fast, slow}) {
    const std::vector<VideoFrame> frames = render_video(28, [&](int i) { return make_zoomed_camera(get_zoom(i)); });
    const Segment segment = track_video(frames, VideoCamera::guessed(251, 187));
    ASSERT_EQ(segment.zooms.size(), frames.size());
    for (int i = 0; i < 28; ++i) EXPECT_NEAR(segment.zooms[i] / get_zoom(i), 1, 0.01) << i;
    // A focal length for each frame is less constrained than one for all.
    EXPECT_LT(compute_trajectory_error_m(segment.poses, get_fast_pose), 2 * calibration_tolerance_m);
    EXPECT_GT(build_consistent_model(segment).cameras.size(), 2);
  }
}

TEST_P(VideoCalibration, AZoomOnATripodIsNotParallax) {
  const std::vector<VideoFrame> frames = render_video(
      12, [](int i) { return make_zoomed_camera(std::pow(1.03, i)); }, [](int) { return get_video_pose(0); });
  const Segment segment = track_video(frames, VideoCamera::guessed(251, 187));
  EXPECT_FALSE(segment.has_parallax);
  EXPECT_NEAR(segment.zooms.at(11), std::pow(1.03, 11), 0.01);
}

TEST_P(VideoCalibration, IgnoresAStaticOverlay) {
  std::vector<VideoFrame> frames = get_synthetic_video();
  const Segment clean = track_video(frames, VideoCamera::guessed(251, 187));
  EXPECT_EQ(video::compute_overlay_mask(get_graph(), clean.camera).pixels(), 0);
  // White blocks of 3 x 3 pixels, between which the scene is visible, resemble text.
  const GreyImage pattern = render_video_frame({Rotation::from_vector({0, 3, 0})});
  for (VideoFrame& frame : frames) {
    for (int y = 147; y < 180; ++y) {
      for (int x = 9; x < 240; ++x) {
        if (pattern.at(x / 3 * 3, y / 3 * 3) % 2 == 0) frame.grey.at(x, y) = 255;
      }
    }
  }
  const Segment segment = track_video(frames, VideoCamera::guessed(251, 187));
  EXPECT_NEAR(segment.camera.parameters[0], 210, 3);
  EXPECT_LT(compute_trajectory_error_m(segment.poses), calibration_tolerance_m);
  const Photo mask = video::compute_overlay_mask(get_graph(), segment.camera);
  ASSERT_EQ(mask.width, 251);
  EXPECT_EQ(std::count(&mask.at(9, 160), &mask.at(240, 160), rgba(0, 0, 0)), 231);
  EXPECT_EQ(std::count(&mask.at(0, 0), &mask.at(0, 130), rgba(0, 0, 0)), 0);
}

TEST_P(VideoCalibrationOnAllDevices, ClassifiesBlocksByTheirChange) {
  using video::CompareBlocks;
  // From left to right: constant intensity, stripes, texture that only gets darker, and texture that moves.
  constexpr int width = 4 * 32 + 2;
  GreyImage first(width, 66), second(width, 66);
  for (int y = 0; y < first.height; ++y) {
    for (int x = 0; x < width; ++x) {
      const auto sample_texture = [](int u, int v) { return 128 + 50 * std::sin(0.9 * u) + 50 * std::sin(0.8 * v); };
      const double stripes = sample_texture(0, y), texture = sample_texture(x, y);
      first.at(x, y) = static_cast<std::uint8_t>(std::array{128., stripes, texture, texture, texture}.at(x / 32));
      const double moved = sample_texture(x + 2, y + 2);
      second.at(x, y) = static_cast<std::uint8_t>(std::array{128., stripes, 0.8 * texture, moved, moved}.at(x / 32));
    }
  }
  const video::PyramidBuilder builder(get_context(), VideoCamera::guessed(width, 66));
  std::array<video::Pyramid, 2> pyramids;
  builder.build_pyramid(first, video::RigCamera::first, pyramids[0]);
  builder.build_pyramid(second, video::RigCamera::first, pyramids[1]);
  const Buffer<std::uint8_t> results(get_context(), 64);
  launch_warps(
      get_context(), 64,
      CompareBlocks{pyramids[0].texels.data(), pyramids[1].texels.data(), builder.get_levels()[0], 8, results.data()});
  const Array<std::uint8_t> actual = results.download_first(64);
  constexpr std::array expected = {CompareBlocks::undecided, CompareBlocks::undecided, CompareBlocks::unchanged,
                                   CompareBlocks::changed};
  // The odd columns of blocks extend into the next region.
  for (int i = 0; i < 64; i += 2) EXPECT_EQ(actual[i], expected.at(i % 8 / 2)) << i;
}

TEST(FrameIntrinsics, UndistortInvertsDistortAlsoBeyondTheMonotonicRange) {
  for (const RadialDistortion distortion : {RadialDistortion{-0.3f, 0}, {-0.2f, 0.05f}, {0.1f, -0.1f}}) {
    const auto intrinsics = video::FrameIntrinsics::make({200, 210, 120, 90}, distortion, 1.3f);
    for (const float x : {-200.f, 0.f, 120.f, 250.f}) {
      // Newton's method has four iterations, which converge slowly near the end of the monotonic range.
      EXPECT_LT(video::compute_distance(intrinsics.undistort(intrinsics.distort({x, 30})), {x, 30}), 0.05) << x;
    }
  }
}

TEST(VideoIntrinsics, AnImplausibleEstimateIsAnError) {
  const auto validate = [](bool is_calibrated, double focal_length, float k1) {
    return [=] {
      video::KeyframeGraph graph{synthetic_video_camera.paraxial()};
      video::enable_calibration(graph, {synthetic_video_camera, is_calibrated});
      graph.frames.resize(10);
      graph.camera.fx = graph.camera.fy = focal_length;
      graph.distortion.k1 = k1;
      video::validate_intrinsics(std::array<const video::KeyframeGraph*, 1>{&graph}, 10, synthetic_video_camera);
    };
  };
  EXPECT_NO_THROW(validate(false, 600, -0.3f)());
  EXPECT_THAT(validate(false, 24, 0), throws_input_error("focal length of 24", "overlay"));
  EXPECT_THAT(validate(true, 600, 0), throws_input_error("600", "calibration has 210"));
  EXPECT_THAT(validate(false, 210, -1), throws_input_error("k1 = -1.000", "not invertible"));
}

RUN_ON(VideoCalibration, get_backend_devices());
RUN_ON(VideoCalibrationOnAllDevices, get_all_devices());

}  // namespace
}  // namespace rayknit
