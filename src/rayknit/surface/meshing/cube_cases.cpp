#include "rayknit/surface/meshing/cube_cases.h"

#include <algorithm>
#include <array>
#include <bit>
#include <span>
#include <utility>

namespace rayknit::surface {
namespace {

using EdgeArray = std::array<int, 24>;
constexpr int no_edge = -1;

constexpr int get_edge_index(unsigned a, unsigned b) { return 8 * std::countr_zero(a ^ b) + static_cast<int>(a & b); }

constexpr bool have_common_face(int a, int b) {
  for (int axis = 0; axis < 3; ++axis) {
    if (axis != a / 8 && axis != b / 8 && (a >> axis & 1) == (b >> axis & 1)) return true;
  }
  return false;
}

/// On each face, the surface separates each run of consecutive negative corners from the others. Returns, for each
/// intersected cube edge, the next edge along the surface's boundary.
constexpr EdgeArray compute_edge_successors(unsigned negative_corners) {
  EdgeArray next{};
  next.fill(no_edge);
  for (int face = 0; face < 6; ++face) {
    const unsigned base = face % 2 << face / 2;
    const unsigned u = 1u << (face / 2 + 1) % 3;
    const unsigned v = 1u << (face / 2 + 2) % 3;
    // The corners are counter-clockwise when viewed from outside the cube.
    std::array ring = {base, base | u, base | u | v, base | v};
    if (face % 2 == 0) std::ranges::reverse(ring);
    const auto is_negative = [&](int i) { return (negative_corners >> ring.at(i % 4) & 1) != 0; };
    for (int i = 0; i < 4; ++i) {
      if (is_negative(i) || !is_negative(i + 1)) continue;
      int last = i + 1;
      while (is_negative(last + 1)) ++last;
      next[get_edge_index(ring.at(i), ring.at((i + 1) % 4))] =
          get_edge_index(ring.at(last % 4), ring.at((last + 1) % 4));
    }
  }
  return next;
}

/// Triangulates the loop's vertices from `first` to `last`, without a diagonal that lies in a cube face. Returns false
/// if no such triangulation exists.
constexpr bool triangulate_loop(std::span<const int> loop, int first, int last, CubeCase& result) {
  if (last - first < 2) return true;
  if (last - first + 1 < std::ssize(loop) && have_common_face(loop[first], loop[last])) return false;
  const std::uint8_t initial_triangle_count = result.triangle_count;
  for (int apex = first + 1; apex < last; ++apex, result.triangle_count = initial_triangle_count) {
    if (!triangulate_loop(loop, first, apex, result) || !triangulate_loop(loop, apex, last, result)) continue;
    int index = 3 * result.triangle_count++;
    for (const int vertex : {first, apex, last}) result.edges[index++] = static_cast<std::uint8_t>(loop[vertex]);
    return true;
  }
  return false;
}

constexpr CubeCase compute_cube_case(unsigned negative_corners) {
  CubeCase result{};
  EdgeArray next = compute_edge_successors(negative_corners);
  for (int start = 0; start < std::ssize(next); ++start) {
    if (next[start] == no_edge) continue;
    EdgeArray loop{};
    int size = 0;
    for (int edge = start; next[edge] != no_edge; edge = std::exchange(next[edge], no_edge)) loop[size++] = edge;
    if (!triangulate_loop(std::span(loop).first(size), 0, size - 1, result)) std::unreachable();
  }
  return result;
}

/// Each case is a separate constant, since compilers limit the step count of a constant evaluation.
template <unsigned negative_corners>
constexpr CubeCase cube_case = compute_cube_case(negative_corners);

template <unsigned... negative_corners>
constexpr CubeCases make_cube_cases(std::integer_sequence<unsigned, negative_corners...> /*masks*/) {
  return {cube_case<negative_corners>...};
}

}  // namespace

constexpr CubeCases cube_cases = make_cube_cases(std::make_integer_sequence<unsigned, 256>());

}  // namespace rayknit::surface
