// Loops, relocalization and self-calibration of RGB-D tracking.

#include <algorithm>

#include "rayknit/core/noise.h"
#include "rayknit/core/statistics.h"
#include "rayknit/track/depth_tracker.h"
#include "rayknit/track/rgbd/colour_registration.h"
#include "rayknit/track/rgbd/corrected_image.h"
#include "rayknit/track/rgbd/pose_tracker.h"
#include "support/devices.h"
#include "support/rooms.h"

namespace rayknit {
namespace {

/// A room with a ring of spheres, whose cubic cells have random intensities.
struct TiledRoom {
  static constexpr int sphere_count = 7;
  std::uint64_t seed = 0;

  static Room get_room(int sphere_index) {
    const double angle = 0.9 * sphere_index, size = sample_white_noise(0, sphere_index);
    return {.half_extent = {1.8, 0.9, 2},
            .sphere_center = {1.3 * std::sin(angle), 0.2 * size, 1.3 * std::cos(angle)},
            .sphere_radius = 0.2 + 0.06 * size,
            .is_textured = false};
  }

  [[nodiscard]] double compute_distance(Vec3d point) const {
    double distance = INFINITY;
    for (const Room& room : rooms) distance = min(distance, room.compute_distance(point));
    return distance;
  }

  std::optional<synthetic::Courtyard::Hit> operator()(Vec3d origin, Vec3d ray) const {
    // From near the centre, a ray can only hit the sphere whose direction is nearest.
    const Room& room = *std::ranges::max_element(rooms, {}, [&](const Room& candidate) {
      return (candidate.sphere_center.x - origin.x) * ray.x + (candidate.sphere_center.z - origin.z) * ray.z;
    });
    synthetic::Courtyard::Hit hit = room(origin, ray).value();
    const Vec3d cell = 7.3 * (origin + hit.distance * ray);
    const double noise = sample_white_noise(seed, std::lround(cell.x), std::lround(cell.y), std::lround(cell.z));
    // The spheres are brighter than the walls, so their silhouettes are intensity edges.
    const double intensity = (hit.distance < 1.6 ? 0.7 : 0.35) + 0.28 * noise;
    hit.colour = {intensity, intensity, intensity};
    return hit;
  }

  std::array<Room, sphere_count> rooms{get_room(0), get_room(1), get_room(2), get_room(3),
                                       get_room(4), get_room(5), get_room(6)};
};

constexpr int frames_per_turn = 48;

/// Returns a pose on a small circle, facing outward and toward the floor.
Pose get_turn_pose(int frame_index) {
  const double angle = 2 * std::numbers::pi * frame_index / frames_per_turn;
  return {Rotation::from_vector({0, angle, 0}) * Rotation::from_vector({-0.2, 0, 0}),
          {0.1 * std::sin(angle), 0.03 * std::sin(3 * angle), 0.1 * std::cos(angle)}};
}

RgbdFrame get_turn_frame(int frame_index) {
  static std::array<std::optional<RgbdFrame>, frames_per_turn> frames;
  std::optional<RgbdFrame>& frame = frames.at(frame_index % frames_per_turn);
  if (!frame) frame = render_rgbd_frame(get_turn_pose(frame_index), TiledRoom{});
  return *frame;
}

/// Returns the translation error in metres plus the rotation error in radians, or infinity for a lost frame.
double compute_turn_error(const std::optional<Pose>& pose, int frame_index) {
  return pose ? rgbd::compute_motion_angle(get_turn_pose(frame_index).inverse() * *pose, 1) : INFINITY;
}

std::ptrdiff_t count_loops(const DepthTracker& tracker, LoopKind kind) {
  return std::ranges::count(tracker.get_quality().loops, kind, &Loop::kind);
}

double compute_fraction_on_surface(const Mesh& mesh, double tolerance_m) {
  const TiledRoom room;
  const auto count = std::ranges::count_if(mesh.vertices, [&](const MeshVertex& vertex) {
    return abs(room.compute_distance(mesh.origin + cast<double>(vertex.position))) < tolerance_m;
  });
  return static_cast<double>(count) / static_cast<double>(mesh.vertices.size());
}

class RgbdLoops : public DeviceTest {
 protected:
  static constexpr int drifting_frame_count = frames_per_turn + 10;
  static constexpr DepthTrackerOptions coarse_voxels{.voxel_size = 0.03};

