#pragma once

#include <limits>
#include <map>
#include <span>

#include "rayknit/bundle/anchored/adjust.h"
#include "rayknit/compute/scratch.h"
#include "rayknit/track/video/graph.h"

namespace rayknit::video {

struct AdjustmentPass {
  Loss loss;
  /// In standard deviations.
  float loss_scale;
  int iteration_count;
};

enum class SolutionUse { apply, discard };
/// The free keyframes whose zoom is free. `all` also frees the pose of keyframe 0, which the solver requires for that.
enum class FreeZooms { none, zooming, all };

/// Bundle adjustment of a subgraph with the anchored solver. That solver uses single precision, so the problem is
/// expressed relative to an anchor keyframe and in units of that keyframe's median depth.
class GraphAdjustment {
 public:
  GraphAdjustment(const Context& context, KeyframeGraph& graph, int anchor_index);

  /// Restricts each keyframe to its first `count` patches, which are spread over the image. Call it before adding
  /// edges.
  void limit_patch_count(int count) { max_patch_count_ = count; }
  /// Multiplies the damping. A smaller one lets a change of scale spread over more keyframes in a step. If
  /// rounding then makes the system indefinite, solve() raises the factor toward 1.
  void scale_damping(float factor) { damping_factor_ = factor; }

  /// Frees the disparities and poses of the keyframes from `first_index` on. The pose of keyframe 0 stays fixed.
  void free_keyframes(int first_index);
  // At most one of these three may be called.
  /// The graph must have neither distortion nor zoom.
  void free_focal_length() { is_focal_length_free_ = true; }
  /// The prior's focal length is that of the graph's first frame, and its weights are per observation.
  void free_intrinsics(const SharedIntrinsics& unknowns) { shared_intrinsics_ = unknowns; }
  /// Also frees the zoom of the added frames.
  void free_zooms(FreeZooms keyframes = FreeZooms::zooming) { free_zooms_ = keyframes; }

  /// Adds an edge between keyframes. `edge` must stay valid until solve() returns.
  void add_edge(const Edge& edge);
  /// Adds a frame that is not a keyframe, with a free pose. The arguments must stay valid until solve() returns.
  /// free_zooms() requires `zoom`, and the caller then converts `edges` to its new value.
  void add_frame(Pose& camera_from_world, std::span<const Edge> edges, float* zoom = nullptr);

  /// The costs before the first and the last step of the last pass. They include the prior of the intrinsics.
  struct Costs {
    double initial = 0;
    double final = 0;

    /// Returns the decrease as a fraction of the initial cost.
    [[nodiscard]] double get_decrease() const { return initial > 0 ? 1 - final / initial : 0; }
  };
  /// Updates the graph and the poses of the added frames. A solution that is not finite, or whose focal length is at
  /// most one pixel, is discarded and counted in KeyframeGraph::discarded_solution_count.
  Costs solve(std::initializer_list<AdjustmentPass> passes, SolutionUse use = SolutionUse::apply);

 private:
  struct Node {
    Pose* camera_from_world;
    /// Null for a frame that is not a keyframe.
    Keyframe* keyframe;
    bool is_free;
    /// Null unless the intrinsics or the zooms are free.
    float* zoom = nullptr;
    /// The number of leading patches that edges use, and the index of the first among the problem's patches.
    int patch_count = 0;
    int first_patch_index = 0;
  };
  struct NodeEdge {
    const Edge* edge;
    int host_node, target_node;
    std::size_t observation_count;
  };

  int find_or_add_node(int keyframe_index);
  void add_node_edge(const Edge& edge, int target_node);
  [[nodiscard]] bool has_free_pose(const Node& node) const;
  [[nodiscard]] bool has_free_disparities(const Node& node) const;
  [[nodiscard]] bool has_free_zoom(const Node& node) const;
  /// Returns whether the solver gets pixels and a camera for each node, rather than stored positions and one camera.
  [[nodiscard]] bool uses_pixels() const { return shared_intrinsics_ || free_zooms_ != FreeZooms::none; }
  [[nodiscard]] FrameIntrinsics get_solver_intrinsics(const Node& node) const;
  /// Returns the index of the first pose in the state vector.
  [[nodiscard]] std::size_t get_pose_offset() const;
  [[nodiscard]] AnchoredOptions make_options() const;
  [[nodiscard]] std::vector<float> pack_state() const;
  void unpack_intrinsics(std::span<const float> state);
  void unpack_state(std::span<float> state);
  Costs run_pass(const PatchProblem& problem, AdjustmentPass pass);
  void upload_observations(Scratch& scratch, PatchProblem& problem) const;

  const Context& context_;
  KeyframeGraph& graph_;
  Pose anchor_from_world_;
  /// The problem's lengths are the graph's times this, and its disparities are the graph's divided by this.
  float scale_;
  int first_free_index_ = std::numeric_limits<int>::max();
  int max_patch_count_ = std::numeric_limits<int>::max();
  float damping_factor_ = 1;
  bool is_focal_length_free_ = false;
  std::optional<SharedIntrinsics> shared_intrinsics_;
  FreeZooms free_zooms_ = FreeZooms::none;
  std::map<int, int> node_by_keyframe_;
  std::vector<Node> nodes_;
  std::vector<NodeEdge> edges_;
  int patch_count_ = 0;
};

}  // namespace rayknit::video
