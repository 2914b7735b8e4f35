#include "rayknit/track/correlation.h"

#include "call.h"

namespace rayknit::python {
namespace {

using nb::handle;

nb::object run_sample_volume(handle volume, handle coords, int radius) {
  ArrayCall call(volume, "volume");
  return call.dispatch_feature_type([&]<class T>(T /*type*/) {
    const auto input = call.get_view<const T, 5>(volume, "volume");
    const auto coordinates = call.get_view<const float, 4>(coords, "coords");
    const int n = window_side(radius);
    const auto windows = call.allocate_result<T>({input.shape[0], n, n, input.shape[1], input.shape[2]});
    call.run([&](const Context& context) { sample_volume(context, input, coordinates, radius, windows.view); });
    return windows.array;
  });
}

nb::object run_sample_volume_backward(handle volume, handle coords, handle grad, int radius) {
  ArrayCall call(volume, "volume");
  return call.dispatch_feature_type([&]<class T>(T /*type*/) {
    const auto coordinates = call.get_view<const float, 4>(coords, "coords");
    const auto input = call.get_view<const T, 5>(grad, "grad");
    const auto gradients = call.allocate_result<T>(call.get_view<const T, 5>(volume, "volume").shape);
    call.run(
        [&](const Context& context) { sample_volume_backward(context, coordinates, radius, input, gradients.view); });
    return gradients.array;
  });
}

nb::object run_patchify(handle net, handle coords, int radius) {
  ArrayCall call(net, "net");
  return call.dispatch_feature_type([&]<class T>(T /*type*/) {
    const auto input = call.get_view<const T, 4>(net, "net");
    const auto coordinates = call.get_view<const float, 3>(coords, "coords");
    const int side = window_side(radius) + 1;
    const auto patches = call.allocate_result<T>({input.shape[0], coordinates.shape[1], input.shape[1], side, side});
    call.run([&](const Context& context) { patchify(context, input, coordinates, radius, patches.view); });
    return patches.array;
  });
}

nb::object run_patchify_backward(handle net, handle coords, handle grad, int radius) {
  ArrayCall call(net, "net");
  return call.dispatch_feature_type([&]<class T>(T /*type*/) {
    const auto coordinates = call.get_view<const float, 3>(coords, "coords");
    const auto input = call.get_view<const T, 5>(grad, "grad");
    const auto gradients = call.allocate_result<T>(call.get_view<const T, 4>(net, "net").shape);
    call.run([&](const Context& context) { patchify_backward(context, coordinates, radius, input, gradients.view); });
    return gradients.array;
  });
}

template <class T>
FeatureCorrelation<T> read_correlation(ArrayCall& call, handle fmap1, handle fmap2, handle coords, handle ii, handle jj,
                                       int radius, float scale) {
  return {.queries = call.get_view<const T, 5>(fmap1, "fmap1"),
          .maps = call.get_view<const T, 5>(fmap2, "fmap2"),
          .coordinates = call.get_view<const float, 5>(coords, "coords"),
          .query_of_edge = call.get_optional_view<const std::int64_t, 1>(ii, "ii"),
          .map_of_edge = call.get_optional_view<const std::int64_t, 1>(jj, "jj"),
          .radius = radius,
          .scale = scale};
}

nb::object run_correlate(handle fmap1, handle fmap2, handle coords, handle ii, handle jj, int radius, float scale) {
  ArrayCall call(fmap1, "fmap1");
  return call.dispatch_feature_type([&]<class T>(T /*type*/) {
    const auto correlation = read_correlation<T>(call, fmap1, fmap2, coords, ii, jj, radius, scale);
    const std::int64_t* shape = correlation.coordinates.shape;
    const auto windows =
        call.allocate_result<T>({shape[0], shape[1], window_side(radius), window_side(radius), shape[3], shape[4]});
    call.run([&](const Context& context) { correlate(context, correlation, windows.view); });
    return windows.array;
  });
}

nb::object run_correlate_backward(handle fmap1, handle fmap2, handle coords, handle ii, handle jj, handle grad,
                                  int radius, float scale) {
  ArrayCall call(fmap1, "fmap1");
  return call.dispatch_feature_type([&]<class T>(T /*type*/) -> nb::object {
    const auto correlation = read_correlation<T>(call, fmap1, fmap2, coords, ii, jj, radius, scale);
    const auto input = call.get_view<const float, 6>(ArrayCall::to_float32(grad, "grad"), "grad");
    const auto query_gradients = call.allocate_result<T>(correlation.queries.shape);
    const auto map_gradients = call.allocate_result<T>(correlation.maps.shape);
    call.run([&](const Context& context) {
      correlate_backward(context, correlation, input, query_gradients.view, map_gradients.view);
    });
    return nb::make_tuple(query_gradients.array, map_gradients.array);
  });
}

}  // namespace

void bind_correlation(nb::module_& module) {
  module.def(
      "sample_volume", run_sample_volume, make_nullable_arg("volume"), make_nullable_arg("coords"), nb::arg("radius"),
      R"(Samples for each pixel a window of its own image in `volume`, [E, H, W, H2, W2]. Returns [E, n, n, H, W].

With n = 2 radius + 1, entry (a, b) is interpolated at (x + a - radius, y + b - radius), where `coords`, [E, 2, H, W],
contains x and y. Images are zero outside their bounds.)");
  module.def("sample_volume_backward", run_sample_volume_backward, make_nullable_arg("volume"),
             make_nullable_arg("coords"), make_nullable_arg("grad"), nb::arg("radius"),
             "Returns the gradient of `volume`, given that of the result of `sample_volume`.");
  module.def("patchify", run_patchify, make_nullable_arg("net"), make_nullable_arg("coords"), nb::arg("radius"),
             R"(Extracts patches of `net`, [B, C, H, W], around `coords`, [B, M, 2]. Returns [B, M, C, s, s].

With s = 2 radius + 2, a patch starts at floor(x, y) - radius, is row-major and is not interpolated. Images
are zero outside their bounds.)");
  module.def("patchify_backward", run_patchify_backward, make_nullable_arg("net"), make_nullable_arg("coords"),
             make_nullable_arg("grad"), nb::arg("radius"),
             "Returns the gradient of `net`, given that of the result of `patchify`.");
  module.def("correlate", run_correlate, make_nullable_arg("fmap1"), make_nullable_arg("fmap2"),
             make_nullable_arg("coords"), make_nullable_arg("ii"), make_nullable_arg("jj"), nb::arg("radius"),
             nb::arg("scale") = 1.,
             R"(Returns the dot products of each pixel of fmap1[:, ii] with a window of fmap2[:, jj], times `scale`.

The features are [B, N1, C, H, W] and [B, N2, C, H2, W2], and `coords` is [B, E, 2, H, W]. The result is
[B, E, n, n, H, W], with the windows of `sample_volume`. If `ii` or `jj` is None, every edge uses frame 0.)");
  module.def("correlate_backward", run_correlate_backward, make_nullable_arg("fmap1"), make_nullable_arg("fmap2"),
             make_nullable_arg("coords"), make_nullable_arg("ii"), make_nullable_arg("jj"), make_nullable_arg("grad"),
             nb::arg("radius"), nb::arg("scale") = 1.,
             "Returns the gradients of `fmap1` and `fmap2`, given that of the result of `correlate`.");
}

}  // namespace rayknit::python
