#include "rayknit/compute/elements.h"
#include "rayknit/track/rgbd/kernel_args.h"
#include "rayknit/track/rgbd/kernels/displacements.h"

namespace rayknit::RAYKNIT_TARGET {
namespace {

using namespace rgbd;

/// Maximum ratio of depth change to lateral distance for which a normal is computed.
constexpr float max_depth_slope = 6;

/// Returns the depth difference beyond which adjacent pixels lie on different surfaces. A sensor's quantization step
/// grows with the squared depth.
DEVICE Real compute_discontinuity_threshold(Real depth) { return depth * (0.03f + 0.01f * depth); }

/// The inverse depth at which a pixel without a depth is looked up in the colour image: that of 2 m.
constexpr float fallback_inverse_depth = 0.5f;

DEVICE Vec3<Real> unpack_channels(Int colour) {
  return {to_real(colour & 255), to_real(colour >> 8 & 255), to_real(colour >> 16 & 255)};
}

/// Returns the index of the pixel nearest to `position`, which is clamped to the image.
DEVICE Int find_nearest_pixel(Vec2<Real> position, int width, int height, int pitch) {
  const auto round_clamped = [](Real value, int size) ALWAYS_INLINE {
    return round_to_int(min(select(value > 0.f, value, Real(0.f)), Real(static_cast<float>(size - 1))));
  };
  return round_clamped(position.y, height) * pitch + round_clamped(position.x, width);
}

}  // namespace

template <class T>
DEVICE void run(const ConvertDepthToMetres<T>& kernel, WarpItem warp) {
  for (int i = warp.item * kernel.pixels_per_item + get_rank_in_warp();
       i < min((warp.item + 1) * kernel.pixels_per_item, kernel.pixel_count); i += warp_lane_count) {
    Real value;
    if constexpr (std::integral<T>) {
      value = to_real(load(kernel.input + i));
    } else {
      value = load(kernel.input + i);
    }
    const Real depth = value * kernel.metres_per_unit;
    store(kernel.output + i,
          select(depth > 0.f && depth <= kernel.max_depth && abs(value - 65535.f) > 0.f, depth, Real(0.f)));
  }
}

DEVICE void run(const ResampleColours& kernel, const Lanes& lanes) {
  const surface::DepthImage& image = kernel.image;
  const Real zero = 0.f;
  const Real depth =
      gather(image.depths, kernel.factor * (min(lanes.x, Int(kernel.width - 1)) + lanes.y * image.width));
  const Vec2<Real> centre =
      image.project_to_colour(kernel.camera.unproject(Vec2<Real>{to_real(lanes.x), static_cast<float>(lanes.y)}),
                              select(depth > 0.f, 1.f / depth, Real(fallback_inverse_depth)));
  const Vec2f last{static_cast<float>(image.colour_width - 1), static_cast<float>(image.colour_height - 1)};
  const Mask inside = centre.x > -0.5f && centre.y > -0.5f && centre.x < last.x + 0.5f && centre.y < last.y + 0.5f;
  const auto tap_count = static_cast<float>(kernel.tap_count);
  const Vec2f spacing{image.colour_camera.fx / (kernel.camera.fx * tap_count),
                      image.colour_camera.fy / (kernel.camera.fy * tap_count)};
  Vec3<Real> sum{zero, zero, zero};
  for (int i = 0; i < square(kernel.tap_count); ++i) {
    const auto locate_tap = [&](Real position, float step, int tap, float limit) ALWAYS_INLINE {
      const Real tap_position = position + step * (static_cast<float>(tap) - 0.5f * (tap_count - 1));
      return min(max(select(inside, tap_position, zero), zero), Real(limit - 0.01f));
    };
    const Vec2<Real> pixel{locate_tap(centre.x, spacing.x, i % kernel.tap_count, last.x),
                           locate_tap(centre.y, spacing.y, i / kernel.tap_count, last.y)};
    const Vec2<Int> corner{to_int(pixel.x), to_int(pixel.y)};
    const Vec2<Real> fraction{pixel.x - to_real(corner.x), pixel.y - to_real(corner.y)};
    UNROLL
    for (int row = 0; row < 2; ++row) {
      const IntPair pair = gather_pair(reinterpret_cast<const std::uint32_t*>(image.colours),
                                       (corner.y + row) * image.colour_pitch + corner.x);
      const Vec3<Real> left = unpack_channels(pair.low);
      sum =
          sum + (row == 0 ? 1.f - fraction.y : fraction.y) * (left + fraction.x * (unpack_channels(pair.high) - left));
    }
  }
  const Vec3<Real> mean = Real(1 / square(tap_count)) * sum;
  const Int colour = round_to_int(mean.x) | round_to_int(mean.y) << 8 | round_to_int(mean.z) << 16 | ~0xffffff;
  store(kernel.colours + lanes.y * kernel.width + lanes.first, select(inside, colour, Int(0)), lanes.inside);
}

DEVICE void run(const CorrectImage& kernel, const Lanes& lanes) {
  const surface::DepthImage& image = kernel.image;
  const FrameCorrection& correction = kernel.correction;
  const int index = lanes.y * image.width + lanes.first;
  // The lateral displacement hardly depends on the depth, so that of the same pixel finds the measured one.
  const Real local_depth = load(image.depths + index);
  const Vec2<Real> ray = image.camera.unproject(Vec2<Real>{to_real(lanes.x), static_cast<float>(lanes.y)});
  const Vec3<Real> point =
      select(local_depth > 0.f, local_depth, Real(1 / fallback_inverse_depth)) * Vec3<Real>{ray.x, ray.y, 1.f};
  const Vec2<Real> measured_ray =
      compute_clamped_ray(refine_measured_point(correction.sensor, correction.velocity, point, point));
  const Vec2<Real> pixel = image.camera.to_pixel(measured_ray);
  const Real depth = gather(image.depths, find_nearest_pixel(pixel, image.width, image.height, image.width));
  const Real corrected =
      depth + SensorDisplacements(correction.velocity, measured_ray, depth).combine(correction.sensor).z;
  const Mask is_valid = depth > 0.f && corrected > 0.f && pixel.x > -0.5f && pixel.y > -0.5f &&
                        pixel.x + 0.5f < static_cast<float>(image.width) &&
                        pixel.y + 0.5f < static_cast<float>(image.height);
  store(kernel.depths + index, select(is_valid, corrected, Real(0.f)), lanes.inside);
  if (kernel.colours == nullptr) return;
  const Vec2<Real> colour_pixel = image.project_to_colour(measured_ray, select(is_valid, 1.f / depth, Real(0.f)));
  store(kernel.colours + index,
        gather(image.colours,
               find_nearest_pixel(colour_pixel, image.colour_width, image.colour_height, image.colour_pitch)),
        lanes.inside);
}

DEVICE void run(const DownsampleLevel& kernel, const Lanes& lanes) {
  const Int first = kernel.factor * (min(lanes.x, Int(kernel.output.width - 1)) + lanes.y * kernel.pitch);
  const auto for_each_input = [&](const float* plane, auto body) ALWAYS_INLINE {
    for (int y = 0; y < kernel.factor; ++y) {
      for (int x = 0; x < kernel.factor; ++x) {
        const float* source = plane + y * kernel.pitch + x;
        body(kernel.factor == 2 ? load<2>(source + get_first_lane(first)) : gather(source, first));
      }
    }
  };
  Real min_depth = INFINITY;
  for_each_input(kernel.depths,
                 [&](Real depth) ALWAYS_INLINE { min_depth = select(depth > 0.f, min(depth, min_depth), min_depth); });
  // Inverse depth is linear on a plane, so its mean is exact, even at `max_depth_slope`.
  const Real max_depth = min_depth + max(compute_discontinuity_threshold(min_depth),
                                         min_depth * (max_depth_slope / abs(kernel.output.camera.fx)));
  Real sum = 1e-30f;
  Real count = 0.f;
  for_each_input(kernel.depths, [&](Real depth) ALWAYS_INLINE {
    const Mask is_included = depth > 0.f && depth < max_depth;
    sum += select(is_included, 1.f / depth, Real(0.f));
    count += mask_to_real(is_included);
  });
  const int index = lanes.y * kernel.output.pitch + lanes.first;
  store(kernel.output.depths + index, select(lanes.inside, count / sum, Real(0.f)));

  Real intensity = 0.f;
  if (kernel.intensities != nullptr) {
    Mask is_valid = true;
    for_each_input(kernel.intensities, [&](Real value) ALWAYS_INLINE {
      intensity += value;
      is_valid = is_valid && value > 0.f;
    });
    intensity = select(is_valid, intensity / static_cast<float>(square(kernel.factor)), Real(0.f));
  } else if (kernel.colours != nullptr) {
    const Int colour = load(kernel.colours + lanes.y * kernel.output.width + lanes.first);
    const Vec3<Real> channels = unpack_channels(colour);
    intensity = select(colour != 0, (channels.x + 2.f * channels.y + channels.z + 1.f) * (1.f / 1021), Real(0.f));
  }
  store(kernel.output.intensities + index, select(lanes.inside, intensity, Real(0.f)));
}

DEVICE void run(const ApplyBilateralFilter& kernel, const Lanes& lanes) {
  constexpr int radius = 2;
  const int index = lanes.y * kernel.output.pitch + lanes.first;
  const Real centre_depth = load(kernel.input + index);
  const Real inverse_squared_threshold = 1.f / square(max(compute_discontinuity_threshold(centre_depth), Real(1e-9f)));
  Real sum = 0.f;
  Real weight_sum = 1e-9f;
  UNROLL
  for (int i = 0; i < square(2 * radius + 1); ++i) {
    const int x = i % (2 * radius + 1) - radius;
    const int y = i / (2 * radius + 1) - radius;
    const Real difference = load(kernel.input + index + y * kernel.output.pitch + x) - centre_depth;
    // The Tukey weight of a missing neighbour is zero.
    const Real weight = square(max(1.f - square(difference) * inverse_squared_threshold, Real(0.f))) *
                        (1 - static_cast<float>(x * x + y * y) / 10);
    sum += weight * difference;
    weight_sum += weight;
  }
  store(kernel.output.depths + index, select(centre_depth > 0.f, centre_depth + sum / weight_sum, Real(0.f)));
}

DEVICE void run(const ComputeGradients& kernel, const Lanes& lanes) {
  const PyramidLevel& level = kernel.levels[lanes.layer];
  if (lanes.first >= level.width || lanes.y >= level.height) return;
  const int index = lanes.y * level.pitch + lanes.first;
  const auto load_neighbours = [&](const float* plane) ALWAYS_INLINE {
    const float* centre = plane + index;
    return Float4Pack{load(centre - 1), load(centre + 1), load(centre - level.pitch), load(centre + level.pitch)};
  };
  const auto compute_min = [](const Float4Pack& q) ALWAYS_INLINE { return min(min(q.x, q.y), min(q.z, q.w)); };
  const Real zero = 0.f;

  const Real depth = load(level.depths + index);
  const Float4Pack depths = load_neighbours(level.depths);
  const Vec2<Real> ray = level.camera.unproject(Vec2<Real>{to_real(lanes.x), static_cast<float>(lanes.y)});
  const Vec2<Real> slope{0.5f * level.camera.fx * (depths.y - depths.x),
                         0.5f * level.camera.fy * (depths.w - depths.z)};
  const Vec3<Real> normal = normalized(Vec3<Real>{slope.x, slope.y, -depth - dot(slope, ray)});
  // A depth discontinuity is indistinguishable from a surface at a grazing angle, so neither gets a normal.
  const Mask has_normal = min(depth, compute_min(depths)) > 0.f && dot(slope, slope) < square(max_depth_slope * depth);
  store(level.normals[0] + index, select(has_normal, normal.x, zero));
  store(level.normals[1] + index, select(has_normal, normal.y, zero));
  store(level.normals[2] + index, select(has_normal, normal.z, zero));

  const Real intensity = load(level.intensities + index);
  const Float4Pack intensities = load_neighbours(level.intensities);
  store_float4(level.photometric + index,
               {intensity, 0.5f * (intensities.y - intensities.x), 0.5f * (intensities.w - intensities.z),
                select(min(intensity, compute_min(intensities)) > 0.f && has_normal, depth, zero)});
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(rgbd::ConvertDepthToMetres<std::uint16_t>);
RAYKNIT_KERNEL(rgbd::ConvertDepthToMetres<float>);
RAYKNIT_KERNEL(rgbd::CorrectImage);
RAYKNIT_KERNEL(rgbd::ResampleColours);
RAYKNIT_KERNEL(rgbd::DownsampleLevel);
RAYKNIT_KERNEL(rgbd::ApplyBilateralFilter);
RAYKNIT_KERNEL(rgbd::ComputeGradients);
