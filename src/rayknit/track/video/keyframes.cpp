#include "rayknit/track/video/keyframes.h"

#include <algorithm>
#include <span>

#include "rayknit/track/video/adjustment.h"
#include "rayknit/track/video/calibration.h"
#include "rayknit/track/video/depth_search.h"
#include "rayknit/track/video/edges.h"
#include "rayknit/track/video/readout.h"
#include "rayknit/track/video/zoom.h"

namespace rayknit::video {
namespace {

// The flow of the translation, or the total flow, that alone causes a keyframe, as a fraction of the image size.
constexpr float keyframe_parallax = 0.04f;
constexpr float keyframe_flow = 0.2f;
/// A lower inlier fraction also causes a keyframe.
constexpr float keyframe_inlier_fraction = 0.3f;
// Before there is depth, a keyframe requires a lower overlap than this, or both that inlier fraction and this flow.
constexpr float rotation_keyframe_overlap = 0.6f;
constexpr float rotation_keyframe_flow = 0.05f;
/// The number of latest keyframes that are adjusted when one is added.
constexpr int local_window_size = 6;

/// Scores the patches that the last keyframe's edges observe, and removes the outlier observations.
void update_inlier_scores(KeyframeGraph& graph) {
  for (Edge& edge : graph.keyframes.back().edges) {
    const PatchReprojector reprojector(graph.camera, graph.get_target_from_host(edge));
    std::vector<Patch>& patches = graph.keyframes[edge.host].patches;
    std::erase_if(edge.observations, [&](const PatchObservation& observation) {
      Patch& patch = patches[observation.patch_index];
      const ProjectedPatch projected = reprojector.project(patch);
      const bool is_inlier = projected.is_inlier(observation);
      patch.inlier_score += is_inlier ? 1 : -1;
      if (is_inlier) patch.information += projected.compute_information(observation);
      return !is_inlier;
    });
  }
}

/// Gives a negative score to each corner of the last keyframe whose neighbors are mostly outliers, as on a moving
/// object. An inlier there is likely to be a false match.
void reject_outlier_regions(KeyframeGraph& graph) {
  constexpr int radius_in_cells = 2;
  constexpr int inlier_weight = 7, outlier_weight = -10;
  const std::span corners = std::span(graph.keyframes.back().patches).first(graph.keyframes.back().corner_count);
  const float cells_per_px = 19 / graph.get_image_size_px();
  const auto get_cell = [&](Vec2f position) {
    return Vec2<int>{static_cast<int>(clamp(position.x, 0, graph.camera.width) * cells_per_px) + radius_in_cells,
                     static_cast<int>(clamp(position.y, 0, graph.camera.height) * cells_per_px) + radius_in_cells};
  };
  const Vec2<int> last_cell = get_cell({INFINITY, INFINITY});
  Image<int> cell_sums(last_cell.x + radius_in_cells + 1, last_cell.y + radius_in_cells + 1);
  for (const Patch& patch : corners) {
    const Vec2<int> cell = get_cell(patch.position);
    if (patch.inlier_score != 0)
      cell_sums.at(cell.x, cell.y) += patch.inlier_score > 0 ? inlier_weight : outlier_weight;
  }
  for (Patch& patch : corners) {
    const Vec2<int> cell = get_cell(patch.position);
    int sum = 0;
    for (int y = -radius_in_cells; y <= radius_in_cells; ++y) {
      for (int x = -radius_in_cells; x <= radius_in_cells; ++x) sum += cell_sums.at(cell.x + x, cell.y + y);
    }
    if (sum < 0) patch.inlier_score = min(patch.inlier_score, -1);
  }
}

std::vector<Patch> make_patches(const KeyframeGraph& graph, const Corners& corners) {
  std::vector<Patch> patches;
  for (const Vec2f& position : corners.positions) patches.push_back({position});
  if (!graph.is_dense) return patches;
  const auto compute_center = [](int cell) {
    return static_cast<float>(grid_cell_side * cell) + (grid_cell_side - 1) / 2.f;
  };
  for (int y = 0; y < graph.camera.height / grid_cell_side; ++y) {
    for (int x = 0; x < graph.camera.width / grid_cell_side; ++x)
      patches.push_back({{compute_center(x), compute_center(y)}});
  }
  return patches;
}

void adjust_local_window(const Context& context, KeyframeGraph& graph) {
  const int last_index = graph.get_last_keyframe_index();
  int first_index = last_index;
  while (first_index > max(last_index + 1 - local_window_size, 0) &&
         graph.keyframes[first_index].parent_index == first_index - 1)
    --first_index;
  const bool covers_graph = first_index == 0;
  GraphAdjustment adjustment(context, graph, last_index);
  adjustment.free_keyframes(first_index);
  if (graph.frames.back().is_zooming) {
    adjustment.free_zooms();
  } else if (graph.focal_length_mode == FocalLengthMode::estimated && last_index >= (graph.has_depth ? 2 : 1) &&
             covers_graph) {
    adjustment.free_intrinsics(make_intrinsics_unknowns(graph));
  }
  for (int i = first_index; i <= last_index; ++i) {
    for (const Edge& edge : graph.keyframes[i].edges) {
      if (!edge.is_loop || graph.open_loops.empty()) adjustment.add_edge(edge);
    }
  }
  adjustment.solve({{Loss::cauchy, 2, covers_graph ? 8 : 3}});
}

}  // namespace

bool should_add_keyframe(const KeyframeGraph& graph, int keyframe_index, const PoseEstimate& estimate) {
  if (needs_keyframe_for_zoom(graph, keyframe_index, estimate)) return true;
  const Flow flow = compute_flow(graph, graph.keyframes[keyframe_index], estimate.camera_from_world);
  const bool has_few_inliers = estimate.get_inlier_fraction() < keyframe_inlier_fraction;
  if (!graph.has_depth) {
    return flow.overlap < rotation_keyframe_overlap ||
           (has_few_inliers && flow.total_px > rotation_keyframe_flow * graph.get_image_size_px());
  }
  return flow.translation_px / keyframe_parallax + flow.total_px / keyframe_flow > graph.get_image_size_px() ||
         has_few_inliers;
}

void add_keyframe(const PyramidBuilder& builder, KeyframeGraph& graph, const Pose& camera_from_world, Pyramid pyramid,
                  const Corners& corners, const Pyramid& second_pyramid) {
  const std::size_t frame_index = graph.frames.size() - 1;
  graph.keyframes.push_back(
      {.frame_index = frame_index,
       .camera_from_world = camera_from_world,
       .patches = make_patches(graph, corners),
       .corner_count = static_cast<int>(corners.positions.size()),
       .sharpness = corners.sharpness,
       .pyramid = std::move(pyramid),
       .parent_index = graph.keyframes.empty() ? no_keyframe : graph.get_active_keyframe_index()});
  TrackedFrame& frame = graph.frames.back();
  frame.keyframe_index = graph.get_last_keyframe_index();
  frame.camera_from_keyframe = {};
  frame.edges = std::vector<Edge>();
  frame.angular_velocity = compute_angular_velocity(graph, frame_index);
  const RollingShutter shutter = graph.make_shutter(frame.angular_velocity, frame.zoom);
  for (Patch& patch : graph.keyframes.back().patches) patch.position = shutter.undistort(patch.position);

  if (graph.has_depth) search_depths(builder, graph, second_pyramid);
  add_keyframe_edges(builder, graph, second_pyramid);
  adjust_local_window(builder.get_context(), graph);
  if (graph.has_depth) {
    update_inlier_scores(graph);
    reject_outlier_regions(graph);
  }
}

}  // namespace rayknit::video
