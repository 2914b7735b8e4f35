#include "rayknit/track/depth_tracker.h"

#include "rayknit/track/rgbd/verification.h"
#include "support/devices.h"
#include "support/files.h"
#include "support/rooms.h"

namespace rayknit {
namespace {

class DepthTracking : public DeviceTest {
 protected:
  /// Returns the translation error in metres plus the rotation error in radians, or infinity for a lost frame.
  static double compute_pose_error(const TrackedFrame& tracked, const Pose& expected) {
    if (!tracked.world_from_camera) return INFINITY;
    const Pose error = expected.inverse() * *tracked.world_from_camera;
    return norm(error.translation) + norm(error.rotation.vector());
  }

  /// Returns a pose on a path that faces the corner with the sphere.
  static Pose get_path_pose(double t) {
    return {Rotation::from_vector({-0.2 + 0.05 * std::sin(5 * t), 0.5 + 0.3 * std::sin(3 * t), 0.1 * t}),
            {0.4 * std::sin(2 * t), 0.1 * std::sin(4 * t), -0.3 * t}};
  }

  /// Tracks ten equal translations by `step`, and returns the last frame's result.
  TrackedFrame track_translation(const Room& room, Vec3d step) const {
    DepthTracker tracker(get_context(), small_sensor);
    TrackedFrame tracked;
    for (int i = 0; i <= 10; ++i) tracked = tracker.track(render_rgbd_frame({{}, 1. * i * step}, room));
    return tracked;
  }
};

TEST_P(DepthTracking, TracksSmallAndLargeStepsWithAndWithoutColour) {
  // The large steps are up to 9 cm and 5 degrees.
  for (const auto& [step, with_colour] : {std::pair(0.02, true), {0.1, true}, {0.1, false}}) {
    DepthTracker tracker(get_context(), small_sensor);
    for (int i = 0; i < 12; ++i) {
      RgbdFrame frame = render_rgbd_frame(get_path_pose(step * i), Room{});
      if (!with_colour || i == 5) frame.colour = {};
      const TrackedFrame tracked = tracker.track(frame, get_path_pose(0));
      // The bound is a third of a voxel.
      ASSERT_LT(compute_pose_error(tracked, get_path_pose(step * i)), 0.007) << step << ' ' << i;
      EXPECT_EQ(tracked.alignment.weak_directions, 0);
    }
  }
}

TEST_P(DepthTracking, ColourConstrainsMotionAlongWallAndCorridor) {
  EXPECT_LT(compute_pose_error(track_translation({{50, 50, 1.5}, {}, 0}, {0.02, 0.01, 0}), {{}, {0.2, 0.1, 0}}), 0.01);
  EXPECT_LT(compute_pose_error(track_translation({{0.8, 0.8, 50}, {}, 0}, {0, 0, 0.03}), {{}, {0, 0, 0.3}}), 0.015);
}

TEST_P(DepthTracking, TexturelessWallReportsThreeWeakDirections) {
  const TrackedFrame tracked = track_translation({{50, 50, 1.5}, {}, 0, false}, {0.02, 0, 0.01});
  EXPECT_LT(compute_pose_error(tracked, {{}, {0, 0, 0.1}}), 0.005);
  EXPECT_EQ(tracked.alignment.weak_directions, 3);
}

TEST_P(DepthTracking, TexturelessCorridorReportsOneWeakDirection) {
  const TrackedFrame tracked = track_translation({{0.8, 0.8, 50}, {}, 0, false}, {0.01, -0.01, 0.03});
  EXPECT_LT(compute_pose_error(tracked, {{}, {0.1, -0.1, 0}}), 0.02);
  EXPECT_EQ(tracked.alignment.weak_directions, 1);
}

TEST_P(DepthTracking, UndistortsFrames) {
  const Camera distorted_camera{CameraModel::opencv, 163, 121, {150, 150, 80, 61, 0.25, 0, 0.01, -0.01}};
  const auto compute_final_error = [&](const std::optional<Camera>& depth_lens) {
    DepthTracker tracker(get_context(), {.depth_camera = distorted_camera.paraxial(), .depth_lens = depth_lens});
    TrackedFrame tracked;
    for (int i = 0; i <= 6; ++i)
      tracked = tracker.track(render_rgbd_frame(get_path_pose(0.08 * i), Room{}, distorted_camera), get_path_pose(0));
    return compute_pose_error(tracked, get_path_pose(0.48));
  };
  // The bound is one voxel, since nearest-neighbour resampling moves depths by up to half a pixel.
  EXPECT_LT(compute_final_error(distorted_camera), 0.02);
  EXPECT_GT(compute_final_error({}), 0.1);
}

TEST_P(DepthTracking, SkipsLostFramesAndRelocalizes) {
  const auto get_frame_pose = [](int i) {
    return Pose{Rotation::from_vector({-0.2, 0.3 + 0.05 * i, 0}), {0.005 * i, 0, 0}};
  };
  DepthTracker tracker(get_context(), small_sensor);
  for (int i = 0; i < 36; ++i)
    ASSERT_TRUE(tracker.track(render_rgbd_frame(get_frame_pose(i), Room{}), get_frame_pose(0)).world_from_camera);
  const Mesh mesh_before_loss = tracker.mesh();
  const RgbdFrame unrelated_frame = render_rgbd_frame({}, Room{{0.3, 0.2, 0.7}, {0, 0, 0.5}, 0.1});
  for (int i = 0; i < 30; ++i) {
    EXPECT_FALSE(
        tracker.track(i % 10 == 0 ? unrelated_frame : RgbdFrame{Image<std::uint16_t>(163, 121)}).world_from_camera);
  }
  EXPECT_TRUE(tracker.mesh().triangles == mesh_before_loss.triangles);
  EXPECT_LT(compute_pose_error(tracker.track(render_rgbd_frame(get_frame_pose(2), Room{})), get_frame_pose(2)), 0.01);
  EXPECT_LT(compute_pose_error(tracker.track(render_rgbd_frame(get_frame_pose(3), Room{})), get_frame_pose(3)), 0.01);
}

TEST_P(DepthTracking, PosesAreIdenticalForAnyThreadCount) {
  std::vector<double> errors;
  for (const int thread_count : {1, 3}) {
    const Context context = make_context({.threads = thread_count});
    DepthTracker tracker(context, small_sensor);
    for (int i = 0; i < 4; ++i)
      errors.push_back(compute_pose_error(tracker.track(render_rgbd_frame(get_path_pose(0.03 * i), Room{})), {}));
  }
  EXPECT_EQ(errors[3], errors[7]);
  EXPECT_LT(errors[3], 1);
}

TEST_P(DepthTracking, ConfirmsPoseOnlyIfShapeOrTextureIdentifiesIt) {
  // Aligns the query from the keyframe's pose.
  const auto confirm = [&](const RgbdFrame& keyframe, const RgbdFrame& query) {
    rgbd::DepthFrame frame(get_context(), small_sensor, INFINITY);
    const auto make_view = [&](const RgbdFrame& images) {
      frame.upload(images);
      frame.build_pyramid();
      rgbd::CoarseView view;
      view.store(get_context(), frame);
      return view;
    };
    const rgbd::CoarseView target = make_view(keyframe), source = make_view(query);
    const rgbd::PairAligner aligner(get_context(), frame.get_level_camera(frame.get_view_level()));
    rgbd::PosedPair pair{source.get_planes(), target.get_planes(), {}};
    pair.target_from_source = aligner.align({&pair, 1}).front().compute_next_pose();
    return rgbd::confirm_pose(aligner, pair).transform([](const auto& result) { return result.target_from_source; });
  };
  const RgbdFrame keyframe = render_rgbd_frame(get_path_pose(0), Room{});
  const RgbdFrame query = render_rgbd_frame(get_path_pose(0.05), Room{});
  const Pose expected = get_path_pose(0).inverse() * get_path_pose(0.05);
  // The bound is a tenth of a view's pixel.
  EXPECT_LT(compute_pose_error({confirm(keyframe, query)}, expected), 0.004);
  EXPECT_LT(compute_pose_error({confirm({keyframe.depth}, {query.depth})}, expected), 0.004);

  // The same shape with another texture, and the same room without its sphere.
  EXPECT_FALSE(confirm(keyframe, {query.depth, render_rgbd_frame(get_path_pose(0.6), Room{}).colour}));
  EXPECT_FALSE(confirm(keyframe, render_rgbd_frame(get_path_pose(0.05), Room{.sphere_radius = 0})));
  // A plane aligns exactly, but leaves three directions unconstrained.
  const RgbdFrame wall{render_rgbd_frame({}, Room{.half_extent = {50, 50, 1.5}, .sphere_radius = 0}).depth};
  EXPECT_FALSE(confirm(wall, wall));
}

TEST_P(DepthTracking, RejectsInvalidArgumentsByNameAndValue) {
  const RgbdFrame frame = render_rgbd_frame({}, Room{});
  DepthTracker tracker(get_context(), small_sensor, {.max_depth_m = 0.25});
  EXPECT_THAT([&] { tracker.fuse(frame, {{}, {0, INFINITY, 0}}); },
              throws_input_error("world_from_camera", "(0, inf, 0)"));
  EXPECT_THAT([&] { tracker.fuse(frame, {{2, {0, 0, 0}}}); }, throws_input_error("world_from_camera", "norm 2"));
  tracker.fuse(frame, {});
  EXPECT_THAT([&] { static_cast<void>(tracker.mesh()); }, throws_input_error("`max_depth_m` (0.25)"));

  RgbdSensor sensor = small_sensor;
  sensor.depth_lens = Camera::from({80, 60, 75, 75, 40, 30});
  EXPECT_THAT([&] { DepthTracker(get_context(), sensor); }, throws_input_error("depth_lens is 80 x 60", "163 x 121"));
  sensor = small_sensor;
  sensor.colour_position_m = {25, 0, 0};
  EXPECT_THAT([&] { DepthTracker(get_context(), sensor); }, throws_input_error("`colour_position_m` is (25, 0, 0)"));
}

RUN_ON(DepthTracking, get_all_devices());

}  // namespace
}  // namespace rayknit
