#include "rayknit/geometry/camera.h"

#include <cmath>
#include <numbers>

#include "support/cameras.h"
#include "support/properties.h"

namespace rayknit {
namespace {

double compute_pixel_distance(Vec2d a, Vec2d b) { return std::hypot(a.x - b.x, a.y - b.y); }

TEST(Camera, ModelsAreFoundByName) {
  for (const Camera& camera : make_sample_cameras())
    EXPECT_EQ(find_camera_model(get_camera_model_name(camera.model)), camera.model);
  EXPECT_EQ(find_camera_model("BROWN"), std::nullopt);
}

RC_GTEST_PROP(Camera, RayInvertsProjection, ()) {
  const Vec3d point{generate_number(-0.6, 0.6), generate_number(-0.45, 0.45), 1};
  for (const Camera& camera : make_sample_cameras()) {
    const Vec2d pixel = camera.project(generate_number(0.1, 50) * point).value();
    // The iteration stops at 1e-8 pixels.
    RC_ASSERT(norm(camera.ray(pixel).value() - point) < 1e-9);
  }
}

TEST(Camera, ParaxialCameraMatchesNearTheAxis) {
  for (const Camera& camera : make_sample_cameras()) {
    // The FOV model magnifies the image centre by tan(w / 2) / (w / 2).
    if (camera.model == CameraModel::fov) continue;
    // A Pinhole has no skew.
    if (camera.model == CameraModel::skewed_pinhole) continue;
    const Vec3d point{1e-4, -2e-4, 1};
    EXPECT_LT(compute_pixel_distance(camera.project(point).value(), camera.paraxial().project(point)), 1e-5)
        << get_camera_model_name(camera.model);
  }
}

TEST(Camera, WideModelsMatchTheirDefinitions) {
  const Vec3d at_45_degrees{2, 0, 2};
  const auto project_x = [&](CameraModel model, std::vector<double> parameters) {
    return Camera{model, 100, 100, std::move(parameters)}.project(at_45_degrees).value().x;
  };
  EXPECT_NEAR(project_x(CameraModel::simple_fisheye, {1, 0, 0}), std::numbers::pi / 4, 1e-15);
  EXPECT_NEAR(project_x(CameraModel::fisheye, {2, 1, 0, 0}), std::numbers::pi / 2, 1e-15);
  EXPECT_NEAR(project_x(CameraModel::equirectangular, {800, 400}), 500, 1e-12);
  EXPECT_NEAR(project_x(CameraModel::eucm, {1, 1, 0, 0, 0.5, 3}), 1 / 1.5, 1e-15);
  // The division model undistorts x to x / (1 + k x^2).
  for (const double x : {project_x(CameraModel::simple_division, {1, 0, 0, -0.2}),
                         project_x(CameraModel::division, {1, 2, 0, 0, -0.2})}) {
    EXPECT_NEAR(x / (1 - 0.2 * x * x), 1, 1e-15);
  }
}

TEST(Camera, SkewIsInPixelsAndScalesWithTheWidth) {
  const Camera camera{CameraModel::skewed_pinhole, 640, 480, {500, 400, 320, 240, 10}};
  EXPECT_LT(compute_pixel_distance(camera.project({0.2, 0.5, 1}).value(), {425, 440}), 1e-12);
  EXPECT_LT(compute_pixel_distance(camera.resized(320, 120).project({0.2, 0.5, 1}).value(), {212.5, 110}), 1e-12);
}

TEST(Camera, OnlyPanoramasProjectPointsBehindTheCamera) {
  EXPECT_FALSE(make_sample_camera(CameraModel::opencv).project({0, 0, -1}));
  EXPECT_TRUE(make_sample_camera(CameraModel::equirectangular).project({0, 0, -1}));
}

TEST(Camera, UndistortedViewIsCoveredAndKeepsMostOfTheImage) {
  for (const Camera& camera : make_sample_cameras()) {
    SCOPED_TRACE(get_camera_model_name(camera.model));
    const Pinhole pinhole = compute_undistorted_pinhole(camera);
    EXPECT_GT(pinhole.pixels(), 0.5 * camera.width * camera.height);
    for (const double x : {0., 0.5, 1.}) {
      for (const double y : {0., 0.5, 1.}) {
        const Vec2d pixel = camera.project(pinhole.ray({x * pinhole.width, y * pinhole.height})).value();
        EXPECT_NEAR(pixel.x, 320, 320.01);
        EXPECT_NEAR(pixel.y, 240, 240.01);
      }
    }
  }
}

}  // namespace
}  // namespace rayknit
