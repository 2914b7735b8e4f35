#include "rayknit/geometry/geodesy.h"
#include "rayknit/geometry/similarity.h"
#include "support/properties.h"

namespace rayknit {
namespace {

RC_GTEST_PROP(Similarity, IsRecoveredFromPoints, ()) {
  const Pose pose = generate_pose();
  const Similarity truth{generate_vector(5), pose.translation, pose.rotation, generate_number(0.1, 10)};
  std::vector<PointMatch> matches;
  for (const Vec3d corner : {Vec3d{4, 0, 0}, Vec3d{0, 4, 0}, Vec3d{0, 0, 4}}) {
    const Vec3d point = corner + generate_vector(1);
    matches.push_back({point, truth * point, generate_number(0.5, 2)});
  }
  const Vec3d other = generate_vector(5);
  RC_ASSERT(norm(fit_similarity(matches) * other - truth * other) < 1e-8);
  RC_ASSERT(norm(Rotation::from_vector(pose.rotation.vector()) * other - pose.rotation * other) < 1e-12);
}

TEST(Similarity, CollinearPointsGiveNoRoll) {
  const std::array<PointMatch, 2> matches = {{{{0, 0, 0}, {5, 0, 0}}, {{1, 2, 2}, {7, 4, 4}}}};
  EXPECT_LT(norm(fit_similarity(matches).rotation.vector()), 1e-3);
  EXPECT_NEAR(fit_similarity(matches).scale, 2, 1e-9);
}

TEST(Geodesy, MatchesTheWgs84RadiiAndDegreeLengths) {
  // WGS 84: 6378137 m at the equator and 6356752.314 m at the poles. At 45 degrees, a degree of latitude is 111132 m
  // and one of longitude 78847 m.
  EXPECT_LT(norm(convert_to_enu({0, 0, 0}, {90, 0, 10}) - Vec3d{0, 6356762.314, -6378137}), 1e-3);
  EXPECT_LT(norm(convert_to_enu({45, -70, 0}, {45.001, -69.999, 5}) - Vec3d{78.847, 111.132, 5}), 5e-3);
}

}  // namespace
}  // namespace rayknit
