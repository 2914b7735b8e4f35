// Stereo on rendered scenes and models with the difficulties of real captures.

#include <gmock/gmock.h>

#include "rayknit/pipeline/reconstruct.h"
#include "rayknit/scene/model_editing.h"
#include "support/scenes.h"

namespace rayknit {
namespace {

/// Fractions of the pixels of a region.
struct RegionScore {
  /// The depth is within 2% of the truth, which is about half a pixel of disparity in these small images.
  double correct = 0;
  /// The depth is off by over 10%, and so belongs to another surface. In the background, any depth is wrong.
  double wrong = 0;
};

/// Selects pixels by their view and their true point, which is unset in the background.
using RegionPredicate = std::function<bool(int view_index, std::optional<Vec3d> point)>;

class RealScenes : public DeviceTest {
 protected:
  void render(SceneKind kind, int view_count = 4, int width = 256) {
    const Camera camera = SyntheticOptions::synthetic_camera(width, width * 3 / 4);
    scene = render_scene(get_host_threads(), {std::vector(view_count, camera), 0, kind});
  }

  /// Runs stereo on `model`, whose images are the first ones of the scene.
  void run_stereo(const Model& model) {
    std::vector<Photo> photos = scene.photos;
    photos.resize(model.images.size());
    PosedMaps result = stereo(get_context(), model, std::move(photos));
    maps = result.result.maps.download();
    warnings = std::move(result.warnings);
    output_model = std::move(result.model);
  }

  [[nodiscard]] RegionScore score_region(const RegionPredicate& is_in_region) const {
    RegionScore counts;
    double pixel_count = 0;
    for (int view = 0; view < std::ssize(maps); ++view) {
      const PosedImage& image = scene.model.images[view];
      const Pinhole camera = scene.model.cameras.at(image.camera_id).paraxial();
      const Pose world_from_camera = image.camera_from_world.inverse();
      // Every second pixel suffices.
      for (int y = 0; y < camera.height; y += 2) {
        for (int x = 0; x < camera.width; x += 2) {
          const double expected = scene.truth[view].depth.at(x, y), actual = maps[view].depth.at(x, y);
          const Vec3d point = world_from_camera * (expected * camera.ray({x + 0.5, y + 0.5}));
          if (!is_in_region(view, expected > 0 ? std::optional(point) : std::nullopt)) continue;
          ++pixel_count;
          counts.correct += abs(actual - expected) < 0.02 * expected ? 1 : 0;
          counts.wrong += actual > 0 && abs(actual - expected) > 0.1 * expected ? 1 : 0;
        }
      }
    }
    EXPECT_GT(pixel_count, 1000);
    return {counts.correct / pixel_count, counts.wrong / pixel_count};
  }

  [[nodiscard]] RegionScore score_background() const {
    return score_region([](int, std::optional<Vec3d> point) { return !point; });
  }
  [[nodiscard]] RegionScore score_views(const std::function<bool(int)>& is_selected) const {
    return score_region([&](int view, std::optional<Vec3d> point) { return point && is_selected(view); });
  }

  /// Removes the observations of the views for which `is_selected` is true. The points remain.
  static void remove_tracks(Model& model, const std::function<bool(int)>& is_selected) {
    for (int view = 0; view < std::ssize(model.images); ++view) {
      if (!is_selected(view)) continue;
      model.images[view].keypoints.clear();
      for (SparsePoint& point : model.points)
        std::erase_if(point.track, [&](Observation entry) { return entry.image_id == model.images[view].id; });
    }
  }

