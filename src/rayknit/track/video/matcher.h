#pragma once

#include "rayknit/track/video/graph.h"

namespace rayknit::video {

/// Collects edges, and matches all their patches in one kernel launch.
class PatchMatcher {
 public:
  /// `angular_velocity` and `zoom` apply to edges whose target is `no_keyframe`; see KeyframeGraph::make_shutter().
  PatchMatcher(const PyramidBuilder& builder, const KeyframeGraph& graph, Vec3f angular_velocity = {0, 0, 0},
               std::optional<float> zoom = {})
      : builder_(builder), graph_(graph), frame_shutter_(graph.make_shutter(angular_velocity, zoom)) {}

  /// Requests those of the host's first `patch_count` patches for which `is_requested(patch)` is true. A patch that is
  /// masked in either image counts as out of view. `target` must stay valid until match_patches() returns.
  void add_edge(Edge edge, const Pyramid& target, const Pose& target_from_host, SearchRange range, int patch_count,
                auto is_requested) {
    const Keyframe& host = graph_.keyframes[edge.host];
    const RollingShutter host_shutter = graph_.get_keyframe_shutter(edge.host);
    const std::size_t first_query = queries_.size();
    for (int i = 0; i < patch_count; ++i) {
      const Patch& patch = host.patches[i];
      if (!is_requested(patch) || host.pyramid.is_masked(patch.position, host_shutter)) continue;
      queries_.push_back({patch.position, patch.disparity, static_cast<int>(pairs_.size())});
      patch_indices_.push_back(i);
    }
    pairs_.push_back(
        {.host = host.pyramid.texels.data(),
         .target = target.texels.data(),
         .target_from_host = RigidTransform::from_pose(FramePose::of(target_from_host)),
         .host_shutter = host_shutter,
         .target_shutter = edge.target == no_keyframe ? frame_shutter_ : graph_.get_keyframe_shutter(edge.target),
         .range = range});
    query_counts_.push_back(queries_.size() - first_query);
    targets_.push_back(&target);
    edges_.push_back(std::move(edge));
  }

  struct Result {
    /// In the order of the add_edge() calls.
    std::vector<Edge> edges;
    /// For each edge, the indices of the patches that project into the target but have no match.
    std::vector<std::vector<int>> unmatched_patch_indices = {};
    /// The number of patches that project into their target, matched or not.
    int visible_count = 0;
  };
  Result match_patches() &&;

 private:
  const PyramidBuilder& builder_;
  const KeyframeGraph& graph_;
  RollingShutter frame_shutter_;
  // One element for each edge.
  std::vector<Edge> edges_;
  std::vector<ImagePair> pairs_;
  std::vector<const Pyramid*> targets_;
  std::vector<std::size_t> query_counts_;
  // One element for each requested patch.
  std::vector<PatchQuery> queries_;
  std::vector<int> patch_indices_;
};

}  // namespace rayknit::video
