#include <gmock/gmock.h>

#include <numbers>

#include "support/devices.h"
#include "support/synthetic_video.h"

namespace rayknit {
namespace {

class VideoLoops : public DeviceTest {
 protected:
  using Trajectory = std::function<Pose(int)>;

  struct Result {
    std::vector<Segment> segments;
    TrackingQuality quality;
    /// What track() returned for the last frame.
    std::optional<Pose> last_pose;

    [[nodiscard]] std::ptrdiff_t count_loops(LoopKind kind) const {
      return std::ranges::count(quality.loops, kind, &Loop::kind);
    }
  };

  static std::vector<VideoFrame> render_frames(int frame_count, const Trajectory& truth) {
    std::vector<VideoFrame> frames;
    for (int i = 0; i < frame_count; ++i) frames.push_back({i / 30., render_video_frame(truth(i))});
    return frames;
  }

  static Result track_frames(const Context& context, std::span<const VideoFrame> frames,
                             const VideoCamera& camera = {synthetic_video_camera},
                             const VideoTrackerOptions& options = {}) {
    VideoTracker tracker(context, camera, options);
    std::optional<Pose> last_pose;
    for (const VideoFrame& frame : frames) last_pose = tracker.track(frame);
    tracker.finish();
    return {tracker.segments(), tracker.get_quality(), last_pose};
  }

  /// The default tolerance is half a pixel on the walls.
  static void expect_complete_trajectory(const Result& result, const Trajectory& truth, double tolerance_m = 0.005) {
    ASSERT_EQ(result.segments.size(), 1);
    const Segment& segment = result.segments[0];
    EXPECT_EQ(segment.frames.size(), result.quality.confidences.size());
    EXPECT_TRUE(std::ranges::is_sorted(segment.frames));
    EXPECT_TRUE(std::ranges::is_sorted(segment.keyframes));
    EXPECT_EQ(norm(segment.poses[0].world_from_camera.translation), 0);
    EXPECT_THAT(result.quality.confidences, testing::Each(testing::AllOf(testing::Gt(0), testing::Le(1))));
    EXPECT_LT(
        compute_trajectory_error_m(segment.poses, truth, segment.is_metric ? ScaleMode::fixed : ScaleMode::estimated),
        tolerance_m);
  }

  /// The camera faces the edge of a corridor's floor.
  static Pose get_corridor_pose(double x) { return {Rotation::from_vector({-0.5, 0, 0}), {x, 0, 0}}; }

  /// A point at x along the corridor has the texture of that at x + get_shift(x).
  static GreyImage render_corridor(const Pose& world_from_camera, const std::function<double(double)>& get_shift) {
    const Room corridor{{100, 0.6, 0.8}, {}, 0};
    const Pinhole camera = synthetic_video_camera.paraxial();
    GreyImage image(camera.width, camera.height);
    for (int y = 0; y < camera.height; ++y) {
      for (int x = 0; x < camera.width; ++x) {
        const Vec3d ray = world_from_camera.rotation * normalized(camera.ray({x + 0.5, y + 0.5}));
        Vec3d origin = world_from_camera.translation;
        origin.x += get_shift(origin.x + corridor(origin, ray).value().distance * ray.x);
        image.at(x, y) = render_room_intensity(origin, ray, corridor);
      }
    }
    return image;
  }

