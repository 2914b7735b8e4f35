#include "rayknit/stereo/fuse.h"

#include <bit>
#include <limits>

#include "support/files.h"
#include "support/scenes.h"

namespace rayknit {
namespace {

/// Fuses the ground truth maps, so that every error is caused by fusion.
class Fusion : public DeviceTest {
 protected:
  [[nodiscard]] Cloud fuse_maps() const {
    return fuse(DepthMaps::from(get_context(), views, scene.photos, [&](int view_index) { return maps[view_index]; }));
  }

  /// Returns the fraction of the cloud's observations in which the view's true depth, normal and color match the point.
  [[nodiscard]] double compute_correct_fraction(const Cloud& cloud) const {
    double observation_count = 0;
    double correct_count = 0;
    for (const CloudPart& part : cloud.parts) {
      for (const CloudPoint& point : part.points) {
        for (std::uint32_t bits = point.seen_by; bits != 0; bits &= bits - 1, ++observation_count) {
          correct_count += is_point_correct(part.views.at(std::countr_zero(bits)), part.origin, point) ? 1 : 0;
        }
      }
    }
    return correct_count / observation_count;
  }

  SyntheticScene scene = render_small_scene();
  std::vector<StereoView> views = select_views(get_host_threads(), scene.model);
  std::vector<DepthMap> maps = scene.truth;

 private:
  [[nodiscard]] bool is_point_correct(std::size_t view_index, Vec3d origin, const CloudPoint& point) const {
    const Pose& pose = views[view_index].camera_from_world;
    const Pinhole& camera = views[view_index].camera;
    const Vec3d position = pose * (origin + cast<double>(point.position));
    const int x = clamp(static_cast<int>(camera.project(position).x), 0, camera.width - 1);
    const int y = clamp(static_cast<int>(camera.project(position).y), 0, camera.height - 1);
    const DepthMap& truth = scene.truth[view_index];
    const Vec3d normal{truth.normal.at(x, y, 0), truth.normal.at(x, y, 1), truth.normal.at(x, y, 2)};
    const Vec3d surface = static_cast<double>(truth.depth.at(x, y)) * camera.ray({x + 0.5, y + 0.5});
    const int red_difference =
        static_cast<int>(point.colour & 255) - static_cast<int>(scene.photos[view_index].at(x, y) & 255);
    // A pixel is about 3 cm wide, and exposures differ by up to 16%.
    return abs(dot(normal, position - surface)) < 0.003 &&
           dot(normal, pose.rotation * cast<double>(point.normal)) > 0.95 && std::abs(red_difference) < 50;
  }
};
RUN_ON(Fusion, get_all_devices());

TEST_P(Fusion, OutputsEachSurfaceOnce) {
  const Cloud cloud = fuse_maps();
  EXPECT_GT(compute_correct_fraction(cloud), 0.98);
  // The five views observe nearly the same surfaces.
  EXPECT_NEAR(static_cast<double>(cloud.size()) / static_cast<double>(scene.photos[0].pixels()), 1.25, 0.35);
}

TEST_P(Fusion, ExcludesDepthsThatNoOtherViewConfirms) {
  for (float& depth : maps[2].depth.values) depth *= 0.5f;
  const Cloud cloud = fuse_maps();
  EXPECT_LT(cloud.parts[2].points.size(), 100);
  EXPECT_GT(compute_correct_fraction(cloud), 0.98);
}

TEST_P(Fusion, IgnoresInvalidDepthsAndNormals) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const std::array invalid_values = {std::numeric_limits<float>::quiet_NaN(), infinity, -infinity, -1.f, 0.f};
  for (DepthMap& map : maps) {
    for (std::size_t i = 0; i < map.depth.pixels(); i += 7)
      map.depth.values[i] = invalid_values.at(i % invalid_values.size());
    for (std::size_t i = 0; i < map.normal.values.size(); i += 11) map.normal.values[i] = invalid_values.at(i % 3);
  }
  const Cloud cloud = fuse_maps();
  for (const CloudPart& part : cloud.parts) {
    for (const CloudPoint& point : part.points) ASSERT_LT(norm(point.position) + norm(point.normal), 100);
  }
  EXPECT_GT(compute_correct_fraction(cloud), 0.98);
}

TEST_P(Fusion, AMapOfTheWrongSizeIsRejectedWithBothSizes) {
  maps[1].normal = Image<float>(7, 5, 3);
  EXPECT_THAT([&] { return fuse_maps(); }, throws_input_error("normal map of view 1", "7 x 5 x 3", "251 x 189 x 3"));
}

TEST_P(Fusion, AnEmptyCloudIsAnError) {
  for (DepthMap& map : maps) map = DepthMap::blank(map.depth.width, map.depth.height);
  EXPECT_THAT([&] { return fuse_maps(); }, throws_input_error("cloud", "empty"));
}

}  // namespace
}  // namespace rayknit
