// Python's VideoTracker.

#include "call.h"
#include "host_arrays.h"
#include "rayknit/track/video/grid_maps.h"
#include "rayknit/track/video_tracker.h"
#include "task_context.h"
#include "tracking_quality.h"

namespace rayknit::python {
namespace {

using nb::handle;

class PythonVideoTracker {
 public:
  PythonVideoTracker(const std::optional<Camera>& camera, const nb::kwargs& arguments) {
    KeywordReader keywords(arguments);
    SurfaceOptions options;
    keywords.read_options(select_video_tracker_keywords(options));
    options_ = options.video;
    std::optional<Camera> second;
    keywords.read_value("second_camera", second);
    const nb::object pose = keywords.get_object("second_from_first");
    if (camera) camera_ = VideoCamera{*camera};
    if (pose.is_none() ? second.has_value() : !camera)
      throw InputError("a stereo pair requires both `camera` and `second_from_first`");
    if (!pose.is_none()) camera_->second = {second.value_or(*camera), to_pose(pose, "second_from_first")};
    task_context_.emplace(keywords);
    if (camera_) task_context_->run([&](const Context& context) { tracker_.emplace(context, *camera_, options_); });
  }

  nb::object track(handle image, handle second, std::optional<double> time) {
    VideoFrame frame{0, to_grayscale_image(image, "image"),
                     second.is_none() ? GreyImage() : to_grayscale_image(second, "second")};
    const std::optional<Pose> pose = task_context_->run([&](const Context& context) {
      if (!tracker_) tracker_.emplace(context, VideoCamera::guessed(frame.grey.width, frame.grey.height), options_);
      frame.time = time.value_or(static_cast<double>(tracker_->frames()));
      return tracker_->track(frame);
    });
    return pose ? make_numpy_array(*pose) : nb::none();
  }

  nb::list finish() {
    task_context_->run([&](const Context& /*context*/) {
      if (tracker_) tracker_->finish();
    });
    return get_segments();
  }

  nb::list get_segments() {
    std::vector<Segment> segments;
    task_context_->run([&](const Context& /*context*/) {
      if (tracker_) segments = tracker_->segments();
    });
    nb::list list;
    for (const Segment& segment : segments) {
      std::vector<double> times, poses;
      for (const TimedPose& pose : segment.poses) {
        times.push_back(pose.time);
        append_pose_rows(poses, pose.world_from_camera);
        poses.insert(poses.end(), {0, 0, 0, 1});
      }
      const auto make_index_array = [](const std::vector<std::size_t>& values) {
        return make_numpy_array(std::vector<std::int64_t>(values.begin(), values.end()), {values.size()});
      };
      nb::dict fields;
      fields["frames"] = make_index_array(segment.frames);
      fields["times"] = make_numpy_array(std::move(times), {segment.frames.size()});
      fields["world_from_camera"] = make_numpy_array(std::move(poses), {segment.frames.size(), 4, 4});
      fields["keyframes"] = make_index_array(segment.keyframes);
      fields["camera"] = segment.camera;
      fields["has_parallax"] = segment.has_parallax;
      fields["is_metric"] = segment.is_metric;
      fields["readout"] = segment.readout;
      std::vector<double> zooms = segment.zooms;
      zooms.resize(segment.frames.size(), 1);
      fields["zooms"] = make_numpy_array(std::move(zooms), {segment.frames.size()});
      list.append(fields);
    }
    return list;
  }

  nb::dict get_quality() {
    return make_quality_dict(task_context_->run(
        [&](const Context& /*context*/) { return tracker_ ? tracker_->get_quality() : TrackingQuality{}; }));
  }

  nb::list compute_depth_maps(std::size_t segment) {
    video::GridMaps maps = task_context_->run([&](const Context& context) {
      if (options_.method != TrackMethod::dense)
        throw InputError("`method` is 'patch', and depth_maps() requires 'dense'");
      if (!tracker_ || segment >= tracker_->segments().size() || !tracker_->graph(segment).has_depth) {
        throw InputError(fmt::format("`segment` is {}, and must be the index of a segment that has parallax", segment));
      }
      return video::compute_grid_maps(context, tracker_->graph(segment));
    });
    nb::list list;
    for (Image<float>& depth : maps.depths) list.append(make_numpy_array(std::move(depth)));
    return list;
  }

 private:
  std::optional<TaskContext> task_context_;
  std::optional<VideoCamera> camera_;
  VideoTrackerOptions options_;
  std::optional<VideoTracker> tracker_;
};

}  // namespace

void bind_video(nb::module_& module) {
  using nb::arg;
  nb::class_<PythonVideoTracker>(module, "VideoTracker", R"(Tracks a video's frames, one at a time.

Without a `camera` the focal length is estimated. A stereo pair has `second_from_first`, [4, 4] in metres, and a
`second_camera` if that differs. Images are uint8 grayscale, RGB or RGBA.)")
      .def(nb::init<const std::optional<Camera>&, const nb::kwargs&>(), arg("camera") = nb::none(), arg("options"))
      .def("track", &PythonVideoTracker::track, arg("image"), arg("second") = nb::none(), arg("time") = nb::none(),
           "Returns the current estimate of the frame's world_from_camera in the latest segment, or None.")
      .def("segments", &PythonVideoTracker::get_segments,
           "Returns a dict for each segment, which is a range of frames tracked without interruption.")
      .def("finish", &PythonVideoTracker::finish,
           "Runs global bundle adjustment and returns `segments()`. More frames may follow.")
      .def("get_quality", &PythonVideoTracker::get_quality, tracking_quality_doc)
      .def("depth_maps", &PythonVideoTracker::compute_depth_maps, arg("segment") = 0,
           "With method='dense', returns each keyframe's depth map, with a value for each 8 x 8 pixels. Zero is "
           "unknown.");
}

}  // namespace rayknit::python
