#include "rayknit/sfm/map_images.h"

#include <gmock/gmock.h>

#include <numbers>

#include "rayknit/geometry/geodesy.h"
#include "support/devices.h"
#include "support/view_graphs.h"

namespace rayknit {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;
using testing::ThrowsMessage;

/// With 0.3 pixels of noise and a few hundred points in an image, poses are accurate to about a tenth of this.
constexpr double max_pose_error_deg = 0.5;

class MapImages : public DeviceTest, protected CaptureGenerator {
 protected:
  SyntheticCapture make_orbit_capture(const Camera& camera, int view_count = 12, double arc_rad = 3) {
    add_sphere({0, 0, 0}, 1000);
    return make_capture(get_context(), make_orbit_views(camera, {0, 0, 0}, view_count, arc_rad));
  }

  [[nodiscard]] MapResult map_capture(const SyntheticCapture& capture, const MapOptions& options = {}) const {
    return map_images(get_context(), capture.features, capture.graph, options);
  }

  /// Expects one model with all images at their true poses, and returns the result.
  MapResult expect_complete_model(const SyntheticCapture& capture, const MapOptions& options = {},
                                  double max_error_deg = max_pose_error_deg) const {
    MapResult result = map_capture(capture, options);
    EXPECT_THAT(result.models, SizeIs(1));
    EXPECT_EQ(result.models[0].images.size(), capture.views.size());
    EXPECT_LT(compute_max_pose_error(capture, result.models[0]), max_error_deg);
    return result;
  }

