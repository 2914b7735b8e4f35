#include "rayknit/pipeline/stages/video_results.h"

#include <algorithm>

#include "rayknit/image/masks.h"
#include "rayknit/io/colmap_map.h"
#include "rayknit/io/mask_file.h"
#include "rayknit/io/photo.h"
#include "rayknit/io/ply.h"
#include "rayknit/io/trajectory.h"
#include "rayknit/track/video/intrinsics.h"
#include "rayknit/track/video/overlay.h"
#include "rayknit/track/video/sparse_model.h"

namespace rayknit::pipeline {
namespace {

Rgba sample_nearest_color(const Photo& photo, Vec2d pixel) {
  return photo.at(static_cast<int>(clamp(pixel.x, 0, photo.width - 1)),
                  static_cast<int>(clamp(pixel.y, 0, photo.height - 1)));
}

}  // namespace

std::size_t find_main_segment(const std::vector<Segment>& segments) {
  const auto get_priority = [](const Segment& segment) {
    return std::pair(segment.has_parallax, segment.frames.size());
  };
  return std::ranges::max_element(segments, {}, get_priority) - segments.begin();
}

std::vector<std::size_t> list_lost_frames(const std::vector<Segment>& segments, std::size_t frame_count) {
  std::vector<bool> has_pose(frame_count);
  for (const Segment& segment : segments) {
    for (const std::size_t frame_index : segment.frames) has_pose[frame_index] = true;
  }
  std::vector<std::size_t> lost_frames;
  for (std::size_t i = 0; i < frame_count; ++i) {
    if (!has_pose[i]) lost_frames.push_back(i);
  }
  return lost_frames;
}

TrackReport make_track_report(const io::VideoSequence& video, TrackMethod method, const VideoTracker& tracker,
                              const std::vector<Segment>& segments) {
  const std::size_t main_index = find_main_segment(segments);
  const Segment& main = segments[main_index];
  VideoReport report{.layout = video.layout,
                     .method = track_method_names.at(static_cast<std::size_t>(method)),
                     .keyframes = main.keyframes.size(),
                     .is_metric = main.is_metric,
                     .camera = main.camera,
                     .readout = main.readout,
                     .main_segment = main_index,
                     .discarded_solution_count = tracker.get_discarded_solution_count(),
                     .zooms = main.zooms};
  for (const Segment& segment : segments)
    report.segments.push_back(
        {segment.frames.front(), segment.frames.back(), segment.frames.size(), segment.has_parallax});
  return {.frames = tracker.frames(),
          .lost_frames = list_lost_frames(segments, tracker.frames()),
          .video = std::move(report),
          .quality = tracker.get_quality()};
}

void write_trajectories(const Workspace& workspace, const std::vector<Segment>& segments) {
  write_trajectory(workspace.get_trajectory_path(), segments[find_main_segment(segments)].poses);
  if (segments.size() == 1) return;
  for (std::size_t i = 0; i < segments.size(); ++i) write_trajectory(workspace.get_segment_path(i), segments[i].poses);
}

void write_keyframe_maps(const Threads& threads, const Workspace& workspace, const io::VideoSequence& video,
                         const video::KeyframeGraph& graph, const Segment& segment, video::GridMaps& maps) {
  std::vector<std::size_t> frame_indices;
  for (const std::size_t keyframe : segment.keyframes) frame_indices.push_back(segment.frames[keyframe]);
  io::read_color_frames(threads, video, frame_indices, [&](std::size_t i, const Photo& photo) {
    write_colmap_map(workspace.get_keyframe_map_path(frame_indices[i]), maps.depths[i]);
    const Camera camera =
        video::scale_focal_length(segment.camera, segment.zooms.empty() ? 1 : segment.zooms[segment.keyframes[i]]);
    for (CloudPoint& point : maps.cloud.parts[i].points) {
      const Vec3d point_in_camera = graph.keyframes[i].camera_from_world.rotation * cast<double>(point.position);
      point.colour = sample_nearest_color(photo, camera.project(point_in_camera).value_or(Vec2d{0, 0}));
    }
  });
  write_ply(threads, workspace.get_keyframe_cloud_path(), maps.cloud);
}

Model write_stereo_keyframes(const Threads& threads, const Path& image_directory, const io::VideoSequence& video,
                             const video::KeyframeGraph& graph, const Camera& camera) {
  const std::vector<int> keyframe_indices = video::select_stereo_keyframes(graph);
  Model model = video::build_sparse_model(graph, keyframe_indices, camera);
  if (model.points.empty()) return model;
  std::vector<std::size_t> frame_indices;
  for (const int keyframe : keyframe_indices)
    frame_indices.push_back(graph.frames[graph.keyframes[keyframe].frame_index].input_index);
  const Photo overlay_mask = video::compute_overlay_mask(graph, camera);
  io::read_color_frames(threads, video, frame_indices, [&](std::size_t i, Photo photo) {
    if (overlay_mask.pixels() > 0) apply_mask(overlay_mask, photo);
    const PosedImage& image = model.images[i];
    write_photo(image_directory / image.name, photo);
    if (has_mask(photo) || !video.get_mask_path(frame_indices[i]).empty())
      write_mask(image_directory / (image.name + ".png"), photo);
    for (const Keypoint& keypoint : image.keypoints) {
      SparsePoint& point = model.points[keypoint.point_id - 1];
      if (point.track.front().image_id != image.id) continue;
      const Rgba color = sample_nearest_color(photo, keypoint.pixel);
      point.colour = {static_cast<std::uint8_t>(color), static_cast<std::uint8_t>(color >> 8),
                      static_cast<std::uint8_t>(color >> 16)};
    }
  });
  return model;
}

}  // namespace rayknit::pipeline
