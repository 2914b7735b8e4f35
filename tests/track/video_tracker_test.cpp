#include "rayknit/track/video/adjustment.h"
#include "rayknit/track/video/grid_maps.h"
#include "rayknit/track/video/loop_candidates.h"
#include "rayknit/track/video/loop_verification.h"
#include "support/devices.h"
#include "support/files.h"
#include "support/synthetic_video.h"

namespace rayknit {
namespace {

/// The trajectory is 1.2 m long and 2 m from the walls, where this is a quarter of a pixel.
constexpr double tolerance_m = 0.0025;

class VideoTracking : public DeviceTest {
 protected:
  static std::vector<Segment> track_video(VideoTracker& tracker, std::span<const VideoFrame> frames) {
    for (const VideoFrame& frame : frames) tracker.track(frame);
    tracker.finish();
    EXPECT_EQ(tracker.get_discarded_solution_count(), 0);
    return tracker.segments();
  }

  [[nodiscard]] std::vector<Segment> track_video(std::span<const VideoFrame> frames,
                                                 const VideoCamera& camera = {synthetic_video_camera},
                                                 const VideoTrackerOptions& options = {}) const {
    VideoTracker tracker(get_context(), camera, options);
    return track_video(tracker, frames);
  }

  static std::vector<VideoFrame> render_video(int frame_count, const std::function<Pose(int)>& get_pose,
                                              const Camera& camera = synthetic_video_camera) {
    std::vector<VideoFrame> frames(frame_count);
    for (int i = 0; i < frame_count; ++i) frames[i] = {i / 30., render_video_frame(get_pose(i), camera)};
    return frames;
  }