  SyntheticScene scene;
  std::vector<DepthMap> maps;
  std::vector<std::string> warnings;
  Model output_model;
};
RUN_ON(RealScenes, get_backend_devices());

TEST_P(RealScenes, GrassWithoutSparsePointsIsReconstructedUpToTheCamera) {
  render(SceneKind::lawn);
  run_stereo(scene.model);
  // All sparse points are at z = 9.
  const RegionScore grass = score_region([](int, std::optional<Vec3d> point) { return point && point->z < 4; });
  EXPECT_GT(grass.correct, 0.8);
  EXPECT_LT(grass.wrong, 0.01);
  // A band of one pixel along the wall is 3% of the sky.
  EXPECT_LT(score_background().wrong, 0.05);
}

TEST_P(RealScenes, TreesGetTheirOwnDepthOrNone) {
  render(SceneKind::foliage, 5);
  run_stereo(scene.model);
  const RegionScore crowns = score_region([](int, std::optional<Vec3d> point) { return point && point->y < -1.5; });
  // The leaves are about 5 pixels wide, so most windows in a crown also contain the ground between them.
  EXPECT_GT(crowns.correct, 0.4);
  EXPECT_LT(crowns.wrong, 0.1);
}

TEST_P(RealScenes, APlainBackdropGetsNoDepth) {
  render(SceneKind::backdrop);
  run_stereo(scene.model);
  EXPECT_GT(score_views([](int) { return true; }).correct, 0.8);
  // A band of one pixel around the object is 1% of the backdrop.
  EXPECT_LT(score_background().wrong, 0.015);
}

TEST_P(RealScenes, AHigherFlightDoesNotHarmTheLowerOne) {
  render(SceneKind::two_altitudes, 8, 160);
  const auto is_low = [](int view) { return view < 6; };
  Model low_flight = scene.model;
  keep_images(low_flight, std::array{0, 1, 2, 3, 4, 5});
  run_stereo(low_flight);
  const double expected = score_views(is_low).correct;
  EXPECT_GT(expected, 0.85);
  run_stereo(scene.model);
  // Other random numbers change the fraction by less than a point.
  EXPECT_GT(score_views(is_low).correct, expected - 0.01);
  EXPECT_GT(score_views(std::not_fn(is_low)).correct, 0.5);
  EXPECT_THAT(warnings, testing::IsEmpty());
}

TEST_P(RealScenes, AWrongPoseHarmsOnlyItsViewAndIsNamed) {
  render(SceneKind::two_altitudes, 8, 160);
  keep_images(scene.model, std::array{0, 1, 2, 3, 4, 5});
  const auto is_other_view = [](int view) { return view != 2; };
  run_stereo(scene.model);
  const double expected = score_views(is_other_view).correct;

  Model stale_keypoints = scene.model;
  Pose& pose = stale_keypoints.images[2].camera_from_world;
  pose = Pose{Rotation::from_vector({3 * degree, 2 * degree, 3 * degree})} * pose;
  // An image that was registered on wrong matches has keypoints that fit its pose.
  Model wrong_keypoints = stale_keypoints;
  for (const SparsePoint& point : wrong_keypoints.points) {
    PosedImage& image = wrong_keypoints.images[2];
    for (const Observation observation : point.track) {
      if (observation.image_id != image.id) continue;
      image.keypoints[observation.keypoint].pixel = *scene.model.cameras.at(1).project(pose * point.position);
    }
  }
  Model no_keypoints = stale_keypoints;
  remove_tracks(no_keypoints, [](int) { return true; });
  for (const Model* model : {&stale_keypoints, &wrong_keypoints, &no_keypoints}) {
    run_stereo(*model);
    // The others lose what only they and this view observe.
    EXPECT_GT(score_views(is_other_view).correct, expected - 0.03);
    EXPECT_THAT(warnings, testing::ElementsAre(testing::EndsWith(": view02.jpg")));
  }
}

TEST_P(RealScenes, ViewsWithoutSharedPointsGetEstimatedOnes) {
  render(SceneKind::courtyard, 4, 128);
  const auto is_last_view = [](int view) { return view == 3; };
  run_stereo(scene.model);
  const double expected = score_views(is_last_view).correct;

  Model one_view_without_points = scene.model, lidar_points = scene.model, single_view_points = scene.model;
  remove_tracks(one_view_without_points, is_last_view);
  remove_tracks(lidar_points, [](int) { return true; });
  // A feed-forward network gives each point one observation, and ids need not be in order.
  for (SparsePoint& point : single_view_points.points) point.track.resize(1);
  std::ranges::reverse(single_view_points.points);
  for (const Model* model : {&one_view_without_points, &lidar_points, &single_view_points}) {
    run_stereo(*model);
    EXPECT_GT(score_views(is_last_view).correct, expected - 0.03);
    EXPECT_THAT(warnings, testing::IsEmpty());
    EXPECT_GT(output_model.points.size(), model->points.size());
    EXPECT_EQ(std::ranges::adjacent_find(output_model.points, std::greater_equal(), &SparsePoint::id),
              output_model.points.end());
  }
}

}  // namespace
}  // namespace rayknit
