#pragma once

// The kernels of the two schedules of edge collapses, which share the formulas in kernels/collapse.h.

#include <cstdint>

#include "rayknit/geometry/symmetric_eigen.h"
#include "rayknit/scene/mesh.h"

namespace rayknit::meshing {

/// The weighted sum of squared distances to a set of planes, d^T a d + 2 b^T d + c, in units of the tolerance. d is the
/// displacement from the owning vertex, which keeps float accurate.
template <class T>
struct BasicQuadric {
  Symmetric3<T> a;
  Vec3<T> b;
  T c;
  /// The sum of the planes' weights.
  T weight;

  HOST_DEVICE friend BasicQuadric operator+(const BasicQuadric& p, const BasicQuadric& q) {
    return {{p.a.xx + q.a.xx, p.a.xy + q.a.xy, p.a.xz + q.a.xz, p.a.yy + q.a.yy, p.a.yz + q.a.yz, p.a.zz + q.a.zz},
            p.b + q.b,
            p.c + q.c,
            p.weight + q.weight};
  }
};
using Quadric = BasicQuadric<float>;

/// Kernels gather it as four Float4.
struct alignas(16) QuadricVertex {
  MeshVertex vertex;
  Quadric quadric;
  /// The index in the input mesh. Its complement marks a vertex that is fixed, because other chunks use it.
  std::int32_t id;
};
static_assert(sizeof(QuadricVertex) == 64);

/// A collapse leaves no more triangles at a vertex, since larger fans make slivers.
inline constexpr int max_collapsed_valence = 24;

/// For each triangle at a vertex, its other two vertices in counter-clockwise order. Both arrays are preceded and
/// followed by `margin` accessible elements.
struct FanEdges {
  static constexpr int margin = 64;
  std::int32_t *next, *previous;
};

/// The elements of FanEdges that belong to one vertex.
struct Fan {
  int begin, count;
  /// In a closed fan, every neighbor is the next vertex of one triangle and the previous vertex of another.
  bool is_open;
};

// The CPU's schedule: a thread sweeps over the vertices of a chunk that its cache holds, with a rising threshold.

struct SweepVertex {
  Fan fan;
  /// The vertex is skipped while the threshold is below this.
  float min_cost;
  /// The last sweep that collapsed an edge into the vertex. Sweeps count from one.
  int last_sweep;
};

/// Simplifies one chunk in place, and stores the remaining triangles' corners and count. Vertices keep their indices.
struct SweepChunk {
  static constexpr const char* name = "sweep chunk";
  static constexpr int grain_size = 1;
  QuadricVertex* vertices;
  int vertex_count;
  /// Null if the vertices have their quadrics.
  const float* tolerances;
  /// No triangle repeats a vertex.
  std::int32_t* corners;
  int* triangle_count;
  /// Zeroed, with an element for each vertex.
  SweepVertex* states;
  /// Has an element for each corner, and max_collapsed_valence for each vertex.
  FanEdges edges;
  /// Collapses up to this cost are applied, and costlier ones while more than `max_triangle_count` triangles remain.
  float max_cost;
  int max_triangle_count;
};

// The GPU's schedule has rounds. Each vertex proposes its cheapest edge. The proposals that have the highest priority
// in their neighborhood change disjoint sets of triangles, so they are applied in parallel.

struct CollapseProposal {
  /// The edge's other vertex, or -1.
  std::int32_t neighbor;
  /// The larger of the two vertices' mean squared errors.
  float cost;
  /// The best position on the edge, from 0 at the vertex to 1 at `neighbor`.
  float fraction;
  bool is_on_boundary;
  /// Whether the proposal takes part in the current selection pass.
  bool is_active;
};

struct CollapseMesh {
  QuadricVertex* vertices;
  int vertex_count;
  /// Three vertex indices for each triangle.
  std::int32_t* corners;
  int triangle_count;
  /// The triangles of vertex v have the entries starts[v] to starts[v + 1] - 1 of `corner_order` and `fans`.
  std::int32_t* starts;
  std::int32_t* corner_order;
  FanEdges fans;
  /// For each vertex, bit id % 32 is set if the collapse with the neighbor `id` was invalid, until an adjacent edge
  /// collapses.
  std::uint32_t* rejected_neighbors;
};

struct CollapseKernel {
  static constexpr int warp_count = 4;
  CollapseMesh mesh;
};

struct InitializeQuadrics : CollapseKernel {
  static constexpr const char* name = "initialize quadrics";
  const float* tolerances;
};

/// Fills the fans and the proposals.
struct ProposeCollapses : CollapseKernel {
  static constexpr const char* name = "propose collapses";
  CollapseProposal* proposals;
  /// The cost of every `sample_stride`th vertex.
  float* cost_samples;
  int sample_stride;
};

struct CollapseSelection {
  CollapseProposal* proposals;
  /// For each vertex, the highest priority of the active proposals that contain it.
  std::uint64_t* priorities;
  /// For each vertex, whether one of its triangles has changed in this round.
  std::int32_t* is_changed;
  /// For each vertex, one more than the index of the vertex that it was merged into, or zero.
  std::int32_t* merge_targets;
  float max_cost;
  int round;
  int pass;
};

struct PublishPriorities : CollapseKernel {
  static constexpr const char* name = "publish collapse priorities";
  CollapseSelection selection;
};

struct ApplyCollapses : CollapseKernel {
  static constexpr const char* name = "apply collapses";
  CollapseSelection selection;
};

/// Replaces merged vertices in the triangles, and marks the triangles that keep three vertices, and those vertices.
struct MarkSurvivors : CollapseKernel {
  static constexpr const char* name = "mark surviving triangles";
  const std::int32_t* merge_targets;
  std::int32_t* is_vertex_used;
  std::int32_t* is_triangle_used;
};

/// Gathers `source[indices[i]]` into the mesh's vertices, and stores i in `new_indices[indices[i]]`.
struct CompactVertices : CollapseKernel {
  static constexpr const char* name = "compact vertices";
  const QuadricVertex* source;
  const std::uint32_t* source_rejected_neighbors;
  const std::int32_t* indices;
  const std::int32_t* is_changed;
  std::int32_t* new_indices;
};

struct CompactTriangles : CollapseKernel {
  static constexpr const char* name = "compact triangles";
  const std::int32_t* source;
  const std::int32_t* indices;
  const std::int32_t* new_vertex_indices;
};

}  // namespace rayknit::meshing
