#pragma once

// Access from stereo kernels to their pixels, to the neighboring pixels and to the source views.

#include "rayknit/compute/approximate.h"
#include "rayknit/image/kernels/color.h"
#include "rayknit/stereo/level_view.h"

namespace rayknit::RAYKNIT_TARGET {

using namespace mvs;

/// A point this far behind a source's surface is occluded in that source. This far in front, it occludes the surface.
inline constexpr float occlusion_px = 3;

/// Two views observe the same surface if their disparities differ by less than this.
inline constexpr float agreement_px = 0.7f;
/// Grass and foliage are rough, so their depths agree between views only to this fraction.
inline constexpr float rough_depth_tolerance = 0.01f;

/// A window with a higher variance, in squared gray levels, contains more than the noise of a photo.
inline constexpr float textured_variance = 10;

struct Estimate {
  Plane<Real> plane;
  /// The confidence plus base_weight.
  Real weight;
};

DEVICE Plane<Real> shift_plane(Plane<Real> plane, Offset offset) {
  return mvs::shift_plane(plane, static_cast<float>(offset.x), static_cast<float>(offset.y));
}

/// Returns the factor by which tolerances in disparity grow on a plane that is viewed at a grazing angle. There, an
/// error of one pixel in the image changes the disparity by several.
DEVICE Real compute_steepness(Plane<Real> plane) { return max(abs(plane.gx) + abs(plane.gy), Real(1.f)); }

DEVICE Real compute_inverse_steepness(Plane<Real> plane) { return approximate_reciprocal(compute_steepness(plane)); }

/// Returns the L1 distance between two colors, scaled so that a difference of 12 in each channel gives 1.
DEVICE Real compute_color_distance(Int a, Int b) { return to_real(sum_absolute_differences(a, b)) * (1.f / 36); }

/// Returns a weight for the likelihood that pixels of these two colors are on the same surface.
DEVICE Real compute_color_affinity(Int a, Int b) { return approximate_exp_negative(compute_color_distance(a, b)); }

DEVICE Estimate unpack_estimate(IntPair packed, Real slope_unit) {
  const Real q = from_bits(packed.low);
  const Real unit = q * slope_unit;
  const Real sx = to_real(packed.high << 8 >> 20), sy = to_real(packed.high << 20 >> 20);
  return {{q, sx * abs(sx) * unit, sy * abs(sy) * unit},
          base_weight + to_real(shift_right(packed.high, 24)) * (1.f / 255)};
}

DEVICE Int pack_confidence(Real confidence) { return round_to_int(255.f * clamp(confidence, 0.f, 1.f)) << 24; }

/// Returns a PackedPlane, or zero in the lanes where `mask` is false.
DEVICE IntPair pack_estimate(const Estimate& estimate, const ReferenceView& view, Mask mask) {
  const Real scale = slope_scale * view.intrinsics.fx / estimate.plane.q;
  const auto pack_slope = [&](Real slope) {
    const Int magnitude = round_to_int(min(sqrt(abs(slope * scale)), Real(2047.f)));
    return select(slope < 0.f, Int(0) - magnitude, magnitude) & 0xfff;
  };
  const Int confidence = pack_confidence(estimate.weight - base_weight);
  return {select(mask, to_bits(estimate.plane.q), Int(0)),
          select(mask, confidence | pack_slope(estimate.plane.gx) << 12 | pack_slope(estimate.plane.gy), Int(0))};
}

/// Returns whether `plane` is within the view's disparity bounds and is not viewed edge-on.
DEVICE Mask is_plane_allowed(Plane<Real> plane, const ReferenceView& view) {
  // The ground is viewed at about one degree from a distance of 50 times the camera's height.
  constexpr float max_tilt_tangent = 50;
  return plane.q > view.min_allowed_q && plane.q < view.max_allowed_q &&
         (abs(plane.gx) + abs(plane.gy)) * view.intrinsics.fx < max_tilt_tangent * plane.q;
}

/// The pixels of one kernel invocation: every `stride`-th pixel of a row, starting at `column_offset`.
template <int stride = 1>
struct Pixels {
  const LevelView& level;
  const ReferenceView& view;
  /// The index of the first lane's pixel in arrays indexed by layer, and in arrays indexed by slot.
  int index, slot_index;
  /// The index of each lane's pixel relative to the first lane's.
  Int lane_offsets;
  /// If true, the columns are not consecutive, so only the read_* and scatter_* functions may be used.
  bool is_compacted;
  Int column;
  Real x, y;
  /// Whether the pixel is inside the image and not masked.
  Mask inside;

