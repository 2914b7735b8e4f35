#include "rayknit/mesh/holes/loop_geometry.h"

#include <algorithm>
#include <queue>

namespace rayknit::meshing {
namespace {

class EarClipper {
 public:
  EarClipper(const BorderStrip& strip, const BorderChords& chords, const BorderLoop& loop, int search_distance)
      : chords_(chords), loop_(loop), search_distance_(search_distance), remaining_count_(std::ssize(loop)) {
    const auto count = static_cast<int>(loop.size());
    for (int i = 0; i < count; ++i)
      nodes_.push_back({strip.get_position(loop[i].index), (i + count - 1) % count, (i + 1) % count});
    for (int i = 0; i < count; ++i) enqueue_ear(i);
  }

  std::vector<Ear> clip_all() && {
    while (remaining_count_ > 2 && !queue_.empty()) {
      const Proposal proposal = queue_.top();
      queue_.pop();
      if (proposal.version == nodes_[proposal.tip].version) clip_ear(proposal.tip);
    }
    return std::move(ears_);
  }

 private:
  struct Node {
    Vec3f position;
    int previous, next;
    /// The ear whose new edge starts here.
    int ear = no_index;
    /// Counts the changes of the neighbors, which invalidate proposals.
    int version = 0;
  };

  struct Proposal {
    /// Zero for an ear that continues the surface, one if it is folded, and two if it covers a vertex.
    int tier;
    float cost;
    int tip, version;

    auto operator<=>(const Proposal&) const = default;
  };

  /// Returns the cosine between the normal of the ear and that of the adjacent surface.
  [[nodiscard]] float compute_alignment(int tip) const {
    const Node& node = nodes_[tip];
    const Vec3f normal =
        cross(nodes_[node.previous].position - node.position, nodes_[node.next].position - node.position);
    return dot(normalize_or_zero(normal),
               normalize_or_zero(loop_[node.previous].normal + loop_[tip].normal + loop_[node.next].normal));
  }

  /// The side of a step is perpendicular to the surfaces that it connects, so only a sharper angle is a fold.
  static bool is_folded(float alignment) { return alignment < -0.5f; }

  /// Returns whether a nearby vertex of the loop projects into the ear, from less than half of the ear's size.
  [[nodiscard]] bool covers_vertex(int tip) const {
    const Node& node = nodes_[tip];
    const Vec3f u = nodes_[node.previous].position - node.position, v = nodes_[node.next].position - node.position;
    const Vec3f normal = cross(u, v);
    const float squared_area = dot(normal, normal);
    if (squared_area < 1e-12f) return false;
    const Vec3f u_dual = 1 / squared_area * cross(v, normal), v_dual = 1 / squared_area * cross(normal, u);
    const Vec3f height_dual = 2 / (sqrt(squared_area) * norm(u - v)) * normal;
    const auto is_covered = [&](int other) {
      const Vec3f offset = nodes_[other].position - node.position;
      const float s = dot(offset, u_dual), t = dot(offset, v_dual);
      return s > 0 && t > 0 && s + t < 1 && abs(dot(offset, height_dual)) < 1;
    };
    int before = node.previous, after = node.next;
    for (int i = 0; i < search_distance_ && 2 * i < remaining_count_ - 3; ++i) {
      before = nodes_[before].previous;
      after = nodes_[after].next;
      if (is_covered(before) || is_covered(after)) return true;
    }
    return false;
  }

  void enqueue_ear(int tip) {
    Node& node = nodes_[tip];
    ++node.version;
    if (remaining_count_ > 3 && chords_.contains(loop_[node.previous].index, loop_[node.next].index)) return;
    const float alignment = compute_alignment(tip);
    const int tier = is_folded(alignment) ? 1 : covers_vertex(tip) ? 2 : 0;
    const float cost = norm(nodes_[node.next].position - nodes_[node.previous].position) * (2 - alignment);
    queue_.push({tier, cost, tip, node.version});
  }

