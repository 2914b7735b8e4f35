#pragma once

// Polynomials in one variable, over any number type. Coefficient i is that of x^i.

#include "rayknit/compute/scalar.h"

namespace rayknit::estimation {

template <class Real, int degree>
struct Polynomial {
  Real coefficients[degree + 1];

  HOST_DEVICE Real operator()(Real x) const {
    Real value = coefficients[degree];
    for (int i = degree - 1; i >= 0; --i) value = value * x + coefficients[i];
    return value;
  }
  HOST_DEVICE friend Polynomial operator+(Polynomial a, const Polynomial& b) {
    for (int i = 0; i <= degree; ++i) a.coefficients[i] += b.coefficients[i];
    return a;
  }
  HOST_DEVICE friend Polynomial operator-(Polynomial a, const Polynomial& b) {
    for (int i = 0; i <= degree; ++i) a.coefficients[i] -= b.coefficients[i];
    return a;
  }
};

template <class Real, int m, int n>
HOST_DEVICE Polynomial<Real, m + n> operator*(const Polynomial<Real, m>& a, const Polynomial<Real, n>& b) {
  Polynomial<Real, m + n> product{};
  NO_UNROLL
  for (int i = 0; i <= m; ++i) {
    for (int j = 0; j <= n; ++j) product.coefficients[i + j] += a.coefficients[i] * b.coefficients[j];
  }
  return product;
}

template <class Real, int degree>
HOST_DEVICE Polynomial<Real, degree - 1> differentiate(const Polynomial<Real, degree>& polynomial) {
  Polynomial<Real, degree - 1> derivative;
  for (int i = 0; i < degree; ++i)
    derivative.coefficients[i] = Real(static_cast<float>(i + 1)) * polynomial.coefficients[i + 1];
  return derivative;
}

template <class Real>
HOST_DEVICE Real get_sign(Real x) {
  return select(x < Real(0.f), Real(-1.f), Real(1.f));
}

/// The Sturm sequence of a polynomial p_0, as the recurrence p_i = (x + offsets[i]) p_i+1 + factors[i] p_i+2 between
/// its monic members. signs[i] is the product of the leading signs of members i and i + 1.
template <class Real, int degree>
class SturmSequence {
 public:
  HOST_DEVICE explicit SturmSequence(const Polynomial<Real, degree>& polynomial) {
    // The coefficients below the leading one, in descending order and padded with zeros.
    Real dividend[degree + 1];
    Real divisor[degree + 1];
    const Real scale = Real(1.f) / polynomial.coefficients[degree];
    for (int i = 0; i < degree; ++i) {
      dividend[i] = scale * polynomial.coefficients[degree - 1 - i];
      divisor[i] = dividend[i] * (Real(static_cast<float>(degree - 1 - i)) / Real(static_cast<float>(degree)));
    }
    dividend[degree] = divisor[degree] = Real(0.f);
    Real sign = Real(1.f);
    NO_UNROLL
    for (int i = 0; i < degree; ++i) {
      signs_[i] = sign;
      offsets_[i] = dividend[0] - divisor[0];
      factors_[i] = dividend[1] - divisor[1] - offsets_[i] * divisor[0];
      sign = -sign * get_sign(factors_[i]);
      const int remainder_degree = degree - i - 2;
      const Real inverse_factor = Real(1.f) / factors_[i];
      for (int j = 0; j <= remainder_degree + 1; ++j) {
        dividend[j] = divisor[j];
        divisor[j] = j < remainder_degree
                         ? inverse_factor * (dividend[j + 2] - divisor[j + 2] - offsets_[i] * divisor[j + 1])
                         : Real(0.f);
      }
    }
  }

  /// Returns the number of distinct real roots.
  [[nodiscard]] HOST_DEVICE Real count_roots() const {
    Real count = Real(0.f);
    for (const Real& sign : signs_) count += sign;
    return count;
  }

  /// Returns the number of distinct real roots below `x`.
  [[nodiscard]] HOST_DEVICE Real count_roots_below(Real x) const {
    Real count = Real(0.f);
    Real previous = Real(0.f);
    Real current = Real(1.f);
    UNROLL
    for (int i = degree - 1; i >= 0; --i) {
      const Real next = (x + offsets_[i]) * current + factors_[i] * previous;
      // Far to the left, consecutive monic members have opposite signs.
      count += select(next * current > Real(0.f), signs_[i], Real(0.f));
      previous = current;
      current = next;
    }
    return count;
  }

 private:
  Real offsets_[degree];
  Real factors_[degree];
  Real signs_[degree];
};

/// Calls on_root(root, is_valid) for the real roots in ascending order, at most `degree` times. Lanes with fewer roots
/// than others get a false `is_valid`. Roots are isolated by bisection of t in (-1, 1), where x = t / (1 - |t|), and
/// polished by Newton's method.
template <class Real, int degree, class Callback>
DEVICE void for_each_real_root(const Polynomial<Real, degree>& polynomial, Callback on_root) {
  // The roots of a higher degree lie closer together.
  constexpr int bisection_count = 10 + degree;
  const SturmSequence<Real, degree> sequence(polynomial);
  const Polynomial<Real, degree - 1> derivative = differentiate(polynomial);
  const Real root_count = sequence.count_roots();
  NO_UNROLL
  for (int index = 0; index < degree; ++index) {
    const Real rank = Real(static_cast<float>(index) + 0.5f);
    const auto is_valid = root_count > rank;
    if (!any(is_valid)) break;
    Real t = Real(0.f);
    Real x = Real(0.f);
    Real step = Real(0.5f);
    NO_UNROLL
    for (int i = 0; i < bisection_count; ++i) {
      t = select(sequence.count_roots_below(x) > rank, t - step, t + step);
      step *= Real(0.5f);
      x = t / (Real(1.f) - abs(t));
    }
    NO_UNROLL
    for (int i = 0; i < 3; ++i) x -= polynomial(x) / derivative(x);
    on_root(x, is_valid);
  }
}

}  // namespace rayknit::estimation
