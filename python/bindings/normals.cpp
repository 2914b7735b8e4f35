#include "rayknit/surface/normals.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>

#include "bindings.h"
#include "call.h"

namespace rayknit::python {
namespace {

nb::object fit_normals(nb::handle points, int k, const std::optional<std::array<double, 3>>& viewpoint,
                       bool return_curvature) {
  NormalOptions options{.k = k};
  if (viewpoint) options.viewpoint = Vec3d{(*viewpoint)[0], (*viewpoint)[1], (*viewpoint)[2]};
  ArrayCall call(points, "points");
  return call.dispatch_feature_type([&]<class InputType>(InputType) -> nb::object {
    // Any type other than float64 is viewed as float32, so get_view() rejects float16.
    using T = std::conditional_t<std::same_as<InputType, double>, double, float>;
    const auto cloud = call.get_view<const T, 2>(points, "points");
    const auto normals = call.allocate_result<float>({cloud.shape[0], 3});
    const auto curvatures =
        return_curvature ? call.allocate_result<float>({cloud.shape[0]}) : ArrayCall::Result<float, 1>{};
    call.run([&](const Context& context) { estimate_normals(context, cloud, normals.view, curvatures.view, options); });
    if (return_curvature) return nb::make_tuple(normals.array, curvatures.array);
    return normals.array;
  });
}

}  // namespace

void bind_normals(nb::module_& module) {
  module.def("normals", fit_normals, make_nullable_arg("points"), nb::arg("k") = NormalOptions().k, nb::kw_only(),
             nb::arg("viewpoint") = nb::none(), nb::arg("return_curvature") = false,
             R"(Returns float32 [N, 3]: the unit normal of the plane fitted to each point's `k` nearest neighbors.

`points` is [N, 3], float32 or float64. A point is one of its own neighbors. Normals face `viewpoint`, which is three
numbers; without it their z is not negative.
With `return_curvature` the result is (normals, curvature [N]): the smallest eigenvalue of the neighbors' covariance over
the sum of all three, from 0 to 1/3. Both are zero for a point that is not finite, that has fewer than three neighbors,
or whose neighbors all coincide.)");
}

}  // namespace rayknit::python