  /// The camera looks outwards from a circle around the room's centre, and sees the floor and a wall.
  static Pose get_orbit_pose(double angle) {
    const Rotation rotation = Rotation::from_vector({0, angle, 0});
    return {rotation * Rotation::from_vector({-0.5, 0, 0}), rotation * Vec3d{0, 0.3, 0.6}};
  }
};

TEST_P(VideoLoops, ClosesALoopThatThePosesDoNotPredict) {
  constexpr int period = 48;
  const std::vector<VideoFrame> frames =
      render_frames(period + 9, [](int i) { return get_orbit_pose(2 * std::numbers::pi * i / period); });
  // This focal length causes a drift of about 20 degrees, a third of the image.
  const VideoCamera camera{Camera::from({251, 187, 225, 225, 125.5, 93.5})};
  std::vector<Result> results;
  for (const int thread_count : {1, 3})
    results.push_back(
        track_frames(make_context({.threads = thread_count}), frames, camera, {.fixed_focal_length = true}));
  const Result& result = results[0];
  ASSERT_EQ(result.segments.size(), 1);
  ASSERT_GT(result.count_loops(LoopKind::loop), 0);
  for (const Loop& loop : result.quality.loops) EXPECT_NEAR(loop.frame - loop.reference_frame, period, 6);
  const std::vector<TimedPose>& poses = result.segments[0].poses;
  const double diameter = norm(poses.at(period / 2).world_from_camera.translation);
  const Pose gap = poses.at(period + 8).world_from_camera.inverse() * poses[8].world_from_camera;
  EXPECT_LT(norm(gap.translation), 0.003 * std::numbers::pi * diameter);
  EXPECT_LT(norm(gap.rotation.vector()), 0.2 * degree);
  // The loop was closed before finish().
  EXPECT_LT(norm((result.last_pose.value().inverse() * poses[8].world_from_camera).rotation.vector()), 3 * degree);
  EXPECT_EQ(result.quality, results[1].quality);
  EXPECT_EQ(norm(poses.back().world_from_camera.translation -
                 results[1].segments.at(0).poses.back().world_from_camera.translation),
            0);
}

TEST_P(VideoLoops, RepeatedStructureClosesNoLoop) {
  // The texture repeats every 5 m, which is 50 frames.
  const auto truth = [](int i) { return get_corridor_pose(0.1 * i); };
  std::vector<VideoFrame> frames;
  for (int i = 0; i < 62; ++i) {
    const auto get_shift = [](double x) { return -5 * std::floor(x / 5); };
    frames.push_back({i / 30., i < 50 ? render_corridor(truth(i), get_shift) : frames[i - 50].grey});
  }
  const Result result = track_frames(get_context(), frames);
  EXPECT_THAT(result.quality.loops, testing::IsEmpty());
  // The path is 6.1 m long, and a false loop would shorten it by 5.
  expect_complete_trajectory(result, truth, 0.05);
}

TEST_P(VideoLoops, ARepeatedObjectJoinsNoSegments) {
  // A cut leads to another part of the corridor, which has a copy of a strip that fills about 40% of the view.
  std::vector<VideoFrame> frames;
  for (int i = 0; i < 16; ++i) {
    const auto get_shift = [&](double x) { return i < 8 || abs(x - 0.1) < 0.15 ? 0 : 20; };
    const Pose roll{Rotation::from_vector({0, 0, i < 8 ? 0 : std::numbers::pi})};
    frames.push_back({i / 30., render_corridor(get_corridor_pose(0.03 * (i % 8)) * roll, get_shift)});
  }
  const Result result = track_frames(get_context(), frames);
  EXPECT_EQ(result.segments.size(), 2);
  EXPECT_THAT(result.quality.loops, testing::IsEmpty());
}

TEST_P(VideoLoops, RelocalizesAfterACutToAKnownView) {
  const auto truth = [](int i) {
    return i < 25 ? get_video_pose(i) : get_video_pose(i - 23) * Pose{Rotation::from_vector({0, 0.1, 1.2})};
  };
  const Result result = track_frames(get_context(), render_frames(40, truth));
  expect_complete_trajectory(result, truth);
  ASSERT_EQ(result.count_loops(LoopKind::relocalization), 1);
  EXPECT_EQ(std::ranges::find(result.quality.loops, LoopKind::relocalization, &Loop::kind)->frame, 25);
}

TEST_P(VideoLoops, FramesAfterACutAreRecoveredWhenAKnownViewReturns) {
  struct Case {
    double step;
    bool is_stereo;
    LoopKind kind;
  };
  const Pose second_from_first{{}, {-0.15, 0, 0}};
  // At the large step, the view returns before a new segment begins, and the lost frames are tracked backwards.
  for (const auto& [step, is_stereo, kind] :
       {Case{0.12, false, LoopKind::relocalization}, {0.05, false, LoopKind::join}, {0.05, true, LoopKind::join}}) {
    const auto truth = [&](int i) { return get_orbit_pose(i < 12 ? 0.05 * i : 3.1 - step * (i - 12)); };
    std::vector<VideoFrame> frames = render_frames(12 + static_cast<int>(2.7 / step), truth);
    VideoCamera camera{synthetic_video_camera};
    if (is_stereo) camera.second = {synthetic_video_camera, second_from_first};
    for (int i = 0; is_stereo && i < std::ssize(frames); ++i)
      frames[i].second = render_video_frame(truth(i) * second_from_first.inverse());
    const Result result = track_frames(get_context(), frames, camera);
    expect_complete_trajectory(result, truth);
    EXPECT_EQ(result.count_loops(kind), 1) << step;
  }
}

TEST_P(VideoLoops, StartsInFastMotion) {
  // The image moves by a tenth of its width and rotates by 23 degrees in each frame.
  const auto truth = [](int i) {
    return Pose{Rotation::from_vector({-0.4, 0, 0}) * Rotation::from_vector({0, 0, 0.4 * i}),
                {0.2 * i - 0.5, 0.2, -0.3}};
  };
  expect_complete_trajectory(track_frames(get_context(), render_frames(6, truth)), truth);
}

TEST_P(VideoLoops, ALostFrameHasNoConfidence) {
  std::vector<VideoFrame> frames(get_synthetic_video().begin(), get_synthetic_video().begin() + 16);
  std::ranges::fill(frames[12].grey.values, 30);
  const std::vector<float> confidences = track_frames(get_context(), frames).quality.confidences;
  ASSERT_EQ(confidences.size(), 16);
  for (int i = 0; i < 16; ++i) EXPECT_EQ(confidences[i] > 0.5f, i != 12) << i;
  EXPECT_EQ(confidences[12], 0);
}

RUN_ON(VideoLoops, get_backend_devices());

}  // namespace
}  // namespace rayknit
