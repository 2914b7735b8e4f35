#include "rayknit/bundle/anchored/graph.h"

#include "rayknit/compute/thread_block.h"

namespace rayknit::RAYKNIT_TARGET {
namespace {

using namespace anchored;

constexpr int frame_bits = 19;
/// In a key, this target value denotes the strip itself and not one of its links.
constexpr int no_target = (1 << frame_bits) - 1;

DEVICE int hash_key(std::uint64_t key, int size) {
  constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;
  return static_cast<int>(((key * golden_ratio >> 32 ^ key) * golden_ratio >> 32) * size >> 32);
}

struct GraphBuilder {
  const BuildGraph& kernel;
  const Graph& graph;

  struct Insertion {
    int entry_index;
    bool is_new;
  };

  [[nodiscard]] DEVICE Insertion insert_key(int group, int host, int target) const {
    const std::uint64_t key = ((std::uint64_t{1} + group) << frame_bits | host) << frame_bits | target;
    for (int entry_index = hash_key(key, kernel.entry_count);;
         entry_index = entry_index + 1 < kernel.entry_count ? entry_index + 1 : 0) {
      std::uint64_t stored = atomic_load(&kernel.entries[entry_index].key);
      if (stored == 0) stored = compare_and_swap(&kernel.entries[entry_index].key, std::uint64_t{0}, key);
      if (stored == 0 || stored == key) return {entry_index, stored == 0};
    }
  }

  [[nodiscard]] DEVICE bool has_patches() const { return kernel.patches.data != nullptr; }
  DEVICE void set_status(SolverStatus status) const { atomic_max(&graph.counts->status, static_cast<int>(status)); }

  [[nodiscard]] DEVICE int insert_strip(int group, int host) const {
    const Insertion insertion = insert_key(group, host, no_target);
    if (insertion.is_new) {
      const int index = atomic_add(&graph.counts->strip_count, 1);
      kernel.entries[insertion.entry_index].index = index;
      graph.strips[index] = {.group = group,
                             .host = host,
                             .first_link = 0,
                             .link_count = 0,
                             .free_target_count = 0,
                             .rank = 0,
                             .members = 0,
                             .entry_index = insertion.entry_index};
      if (!has_patches()) atomic_or(kernel.bitmap + host / 32, 1u << host % 32);
    }
    return insertion.entry_index;
  }

  DEVICE void insert_link(int edge) const {
    const std::int64_t host = kernel.hosts(edge);
    const std::int64_t target = kernel.targets(edge);
    const std::int64_t patch = has_patches() ? kernel.patches(edge) : 0;
    if (!is_in_range(host, kernel.host_limit) || !is_in_range(target, kernel.target_limit) ||
        (has_patches() && !is_in_range(patch, kernel.patch_limit))) {
      return set_status(SolverStatus::invalid_index);
    }
    const int group = static_cast<int>(has_patches() ? patch / patches_per_group : host);
    const Insertion insertion = insert_key(group, static_cast<int>(host), static_cast<int>(target));
    kernel.edge_entries[edge] = insertion.entry_index;
    graph.next_edges[edge] = 0;
    if (!insertion.is_new) return;
    const int index = atomic_add(&graph.counts->link_count, 1);
    const int strip_entry_index = insert_strip(group, static_cast<int>(host));
    kernel.inserted_links[index] = {static_cast<int>(target), strip_entry_index,
                                    atomic_add(&kernel.entries[strip_entry_index].link_count, 1)};
    kernel.entries[insertion.entry_index].index = index;
  }

  DEVICE void allocate_links(Strip& strip) const {
    strip.link_count = kernel.entries[strip.entry_index].link_count;
    strip.first_link = atomic_add(&graph.counts->allocated_link_count, strip.link_count);
    if (has_patches()) return;
    int rank = count_bits(kernel.bitmap[strip.host / 32] & ((1u << strip.host % 32) - 1));
    for (int word = 0; word < strip.host / 32; ++word) rank += count_bits(kernel.bitmap[word]);
    strip.rank = rank;
  }

  /// Inserts the edge into a sorted linked list. Other threads may insert concurrently.
  DEVICE void insert_edge(int edge) const {
    int* list_pointer = graph.first_edges +
                        std::ptrdiff_t{kernel.entries[kernel.edge_entries[edge]].index} * kernel.get_lists_per_link() +
                        (has_patches() ? kernel.patches(edge) % patches_per_group : 0);
    for (int successor = 0, stored = 0; (stored = compare_and_swap(list_pointer, successor, edge + 1)) != successor;) {
      for (successor = stored; successor > edge + 1; successor = atomic_load(list_pointer)) {
        memory_fence();
        list_pointer = graph.next_edges + successor - 1;
      }
      atomic_store(graph.next_edges + edge, successor);
      memory_fence();
    }
  }

