#include "bindings.h"
#include "rayknit/core/error.h"

NB_MODULE(_core, module) {
  using namespace rayknit;
  using namespace rayknit::python;
  // The array libraries and the cached contexts are deliberately kept until the process exits.
  nb::set_leak_warnings(false);
  module.attr("__version__") = RAYKNIT_VERSION;

  const nb::exception<Error> error(module, "Error", PyExc_RuntimeError);
  error.attr("__doc__") = "The base class of rayknit's exceptions.";
  nb::exception<InputError>(module, "InputError", nb::make_tuple(error, nb::handle(PyExc_ValueError))).attr("__doc__") =
      "A file, an array or an option is invalid.";
  nb::exception<DeviceError>(module, "DeviceError", error).attr("__doc__") =
      "The device is absent, out of memory or has failed.";

  bind_devices(module);
  bind_model(module);
  bind_keyword_tables(module);
  bind_pipeline(module);
  bind_anchored(module);
  bind_geometry(module);
  bind_normals(module);
  bind_surface(module);
  bind_video(module);
  bind_correlation(module);
  bind_lie_groups(module);
}
