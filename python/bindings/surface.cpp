// Python's DepthTracker.

#include <nanobind/stl/array.h>

#include "call.h"
#include "host_arrays.h"
#include "rayknit/mesh/vertex_normals.h"
#include "rayknit/track/depth_tracker.h"
#include "rayknit/track/rgbd/thumbnail.h"
#include "task_context.h"
#include "tracking_quality.h"

namespace rayknit::python {
namespace {

using nb::handle;

/// Without `units_per_metre`, floating-point depths whose median is below this are in metres, not millimetres.
constexpr double max_median_in_metres = 50;

/// Keeps uint16 values, and converts any other type to float32.
SensorDepth to_sensor_depth(const nb::object& host_array) {
  const auto copy_as = [&]<class T>(T /*type*/, const char* type) -> SensorDepth {
    const auto values = nb::cast<HostArray<T>>(to_numpy(host_array, "depth", type, 2));
    expect_at_most("depth", std::max(values.shape_ptr()[0], values.shape_ptr()[1]), max_image_side, "pixels a side");
    Image<T> image(static_cast<int>(values.shape(1)), static_cast<int>(values.shape(0)));
    std::copy_n(values.data(), values.size(), image.values.data());
    return image;
  };
  return host_array.attr("dtype").equal(nb::str("uint16")) ? copy_as(std::uint16_t{}, "uint16")
                                                           : copy_as(0.f, "float32");
}

class PythonDepthTracker {
 public:
  PythonDepthTracker(const Camera& camera, const nb::kwargs& arguments) {
    KeywordReader keywords(arguments);
    RgbdSensor sensor{camera.paraxial()};
    if (!camera.is_pinhole()) sensor.depth_lens = camera;
    std::optional<Camera> color_camera;
    keywords.read_value("colour_camera", color_camera);
    if (color_camera) sensor.colour_camera = color_camera->paraxial();
    if (color_camera && !color_camera->is_pinhole()) sensor.colour_lens = color_camera;
    std::array<double, 3> color_position{};
    keywords.read_value("colour_position_m", color_position);
    sensor.colour_position_m = {color_position[0], color_position[1], color_position[2]};
    SurfaceOptions options;
    keywords.read_options(select_depth_tracker_keywords(options));
    sensor.units_per_metre = options.recording.units_per_metre.value_or(sensor.units_per_metre);
    if (options.recording.units_per_metre) float_depth_scale_ = 1.f;
    task_context_.emplace(keywords);
    camera_ = sensor.depth_camera;
    task_context_->run([&](const Context& context) { tracker_.emplace(context, sensor, options.tracker); });
  }

  nb::object track(handle depth, handle color, handle start, std::optional<double> time) {
    RgbdFrame frame = to_rgbd_frame(depth, color);
    frame.time = time;
    const Pose initial_pose = start.is_none() ? Pose{} : to_pose(start, "start");
    const TrackedFrame tracked =
        task_context_->run([&](const Context& /*context*/) { return tracker_->track(frame, initial_pose); });
    return tracked.world_from_camera ? make_numpy_array(*tracked.world_from_camera) : nb::none();
  }

  void fuse(handle depth, handle color, handle world_from_camera) {
    const RgbdFrame frame = to_rgbd_frame(depth, color);
    const Pose pose = to_pose(world_from_camera, "world_from_camera");
    task_context_->run([&](const Context& /*context*/) { tracker_->fuse(frame, pose); });
  }

  void clear() {
    task_context_->run([&](const Context& /*context*/) { tracker_->clear(); });
  }

  nb::list finish() {
    task_context_->run([&](const Context& /*context*/) { tracker_->finish(); });
    return get_poses();
  }

  nb::list get_poses() {
    nb::list poses;
    for (const std::optional<Pose>& pose :
         task_context_->run([&](const Context& /*context*/) { return tracker_->get_poses(); }))
      poses.append(pose ? make_numpy_array(*pose) : nb::none());
    return poses;
  }

  nb::dict get_quality() {
    return make_quality_dict(task_context_->run([&](const Context& /*context*/) { return tracker_->get_quality(); }));
  }