  DEVICE Pixels(const LevelView& level_view, const Lanes& lanes, int column_offset = 0)
      : level(level_view),
        view(level.references[lanes.layer]),
        index(lanes.layer * level.layer_size + lanes.y * level.pitch + stride * lanes.first + column_offset),
        slot_index(index + level.first_slot * level.layer_size),
        lane_offsets((lanes.x - lanes.first) * stride),
        is_compacted(lanes.is_compacted),
        column(lanes.x * stride + column_offset),
        x(to_real(column)),
        y(static_cast<float>(lanes.y)),
        inside(column < view.width && Mask(lanes.y < view.height)) {
    if (view.has_mask) inside = inside && is_opaque(read_color());
  }

  [[nodiscard]] DEVICE int to_index_offset(Offset offset) const { return offset.y * level.pitch + offset.x; }

  /// `first` points to the value of the first lane's pixel.
  template <class T>
  [[nodiscard]] DEVICE auto read_lanes(const T* first) const {
#ifdef __SANITIZE_THREAD__
    // A checkerboard sweep updates planes in place, so a vector load includes pixels that other threads are writing.
    // It discards their values, which the thread sanitizer cannot know.
    if constexpr (stride == 2) return gather(first, select(column < view.width, lane_offsets, Int(0)));
#endif
    return is_compacted ? gather(first, lane_offsets) : load<stride>(first);
  }
  [[nodiscard]] DEVICE Real read_field(const float* field, Offset offset = {}) const {
    return read_lanes(field + (index + to_index_offset(offset)));
  }
  [[nodiscard]] DEVICE Int read_color(Offset offset = {}) const {
    return read_lanes(level.colors + (slot_index + to_index_offset(offset)));
  }
  /// Returns a gray value in [0, 255].
  [[nodiscard]] DEVICE Real read_gray(const std::uint16_t* grays, Offset offset) const {
    return to_real(read_lanes(grays + (slot_index + to_index_offset(offset)))) * (1.f / 257);
  }
  /// Returns the estimate of the pixel at `offset`, with its plane relative to this pixel.
  [[nodiscard]] DEVICE Estimate read_estimate(const PlaneFields& planes, Offset offset = {}) const {
    const Plane<Real> plane{read_field(planes.q, offset), read_field(planes.gx, offset), read_field(planes.gy, offset)};
    return {shift_plane(plane, {-offset.x, -offset.y}), read_field(planes.weight, offset)};
  }

  /// Unpacks a plane of the reference view.
  [[nodiscard]] DEVICE Estimate unpack_reference_estimate(IntPair packed) const {
    return unpack_estimate(packed, 1 / (slope_scale * view.intrinsics.fx));
  }
  [[nodiscard]] DEVICE Real load_distinctiveness(const Distinctiveness* distinctiveness) const {
    return to_real(load<stride>(distinctiveness + slot_index)) * (1 / distinctiveness_scale);
  }
  /// Returns whether the pixel's color differs from those around it by more than noise.
  [[nodiscard]] DEVICE Mask is_textured() const {
    constexpr float min_color_distance = 0.5f;
    const Int color = read_color();
    Real distance_sum = 0.f;
    UNROLL
    for (int i = 0; i < 4; ++i)
      distance_sum += compute_color_distance(color, read_color({i % 2 * 4 - 2, i / 2 * 4 - 2}));
    return distance_sum > 4 * min_color_distance;
  }
  /// Returns the estimate at the end of the previous round.
  [[nodiscard]] DEVICE Estimate load_previous_estimate() const {
    return unpack_reference_estimate(load_pair(level.maps + slot_index));
  }

  /// Returns the disparity of the pixel at `offset` at the end of the previous round.
  [[nodiscard]] DEVICE Real load_previous_disparity(Offset offset) const {
    return from_bits(load_pair(level.maps + (slot_index + to_index_offset(offset))).low);
  }

  /// The lanes beyond the end of the row store zeros, which preserves the padding.
  DEVICE void store_field(float* field, Real value) const { store(field + index, select(inside, value, Real(0.f))); }
  DEVICE void store_estimate(const PlaneFields& planes, const Estimate& estimate) const {
    store_field(planes.q, estimate.plane.q);
    store_field(planes.gx, estimate.plane.gx);
    store_field(planes.gy, estimate.plane.gy);
    store_field(planes.weight, estimate.weight);
  }
  DEVICE void store_packed_estimate(PackedPlane* maps, Estimate estimate) const {
    estimate.plane.q = clamp(estimate.plane.q, view.min_allowed_q, view.max_allowed_q);
    store_pair(maps + slot_index, pack_estimate(estimate, view, inside));
  }

