#pragma once

// Kernel arguments of a Gauss-Newton step.

#include "rayknit/bundle/anchored/intrinsics.h"
#include "rayknit/bundle/anchored/pair_terms.h"
#include "rayknit/bundle/cholesky/tiles.h"
#include "rayknit/bundle/cholesky/trapezoid.h"
#include "rayknit/bundle/loss.h"
#include "rayknit/geometry/reprojection.h"

namespace rayknit::anchored {

enum class PointType { pixels, patches };
enum class Processor { cpu, gpu };

/// Returns the number of a strip's points that a thread block processes at a time.
HOST_DEVICE constexpr int get_chunk_size(PointType points, Processor processor) {
  if (points == PointType::patches) return patches_per_group;
  return processor == Processor::gpu ? 128 : 512;
}

/// A strided array with one value per point of each group.
template <class T>
struct Field {
  T* data = nullptr;
  std::int64_t group_stride = 0;
  std::int64_t point_stride = 0;

  [[nodiscard]] HOST_DEVICE T* get_address(int group, int point) const {
    return data + group * group_stride + point * point_stride;
  }
};

/// A strided array with an x and a y value per edge, and in a dense problem also per pixel.
struct EdgeField {
  const float* data;
  std::int64_t edge_stride;
  std::int64_t y_stride;
};

/// The caller's arrays and options, for either point type. adjust.h documents them.
struct Problem {
  View<float, 2> poses;
  View<float, 2> intrinsics;
  View<float, 1> distortion;
  IntrinsicsUnknowns unknowns;
  View<float, 2> prior_scale_shift;
  View<float, 2> pose_steps;
  EdgeField positions;
  EdgeField weights;
  Field<const float> disparities;
  Field<const float> prior;
  Field<const float> damping;

  // Dense problems only.
  int width;
  int pixel_count;
  Field<float> disparity_steps;
  /// The disparities that a step updates. Each patch has `side` x `side` of these cells.
  Field<float> cells;

  // Patch problems only.
  Field<const float> x;
  Field<const float> y;
  int side;
  std::int64_t cell_strides[2];

  /// The hosts whose disparities are free: a range, or a mask.
  int first_free;
  int end_free;
  const std::uint8_t* free_mask;

  float relative_damping;
  float absolute_damping;
  float disparity_damping;
  float prior_weight;
  float weight_scale;
  Loss loss;
  float loss_scale_px;
  bool has_second_camera;
  FramePose second_from_first;
  float min_depth_ratio;
  float max_squared_error;
  float margin_px;
  float min_disparity;
  bool holds_poses;
  bool droid_quirks;
  bool dpvo_quirks;

  // The functions of forks.h only.
  /// Whether `poses` and `pose_steps` have one more column, for the scale of a similarity transform.
  bool has_pose_scales;
  /// The relative damping of the diagonal before the disparities are eliminated.
  float link_damping;
  /// Optional output: the last step of the focal length.
  float* focal_step;
  /// Optional output: the updated disparities within MegaSaM's limits. It may be the same array as `cells`.
  Field<float> clamped_cells;

  [[nodiscard]] HOST_DEVICE FrameCamera read_camera(int frame) const {
    return {PinholeIntrinsics::read(intrinsics, frame),
            distortion.data != nullptr ? RadialDistortion{distortion(0), distortion(1)} : RadialDistortion{}};
  }
  [[nodiscard]] HOST_DEVICE bool has_free_disparities(int host) const {
    return free_mask != nullptr ? free_mask[host] != 0 : host >= first_free && host < end_free;
  }
};

/// Accumulators for the reduced system, the cost and the observation count. The sums are exact, and therefore
/// independent of order: each term is split into a multiple of 2^-8 and a multiple of 2^-48, which are added to two
/// planes of doubles. Above 2^45 a sum rounds normally.
struct ExactSums {
  static constexpr int lock_count = 1024;
  static constexpr int lock_stride = 16;

  cholesky::TileIndex index;
  /// Zero between steps. Each CPU thread has its own copy if the system is small; otherwise the threads use `locks`.
  double* planes;
  int copy_count;
  int* locks;

  [[nodiscard]] HOST_DEVICE std::ptrdiff_t get_cost_offset() const { return index.size(); }
  [[nodiscard]] HOST_DEVICE std::ptrdiff_t get_plane_size() const { return index.size() + 16; }
};

/// Scratch memory layout of the kernels that iterate over links. Each row has one float per point of a chunk.
template <FreeIntrinsics mode>
struct ChunkRows {
  enum PointRow { ray_x, ray_y, disparity, inverse_curvature, gradient, point_row_count };
  /// Each warp accumulates these rows over its links. Only the linearization uses those from `host_x` on.
  enum WarpRow { curvature_sum, gradient_sum, host_x, host_y, host_z, first_intrinsic };
  /// The number of rows from `first_intrinsic` on. A target's own focal length needs none.
  static constexpr int intrinsic_row_count = mode == FreeIntrinsics::frame_focals ? 1 : get_link_unknown_count(mode);
  static constexpr int warp_row_count = first_intrinsic + intrinsic_row_count;
  /// Number of floats in the buffer through which a warp's threads exchange sums.
  static constexpr int shared_buffer_size = mode == FreeIntrinsics::shared ? 320 : 224;

