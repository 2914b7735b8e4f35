#include "rayknit/track/depth_tracker.h"

#include <fmt/format.h>

#include <cmath>

#include "rayknit/core/error.h"
#include "rayknit/track/rgbd/keyframe_images.h"
#include "rayknit/track/rgbd/pose_tracker.h"

namespace rayknit {
namespace rgbd {
namespace {

/// Fusing the keyframes again discards the other frames, so it waits until a surface has moved by this many voxels.
/// During tracking that is the width of the truncation band, beyond which a surface would be doubled.
constexpr double tracking_tolerance_voxels = 3;
constexpr double final_tolerance_voxels = 1;

void check_pose(const Pose& world_from_camera) {
  const auto& [rotation, translation] = world_from_camera;
  if (!std::isfinite(norm(translation))) {
    throw InputError(fmt::format("world_from_camera has the translation ({}, {}, {}), which must be finite",
                                 translation.x, translation.y, translation.z));
  }
  if (const double squared_length = square(rotation.w) + dot(rotation.axis, rotation.axis);
      !(abs(squared_length - 1) < 1e-4)) {
    throw InputError(fmt::format("world_from_camera has a quaternion of norm {}, and needs a unit quaternion",
                                 std::sqrt(squared_length)));
  }
}

}  // namespace

/// The implementation of DepthTracker. Poses do not depend on the volume.
class Tracker {
 public:
  Tracker(const Context& context, const RgbdSensor& sensor, const DepthTrackerOptions& options)
      : context_(context), sensor_(sensor), max_depth_m_(options.max_depth_m), volume_(context, sensor, options) {
    clear();
  }

  TrackedFrame track(const RgbdFrame& frame, const Pose& initial_world_from_camera) {
    if (volume_.empty()) check_pose(initial_world_from_camera);
    volume_.initialize(frame, initial_world_from_camera);
    const IcpResult alignment = poses_->track(frame, initial_world_from_camera);
    return {.world_from_camera = fuse_last_frame(), .alignment = alignment};
  }

  void fuse(const RgbdFrame& frame, const Pose& world_from_camera) {
    check_pose(world_from_camera);
    volume_.initialize(frame, world_from_camera);
    poses_->add_posed_frame(frame, world_from_camera);
    fuse_last_frame();
  }

  void clear() {
    volume_.clear();
    images_.reset();
    poses_.emplace(context_, sensor_, max_depth_m_);
    images_.emplace(context_, get_graph(), volume_);
  }

  void finish() {
    poses_->finish();
    images_->queue_corrections(final_tolerance_voxels);
    images_->fuse_queued();
  }

  [[nodiscard]] const KeyframeGraph& get_graph() const { return poses_->get_graph(); }

  const FusionVolume& complete_volume() {
    images_->fuse_queued();
    return volume_;
  }

 private:
  /// Returns the pose of the last frame, if it has one.
  std::optional<Pose> fuse_last_frame() {
    const KeyframeGraph& graph = get_graph();
    const std::size_t frame_index = graph.frames.size() - 1;
    images_->queue_corrections(tracking_tolerance_voxels);
    // One keyframe per frame rebuilds the volume without a stall.
    images_->fuse_queued(1);
    const surface::DepthImage& image = poses_->get_frame().get_image();
    std::optional<Pose> pose;
    if (graph.is_in_world(frame_index)) {
      pose = graph.compute_frame_pose(frame_index);
      volume_.integrate(image, *pose);
    }
    if (!graph.keyframes.empty() && graph.keyframes.back().frame_index == frame_index &&
        !graph.keyframes.back().is_redundant) {
      images_->add_last_keyframe(image, pose.has_value());
    }
    return pose;
  }

  const Context& context_;
  RgbdSensor sensor_;
  double max_depth_m_;
  FusionVolume volume_;
  std::optional<PoseTracker> poses_;
  std::optional<KeyframeImages> images_;
};

}  // namespace rgbd

DepthTracker::DepthTracker(const Context& context, const RgbdSensor& sensor, const DepthTrackerOptions& options)
    : tracker_(std::make_unique<rgbd::Tracker>(context, sensor, options)) {}

DepthTracker::DepthTracker(DepthTracker&& other) noexcept = default;
DepthTracker& DepthTracker::operator=(DepthTracker&& other) noexcept = default;
DepthTracker::~DepthTracker() = default;

TrackedFrame DepthTracker::track(const RgbdFrame& frame, const Pose& initial_world_from_camera) {
  return tracker_->track(frame, initial_world_from_camera);
}

void DepthTracker::fuse(const RgbdFrame& frame, const Pose& world_from_camera) {
  tracker_->fuse(frame, world_from_camera);
}

void DepthTracker::clear() { tracker_->clear(); }

void DepthTracker::finish() { tracker_->finish(); }

std::vector<std::optional<Pose>> DepthTracker::get_poses() const { return tracker_->get_graph().compute_world_poses(); }

TrackingQuality DepthTracker::get_quality() const { return tracker_->get_graph().compute_quality(); }

Mesh DepthTracker::mesh() const { return tracker_->complete_volume().extract_mesh(); }

const Volume& DepthTracker::volume() const { return tracker_->complete_volume().get_volume(); }

}  // namespace rayknit
