#pragma once

// Device layout of a truncated signed distance field in hashed blocks (Niessner and others, 2013). Positions are
// relative to the volume's origin, and voxel centres lie on multiples of the voxel size.

#include "rayknit/geometry/reprojection.h"
#include "rayknit/surface/tsdf/slab.h"

namespace rayknit::surface {

/// Fixed-point representation of a weight of one.
inline constexpr float weight_unit = 32;

/// A point at distance r > `radius` is stored at distance (2 - radius / r) radius (Barron and others, 2022). Voxels
/// then grow linearly with r tangentially, as pixel footprints do, and quadratically in the radial direction, as stereo
/// errors do. A radius of zero disables the contraction.
struct Contraction {
  /// The volume ends at this multiple of `radius`.
  static constexpr float max_radius_ratio = 32;

  float radius = 0;

  template <class Real>
  [[nodiscard]] HOST_DEVICE Vec3<Real> contract_point(Vec3<Real> point) const {
    if (radius == 0) return point;
    const Real inverse_ratio = radius / max(norm(point), Real(radius));
    return (2.f - inverse_ratio) * inverse_ratio * point;
  }

  template <class Real>
  [[nodiscard]] HOST_DEVICE Vec3<Real> expand_point(Vec3<Real> point) const {
    if (radius == 0) return point;
    const Real ratio = max(norm(point) / radius, Real(1.f));
    return 1.f / (ratio * max(2.f - ratio, Real(0.5f / max_radius_ratio))) * point;
  }

  /// Returns the longest voxel side at the uncontracted `point`, divided by the voxel side at the origin.
  template <class Real>
  [[nodiscard]] HOST_DEVICE Real compute_voxel_scale(Vec3<Real> point) const {
    return radius == 0 ? Real(1.f) : max(dot(point, point) / square(radius), Real(1.f));
  }
};

struct alignas(16) HashEntry {
  /// Zero if the entry is empty.
  std::uint64_t key;
  int block_index;
  /// One-based index of the last frame in which the block was visible.
  int last_visible_frame;
};

struct Blocks {
  float voxel_size;
  /// Half width of the band around a surface.
  float truncation_voxels;
  Contraction contraction;
  /// Size of the hash table: a power of two, with a load factor below 0.5.
  int entry_count;
  HashEntry* entries;
  // The following arrays are indexed by block. Block 0 stays empty and represents every unallocated block.
  BlockPosition* positions;
  /// Eight block indices per block. Bits 0, 1 and 2 of the neighbour's index are its offsets along x, y and z.
  int* neighbours;
  /// One word per voxel, x fastest. The high 16 bits are the signed distance as a fraction of the truncation distance,
  /// and the low 16 bits are the weight.
  int* distances;
  /// One word per voxel: from the lowest bit, nine bits each of red, green and blue, then the colour weight.
  int* colours;
};

}  // namespace rayknit::surface
