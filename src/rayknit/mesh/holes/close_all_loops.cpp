#include <algorithm>

#include "rayknit/mesh/holes/loop_geometry.h"

namespace rayknit::meshing {
namespace {

/// Ears are tested against the whole of any loop of up to twice as many vertices.
constexpr int cap_search_distance = 1024;

struct LoopShape {
  Vec3f center{0, 0, 0};
  /// The normal of a surface that closes the loop.
  Vec3f cap_normal{0, 0, 0};
  /// The mean of the cosine between `cap_normal` and the adjacent surface's normal.
  float alignment = 0;
  float radius = 0;
};

LoopShape measure_loop(const BorderStrip& strip, const BorderLoop& loop) {
  LoopShape shape;
  for (const BorderVertex& vertex : loop)
    shape.center = shape.center + 1 / static_cast<float>(loop.size()) * strip.get_position(vertex.index);
  Vec3f normal_sum{0, 0, 0};
  float length = 0;
  for (std::size_t i = 0; i < loop.size(); ++i) {
    const Vec3f a = strip.get_position(loop[i].index) - shape.center;
    const Vec3f b = strip.get_position(loop[(i + 1) % loop.size()].index) - shape.center;
    shape.cap_normal = shape.cap_normal + cross(b, a);
    shape.radius = max(shape.radius, norm(a));
    normal_sum = normal_sum + norm(b - a) * loop[i].normal;
    length += norm(b - a);
  }
  shape.cap_normal = normalize_or_zero(shape.cap_normal);
  shape.alignment = dot(shape.cap_normal, normal_sum) / max(length, 1e-12f);
  return shape;
}

/// Adds a wall from `loop` to a plane behind the surface, and replaces `loop` by the wall's other edge.
void extrude_loop(BorderStrip& strip, BorderLoop& loop, const LoopShape& shape, std::span<const Vec3f> surface_points,
                  bool is_largest) {
  // The base is thick enough to print at any scale: 1% of the diameter.
  const float thickness = max(0.02f * shape.radius, 2.f);
  const auto get_height = [&](Vec3f point) { return dot(point - shape.center, shape.cap_normal); };
  float base_height = 0;
  for (const BorderVertex& vertex : loop) base_height = max(base_height, get_height(strip.get_position(vertex.index)));
  for (const Vec3f point : surface_points) {
    const float height = get_height(point);
    const Vec3f offset = point - shape.center - (is_largest ? height : 0.f) * shape.cap_normal;
    if (dot(offset, offset) < square(shape.radius)) base_height = max(base_height, height);
  }
  BorderLoop base = loop;
  for (BorderVertex& vertex : base) {
    MeshVertex copy = strip.mesh.vertices[vertex.index];
    copy.position = copy.position + (base_height + thickness - get_height(copy.position)) * shape.cap_normal;
    vertex.index = strip.add_vertex(copy);
    vertex.normal = shape.cap_normal;
  }
  for (std::size_t i = 0; i < loop.size(); ++i) {
    const std::size_t next = (i + 1) % loop.size();
    strip.mesh.triangles.push_back({loop[next].index, loop[i].index, base[i].index});
    strip.mesh.triangles.push_back({base[i].index, base[next].index, loop[next].index});
  }
  loop = std::move(base);
}

Patch cap_loop(const BorderStrip& strip, const BorderChords& chords, const BorderLoop& loop, bool is_planar) {
  Patch patch;
  const std::vector<Ear> ears = clip_ears(strip, chords, loop, cap_search_distance);
  if (ears.size() + 2 == loop.size()) {
    for (const Ear& ear : ears) patch.triangles.push_back(ear.get_triangle(loop));
    if (!is_planar) refine_patch(strip, patch);
    return patch;
  }
  // A fan around a new vertex duplicates no edge.
  patch.vertices = {{measure_loop(strip, loop).center, strip.mesh.vertices[loop[0].index].colour}};
  const auto center = static_cast<std::int32_t>(strip.mesh.vertices.size());
  for (std::size_t i = 0; i < loop.size(); ++i)
    patch.triangles.push_back({loop[(i + 1) % loop.size()].index, loop[i].index, center});
  return patch;
}

}  // namespace

void close_all_loops(const Threads& threads, BorderStrip& strip, std::span<const Vec3f> surface_points) {
  std::vector<LoopShape> shapes;
  for (const BorderLoop& loop : strip.loops) shapes.push_back(measure_loop(strip, loop));
  const auto largest = std::ranges::max_element(shapes, {}, &LoopShape::radius);
  std::vector<bool> is_extruded;
  for (auto shape = shapes.begin(); shape != shapes.end(); ++shape) {
    // The cap of a hole faces the same way as the surface around it. The largest loop also gets a base if the surface
    // meets it at a right angle, as a statue's or a room's does.
    is_extruded.push_back(shape->alignment < (shape == largest ? 0.25f : -0.5f) && norm(shape->cap_normal) > 0.5f);
    if (is_extruded.back())
      extrude_loop(strip, strip.loops[shape - shapes.begin()], *shape, surface_points, shape == largest);
  }
  const BorderChords chords(threads, strip);
  std::vector<Patch> patches(strip.loops.size());
  threads.for_each(patches.size(),
                   [&](std::size_t i) { patches[i] = cap_loop(strip, chords, strip.loops[i], is_extruded[i]); });
  append_patches(strip, patches);
  strip.loops.clear();
}

}  // namespace rayknit::meshing