  DEVICE void scatter_field(float* field, Real value, Mask mask) const {
    scatter(field + index, lane_offsets, value, mask);
  }
  DEVICE void scatter_estimate(const PlaneFields& planes, const Estimate& estimate, Mask mask) const {
    scatter_field(planes.q, estimate.plane.q, mask);
    scatter_field(planes.gx, estimate.plane.gx, mask);
    scatter_field(planes.gy, estimate.plane.gy, mask);
    scatter_field(planes.weight, estimate.weight, mask);
  }
};

// A source index is an int if it is the same in all lanes, and otherwise an Int.
#if RAYKNIT_LANES > 1
DEVICE Real lookup(const float* table, int index) { return table[index]; }
DEVICE Int lookup(const std::int32_t* table, int index) { return table[index]; }
#endif

/// Returns row[(first + i) / 2] in lane i, rounding down: the value of a pixel in an image of half the size.
template <class T>
DEVICE auto load_half_size(const T* row, int first) {
  return lookup(row + (first >> 1), (get_lane_indices() + (first & 1)) >> 1);
}

/// A point of the reference view, reprojected into a source view.
struct SourceProjection {
  ProjectedPoint<Real> point;
  /// Whether the point is in front of the source camera and inside its image.
  Mask inside;
  /// The distances to the nearest vertical and to the nearest horizontal border of that image.
  Vec2<Real> border_distance;
};

template <class Index>
DEVICE SourceProjection project_to_source(const ReferenceView& view, Index source, Real x, Real y, Real q) {
  const auto get_column = [&](int i) -> Vec3<Real> {
    return {lookup(view.to_source[3 * i], source), lookup(view.to_source[3 * i + 1], source),
            lookup(view.to_source[3 * i + 2], source)};
  };
  const ProjectedPoint<Real> point =
      reproject(Reprojection<Real>{{get_column(0), get_column(1), get_column(2)}, get_column(3)}, x, y, q);
  const Vec2<Real> border_distance{min(point.x + 0.5f, lookup(view.source_width, source) - 0.5f - point.x),
                                   min(point.y + 0.5f, lookup(view.source_height, source) - 0.5f - point.y)};
  return {point, point.disparity > 0.f && border_distance.x > 0.f && border_distance.y > 0.f, border_distance};
}

/// Returns the index offset from `point` to the reprojection of the pixel two rows below. Prefetching that pixel hides
/// the memory latency on the CPU.
DEVICE Int compute_prefetch_offset(const ProjectedPoint<Real>& point, int pitch) {
  const auto extrapolate = [](Real derivative) { return to_int(clamp(2.5f * derivative, -8.f, 8.f)); };
  return extrapolate(point.derivative_y.y) * pitch + extrapolate(point.derivative_y.x);
}

/// The contents of a source view's map at a projected point.
struct SourceSample {
  /// The source's estimate, with its plane relative to the projected point.
  Estimate estimate;
  /// Whether the point is inside the source, and the source has an estimate there that the filter has not rejected.
  Mask is_valid;
  /// The source's disparity minus the point's, divided by the steepness of the source's plane. It is positive if the
  /// point is occluded, and zero unless `is_valid`.
  Real residual;
  /// The index of the source's pixel in arrays indexed by slot.
  Int index;
};

template <class Index>
DEVICE SourceSample sample_source(const LevelView& level, const ReferenceView& view, Index source,
                                  const SourceProjection& projection) {
  const ProjectedPoint<Real>& point = projection.point;
  const Int column = round_to_int(select(projection.inside, point.x, Real(0.f)));
  const Int row = round_to_int(select(projection.inside, point.y, Real(0.f)));
  const Int index = lookup(view.source_slot, source) * level.layer_size + row * level.pitch + column;
  prefetch(level.maps, index + compute_prefetch_offset(point, level.pitch));
  const Estimate estimate = unpack_estimate(gather_pair(level.maps, index), lookup(view.source_slope_unit, source));
  const Plane<Real> plane = shift_plane(estimate.plane, point.x - to_real(column), point.y - to_real(row));
  const Mask is_valid = projection.inside && estimate.plane.q > 0.f;
  return {.estimate = {plane, estimate.weight},
          .is_valid = is_valid,
          .residual = select(is_valid, (plane.q - point.disparity) * compute_inverse_steepness(plane), Real(0.f)),
          .index = index};
}

}  // namespace rayknit::RAYKNIT_TARGET
