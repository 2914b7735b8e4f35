#include "rayknit/mesh/simplify/chunks.h"

#include <fmt/format.h>

#include <atomic>
#include <unordered_map>

#include "rayknit/compute/launch.h"
#include "rayknit/geometry/pose.h"
#include "rayknit/mesh/simplify/edge_collapser.h"
#include "rayknit/mesh/simplify/morton_order.h"

namespace rayknit::meshing {
namespace {

struct MeshChunk {
  QuadricMesh mesh;
  /// See CollapseInput.
  std::vector<float> tolerances;
  std::size_t fixed_vertex_count = 0;
};

/// Divides the triangles into equal ranges of a Morton curve.
class ChunkPartition {
 public:
  ChunkPartition(const Context& context, const CollapseInput& input, int pass_index)
      : input_(input),
        chunk_count_((input.triangles.size() - 1) / get_simplification_chunk_size(context) + 1),
        vertex_slots_(input.get_vertex_count()) {
    const Mat3f rotation = cast<float>(Rotation::from_vector((1. * pass_index) * Vec3d{0.3, 0.4, 0.5}).matrix());
    order_ = compute_morton_order(context.threads(), input.triangles.size(),
                                  [&](std::size_t i) { return rotation * input.get_position(input.triangles[i][0]); });
    // One of a vertex's chunks claims it, and then any other marks it as shared.
    const auto for_each_corner = [&](auto body) {
      context.threads().for_each(chunk_count_, [&](std::size_t chunk_index) {
        for (const int triangle_index : get_triangle_indices(chunk_index)) {
          for (const int v : input.triangles[triangle_index])
            body(std::atomic_ref(vertex_slots_[v]), ~static_cast<std::int32_t>(chunk_index));
        }
      });
    };
    for_each_corner([](auto slot, std::int32_t claim) { slot.store(claim, std::memory_order_relaxed); });
    for_each_corner([](auto slot, std::int32_t claim) {
      if (slot.load(std::memory_order_relaxed) != claim) slot.store(shared_slot, std::memory_order_relaxed);
    });
  }

  [[nodiscard]] std::size_t get_chunk_count() const { return chunk_count_; }

  /// Returns a chunk, without the triangles that repeat a vertex. Threads may extract different chunks, each once.
  [[nodiscard]] MeshChunk extract_chunk(std::size_t chunk_index) {
    const std::span<const std::int32_t> triangle_indices = get_triangle_indices(chunk_index);
    MeshChunk chunk;
    auto& [vertices, triangles] = chunk.mesh;
    triangles.reserve(triangle_indices.size());
    vertices.reserve(triangle_indices.size() * 3 / 5);
    std::unordered_map<std::int32_t, std::int32_t> shared_slots;
    for (const int triangle_index : triangle_indices) {
      Triangle triangle = input_.triangles[triangle_index];
      if (triangle[0] == triangle[1] || triangle[1] == triangle[2] || triangle[2] == triangle[0]) continue;
      for (std::int32_t& v : triangle) {
        const bool is_shared = vertex_slots_[v] == shared_slot;
        std::int32_t& slot = is_shared ? shared_slots.try_emplace(v, -1).first->second : vertex_slots_[v];
        if (slot < 0) {
          slot = static_cast<std::int32_t>(vertices.size());
          vertices.emplace_back(input_.get_vertex(v)).id = is_shared ? ~v : v;
          if (!input_.tolerances.empty()) chunk.tolerances.push_back(input_.tolerances[v]);
        }
        v = slot;
      }
      triangles.push_back(triangle);
    }
    chunk.fixed_vertex_count = shared_slots.size();
    return chunk;
  }

 private:
  static constexpr std::int32_t shared_slot = INT32_MIN;

  [[nodiscard]] std::span<const std::int32_t> get_triangle_indices(std::size_t chunk_index) const {
    const auto get_begin = [&](std::size_t i) { return order_.data() + order_.size() * i / chunk_count_; };
    return {get_begin(chunk_index), get_begin(chunk_index + 1)};
  }

