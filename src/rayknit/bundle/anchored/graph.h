#pragma once

// The graph that the solver traverses, which is built from the edges on the device. A group is the pixels of one frame,
// or 32 patches with consecutive indices. A strip is the points of a group that have the same host. A link connects a
// strip to one target frame.

#include "rayknit/compute/view.h"

namespace rayknit::anchored {

inline constexpr int patches_per_group = 32;

/// A node is six unknowns of the reduced system: a pose, a prior's scale and shift, the shared intrinsics, the focal
/// length of a frame, or the scales of six similarity transforms.
inline constexpr int node_size = 6;
inline constexpr int no_node = -1;

struct Nodes {
  /// The variable that a node represents. For a pose, `rank` is its index among the free poses, and for scales it is
  /// that of their first pose.
  struct Owner {
    enum Kind { pose, prior, focal, frame_focal, scales } kind;
    int frame;
    int rank;
  };

  int count = 0;
  /// The node of the shared intrinsics.
  int focal = no_node;
  /// If the lookup tables are null, the first `pose_count` nodes are the poses from this frame on.
  int first_frame = 0;
  int pose_count = 0;
  const int* pose_nodes = nullptr;
  const int* prior_nodes = nullptr;
  const Owner* owners = nullptr;
  const int* frame_focal_nodes = nullptr;
  /// For each free frame with a similarity transform, the index of its scale in the reduced system.
  const int* scale_unknowns = nullptr;

  [[nodiscard]] HOST_DEVICE int get_pose_node(int frame) const {
    if (pose_nodes != nullptr) return pose_nodes[frame];
    return is_in_range(frame - first_frame, pose_count) ? frame - first_frame : no_node;
  }
  [[nodiscard]] HOST_DEVICE int get_prior_node(int frame) const {
    return prior_nodes != nullptr ? prior_nodes[frame] : no_node;
  }
  [[nodiscard]] HOST_DEVICE int get_frame_focal_node(int frame) const {
    return frame_focal_nodes != nullptr ? frame_focal_nodes[frame] : no_node;
  }
  [[nodiscard]] HOST_DEVICE Owner get_owner(int node) const {
    if (owners != nullptr) return owners[node];
    return {node == focal ? Owner::focal : Owner::pose, first_frame + node, node};
  }
};

struct Strip {
  int group;
  int host;
  int first_link;
  int link_count;
  /// Number of links to other frames whose poses are free.
  int free_target_count;
  /// Dense problems only: the host's index among all hosts.
  int rank;
  /// Patch problems only: one bit for each patch of the group that has an edge with this host.
  unsigned members;
  /// The strip's index in the hash table.
  int entry_index;
};

struct Link {
  int target;
  /// The link's row in Graph::first_edges.
  int row;
  /// The one-based index of the target among the strip's free targets, or zero if the target is not free.
  int slot;
};

/// Any status other than `ok` makes the remaining kernels return immediately.
enum class SolverStatus : int { ok, failed_step, wrong_row_count, host_conflict, invalid_index };

struct Graph {
  struct Counts {
    int strip_count;
    int link_count;
    int allocated_link_count;
    /// A SolverStatus.
    int status;
  };

  Counts* counts;
  Strip* strips;
  /// The links of each strip are sorted by target.
  Link* links;
  /// Linked lists of edges: one per link, or one per link and patch. Each list is in descending order and stores edge
  /// indices plus one, so that zero terminates it.
  int* first_edges;
  int* next_edges;
};

/// Builds a Graph in four phases, each of which must complete before the next starts. The first phase assigns indices
/// in nondeterministic order, and no result depends on that order.
struct BuildGraph {
  static constexpr const char* name = "build graph";
  static constexpr int warp_count = 4;
  static constexpr int phase_count = 4;

  /// An entry of the open-addressing hash table of links and strips.
  struct HashEntry {
    std::uint64_t key;
    int index;
    int link_count;
  };
  struct InsertedLink {
    int target;
    int strip_entry_index;
    int index_in_strip;
  };

  Graph graph;
  Nodes nodes;
  Indices hosts;
  Indices targets;
  /// Has null data in a dense problem.
  Indices patches;
  int host_limit;
  int target_limit;
  int patch_limit;
  /// Number of free poses that get a strip even if they have no edge.
  int free_frame_count;
  /// If not zero, any other strip count is an error.
  int expected_strip_count;

  // These arrays are initially zero. `bitmap` has one bit per patch, or one per host in a dense problem.
  HashEntry* entries;
  int entry_count;
  unsigned* bitmap;

  int* edge_entries;
  InsertedLink* inserted_links;
  Link* unsorted_links;
  /// A launch that runs more than one phase must have a single thread block.
  int first_phase;
  int end_phase;

  [[nodiscard]] HOST_DEVICE int get_lists_per_link() const { return patches.data != nullptr ? patches_per_group : 1; }
};

}  // namespace rayknit::anchored
