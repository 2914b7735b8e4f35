#pragma once

#include "rayknit/compute/kernel.h"
#include "rayknit/mesh/simplify/kernel_args.h"

namespace rayknit::RAYKNIT_TARGET {

using meshing::BasicQuadric;
using meshing::Quadric;

/// Returns the quadric of a plane through the owning vertex. `direction` is normal to it and need not have unit length.
template <class T>
DEVICE BasicQuadric<T> make_plane_quadric(Vec3<T> direction, T weight, float tolerance) {
  const T squared_length = dot(direction, direction);
  const T scale = select(squared_length > 1e-30f, weight / squared_length, T(0.f)) * (1 / square(tolerance));
  const auto [x, y, z] = direction;
  return {scale * Symmetric3<T>{x * x, x * y, x * z, y * y, y * z, z * z}, {0.f, 0.f, 0.f}, 0.f, weight};
}

/// Returns the same quadric for an owning vertex that has moved by `d`.
DEVICE Quadric translate_quadric(const Quadric& q, Vec3f d) {
  const Vec3f b = q.a * d + q.b;
  return {q.a, b, max(q.c + dot(b + q.b, d), 0.f), q.weight};
}

template <class T>
DEVICE T compute_trace(const BasicQuadric<T>& q) {
  return q.a.xx + q.a.yy + q.a.zz;
}

/// Returns the displacement that minimizes `q`. Damping keeps it small along the directions that `q` hardly constrains.
DEVICE Vec3f minimize_quadric(const Quadric& q) {
  constexpr float damping = 0.003f;
  const float scale = 1 / compute_trace(q);
  const Symmetric3<float> a = scale * q.a;
  return inverse(Mat3f{{a.xx + damping, a.xy, a.xz}, {a.xy, a.yy + damping, a.yz}, {a.xz, a.yz, a.zz + damping}}) *
         (-scale * q.b);
}

template <class T>
struct EdgeMinimum {
  T cost, fraction;
};

/// Minimizes p + q along `edge`, which leads from the vertex of `p` to that of `q`. The cost is the larger of the two
/// mean squared errors, so that a small feature does not disappear in the quadric of a large flat neighbor.
template <class T>
DEVICE EdgeMinimum<T> minimize_along_edge(const BasicQuadric<T>& p, const BasicQuadric<T>& q, Vec3<T> edge) {
  // On a plane, short edges collapse first, which keeps triangles well shaped. An edge of 300 tolerances costs about 1.
  constexpr float length_weight = 1e-5f;
  const T p_curvature = dot(edge, p.a * edge), q_curvature = dot(edge, q.a * edge);
  const T p_slope = dot(p.b, edge), q_slope = -dot(q.b, edge);
  const T length_term = length_weight * dot(edge, edge) * (compute_trace(p) + compute_trace(q));
  const T t =
      clamp((q_curvature + q_slope - p_slope + 0.5f * length_term) / (p_curvature + q_curvature + length_term + 1e-30f),
            0.f, 1.f);
  const T s = 1.f - t;
  const T error = max((p.c + t * (2.f * p_slope + t * p_curvature)) / p.weight,
                      (q.c + s * (2.f * q_slope + s * q_curvature)) / q.weight);
  return {max(error, T(0.f)) + length_term / (p.weight + q.weight), t};
}

}  // namespace rayknit::RAYKNIT_TARGET
