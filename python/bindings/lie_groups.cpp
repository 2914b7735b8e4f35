#include "rayknit/track/lie_groups.h"

#include <fmt/format.h>

#include "call.h"
#include "rayknit/compute/view_checks.h"
#include "rayknit/core/error.h"

namespace rayknit::python {
namespace {

/// A function of lietorch_backends.
struct LieFunction {
  LieOperation operation;
  /// If false, all arrays have the shape [B, width]. If true, the results have the leading axes of the last input, and
  /// the other inputs may have extents of one in the last of those axes.
  bool broadcasts;
};

LieGroup read_lie_group(nb::handle group_id) {
  std::int64_t value = 0;
  if (!nb::try_cast(group_id, value))
    throw InputError(fmt::format("group_id is {}, and must be an integer from 1 to 4", nb::repr(group_id).c_str()));
  return to_lie_group(value);
}

nb::list make_lie_result_shape(const LieFunction& function, nb::handle last_input, std::int64_t row_count,
                               LieGroup group, LieRowType type) {
  const int extent = get_lie_row_extent(group, type);
  nb::list shape = function.broadcasts ? nb::list(nb::object(last_input.attr("shape"))) : nb::list();
  if (function.broadcasts) {
    shape[shape.size() - 1] = extent;
  } else {
    shape.append(row_count);
    shape.append(extent);
  }
  if (get_lie_row_size(group, type) != extent) shape.append(extent);
  return shape;
}

template <class T>
nb::object run_lie_operation(const LieFunction& function, ArrayCall& call, LieGroup group,
                             std::span<const nb::handle> arrays) {
  const LieSignature& signature = get_lie_signature(function.operation);
  std::array<View<const T, 2>, max_lie_input_count> inputs;
  for (int i = 0; i < signature.input_count; ++i) {
    const auto& [name, type] = signature.inputs[i];
    inputs[i] = function.broadcasts ? call.get_merged_view<const T, 2>(arrays[i], name)
                                    : call.get_view<const T, 2>(arrays[i], name);
    expect_shape(inputs[i],
                 {function.broadcasts || i == 0 ? any_extent : inputs[0].shape[0], get_lie_row_size(group, type)});
  }
  const std::int64_t row_count = inputs[signature.input_count - 1].shape[0];
  std::array<nb::object, max_lie_output_count> results;
  std::array<View<T, 2>, max_lie_output_count> outputs;
  for (int i = 0; i < signature.output_count; ++i) {
    const LieRowType type = signature.outputs[i];
    results[i] = call.allocate_like_first(make_lie_result_shape(function, arrays.back(), row_count, group, type));
    outputs[i] = view_of(call.get_merged_view<T, 1>(results[i], "the result").data,
                         {row_count, get_lie_row_size(group, type)}, "the result");
  }
  call.run([&](const Context& context) {
    apply_lie_operation<T>(context, function.operation, group, std::span(inputs).first(signature.input_count),
                           std::span(outputs).first(signature.output_count));
  });
  if (!signature.is_backward) return results[0];
  nb::list gradients;
  for (int i = 0; i < signature.output_count; ++i) gradients.append(results[i]);
  return gradients;
}

nb::object call_lie_function(const LieFunction& function, nb::handle group_id, std::span<const nb::handle> arrays) {
  const LieGroup group = read_lie_group(group_id);
  ArrayCall call(arrays[0], get_lie_signature(function.operation).inputs[0].name);
  return call.is_double_precision() ? run_lie_operation<double>(function, call, group, arrays)
                                    : run_lie_operation<float>(function, call, group, arrays);
}

template <int>
using LieArgument = nb::handle;

/// Returns a Python function of the group id and one array for each `index`.
template <int... index>
nb::object wrap_lie_function(LieFunction function) {
  const LieSignature& signature = get_lie_signature(function.operation);
  return nb::cpp_function(
      [function](nb::handle group_id, LieArgument<index>... arrays) {
        return call_lie_function(function, group_id, std::array{arrays...});
      },
      nb::name(signature.name), make_nullable_arg("group_id"), make_nullable_arg(signature.inputs[index].name)...,
      signature.description);
}

nb::dict make_lie_functions(bool broadcasts) {
  constexpr std::array wrappers = {wrap_lie_function<0>, wrap_lie_function<0, 1>, wrap_lie_function<0, 1, 2>};
  nb::dict functions;
  for (int i = 0; i < lie_operation_count; ++i) {
    const LieFunction function{static_cast<LieOperation>(i), broadcasts};
    const LieSignature& signature = get_lie_signature(function.operation);
    functions[signature.name] = wrappers[signature.input_count - 1](function);
  }
  return functions;
}

}  // namespace

void bind_lie_groups(nb::module_& module) {
  module.def("_make_lie_functions", make_lie_functions, nb::kw_only(), nb::arg("broadcasts"));
}

}  // namespace rayknit::python
