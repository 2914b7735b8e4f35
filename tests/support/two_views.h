#pragma once

// Generated correspondences between two cameras with a known relative pose.

#include <cmath>
#include <cstdint>
#include <vector>

#include "rayknit/core/noise.h"
#include "rayknit/geometry/pose.h"

namespace rayknit {

struct TwoViewSceneOptions {
  int seed = 0;
  int point_count = 201;
  /// The tangent of half the field of view.
  double extent = 0.5;
  /// The points are at depths around 5.
  double baseline = 1;
  /// The fraction of the points that lie on one plane.
  double planar_fraction = 0;
  double outlier_fraction = 0;
  /// The bound of the uniform noise of each coordinate of a bearing.
  double noise = 0;
};

struct TwoViewScene {
  Pose second_from_first;
  /// In the first camera's frame.
  std::vector<Vec3d> points;
  std::vector<Vec3d> first, second;
  std::vector<bool> is_inlier, is_on_plane;

  explicit TwoViewScene(const TwoViewSceneOptions& options) {
    std::int64_t counter = 0;
    const auto draw = [&] { return sample_white_noise(options.seed, counter++); };
    const auto draw_vector = [&] { return Vec3d{draw(), draw(), draw()}; };
    const Vec3d direction = draw_vector();
    const Vec3d centre = options.baseline * normalized(Vec3d{direction.x, direction.y, 0.3 * direction.z});
    second_from_first = Pose::look_at(centre, Vec3d{0, 0, 5} + options.extent * draw_vector(), {0.5 * draw(), 1, 0});
    const Vec3d plane{0.05 * draw(), 0.05 * draw(), 0.2};
    for (int i = 0; i < options.point_count; ++i) {
      const Vec3d ray{options.extent * draw(), options.extent * draw(), 1};
      is_on_plane.push_back(std::abs(draw()) < options.planar_fraction);
      is_inlier.push_back(std::abs(draw()) >= options.outlier_fraction);
      points.push_back((is_on_plane.back() ? 1 / dot(plane, ray) : 5 + 4 * options.extent * draw()) * ray);
      const Vec3d observed = is_inlier.back() ? second_from_first * points.back()
                                              : Vec3d{options.extent * draw(), options.extent * draw(), 1};
      first.push_back(normalized(normalized(ray) + options.noise * draw_vector()));
      second.push_back(normalized(normalized(observed) + options.noise * draw_vector()));
    }
  }
};

}  // namespace rayknit
