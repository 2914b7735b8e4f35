#include "rayknit/stereo/plane.h"

#include "support/properties.h"

namespace rayknit::mvs {
namespace {

/// Two cameras of unit focal length, for which disparity is inverse depth.
struct TwoViews {
  Pose source_from_reference = generate_pose(0.2, 0.3);
  Reprojection<double> reprojection{source_from_reference.rotation.matrix(), source_from_reference.translation};
  double x = generate_number(-0.5, 0.5);
  double y = generate_number(-0.5, 0.5);
  Plane<double> plane{generate_number(0.2, 0.5), generate_number(-0.1, 0.1), generate_number(-0.1, 0.1)};

  /// Returns (x, y, q) in the source camera of the plane's point at the offset (dx, dy) from the pixel.
  [[nodiscard]] Vec3d project_plane_point(double dx, double dy) const {
    const Vec3d point = source_from_reference * (1 / shift_plane(plane, dx, dy).q * Vec3d{x + dx, y + dy, 1});
    return (1 / point.z) * Vec3d{point.x, point.y, 1};
  }
};

RC_GTEST_PROP(Plane, ReprojectionAndWarpMatchTheGeometry, ()) {
  const TwoViews views;
  const ProjectedPoint<double> projected = reproject(views.reprojection, views.x, views.y, views.plane.q);
  RC_ASSERT(norm(Vec3d{projected.x, projected.y, projected.disparity} - views.project_plane_point(0, 0)) < 1e-14);

  // The error of central differences is about h^2, plus the rounding error divided by h.
  constexpr double h = 1e-5;
  const Vec3d derivative_x = 0.5 / h * (views.project_plane_point(h, 0) - views.project_plane_point(-h, 0));
  const Vec3d derivative_y = 0.5 / h * (views.project_plane_point(0, h) - views.project_plane_point(0, -h));
  const AffineWarp<double> warp = compute_affine_warp(projected, views.plane);
  RC_ASSERT(abs(warp.x.x - derivative_x.x) + abs(warp.x.y - derivative_x.y) + abs(warp.y.x - derivative_y.x) +
                abs(warp.y.y - derivative_y.y) <
            1e-8);
}

RC_GTEST_PROP(Plane, TransformIsExactFromAnyDisparity, ()) {
  const TwoViews views;
  const Vec3d a = views.project_plane_point(0, 0);
  const Vec3d normal = cross(views.project_plane_point(0.1, 0) - a, views.project_plane_point(0, 0.1) - a);
  const double initial_q = views.plane.q * generate_number(0.8, 1.2);
  const ProjectedPoint<double> projected = reproject(views.reprojection, views.x, views.y, initial_q);
  const Plane<double> source_plane =
      shift_plane(Plane<double>{a.z, -normal.x / normal.z, -normal.y / normal.z}, projected.x - a.x, projected.y - a.y);
  RC_ASSERT(compute_plane_distance(transform_plane(projected, initial_q, source_plane), views.plane) < 1e-12);
}

RC_GTEST_PROP(Plane, NormalIsPerpendicularAndFacesTheCamera, ()) {
  const PinholeIntrinsics intrinsics{512, 256, 300, 200};
  const double x = generate_number(0, 600);
  const double y = generate_number(0, 400);
  const Plane<double> plane{generate_number(20, 50), generate_number(-0.2, 0.2), generate_number(-0.2, 0.2)};
  const auto compute_point = [&](double dx, double dy) {
    return 1 / shift_plane(plane, dx, dy).q * compute_ray(intrinsics, x + dx, y + dy);
  };
  const Vec3d normal = convert_plane_to_normal(intrinsics, x, y, plane);
  RC_ASSERT(abs(dot(normal, compute_point(9, 0) - compute_point(0, 0))) +
                abs(dot(normal, compute_point(0, 9) - compute_point(0, 0))) <
            1e-14);
  RC_ASSERT(dot(normal, compute_point(0, 0)) < 0);
  RC_ASSERT(compute_plane_distance(convert_normal_to_plane(intrinsics, x, y, plane.q, normal), plane) < 1e-12);
}

RC_GTEST_PROP(Plane, FitRecoversAPlaneUnderAnyWeights, ()) {
  const Plane<double> plane{generate_number(-1, 1), generate_number(-1, 1), generate_number(-1, 1)};
  PlaneFit<double> fit;
  for (const float dy : {-1.f, 0.f, 2.f}) {
    for (const double dx : {-2., 0., 1.}) {
      const double w = generate_number(0.1, 1);
      const double r = shift_plane(plane, dx, 1. * dy).q;
      fit.add_row(dy, w, w * dx, w * dx * dx, w * r, w * r * dx);
    }
  }
  RC_ASSERT(compute_plane_distance(fit.solve_plane(0), plane) < 1e-12);
}

}  // namespace
}  // namespace rayknit::mvs