  nb::dict extract_mesh() {
    const auto mesh = std::make_shared<Mesh>();
    const auto normals = std::make_shared<std::vector<Vec3f>>();
    std::vector<double> vertices;
    task_context_->run([&](const Context& /*context*/) {
      *mesh = tracker_->mesh();
      *normals = meshing::compute_vertex_normals(*mesh);
      vertices.reserve(3 * mesh->vertices.size());
      for (const MeshVertex& vertex : mesh->vertices) {
        const Vec3d position = mesh->origin + cast<double>(vertex.position);
        vertices.insert(vertices.end(), {position.x, position.y, position.z});
      }
    });
    const std::size_t vertex_count = mesh->vertices.size();
    nb::dict arrays;
    arrays["vertices"] = make_numpy_array(std::move(vertices), {vertex_count, 3});
    arrays["normals"] = make_numpy_view(normals, &normals->front().x, {vertex_count, 3});
    arrays["colours"] = make_numpy_view(mesh, reinterpret_cast<std::uint8_t*>(&mesh->vertices.front().colour),
                                        {vertex_count, 3}, {sizeof(MeshVertex), 1});
    arrays["triangles"] = make_numpy_view(mesh, mesh->triangles.front().data(), {mesh->triangles.size(), 3});
    return arrays;
  }

  nb::dict render_view(handle world_from_camera, const std::optional<Camera>& render_camera) {
    const Pose pose = to_pose(world_from_camera, "world_from_camera");
    if (render_camera && !render_camera->is_pinhole())
      throw InputError("`camera` has distortion, and render() requires a pinhole camera");
    const Pinhole camera = render_camera ? render_camera->paraxial() : camera_;
    Rendering rendering =
        task_context_->run([&](const Context& /*context*/) { return render(tracker_->volume(), camera, pose); });
    nb::dict arrays;
    arrays["depth"] = make_numpy_array(std::move(rendering.depth));
    arrays["normal"] = make_numpy_array(std::move(rendering.normal));
    arrays["shaded"] = make_numpy_array(std::move(rendering.shaded));
    return arrays;
  }

 private:
  RgbdFrame to_rgbd_frame(handle depth, handle color) {
    const nb::object host_depth = get_array_library(depth, "depth").to_numpy(depth);
    RgbdFrame frame{to_sensor_depth(host_depth), color.is_none() ? Photo() : to_photo(color, "colour")};
    if (!host_depth.attr("dtype").attr("kind").equal(nb::str("f"))) return frame;
    if (!float_depth_scale_) {
      const double median = rgbd::compute_median_depth_m(frame, 1, INFINITY);
      if (median == 0) return frame;
      float_depth_scale_ = median < max_median_in_metres ? 1000.f : 1.f;
    }
    if (const float scale = *float_depth_scale_; scale != 1) {
      // 65535 marks a missing depth in any unit.
      for (float& value : std::get<Image<float>>(frame.depth).values) value = value == 65535 ? 0 : scale * value;
    }
    return frame;
  }

  /// Converts floating-point depths to the tracker's unit. Unset until the first such frame with a valid depth.
  std::optional<float> float_depth_scale_;
  std::optional<TaskContext> task_context_;
  Pinhole camera_;
  std::optional<DepthTracker> tracker_;
};

}  // namespace

void bind_surface(nb::module_& module) {
  using nb::arg;
  nb::class_<PythonDepthTracker>(module, "DepthTracker", R"(Tracks and fuses RGB-D frames, one at a time.

`depth` is [H, W], with `units_per_metre` units in a metre. Without that option it is in millimetres, except that
floating-point depths are in metres if the median of the first frame is below 50. `colour` is uint8 grayscale, RGB or
RGBA, or None. Poses are world_from_camera, [4, 4], in metres.)")
      .def(nb::init<const Camera&, const nb::kwargs&>(), arg("camera"), arg("options"))
      .def("track", &PythonDepthTracker::track, arg("depth"), arg("colour") = nb::none(), arg("start") = nb::none(),
           arg("time") = nb::none(),
           "Tracks and fuses a frame. Returns its pose, or None if tracking failed. `start` is the first frame's pose. "
           "With `time`, in seconds, dropped frames are recognized.")
      .def("finish", &PythonDepthTracker::finish,
           "Adjusts all keyframes together and returns `get_poses()`. More frames may follow.")
      .def("get_poses", &PythonDepthTracker::get_poses,
           "Returns the pose of each frame so far, with the corrections of later loops, or None for a lost frame.")
      .def("get_quality", &PythonDepthTracker::get_quality, tracking_quality_doc)
      .def("fuse", &PythonDepthTracker::fuse, arg("depth"), make_nullable_arg("colour"), arg("world_from_camera"),
           "Fuses a frame at a known pose.")
      .def("clear", &PythonDepthTracker::clear,
           "Clears the volume and the poses, so that frames can be fused again at corrected poses.")
      .def("mesh", &PythonDepthTracker::extract_mesh,
           "Returns `vertices`, `normals` and `colours`, each [n, 3], and `triangles` [m, 3].")
      .def("render", &PythonDepthTracker::render_view, arg("world_from_camera"), arg("camera") = nb::none(),
           "Ray casts the surface from a pose. Returns `depth` in metres, `normal` and `shaded`.");
}

}  // namespace rayknit::python
