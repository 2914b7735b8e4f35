#include "rayknit/image/kernels/color.h"
#include "rayknit/surface/refinement/kernel_args.h"
#include "rayknit/surface/views/kernels/view_batch.h"

namespace rayknit::RAYKNIT_TARGET {
namespace {

/// A patch interpolates the surface, so it may be off by this many voxels along the ray, and this many across it.
constexpr float depth_tolerance = 4;
constexpr float lateral_tolerance = 1;
/// Within this many voxels of a depth edge, the maps are unreliable or empty, and a surface may be in shadow.
constexpr float depth_edge_radius = 4;
/// A more oblique view sees a patch as a thin band along a depth edge.
constexpr float min_patch_cosine = 0.4f;
/// Above this level a pixel is overexposed, as the sky often is, so its color cannot show that a surface continues.
constexpr float min_clipped_level = 245;
/// A depth is stronger evidence than a color.
constexpr int depth_vote = 2;
constexpr int color_vote = 1;

constexpr float no_depth = 1e30f;

struct ImagePoint {
  /// The index of the nearest pixel, or of a pixel away from the border in the lanes that are not inside.
  Int index;
  /// Whether the pixel and its eight neighbors exist.
  Mask is_inside;
};

DEVICE ImagePoint project_to_image(const PinholeIntrinsics& camera, int width, int height, int pitch,
                                   Vec3<Real> point) {
  const Vec2<Real> pixel = camera.project(point);
  const Mask is_inside = point.z > 0.f && min(pixel.x, pixel.y) > 1.f && pixel.x < static_cast<float>(width - 2) &&
                         pixel.y < static_cast<float>(height - 2);
  const Real one = 1.f;
  return {round_to_int(select(is_inside, pixel.y, one)) * pitch + round_to_int(select(is_inside, pixel.x, one)),
          is_inside};
}

/// Returns the offset of the diagonal neighbor `i`, from 0 to 3.
DEVICE int get_diagonal_offset(int i, int pitch) { return (i / 2 * 2 - 1) * pitch + i % 2 * 2 - 1; }

struct ColorSample {
  Vec3<Real> color;
  Mask is_inside, is_masked;
};

DEVICE ColorSample sample_mean_color(const surface::DepthImage& image, Vec3<Real> point) {
  const ImagePoint pixel =
      project_to_image(image.colour_camera, image.colour_width, image.colour_height, image.colour_pitch, point);
  ColorSample sample{{0.f, 0.f, 0.f}, pixel.is_inside, true};
  UNROLL
  for (int i = 0; i < 4; ++i) {
    const Int color = gather(image.colours, pixel.index + get_diagonal_offset(i, image.colour_pitch));
    sample.color = sample.color + Real(0.25f) * unpack_color(color);
    sample.is_masked = sample.is_masked && !is_opaque(color);
  }
  return sample;
}

/// Returns the smallest depth at the corners of a square around `point` whose radius is `radius` at that depth, or
/// no_depth.
DEVICE Real find_nearest_depth(const surface::DepthImage& image, Vec3<Real> point, Real radius) {
  const Vec2<Real> pixel = image.camera.project(point);
  const Real radius_px = max(abs(image.camera.fx) * radius / point.z, Real(1.f));
  Real depth = no_depth;
  UNROLL
  for (int i = 0; i < 4; ++i) {
    const Real x =
        clamp(i % 2 == 0 ? pixel.x - radius_px : pixel.x + radius_px, 0.f, static_cast<float>(image.width - 1));
    const Real y =
        clamp(i / 2 == 0 ? pixel.y - radius_px : pixel.y + radius_px, 0.f, static_cast<float>(image.height - 1));
    const Real value = gather(image.depths, round_to_int(y) * image.width + round_to_int(x));
    depth = select(value > 0.f, min(value, depth), depth);
  }
  return depth;
}

/// Shading changes a surface's channels by less than a fifth over short distances, and noise by a few levels.
DEVICE Mask is_similar_color(Vec3<Real> a, Vec3<Real> b) {
  const auto is_similar = [](Real x, Real y) ALWAYS_INLINE { return abs(x - y) < 0.1f * (x + y) + 8.f; };
  return is_similar(a.x, b.x) && is_similar(a.y, b.y) && is_similar(a.z, b.z);
}

DEVICE void vote_with_view(const surface::VoteOnProbes& kernel, const surface::DeviceView& view, std::ptrdiff_t first) {
  const surface::DepthImage& image = view.images.image;
  // The neighbors of the pixel (1, 1) are read.
  if (min(image.width, image.height) < 3) return;
  const auto load_point = [&](int i) ALWAYS_INLINE {
    const Float4Pack point = load_float4<4>(kernel.probes + 4 * first + i);
    return Vec3<Real>{point.x, point.y, point.z};
  };
  const auto to_camera = [&](Vec3<Real> point) ALWAYS_INLINE {
    return cast<Real>(view.camera_from_volume.rotation) * point + cast<Real>(view.camera_from_volume.translation);
  };
  const Vec3<Real> position = load_point(0), point = to_camera(position);
  const Real voxel_scale = kernel.grid.contraction.compute_voxel_scale(position);
  ImagePoint pixel = project_to_image(image.camera, image.width, image.height, image.width, point);
  pixel.is_inside =
      pixel.is_inside && square(view.voxel_px) * voxel_scale > square(surface::min_visible_voxel_px * point.z);
  if (!any(pixel.is_inside)) return;

  const auto add_votes = [&](std::int32_t* votes, Int count)
                             ALWAYS_INLINE { store(votes + first, load(votes + first) + count); };

  // The nearest of four depths decides, so a probe at a silhouette is not free space.
  const Real voxel_width = kernel.grid.voxel_size * sqrt(voxel_scale);
  const auto load_normal = [&](int axis)
                               ALWAYS_INLINE { return load_float4<4>(kernel.probes + 4 * first + 1 + axis).w; };
  const Vec3<Real> normal =
      cast<Real>(view.camera_from_volume.rotation) * Vec3<Real>{load_normal(0), load_normal(1), load_normal(2)};
  const Mask is_oblique = abs(dot(normal, point)) < min_patch_cosine * norm(point);
  const Real narrow_depth = find_nearest_depth(image, point, lateral_tolerance * voxel_width);
  const Real wide_depth = min(narrow_depth, find_nearest_depth(image, point, depth_edge_radius * voxel_width));
  const Real depth = select(is_oblique, wide_depth, narrow_depth);
  const Real tolerance = depth_tolerance * kernel.grid.voxel_size * voxel_scale;
  const Mask has_depth = pixel.is_inside && depth < no_depth;
  Int surface_votes = select(has_depth && abs(narrow_depth - point.z) <= tolerance, Int(depth_vote), Int(0));
  Int free_space_votes = select(has_depth && depth - point.z > tolerance, Int(depth_vote), Int(0));

  // Neither the sky nor a blank wall has depth, but only the wall continues the color of the surface around the probe.
  if (image.colours != nullptr && min(image.colour_width, image.colour_height) >= 3 &&
      any(pixel.is_inside && !has_depth)) {
    const ColorSample sample = sample_mean_color(image, point);
    Int balance = 0;
    Real blue_sum = 0.f;
    NO_UNROLL
    for (int i = 1; i <= 3; ++i) {
      const ColorSample anchor = sample_mean_color(image, to_camera(load_point(i)));
      balance +=
          select(anchor.is_inside, select(is_similar_color(sample.color, anchor.color), Int(1), Int(-1)), Int(0));
      blue_sum += anchor.color.z;
    }
    const Mask has_color = pixel.is_inside && !has_depth && sample.is_inside;

    // The sky is brighter than the surfaces around it, at least in blue. A dark backdrop shows only in a wide opening.
    const Mask is_wide = wide_depth >= no_depth;
    const Mask is_background = sample.is_masked || sample.color.z > min_clipped_level ||
                               (balance < 0 && (3.f * sample.color.z > blue_sum || is_wide));
    const Mask is_continued = has_color && !is_background && balance > 0;
    surface_votes += select(is_continued && !is_wide, Int(color_vote), Int(0));
    add_votes(kernel.blank_votes, select(is_continued && is_wide, Int(color_vote), Int(0)));
    free_space_votes += select(has_color && is_background, Int(color_vote), Int(0));
  }
  add_votes(kernel.surface_votes, surface_votes);
  add_votes(kernel.free_space_votes, free_space_votes);
}

}  // namespace

DEVICE void run(const surface::VoteOnProbes& kernel, const Lanes& lanes) {
  const BatchItems items(kernel.batch, lanes);
  NO_UNROLL
  for (int i = items.begin; i < items.end; ++i)
    vote_with_view(kernel, kernel.batch.views[kernel.batch.view_indices[i]], items.first);
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(surface::VoteOnProbes);
