#pragma once

// The Lie group Sim3 and its adjoints, over any number type (Teed and Deng 2021, "Tangent Space Backpropagation for 3D
// Transformation Groups"). SO3, RxSO3 and SE3 are its subgroups with zero translation, unit scale or both, so their
// formulas are these, restricted to their own components.

#include "rayknit/geometry/pose.h"

namespace rayknit::lie {

/// The map from p to scale * (rotation * p) + translation.
template <class T>
struct Element {
  Vec3<T> translation;
  Quaternion<T> rotation;
  T scale;
};

/// A vector (tau, phi, sigma) of the Lie algebra, or a gradient with respect to one.
template <class T>
struct Tangent {
  Vec3<T> linear;
  Vec3<T> angular;
  T log_scale;

  HOST_DEVICE friend Tangent operator-(const Tangent& a) { return {-a.linear, -a.angular, -a.log_scale}; }
};

/// A squared norm below this is treated as zero. Its square root and its reciprocal are normal floats.
inline constexpr double min_squared_norm = 1e-30;

/// Keeps the sign. A zero quaternion stays zero, and acts as the identity.
template <class T>
HOST_DEVICE Quaternion<T> normalize_rotation(const Quaternion<T>& q) {
  const T factor = T(1) / sqrt(max(q.w * q.w + dot(q.axis, q.axis), T(min_squared_norm)));
  return {factor * q.w, factor * q.axis};
}

/// Returns the first three coordinates of X (point, weight).
template <class T>
HOST_DEVICE Vec3<T> transform_point(const Element<T>& x, Vec3<T> point, T weight) {
  return x.scale * (x.rotation * point) + weight * x.translation;
}

/// Returns (s R)^T gradient.
template <class T>
HOST_DEVICE Vec3<T> apply_transposed_linear_part(const Element<T>& x, Vec3<T> gradient) {
  return x.scale * (x.rotation.inverse() * gradient);
}

/// Converts the gradient for the first three coordinates of y = X p to that for epsilon in exp(epsilon) X.
template <class T>
HOST_DEVICE Tangent<T> compute_action_gradient(Vec3<T> y, T weight, Vec3<T> gradient) {
  return {weight * gradient, cross(y, gradient), dot(y, gradient)};
}

template <class T>
HOST_DEVICE Element<T> compose(const Element<T>& x, const Element<T>& y) {
  return {transform_point(x, y.translation, T(1)), normalize_rotation(x.rotation * y.rotation), x.scale * y.scale};
}

template <class T>
HOST_DEVICE Element<T> invert(const Element<T>& x) {
  const T scale = T(1) / x.scale;
  return {-scale * (x.rotation.inverse() * x.translation), x.rotation.inverse(), scale};
}

/// Returns Ad(X) a, where Ad has the block rows [s R, [t]x R, -t], [0, R, 0] and [0, 0, 1].
template <class T>
HOST_DEVICE Tangent<T> apply_adjoint(const Element<T>& x, const Tangent<T>& a) {
  const Vec3<T> angular = x.rotation * a.angular;
  return {transform_point(x, a.linear, -a.log_scale) + cross(x.translation, angular), angular, a.log_scale};
}

/// Returns Ad(X)^T g.
template <class T>
HOST_DEVICE Tangent<T> apply_transposed_adjoint(const Element<T>& x, const Tangent<T>& g) {
  return {apply_transposed_linear_part(x, g.linear),
          x.rotation.inverse() * (g.angular + cross(g.linear, x.translation)),
          g.log_scale - dot(g.linear, x.translation)};
}

/// Returns ad(a)^T g, where ad(a) b is the Lie bracket [a, b].
template <class T>
HOST_DEVICE Tangent<T> apply_transposed_bracket(const Tangent<T>& a, const Tangent<T>& g) {
  return {cross(g.linear, a.angular) + a.log_scale * g.linear, cross(g.linear, a.linear) + cross(g.angular, a.angular),
          -dot(g.linear, a.linear)};
}

}  // namespace rayknit::lie
