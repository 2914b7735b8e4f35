// Rasterization in homogeneous coordinates (Olano and Greer 1997), which needs no clipping.

#include "rayknit/compute/thread_block.h"
#include "rayknit/mesh/raster/kernel_args.h"
#include "rayknit/mesh/raster/kernels/triangles.h"

namespace rayknit::RAYKNIT_TARGET {
namespace {

using meshing::RasterPass;

/// Barycentric coordinates down to this value are inside, so that rounding opens no gap between adjacent triangles.
constexpr float min_barycentric = -2e-5f;

/// A triangle in the image. Its three barycentric coordinates and its inverse depth are affine functions
/// f.x (x - left) + f.y (y - top) + f.z of the pixel (x, y). It covers no pixel outside [left, right) x [top, bottom).
struct ScreenTriangle {
  Vec3<Real> functions[4];
  Int left, top, right, bottom;
};

/// Returns the smallest integer that is at least `x`, clamped to [0, limit].
DEVICE Int ceil_to_range(Real x, int limit) {
  const Real clamped = clamp(x, 0.f, static_cast<float>(limit));
  const Int truncated = to_int(clamped);
  return select(to_real(truncated) < clamped, truncated + 1, truncated);
}

/// Returns whether the three homogeneous points are all behind the camera or beyond one side of the image.
DEVICE Mask is_outside_frustum(const Vec3<Real> (&p)[3], int width, int height) {
  const auto is_negative_at_all = [&](auto distance) ALWAYS_INLINE {
    return max(max(distance(p[0]), distance(p[1])), distance(p[2])) <= 0.f;
  };
  const auto right = static_cast<float>(width), bottom = static_cast<float>(height);
  return is_negative_at_all([](Vec3<Real> a) ALWAYS_INLINE { return a.z; }) ||
         is_negative_at_all([](Vec3<Real> a) ALWAYS_INLINE { return a.x + a.z; }) ||
         is_negative_at_all([](Vec3<Real> a) ALWAYS_INLINE { return a.y + a.z; }) ||
         is_negative_at_all([&](Vec3<Real> a) ALWAYS_INLINE { return right * a.z - a.x; }) ||
         is_negative_at_all([&](Vec3<Real> a) ALWAYS_INLINE { return bottom * a.z - a.y; });
}

/// `bottom` is zero in the lanes whose triangle is invisible.
DEVICE ScreenTriangle set_up_triangle(const RasterPass& pass, Int triangle_index) {
  // Beyond this pixel coordinate, a projected corner has too few fractional bits.
  constexpr float guard_band = 65536;
  const int width = pass.projection.width, height = pass.projection.height;
  Vec3<Real> p[3];
  Real x[3], y[3], inverse_depth[3];
  Mask is_bounded = true;
  UNROLL
  for (int i = 0; i < 3; ++i) {
    p[i] = pass.projection.apply(gather_corner(pass.vertices, pass.triangles, triangle_index, i));
    inverse_depth[i] = 1.f / p[i].z;
    x[i] = p[i].x * inverse_depth[i];
    y[i] = p[i].y * inverse_depth[i];
    is_bounded = is_bounded && max(abs(p[i].x), abs(p[i].y)) < guard_band * p[i].z;
  }
  const Mask is_outside = is_outside_frustum(p, width, height);

  ScreenTriangle triangle;
  constexpr float margin = 1.f / 128;
  triangle.left = select(is_bounded, ceil_to_range(min(min(x[0], x[1]), x[2]) - margin, width), Int(0));
  triangle.top = select(is_bounded, ceil_to_range(min(min(y[0], y[1]), y[2]) - margin, height), Int(0));
  triangle.right = select(is_bounded, ceil_to_range(max(max(x[0], x[1]), x[2]) + margin, width), Int(width));
  triangle.bottom = select(is_bounded, ceil_to_range(max(max(y[0], y[1]), y[2]) + margin, height), Int(height));

  // Corners relative to the bounding box keep the precision of small triangles.
  UNROLL
  for (int i = 0; i < 3; ++i) {
    p[i] = select_vector(is_bounded, {x[i] - to_real(triangle.left), y[i] - to_real(triangle.top), Real(1.f)}, p[i]);
    inverse_depth[i] = select(is_bounded, inverse_depth[i], Real(1.f));
  }
  const Vec3<Real> edges[3] = {cross(p[1], p[2] - p[1]), cross(p[2], p[0] - p[2]), cross(p[0], p[1] - p[0])};
  const Real determinant = dot(p[0], cross(p[1] - p[0], p[2] - p[0]));
  UNROLL
  for (int i = 0; i < 3; ++i) triangle.functions[i] = (1.f / determinant) * edges[i];
  // The coordinates of a bounded triangle sum to one, which removes the cancellation from its inverse depth.
  const Real base = select(is_bounded, inverse_depth[0], Real(0.f));
  triangle.functions[3] = Vec3<Real>{0.f, 0.f, base} + (inverse_depth[0] - base) * triangle.functions[0] +
                          (inverse_depth[1] - base) * triangle.functions[1] +
                          (inverse_depth[2] - base) * triangle.functions[2];

  // The y axis points down, so a front face has a negative determinant.
  const Mask is_drawn = (pass.culls_back_faces ? -determinant : abs(determinant)) > 1e-30f;
  const Mask has_pixels = triangle.left < triangle.right && triangle.top < triangle.bottom;
  triangle.bottom = select(is_drawn && has_pixels && !is_outside, triangle.bottom, Int(0));
  return triangle;
}

/// Returns the bits of the inverse depth at an offset from the bounding box's corner, or zero outside the triangle.
DEVICE Int compute_fragment_depth(const Vec3<Real> (&functions)[4], Real x, Real y) {
  Real values[4];
  UNROLL
  for (int i = 0; i < 4; ++i) values[i] = functions[i].x * x + (functions[i].y * y + functions[i].z);
  return select(min(min(values[0], values[1]), values[2]) >= min_barycentric && values[3] > 0.f, to_bits(values[3]),
                Int(0));
}

DEVICE void draw_fragment_atomically(const RasterPass& pass, const ScreenTriangle& triangle, Int triangle_index, Int x,
                                     Int y, Mask is_active) {
  const Int depth = compute_fragment_depth(triangle.functions, to_real(x - triangle.left), to_real(y - triangle.top));
  scatter_max(pass.fragments, y * pass.pitch + x, {triangle_index ^ -1, depth}, is_active && depth > 0);
}

/// Draws the first `count` of `triangle_indices` into the rows [band_top, band_bottom), which no other thread accesses.
DEVICE void draw_in_band(const RasterPass& pass, const std::int32_t* triangle_indices, int count, int band_top,
                         int band_bottom) {
  const ScreenTriangle triangle =
      set_up_triangle(pass, select(get_lane_indices() < count, load(triangle_indices), Int(0)));
  alignas(64) float coefficients[4][3][lane_count];
  alignas(64) std::int32_t left[lane_count], top[lane_count], right[lane_count], bottom[lane_count];
  UNROLL
  for (int i = 0; i < 4; ++i) {
    store(coefficients[i][0], triangle.functions[i].x);
    store(coefficients[i][1], triangle.functions[i].y);
    store(coefficients[i][2], triangle.functions[i].z);
  }
  store(left, triangle.left);
  store(top, triangle.top);
  store(right, triangle.right);
  store(bottom, min(triangle.bottom, Int(band_bottom)));
  for (int lane = 0; lane < count; ++lane) {
    Vec3<Real> functions[4];
    UNROLL
    for (int i = 0; i < 4; ++i)
      functions[i] = {coefficients[i][0][lane], coefficients[i][1][lane], coefficients[i][2][lane]};
    const Int key = triangle_indices[lane] ^ -1;
    for (int first = left[lane] / lane_count * lane_count; first < right[lane]; first += lane_count) {
      const Int column = get_lane_indices() + first;
      const Mask is_in_box = column > left[lane] - 1 && column < right[lane];
      for (int y = max(top[lane], band_top); y < bottom[lane]; ++y) {
        const Int depth =
            compute_fragment_depth(functions, to_real(column - left[lane]), static_cast<float>(y - top[lane]));
        std::uint64_t* fragments = pass.fragments + std::ptrdiff_t{y} * pass.pitch + first;
        const IntPair previous = load_pair(fragments);
        // Triangles arrive in ascending order, so a tie keeps the lowest index.
        const Mask is_nearer = is_in_box && depth > previous.high;
        store_pair(fragments, {select(is_nearer, key, previous.low), select(is_nearer, depth, previous.high)});
      }
    }
  }
}

}  // namespace

DEVICE void run(const meshing::ComputeTriangleRows& kernel, const Lanes& at) {
  const int first = at.y * kernel.chunk_size + at.first;
  if (first >= kernel.pass.triangle_count) return;
  const Int index = get_lane_indices() + first;
  const Mask is_valid = index < kernel.pass.triangle_count;
  const ScreenTriangle triangle = set_up_triangle(kernel.pass, select(is_valid, index, Int(0)));
  store(kernel.row_ranges + first, select(is_valid, triangle.top | triangle.bottom << 16, Int(0)));
}

DEVICE void run(const meshing::DrawBands& kernel, WarpItem band) {
  if (get_rank_in_warp() != 0) return;
  const int top = band.item * kernel.band_height, bottom = top + kernel.band_height;
  const int triangle_count = kernel.pass.triangle_count;
  std::int32_t pending_indices[2 * lane_count] = {};
  int count = 0;
  for (int first = 0; first < triangle_count || count > 0; first += lane_count) {
    if (first < triangle_count) {
      const Int range = load(kernel.row_ranges + first);
      unsigned lanes = to_bitmask((range & 0xffff) < bottom && (range >> 16) > top);
      for (; lanes != 0; lanes &= lanes - 1) pending_indices[count++] = first + count_bits((lanes - 1) & ~lanes);
      if (count < lane_count) continue;
    }
    draw_in_band(kernel.pass, pending_indices, min(count, lane_count), top, bottom);
    store(pending_indices, load(pending_indices + lane_count));
    count = max(count - lane_count, 0);
  }
}

DEVICE void run(const meshing::DrawSmallTriangles& kernel, const Lanes& at) {
  // Above this bounding box area, one thread delays its warp for longer than a thread block's setup takes.
  constexpr int max_pixel_count = 256;
  const Int index = select(at.inside, at.x, Int(0));
  const ScreenTriangle triangle = set_up_triangle(kernel.pass, index);
  const Mask is_visible = at.inside && triangle.bottom > 0;
  const Mask is_large = (triangle.right - triangle.left) * (triangle.bottom - triangle.top) > max_pixel_count;
  for (unsigned lanes = to_bitmask(is_visible && is_large); lanes != 0; lanes &= lanes - 1)
    kernel.large_triangles[1 + atomic_add(kernel.large_triangles, 1)] = at.first + count_bits((lanes - 1) & ~lanes);
  Int x = triangle.left, y = triangle.top;
  for (Mask is_active = is_visible && !is_large; any(is_active); is_active = is_active && y < triangle.bottom) {
    draw_fragment_atomically(kernel.pass, triangle, index, x, y, is_active);
    const Mask is_row_end = x + 1 == triangle.right;
    x = select(is_row_end, triangle.left, x + 1);
    y = select(is_row_end, y + 1, y);
  }
}

DEVICE void run(const meshing::DrawLargeTriangles& kernel, const ThreadBlock& thread_block) {
  const int tile_width = min(get_block_thread_count(), 8), tile_height = get_block_thread_count() / tile_width;
  for_each_item(thread_block, kernel.large_triangles[0], [&](int item) ALWAYS_INLINE {
    const Int index = kernel.large_triangles[1 + item];
    const ScreenTriangle triangle = set_up_triangle(kernel.pass, index);
    const int left = get_first_lane(triangle.left) + get_rank_in_block() % tile_width;
    const int top = get_first_lane(triangle.top) + get_rank_in_block() / tile_width;
    for (int y = top; y < get_first_lane(triangle.bottom); y += tile_height) {
      for (int first = left; first < get_first_lane(triangle.right); first += tile_width * lane_count) {
        const Int x = get_lane_indices() + first;
        draw_fragment_atomically(kernel.pass, triangle, index, x, y, x < triangle.right);
      }
    }
  });
}

DEVICE void run(const meshing::ResolveFragments& kernel, const Lanes& at) {
  const IntPair fragment = load_pair(kernel.pass.fragments + std::ptrdiff_t{at.y} * kernel.pass.pitch + at.first);
  const std::ptrdiff_t offset = std::ptrdiff_t{at.y} * kernel.pass.projection.width + at.first;
  if (kernel.depths != nullptr)
    store(kernel.depths + offset, select(fragment.high > 0, 1.f / from_bits(fragment.high), Real(0.f)), at.inside);
  if (kernel.triangle_indices != nullptr) store(kernel.triangle_indices + offset, fragment.low ^ -1, at.inside);
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(meshing::ComputeTriangleRows);
RAYKNIT_KERNEL(meshing::DrawBands);
RAYKNIT_KERNEL(meshing::DrawSmallTriangles);
RAYKNIT_THREAD_BLOCK_KERNEL(meshing::DrawLargeTriangles);
RAYKNIT_KERNEL(meshing::ResolveFragments);
