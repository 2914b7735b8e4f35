#include "rayknit/stereo/views.h"

#include "rayknit/scene/model_editing.h"
#include "rayknit/stereo/streaming/memory_plan.h"
#include "rayknit/stereo/view_selection/depth_range.h"
#include "rayknit/stereo/view_selection/pose_errors.h"
#include "support/files.h"
#include "support/scenes.h"

namespace rayknit {
namespace {

class Views : public testing::Test {
 protected:
  [[nodiscard]] auto make_selection_call() const {
    return [this] { select_views(get_host_threads(), scene.model); };
  }

  SyntheticScene scene = render_small_scene(14, 64, 48);
};

TEST_F(Views, HaveTenOtherSourcesAndARangeThatContainsTheScene) {
  const std::vector<StereoView> views = select_views(get_host_threads(), scene.model);
  for (int i = 0; i < std::ssize(views); ++i) {
    EXPECT_EQ(views[i].sources.size(), 10);
    EXPECT_THAT(views[i].sources, testing::Not(testing::Contains(i)));
    const auto [min_depth, max_depth] = std::ranges::minmax(scene.truth[i].depth.values);
    EXPECT_NEAR(views[i].near / min_depth, 0.8, 0.2);
    EXPECT_NEAR(views[i].far / max_depth, 1.2, 0.2);
  }
}

TEST_F(Views, AViewWithoutPointsIsNeverASource) {
  for (SparsePoint& point : scene.model.points) {
    std::erase_if(point.track,
                  [&](Observation observation) { return observation.image_id == scene.model.images[3].id; });
  }
  const std::vector<StereoView> views = select_views(get_host_threads(), scene.model);
  EXPECT_TRUE(views[3].sources.empty());
  for (const StereoView& view : views) EXPECT_THAT(view.sources, testing::Not(testing::Contains(3)));
}

TEST_F(Views, AViewWithAWrongPoseIsExcludedAndChangesNoOtherView) {
  Model without_view = scene.model;
  for (SparsePoint& point : without_view.points)
    std::erase_if(point.track,
                  [&](Observation observation) { return observation.image_id == scene.model.images[3].id; });
  const std::vector<StereoView> expected = select_views(get_host_threads(), without_view);
  for (const Pose& error : {Pose{Rotation::from_vector({0.1, 0, 0})}, Pose{{}, {0, 0, 100}}, Pose{{0, {0, 1, 0}}}}) {
    Model model = scene.model;
    model.images[3].camera_from_world = error * model.images[3].camera_from_world;
    EXPECT_THAT(mvs::find_misposed_views(get_host_threads(), model, mvs::ViewPoints(model)), testing::ElementsAre(3));
    const std::vector<StereoView> views = select_views(get_host_threads(), model);
    EXPECT_THAT(views[3].sources, testing::IsEmpty());
    for (std::size_t i = 0; i < views.size(); ++i) {
      EXPECT_THAT(views[i].sources, testing::Not(testing::Contains(3)));
      // The points that a view shares only with view 3 remain in its sample.
      EXPECT_NEAR(views[i].baseline / expected[i].baseline, 1, 0.1);
    }
  }
}

TEST_F(Views, EquallyPoorKeypointsExcludeNoView) {
  for (PosedImage& image : scene.model.images) {
    for (Keypoint& keypoint : image.keypoints) keypoint.pixel.x += 10;
  }
  EXPECT_THAT(mvs::find_misposed_views(get_host_threads(), scene.model, mvs::ViewPoints(scene.model)),
              testing::IsEmpty());
}

/// Cameras that look along +z at a wall at z = 10. Each observes all of its 900 points.
class WallViews : public testing::Test {
 protected:
  WallViews() {
    for (int row = 0; row < 30; ++row) {
      for (int column = 0; column < 30; ++column) positions.push_back({0.2 * column - 3, 0.2 * row - 3, 10});
    }
  }

  void add_camera(Vec3d center, double focal_length = 500) {
    const auto id = static_cast<std::uint32_t>(cameras.images.size() + 1);
    cameras.cameras[id] = Camera::from({640, 480, focal_length, focal_length, 320, 240});
    cameras.images.push_back({id, id, std::to_string(id), Pose::from_centre({}, center), {}});
  }

  /// is_observed(view_index, position) decides the tracks.
  [[nodiscard]] std::vector<StereoView> select(const std::function<bool(int, Vec3d)>& is_observed = {}) const {
    Model model = cameras;
    for (const Vec3d& position : positions) {
      SparsePoint& point = add_point(model, position, {});
      for (int i = 0; PosedImage& image : model.images) {
        if (is_observed && !is_observed(i++, position)) continue;
        add_observation(point, image,
                        model.cameras.at(image.id).paraxial().project(image.camera_from_world * position));
      }
    }
    return select_views(get_host_threads(), model);
  }