  [[nodiscard]] DEVICE Strip& get_strip(int link) const {
    return graph.strips[kernel.entries[kernel.inserted_links[link].strip_entry_index].index];
  }

  DEVICE void scatter_link(int link) const {
    const Strip& strip = get_strip(link);
    const int target = kernel.inserted_links[link].target;
    const bool is_free = target != strip.host && kernel.nodes.get_pose_node(target) != no_node;
    kernel.unsorted_links[strip.first_link + kernel.inserted_links[link].index_in_strip] = {target, link,
                                                                                            is_free ? 1 : 0};
  }

  DEVICE void sort_link(int link) const {
    Strip& strip = get_strip(link);
    const Link* strip_links = kernel.unsorted_links + strip.first_link;
    const Link current = strip_links[kernel.inserted_links[link].index_in_strip];
    int sorted_index = 0;
    int slot = 1;
    int free_target_count = 0;
    for (int i = 0, count = strip.link_count; i < count; ++i) {
      const Link other = strip_links[i];
      sorted_index += other.target < current.target ? 1 : 0;
      slot += other.target < current.target ? other.slot : 0;
      free_target_count += other.slot;
    }
    graph.links[strip.first_link + sorted_index] = {current.target, link, current.slot * slot};
    if (sorted_index == 0) strip.free_target_count = free_target_count;
    if (!has_patches()) return;

    struct alignas(16) Lists {
      int first[patches_per_group];
    };
    const Lists lists = reinterpret_cast<const Lists*>(graph.first_edges)[link];
    unsigned members = 0;
    UNROLL
    for (int i = 0; i < patches_per_group; ++i) members |= lists.first[i] != 0 ? 1u << i : 0;
    const unsigned added = members & ~atomic_or(&strip.members, members);
    if (added != 0 && (atomic_or(kernel.bitmap + strip.group, added) & added) != 0)
      set_status(SolverStatus::host_conflict);
  }
};

}  // namespace

DEVICE void run(const BuildGraph& kernel, const ThreadBlock& thread_block) {
  const GraphBuilder builder{kernel, kernel.graph};
  const Graph::Counts& counts = *kernel.graph.counts;
  const int edge_count = static_cast<int>(kernel.hosts.shape[0]);
  // Runs two independent loops as one index range.
  const auto run_both = [&](int first_count, auto first, int second_count, auto second) ALWAYS_INLINE {
    for_each_index(thread_block, first_count + second_count, [&](int i) ALWAYS_INLINE {
      if (i < first_count) {
        first(i);
      } else {
        second(i - first_count);
      }
    });
  };
  for (int phase = kernel.first_phase; phase < kernel.end_phase; ++phase) {
    if (phase == 0) {
      run_both(
          edge_count, [&](int edge) ALWAYS_INLINE { builder.insert_link(edge); }, kernel.free_frame_count,
          [&](int node) ALWAYS_INLINE {
            const int frame = kernel.nodes.get_owner(node).frame;
            static_cast<void>(builder.insert_strip(frame, frame));
          });
    } else if (load_relaxed(&counts.status) == static_cast<int>(SolverStatus::invalid_index)) {
      return;
    } else if (phase == 1) {
      const std::ptrdiff_t list_count = std::ptrdiff_t{counts.link_count} * kernel.get_lists_per_link();
      run_both(
          counts.strip_count, [&](int strip) ALWAYS_INLINE { builder.allocate_links(kernel.graph.strips[strip]); },
          edge_count,
          [&](int first) ALWAYS_INLINE {
            for (std::ptrdiff_t i = first; i < list_count; i += edge_count) kernel.graph.first_edges[i] = 0;
          });
      if (kernel.expected_strip_count != 0 && kernel.expected_strip_count != counts.strip_count)
        builder.set_status(SolverStatus::wrong_row_count);
    } else if (phase == 2) {
      run_both(
          counts.link_count, [&](int link) ALWAYS_INLINE { builder.scatter_link(link); }, edge_count,
          [&](int edge) ALWAYS_INLINE { builder.insert_edge(edge); });
    } else {
      for_each_index(thread_block, counts.link_count, [&](int link) ALWAYS_INLINE { builder.sort_link(link); });
    }
    sync_block();
  }
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_THREAD_BLOCK_KERNEL(anchored::BuildGraph);
