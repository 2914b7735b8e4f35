#include "model.h"

#include <fmt/ranges.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "call.h"
#include "host_arrays.h"
#include "keywords.h"
#include "rayknit/bundle/sparse/validation.h"
#include "rayknit/compute/view_checks.h"
#include "rayknit/io/colmap_bundle.h"
#include "rayknit/io/colmap_map.h"
#include "rayknit/io/model_state.h"
#include "rayknit/io/photo.h"

namespace rayknit::python {
namespace {

using nb::handle;

void construct_camera(Camera* camera, const std::string& name, int width, int height, std::vector<double> parameters) {
  const std::optional<CameraModel> model = find_camera_model(name);
  if (!model) throw InputError(fmt::format("`model` is '{}', and must be one of COLMAP's, such as PINHOLE", name));
  if (std::ssize(parameters) != get_parameter_count(*model)) {
    throw InputError(fmt::format("`parameters` has {} numbers, and the model {} requires {}", parameters.size(), name,
                                 get_parameter_count(*model)));
  }
  if (width <= 0 || height <= 0)
    throw InputError(fmt::format("`width` and `height` are {} and {}, and must be positive", width, height));
  new (camera) Camera{*model, width, height, std::move(parameters)};
}

/// An argument as a host array of `expected_shape`. It is copied only if its type or layout requires that.
template <class T, int rank>
struct HostArgument {
  HostArgument(handle array, const char* name, const std::int64_t (&expected_shape)[rank])
      : host_array(nb::cast<HostArray<T>>(to_numpy(array, name, std::integral<T> ? "int64" : "float64", rank))) {
    std::int64_t shape[rank];
    std::copy_n(host_array.shape_ptr(), rank, shape);
    view = view_of(host_array.data(), shape, name);
    expect_shape(view, expected_shape);
  }

