#include "rayknit/track/lie_groups.h"

#include <fmt/format.h>

#include <utility>

#include "rayknit/compute/launch.h"
#include "rayknit/compute/view_checks.h"
#include "rayknit/core/error.h"
#include "rayknit/track/learned/lie_kernel_args.h"

namespace rayknit::learned {
namespace {

constexpr bool has_translation(LieGroup group) { return group == LieGroup::se3 || group == LieGroup::sim3; }
constexpr bool has_scale(LieGroup group) { return group == LieGroup::rxso3 || group == LieGroup::sim3; }

constexpr LieSignature make_backward_signature(const char* name, const LieSignature& forward) {
  return {.name = name,
          .description = "Returns a list with the gradient for each input, given `grad` for the forward result.",
          .input_count = forward.input_count + 1,
          .inputs = {{{"grad", forward.outputs[0]}, forward.inputs[0], forward.inputs[1]}},
          .output_count = forward.input_count,
          .outputs = {forward.inputs[0].type, forward.inputs[1].type},
          .is_backward = true};
}

/// The order is that of LieOperation.
constexpr std::array<LieSignature, lie_operation_count> lie_signatures = [] {
  using enum LieRowType;
  constexpr LieSignature::Input x{"X", element};
  constexpr LieSignature::Input a{"a", tangent};
  std::array<LieSignature, lie_operation_count> table{{
      {"expm", "Returns exp(a).", 1, {a}, 1, {element}},
      {"logm", "Returns log(X), whose angle is at most pi.", 1, {x}, 1, {tangent}},
      {"inv", "Returns the inverse of X.", 1, {x}, 1, {element}},
      {"mul", "Returns X Y.", 2, {x, {"Y", element}}, 1, {element}},
      {"adj", "Returns Ad(X) a.", 2, {x, a}, 1, {tangent}},
      {"adjT", "Returns Ad(X)^T a.", 2, {x, a}, 1, {tangent}},
      {"act", "Returns s R p + t.", 2, {x, {"p", point}}, 1, {point}},
      {"act4", "Returns X p for a homogeneous point p.", 2, {x, {"p", homogeneous_point}}, 1, {homogeneous_point}},
      {"as_matrix", "Returns the 4 x 4 matrix of X.", 1, {x}, 1, {matrix}},
      {"Jinv", "Returns the inverse left Jacobian at log(X), times a.", 2, {x, a}, 1, {tangent}},
      {"projector", "Returns the derivative of exp(e) X by e, and a last column of zeros.", 1, {x}, 1, {projector}},
  }};
  constexpr std::array backward_names = {"expm_backward", "logm_backward", "inv_backward", "mul_backward",
                                         "adj_backward",  "adjT_backward", "act_backward", "act4_backward"};
  for (std::size_t i = 0; i < backward_names.size(); ++i)
    table[std::to_underlying(LieOperation::exp_backward) + i] = make_backward_signature(backward_names[i], table[i]);
  return table;
}();

template <class T, int index>
void launch_lie_kernel(const Context& context, const LieArrays<T>& arrays) {
  launch_warps(context, (arrays.row_count + lie_rows_per_item - 1) / lie_rows_per_item,
               ApplyLieOperation<T, static_cast<LieOperation>(index)>{arrays});
}

template <class T, int... index>
constexpr auto list_lie_launchers(std::integer_sequence<int, index...> /*operations*/) {
  return std::array{&launch_lie_kernel<T, index>...};
}

template <class T>
LieInput<T> make_lie_input(const View<const T, 2>& input, int row_size, std::int64_t output_row_count) {
  expect_shape(input, {any_extent, row_size});
  expect_contiguous(input);
  const std::int64_t row_count = input.shape[0];
  if (output_row_count == 0) return {};
  if (row_count == 0 || output_row_count % row_count != 0) {
    throw InputError(
        fmt::format("{} has {} rows, which must divide the result's {}", input.name, row_count, output_row_count));
  }
  return {input.data, static_cast<int>(row_count), static_cast<int>(output_row_count / row_count)};
}

}  // namespace
}  // namespace rayknit::learned

namespace rayknit {

const LieSignature& get_lie_signature(LieOperation operation) {
  return learned::lie_signatures.at(std::to_underlying(operation));
}

LieGroup to_lie_group(std::int64_t group_id) {
  if (group_id < std::to_underlying(LieGroup::so3) || group_id > std::to_underlying(LieGroup::sim3))
    throw InputError(fmt::format("group_id is {}, and must be 1 (SO3), 2 (RxSO3), 3 (SE3) or 4 (Sim3)", group_id));
  return static_cast<LieGroup>(group_id);
}

int get_lie_row_extent(LieGroup group, LieRowType type) {
  const int element_size = 4 + (learned::has_translation(group) ? 3 : 0) + (learned::has_scale(group) ? 1 : 0);
  switch (type) {
    case LieRowType::element:
    case LieRowType::projector: return element_size;
    case LieRowType::tangent: return element_size - 1;
    case LieRowType::point: return 3;
    case LieRowType::homogeneous_point:
    case LieRowType::matrix: return 4;
  }
  std::unreachable();
}

int get_lie_row_size(LieGroup group, LieRowType type) {
  const int extent = get_lie_row_extent(group, type);
  return type == LieRowType::matrix || type == LieRowType::projector ? extent * extent : extent;
}

template <class T>
void apply_lie_operation(const Context& context, LieOperation operation, LieGroup group,
                         std::span<const View<const T, 2>> inputs, std::span<const View<T, 2>> outputs) {
  const LieSignature& signature = get_lie_signature(operation);
  if (std::ssize(inputs) != signature.input_count || std::ssize(outputs) != signature.output_count) {
    throw InputError(fmt::format("{} takes {} inputs and {} outputs, not {} and {}", signature.name,
                                 signature.input_count, signature.output_count, inputs.size(), outputs.size()));
  }
  const std::int64_t row_count = outputs[0].shape[0];
  learned::LieArrays<T> arrays{.inputs = {},
                               .outputs = {},
                               .row_count = static_cast<int>(row_count),
                               .has_translation = learned::has_translation(group),
                               .has_scale = learned::has_scale(group)};
  for (int i = 0; i < signature.input_count; ++i)
    arrays.inputs[i] = learned::make_lie_input(inputs[i], get_lie_row_size(group, signature.inputs[i].type), row_count);
  for (int i = 0; i < signature.output_count; ++i) {
    expect_shape(outputs[i], {row_count, get_lie_row_size(group, signature.outputs[i])});
    expect_contiguous(outputs[i]);
    arrays.outputs[i] = outputs[i].data;
  }
  static constexpr auto launchers =
      learned::list_lie_launchers<T>(std::make_integer_sequence<int, lie_operation_count>());
  launchers[std::to_underlying(operation)](context, arrays);
}

template void apply_lie_operation(const Context&, LieOperation, LieGroup, std::span<const View<const float, 2>>,
                                  std::span<const View<float, 2>>);
template void apply_lie_operation(const Context&, LieOperation, LieGroup, std::span<const View<const double, 2>>,
                                  std::span<const View<double, 2>>);

}  // namespace rayknit
