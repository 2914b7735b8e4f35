#include "rayknit/compute/thread_block.h"
#include "rayknit/track/video/kernel_args.h"

namespace rayknit::RAYKNIT_TARGET {
namespace {

using namespace video;

constexpr int patch_pixel_count = patch_side * patch_side;
/// The number of packs of a patch that each thread processes.
constexpr int pack_count = patch_pixel_count / warp_lane_count;
/// The side of a patch with a halo of one pixel for the gradients.
constexpr int padded_side = patch_side + 2;
constexpr float half_side = (patch_side - 1) / 2.f;
constexpr int max_iteration_count = 8;
constexpr int max_candidate_count = 64;

// Variances of intensities from 0 to 255: the minimum for a textured patch, and that of sensor noise.
constexpr float min_patch_variance = 1;
constexpr float noise_variance = 0.5f;
constexpr float min_correlation = 0.75f;
/// The epipolar search subtracts up to this value from the correlation far from the expected position.
constexpr float distance_penalty = 0.15f;
/// The errors of adjacent pixels are correlated.
constexpr float pixels_per_independent_error = 4;
/// A patch is not exactly a fronto-parallel plane, so even a perfect match has this standard deviation.
constexpr float min_deviation_px = 0.1f;

DEVICE float sum_over_patch(Real partial) { return sum_over_warp(sum_lanes(partial)); }

/// Loads this thread's pack of the patch at `corner`, shifted down by `row_offset` rows. This form of the address lets
/// the compiler load a row once if two packs need it.
template <class T>
DEVICE auto load_patch_pack(const T* corner, int pitch, int pack, int row_offset = 0) {
  const int first = pack * warp_lane_count + get_rank_in_warp();
  const T* source = corner + (first / patch_side + row_offset) * pitch + first % patch_side;
  if constexpr (lane_count <= patch_side) {
    return load(source);
  } else {
    return select(get_lane_indices() < patch_side, load(source), load(source + pitch - patch_side));
  }
}

DEVICE Vec2f scale_to_level(Vec2f position, int level) {
  const float scale = 1.f / static_cast<float>(1 << level);
  return {(position.x + 0.5f) * scale - 0.5f, (position.y + 0.5f) * scale - 0.5f};
}

DEVICE bool is_inside_level(const Level& level, Vec2f center, Vec2f radius) {
  return center.x >= radius.x && center.y >= radius.y && center.x + radius.x < static_cast<float>(level.width - 1) &&
         center.y + radius.y < static_cast<float>(level.height - 1);
}

DEVICE Real interpolate_bilinear(Int top_left, Int top_right, Int bottom_left, Int bottom_right, Vec2<Real> fraction) {
  const Real top = to_real(top_left) + fraction.x * to_real(top_right - top_left);
  const Real bottom = to_real(bottom_left) + fraction.x * to_real(bottom_right - bottom_left);
  return (top + fraction.y * (bottom - top)) * (1.f / 256);
}

/// Returns the texel at `index` in the lower 16 bits, and the next texel in the upper 16 bits.
DEVICE Int gather_texel_pair(const Texel* image, Int index) {
  if constexpr (lane_count == 1) {
    return gather(image, index) | gather(image + 1, index) << 16;
  } else {
    alignas(64) std::int32_t words[lane_count];
    store(words, index);
    UNROLL
    for (std::int32_t& word : words) __builtin_memcpy(&word, image + word, sizeof word);
    return load(words);
  }
}

/// The columns of a 2 x 2 matrix that maps pixel offsets in one image to pixel offsets in another.
struct AffineWarp {
  Vec2f x, y;
};

/// A host patch, warped into the target image. The intensities have zero mean, and the gradients are orthogonal to
/// changes of brightness and contrast.
struct PatchTemplate {
  Real intensities[pack_count];
  Vec2<Real> gradients[pack_count];
  float mean;
  /// The sum of the squared intensities, and the structure tensor of the gradients.
  float energy;
  float xx, xy, yy;

