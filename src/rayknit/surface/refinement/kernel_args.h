#pragma once

// The kernels that compare a mesh with its views. Positions are relative to the volume's origin.

#include "rayknit/compute/float4.h"
#include "rayknit/surface/views/kernel_args.h"

namespace rayknit::surface {

struct VoxelGrid {
  float voxel_size;
  Contraction contraction;
};

/// The triangles (v, next[i], previous[i]) of vertex v have the indices i from starts[v] to starts[v + 1] - 1.
struct VertexFans {
  const std::int32_t* starts;
  std::int32_t *next, *previous;
};

/// Converts `fans.next` from the corner indices of Backend::order_by_key() to vertices, and fills `fans.previous`.
struct ListFanEdges {
  static constexpr const char* name = "list fan edges";
  const std::int32_t* corners;
  int corner_count;
  VertexFans fans;
};

/// The state of one pass. Displacements are along the normal, in units of the voxel's extent in that direction.
struct RefinementPass {
  /// The sums over the views, with weights w, of 1, I, g, I I, I g and g g, where I is the normalized intensity at the
  /// vertex and g its derivative with respect to the displacement.
  enum Sum { w, wi, wg, wii, wig, wgg, sum_count };

  VoxelGrid grid;
  VertexFans fans;
  /// MeshVertex values.
  Float4* vertices;
  /// The position after tangential smoothing, and the unit of displacement.
  Float4* points;
  /// The unit normal, and the displacement that would put the vertex level with its neighbors' centroid.
  Float4* normals;
  float* sums[sum_count];
};

/// Computes the points and the normals, and zeroes the sums.
struct ComputeVertexFrames {
  static constexpr const char* name = "compute vertex frames";
  RefinementPass pass;
};

/// Adds the views of `batch`, whose items are the vertices, to the sums.
struct AccumulateViews {
  static constexpr const char* name = "accumulate views";
  RefinementPass pass;
  ViewBatch batch;
};

/// The equation of each displacement is d = offset + coupling (the mean of the neighbors' d).
struct DisplacementSystem {
  float *offsets, *couplings;
};

/// The arrays of `system` may be among the pass's sums.
struct FormDisplacementSystem {
  static constexpr const char* name = "form displacement system";
  RefinementPass pass;
  DisplacementSystem system;
};

/// One Jacobi iteration.
struct RelaxDisplacements {
  static constexpr const char* name = "relax displacements";
  VertexFans fans;
  DisplacementSystem system;
  const float* input;
  float* output;
};

struct DisplaceVertices {
  static constexpr const char* name = "displace vertices";
  RefinementPass pass;
  const float* displacements;
};

/// Adds the votes of the views of `batch` on whether each probe is on a surface or in free space.
struct VoteOnProbes {
  static constexpr const char* name = "vote on probes";
  VoxelGrid grid;
  /// Four for each probe: its position and its three anchors, whose w components are its normal.
  const Float4* probes;
  ViewBatch batch;
  /// The votes for each meshing::ProbeResult but `unobserved`.
  std::int32_t *surface_votes, *free_space_votes, *blank_votes;
};

}  // namespace rayknit::surface
