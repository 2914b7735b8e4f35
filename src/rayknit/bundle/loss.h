#pragma once

#include <array>
#include <string_view>

#include "rayknit/compute/scalar.h"

namespace rayknit {

enum class Loss { squared, huber, soft_l1, cauchy };
inline constexpr std::array<std::string_view, 4> loss_names = {"squared", "huber", "soft-l1", "cauchy"};

/// The loss rho(s) of a squared error s, and its derivative, which weights the terms of that error.
template <class Real>
struct LossValue {
  Real value, weight;
};

/// Evaluates `loss` at the squared error `s`. Every loss approaches s for errors well below `scale`.
template <class Real>
HOST_DEVICE LossValue<Real> evaluate_loss(Loss loss, double scale, Real s) {
  using std::log1p;
  if (loss == Loss::squared) return {s, Real(1)};
  const Real ratio = s * Real(1 / (scale * scale));
  if (loss == Loss::cauchy) return {Real(scale * scale) * log1p(ratio), Real(1) / (Real(1) + ratio)};
  if (loss == Loss::soft_l1) {
    const Real root = sqrt(Real(1) + ratio);
    return {Real(2) * s / (root + Real(1)), Real(1) / root};
  }
  const Real weight = Real(1) / sqrt(max(ratio, Real(1)));
  return {s * weight * (Real(2) - weight), weight};
}

}  // namespace rayknit