  /// Returns false if the patch extends beyond the image or has no texture.
  DEVICE bool extract(const Texel* pyramid, const Level& level, Vec2f center, AffineWarp affine, float* scratch) {
    constexpr float radius = half_side + 1;
    if (!is_inside_level(level, center,
                         {radius * (abs(affine.x.x) + abs(affine.y.x)) + 0.01f,
                          radius * (abs(affine.x.y) + abs(affine.y.y)) + 0.01f}))
      return false;
    sync_warp();
    UNROLL
    for (int pack = 0; pack * warp_lane_count < square(padded_side); ++pack) {
      const int first = pack * warp_lane_count + get_rank_in_warp();
      const Real i = to_real(min(get_lane_indices() + first, Int(square(padded_side) - 1)));
      const Real row = to_real(to_int((i + 0.5f) * (1.f / padded_side)));
      const Vec2<Real> offset{i - static_cast<float>(padded_side) * row - radius, row - radius};
      const Real x = center.x + offset.x * affine.x.x + offset.y * affine.y.x;
      const Real y = center.y + offset.x * affine.x.y + offset.y * affine.y.y;
      const Int index = to_int(y) * level.width + to_int(x);
      const Int top = gather_texel_pair(pyramid + level.offset, index);
      const Int bottom = gather_texel_pair(pyramid + level.offset + level.width, index);
      store(scratch + first,
            interpolate_bilinear(top & 0xffff, shift_right(top, 16), bottom & 0xffff, shift_right(bottom, 16),
                                 {x - to_real(to_int(x)), y - to_real(to_int(y))}));
    }
    sync_warp();
    const float* corner = scratch + padded_side + 1;
    Vec3<Real> sums{0.f, 0.f, 0.f};
    UNROLL
    for (int i = 0; i < pack_count; ++i) {
      const auto compute_gradient = [&](int step) ALWAYS_INLINE {
        return 0.5f * (load_patch_pack(corner + step, padded_side, i) - load_patch_pack(corner - step, padded_side, i));
      };
      intensities[i] = load_patch_pack(corner, padded_side, i);
      gradients[i] = {compute_gradient(1), compute_gradient(padded_side)};
      sums = sums + Vec3<Real>{gradients[i].x, gradients[i].y, intensities[i]};
    }
    const Vec3f means =
        1.f / patch_pixel_count * Vec3f{sum_over_patch(sums.x), sum_over_patch(sums.y), sum_over_patch(sums.z)};
    mean = means.z;
    sums = {0.f, 0.f, 0.f};
    UNROLL
    for (int i = 0; i < pack_count; ++i) {
      intensities[i] = intensities[i] - mean;
      sums = sums + intensities[i] * Vec3<Real>{gradients[i].x, gradients[i].y, intensities[i]};
    }
    energy = sum_over_patch(sums.z);
    if (energy < patch_pixel_count * min_patch_variance) return false;
    const Vec2f contrast_component{sum_over_patch(sums.x) / energy, sum_over_patch(sums.y) / energy};
    sums = {0.f, 0.f, 0.f};
    UNROLL
    for (int i = 0; i < pack_count; ++i) {
      auto& [x, y] = gradients[i];
      x = x - means.x - contrast_component.x * intensities[i];
      y = y - means.y - contrast_component.y * intensities[i];
      sums = sums + Vec3<Real>{x * x, x * y, y * y};
    }
    xx = sum_over_patch(sums.x);
    xy = sum_over_patch(sums.y);
    yy = sum_over_patch(sums.z);
    return true;
  }

  struct Comparison {
    float correlation;
    /// The gradient of the squared differences, after the image is normalized to the template's contrast.
    Vec2f gradient;
  };

