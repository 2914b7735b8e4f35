// The kernels of one round of parallel edge collapses.

#include <cstring>

#include "rayknit/compute/thread_block.h"
#include "rayknit/mesh/simplify/kernels/collapse.h"

namespace rayknit::RAYKNIT_TARGET {

using meshing::CollapseMesh;
using meshing::CollapseProposal;
using meshing::CollapseSelection;

/// Fills the fan of vertex `v`.
DEVICE Fan build_fan(const CollapseMesh& mesh, int v) {
  const int begin = mesh.starts[v], end = mesh.starts[v + 1];
  unsigned checksum = 0;
  for (int k = begin; k < end; ++k) checksum += store_opposite_edge(mesh.corners, mesh.corner_order[k], mesh.fans, k);
  return {begin, end - begin, checksum != 0};
}

DEVICE void run(const meshing::InitializeQuadrics& kernel, const ThreadBlock& thread_block) {
  const CollapseMesh& mesh = kernel.mesh;
  for_each_index(thread_block, mesh.vertex_count, [&](int v) ALWAYS_INLINE {
    mesh.vertices[v].quadric =
        compute_fan_quadric(mesh.vertices, mesh.fans, v, build_fan(mesh, v), kernel.tolerances[v]);
  });
}

DEVICE void run(const meshing::ProposeCollapses& kernel, const ThreadBlock& thread_block) {
  const CollapseMesh& mesh = kernel.mesh;
  for_each_index(thread_block, mesh.vertex_count, [&](int v) ALWAYS_INLINE {
    CollapseProposal best{-1, FLT_MAX, 0, build_fan(mesh, v).is_open, false};
    const QuadricVertex& vertex = mesh.vertices[v];
    for (int k = mesh.starts[v]; k < mesh.starts[v + 1] && vertex.id >= 0; ++k) {
      // The vertex of the lower index evaluates an interior edge. A boundary edge has only one direction.
      const int neighbor = mesh.fans.next[k];
      if (neighbor < v && !best.is_on_boundary) continue;
      const QuadricVertex& other = mesh.vertices[neighbor];
      if (other.id < 0 || (mesh.rejected_neighbors[v] >> (other.id & 31) & 1) != 0) continue;
      const EdgeMinimum<float> minimum =
          minimize_along_edge(vertex.quadric, other.quadric, other.vertex.position - vertex.vertex.position);
      if (minimum.cost < best.cost) best = {neighbor, minimum.cost, minimum.fraction, best.is_on_boundary, false};
    }
    kernel.proposals[v] = best;
    if (v % kernel.sample_stride == 0) kernel.cost_samples[v / kernel.sample_stride] = best.cost;
  });
}

/// Later passes outrank earlier ones. Within a pass, costs are compared by their exponent and then at random, since a
/// smoothly varying cost would have few local minima.
DEVICE std::uint64_t compute_priority(const CollapseSelection& selection, int v) {
  unsigned cost_bits = 0;
  memcpy(&cost_bits, &selection.proposals[v].cost, sizeof cost_bits);
  const unsigned rank = static_cast<unsigned>(selection.pass + 1) << 28 | (255 - (cost_bits >> 23)) << 20 |
                        hash_index(v + 7919 * selection.round) >> 12;
  return std::uint64_t{rank} << 32 | static_cast<unsigned>(v);
}

DEVICE void run(const meshing::PublishPriorities& kernel, const ThreadBlock& thread_block) {
  const CollapseSelection& selection = kernel.selection;
  for_each_index(thread_block, kernel.mesh.vertex_count, [&](int v) ALWAYS_INLINE {
    CollapseProposal& proposal = selection.proposals[v];
    proposal.is_active = proposal.neighbor >= 0 && proposal.cost <= selection.max_cost &&
                         selection.is_changed[v] == 0 && selection.is_changed[proposal.neighbor] == 0;
    if (!proposal.is_active) return;
    const std::uint64_t priority = compute_priority(selection, v);
    atomic_max(selection.priorities + v, priority);
    atomic_max(selection.priorities + proposal.neighbor, priority);
  });
}

DEVICE Fan get_fan(const meshing::ApplyCollapses& kernel, int v) {
  const int begin = kernel.mesh.starts[v];
  return {begin, kernel.mesh.starts[v + 1] - begin, kernel.selection.proposals[v].is_on_boundary};
}

DEVICE void run(const meshing::ApplyCollapses& kernel, const ThreadBlock& thread_block) {
  const CollapseSelection& selection = kernel.selection;
  for_each_index(thread_block, kernel.mesh.vertex_count, [&](int v) ALWAYS_INLINE {
    CollapseProposal& proposal = selection.proposals[v];
    if (!proposal.is_active) return;
    const std::uint64_t priority = compute_priority(selection, v);
    const auto has_no_higher_priority = [&](int x) ALWAYS_INLINE { return selection.priorities[x] <= priority; };
    const int neighbor = proposal.neighbor;
    if (!has_no_higher_priority(v) || !has_no_higher_priority(neighbor)) return;
    const meshing::FanEdges& edges = kernel.mesh.fans;
    const EdgeEnd kept{v, get_fan(kernel, v)}, removed{neighbor, get_fan(kernel, neighbor)};
    if (!all_of_neighbors(edges, kept.fan, has_no_higher_priority) ||
        !all_of_neighbors(edges, removed.fan, has_no_higher_priority)) {
      return;
    }
    if (!try_collapse(kernel.mesh.vertices, edges, kept, removed, proposal.fraction)) {
      kernel.mesh.rejected_neighbors[v] |= 1U << (kernel.mesh.vertices[neighbor].id & 31);
      proposal.neighbor = -1;
      return;
    }
    selection.merge_targets[neighbor] = v + 1;
    const auto mark_changed = [&](int x) ALWAYS_INLINE {
      atomic_store(selection.is_changed + x, 1);
      return true;
    };
    all_of_neighbors(edges, kept.fan, mark_changed);
    all_of_neighbors(edges, removed.fan, mark_changed);
  });
}

DEVICE void run(const meshing::MarkSurvivors& kernel, const ThreadBlock& thread_block) {
  for_each_index(thread_block, kernel.mesh.triangle_count, [&](int t) ALWAYS_INLINE {
    std::int32_t* corners = kernel.mesh.corners + 3 * std::ptrdiff_t{t};
    for (int i = 0; i < 3; ++i) {
      const int target = kernel.merge_targets[corners[i]];
      corners[i] = target > 0 ? target - 1 : corners[i];
    }
    const bool is_used = corners[0] != corners[1] && corners[1] != corners[2] && corners[2] != corners[0];
    kernel.is_triangle_used[t] = is_used ? 1 : 0;
    for (int i = 0; i < 3 && is_used; ++i) atomic_store(kernel.is_vertex_used + corners[i], 1);
  });
}

DEVICE void run(const meshing::CompactVertices& kernel, const ThreadBlock& thread_block) {
  for_each_index(thread_block, kernel.mesh.vertex_count, [&](int v) ALWAYS_INLINE {
    const int source = kernel.indices[v];
    kernel.mesh.vertices[v] = kernel.source[source];
    kernel.mesh.rejected_neighbors[v] = kernel.is_changed[source] != 0 ? 0 : kernel.source_rejected_neighbors[source];
    kernel.new_indices[source] = v;
  });
}

DEVICE void run(const meshing::CompactTriangles& kernel, const ThreadBlock& thread_block) {
  for_each_index(thread_block, kernel.mesh.triangle_count, [&](int t) ALWAYS_INLINE {
    const std::int32_t* source = kernel.source + 3 * std::ptrdiff_t{kernel.indices[t]};
    for (int i = 0; i < 3; ++i) kernel.mesh.corners[3 * std::ptrdiff_t{t} + i] = kernel.new_vertex_indices[source[i]];
  });
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_THREAD_BLOCK_KERNEL(meshing::InitializeQuadrics);
RAYKNIT_THREAD_BLOCK_KERNEL(meshing::ProposeCollapses);
RAYKNIT_THREAD_BLOCK_KERNEL(meshing::PublishPriorities);
RAYKNIT_THREAD_BLOCK_KERNEL(meshing::ApplyCollapses);
RAYKNIT_THREAD_BLOCK_KERNEL(meshing::MarkSurvivors);
RAYKNIT_THREAD_BLOCK_KERNEL(meshing::CompactVertices);
RAYKNIT_THREAD_BLOCK_KERNEL(meshing::CompactTriangles);
