#pragma once

// The exponential, the logarithm and the left Jacobian of the groups of lie_group.h.
//
// The closed forms cancel near zero in both the angle and the log-scale. So every function is a Taylor series at a
// halved argument, followed by doubling formulas, which is accurate to a few roundings in any precision and in any
// lane. Below, K = [phi]x, x = |phi|^2 and Z = sigma I + K.

#include "rayknit/geometry/dual.h"
#include "rayknit/geometry/lie_group.h"

namespace rayknit::lie {

/// Selects the components that are computed. `Precision` is the scalar type, which sets the length of the series.
template <class Precision>
struct Subgroup {
  bool has_translation;
  bool has_scale;
};

/// The matrix c0 I + c1 K + c2 K^2. Since K^3 = -x K, such matrices form a commutative algebra.
template <class T>
struct AxialMatrix {
  T c0, c1, c2;

  [[nodiscard]] HOST_DEVICE Vec3<T> apply(Vec3<T> phi, Vec3<T> v) const {
    return c0 * v + cross(phi, c1 * v + c2 * cross(phi, v));
  }
  [[nodiscard]] HOST_DEVICE Vec3<T> apply_transposed(Vec3<T> phi, Vec3<T> v) const { return apply(-phi, v); }

  /// The eigenvalues are c0 along the axis, and real +- i sqrt(x) c1 across it.
  [[nodiscard]] HOST_DEVICE AxialMatrix invert(T x) const {
    const T real = c0 - x * c2;
    const T across = T(1) / (real * real + x * c1 * c1);
    const T along = T(1) / c0;
    return {along, -c1 * across, (c1 * c1 - real * c2) * across * along};
  }

  /// Returns Z times this matrix.
  [[nodiscard]] HOST_DEVICE AxialMatrix multiply_by_generator(const T& x, const T& sigma) const {
    return {sigma * c0, c0 + sigma * c1 - x * c2, c1 + sigma * c2};
  }

  [[nodiscard]] HOST_DEVICE AxialMatrix multiply(const T& x, const AxialMatrix& other) const {
    const T real = c0 - x * c2;
    return {c0 * other.c0, real * other.c1 + c1 * (other.c0 - x * other.c2),
            real * other.c2 + c2 * other.c0 + c1 * other.c1};
  }
};

struct InverseFactorials {
  static constexpr int count = 24;
  double values[count] = {};

  HOST_DEVICE constexpr InverseFactorials() {
    double factorial = 1;
    for (int i = 0; i < count; factorial *= ++i) values[i] = 1 / factorial;
  }
};

/// Returns the sum of z^i / (first + stride i)! over `term_count` values of i.
template <int first, int stride, int term_count, class T>
HOST_DEVICE T sum_series(T z) {
  constexpr InverseFactorials coefficients;
  T sum(coefficients.values[first + stride * (term_count - 1)]);
  UNROLL
  for (int i = term_count - 2; i >= 0; --i) sum = sum * z + T(coefficients.values[first + stride * i]);
  return sum;
}

/// The number of terms after which the exponential series of a norm up to one is exact to rounding.
template <class Precision>
inline constexpr int exponential_term_count = sizeof(Precision) == sizeof(float) ? 11 : 19;

/// Returns the largest power of two, at most one, that scales `squared_norm`'s vector to a norm of at most `max_norm`.
/// For an infinite norm, the loop ends when the square of the factor underflows.
template <class T>
HOST_DEVICE T compute_reduction_factor(T squared_norm, double max_norm) {
  for (T factor(1);;) {
    const auto is_too_large = factor * factor * squared_norm > T(max_norm * max_norm);
    if (!any(is_too_large)) return factor;
    factor = select(is_too_large, T(0.5) * factor, factor);
  }
}

template <class Precision, class T>
HOST_DEVICE T compute_scale(T sigma) {
  T factor = compute_reduction_factor(sigma * sigma, 1);
  T scale = sum_series<0, 1, exponential_term_count<Precision>>(factor * sigma);
  for (; any(factor < T(1)); factor = factor + factor) scale = select(factor < T(1), scale * scale, scale);
  return scale;
}

/// For the angle a = sqrt(x): cos(a / 2) and sin(a / 2) / a.
template <class T>
struct HalfAngle {
  T cosine, sine_over_angle;