  static void expect_single_segment(const std::vector<Segment>& segments, std::size_t frame_count,
                                    const std::function<Pose(int)>& truth = get_video_pose,
                                    double tolerance = tolerance_m) {
    ASSERT_EQ(segments.size(), 1);
    EXPECT_EQ(segments[0].poses.size(), frame_count);
    EXPECT_TRUE(segments[0].has_parallax);
    EXPECT_LT(compute_trajectory_error_m(segments[0].poses, truth,
                                         segments[0].is_metric ? ScaleMode::fixed : ScaleMode::estimated),
              tolerance);
  }
};

using VideoTrackingOnAllDevices = VideoTracking;

TEST_P(VideoTrackingOnAllDevices, GivesEveryFrameAPose) {
  const std::vector<Segment> segments = track_video(get_synthetic_video());
  expect_single_segment(segments, get_synthetic_video().size());
  EXPECT_FALSE(segments.at(0).is_metric);
  EXPECT_LT(segments[0].keyframes.size(), get_synthetic_video().size() / 2);
  const Rotation expected_rotation = (get_video_pose(0).inverse() * get_video_pose(39)).rotation;
  EXPECT_LT(norm((expected_rotation.inverse() * segments[0].poses.back().world_from_camera.rotation).vector()), 0.005);
}

TEST_P(VideoTracking, TheDenseMethodGivesDepthsAndPointsOnTheWalls) {
  VideoTracker tracker(get_context(), {synthetic_video_camera}, {TrackMethod::dense});
  const std::vector<Segment> segments = track_video(tracker, get_synthetic_video());
  expect_single_segment(segments, get_synthetic_video().size());
  const video::GridMaps maps = video::compute_grid_maps(get_context(), tracker.graph(0));
  ASSERT_EQ(maps.depths.size(), segments[0].keyframes.size());
  EXPECT_GT(maps.cloud.size(), maps.depths.size() * maps.camera.pixels() / 3);
  const double scale = norm(get_video_pose(39).translation - get_video_pose(0).translation) /
                       norm(segments[0].poses.back().world_from_camera.translation);
  std::size_t inlier_count = 0;
  for (const CloudPart& part : maps.cloud.parts) {
    for (const CloudPoint& point : part.points)
      inlier_count +=
          abs(Room{}.compute_distance(get_video_pose(0) * (scale * (part.origin + cast<double>(point.position))))) <
                  0.04
              ? 1
              : 0;
  }
  EXPECT_GT(inlier_count, 0.95 * maps.cloud.size());
}

TEST_P(VideoTracking, EstimatesAnUnknownOrWrongFocalLength) {
  for (const auto& [factor, is_calibrated] : {std::pair(0.7, true), {1.3, true}, {1.5, false}}) {
    VideoCamera camera{synthetic_video_camera, is_calibrated};
    camera.camera.parameters[0] = camera.camera.parameters[1] = factor * 210;
    const std::vector<Segment> segments = track_video(get_synthetic_video(), camera);
    expect_single_segment(segments, get_synthetic_video().size());
    EXPECT_NEAR(segments.at(0).camera.parameters[0], 210, 3) << factor;
    EXPECT_EQ(
        track_video(std::span(get_synthetic_video()).first(12), camera, {.fixed_focal_length = true}).at(0).camera,
        camera.camera);
  }
}

TEST_P(VideoTracking, AStaticOrPanningCameraGivesPureRotations) {
  for (const double step : {0., 0.03}) {
    const auto get_pose = [&](int i) { return Pose{Rotation::from_vector({0, step * i, 0})}; };
    const std::vector<VideoFrame> frames = render_video(30, get_pose);
    for (const VideoCamera& camera :
         {VideoCamera{synthetic_video_camera}, VideoCamera{Camera::from({251, 187, 280, 280, 125.5, 93.5}), false}}) {
      const std::vector<Segment> segments = track_video(frames, camera);
      ASSERT_EQ(segments.size(), 1);
      EXPECT_FALSE(segments[0].has_parallax);
      const Pose& last = segments[0].poses.at(29).world_from_camera;
      EXPECT_EQ(norm(last.translation), 0);
      EXPECT_LT(norm((last.rotation.inverse() * get_pose(29).rotation).vector()), 0.01);
    }
  }
}

TEST_P(VideoTracking, InitializesAfterStaticAndPanningFrames) {
  const auto get_pose = [](int i) {
    return get_video_pose(max(i - 25, 0)) * Pose{Rotation::from_vector({0, 0.04 * clamp(25 - i, 0, 20), 0})};
  };
  expect_single_segment(track_video(render_video(55, get_pose)), 55, get_pose, 2 * tolerance_m);
}

TEST_P(VideoTracking, AStereoPairGivesMetres) {
  // The first pair is rectified, as on a car. The second is rotated and has distortion, as on a drone.
  const Camera distorted_camera{CameraModel::opencv, 251, 187, {210, 205, 120, 95, -0.2, 0.05, 0.002, 0}};
  for (const auto& [camera, second] :
       {std::pair(synthetic_video_camera, Pose{{}, {-0.3, 0, 0}}),
        {distorted_camera, {Rotation::from_vector({0.01, 0.03, 0}), {-0.11, 0.01, 0}}}}) {
    std::vector<VideoFrame> frames = render_video(15, get_video_pose, camera);
    for (int i = 0; i < 15; ++i) frames[i].second = render_video_frame(get_video_pose(i) * second.inverse(), camera);
    const std::vector<Segment> segments = track_video(frames, {camera, true, {{camera, second}}});
    expect_single_segment(segments, 15);
    EXPECT_TRUE(segments.at(0).is_metric);
  }
}

TEST_P(VideoTracking, DetectsARollingShutterOnlyIfPresent) {
  EXPECT_EQ(track_video(get_synthetic_video()).at(0).readout, 0);
  const auto get_shaking_pose = [](double frame) {
    const double t = frame / 30;
    return Pose{Rotation::from_vector({-0.2 + 0.06 * std::sin(9 * t), 0.6 - 0.2 * t + 0.1 * std::sin(11 * t), 0}),
                {-0.6 + 0.6 * t, 0.15 * std::sin(3 * t), -0.1}};
  };
  std::vector<VideoFrame> frames(60);
  for (int i = 0; i < 60; ++i) {
    frames[i] = {i / 30., {251, 187}};
    for (int y = 0; y < 187; ++y) {
      const GreyImage row = render_video_frame(get_shaking_pose(i + 0.8 * (y - 93) / 187),
                                               Camera::from({251, 1, 210, 210, 125.5, 93.5 - y}));
      std::ranges::copy(row.values, &frames[i].grey.at(0, y));
    }
  }
  const std::vector<Segment> segments = track_video(frames);
  // The model ignores the rolling shutter effect of the translation, so the tolerance is larger.
  expect_single_segment(segments, 60, get_shaking_pose, 6 * tolerance_m);
  EXPECT_NEAR(segments.at(0).readout, 0.8, 0.15);
}

TEST_P(VideoTracking, TexturelessFramesAreLostAndTrackingResumes) {
  std::vector<VideoFrame> frames = get_synthetic_video();
  for (const int i : {0, 1, 20, 21, 22, 23}) std::ranges::fill(frames[i].grey.values, 30);
  const std::vector<Segment> segments = track_video(frames);
  expect_single_segment(segments, frames.size() - 6);
  EXPECT_EQ(segments.at(0).frames.at(18), 24);
}

TEST_P(VideoTracking, ToleratesBlurAndExposureChanges) {
  std::vector<VideoFrame> frames = get_synthetic_video();
  for (int i = 0; i < 40; ++i) {
    const int blur_radius = i >= 15 && i < 22 ? 4 : 0;
    for (int pixel = 0; pixel < 251 * 187; ++pixel) {
      double sum = 0;
      for (int k = -blur_radius; k <= blur_radius; ++k)
        sum += get_synthetic_video()[i].grey.at(clamp(pixel % 251 + k, 0, 250), pixel / 251);
      frames[i].grey.values[pixel] = static_cast<std::uint8_t>((0.7 + 0.3 * std::sin(i)) * sum / (2 * blur_radius + 1));
    }
  }
  expect_single_segment(track_video(frames), 40, get_video_pose, 2 * tolerance_m);
}

TEST_P(VideoTracking, IgnoresAMovingObjectThatCoversAThirdOfTheFrame) {
  std::vector<VideoFrame> frames = get_synthetic_video();
  const GreyImage moving_object = render_video_frame({Rotation::from_vector({0, 3, 0})});
  for (int i = 8; i < 40; ++i) {
    const Vec2<int> corner{3 * i, static_cast<int>(30 + 28 * std::sin(0.2 * i))};
    for (int k = 0; k < 125 * 125; ++k)
      frames[i].grey.at(corner.x + k % 125, corner.y + k / 125) = moving_object.at(k % 125, k / 125);
  }
  expect_single_segment(track_video(frames), 40, get_video_pose, 3 * tolerance_m);
}

TEST_P(VideoTracking, ACutStartsASegmentAndLosesNoFrame) {
  const auto get_pose = [](int i) {
    return i < 20 ? get_video_pose(i) : Pose{Rotation::from_vector({0, 3, 0})} * get_video_pose(i - 20);
  };
  const std::vector<VideoFrame> frames = render_video(60, get_pose);
  // The first segment ends in finish() for 35 frames, and in track() for 60.
  for (const std::size_t frame_count : {35, 60}) {
    const std::vector<Segment> segments = track_video(std::span(frames).first(frame_count));
    ASSERT_EQ(segments.size(), 2);
    expect_single_segment({segments[0]}, 20, get_pose);
    expect_single_segment({segments[1]}, frame_count - 20, get_pose);
  }
}

TEST_P(VideoTracking, AddsLoopEdgesAndStaysWithinTheMemoryBudget) {
  const auto get_looped_index = [](int i) { return i % 78 < 40 ? i % 78 : 78 - i % 78; };
  std::vector<VideoFrame> frames(400);
  for (int i = 0; i < 400; ++i) frames[i] = {i / 30., get_synthetic_video()[get_looped_index(i)].grey};
  const Context limited_context = make_context({.memory = 8'000'000});
  VideoTracker tracker(limited_context, {synthetic_video_camera});
  expect_single_segment(track_video(tracker, frames), 400, [&](int i) { return get_video_pose(get_looped_index(i)); });
  const video::KeyframeGraph& graph = tracker.graph(0);
  EXPECT_TRUE(std::ranges::any_of(graph.keyframes.back().edges, &video::Edge::is_loop));
  EXPECT_LT(std::ranges::count_if(graph.keyframes, [](const auto& keyframe) { return !keyframe.pyramid.empty(); }),
            graph.get_last_keyframe_index() / 2);
  EXPECT_LT(graph.keyframes.front().active_patch_count, graph.keyframes.front().corner_count / 2);
}

TEST_P(VideoTracking, GivesTheSamePosesAtAnyThreadCount) {
  std::vector<double> errors;
  for (const int thread_count : {1, 3}) {
    const Context threaded_context = make_context({.threads = thread_count});
    VideoTracker tracker(threaded_context, {synthetic_video_camera}, {TrackMethod::dense});
    errors.push_back(compute_trajectory_error_m(track_video(tracker, get_synthetic_video()).at(0).poses));
  }
  EXPECT_EQ(errors[0], errors[1]);
}

TEST_P(VideoTracking, RejectsInvalidCamerasAndMismatchedFrames) {
  VideoTracker tracker(get_context(), {synthetic_video_camera});
  EXPECT_THAT([&] { tracker.track({0, {100, 100}}); }, throws_input_error("100 x 100", "251 x 187"));
  EXPECT_THAT([&] { tracker.track({0, get_synthetic_video()[0].grey, get_synthetic_video()[0].grey}); },
              throws_input_error("stereo pair"));
  EXPECT_THAT([&] { VideoTracker(get_context(), VideoCamera::guessed(40, 30)); }, throws_input_error("64 to"));
  EXPECT_THAT([&] { VideoTracker(get_context(), {synthetic_video_camera, true, {{synthetic_video_camera, {}}}}); },
              throws_input_error("second_from_first", "length 0"));
  expect_single_segment(track_video(tracker, get_synthetic_video()), 40);
}

TEST_P(VideoTracking, DiscardsAndCountsANonFiniteSolution) {
  video::KeyframeGraph graph{.camera = synthetic_video_camera.paraxial(), .has_depth = true};
  graph.keyframes.push_back({.patches = {{.position = {50, 60}}}, .corner_count = 1});
  const video::Edge edge{.host = 0, .target = video::no_keyframe, .observations = {{0, {52, 60}, {1, 1}}}};
  const auto adjust_frame = [&](Pose pose) {
    video::GraphAdjustment adjustment(get_context(), graph, 0);
    adjustment.add_frame(pose, {&edge, 1});
    adjustment.solve({{Loss::huber, 2, 2}});
    return pose;
  };
  EXPECT_GT(norm(adjust_frame({}).translation), 0);
  EXPECT_EQ(graph.discarded_solution_count, 0);
  // This translation overflows the solver's floats.
  EXPECT_EQ(adjust_frame({{}, {1e60, 0, 0}}).translation.x, 1e60);
  EXPECT_EQ(graph.discarded_solution_count, 1);
}

TEST_P(VideoTracking, VerifiesALoopCandidateOnlyIfItsImageMatches) {
  const video::PyramidBuilder builder(get_context(), {synthetic_video_camera});
  const Room wall{{50, 50, 2}, {}, 0};
  video::KeyframeGraph graph{.camera = builder.get_camera(), .has_depth = true};
  // The camera moves 1.2 m along a wall that is 2 m away, and returns to its first pose.
  for (int i = 0; i <= 8; ++i) {
    const Pose world_from_camera{{}, {0.3 * min(i, 8 - i), 0, 0}};
    graph.frames.push_back({.keyframe_index = i});
    graph.keyframes.push_back({.frame_index = graph.frames.size() - 1,
                               .camera_from_world = world_from_camera.inverse(),
                               .median_disparity = 0.5f});
    video::Keyframe& keyframe = graph.keyframes.back();
    builder.build_pyramid(render_video_frame(world_from_camera, synthetic_video_camera, wall), video::RigCamera::first,
                          keyframe.pyramid);
    for (const Vec2f& position : builder.detect_corners(keyframe.pyramid).positions)
      keyframe.patches.push_back({.position = position, .disparity = 0.5f, .information = 1e4f});
    keyframe.corner_count = static_cast<int>(keyframe.patches.size());
  }
  // A drift of 4 cm is 4.2 pixels on the wall.
  graph.keyframes.back().camera_from_world.translation.x = 0.04;
  const std::vector<video::LoopCandidate> candidates = video::find_loop_candidates(graph);
  ASSERT_FALSE(candidates.empty());
  EXPECT_EQ(candidates[0].keyframe_index, 0);
  const auto verify = [&] { return video::verify_predicted_loop(builder, graph, 0, candidates[0].last_from_keyframe); };
  // The two images are identical, so most of the drift is removed.
  EXPECT_LT(norm(verify().value().last_from_reference * Vec3d{0, 0, 2} - Vec3d{0, 0, 2}), 0.004);

  builder.build_pyramid(render_video_frame({{}, {20, 7, 0}}, synthetic_video_camera, wall), video::RigCamera::first,
                        graph.keyframes.back().pyramid);
  EXPECT_FALSE(verify());
}

TEST(LoopClosure, FramesFollowTheCorrectedPoseAndScaleOfTheirKeyframe) {
  video::KeyframeGraph graph{synthetic_video_camera.paraxial()};
  graph.keyframes.emplace_back();
  graph.frames.push_back({.camera_from_keyframe = {{}, {1, 0, 0}}});
  video::apply_pose_corrections(graph, [&] {
    graph.keyframes[0].camera_from_world.translation = {0, 3, 0};
    graph.keyframes[0].median_disparity = 0.5f;
  });
  EXPECT_EQ(norm(graph.get_camera_from_world(graph.frames[0]).translation - Vec3d{2, 3, 0}), 0);
}

RUN_ON(VideoTracking, get_backend_devices());
RUN_ON(VideoTrackingOnAllDevices, get_all_devices());

}  // namespace
}  // namespace rayknit
