#include <nanobind/stl/unique_ptr.h>

#include "call.h"
#include "host_arrays.h"
#include "model.h"
#include "rayknit/core/timer.h"
#include "rayknit/io/colmap_bundle.h"
#include "rayknit/pipeline/brief_conversion.h"
#include "rayknit/pipeline/reconstruct.h"
#include "rayknit/stereo/fuse.h"
#include "task_context.h"

namespace rayknit::python {
namespace {

/// Python's DepthMaps. It owns the context, which must outlive the maps.
struct PythonDepthMaps {
  std::unique_ptr<TaskContext> task_context;
  PosedMaps posed_maps;
};

ReconstructOptions read_reconstruct_options(KeywordReader& keywords) {
  ReconstructOptions options;
  keywords.read_options(select_reconstruct_keywords(options));
  if (const nb::object adjust = keywords.get_object("adjust"); nb::isinstance<nb::dict>(adjust)) {
    KeywordReader adjust_keywords(nb::borrow<nb::dict>(adjust));
    options.adjust = AdjustModelOptions{};
    adjust_keywords.read_options(select_solver_keywords(*options.adjust));
    adjust_keywords.reject_unknown();
  } else if (nb::bool_(adjust)) {
    options.adjust = AdjustModelOptions{};
  }
  return options;
}

template <class Options>
Options read_all_options(KeywordReader& keywords) {
  Options options{};
  keywords.read_options(pipeline::make_option_table(options));
  return options;
}

void emit_warnings(const std::vector<std::string>& warnings) {
  for (const std::string& warning : warnings) {
    if (PyErr_WarnFormat(PyExc_UserWarning, 1, "%s", warning.c_str()) != 0) throw nb::python_error();
  }
}

nb::object to_report_dict(const Report& report) {
  emit_warnings(report.warnings);
  return nb::module_::import_("json").attr("loads")(report.json());
}

template <Report (*task)(const Context&, const Path&, const Path&, const ReconstructOptions&)>
nb::object run_reconstruct_task(const Path& input, const Path& output, const nb::kwargs& arguments) {
  KeywordReader keywords(arguments);
  const ReconstructOptions options = read_reconstruct_options(keywords);
  return to_report_dict(TaskContext(keywords, {.opens_device_in_background = true}).run([&](const Context& context) {
    return task(context, input, output, options);
  }));
}

template <class Options, Report (*task)(const Context&, const Path&, const Path&, const Options&)>
nb::object run_file_task(const Path& input, const Path& output, const nb::kwargs& arguments) {
  KeywordReader keywords(arguments);
  const auto options = read_all_options<Options>(keywords);
  return to_report_dict(TaskContext(keywords, {.opens_device_in_background = true}).run([&](const Context& context) {
    return task(context, input, output, options);
  }));
}

template <class Options, Report (*task)(const Context&, const Path&, const Options&)>
nb::object run_workspace_task(const Path& workspace, const nb::kwargs& arguments) {
  KeywordReader keywords(arguments);
  const auto options = read_all_options<Options>(keywords);
  return to_report_dict(TaskContext(keywords, {.opens_device_in_background = true}).run([&](const Context& context) {
    return task(context, workspace, options);
  }));
}

nb::object run_convert(const Path& input, const Path& output, const nb::kwargs& arguments) {
  KeywordReader keywords(arguments);
  const auto options = read_all_options<ConvertOptions>(keywords);
  TaskContext task_context(keywords, {.is_brief = pipeline::is_brief_conversion(output, options)});
  return to_report_dict(
      task_context.run([&](const Context& context) { return convert(context, input, output, options); }));
}

nb::object run_demo(const Path& output, const nb::kwargs& arguments) {
  KeywordReader keywords(arguments);
  const ReconstructOptions options = read_reconstruct_options(keywords);
  const auto scene = read_all_options<SyntheticOptions>(keywords);
  return to_report_dict(
      TaskContext(keywords).run([&](const Context& context) { return demo(context, output, options, scene); }));
}

nb::object run_adjust(const Path& input, const Path& output, const nb::kwargs& arguments) {
  KeywordReader keywords(arguments);
  const auto options = read_all_options<AdjustModelOptions>(keywords);
  const auto to = read_all_options<std::optional<BundleFormat>>(keywords);
  return to_report_dict(TaskContext(keywords, {.is_brief = is_small_model(input), .opens_device_in_background = true})
                            .run([&](const Context& context) { return adjust(context, input, output, options, to); }));
}

nb::tuple run_adjust_in_memory(const SharedModel& model, const nb::kwargs& arguments) {
  KeywordReader keywords(arguments);
  AdjustModelOptions options;
  keywords.read_options(select_solver_keywords(options));
  pipeline::validate_options(options);
  Report report;
  const SharedModel adjusted{TaskContext(keywords).run([&](const Context& context) {
    const Timer timer;
    auto file = std::make_shared<BundleFile>(*model.file);
    adjust_model(context, *file, options, report);
    report.finalize(context, timer.get_elapsed_seconds());
    return file;
  })};
  return nb::make_tuple(adjusted, to_report_dict(report));
}

std::unique_ptr<PythonDepthMaps> run_stereo_in_memory(const SharedModel& model, const nb::iterable& images,
                                                      const nb::kwargs& arguments) {
  KeywordReader keywords(arguments);
  ReconstructOptions options;
  keywords.read_options(select_stereo_keywords(options));
  auto task_context = std::make_unique<TaskContext>(keywords);
  std::vector<Photo> photos;
  for (const nb::handle image : images)
    photos.push_back(to_photo(image, fmt::format("images[{}]", photos.size()).c_str()));
  PosedMaps posed_maps = task_context->run(
      [&](const Context& context) { return stereo(context, io::to_model(*model.file), std::move(photos), options); });
  auto maps = std::make_unique<PythonDepthMaps>(PythonDepthMaps{std::move(task_context), std::move(posed_maps)});
  emit_warnings(maps->posed_maps.warnings);
  return maps;
}

nb::dict download_view(const PythonDepthMaps& maps, int view, bool filtered) {
  const int view_count = static_cast<int>(maps.posed_maps.model.images.size());
  if (!is_in_range(view, view_count))
    throw nb::index_error(
        fmt::format("`view` is {}, and must be at least 0 and less than {}", view, view_count).c_str());
  DepthMap map;
  maps.task_context->run(
      [&](const Context& /*context*/) { maps.posed_maps.result.maps.download(view, map, filtered); });
  nb::dict arrays;
  arrays["depth"] = make_numpy_array(std::move(map.depth));
  arrays["normal"] = make_numpy_array(std::move(map.normal));
  arrays["confidence"] = make_numpy_array(std::move(map.confidence));
  return arrays;
}

nb::dict run_fuse_in_memory(const PythonDepthMaps& maps) {
  std::vector<double> points;
  std::vector<float> normals;
  std::vector<Rgba> colors;
  maps.task_context->run([&](const Context& /*context*/) {
    for (const CloudPart& part : fuse(maps.posed_maps.result.maps).parts) {
      for (const CloudPoint& point : part.points) {
        const Vec3d position = part.origin + cast<double>(point.position);
        points.insert(points.end(), {position.x, position.y, position.z});
        normals.insert(normals.end(), {point.normal.x, point.normal.y, point.normal.z});
        colors.push_back(point.colour);
      }
    }
  });
  const std::size_t point_count = colors.size();
  const auto owner = std::make_shared<std::vector<Rgba>>(std::move(colors));
  nb::dict arrays;
  arrays["points"] = make_numpy_array(std::move(points), {point_count, 3});
  arrays["normals"] = make_numpy_array(std::move(normals), {point_count, 3});
  arrays["colours"] = make_numpy_view(owner, reinterpret_cast<std::uint8_t*>(owner->data()), {point_count, 3}, {4, 1});
  return arrays;
}

}  // namespace

void bind_pipeline(nb::module_& module) {
  using nb::arg;
  nb::class_<PythonDepthMaps>(module, "DepthMaps",
                              "The result of `stereo` in memory. The maps stay on the device that computed them.")
      .def("__len__", [](const PythonDepthMaps& maps) { return maps.posed_maps.model.images.size(); })
      .def("download", download_view, arg("view"), arg("filtered") = true,
           "Returns `depth` [H, W], `normal` [H, W, 3] and `confidence` [H, W] of a view. Pixels without an estimate "
           "are zero.")
      .def_prop_ro(
          "model",
          [](const PythonDepthMaps& maps) {
            return SharedModel{
                std::make_shared<BundleFile>(io::to_bundle_file(maps.posed_maps.model, ModelEncoding::binary))};
          },
          "The model of the maps: its cameras are undistorted, and downscaled according to the options.");

  module.def("reconstruct", run_reconstruct_task<reconstruct>, arg("input"), arg("output"), arg("options"),
             R"(Reconstructs a textured mesh from photos, a video or an RGB-D recording. Returns the report.

The options are the command's flags, with underscores. `adjust` is True, or a dict of the options of `adjust()`.
`progress(stage, fraction)` is called periodically. An exception from it, or Ctrl-C, cancels the task.)");
  module.def(
      "stereo", run_stereo_in_memory, arg("model"), arg("images"), arg("options"),
      "Computes the depth maps of `model`. `images` are in the model's order, as uint8 RGB arrays [H, W, 3], or with "
      "alpha as a mask.");
  module.def("stereo", run_reconstruct_task<stereo>, arg("input"), arg("output"), arg("options"),
             "Runs `reconstruct` on photos or a video, up to the depth maps. Returns the report.");
  module.def("fuse", run_fuse_in_memory, arg("maps"),
             "Fuses `maps` into a point cloud. Returns `points`, `normals` and `colours`, each [n, 3].");
  module.def("fuse", run_workspace_task<FuseOptions, fuse>, arg("workspace"), arg("options"),
             "Fuses the depth maps of a workspace into its fused.ply. Returns the report.");
  module.def("track", run_file_task<SurfaceOptions, track>, arg("input"), arg("output"), arg("options"),
             "Tracks a video or an RGB-D recording, and writes output/trajectory.txt. Returns the report.");
  module.def(
      "mesh", run_file_task<SurfaceOptions, mesh>, arg("input"), arg("output"), arg("options"),
      "Meshes a recording with poses, or the depth maps of a workspace, into output/mesh.ply. Returns the report.");
  module.def("sfm", run_file_task<SfmOptions, sfm>, arg("input"), arg("output"), arg("options"),
             "Estimates the cameras of a directory of photos, and writes output/sparse/0. Returns the report.");
  module.def("texture", run_workspace_task<TextureOptions, texture>, arg("workspace"), arg("options"),
             "Simplifies and textures the mesh of a workspace, and writes its textured.glb. Returns the report.");
  module.def("convert", run_convert, arg("input"), arg("output"), arg("options"),
             "Exports results or a model for a trainer or another tool. Returns the report.");
  module.def("demo", run_demo, arg("output"), arg("options"),
             "Renders the built-in scene into output/input, reconstructs it, and returns the report with its error.");
  module.def("adjust", run_adjust_in_memory, arg("model"), arg("options"),
             "Runs sparse bundle adjustment with the command's options. Returns a new model and the report.");
  module.def("adjust", run_adjust, arg("input"), arg("output"), arg("options"),
             "Adjusts the model at `input`, and writes it to `output`. Returns the report.");
}

}  // namespace rayknit::python
