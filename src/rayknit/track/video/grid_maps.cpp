#include "rayknit/track/video/grid_maps.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <span>

#include "rayknit/compute/scratch.h"
#include "rayknit/surface/normals.h"
#include "rayknit/track/frame_geometry.h"
#include "rayknit/track/video/keyframes.h"

namespace rayknit::video {
namespace {

/// The number of keyframes on either side that are tested for a consistent depth.
constexpr int consistency_radius = 3;
constexpr float min_consistent_view_count = 2;
/// The largest difference between consistent depths, as a fraction of the keyframe's median depth.
constexpr float consistency_tolerance = 0.02f;
/// The largest standard deviation of a grid cell's depth, as a fraction of that depth.
constexpr float max_cell_depth_deviation = 0.05f;
constexpr int grid_keyframes_per_batch = 256;

void estimate_part_normals(const Context& context, CloudPart& part) {
  if (part.points.empty()) return;
  constexpr std::int64_t stride = sizeof(CloudPoint) / sizeof(float);
  const std::int64_t point_count = std::ssize(part.points);
  Scratch scratch(context.get_arena());
  CloudPoint* device_points = scratch.upload(part.points);
  auto* device_normals = scratch.allocate<Vec3f>(part.points.size());
  estimate_normals(context, View<float, 2>{&device_points->position.x, {point_count, 3}, {stride, 1}},
                   view_of(&device_normals->x, {point_count, 3}), {}, {12, Vec3d{0, 0, 0}});
  std::vector<Vec3f> normals(part.points.size());
  context.backend().download(normals.data(), device_normals, normals.size() * sizeof(Vec3f));
  for (std::size_t i = 0; i < normals.size(); ++i) part.points[i].normal = normals[i];
}

/// Returns the disparity at `position`, in units of grid cells, or zero. It is interpolated if the four nearest cells
/// are on one surface, and otherwise that of the nearest.
float sample_grid_disparity(std::span<const Patch> grid, const Pinhole& grid_camera, Vec2f position) {
  constexpr float max_surface_disparity_ratio = 1.2f;
  const auto get_disparity = [&](float x, float y) {
    if (min(x, y) < 0 || x >= static_cast<float>(grid_camera.width) || y >= static_cast<float>(grid_camera.height))
      return 0.f;
    const Patch& patch = grid[static_cast<int>(y) * grid_camera.width + static_cast<int>(x)];
    const bool is_valid =
        patch.inlier_score > 0 && patch.information * square(max_cell_depth_deviation * patch.disparity) > 1;
    return is_valid ? patch.disparity : 0;
  };
  const float x = std::floor(position.x), y = std::floor(position.y);
  const std::array cells = {get_disparity(x, y), get_disparity(x + 1, y), get_disparity(x, y + 1),
                            get_disparity(x + 1, y + 1)};
  if (std::ranges::max(cells) > max_surface_disparity_ratio * std::ranges::min(cells))
    return get_disparity(std::round(position.x), std::round(position.y));
  return std::lerp(std::lerp(cells[0], cells[1], position.x - x), std::lerp(cells[2], cells[3], position.x - x),
                   position.y - y);
}

/// Resamples a keyframe's grid, which is regular in its distorted image, for `grid_camera`.
void append_disparity_map(const KeyframeGraph& graph, int keyframe_index, const Pinhole& grid_camera,
                          std::vector<float>& disparities) {
  const Keyframe& keyframe = graph.keyframes[keyframe_index];
  const RollingShutter shutter = graph.get_keyframe_shutter(keyframe_index);
  constexpr float center = (grid_cell_side - 1) / 2.f;
  for (int y = 0; y < grid_camera.height; ++y) {
    for (int x = 0; x < grid_camera.width; ++x) {
      const Vec2f pixel = shutter.distort(
          {static_cast<float>(grid_cell_side * x) + center, static_cast<float>(grid_cell_side * y) + center});
      disparities.push_back(
          sample_grid_disparity(std::span(keyframe.patches).subspan(keyframe.corner_count), grid_camera,
                                {(pixel.x - center) / grid_cell_side, (pixel.y - center) / grid_cell_side}));
    }
  }
}

/// Appends the maps and cloud parts of the keyframes from `begin` up to `end`.
void append_grid_maps(const Context& context, const KeyframeGraph& graph, int begin, int end, GridMaps& result) {
  const int first = max(begin - consistency_radius, 0);
  const std::int64_t count = min(end + consistency_radius, graph.get_last_keyframe_index() + 1) - first;
  const std::int64_t width = result.camera.width, height = result.camera.height;
  std::vector<float> poses(7 * count), rotations(7 * count), disparities, thresholds;
  for (int i = 0; i < count; ++i) {
    const Keyframe& keyframe = graph.keyframes[first + i];
    FramePose::of(keyframe.camera_from_world * graph.keyframes[begin].camera_from_world.inverse())
        .write(view_of(poses.data(), {count, 7}), i);
    FramePose::of({keyframe.camera_from_world.rotation.inverse()}).write(view_of(rotations.data(), {count, 7}), i);
    thresholds.push_back(consistency_tolerance / keyframe.median_disparity);
    append_disparity_map(graph, first + i, result.camera, disparities);
  }
  std::vector<std::int64_t> frame_indices(count);
  std::iota(frame_indices.begin(), frame_indices.end(), 0);
  const auto [fx, fy, cx, cy] = to_intrinsics(result.camera);
  Scratch scratch(context.get_arena());
  DisparityMaps maps{view_of(scratch.upload(poses), {count, 7}),
                     view_of(scratch.upload(std::vector{fx, fy, cx, cy}), {1, 4}),
                     view_of(scratch.upload(disparities), {count, height, width})};
  // One buffer holds the consistent view counts of all cells, followed by their points.
  const auto view_counts = view_of(scratch.allocate<float>(4 * disparities.size()), {count, height, width});
  depth_filter(context, maps, view_of(scratch.upload(frame_indices), {count}),
               view_of(scratch.upload(thresholds), {count}), {-3, -2, -1, 1, 2, consistency_radius}, view_counts);
  maps.poses = view_of(scratch.upload(rotations), {count, 7});
  iproj(context, maps, view_of(view_counts.data + view_counts.size(), {count, height, width, 3}));
  std::vector<float> output(4 * disparities.size());
  context.backend().download(output.data(), view_counts.data, output.size() * sizeof(float));

  for (int i = begin; i < end; ++i) {
    Image<float>& depth = result.depths.emplace_back(result.camera.width, result.camera.height);
    CloudPart& part = result.cloud.parts.emplace_back(
        CloudPart{graph.keyframes[i].camera_from_world.centre(), {static_cast<std::uint32_t>(i)}, {}});
    for (std::size_t pixel = 0; pixel < depth.pixels(); ++pixel) {
      const std::size_t index = (i - first) * depth.pixels() + pixel;
      if (disparities[index] == 0 || output[index] < min_consistent_view_count) continue;
      depth.values[pixel] = 1 / disparities[index];
      const float* point = &output[disparities.size() + 3 * index];
      part.points.push_back(
          {.position = {point[0], point[1], point[2]}, .normal = {0, 0, 0}, .colour = rgba(0, 0, 0), .seen_by = 1});
    }
    estimate_part_normals(context, part);
  }
}

}  // namespace

GridMaps compute_grid_maps(const Context& context, const KeyframeGraph& graph) {
  const Pinhole& camera = graph.camera;
  GridMaps result{.camera = {.width = camera.width / grid_cell_side,
                             .height = camera.height / grid_cell_side,
                             .fx = camera.fx / grid_cell_side,
                             .fy = camera.fy / grid_cell_side,
                             .cx = camera.cx / grid_cell_side,
                             .cy = camera.cy / grid_cell_side}};
  result.cloud.resolution = 1 / (graph.keyframes.front().median_disparity * camera.fx);
  const int keyframe_count = static_cast<int>(graph.keyframes.size());
  for (int begin = 0; begin < keyframe_count; begin += grid_keyframes_per_batch)
    append_grid_maps(context, graph, begin, min(begin + grid_keyframes_per_batch, keyframe_count), result);
  return result;
}

}  // namespace rayknit::video
