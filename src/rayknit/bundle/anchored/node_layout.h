#pragma once

#include <array>
#include <span>
#include <vector>

#include "rayknit/bundle/anchored/adjust.h"
#include "rayknit/bundle/anchored/intrinsics.h"
#include "rayknit/bundle/cholesky/pattern.h"
#include "rayknit/compute/scratch.h"

namespace rayknit::anchored {

/// Whether the scale and shift of each host's prior are unknowns.
enum class PriorMode { fixed, free };

using FramePair = std::array<int, 2>;

/// Assigns node indices to the unknowns of the reduced system. Initially the free poses come in frame order, followed
/// by the intrinsics.
class NodeLayout {
 public:
  NodeLayout(int frame_count, const AnchoredOptions& options);

  /// Adds a scale to each free pose, six to a node. Only the terms between `pairs` depend on the scales. It requires
  /// fixed intrinsics, and reorder_nodes() must follow.
  void add_scale_nodes(std::vector<FramePair> pairs);

  /// Adds a prior node for each host if `prior_mode` requires it, reorders all nodes to keep the Cholesky factor
  /// sparse, and returns the factor's pattern. `strips` and `links` are in host memory.
  cholesky::TilePattern reorder_nodes(std::span<const Strip> strips, std::span<const Link> links,
                                      const FrameSet& free_disparities, PriorMode prior_mode);

  /// Returns the kernels' view of the nodes, and uploads the lookup tables to `scratch` if they are needed.
  [[nodiscard]] Nodes upload(Scratch& scratch) const;

  [[nodiscard]] int get_node_count() const { return static_cast<int>(owners_.size()); }
  [[nodiscard]] FreeIntrinsics get_free_intrinsics() const { return free_intrinsics_; }
  [[nodiscard]] int get_pose_count() const { return pose_count_; }
  /// Returns the index of the last free frame plus one.
  [[nodiscard]] int get_end_frame() const { return end_frame_; }

 private:
  /// Returns each frame's node of the given kind, or `no_node`.
  [[nodiscard]] std::vector<int> make_node_table(Nodes::Owner::Kind kind) const;
  /// Returns Nodes::scale_unknowns.
  [[nodiscard]] std::vector<int> make_scale_table() const;
  /// Adds a clique of the poses and scales of each of `scale_pairs_`.
  void add_scale_cliques(std::span<const int> pose_nodes, cholesky::Cliques& cliques) const;

  int frame_count_;
  FreeIntrinsics free_intrinsics_;
  bool with_focal_;
  bool needs_tables_;
  int pose_count_ = 0;
  int end_frame_ = 0;
  std::vector<Nodes::Owner> owners_;
  std::vector<FramePair> scale_pairs_;
};

}  // namespace rayknit::anchored
