#pragma once

// The arguments of the kernels of the preconditioner's coarse level: see coarse_space.h. An item is an aggregate.

#include "rayknit/geometry/vector.h"

namespace rayknit::sparse {

/// The unknowns of an aggregate: a rotation, a translation and a relative change of scale, all about its center.
inline constexpr int coarse_mode_count = 7;

struct AggregateMember {
  /// The index of the frame's first row in the vectors of conjugate gradients.
  int first_row;
  /// The frame's origin relative to the aggregate's center.
  Vec3d offset;
};

struct AggregateArrays {
  const int* first_members;
  const AggregateMember* members;
  /// coarse_mode_count values for each aggregate.
  double* values;
};

/// Computes values = Z^T r.
struct RestrictResidual {
  static constexpr const char* name = "restricting the residual";
  static constexpr int grain_size = 32;
  AggregateArrays aggregates;
  const double* r;
};

/// Adds Z values to z.
struct AddCoarseStep {
  static constexpr const char* name = "adding the coarse step";
  static constexpr int grain_size = 32;
  AggregateArrays aggregates;
  double* z;
};

}  // namespace rayknit::sparse