  /// Returns the left Jacobian of SO3. Its c2 cancels at a small angle, but c2 K^2 is still exact to rounding.
  [[nodiscard]] HOST_DEVICE AxialMatrix<T> compute_jacobian(T x) const {
    const T twice_sine = sine_over_angle + sine_over_angle;
    return {T(1), twice_sine * sine_over_angle, (T(1) - twice_sine * cosine) / max(x, T(min_squared_norm))};
  }
};

/// The series cover angles up to 4, so that those of logarithms need no doubling.
template <class Precision, class T>
HOST_DEVICE HalfAngle<T> compute_half_angle(T x) {
  constexpr int term_count = sizeof(Precision) == sizeof(float) ? 8 : 12;
  T factor = compute_reduction_factor(x, 4);
  const T z = T(-0.25) * factor * factor * x;
  T cosine = sum_series<0, 2, term_count>(z);
  T sine = T(0.5) * factor * sum_series<1, 2, term_count>(z);
  for (; any(factor < T(1)); factor = factor + factor) {
    const T inverse_norm = T(1) / (cosine * cosine + x * sine * sine);
    const T next_cosine = (cosine * cosine - x * sine * sine) * inverse_norm;
    sine = select(factor < T(1), T(2) * cosine * sine * inverse_norm, sine);
    cosine = select(factor < T(1), next_cosine, cosine);
  }
  return {cosine, sine};
}

/// The matrix W = (exp(Z) - I) / Z, which maps tau to the translation, and the derivatives of its coefficients.
template <class T>
struct TranslationMap {
  AxialMatrix<T> value, by_x, by_sigma;
};

/// The doubling formula is W(2 Z) = W(Z) + W(Z) Z W(Z) / 2. The compiler removes the derivatives if they are unused.
template <class Precision, class T>
HOST_DEVICE TranslationMap<T> compute_translation_map(T x_value, T sigma_value) {
  using Number = Dual<T, 2, true>;
  constexpr InverseFactorials coefficients;
  const Number x(x_value, 0);
  const Number sigma(sigma_value, 1);
  T factor = compute_reduction_factor(x_value + sigma_value * sigma_value, 1);
  const Number first_power(factor, -1);
  const Number second_power(factor * factor, -1);
  const Number reduced_x = second_power * x;
  const Number reduced_sigma = first_power * sigma;
  AxialMatrix<Number> w{Number(coefficients.values[exponential_term_count<Precision>]), Number(0), Number(0)};
  UNROLL
  for (int i = exponential_term_count<Precision> - 1; i > 0; --i) {
    w = w.multiply_by_generator(reduced_x, reduced_sigma);
    w.c0 = w.c0 + Number(coefficients.values[i]);
  }
  w = {w.c0, first_power * w.c1, second_power * w.c2};
  for (; any(factor < T(1)); factor = factor + factor) {
    const Number step(select(factor < T(1), T(0.5) * factor, T(0)), -1);
    const AxialMatrix<Number> product = w.multiply_by_generator(x, sigma);
    const AxialMatrix<Number> change = w.multiply(x, {step * product.c0, step * product.c1, step * product.c2});
    w = {w.c0 + change.c0, w.c1 + change.c1, w.c2 + change.c2};
  }
  return {{w.c0.value, w.c1.value, w.c2.value},
          {w.c0.derivatives[0], w.c1.derivatives[0], w.c2.derivatives[0]},
          {w.c0.derivatives[1], w.c1.derivatives[1], w.c2.derivatives[1]}};
}

template <class Precision, class T>
HOST_DEVICE Element<T> compute_exponential(Subgroup<Precision> group, const Tangent<T>& a) {
  const T x = dot(a.angular, a.angular);
  const HalfAngle<T> half = compute_half_angle<Precision>(x);
  Element<T> result{a.linear, {half.cosine, half.sine_over_angle * a.angular}, T(1)};
  if (group.has_scale) result.scale = compute_scale<Precision>(a.log_scale);
  if (group.has_translation)
    result.translation = compute_translation_map<Precision>(x, a.log_scale).value.apply(a.angular, a.linear);
  return result;
}

/// Returns the logarithm of X's rotation and scale, with zero for tau. The angle is at most pi, for q and for -q.
template <class Precision, class T>
HOST_DEVICE Tangent<T> compute_linear_part_logarithm(Subgroup<Precision> group, const Element<T>& element) {
  using std::atan2;
  using std::log1p;
  const Quaternion<T>& q = element.rotation;
  const T sine = sqrt(max(dot(q.axis, q.axis), T(min_squared_norm)));
  const T factor = select(q.w > T(0), T(2), T(-2)) * atan2(sine, abs(q.w)) / sine;
  Tangent<T> result{{T(0), T(0), T(0)}, factor * q.axis, T(0)};
  if (group.has_scale) {
    // |ln s| = 2 ln max(r, 1 / r) for r = sqrt(s), in a form that is accurate near s = 1 and NaN for a negative s.
    const T root = sqrt(element.scale);
    const T excess = abs(element.scale - T(1)) / ((root + T(1)) * min(root, T(1)));
    result.log_scale = select(element.scale < T(1), T(-2), T(2)) * log1p(excess);
  }
  return result;
}

template <class Precision, class T>
HOST_DEVICE Tangent<T> compute_logarithm(Subgroup<Precision> group, const Element<T>& element) {
  Tangent<T> a = compute_linear_part_logarithm(group, element);
  if (group.has_translation) {
    const T x = dot(a.angular, a.angular);
    a.linear = compute_translation_map<Precision>(x, a.log_scale).value.invert(x).apply(a.angular, element.translation);
  }
  return a;
}

/// The left Jacobian J at a tangent a, defined by exp(a + da) = exp(J da) exp(a).
///
/// With t = W tau and epsilon = J da: epsilon_phi = J_SO3 dphi, epsilon_sigma = dsigma, and
/// epsilon_tau = dt - epsilon_phi x t - dsigma t. J is block triangular, which gives its inverse.
template <class T>
class LeftJacobian {
 public:
  template <class Precision>
  HOST_DEVICE static LeftJacobian compute_at_tangent(Subgroup<Precision> group, const Tangent<T>& a) {
    LeftJacobian jacobian(group, a);
    jacobian.tau_ = a.linear;
    if (group.has_translation) jacobian.translation_ = jacobian.map_.value.apply(a.angular, a.linear);
    return jacobian;
  }

