#pragma once

// Batched operations on the groups SO3, RxSO3, SE3 and Sim3, in the layouts of lietorch.
//
// An element is a row ([tx ty tz] qx qy qz qw [s]) of N numbers, and a tangent a row ([tau] phi [sigma]) of N - 1. The
// gradient for an element X is that for epsilon in exp(epsilon) X, followed by a zero.

#include <array>
#include <span>

#include "rayknit/compute/context.h"
#include "rayknit/compute/view.h"

namespace rayknit {

/// The values are lietorch's group ids.
enum class LieGroup { so3 = 1, rxso3 = 2, se3 = 3, sim3 = 4 };

/// get_lie_signature() gives the arguments and the formula of each.
enum class LieOperation {
  exp,
  log,
  invert,
  multiply,
  adjoint,
  transposed_adjoint,
  act,
  act_homogeneous,
  to_matrix,
  inverse_jacobian,
  projector,
  exp_backward,
  log_backward,
  invert_backward,
  multiply_backward,
  adjoint_backward,
  transposed_adjoint_backward,
  act_backward,
  act_homogeneous_backward,
};

inline constexpr int lie_operation_count = static_cast<int>(LieOperation::act_homogeneous_backward) + 1;
inline constexpr int max_lie_input_count = 3;
inline constexpr int max_lie_output_count = 2;

/// The contents of an array's row. The last two are square matrices in row-major order.
enum class LieRowType { element, tangent, point, homogeneous_point, matrix, projector };

struct LieSignature {
  struct Input {
    const char* name;
    LieRowType type;
  };

  /// The function's name in lietorch_backends.
  const char* name;
  const char* description;
  int input_count;
  std::array<Input, max_lie_input_count> inputs;
  int output_count;
  std::array<LieRowType, max_lie_output_count> outputs;
  /// Whether the first input is the gradient for a forward operation's result, and the others are its inputs.
  bool is_backward = false;
};

const LieSignature& get_lie_signature(LieOperation operation);

/// Throws InputError unless `group_id` is the value of a LieGroup.
LieGroup to_lie_group(std::int64_t group_id);

/// Returns the length of a vector, or the side of a matrix.
int get_lie_row_extent(LieGroup group, LieRowType type);
/// Returns the number of values in a row.
int get_lie_row_size(LieGroup group, LieRowType type);

/// Computes each row of `outputs` from the same row of `inputs`. T is float or double, and all arrays are contiguous.
/// An input may have 1 / n times as many rows as the outputs; each of its rows is then used n times in succession.
template <class T>
void apply_lie_operation(const Context& context, LieOperation operation, LieGroup group,
                         std::span<const View<const T, 2>> inputs, std::span<const View<T, 2>> outputs);

}  // namespace rayknit
