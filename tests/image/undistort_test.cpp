#include "rayknit/image/undistort.h"

#include <cmath>

#include "support/cameras.h"
#include "support/files.h"
#include "support/scenes.h"

namespace rayknit {
namespace {

/// The pattern is smooth, so interpolation reproduces its values between pixels.
double evaluate_pattern(Vec2d pixel) { return 128 + 60 * std::sin(pixel.x / 9) + 60 * std::cos(pixel.y / 11); }

using Undistortion = DeviceTest;
RUN_ON(Undistortion, get_all_devices());

TEST_P(Undistortion, EachPixelHasTheValueOnItsRay) {
  Photo photo(640, 480);
  for (int y = 0; y < photo.height; ++y) {
    for (int x = 0; x < photo.width; ++x)
      photo.at(x, y) = rgba(std::lround(evaluate_pattern({x + 0.5, y + 0.5})), 7, 250);
  }
  for (const Camera& camera : make_sample_cameras()) {
    const Pinhole full_size = compute_undistorted_pinhole(camera);
    for (const Pinhole& target : {full_size, full_size.resized(full_size.width * 2 / 5, full_size.height * 2 / 5)}) {
      const Photo result = Undistorter(get_context(), camera, target)(photo);
      double max_error = 0;
      for (int y = 1; y < target.height - 1; y += 5) {
        for (int x = 1; x < target.width - 1; ++x) {
          const double expected = evaluate_pattern(camera.project(target.ray({x + 0.5, y + 0.5})).value());
          max_error = max(max_error, abs((result.at(x, y) & 255) - expected));
          ASSERT_EQ(result.at(x, y) >> 8, rgba(0, 7, 250) >> 8);
        }
      }
      // The bound allows two roundings and slight blur. A position error of half a pixel would give 3 gray levels.
      EXPECT_LT(max_error, 1.7) << get_camera_model_name(camera.model) << " to " << target.width;
    }
  }
}

TEST_P(Undistortion, DownsamplingAveragesFineDetail) {
  Photo stripes(400, 100);
  for (std::size_t i = 0; i < stripes.pixels(); ++i) stripes.values[i] = rgba(i % 4 == 0 ? 200 : 0, 0, 0);
  const Camera camera = SyntheticOptions::synthetic_camera(400, 100);
  const Photo result = Undistorter(get_context(), camera, camera.paraxial().resized(100, 25))(stripes);
  EXPECT_THAT(result.values, testing::Each(rgba(50, 0, 0)));
}

TEST(UndistortedModel, ThePrincipalPointKeepsItsRelativePosition) {
  for (const auto& [cx, cy] : {std::pair(960., 640.), {930.5, 700.25}}) {
    for (const double k1 : {-0.05, 0.1}) {
      const Camera camera{CameraModel::opencv, 1920, 1280, {1500, 1500, cx, cy, k1, 0.02, 0.002, -0.002}};
      Model model;
      model.cameras[1] = camera;
      model.images.emplace_back().camera_id = 1;
      const Pinhole pinhole = undistort_model(get_host_threads(), model).cameras.at(1).paraxial();
      EXPECT_NEAR(pinhole.cx / pinhole.width, cx / 1920, 1e-12);
      EXPECT_NEAR(pinhole.cy / pinhole.height, cy / 1280, 1e-12);
      EXPECT_GT(pinhole.pixels(), 0.85 * 1920 * 1280);
      for (const double x : {0, pinhole.width / 2, pinhole.width}) {
        for (const double y : {0, pinhole.height / 2, pinhole.height}) {
          const Vec2d pixel = camera.project(pinhole.ray({x, y})).value();
          EXPECT_NEAR(pixel.x, 960, 960.01);
          EXPECT_NEAR(pixel.y, 640, 640.01);
        }
      }
    }
  }
}

TEST(UndistortedModel, KeypointsMatchTheProjectedPoints) {
  const Camera camera{CameraModel::simple_radial, 160, 120, {150, 80, 60, -0.15}};
  const Model model =
      undistort_model(get_host_threads(), render_scene(get_host_threads(), {{camera, camera}}).model, 100);
  const PosedImage& image = model.images[0];
  const Pinhole pinhole = model.cameras.at(image.camera_id).paraxial();
  EXPECT_EQ(pinhole.width, 100);
  ASSERT_FALSE(image.keypoints.empty());
  for (const Keypoint& keypoint : image.keypoints) {
    const Vec2d expected = pinhole.project(image.camera_from_world * model.points[keypoint.point_id - 1].position);
    ASSERT_LT(std::hypot(keypoint.pixel.x - expected.x, keypoint.pixel.y - expected.y), 1e-6);
  }
}

}  // namespace
}  // namespace rayknit