  /// Tracks more than a turn with a focal length that is 3% too long, which makes it drift.
  static DepthTracker track_drifting_turn(const Context& context) {
    RgbdSensor sensor = small_sensor;
    sensor.depth_camera.fx = sensor.depth_camera.fy = 1.03 * small_sensor.depth_camera.fx;
    DepthTracker tracker(context, sensor, coarse_voxels);
    for (int i = 0; i < drifting_frame_count; ++i) {
      const std::optional<Pose> pose = tracker.track(get_turn_frame(i), get_turn_pose(0)).world_from_camera;
      EXPECT_TRUE(pose) << i;
      if (i == frames_per_turn - 8) {
        EXPECT_GT(compute_turn_error(pose, i), 0.06);
      }
    }
    return tracker;
  }
};

TEST_P(RgbdLoops, ClosesALoopAndCorrectsTheMeshAtAnyThreadCount) {
  const Context context = make_context({.threads = 1}), parallel_context = make_context({.threads = 3});
  DepthTracker tracker = track_drifting_turn(context), parallel_tracker = track_drifting_turn(parallel_context);
  EXPECT_GE(count_loops(tracker, LoopKind::loop), 1);
  // The wrong focal length distorts each view until finish(), so only the ends of the loop agree to half a voxel.
  const std::vector<std::optional<Pose>> tracked_poses = tracker.get_poses();
  EXPECT_LT(compute_turn_error(tracked_poses[frames_per_turn], 0), 0.015);

  tracker.finish();
  parallel_tracker.finish();
  const std::vector<std::optional<Pose>> poses = tracker.get_poses(), parallel_poses = parallel_tracker.get_poses();
  for (int i = 0; i < drifting_frame_count; ++i) {
    // The bound is half a voxel.
    EXPECT_LT(compute_turn_error(poses[i], i), 0.015) << i;
    EXPECT_EQ(compute_turn_error(poses[i], i), compute_turn_error(parallel_poses[i], i)) << i;
  }
  EXPECT_GT(compute_fraction_on_surface(tracker.mesh(), 0.03), 0.97);
  EXPECT_EQ(tracker.get_quality(), parallel_tracker.get_quality());
}

TEST_P(RgbdLoops, StaysWithinASmallMemoryBudget) {
  // An eighth of it holds 19 of the 58 keyframes' views, and as many images.
  const Context context = make_context({.memory = 24 << 20});
  DepthTracker tracker(context, small_sensor, {.voxel_size = 0.05});
  for (int i = 0; i < drifting_frame_count; ++i) tracker.track(get_turn_frame(i), get_turn_pose(0));
  tracker.finish();
  for (int i = 0; const std::optional<Pose>& pose : tracker.get_poses())
    EXPECT_LT(compute_turn_error(pose, i++), 0.025) << i;
  EXPECT_GT(compute_fraction_on_surface(tracker.mesh(), 0.05), 0.97);
}

TEST_P(RgbdLoops, RelocalizesAfterAJumpWithAndWithoutColour) {
  for (const bool has_colour : {true, false}) {
    DepthTracker tracker(get_context(), small_sensor, coarse_voxels);
    for (const int i : {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 1, 2}) {
      RgbdFrame frame = get_turn_frame(i);
      if (!has_colour) frame.colour = {};
      EXPECT_LT(compute_turn_error(tracker.track(frame, get_turn_pose(0)).world_from_camera, i), 0.015) << i;
    }
    EXPECT_EQ(count_loops(tracker, LoopKind::relocalization), 1) << has_colour;
  }
}

TEST_P(RgbdLoops, JoinsASegmentOnceItOverlapsTheFirst) {
  const std::vector frame_indices = {0, 1, 2, 16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3};
  DepthTracker tracker(get_context(), small_sensor, coarse_voxels);
  for (const int i : frame_indices) {
    const std::optional<Pose> pose = tracker.track(get_turn_frame(i), get_turn_pose(0)).world_from_camera;
    // The field of view spans eight steps.
    if (pose || i <= 3) {
      EXPECT_LT(compute_turn_error(pose, i), 0.015) << i;
    }
    if (i == 12) {
      EXPECT_THAT(tracker.get_quality().confidences,
                  testing::ElementsAre(1, testing::Gt(0.9), testing::Gt(0.9), 0, 0, 0, 0, 0));
    }
  }
  EXPECT_EQ(count_loops(tracker, LoopKind::join), 1);
  const std::vector<std::optional<Pose>> poses = tracker.get_poses();
  for (std::size_t i = 0; i < poses.size(); ++i) EXPECT_LT(compute_turn_error(poses[i], frame_indices[i]), 0.015) << i;
  // Only the joined frames see the wall behind the first camera.
  const Mesh mesh = tracker.mesh();
  EXPECT_TRUE(std::ranges::any_of(mesh.vertices, [](const MeshVertex& vertex) { return vertex.position.z < -1; }));
  EXPECT_GT(compute_fraction_on_surface(mesh, 0.03), 0.97);
}

TEST_P(RgbdLoops, GivesNoPoseInACopyOfTheRoomWithAnotherTexture) {
  DepthTracker tracker(get_context(), small_sensor, coarse_voxels);
  for (int i = 0; i < 3; ++i) {
    RgbdFrame frame = get_turn_frame(i);
    frame.time = i / 30.;
    tracker.track(frame);
  }
  RgbdFrame frame = render_rgbd_frame(get_turn_pose(2), TiledRoom{.seed = 1});
  frame.time = 5;
  EXPECT_FALSE(tracker.track(frame).world_from_camera);
}

TEST_P(RgbdLoops, TracksAndRelocalizesFromFramesWithKnownPoses) {
  DepthTracker tracker(get_context(), small_sensor, coarse_voxels);
  for (int i = 0; i < 12; ++i) tracker.fuse(get_turn_frame(i), get_turn_pose(i));
  for (const int i : {12, 1})
    EXPECT_LT(compute_turn_error(tracker.track(get_turn_frame(i)).world_from_camera, i), 0.01) << i;
  tracker.finish();
  for (int i = 0; i < 12; ++i) EXPECT_LT(compute_turn_error(tracker.get_poses()[i], i), 1e-9) << i;
  tracker.clear();
  EXPECT_THAT(tracker.get_poses(), testing::IsEmpty());
}

TEST_P(RgbdLoops, EstimatesAndRemovesADisparityError) {
  constexpr double slope = 0.015;
  const Pinhole& camera = small_sensor.depth_camera;
  const auto make_distorted_frame = [&](int frame_index) {
    RgbdFrame frame = get_turn_frame(frame_index);
    for (int i = 0; std::uint16_t& depth : std::get<0>(frame.depth).values) {
      const double x = camera.ray({i++ % camera.width + 0.5, 0}).x;
      depth = static_cast<std::uint16_t>(std::lround(depth / (1 + slope * x * depth / 1000)));
    }
    return frame;
  };
  rgbd::PoseTracker tracker(get_context(), small_sensor, INFINITY);
  for (int i = 0; i <= frames_per_turn; ++i) tracker.track(make_distorted_frame(i), get_turn_pose(0));
  tracker.finish();
  rgbd::CorrectedImage image;
  image.store(get_context(), tracker.get_frame().get_image(), tracker.get_graph().compute_correction(frames_per_turn));
  std::vector<float> depths(camera.pixels());
  get_context().backend().download(depths.data(), image.get_image().depths, depths.size() * sizeof(float));
  const auto expected = std::get<0>(get_turn_frame(0).depth), distorted = std::get<0>(make_distorted_frame(0).depth);
  std::vector<double> errors, distorted_errors;
  for (std::size_t i = 0; i < depths.size(); ++i) {
    errors.push_back(abs(depths[i] - expected.values[i] / 1000.));
    distorted_errors.push_back(std::abs(distorted.values[i] - expected.values[i]) / 1000.);
  }
  // The prior keeps a part of the error.
  EXPECT_LT(compute_median(errors), 0.4 * compute_median(distorted_errors));
}

RUN_ON(RgbdLoops, get_backend_devices());

TEST(ColourRegistration, EstimatesAnUnregisteredCameraAndKeepsARegisteredOne) {
  constexpr double position_m = 0.04;
  const Pinhole colour_camera{163, 121, 138, 138, 82, 60};
  std::vector<RgbdFrame> registered_frames, frames;
  for (int i = 0; i < 12; ++i) {
    // The spheres' distances must vary to tell the position from the principal point.
    const Pose pose = get_turn_pose(4 * i) * Pose{{}, {0, 0, i % 2 == 0 ? 0.45 : -0.15}};
    registered_frames.push_back(render_rgbd_frame(pose, TiledRoom{}));
    frames.push_back(
        {registered_frames.back().depth,
         render_rgbd_frame(pose * Pose{{}, {position_m, 0, 0}}, TiledRoom{}, Camera::from(colour_camera)).colour});
  }
  EXPECT_FALSE(rgbd::register_colour_camera(get_host_threads(), small_sensor, registered_frames));
  const std::optional<RgbdSensor> sensor = rgbd::register_colour_camera(get_host_threads(), small_sensor, frames);
  ASSERT_TRUE(sensor);
  for (const Vec3d point : {Vec3d{-0.3, 0.2, 0.7}, Vec3d{0.5, -0.3, 1.3}}) {
    const Vec2d expected = colour_camera.project(point - Vec3d{position_m, 0, 0});
    // Silhouettes have whole pixels. Without the estimate, the errors are up to 6 pixels.
    const Vec2d actual = sensor->colour_camera.project(point - sensor->colour_position_m);
    EXPECT_LT(std::hypot(actual.x - expected.x, actual.y - expected.y), 1.5);
  }
}

}  // namespace
}  // namespace rayknit
