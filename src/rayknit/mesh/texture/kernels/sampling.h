#pragma once

// Image lookups and the visibility test of the texturing kernels.

#include "rayknit/image/kernels/color.h"
#include "rayknit/mesh/raster/kernels/triangles.h"
#include "rayknit/mesh/texture/kernel_args.h"

namespace rayknit::RAYKNIT_TARGET {

/// Channel values from 0 to 255.
struct ColorWithAlpha {
  Vec3<Real> color;
  Real alpha;
};

DEVICE Vec3<Real> apply_gain(Vec3f gain, Vec3<Real> color) {
  return {gain.x * color.x, gain.y * color.y, gain.z * color.z};
}

/// Clamps the channels to [0, 255], and rounds them.
DEVICE Int pack_color_with_alpha(Vec3<Real> color, Real alpha) {
  const auto to_byte = [](Real value) ALWAYS_INLINE { return round_to_int(clamp(value, 0.f, 255.f)); };
  return to_byte(color.x) | to_byte(color.y) << 8 | to_byte(color.z) << 16 | to_byte(alpha) << 24;
}

DEVICE Real raise_to_fourth_power(Real x) { return square(square(x)); }

/// Returns the index of the pixel that contains a position measured from the image's corner, clamped to the image.
DEVICE Int compute_pixel_index(Real x, Real y, int width, int height) {
  return to_int(clamp(y, 0.f, static_cast<float>(height - 1))) * width +
         to_int(clamp(x, 0.f, static_cast<float>(width - 1)));
}

/// The 2 x 2 pixels around a position, which is clamped to the image. Pixel centers are at integers.
struct PixelQuad {
  IntPair top, bottom;
  Real fraction_x, fraction_y;