  void expect_empty_result(const SyntheticCapture& capture, const std::string& message) const {
    EXPECT_THAT([&] { return map_capture(capture); }, ThrowsMessage<EmptyResult>(HasSubstr(message)));
  }
};
RUN_ON(MapImages, get_backend_devices());

void expect_consistent_tracks(const Model& model) {
  std::map<std::uint32_t, const PosedImage*> images;
  std::size_t link_count = 0, observation_count = 0;
  for (const PosedImage& image : model.images) {
    images[image.id] = &image;
    link_count +=
        std::ranges::count_if(image.keypoints, [](const Keypoint& keypoint) { return keypoint.point_id != no_point; });
  }
  double error_sum = 0;
  for (const SparsePoint& point : model.points) {
    ASSERT_GE(point.track.size(), 2);
    ASSERT_THAT(point.colour, ElementsAre(10, 20, 30));
    for (const auto [image_id, index] : point.track) {
      const PosedImage& image = *images.at(image_id);
      ASSERT_EQ(image.keypoints.at(index).point_id, point.id);
      const Vec2d pixel = model.cameras.at(image.camera_id).project(image.camera_from_world * point.position).value();
      error_sum += std::hypot(pixel.x - image.keypoints[index].pixel.x, pixel.y - image.keypoints[index].pixel.y);
      ++observation_count;
    }
  }
  EXPECT_EQ(link_count, observation_count);
  // The mean length of the noise is 0.38 pixels.
  EXPECT_LT(error_sum / static_cast<double>(observation_count), 0.4);
}

const Camera& get_image_camera(const Model& model, int index) {
  return model.cameras.at(model.images.at(index).camera_id);
}

TEST_P(MapImages, RecoversAnOrbitWithUnknownIntrinsics) {
  const SyntheticCapture capture = make_orbit_capture(make_capture_camera(600, -0.1), 20, 2 * std::numbers::pi);
  const MapResult result = expect_complete_model(capture);
  const Model& model = result.models[0];
  expect_consistent_tracks(model);
  ASSERT_THAT(model.cameras, SizeIs(1));
  EXPECT_NEAR(get_image_camera(model, 0).parameters[0], 600, 3);
  EXPECT_EQ(get_image_camera(model, 0).parameters[1], 400);
  EXPECT_NEAR(get_image_camera(model, 0).parameters[3], -0.1, 0.02);
  EXPECT_GT(model.points.size(), 700);
  EXPECT_THAT(result.warnings, IsEmpty());
  EXPECT_TRUE(std::ranges::all_of(result.pairs, &MappedPair::is_consistent));
  const Vec3d up{0, 0, 1};
  EXPECT_LT(norm(model.images[0].camera_from_world.rotation * up - capture.views[0].camera_from_world.rotation * up),
            0.01);
}

TEST_P(MapImages, IsIndependentOfThreadCountAndImageOrder) {
  const SyntheticCapture capture = make_orbit_capture(make_capture_camera());
  const Model expected = map_images(make_context({.threads = 1}), capture.features, capture.graph).models[0];
  const Model threaded = map_images(make_context({.threads = 3}), capture.features, capture.graph).models[0];
  SyntheticCapture reversed = capture;
  std::ranges::reverse(reversed.features);
  const int last = static_cast<int>(capture.views.size()) - 1;
  for (TwoViewGeometry& geometry : reversed.graph.pairs) {
    geometry.pair = {last - geometry.pair.second, last - geometry.pair.first};
    for (FeatureMatch& match : geometry.inliers) std::swap(match.first, match.second);
    geometry.fundamental = geometry.fundamental.transform([](const Mat3d& matrix) { return transposed(matrix); });
    geometry.homography = geometry.homography.transform([](const Mat3d& matrix) { return inverse(matrix); });
  }
  const Model reordered = map_capture(reversed).models[0];
  ASSERT_EQ(threaded.points.size(), expected.points.size());
  ASSERT_EQ(reordered.points.size(), expected.points.size());
  for (std::size_t i = 0; i < expected.points.size(); ++i) {
    ASSERT_EQ(norm(threaded.points[i].position - expected.points[i].position), 0);
    ASSERT_LT(norm(reordered.points[i].position - expected.points[i].position), 1e-6);
  }
}

TEST_P(MapImages, RecoversALargeBlockAtAnyThreadCount) {
  // The images form two ranges, and the distortion bends the first estimate.
  SyntheticCapture capture = make_block_capture(make_capture_camera(700, -0.03), 18, 15);
  capture.graph.cameras[0] = {make_capture_camera(710), IntrinsicsSource::metadata};
  const Model expected = expect_complete_model(capture).models[0];
  const Model threaded = map_images(make_context({.threads = 3}), capture.features, capture.graph).models[0];
  ASSERT_EQ(threaded.points.size(), expected.points.size());
  EXPECT_EQ(threaded.points.back().position.x, expected.points.back().position.x);
}

TEST_P(MapImages, RecoversCollinearCamerasThatMoveForward) {
  add_wall({0, 2, -2}, {30, 0, 0}, {0, 0, 4}, 0.3, 1500);
  add_wall({30, -2, -2}, {-30, 0, 0}, {0, 0, 4}, 0.3, 1500);
  std::vector<SyntheticView> views;
  for (double x = 0; views.size() < 16; x += sample_uniform(0.3, 1.2))
    views.push_back({make_capture_camera(500),
                     Pose::look_at({x, 0, 0}, Vec3d{x + 5, 0, 0} + sample_normal_vector(0.5), {0, 0, -1})});
  expect_complete_model(make_capture(get_context(), views));
}

TEST_P(MapImages, GeoreferencesAFlightAboveFlatGround) {
  // One unit of the scene is 10 meters.
  constexpr double unit_m = 10, meters_per_degree = 111'000;
  add_wall({-4, -4, 0}, {18, 0, 0}, {0, 14, 0}, 0, 2500);
  std::vector<SyntheticView> views;
  for (int i = 0; i < 24; ++i) {
    const Vec3d eye = Vec3d{1.4 * (i % 8), 2.5 * (i / 8 % 3), 6} + sample_normal_vector(0.1);
    views.push_back({make_capture_camera(), Pose::look_at(eye, eye - Vec3d{0, 0, 6} + sample_normal_vector(0.2),
                                                          {i / 8 == 1 ? 1. : -1., 0, 0})});
  }
  SyntheticCapture capture = make_capture(get_context(), views);
  capture.graph.cameras[0] = {make_capture_camera(), IntrinsicsSource::metadata};
  const auto to_geodetic = [&](Vec3d p) { return Vec3d{p.y / meters_per_degree, 10 + p.x / meters_per_degree, p.z}; };
  for (std::size_t i = 0; i < views.size(); ++i)
    capture.graph.images[i].gps_position =
        to_geodetic(unit_m * views[i].camera_from_world.centre() + sample_normal_vector(i == 5 ? 300 : 1));
  // Flat ground leaves the focal length and the distortion weakly determined, and they bend the block.
  const MapResult result = expect_complete_model(capture, {}, 2 * max_pose_error_deg);
  const Model& model = result.models[0];
  ASSERT_TRUE(model.coordinate_system.geodetic_origin);
  for (std::size_t i = 0; i < views.size(); ++i) {
    const Vec3d expected = convert_to_enu(*model.coordinate_system.geodetic_origin,
                                          to_geodetic(unit_m * views[i].camera_from_world.centre()));
    EXPECT_LT(norm(model.images[i].camera_from_world.centre() - expected), 1.5);
  }
  EXPECT_THAT(result.warnings, ElementsAre(HasSubstr("the farthest is that of 5.jpg")));
  EXPECT_FALSE(map_capture(capture, {.use_gps = false}).models[0].coordinate_system.geodetic_origin);
}

TEST_P(MapImages, IgnoresGpsThatIsCoarserThanTheScene) {
  SyntheticCapture capture = make_orbit_capture(make_capture_camera());
  for (ViewGraphImage& image : capture.graph.images)
    image.gps_position = Vec3d{48, 11, 500} + sample_normal_vector(3e-5);
  const MapResult result = expect_complete_model(capture);
  EXPECT_FALSE(result.models[0].coordinate_system.geodetic_origin);
  EXPECT_THAT(result.warnings, ElementsAre(HasSubstr("not georeferenced")));
}

TEST_P(MapImages, KeepsRepeatedStructureApart) {
  // Two equal posters have most of the matches in the images that show them, and do not change their orientation.
  add_wall({0, -0.5, -1}, {2, 0, 0}, {0, 0, 2}, 0.3, 500);
  for (Landmark copy : std::vector(landmarks)) {
    copy.position.x += 9;
    landmarks.push_back(copy);
  }
  add_wall({-4, 0, -2}, {19, 0, 0}, {0, 0, 4}, 0.5, 1300);
  std::vector<SyntheticView> views;
  for (int i = 0; i < 18; ++i) {
    const Vec3d eye = Vec3d{0.7 * i - 0.5, -4.5, 0} + sample_normal_vector(0.2);
    views.push_back(
        {make_capture_camera(), Pose::look_at(eye, Vec3d{eye.x, 0, 0} + sample_normal_vector(0.3), {0, 0, -1})});
  }
  const MapResult result = expect_complete_model(make_capture(get_context(), views));
  EXPECT_GT(std::ranges::count_if(
                result.pairs, [](const MappedPair& pair) { return pair.inlier_count > 200 && !pair.is_consistent; }),
            5);
}

TEST_P(MapImages, ClosesALongLoop) {
  constexpr int wall_count = 24, view_count = 48;
  const auto get_direction = [](double turns) {
    return Vec3d{std::cos(2 * std::numbers::pi * turns), std::sin(2 * std::numbers::pi * turns), 0};
  };
  for (int i = 0; i < wall_count; ++i) {
    const Vec3d corner = 12. * get_direction((i + 1.) / wall_count);
    add_wall(corner - Vec3d{0, 0, 2}, 12. * get_direction(1. * i / wall_count) - corner, {0, 0, 4}, 0.7, 130);
  }
  std::vector<SyntheticView> views;
  for (int i = 0; i < view_count; ++i) {
    const Vec3d direction = get_direction(1. * i / view_count);
    views.push_back(
        {make_capture_camera(650, -0.08), Pose::look_at(7. * direction + sample_normal_vector(0.1),
                                                        12. * direction + sample_normal_vector(0.2), {0, 0, -1})});
  }
  const MapResult result = expect_complete_model(make_capture(get_context(), views));
  EXPECT_TRUE(std::ranges::all_of(result.pairs, &MappedPair::is_consistent));
}

TEST_P(MapImages, RecoversATurntableAndARotationInPlace) {
  add_sphere({0, 0, 0}, 1000);
  std::vector<SyntheticView> views;
  for (int i = 0; i < 20; ++i) {
    const Vec3d eye = Rotation::from_vector({0, 0, i * std::numbers::pi / 10}) * Vec3d{6, 0, 2};
    views.push_back({make_capture_camera(1500), Pose::look_at(eye, {0, 0, 0}, {0, 0, -1})});
  }
  views.push_back({views[0].camera, Pose{Rotation::from_vector({0.03, 0.05, 0.5})} * views[0].camera_from_world});
  expect_complete_model(make_capture(get_context(), views));
}

TEST_P(MapImages, SeparatesZoomSettingsOfEqualImageSize) {
  add_sphere({0, 0, 0}, 1000);
  std::vector<SyntheticView> views = make_orbit_views(make_capture_camera(), {0, 0, 0}, 14, 3);
  views[4].camera = make_capture_camera(1100);
  views[9].camera = make_capture_camera(770);
  const SyntheticCapture capture = make_capture(get_context(), views);
  const Model model = expect_complete_model(capture).models[0];
  for (int i = 0; i < std::ssize(views); ++i)
    EXPECT_NEAR(get_image_camera(model, i).parameters[0] / views[i].camera.parameters[0], 1, 0.015);
  EXPECT_THAT(model.cameras, SizeIs(3));
  EXPECT_THAT(map_capture(capture, {.keep_camera_groups = true}).models[0].cameras, SizeIs(1));
}

TEST_P(MapImages, OverridesAWrongFocalLengthInTheMetadata) {
  SyntheticCapture capture = make_orbit_capture(make_capture_camera());
  capture.graph.cameras[0] = {make_capture_camera(1400), IntrinsicsSource::metadata};
  const MapResult result = expect_complete_model(capture);
  EXPECT_NEAR(get_image_camera(result.models[0], 0).parameters[0], 700, 7);
  EXPECT_THAT(result.warnings, ElementsAre(HasSubstr("the focal length in its metadata is 1400 pixels")));
}

TEST_P(MapImages, KeepsGivenFisheyeIntrinsics) {
  const Camera camera{CameraModel::opencv_fisheye, 800, 600, {600, 602, 390, 305, 0.05, -0.01, 0, 0}};
  SyntheticCapture capture = make_orbit_capture(camera);
  capture.graph.cameras[0] = {camera, IntrinsicsSource::given};
  EXPECT_EQ(get_image_camera(expect_complete_model(capture, {.camera_model = CameraModel::opencv}).models[0], 0),
            camera);
}

TEST_P(MapImages, EstimatesTheRequestedModel) {
  const SyntheticCapture capture = make_orbit_capture(make_capture_camera());
  for (const CameraModel model : {CameraModel::pinhole, CameraModel::opencv, CameraModel::opencv_fisheye})
    EXPECT_EQ(get_image_camera(expect_complete_model(capture, {.camera_model = model}).models[0], 0).model, model);
}

TEST_P(MapImages, EstimatesPrincipalPointsOfRotatedImages) {
  // Software has turned some photos of one camera clockwise and the others counterclockwise.
  add_sphere({0, 0, 0}, 1500);
  std::vector<SyntheticView> views =
      make_orbit_views({CameraModel::simple_pinhole, 600, 800, {600, 310, 415}}, {0, 0, 0}, 18, 3);
  for (std::size_t i = 0; i < views.size(); i += 3) views[i].camera.parameters = {600, 290, 385};
  const SyntheticCapture capture = make_capture(get_context(), views);
  const Model model = expect_complete_model(capture).models[0];
  EXPECT_THAT(model.cameras, SizeIs(2));
  for (const int i : {0, 1}) EXPECT_NEAR(get_image_camera(model, i).parameters[2], views[i].camera.parameters[2], 3);
  EXPECT_EQ(get_image_camera(map_capture(capture, {.refine_principal_point = false}).models[0], 1).parameters[2], 400);
}

TEST_P(MapImages, TurnsTheModelUprightByTheOrientationTag) {
  add_sphere({0, 0, 0}, 1000);
  std::vector<SyntheticView> views = make_orbit_views(make_capture_camera(), {0, 0, 0}, 10, 2.5);
  // With the orientation 6, the top of the scene is at the left of the stored image.
  for (SyntheticView& view : views)
    view.camera_from_world = Pose{Rotation::from_vector({0, 0, -std::numbers::pi / 2})} * view.camera_from_world;
  SyntheticCapture capture = make_capture(get_context(), views);
  for (ViewGraphImage& image : capture.graph.images) image.orientation = 6;
  const Vec3d up = expect_complete_model(capture).models[0].images[0].camera_from_world.rotation * Vec3d{0, 0, 1};
  EXPECT_LT(up.x, -0.8);
  EXPECT_LT(norm(up - views[0].camera_from_world.rotation * Vec3d{0, 0, 1}), 0.01);
}

TEST_P(MapImages, SeparatesScenesAndNamesUnregisteredImages) {
  for (const double x : {0, 100, 200}) add_sphere({x, 0, 0}, 800);
  std::vector<SyntheticView> views = make_orbit_views(make_capture_camera(), {0, 0, 0}, 5, 1.2);
  views.append_range(make_orbit_views(make_capture_camera(), {100, 0, 0}, 8, 2));
  views.append_range(make_orbit_views(make_capture_camera(), {200, 0, 0}, 1, 0));
  views.append_range(make_orbit_views(make_capture_camera(), {300, 0, 0}, 1, 0));
  SyntheticCapture capture = make_capture(get_context(), views);
  capture.views.push_back(views[6]);
  capture.features.push_back(ImageFeatures(capture.features[6]));
  capture.graph.images.push_back({"copy.jpg"});
  capture.graph.pairs.push_back(
      {.pair = {6, 15}, .configuration = PairConfiguration::panoramic, .inliers = {{0, 0}}, .is_duplicate = true});

  const MapResult result = map_capture(capture);
  ASSERT_THAT(result.models, SizeIs(2));
  EXPECT_THAT(result.models[0].images, SizeIs(9));
  EXPECT_THAT(result.models[1].images, SizeIs(5));
  for (const Model& model : result.models) {
    EXPECT_LT(compute_max_pose_error(capture, model), max_pose_error_deg);
    expect_consistent_tracks(model);
  }
  EXPECT_THAT(result.unregistered_images,
              ElementsAre(testing::FieldsAre(13, UnregisteredReason::no_overlap, HasSubstr("no verified matches")),
                          testing::FieldsAre(14, UnregisteredReason::too_few_features, HasSubstr("only 0 features"))));
  EXPECT_THAT(result.warnings, ElementsAre(HasSubstr("copy.jpg is a duplicate of 6.jpg")));
}

TEST_P(MapImages, LeavesOutAnImageWhoseMatchesFitNoPose) {
  SyntheticCapture capture = make_orbit_capture(make_capture_camera());
  for (FeatureKeypoint& keypoint : capture.features[5].keypoints)
    keypoint.x = 800 - keypoint.x + 40 * std::sin(keypoint.y / 20);
  const MapResult result = map_capture(capture);
  EXPECT_LT(compute_max_pose_error(capture, result.models[0]), max_pose_error_deg);
  EXPECT_THAT(result.unregistered_images,
              ElementsAre(testing::FieldsAre(5, UnregisteredReason::inconsistent, HasSubstr("no pose agrees"))));
}

TEST_P(MapImages, MapsTwoImages) {
  SyntheticCapture capture = make_orbit_capture(make_capture_camera(), 2, 0.6);
  capture.graph.cameras[0] = {make_capture_camera(), IntrinsicsSource::metadata};
  expect_consistent_tracks(expect_complete_model(capture).models[0]);
}

TEST_P(MapImages, NamesTheCauseOfAnEmptyResult) {
  add_sphere({0, 0, 0}, 1000);
  add_sphere({100, 0, 0}, 1000);
  std::vector<SyntheticView> views = make_orbit_views(make_capture_camera(), {0, 0, 0}, 1, 0);
  expect_empty_result(make_capture(get_context(), views), "0.jpg is the only image");
  SyntheticCapture capture =
      make_capture(get_context(), {views[0], make_orbit_views(make_capture_camera(), {100, 0, 0}, 1, 0)[0]});
  expect_empty_result(capture, "the 2 images do not overlap");
  capture.graph.pairs.push_back({.pair = {0, 1}, .is_duplicate = true});
  expect_empty_result(capture, "all 2 images are duplicates of 0.jpg");
  for (int i = 1; i < 6; ++i) {
    views.push_back(
        {views[0].camera, Pose{Rotation::from_vector({0.03 * (i % 2), 0.1 * i, 0})} * views[0].camera_from_world});
    if (i % 2 == 1) expect_empty_result(make_capture(get_context(), views), "are a panorama");
  }
}

TEST_P(MapImages, RejectsInvalidInput) {
  const SyntheticCapture valid = make_orbit_capture(make_capture_camera(), 3, 1);
  const auto expect_rejected = [&](const std::string& message, auto corrupt) {
    SyntheticCapture capture = valid;
    corrupt(capture);
    EXPECT_THAT([&] { return map_capture(capture); }, ThrowsMessage<InputError>(HasSubstr(message)));
  };
  expect_rejected("features has 2 elements", [](SyntheticCapture& capture) { capture.features.pop_back(); });
  expect_rejected("1.jpg: camera_index is 4",
                  [](SyntheticCapture& capture) { capture.graph.images[1].camera_index = 4; });
  expect_rejected("the match (-1, 0)", [](SyntheticCapture& capture) { capture.graph.pairs[0].inliers[0] = {-1, 0}; });
  expect_rejected("the image pair (1, 3)", [](SyntheticCapture& capture) { capture.graph.pairs[0].pair = {1, 3}; });
  expect_rejected("is not finite", [](SyntheticCapture& capture) { capture.features[0].keypoints[0].x = NAN; });
}

TEST_P(MapImages, TriangulatesGivenPoses) {
  const SyntheticCapture capture = make_orbit_capture(make_capture_camera(700, 0.05), 8, 2);
  Model model;
  model.cameras[7] = capture.views[0].camera;
  for (std::uint32_t i = 7; i > 0; --i)
    model.images.push_back({100 + i, 7, capture.graph.images[i].name, capture.views[i].camera_from_world, {}});
  triangulate_model(get_context(), capture.features, capture.graph, model);
  EXPECT_GT(model.points.size(), 300);
  expect_consistent_tracks(model);
  EXPECT_EQ(norm(model.images[0].camera_from_world.translation - capture.views[7].camera_from_world.translation), 0);
  model.images[0].name = "absent.jpg";
  EXPECT_THAT([&] { triangulate_model(get_context(), capture.features, capture.graph, model); },
              ThrowsMessage<InputError>(HasSubstr("absent.jpg")));
}

}  // namespace
}  // namespace rayknit
