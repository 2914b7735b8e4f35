#pragma once

// The terms of the cost, as templates over the number type.

#include "rayknit/bundle/loss.h"
#include "rayknit/geometry/projection.h"

namespace rayknit::sparse {

/// Returns the projection of `point`, which is in camera coordinates, minus `measured`. BundleCamera describes
/// `distorts_measurements`.
template <class Real>
HOST_DEVICE ProjectionResult<Real> compute_reprojection_error(CameraModel model, bool distorts_measurements,
                                                              const Real* parameters, Vec3<Real> point,
                                                              Vec2<Real> measured) {
  if (distorts_measurements) {
    const ProjectionResult<Real> ideal = project(CameraModel::simple_pinhole, parameters, point);
    const Vec2<Real> m{measured.x - parameters[1], measured.y - parameters[2]};
    const Real distortion = parameters[3] * squared_norm(m) / square(parameters[0]);
    return {{ideal.position.x - measured.x - distortion * m.x, ideal.position.y - measured.y - distortion * m.y},
            ideal.valid};
  }
  const ProjectionResult<Real> pixel = project(model, parameters, point);
  Real error_x = pixel.position.x - measured.x;
  if (model == CameraModel::equirectangular) {
    // The x coordinate wraps around the image width.
    const Real width = parameters[0];
    error_x = select(Real(2) * error_x >= width, error_x - width,
                     select(Real(-2) * error_x > width, error_x + width, error_x));
  }
  return {{error_x, pixel.position.y - measured.y}, pixel.valid};
}

/// Above this error in pixels, the squared derivatives would overflow float.
inline constexpr double max_representable_error_px = 1e9;

/// A position prior with the inverse of its covariance. A zero `information` matrix means no prior.
struct PriorTerm {
  Vec3d position;
  Mat3d information;

  /// GNSS positions have outliers, so the loss is Cauchy's, scaled to the Mahalanobis distance that contains 95% of
  /// inliers.
  [[nodiscard]] HOST_DEVICE LossValue<double> evaluate_at(Vec3d center) const {
    constexpr double scale_sigmas = 2.796;
    return evaluate_loss(Loss::cauchy, scale_sigmas, dot(center - position, information * (center - position)));
  }

  /// Returns the weighted Hessian at `center` times `translation`. For translation = center - position, this is the
  /// gradient.
  [[nodiscard]] HOST_DEVICE Vec3d multiply_hessian(Vec3d center, Vec3d translation) const {
    return evaluate_at(center).weight * (information * translation);
  }
};

}  // namespace rayknit::sparse