  template <class Precision>
  HOST_DEVICE static LeftJacobian compute_at_logarithm(Subgroup<Precision> group, const Element<T>& element) {
    // J depends on sigma only through the translation.
    group.has_scale = group.has_scale && group.has_translation;
    LeftJacobian jacobian(group, compute_linear_part_logarithm(group, element));
    if (!group.has_translation) return jacobian;
    jacobian.tau_ = jacobian.map_.value.invert(jacobian.x_).apply(jacobian.phi_, element.translation);
    jacobian.translation_ = element.translation;
    return jacobian;
  }

  /// Returns J^T g.
  [[nodiscard]] HOST_DEVICE Tangent<T> apply_transposed(const Tangent<T>& g) const {
    if (!has_translation_) return {g.linear, rotation_jacobian_.apply_transposed(phi_, g.angular), g.log_scale};
    return {map_.value.apply_transposed(phi_, g.linear),
            rotation_jacobian_.apply_transposed(phi_, g.angular - cross(translation_, g.linear)) +
                compute_gradient_by_phi(g.linear),
            g.log_scale + dot(g.linear, compute_sigma_column())};
  }

  /// Returns J^-T g.
  [[nodiscard]] HOST_DEVICE Tangent<T> solve_transposed(const Tangent<T>& g) const {
    const AxialMatrix<T> inverse = rotation_jacobian_.invert(x_);
    if (!has_translation_) return {g.linear, inverse.apply_transposed(phi_, g.angular), g.log_scale};
    const Vec3<T> linear = map_.value.invert(x_).apply_transposed(phi_, g.linear);
    return {linear,
            inverse.apply_transposed(phi_, g.angular - compute_gradient_by_phi(linear)) + cross(translation_, linear),
            g.log_scale - dot(linear, compute_sigma_column())};
  }

  /// Returns J^-1 b.
  [[nodiscard]] HOST_DEVICE Tangent<T> solve(const Tangent<T>& b) const {
    const Vec3<T> angular = rotation_jacobian_.invert(x_).apply(phi_, b.angular);
    if (!has_translation_) return {b.linear, angular, b.log_scale};
    const Vec3<T> remainder = b.linear + cross(b.angular, translation_) - compute_change_by_phi(angular) -
                              b.log_scale * compute_sigma_column();
    return {map_.value.invert(x_).apply(phi_, remainder), angular, b.log_scale};
  }

 private:
  template <class Precision>
  HOST_DEVICE LeftJacobian(Subgroup<Precision> group, const Tangent<T>& a)
      : has_translation_(group.has_translation),
        phi_(a.angular),
        x_(dot(phi_, phi_)),
        rotation_jacobian_(compute_half_angle<Precision>(x_).compute_jacobian(x_)),
        map_{{T(1), T(0), T(0)}, {T(0), T(0), T(0)}, {T(0), T(0), T(0)}} {
    if (group.has_translation) map_ = compute_translation_map<Precision>(x_, a.log_scale);
  }

  /// Returns (dt / dphi) change.
  [[nodiscard]] HOST_DEVICE Vec3<T> compute_change_by_phi(Vec3<T> change) const {
    const Vec3<T> product = cross(change, tau_);
    return T(2) * dot(phi_, change) * map_.by_x.apply(phi_, tau_) + map_.value.c1 * product +
           map_.value.c2 * (cross(change, cross(phi_, tau_)) + cross(phi_, product));
  }

  /// Returns (dt / dphi)^T gradient.
  [[nodiscard]] HOST_DEVICE Vec3<T> compute_gradient_by_phi(Vec3<T> gradient) const {
    return T(2) * dot(gradient, map_.by_x.apply(phi_, tau_)) * phi_ + map_.value.c1 * cross(tau_, gradient) +
           map_.value.c2 * (cross(cross(phi_, tau_), gradient) + cross(tau_, cross(gradient, phi_)));
  }

  /// Returns the derivative of epsilon_tau by sigma.
  [[nodiscard]] HOST_DEVICE Vec3<T> compute_sigma_column() const {
    return map_.by_sigma.apply(phi_, tau_) - translation_;
  }

  bool has_translation_;
  Vec3<T> phi_;
  T x_;
  AxialMatrix<T> rotation_jacobian_;
  TranslationMap<T> map_;
  Vec3<T> tau_{};
  Vec3<T> translation_{};
};

}  // namespace rayknit::lie
