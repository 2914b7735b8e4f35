#pragma once

#include <nanobind/nanobind.h>

namespace rayknit::python {

namespace nb = nanobind;

/// Returns an argument that accepts None, so that ArrayCall, not nanobind, reports a wrong array by its name.
inline auto make_nullable_arg(const char* name) { return nb::arg(name).none(); }

void bind_devices(nb::module_& module);
void bind_model(nb::module_& module);
void bind_keyword_tables(nb::module_& module);
void bind_pipeline(nb::module_& module);
void bind_anchored(nb::module_& module);
void bind_geometry(nb::module_& module);
void bind_normals(nb::module_& module);
void bind_surface(nb::module_& module);
void bind_video(nb::module_& module);
void bind_correlation(nb::module_& module);
void bind_lie_groups(nb::module_& module);

}  // namespace rayknit::python