  Model cameras;
  std::vector<Vec3d> positions;
};

TEST_F(WallViews, TheRangeCoversASmallClusterButNotScatteredOutliers) {
  for (const double x : {0., 1., 2.}) add_camera({x, 0, 0});
  for (const double z : {0.1, 0.3, 0.9, 2.5, 2.55, 2.6, 2.65, 50., 200., 1000.}) positions.push_back({0, 0, z});
  const StereoView view = select()[0];
  EXPECT_NEAR(view.near, 0.75 * 2.5, 1e-9);
  EXPECT_NEAR(view.far, 1.25 * 10, 1e-9);
}

TEST_F(WallViews, ResultsMayLieFarOutsideTheRangeUnlessItIsStrict) {
  for (const double x : {0., 1.}) add_camera({x, 0, 0});
  StereoView view = select()[0];
  EXPECT_LT(mvs::compute_depth_bounds(view).min_depth, 1);
  EXPECT_GT(mvs::compute_depth_bounds(view).max_depth, 50);
  view.is_near_strict = view.is_far_strict = true;
  EXPECT_EQ(mvs::compute_depth_bounds(view).min_depth, view.near);
  EXPECT_EQ(mvs::compute_depth_bounds(view).max_depth, view.far);
}

TEST_F(WallViews, DistantAndWideAngleViewsDoNotAffectTheCloseUps) {
  for (const double x : {0., 1., 2.}) add_camera({x, 0, 0});
  const StereoView expected = select()[1];
  // The baseline of a rectified pair is the distance between its cameras. Off the axis, it is foreshortened by 3%.
  EXPECT_NEAR(expected.baseline, 1, 0.05);
  add_camera({-3, 0, -30});
  add_camera({3, 0, -30});
  add_camera({0, 1, 0}, 150);
  const std::vector<StereoView> views = select();
  EXPECT_EQ(views[1].sources, expected.sources);
  EXPECT_EQ(views[1].baseline, expected.baseline);
  EXPECT_EQ(views[3].sources.front(), 4);
}

TEST_F(WallViews, ADistantTelephotoViewIsASource) {
  for (const double x : {0., 1., 2.}) add_camera({x, 0, 0});
  add_camera({0, 5, -30}, 2000);
  EXPECT_THAT(select()[1].sources, testing::Contains(3));
}

TEST_F(WallViews, TheFirstSourcesOfADenseVideoLieOnBothSides) {
  for (int i = -30; i <= 30; ++i) add_camera({0.05 * i, 0, 0});
  const std::vector<int> sources = select()[30].sources;
  EXPECT_LT((sources[0] - 30) * (sources[1] - 30), 0);
  // Ten frames are 3 degrees.
  for (const int source : {sources[0], sources[1]}) EXPECT_GT(std::abs(source - 30), 10);
}

TEST_F(WallViews, TheSourcesCoverTheWholeImage) {
  add_camera({0, 0, 0});
  for (int i = 0; i < 12; ++i) add_camera({std::cos(0.5 * i), std::sin(0.5 * i), 0});
  add_camera({2, 0, 0});
  // Only the last camera shares the right fifth of the wall.
  const auto is_observed = [](int view, Vec3d position) { return view == 0 || (view == 13) == (position.x > 1.7); };
  EXPECT_THAT(select(is_observed)[0].sources, testing::Contains(13));
}

TEST_F(Views, APanoramaIsRejected) {
  for (PosedImage& image : scene.model.images) {
    Pose& pose = image.camera_from_world;
    pose.translation = -(pose.rotation * Vec3d{0, -2, -5});
  }
  EXPECT_THAT(make_selection_call(), throws_input_error("camera that moves", "not only rotate"));
}

TEST_F(Views, CamerasThatLookBackwardsAreRejected) {
  for (PosedImage& image : scene.model.images) {
    image.camera_from_world = Pose{{0, {1, 0, 0}}} * image.camera_from_world;
  }
  EXPECT_THAT(make_selection_call(), throws_input_error("in front of it", "+z"));
}

TEST_F(Views, LargeViewsGetFewerSourcesAndOversizedOnesAreRejected) {
  for (auto& [id, camera] : scene.model.cameras) camera = SyntheticOptions::synthetic_camera(16'320, 12'240);
  for (PosedImage& image : scene.model.images) {
    for (Keypoint& keypoint : image.keypoints) keypoint.pixel = scale_vector(16'320. / 64, keypoint.pixel);
  }
  const std::vector<StereoView> views = select_views(get_host_threads(), scene.model);
  EXPECT_THAT(views[0].sources, testing::SizeIs(testing::AllOf(testing::Ge(5), testing::Lt(10))));
  // The estimate is about 220 to 300 bytes for each pixel of the view, and must not overflow 32 bits.
  EXPECT_GT(mvs::compute_min_stereo_memory(views), 40e9);
  scene.model.cameras.at(1) = SyntheticOptions::synthetic_camera(21'000, 15'000);
  EXPECT_THAT(make_selection_call(), throws_input_error("limit of 300 megapixels", "`max_image_size`"));
}

TEST(ViewOptions, InvalidRangesAreRejectedWithTheirValues) {
  const auto check_options = [](const ViewOptions& options) { return [options] { check(options); }; };
  EXPECT_THAT(check_options({.min_angle_deg = 30, .max_angle_deg = 20}),
              throws_input_error("`min_angle_deg` is 30", "20"));
  EXPECT_THAT(check_options({.depth_min = 0}), throws_input_error("`depth_min` is 0"));
  EXPECT_THAT(check_options({.depth_max = INFINITY}), throws_input_error("`depth_max` is inf"));
  EXPECT_THAT(check_options({.depth_min = 5, .depth_max = 5}), throws_input_error("`depth_min` is 5", "`depth_max`"));
  EXPECT_NO_THROW(check({.depth_min = 1, .depth_max = 5}));
}

TEST_F(Views, AModelWithoutPointsIsRejected) {
  scene.model.points.clear();
  EXPECT_THAT(make_selection_call(), throws_input_error("no sparse points", "reconstruct"));
}

}  // namespace
}  // namespace rayknit