  /// Returns a correlation of -1 if the patch extends beyond the image.
  [[nodiscard]] DEVICE Comparison compare_with_image(const Texel* pyramid, const Level& level, Vec2f center) const {
    if (!is_inside_level(level, center, {half_side, half_side})) return {-1, {}};
    const Vec2<int> origin{static_cast<int>(center.x - half_side), static_cast<int>(center.y - half_side)};
    const Vec2<Real> fraction{center.x - half_side - static_cast<float>(origin.x),
                              center.y - half_side - static_cast<float>(origin.y)};
    const Texel* corner = pyramid + level.offset + origin.y * level.width + origin.x;
    Real sum = 0.f, sum_of_squares = 0.f;
    Vec3<Real> products{0.f, 0.f, 0.f};
    UNROLL
    for (int i = 0; i < pack_count; ++i) {
      const auto load_tap = [&](int x, int y) ALWAYS_INLINE { return load_patch_pack(corner + x, level.width, i, y); };
      const Real intensity =
          interpolate_bilinear(load_tap(0, 0), load_tap(1, 0), load_tap(0, 1), load_tap(1, 1), fraction) - mean;
      sum += intensity;
      sum_of_squares += intensity * intensity;
      products = products + intensity * Vec3<Real>{gradients[i].x, gradients[i].y, intensities[i]};
    }
    const float norm_product =
        sqrt(energy * max(sum_over_patch(sum_of_squares) - square(sum_over_patch(sum)) / patch_pixel_count, 1.f));
    const float gain = energy / norm_product;
    return {sum_over_patch(products.z) / norm_product,
            {gain * sum_over_patch(products.x), gain * sum_over_patch(products.y)}};
  }
};

/// Returns the best match between `line_start` and `line_end`. Among similar correlations it prefers positions near
/// `expected`.
DEVICE Vec2f search_epipolar_line(const PatchTemplate& patch, const Texel* pyramid, const Level& level,
                                  Vec2f line_start, Vec2f line_end, Vec2f expected) {
  const Vec2f line{line_end.x - line_start.x, line_end.y - line_start.y};
  const int step_count = static_cast<int>(min(sqrt(dot(line, line)) + 1, static_cast<float>(max_candidate_count)));
  Vec2f best = expected;
  float best_score = 0;
  for (int i = 0; i <= step_count; ++i) {
    const float fraction = static_cast<float>(i) / static_cast<float>(step_count);
    const Vec2f position{line_start.x + fraction * line.x, line_start.y + fraction * line.y};
    const float squared_distance = square(position.x - expected.x) + square(position.y - expected.y);
    const float score = patch.compare_with_image(pyramid, level, position).correlation -
                        distance_penalty * squared_distance / (squared_distance + 25);
    if (score <= best_score) continue;
    best_score = score;
    best = position;
  }
  return best;
}

/// Moves `position` to the match by damped Gauss-Newton steps, and returns the correlation.
DEVICE float refine_position(const PatchTemplate& patch, const Texel* pyramid, const Level& level, Vec2f& position,
                             float step_tolerance) {
  // Damping keeps the patch from sliding along an edge.
  const float damping = 0.01f * (patch.xx + patch.yy) + 4;
  const float xx = patch.xx + damping;
  const float yy = patch.yy + damping;
  const float scale = 1 / (xx * yy - square(patch.xy));
  const Vec2f start = position;
  float correlation = -1;
  for (int i = 0; i < max_iteration_count; ++i) {
    const PatchTemplate::Comparison comparison = patch.compare_with_image(pyramid, level, position);
    correlation = comparison.correlation;
    const Vec2f step{scale * (patch.xy * comparison.gradient.y - yy * comparison.gradient.x),
                     scale * (patch.xy * comparison.gradient.x - xx * comparison.gradient.y)};
    position = {position.x + step.x, position.y + step.y};
    if (dot(step, step) < square(step_tolerance)) break;
    if (square(position.x - start.x) + square(position.y - start.y) > square(patch_side / 2.f)) return -1;
  }
  return correlation;
}

/// Returns the inverse variances of a match, estimated from its residual. `scale` is the level's pixel size.
DEVICE Vec2f compute_weights(const PatchTemplate& patch, float correlation, float scale) {
  const float noise = pixels_per_independent_error *
                      (2 * patch.energy * max(1 - correlation, 0.f) / patch_pixel_count + noise_variance);
  const float variance_scale = noise / max(patch.xx * patch.yy - square(patch.xy), 1e-3f);
  const float min_variance = square(min_deviation_px);
  return {1 / (square(scale) * (variance_scale * (patch.yy + 0.1f) + min_variance)),
          1 / (square(scale) * (variance_scale * (patch.xx + 0.1f) + min_variance))};
}

/// Converts a warp between stored positions to one between pixels.
DEVICE AffineWarp distort_warp(const ImagePair& pair, Vec2f host_ray, Vec2f target_ray, const AffineWarp& warp) {
  const FrameIntrinsics& host = pair.host_shutter.intrinsics;
  const FrameIntrinsics& target = pair.target_shutter.intrinsics;
  if (host.is_pinhole() && target.is_pinhole()) return warp;
  const auto convert_column = [&](Vec2f axis) ALWAYS_INLINE {
    const Vec2f v = host.undistort_offset(host_ray, axis);
    return target.distort_offset(target_ray, {v.x * warp.x.x + v.y * warp.y.x, v.x * warp.x.y + v.y * warp.y.y});
  };
  return {convert_column({1, 0}), convert_column({0, 1})};
}

DEVICE PatchAlignment align_patch(const AlignPatches& kernel, const PatchQuery& query, float* scratch) {
  const ImagePair& pair = kernel.pairs[query.pair_index];
  const RigidTransform& target_from_host = pair.target_from_host;
  const PinholeIntrinsics& intrinsics = kernel.intrinsics;
  const Vec2f ray = intrinsics.unproject(query.position);
  const Vec3f point = target_from_host(ray, query.disparity);
  constexpr float max_scale_change = 2.8f;
  const auto project_to_target = [&](Vec3f target_point) ALWAYS_INLINE {
    return pair.target_shutter.distort(intrinsics.project(target_point));
  };
  PatchAlignment match{project_to_target(point), {-1, -1}};
  const bool needs_search = pair.range.max_search_disparity > 0;
  if (!(point.z > 1 / max_scale_change && point.z < max_scale_change)) return match;
  if (!needs_search && !is_inside_level(kernel.levels[0], match.position, {half_side, half_side})) return match;
  match.weight = {0, 0};

  // The warp is that of a plane that is fronto-parallel in the host.
  const auto compute_warp_column = [&](Vec3f column, float focal_length) ALWAYS_INLINE {
    return Vec2f{intrinsics.fx / focal_length * (column.x - column.z * point.x / point.z) / point.z,
                 intrinsics.fy / focal_length * (column.y - column.z * point.y / point.z) / point.z};
  };
  const AffineWarp forward_warp = distort_warp(pair, ray, {point.x / point.z, point.y / point.z},
                                               {compute_warp_column(target_from_host.rotation.x, intrinsics.fx),
                                                compute_warp_column(target_from_host.rotation.y, intrinsics.fy)});
  const float area = forward_warp.x.x * forward_warp.y.y - forward_warp.x.y * forward_warp.y.x;
  if (!(area > 1 / square(max_scale_change))) return match;
  const int level_offset = area > 2.5f ? 1 : area < 0.4f ? -1 : 0;

  const Vec2f host_position = pair.host_shutter.distort(query.position);
  Vec2f position = match.position;
  const int finest_level = max(pair.range.finest_level, level_offset);
  const int coarsest_level = min(max(pair.range.coarsest_level, finest_level), kernel.level_count - 1);
  bool has_searched = !needs_search;
  for (int level = coarsest_level; level >= finest_level; --level) {
    const int host_level = min(level - level_offset, kernel.level_count - 1);
    const auto scale = static_cast<float>(1 << level);
    const float factor = scale / (static_cast<float>(1 << host_level) * area);
    const AffineWarp inverse_warp{{factor * forward_warp.y.y, -factor * forward_warp.x.y},
                                  {-factor * forward_warp.y.x, factor * forward_warp.x.x}};
    PatchTemplate patch;
    if (!patch.extract(pair.host, kernel.levels[host_level], scale_to_level(host_position, host_level), inverse_warp,
                       scratch))
      continue;
    Vec2f level_position = scale_to_level(position, level);
    if (!has_searched) {
      const Vec3f point_at_infinity = target_from_host(ray, 0.f);
      const float max_disparity =
          min(pair.range.max_search_disparity,
              (point_at_infinity.z - 1 / max_scale_change) / max(-target_from_host.translation.z, 1e-30f));
      level_position = search_epipolar_line(
          patch, pair.target, kernel.levels[level], scale_to_level(project_to_target(point_at_infinity), level),
          scale_to_level(project_to_target(target_from_host(ray, max_disparity)), level), level_position);
      has_searched = true;
    }
    const float correlation = refine_position(patch, pair.target, kernel.levels[level], level_position,
                                              level == finest_level ? 0.03f : 0.15f);
    if (correlation < min_correlation) continue;
    position = {(level_position.x + 0.5f) * scale - 0.5f, (level_position.y + 0.5f) * scale - 0.5f};
    // A blurred patch matches only at coarser levels.
    if (level <= finest_level + 1) match = {position, compute_weights(patch, correlation, scale)};
  }
  const float weight_factor = square(pair.target_shutter.intrinsics.zoom);
  return {pair.target_shutter.undistort(match.position),
          {weight_factor * match.weight.x, weight_factor * match.weight.y}};
}

}  // namespace

DEVICE void run(const AlignPatches& kernel, const ThreadBlock& thread_block) {
  float* scratch =
      reinterpret_cast<float*>(thread_block.scratch) + get_warp_index() * AlignPatches::scratch_floats_per_warp;
  for_each_item(thread_block, (kernel.query_count + get_block_warp_count() - 1) / get_block_warp_count(),
                [&](int item) ALWAYS_INLINE {
                  const int i = item * get_block_warp_count() + get_warp_index();
                  if (i >= kernel.query_count) return;
                  const PatchAlignment match = align_patch(kernel, kernel.queries[i], scratch);
                  if (get_rank_in_warp() == 0) kernel.alignments[i] = match;
                });
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_THREAD_BLOCK_KERNEL(video::AlignPatches);