  void clip_ear(int tip) {
    Node& node = nodes_[tip];
    const auto ear = static_cast<int>(ears_.size());
    ears_.push_back(
        {.previous = node.previous, .tip = tip, .next = node.next, .is_folded = is_folded(compute_alignment(tip))});
    const bool is_last = --remaining_count_ == 2;
    for (const int child : {nodes_[node.previous].ear, node.ear, is_last ? nodes_[node.next].ear : no_index}) {
      if (child != no_index) ears_[child].parent = ear;
    }
    ++node.version;
    nodes_[node.previous].ear = ear;
    nodes_[node.previous].next = node.next;
    nodes_[node.next].previous = node.previous;
    if (is_last) return;
    enqueue_ear(node.previous);
    enqueue_ear(node.next);
    if (remaining_count_ == 3) enqueue_ear(nodes_[node.next].next);
  }

  const BorderChords& chords_;
  const BorderLoop& loop_;
  int search_distance_;
  std::ptrdiff_t remaining_count_;
  std::vector<Node> nodes_;
  std::priority_queue<Proposal, std::vector<Proposal>, std::greater<>> queue_;
  std::vector<Ear> ears_;
};

}  // namespace

BorderChords::BorderChords(const Threads& threads, const BorderStrip& strip) {
  constexpr std::size_t triangle_chunk_size = 1 << 14;
  std::vector<std::int32_t> successors(strip.mesh.vertices.size(), no_index);
  for (const BorderLoop& loop : strip.loops) {
    for (std::size_t i = 0; i < loop.size(); ++i) successors[loop[i].index] = loop[(i + 1) % loop.size()].index;
  }
  const Array<Triangle>& triangles = strip.mesh.triangles;
  std::vector<std::vector<std::uint64_t>> chunks(triangles.size() / triangle_chunk_size + 1);
  threads.for_each_chunk(triangles.size(), triangle_chunk_size, [&](std::size_t begin, std::size_t end) {
    for (std::size_t corner = 3 * begin; corner < 3 * end; ++corner) {
      const std::int32_t a = triangles[corner / 3][corner % 3], b = triangles[corner / 3][(corner + 1) % 3];
      if (successors[a] != no_index && successors[b] != no_index && (a < b || successors[a] == b))
        chunks[begin / triangle_chunk_size].push_back(make_edge_key(min(a, b), max(a, b)));
    }
  });
  for (const std::vector<std::uint64_t>& chunk : chunks) sorted_keys_.append_range(chunk);
  std::ranges::sort(sorted_keys_);
}

bool BorderChords::contains(std::int32_t a, std::int32_t b) const {
  return std::ranges::binary_search(sorted_keys_, make_edge_key(min(a, b), max(a, b)));
}

// The probes are the centroids of the n (n + 1) / 2 upright triangles of a regular subdivision.
void append_probes(const BorderStrip& strip, const BorderVertex& a, const BorderVertex& b, const BorderVertex& c,
                   std::vector<SurfaceProbe>& probes) {
  constexpr float probe_spacing = 2;
  constexpr int max_row_count = 12;
  const Vec3f origin = strip.get_position(a.index);
  const Vec3f u = strip.get_position(b.index) - origin, v = strip.get_position(c.index) - origin;
  const auto row_count = static_cast<int>(clamp(sqrt(norm(cross(u, v))) / probe_spacing, 1, max_row_count));
  for (int i = 0; i < row_count; ++i) {
    for (int j = 0; i + j < row_count; ++j) {
      probes.push_back({origin + (i + 1.f / 3) / row_count * u + (j + 1.f / 3) / row_count * v,
                        normalize_or_zero(cross(u, v)),
                        {a.anchor, b.anchor, c.anchor}});
    }
  }
}

std::vector<Ear> clip_ears(const BorderStrip& strip, const BorderChords& chords, const BorderLoop& loop,
                           int search_distance) {
  return EarClipper(strip, chords, loop, search_distance).clip_all();
}

void append_patches(BorderStrip& strip, std::span<const Patch> patches) {
  const auto first_new_vertex = static_cast<std::int32_t>(strip.mesh.vertices.size());
  for (const Patch& patch : patches) {
    const auto offset = static_cast<std::int32_t>(strip.mesh.vertices.size()) - first_new_vertex;
    for (const MeshVertex& vertex : patch.vertices) strip.add_vertex(vertex);
    for (Triangle triangle : patch.triangles) {
      for (std::int32_t& vertex : triangle) vertex += vertex < first_new_vertex ? 0 : offset;
      strip.mesh.triangles.push_back(triangle);
    }
  }
}

}  // namespace rayknit::meshing
