#pragma once

#include "rayknit/geometry/symmetric_eigen.h"

namespace rayknit {

/// Exposes compute_eigensystem() to tests, on a device's own number type.
struct SolveEigensystems {
  static constexpr const char* name = "solve eigensystems";
  /// Six rows, in the order of Symmetric3.
  const float* matrices;
  /// Twelve rows: the values, and then each vector.
  float* results;
  int width;
};

}  // namespace rayknit