  const CollapseInput& input_;
  std::size_t chunk_count_;
  Array<std::int32_t> order_;
  /// shared_slot, or the complement of the vertex's chunk until that is extracted, and then its index in that chunk.
  Array<std::int32_t> vertex_slots_;
};

/// Any thread may call it, since one item is launched in the calling thread.
QuadricMesh sweep_chunk(const Context& context, MeshChunk chunk, const SimplifyOptions& options) {
  auto& [vertices, triangles] = chunk.mesh;
  const std::size_t edge_count = 3 * triangles.size() + max_collapsed_valence * vertices.size() + 2 * FanEdges::margin;
  const auto next = std::make_unique_for_overwrite<std::int32_t[]>(edge_count);      // NOLINT(*-avoid-c-arrays)
  const auto previous = std::make_unique_for_overwrite<std::int32_t[]>(edge_count);  // NOLINT(*-avoid-c-arrays)
  std::vector<SweepVertex> states(vertices.size());
  int triangle_count = static_cast<int>(triangles.size());
  launch_warps(context, 1,
               SweepChunk{.vertices = vertices.data(),
                          .vertex_count = static_cast<int>(vertices.size()),
                          .tolerances = chunk.tolerances.empty() ? nullptr : chunk.tolerances.data(),
                          .corners = reinterpret_cast<std::int32_t*>(triangles.data()),
                          .triangle_count = &triangle_count,
                          .states = states.data(),
                          .edges = {next.get() + FanEdges::margin, previous.get() + FanEdges::margin},
                          .max_cost = square(options.max_error),
                          .max_triangle_count =
                              static_cast<int>(min(options.max_triangle_count.value_or(SIZE_MAX), triangles.size()))});

  QuadricMesh result{{}, {triangles.begin(), triangles.begin() + triangle_count}};
  result.vertices.reserve(std::ranges::count_if(states, [](const SweepVertex& state) { return state.fan.count > 0; }));
  std::vector<std::int32_t> new_indices(vertices.size());
  for (std::size_t v = 0; v < vertices.size(); ++v) {
    new_indices[v] = static_cast<std::int32_t>(result.vertices.size());
    if (states[v].fan.count > 0) result.vertices.push_back(vertices[v]);
  }
  for (Triangle& t : result.triangles) t = {new_indices[t[0]], new_indices[t[1]], new_indices[t[2]]};
  return result;
}

/// `fraction` is the chunk's proportion of the mesh.
QuadricMesh simplify_chunk(const Context& context, MeshChunk chunk, SimplifyOptions options, double fraction) {
  if (chunk.mesh.triangles.empty()) return {};
  if (options.max_triangle_count) {
    // A fixed vertex keeps about this many triangles, until a later pass frees it.
    constexpr std::size_t triangles_per_fixed_vertex = 2;
    const double share = fraction * chunk_allowance * static_cast<double>(*options.max_triangle_count);
    options.max_triangle_count =
        static_cast<std::size_t>(min<double>(share, INT32_MAX)) + triangles_per_fixed_vertex * chunk.fixed_vertex_count;
  }
  if (!context.on_gpu()) return sweep_chunk(context, std::move(chunk), options);
  CollapseInput input = CollapseInput::from(chunk.mesh);
  input.tolerances = chunk.tolerances;
  return EdgeCollapser(context, input).simplify(options);
}

/// Fills the chunks of the other ranks.
void exchange_chunks(const RankExchange& exchange, int pass_index, std::span<QuadricMesh> chunks) {
  const auto exchange_member = [&]<class T>(Array<T> QuadricMesh::* member, std::string_view name) {
    Array<std::size_t> local_sizes;
    Array<T> local_values;
    for (const std::size_t i : exchange.get_local_indices(chunks.size())) {
      local_sizes.push_back((chunks[i].*member).size());
      local_values.append_range(chunks[i].*member);
    }
    const std::string key = fmt::format("simplified-{}-{}", name, pass_index);
    const Array<std::size_t> sizes = exchange.gather_values(key + "-sizes", local_sizes);
    const Array<T> values = exchange.gather_values(key, local_values);
    for (std::size_t i = 0, offset = 0; i < chunks.size(); offset += sizes[i++])
      (chunks[i].*member).assign_range(std::span(values).subspan(offset, sizes[i]));
  };
  exchange_member(&QuadricMesh::vertices, "vertices");
  exchange_member(&QuadricMesh::triangles, "triangles");
}

/// A fixed vertex that several chunks share is stored once, with the first of them. If `has_partial_quadrics`, each
/// chunk has the planes of its own triangles at that vertex.
QuadricMesh join_chunks(const Threads& threads, std::span<QuadricMesh> chunks, std::size_t input_vertex_count,
                        bool has_partial_quadrics) {
  std::vector<std::vector<std::int32_t>> fixed_indices(chunks.size());
  threads.for_each(chunks.size(), [&](std::size_t i) {
    for (std::int32_t v = 0; v < std::ssize(chunks[i].vertices); ++v) {
      if (chunks[i].vertices[v].id < 0) fixed_indices[i].push_back(v);
    }
  });
  // A chunk's fixed vertices come before its other ones. The slots have one more than their indices.
  Array<std::int32_t> fixed_slots(input_vertex_count);
  std::vector<std::int32_t> fixed_starts(chunks.size() + 1), free_starts(chunks.size());
  std::vector<std::size_t> triangle_starts(chunks.size() + 1);
  std::vector<std::vector<const QuadricVertex*>> duplicates(chunks.size());
  for (std::size_t i = 0; i < chunks.size(); ++i) {
    free_starts[i] = fixed_starts[i];
    for (const std::int32_t v : fixed_indices[i]) {
      std::int32_t& slot = fixed_slots[~chunks[i].vertices[v].id];
      if (slot == 0) {
        slot = ++free_starts[i];
      } else if (has_partial_quadrics) {
        const auto owner_index = std::upper_bound(&fixed_starts[0], &fixed_starts[i + 1], slot - 1) - &fixed_starts[1];
        duplicates[owner_index].push_back(&chunks[i].vertices[v]);
      }
    }
    fixed_starts[i + 1] =
        free_starts[i] + static_cast<std::int32_t>(chunks[i].vertices.size() - fixed_indices[i].size());
    triangle_starts[i + 1] = triangle_starts[i] + chunks[i].triangles.size();
  }

  QuadricMesh joined{Array<QuadricVertex>(fixed_starts.back()), Array<Triangle>(triangle_starts.back())};
  threads.for_each(chunks.size(), [&](std::size_t i) {
    std::vector<std::int32_t> new_indices;
    for (std::int32_t free_index = free_starts[i]; const QuadricVertex& vertex : chunks[i].vertices) {
      const std::int32_t index = new_indices.emplace_back(vertex.id < 0 ? fixed_slots[~vertex.id] - 1 : free_index++);
      if (index >= fixed_starts[i]) joined.vertices[index] = {vertex.vertex, vertex.quadric, index};
    }
    for (const QuadricVertex* duplicate : duplicates[i]) {
      Quadric& quadric = joined.vertices[fixed_slots[~duplicate->id] - 1].quadric;
      quadric = quadric + duplicate->quadric;
    }
    for (std::size_t k = triangle_starts[i]; const auto [a, b, c] : chunks[i].triangles)
      joined.triangles[k++] = {new_indices[a], new_indices[b], new_indices[c]};
  });
  return joined;
}

}  // namespace

QuadricMesh simplify_chunks(const Context& context, const CollapseInput& input, const SimplifyOptions& options,
                            int pass_index, const RankExchange& exchange) {
  std::vector<QuadricMesh> chunks;
  {
    ChunkPartition partition(context, input, pass_index);
    chunks.resize(partition.get_chunk_count());
    const auto indices = exchange.get_local_indices(chunks.size());
    // Between groups, this thread reports progress. Only it may use a GPU.
    const std::size_t group_size = context.on_gpu() ? 1 : std::size_t{64} * context.threads().count();
    for (std::size_t first = 0; first < indices.size(); first += group_size) {
      if (pass_index == 0 && indices.size() > group_size)
        context.report_progress("simplify", static_cast<double>(first) / static_cast<double>(indices.size()));
      context.threads().for_each(min(group_size, indices.size() - first), [&](std::size_t i) {
        const std::size_t index = indices.front() + first + i;
        chunks[index] =
            simplify_chunk(context, partition.extract_chunk(index), options, 1 / static_cast<double>(chunks.size()));
      });
    }
  }
  if (exchange.has_several_ranks()) exchange_chunks(exchange, pass_index, chunks);
  return join_chunks(context.threads(), chunks, input.get_vertex_count(), !input.tolerances.empty());
}

}  // namespace rayknit::meshing