  static constexpr std::size_t compute_bytes(int chunk_size, int warp_count, int slot_count) {
    return sizeof(float) *
           (std::size_t{1} * chunk_size * (point_row_count + warp_count * warp_row_count + slot_count * node_size) +
            warp_count * shared_buffer_size + slot_count);
  }
};

/// Adds the edges' and the priors' terms to the sums, with the disparities eliminated.
template <PointType points, FreeIntrinsics mode>
struct Linearize {
  static constexpr const char* name = "linearize";
  static constexpr int warp_count = points == PointType::patches && mode != FreeIntrinsics::shared ? 16 : 8;
  /// The sums of six intrinsics need all the registers that a thread can have.
  static constexpr int min_blocks = mode == FreeIntrinsics::shared ? 1 : 16 / warp_count;

  Problem problem;
  Graph graph;
  Nodes nodes;
  ExactSums sums;
  /// One more than the maximum number of nodes that a strip couples.
  int slot_count;
};

/// Adds PairTerms to the sums. Each thread adds one block of one term.
struct AddPairTerms {
  static constexpr const char* name = "add pair terms";
  static constexpr int warp_count = 4;
  static constexpr int blocks_per_pair = 4;

  PairTerms terms;
  Nodes nodes;
  ExactSums sums;
};

/// Stores the edges' terms of C and of the disparities' gradient, in the row of each strip's rank.
struct LinearizeDisparities {
  static constexpr const char* name = "linearize disparities";
  static constexpr int warp_count = 8;

  Problem problem;
  Graph graph;
  Field<float> curvatures;
  Field<float> gradients;
};

/// Adds the damping, moves the sums to the Cholesky solver's `values`, and clears them.
struct ApplyDamping {
  static constexpr const char* name = "apply damping";
  static constexpr int warp_count = 24;

  ExactSums sums;
  float relative_damping;
  float absolute_damping;
  double* values;
};

/// The results that the kernels write to the host's result buffer.
struct SolverResult {
  struct Iteration {
    double cost;
    double observation_count;
    int failed;
  };

  Graph::Counts counts;
  alignas(Iteration) int is_complete;
  /// Returns the array that follows this struct in memory, with one element per iteration.
  [[nodiscard]] HOST_DEVICE Iteration* get_iterations() { return reinterpret_cast<Iteration*>(this + 1); }
};

/// A node's step, and for a pose node, the pose before the step.
struct NodeUpdate {
  float step[node_size];
  FramePose previous_pose;
};

/// Reports an iteration's result and applies the nodes' steps, on one thread block. It also solves the system if
/// `solution` is null.
struct UpdateNodes {
  static constexpr const char* name = "update nodes";
  static constexpr int warp_count = 16;

  Problem problem;
  Graph graph;
  Nodes nodes;
  ExactSums sums;
  /// The outputs of a TiledCholesky, or null.
  const double* solution;
  const int* indefinite;
  NodeUpdate* updates;
  SolverResult* result;
  int iteration;
  bool is_last;

  static constexpr std::size_t compute_scratch_bytes(int node_count, int pack_width) {
    return sizeof(double) * (cholesky::Trapezoid::size(node_count, node_size * node_count + pack_width) +
                             node_count * (cholesky::pivot_size + node_size));
  }
};

/// Applies the disparities' steps. It recomputes their terms, which is faster than storing them.
template <PointType points, FreeIntrinsics mode>
struct BackSubstitute {
  static constexpr const char* name = "back-substitute disparities";
  static constexpr int warp_count = Linearize<points, mode>::warp_count;
  static constexpr int min_blocks = points == PointType::patches || mode == FreeIntrinsics::shared ? 1 : 3;

  Problem problem;
  Graph graph;
  Nodes nodes;
  const NodeUpdate* updates;
};

}  // namespace rayknit::anchored

#define RAYKNIT_ANCHORED_SPECIALIZATION(Kernel, points, mode) \
  RAYKNIT_THREAD_BLOCK_KERNEL(                                \
      anchored::Kernel<rayknit::anchored::PointType::points, rayknit::anchored::FreeIntrinsics::mode>)
#define RAYKNIT_ANCHORED_KERNEL(Kernel)                     \
  RAYKNIT_ANCHORED_SPECIALIZATION(Kernel, pixels, none);    \
  RAYKNIT_ANCHORED_SPECIALIZATION(Kernel, pixels, focal);   \
  RAYKNIT_ANCHORED_SPECIALIZATION(Kernel, pixels, shared);  \
  RAYKNIT_ANCHORED_SPECIALIZATION(Kernel, patches, none);   \
  RAYKNIT_ANCHORED_SPECIALIZATION(Kernel, patches, focal);  \
  RAYKNIT_ANCHORED_SPECIALIZATION(Kernel, patches, shared); \
  RAYKNIT_ANCHORED_SPECIALIZATION(Kernel, patches, frame_focals)