  HostArray<T> host_array;
  View<const T, rank> view;
};

void construct_model(SharedModel* shared_model, const std::vector<Camera>& cameras, handle camera_of_image,
                     handle poses, handle points, handle image_of_observation, handle point_of_observation,
                     handle pixels, const std::optional<std::vector<std::string>>& names) {
  const HostArgument<std::int64_t, 1> camera_indices(camera_of_image, "camera_of_image", {any_extent});
  const HostArgument<double, 3> pose_matrices(poses, "poses", {camera_indices.view.size(), 3, 4});
  const HostArgument<double, 2> positions(points, "points", {any_extent, 3});
  const HostArgument<std::int64_t, 1> image_indices(image_of_observation, "image_of_observation", {any_extent});
  const HostArgument<std::int64_t, 1> point_indices(point_of_observation, "point_of_observation",
                                                    {image_indices.view.size()});
  const HostArgument<double, 2> observed_pixels(pixels, "pixels", {image_indices.view.size(), 2});
  if (names && std::ssize(*names) != camera_indices.view.size()) {
    throw InputError(fmt::format("`names` has {} entries, and must have one for each of the {} images", names->size(),
                                 camera_indices.view.size()));
  }
  const nb::gil_scoped_release gil_release;
  const Context context({.device = "cpu"});
  expect_in_range(context, {{camera_indices.view, std::ssize(cameras), "cameras"},
                            {image_indices.view, pose_matrices.view.shape[0], "poses"},
                            {point_indices.view, positions.view.shape[0], "points"}});
  // COLMAP's ids start at one.
  Model model;
  for (const Camera& camera : cameras) model.cameras.emplace(model.cameras.size() + 1, camera);
  for (std::uint32_t i = 0; i < camera_indices.view.size(); ++i) {
    model.images.push_back(
        {.id = i + 1,
         .camera_id = static_cast<std::uint32_t>(camera_indices.view(i) + 1),
         .name = names ? (*names)[i] : std::to_string(i),
         .camera_from_world = matrix_to_pose(view_of(&pose_matrices.view(i), {3, 4}), fmt::format("poses[{}]", i)),
         .keypoints = {}});
  }
  for (std::uint32_t i = 0; i < positions.view.shape[0]; ++i) {
    model.points.push_back({.id = i + 1,
                            .position = {positions.view(i, 0), positions.view(i, 1), positions.view(i, 2)},
                            .colour = unknown_colour,
                            .error_px = 0,
                            .track = {}});
  }
  for (std::int64_t i = 0; i < image_indices.view.size(); ++i) {
    PosedImage& image = model.images[image_indices.view(i)];
    SparsePoint& point = model.points[point_indices.view(i)];
    point.track.push_back({image.id, static_cast<std::uint32_t>(image.keypoints.size())});
    image.keypoints.push_back({{observed_pixels.view(i, 0), observed_pixels.view(i, 1)}, point.id});
  }
  auto file = std::make_shared<BundleFile>(io::to_bundle_file(std::move(model), ModelEncoding::binary));
  sparse::validate_bundle(context.threads(), file->bundle);
  new (shared_model) SharedModel{std::move(file)};
}

nb::object get_poses(const SharedModel& model) {
  const Bundle& bundle = model.file->bundle;
  std::vector<double> values;
  for (const BundleImage& image : bundle.images) append_pose_rows(values, bundle.camera_from_world(image));
  return make_numpy_array(std::move(values), {bundle.images.size(), 3, 4});
}

/// Returns a view of the member at byte `offset` of each observation, which has `width` elements.
template <class T, std::size_t offset, std::size_t width>
nb::object get_observation_member(const SharedModel& model) {
  const Array<BundleObservation>& observations = model.file->bundle.observations;
  const T* first =
      observations.empty() ? nullptr : reinterpret_cast<const T*>(observations.data()) + offset / sizeof(T);
  constexpr std::int64_t stride = sizeof(BundleObservation) / sizeof(T);
  return width == 1 ? make_numpy_view(model.file, first, {observations.size()}, {stride})
                    : make_numpy_view(model.file, first, {observations.size(), width}, {stride, 1});
}

/// Implements __reduce__. Unlike __getstate__, it also serves pickle protocols 0 and 1.
nb::tuple reduce_object(handle object, std::string_view state) {
  return nb::make_tuple(nb::module_::import_("copyreg").attr("__newobj__"), nb::make_tuple(object.type()),
                        nb::bytes(state.data(), state.size()));
}

void restore_camera(Camera* camera, const nb::bytes& state) {
  Camera restored;
  io::deserialize_state({state.c_str(), state.size()}, restored);
  new (camera) Camera(std::move(restored));
}

void restore_model(SharedModel* shared_model, const nb::bytes& state) {
  auto file = std::make_shared<BundleFile>();
  io::deserialize_state({state.c_str(), state.size()}, *file);
  new (shared_model) SharedModel{std::move(file)};
}

void bind_camera(nb::module_& module) {
  nb::class_<Camera>(module, "Camera", "Intrinsics, with COLMAP's name for the model and its order of parameters.")
      .def("__init__", construct_camera, nb::arg("model"), nb::arg("width"), nb::arg("height"), nb::arg("parameters"))
      .def_prop_ro("model", [](const Camera& camera) { return get_camera_model_name(camera.model); })
      .def_ro("width", &Camera::width)
      .def_ro("height", &Camera::height)
      .def_ro("parameters", &Camera::parameters)
      .def("__reduce__",
           [](handle self) { return reduce_object(self, io::serialize_state(nb::cast<const Camera&>(self))); })
      .def("__setstate__", restore_camera)
      .def("__repr__", [](const Camera& camera) {
        return fmt::format("Camera('{}', {}, {}, [{}])", get_camera_model_name(camera.model), camera.width,
                           camera.height, fmt::join(camera.parameters, ", "));
      });
}

nb::object get_geodetic_origin(const SharedModel& model) {
  if (!model.file->model || !model.file->model->coordinate_system.geodetic_origin) return nb::none();
  const auto [latitude, longitude, height] = *model.file->model->coordinate_system.geodetic_origin;
  return nb::make_tuple(latitude, longitude, height);
}

void bind_model_class(nb::module_& module) {
  nb::class_<SharedModel>(module, "Model",
                          "Cameras, posed images, sparse points and their observations. It is immutable, and its "
                          "large arrays are read-only views. Indices refer to its arrays, not to IDs.")
      .def("__init__", construct_model, nb::arg("cameras"), nb::arg("camera_of_image"), nb::arg("poses"),
           nb::arg("points"), nb::arg("image_of_observation"), nb::arg("point_of_observation"), nb::arg("pixels"),
           nb::arg("names") = nb::none(),
           "Creates a model from arrays shaped like its attributes. The observations are sorted by point.")
      .def("__reduce__",
           [](handle self) {
             return reduce_object(self, io::serialize_state(*nb::cast<const SharedModel&>(self).file));
           })
      .def("__setstate__", restore_model)
      .def_prop_ro("cameras",
                   [](const SharedModel& model) {
                     return std::vector<Camera>(model.file->bundle.cameras.begin(), model.file->bundle.cameras.end());
                   })
      .def_prop_ro(
          "names",
          [](const SharedModel& model) {
            nb::list names;
            for (const std::string& name : model.file->names)
              names.append(nb::steal(PyUnicode_DecodeFSDefault(name.c_str())));
            return names;
          },
          "The file name of each image.")
      .def_prop_ro("camera_of_image",
                   [](const SharedModel& model) {
                     std::vector<std::int64_t> cameras;
                     for (const BundleImage& image : model.file->bundle.images) cameras.push_back(image.camera);
                     return make_numpy_array(std::move(cameras), {model.file->bundle.images.size()});
                   })
      .def_prop_ro("poses", get_poses, "[images, 3, 4], camera_from_world.")
      .def_prop_ro(
          "points",
          [](const SharedModel& model) {
            const Array<Vec3d>& points = model.file->bundle.points;
            return make_numpy_view(model.file, reinterpret_cast<const double*>(points.data()), {points.size(), 3});
          },
          "[points, 3].")
      .def_prop_ro(
          "colours",
          [](const SharedModel& model) {
            const std::vector<Rgb>& colors = model.file->colours;
            return make_numpy_view(model.file, reinterpret_cast<const std::uint8_t*>(colors.data()),
                                   {colors.size(), 3});
          },
          "[points, 3], or empty if the format has none.")
      .def_prop_ro("image_of_observation", get_observation_member<std::uint32_t, offsetof(BundleObservation, image), 1>)
      .def_prop_ro("point_of_observation", get_observation_member<std::uint32_t, offsetof(BundleObservation, point), 1>)
      .def_prop_ro("pixels", get_observation_member<double, offsetof(BundleObservation, pixel), 2>,
                   "[observations, 2].")
      .def_prop_ro(
          "errors_px",
          [](const SharedModel& model) {
            return make_numpy_view(model.file, model.file->errors_px.data(), {model.file->errors_px.size()});
          },
          "The reprojection error of each observation if `adjust` returned this model, and otherwise empty.")
      .def_prop_ro(
          "geodetic_origin", get_geodetic_origin,
          "If the coordinates are metres east, north and up: the latitude, longitude and height of their origin.")
      .def("__repr__", [](const SharedModel& model) {
        const Bundle& bundle = model.file->bundle;
        return fmt::format("<Model of {} images, {} points and {} observations>", bundle.images.size(),
                           bundle.points.size(), bundle.observations.size());
      });
}

void write_model(const SharedModel& model, const Path& path, const nb::kwargs& arguments) {
  KeywordReader keywords(arguments);
  const bool has_format = arguments.contains("to") && !arguments["to"].is_none();
  BundleFormat format = has_format ? model.file->format : choose_bundle_format(path, model.file->format, std::nullopt);
  keywords.read_choice<BundleFormat>("to", format, bundle_format_names);
  keywords.reject_unknown();
  const nb::gil_scoped_release gil_release;
  check_fits(*model.file, format);
  check_can_write(path, format);
  write_bundle(Threads(0), path, *model.file, format);
}

template <int channels>
nb::object read_map(const Path& path) {
  Image<float> map = [&] {
    const nb::gil_scoped_release gil_release;
    return read_colmap_map(path, channels);
  }();
  return make_numpy_array(std::move(map));
}

nb::object read_photo_array(const Path& path) {
  Photo photo = [&] {
    const nb::gil_scoped_release gil_release;
    return read_photo(path);
  }();
  return make_numpy_array(std::move(photo));
}

}  // namespace

void bind_model(nb::module_& module) {
  bind_camera(module);
  bind_model_class(module);
  module.def(
      "read_model",
      [](const Path& path) { return SharedModel{std::make_shared<BundleFile>(read_bundle(Threads(0), path))}; },
      nb::arg("path"), nb::call_guard<nb::gil_scoped_release>(),
      "Reads a COLMAP directory, or a BAL, Bundler or NVM file, which may be compressed.");
  module.def(
      "write_model", write_model, nb::arg("model"), nb::arg("path"), nb::arg("options"),
      "Writes a model in the format `to`. The default is that of the path's extension, else the one it was read from.");
  module.def("read_photo", read_photo_array, nb::arg("path"), "Reads an image file as uint8 RGB [H, W, 3].");
  module.def("read_depth_map", read_map<1>, nb::arg("path"),
             "Reads a depth map of a workspace as [H, W]. Pixels without an estimate are zero.");
  module.def("read_normal_map", read_map<3>, nb::arg("path"), "Reads a normal map of a workspace as [H, W, 3].");
}

}  // namespace rayknit::python