  DEVICE PixelQuad(const std::uint32_t* pixels, int width, int height, Real x, Real y) {
    x = clamp(x, 0.f, static_cast<float>(width - 1));
    y = clamp(y, 0.f, static_cast<float>(height - 1));
    const Int column = min(to_int(x), Int(width - 2)), row = min(to_int(y), Int(height - 2));
    fraction_x = x - to_real(column);
    fraction_y = y - to_real(row);
    top = gather_pair(pixels, row * width + column);
    bottom = gather_pair(pixels + width, row * width + column);
  }
};

/// Interpolates bilinearly. Pixel centers are at integers.
DEVICE ColorWithAlpha sample_bilinear(const texturing::ColorImage& image, Real x, Real y) {
  const PixelQuad quad(image.pixels, image.width, image.height, x, y);
  const auto interpolate_channel = [&](int channel) ALWAYS_INLINE {
    const auto interpolate_row = [&](IntPair row) ALWAYS_INLINE {
      return get_channel(row.low, channel) +
             quad.fraction_x * (get_channel(row.high, channel) - get_channel(row.low, channel));
    };
    const Real top = interpolate_row(quad.top);
    return top + quad.fraction_y * (interpolate_row(quad.bottom) - top);
  };
  return {{interpolate_channel(0), interpolate_channel(1), interpolate_channel(2)}, interpolate_channel(3)};
}

/// Stores the four weights of a cubic filter (Mitchell and Netravali 1988) for a position `t` past the second tap.
/// `sharpening` is minus its parameter B, so zero gives the Catmull-Rom spline.
DEVICE void compute_cubic_weights(Real t, float sharpening, Real (&weights)[4]) {
  const float b = -sharpening, c = (1 - b) / 2;
  const auto weight_inner = [&](Real d) ALWAYS_INLINE {
    return ((2 - 1.5f * b - c) * d + (2 * b + c - 3)) * d * d + (1 - b / 3);
  };
  const auto weight_outer = [&](Real d) ALWAYS_INLINE { return ((b / 6 + c) * d - c) * d * d; };
  weights[0] = weight_outer(1.f - t);
  weights[1] = weight_inner(t);
  weights[2] = weight_inner(1.f - t);
  weights[3] = weight_outer(t);
}

/// The position is clamped so that all taps are within the image, which has at least 4 x 4 pixels.
DEVICE Vec3<Real> sample_bicubic(const texturing::ColorImage& image, Real x, Real y, float sharpening) {
  x = clamp(x, 1.f, static_cast<float>(image.width - 2));
  y = clamp(y, 1.f, static_cast<float>(image.height - 2));
  const Int column = min(to_int(x), Int(image.width - 3)), row = min(to_int(y), Int(image.height - 3));
  Real weights_x[4], weights_y[4];
  compute_cubic_weights(x - to_real(column), sharpening, weights_x);
  compute_cubic_weights(y - to_real(row), sharpening, weights_y);
  const Int corner = (row - 1) * image.width + column - 1;
  // The channels stay at their bit positions, which saves the shifts.
  const auto mask_channels = [](Int color) ALWAYS_INLINE {
    return Vec3<Real>{to_real(color & 0xff), to_real(color & 0xff00), to_real(color & 0xff0000)};
  };
  Vec3<Real> sum{0.f, 0.f, 0.f};
  UNROLL
  for (int i = 0; i < 4; ++i) {
    const IntPair left = gather_pair(image.pixels + i * image.width, corner);
    const IntPair right = gather_pair(image.pixels + i * image.width + 2, corner);
    sum = sum + weights_y[i] * (weights_x[0] * mask_channels(left.low) + weights_x[1] * mask_channels(left.high) +
                                weights_x[2] * mask_channels(right.low) + weights_x[3] * mask_channels(right.high));
  }
  return apply_gain({1, 0x1p-8f, 0x1p-16f}, sum);
}

/// Converts a coordinate in pixels or texels to one in cells, both with centers at integers.
DEVICE Real to_cell_coordinate(Real x) { return (x + 0.5f) * (1.f / texturing::cell_size) - 0.5f; }

/// A point of the mesh in a view.
struct ViewPoint {
  /// The position in the photo, with pixel centers at integers.
  Real x, y;
  Real depth;
  /// The cosine of the angle between the normal and the direction to the camera.
  Real cosine;
  /// The number of pixels per unit of surface area, without the stretch towards the image's corners.
  Real density;
  /// Whether the point is within the photo and faces the camera.
  Mask is_in_view;
};

DEVICE ViewPoint project_to_view(const texturing::ViewGeometry& view, Vec3<Real> position, Vec3<Real> normal) {
  const Vec3<Real> projected = view.projection.apply(position);
  const Vec3<Real> to_camera = cast<Real>(view.projection.camera_position) - position;
  const Real inverse_depth = 1.f / projected.z, inverse_squared_distance = 1.f / dot(to_camera, to_camera);
  const Real x = projected.x * inverse_depth, y = projected.y * inverse_depth;
  const Real cosine = dot(normal, to_camera) * sqrt(inverse_squared_distance);
  return {x,
          y,
          projected.z,
          cosine,
          view.squared_focal_length * cosine * inverse_squared_distance,
          projected.z > 0.f && cosine > 0.f && x > -0.5f && x < static_cast<float>(view.projection.width) - 0.5f &&
              y > -0.5f && y < static_cast<float>(view.projection.height) - 0.5f};
}

/// Returns the index of the cell that contains `point`, in an image of the view's cells.
DEVICE Int compute_cell_index(const ViewPoint& point, const texturing::ColorImage& cells) {
  constexpr float scale = 1.f / texturing::cell_size;
  return compute_pixel_index((point.x + 0.5f) * scale, (point.y + 0.5f) * scale, cells.width, cells.height);
}

/// Returns whether the mesh is in front of `point` at all four pixels around it, which needs no tolerance for slopes.
DEVICE Mask is_occluded(const texturing::ViewGeometry& view, const ViewPoint& point) {
  // A crease between the four pixels can lie this many pixel footprints behind them.
  constexpr float tolerance = 2;
  const float scale_x = static_cast<float>(view.depth_width) / static_cast<float>(view.projection.width);
  const float scale_y = static_cast<float>(view.depth_height) / static_cast<float>(view.projection.height);
  const PixelQuad quad(reinterpret_cast<const std::uint32_t*>(view.depths), view.depth_width, view.depth_height,
                       (point.x + 0.5f) * scale_x - 0.5f, (point.y + 0.5f) * scale_y - 0.5f);
  // The bits of positive floats have their order.
  const Int nearest = min(min(quad.top.low, quad.top.high), min(quad.bottom.low, quad.bottom.high));
  const Int farthest = max(max(quad.top.low, quad.top.high), max(quad.bottom.low, quad.bottom.high));
  return nearest > 0 && point.depth > from_bits(farthest) * (1 + tolerance * view.depth_pixel_size);
}

/// Returns a member of the AtlasTriangle in each lane. `member` is that of the first triangle.
DEVICE Float4Pack gather_atlas_member(const Float4* member, Int triangle_index) {
  return gather_float4(member, triangle_index * static_cast<int>(sizeof(texturing::AtlasTriangle) / sizeof(Float4)));
}

}  // namespace rayknit::RAYKNIT_TARGET
