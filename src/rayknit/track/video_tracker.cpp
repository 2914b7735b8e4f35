#include "rayknit/track/video_tracker.h"

#include <algorithm>

#include "rayknit/track/video/intrinsics.h"
#include "rayknit/track/video/segment_tracker.h"
#include "rayknit/track/video/zoom.h"

namespace rayknit {
namespace {

Segment make_segment(const video::SegmentTracker& tracker, const video::KeyframeGraph& graph) {
  Segment segment;
  for (const video::TrackedFrame& frame : graph.frames) {
    segment.frames.push_back(frame.input_index);
    segment.poses.push_back({frame.time, graph.get_camera_from_world(frame).inverse()});
  }
  for (const video::Keyframe& keyframe : graph.keyframes) segment.keyframes.push_back(keyframe.frame_index);
  segment.camera = video::compute_refined_camera(graph, tracker.get_input_camera());
  segment.zooms = video::list_zooms(graph);
  segment.has_parallax = graph.has_depth;
  segment.readout = abs(graph.get_readout_fraction());
  segment.is_metric = graph.second_from_first.has_value();
  return segment;
}

}  // namespace

VideoTracker::VideoTracker(const Context& context, const VideoCamera& camera, const VideoTrackerOptions& options)
    : tracker_(std::make_unique<video::SegmentTracker>(context, camera, options)) {}
VideoTracker::VideoTracker(VideoTracker&&) noexcept = default;
VideoTracker& VideoTracker::operator=(VideoTracker&&) noexcept = default;
VideoTracker::~VideoTracker() = default;

std::optional<Pose> VideoTracker::track(const VideoFrame& frame) { return tracker_->add_frame(frame); }
void VideoTracker::finish() { tracker_->finalize_segments(); }

std::vector<Segment> VideoTracker::segments() const {
  std::vector<Segment> segments;
  for (const video::KeyframeGraph* graph : tracker_->list_graphs()) segments.push_back(make_segment(*tracker_, *graph));
  return segments;
}

TrackingQuality VideoTracker::get_quality() const {
  TrackingQuality quality{.confidences = std::vector<float>(frames())};
  for (const video::KeyframeGraph* graph : tracker_->list_graphs()) {
    for (const video::TrackedFrame& frame : graph->frames) quality.confidences[frame.input_index] = frame.confidence;
    quality.loops.append_range(graph->loops);
  }
  std::ranges::stable_sort(quality.loops, {}, &Loop::frame);
  return quality;
}

std::size_t VideoTracker::frames() const { return tracker_->get_input_count(); }
std::size_t VideoTracker::get_discarded_solution_count() const { return tracker_->get_discarded_solution_count(); }
const Context& VideoTracker::context() const { return tracker_->get_context(); }

const video::KeyframeGraph& VideoTracker::graph(std::size_t segment_index) const {
  return *tracker_->list_graphs().at(segment_index);
}

}  // namespace rayknit
