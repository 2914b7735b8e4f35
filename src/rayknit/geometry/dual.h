#pragma once

// Dual numbers, for forward-mode automatic differentiation.

#include "rayknit/compute/scalar.h"

namespace rayknit {

/// A value and its derivatives with respect to `variable_count` variables, over any number type.
///
/// Compilers may not remove a product with zero. So if `is_sparse`, `nonzero_mask` records which derivatives can be
/// nonzero. In a formula without run-time branches the mask is constant-folded, and only the necessary arithmetic
/// remains.
template <class T, int variable_count, bool is_sparse = false>
struct Dual {
  T value;
  T derivatives[variable_count];
  unsigned nonzero_mask;

  Dual() = default;
  template <Scalar Constant>
  HOST_DEVICE explicit Dual(Constant constant) : Dual(T(constant), -1) {}

  /// Creates the variable at `variable_index`, or a constant if that is negative.
  HOST_DEVICE Dual(T initial_value, int variable_index)
      : value(initial_value), nonzero_mask(variable_index >= 0 ? 1U << variable_index : 0) {
    UNROLL
    for (int i = 0; i < variable_count; ++i) derivatives[i] = T(i == variable_index ? 1 : 0);
  }

  [[nodiscard]] HOST_DEVICE bool may_be_nonzero(int i) const { return !is_sparse || (nonzero_mask >> i & 1) != 0; }

  /// Returns f(a), given the value of f and its derivative with respect to `a`.
  HOST_DEVICE friend Dual apply_chain_rule(T result, const Dual& a, T derivative_a) {
    Dual output(result, -1);
    output.nonzero_mask = a.nonzero_mask;
    UNROLL
    for (int i = 0; i < variable_count; ++i) {
      if (a.may_be_nonzero(i)) output.derivatives[i] = derivative_a * a.derivatives[i];
    }
    return output;
  }

  HOST_DEVICE friend Dual apply_chain_rule(T result, const Dual& a, T derivative_a, const Dual& b, T derivative_b) {
    Dual output = apply_chain_rule(result, a, derivative_a);
    output.nonzero_mask |= b.nonzero_mask;
    UNROLL
    for (int i = 0; i < variable_count; ++i) {
      if (b.may_be_nonzero(i))
        output.derivatives[i] = a.may_be_nonzero(i) ? output.derivatives[i] + derivative_b * b.derivatives[i]
                                                    : derivative_b * b.derivatives[i];
    }
    return output;
  }

  HOST_DEVICE friend Dual operator+(const Dual& a, const Dual& b) {
    return apply_chain_rule(a.value + b.value, a, T(1), b, T(1));
  }
  HOST_DEVICE friend Dual operator-(const Dual& a, const Dual& b) {
    return apply_chain_rule(a.value - b.value, a, T(1), b, T(-1));
  }
  HOST_DEVICE friend Dual operator-(const Dual& a) { return apply_chain_rule(-a.value, a, T(-1)); }
  HOST_DEVICE friend Dual operator*(const Dual& a, const Dual& b) {
    return apply_chain_rule(a.value * b.value, a, b.value, b, a.value);
  }
  HOST_DEVICE friend Dual operator/(const Dual& a, const Dual& b) {
    const T inverse = T(1) / b.value;
    return apply_chain_rule(a.value * inverse, a, inverse, b, -a.value * inverse * inverse);
  }

  HOST_DEVICE friend auto operator<(const Dual& a, const Dual& b) { return a.value < b.value; }
  HOST_DEVICE friend auto operator>(const Dual& a, const Dual& b) { return a.value > b.value; }
  HOST_DEVICE friend auto operator>=(const Dual& a, const Dual& b) { return a.value >= b.value; }
};

template <class Mask, class T, int variable_count, bool is_sparse>
HOST_DEVICE Dual<T, variable_count, is_sparse> select(Mask mask, const Dual<T, variable_count, is_sparse>& if_true,
                                                      Dual<T, variable_count, is_sparse> if_false) {
  if_false.value = select(mask, if_true.value, if_false.value);
  if_false.nonzero_mask |= if_true.nonzero_mask;
  UNROLL
  for (int i = 0; i < variable_count; ++i)
    if_false.derivatives[i] = select(mask, if_true.derivatives[i], if_false.derivatives[i]);
  return if_false;
}

template <class T, int variable_count, bool is_sparse>
HOST_DEVICE Dual<T, variable_count, is_sparse> max(const Dual<T, variable_count, is_sparse>& a,
                                                   const Dual<T, variable_count, is_sparse>& b) {
  return select(a > b, a, b);
}

template <class T, int variable_count, bool is_sparse>
HOST_DEVICE Dual<T, variable_count, is_sparse> abs(const Dual<T, variable_count, is_sparse>& a) {
  return max(-a, a);
}

/// The derivative at zero is clamped to a finite value, so that the root of a constant has zero derivatives.
template <class T, int variable_count, bool is_sparse>
HOST_DEVICE Dual<T, variable_count, is_sparse> sqrt(const Dual<T, variable_count, is_sparse>& a) {
  const T root = sqrt(a.value);
  return apply_chain_rule(root, a, T(0.5) / max(root, T(1e-18)));
}

template <class T, int variable_count, bool is_sparse>
HOST_DEVICE Dual<T, variable_count, is_sparse> tan(const Dual<T, variable_count, is_sparse>& a) {
  using std::tan;
  const T tangent = tan(a.value);
  return apply_chain_rule(tangent, a, T(1) + square(tangent));
}

template <class T, int variable_count, bool is_sparse>
HOST_DEVICE Dual<T, variable_count, is_sparse> atan(const Dual<T, variable_count, is_sparse>& a) {
  using std::atan;
  return apply_chain_rule(atan(a.value), a, T(1) / (T(1) + square(a.value)));
}

template <class T, int variable_count, bool is_sparse>
HOST_DEVICE Dual<T, variable_count, is_sparse> atan2(const Dual<T, variable_count, is_sparse>& y,
                                                     const Dual<T, variable_count, is_sparse>& x) {
  using std::atan2;
  const T inverse = T(1) / max(square(x.value) + square(y.value), T(1e-36));
  return apply_chain_rule(atan2(y.value, x.value), y, x.value * inverse, x, -y.value * inverse);
}

}  // namespace rayknit
