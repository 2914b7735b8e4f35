#include "rayknit/track/video/depth_search.h"

#include <ranges>
#include <span>

#include "rayknit/core/statistics.h"
#include "rayknit/track/video/matcher.h"

namespace rayknit::video {
namespace {

// Both limits are in units of the host's median disparity.
constexpr float max_relative_search_disparity = 5;
/// A disparity with a smaller standard deviation is not searched again.
constexpr float max_known_disparity_deviation = 0.15f;
/// The largest offset between the two images of a stereo pair, as a fraction of the image width.
constexpr double max_stereo_offset_fraction = 0.2;

bool has_known_disparity(const Patch& patch, const Keyframe& host) {
  return patch.inlier_score > 0 &&
         patch.information * square(max_known_disparity_deviation * host.median_disparity) > 1;
}

/// Projects the measured corners of two ancestors into the last keyframe, and gives each patch there the
/// median disparity of its image cell.
void initialize_disparities(KeyframeGraph& graph) {
  Keyframe& last = graph.keyframes.back();
  const int last_index = graph.get_last_keyframe_index();
  const float cell_side_px = graph.get_image_size_px() / 8;
  const Vec2f size{static_cast<float>(graph.camera.width), static_cast<float>(graph.camera.height)};
  const int column_count = static_cast<int>(size.x / cell_side_px) + 1;
  const auto get_cell_index = [&](Vec2f position) {
    return static_cast<int>(clamp(position.y, 0.f, size.y) / cell_side_px) * column_count +
           static_cast<int>(clamp(position.x, 0.f, size.x) / cell_side_px);
  };
  std::vector<std::vector<float>> cells(get_cell_index(size) + 1);
  std::vector<float> disparities;
  for (const int i : graph.list_ancestors(last_index, 2)) {
    const Keyframe& host = graph.keyframes[i];
    const PatchReprojector reprojector(graph.camera, graph.get_target_from_host({i, last_index}));
    for (const Patch& patch : std::span(host.patches).first(host.corner_count)) {
      const auto [position, derivative, disparity] = reprojector.project(patch);
      if (patch.inlier_score < 0 || patch.information == 0 || min(position.x, position.y) < 0 || position.x >= size.x ||
          position.y >= size.y)
        continue;
      cells[get_cell_index(position)].push_back(disparity);
      disparities.push_back(disparity);
    }
  }
  if (last_index > 0) last.median_disparity = graph.keyframes[last.parent_index].median_disparity;
  if (disparities.size() >= 8) last.median_disparity = max(compute_median(disparities), 0.2f * last.median_disparity);
  std::vector<float> cell_medians;
  cell_medians.reserve(cells.size());
  for (std::vector<float>& cell : cells)
    cell_medians.push_back(cell.size() < 2 ? last.median_disparity : compute_median(cell));
  for (Patch& patch : last.patches) patch.disparity = cell_medians[get_cell_index(patch.position)];
}

/// Returns which of four ancestors has the best combination of overlap and parallax with the last keyframe.
int select_search_target(const KeyframeGraph& graph) {
  constexpr float sufficient_parallax = 0.02f;
  constexpr float min_score_ratio = 1.2f;
  const auto compute_score = [&](int target_index) {
    const Flow flow = compute_flow(graph, graph.keyframes.back(), graph.keyframes[target_index].camera_from_world);
    return square(flow.overlap) * min(flow.translation_px, sufficient_parallax * graph.get_image_size_px());
  };
  int best_index = graph.keyframes.back().parent_index;
  const std::vector<int> ancestors = graph.list_ancestors(graph.get_last_keyframe_index(), 4);
  for (const int i : ancestors | std::views::drop(1) | std::views::reverse) {
    if (compute_score(i) > min_score_ratio * compute_score(best_index)) best_index = i;
  }
  return best_index;
}

}  // namespace

void search_depths(const PyramidBuilder& builder, KeyframeGraph& graph, const Pyramid& second_pyramid) {
  initialize_disparities(graph);
  const int last_index = graph.get_last_keyframe_index();
  const bool is_stereo = !second_pyramid.empty();
  PatchMatcher matcher(builder, graph);
  const auto request_edge = [&](const Edge& edge) {
    const Keyframe& host = graph.keyframes[edge.host];
    const Pose target_from_host = graph.get_target_from_host(edge);
    const bool is_stereo_edge = edge.host == edge.target;
    const auto max_disparity =
        static_cast<float>(is_stereo_edge ? max_stereo_offset_fraction * graph.camera.width /
                                                (graph.camera.fx * norm(target_from_host.translation))
                                          : max_relative_search_disparity * host.median_disparity);
    matcher.add_edge(edge, is_stereo_edge ? second_pyramid : graph.keyframes[edge.target].pyramid, target_from_host,
                     {.coarsest_level = 1, .max_search_disparity = max_disparity},
                     static_cast<int>(host.patches.size()),
                     [&](const Patch& patch) { return !has_known_disparity(patch, host); });
  };
  if (is_stereo) {
    request_edge({last_index, last_index});
  } else if (last_index > 0) {
    request_edge({last_index, select_search_target(graph)});
  }
  if (last_index > 0) request_edge({graph.keyframes.back().parent_index, last_index});
  for (const Edge& edge : std::move(matcher).match_patches().edges) {
    Keyframe& host = graph.keyframes[edge.host];
    const PatchReprojector reprojector(graph.camera, graph.get_target_from_host(edge));
    const float prior_information = (edge.host == edge.target ? 0.01f : 4) / square(host.median_disparity);
    for (const PatchObservation& observation : edge.observations) {
      Patch patch = host.patches[observation.patch_index];
      patch.disparity = reprojector.triangulate(patch, observation, prior_information);
      if (!reprojector.is_inlier(patch, observation)) continue;
      patch.inlier_score = max(patch.inlier_score, 0);
      host.patches[observation.patch_index] = patch;
    }
  }
  if (last_index > 0 || !is_stereo) return;
  // The first keyframe of a stereo pair has no previous median. Its unmatched patches still have the disparity 1.
  std::vector<float> disparities;
  for (const Patch& patch : graph.keyframes[0].patches) {
    if (patch.disparity != 1) disparities.push_back(patch.disparity);
  }
  if (!disparities.empty()) graph.keyframes[0].median_disparity = max(compute_median(disparities), 1e-3f);
}

}  // namespace rayknit::video
