#include "rayknit/track/video/sparse_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "rayknit/scene/model_editing.h"
#include "rayknit/track/video/intrinsics.h"

namespace rayknit::video {
namespace {

/// A keyframe is blurred if its sharpness is below this fraction of an adjacent keyframe's.
constexpr float min_relative_sharpness = 0.8f;
// A keyframe is redundant if a selected one overlaps it by more than this, and both the flow of the translation and the
// total flow are below these fractions of the image size.
constexpr float redundant_view_overlap = 0.5f;
constexpr float redundant_view_parallax = 0.03f;
constexpr float redundant_view_flow = 0.3f;
/// Edges span few keyframes, so a longer gap would disconnect the model. A blurred keyframe may fill it.
constexpr int max_selection_gap = 2;
/// The largest standard deviation of a point's depth, as a fraction of that depth.
constexpr float max_point_depth_deviation = 0.1f;
constexpr int min_point_inlier_score = 2;

bool is_blurred(const KeyframeGraph& graph, int keyframe_index) {
  const auto get_sharpness = [&](int i) {
    return graph.keyframes[clamp(i, 0, graph.get_last_keyframe_index())].sharpness;
  };
  return get_sharpness(keyframe_index) <
         min_relative_sharpness * max(get_sharpness(keyframe_index - 1), get_sharpness(keyframe_index + 1));
}

/// Compares the keyframe with those of `selected_indices` to which it has an edge.
bool is_redundant(const KeyframeGraph& graph, int keyframe_index, const std::vector<int>& selected_indices) {
  const Keyframe& keyframe = graph.keyframes[keyframe_index];
  const float size_px = graph.get_image_size_px();
  return std::ranges::any_of(keyframe.edges, [&](const Edge& edge) {
    if (edge.host != keyframe_index || !std::ranges::binary_search(selected_indices, edge.target)) return false;
    const Flow flow = compute_flow(graph, keyframe, graph.keyframes[edge.target].camera_from_world);
    return flow.overlap > redundant_view_overlap && flow.translation_px < redundant_view_parallax * size_px &&
           flow.total_px < redundant_view_flow * size_px;
  });
}

}  // namespace

std::vector<int> select_stereo_keyframes(const KeyframeGraph& graph) {
  std::vector<int> selected;
  for (int i = 0; i <= graph.get_last_keyframe_index(); ++i) {
    const bool is_gap_too_long = !selected.empty() && i - selected.back() > max_selection_gap;
    if ((is_gap_too_long || !is_blurred(graph, i)) && !is_redundant(graph, i, selected)) selected.push_back(i);
  }
  return selected;
}

Model build_sparse_model(const KeyframeGraph& graph, const std::vector<int>& keyframe_indices, const Camera& camera) {
  Model model;
  std::map<float, std::uint32_t> camera_ids_by_zoom;
  // The image index of each keyframe, or -1.
  std::vector<int> image_indices(graph.keyframes.size(), -1);
  for (const int keyframe_index : keyframe_indices) {
    const Keyframe& keyframe = graph.keyframes[keyframe_index];
    const float zoom = graph.frames[keyframe.frame_index].zoom;
    const std::uint32_t camera_id = camera_ids_by_zoom.try_emplace(zoom, model.cameras.size() + 1).first->second;
    model.cameras[camera_id] = scale_focal_length(camera, zoom / graph.frames.front().zoom);
    image_indices[keyframe_index] = static_cast<int>(model.images.size());
    model.images.push_back({.id = static_cast<std::uint32_t>(model.images.size() + 1),
                            .camera_id = camera_id,
                            .name = fmt::format("{:06}.jpg", graph.frames[keyframe.frame_index].input_index),
                            .camera_from_world = keyframe.camera_from_world,
                            .keypoints = {}});
  }
  std::vector<std::vector<const Edge*>> edges_by_host(graph.keyframes.size());
  for (const Keyframe& keyframe : graph.keyframes) {
    for (const Edge& edge : keyframe.edges) {
      if (edge.host != edge.target && image_indices[edge.target] >= 0) edges_by_host[edge.host].push_back(&edge);
    }
  }
  for (int host_index = 0; host_index <= graph.get_last_keyframe_index(); ++host_index) {
    const Keyframe& host = graph.keyframes[host_index];
    // Each corner's track is a list of image indices and positions.
    std::vector<std::vector<std::pair<int, Vec2f>>> tracks(host.corner_count);
    for (int i = 0; i < host.corner_count && image_indices[host_index] >= 0; ++i)
      tracks[i].emplace_back(image_indices[host_index], host.patches[i].position);
    for (const Edge* edge : edges_by_host[host_index]) {
      const PatchReprojector reprojector(graph.camera, graph.get_target_from_host(*edge));
      for (const PatchObservation& observation : edge->observations) {
        // A sparse model has no weights, so an observation needs a deviation of at most one pixel along both axes.
        if (observation.patch_index >= host.corner_count || min(observation.weight.x, observation.weight.y) < 1 ||
            !reprojector.is_inlier(host.patches[observation.patch_index], observation))
          continue;
        tracks[observation.patch_index].emplace_back(image_indices[edge->target], observation.position);
      }
    }
    for (int i = 0; i < host.corner_count; ++i) {
      const Patch& patch = host.patches[i];
      if (tracks[i].size() < 2 || patch.inlier_score < min_point_inlier_score ||
          patch.information * square(max_point_depth_deviation * patch.disparity) < 1)
        continue;
      const Vec3d point_in_host = 1. / patch.disparity * graph.unproject(patch.position);
      SparsePoint& point = add_point(model, host.camera_from_world.inverse() * point_in_host, {0, 0, 0});
      for (const auto& [image_index, position] : tracks[i]) {
        PosedImage& image = model.images[image_index];
        const Vec2f exposed = graph.get_keyframe_shutter(keyframe_indices[image_index]).apply_readout(position);
        add_observation(point, image,
                        model.cameras.at(image.camera_id).project(graph.unproject(exposed)).value_or(Vec2d{0, 0}));
      }
    }
  }
  return model;
}

}  // namespace rayknit::video
