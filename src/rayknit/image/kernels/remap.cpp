// Image resampling for undistortion.

#include "rayknit/image/kernel_args.h"
#include "rayknit/image/kernels/color.h"

namespace rayknit::RAYKNIT_TARGET {

template <class Pixel>
DEVICE void run(const RemapImage<Pixel>& kernel, const Lanes& lanes) {
  const Real left = to_real(min(lanes.x, Int(kernel.output_width - 1)));
  const auto max_x = static_cast<float>(kernel.input_width - 1);
  const auto max_y = static_cast<float>(kernel.input_height - 1);
  // (dx, dy) is an offset from the output pixel's top left corner.
  const auto map_to_input = [&](float dx, float dy) ALWAYS_INLINE {
    const Real u = (left + dx) * (1.f / remap_lattice_spacing);
    const Real v = (static_cast<float>(lanes.y) + dy) * (1.f / remap_lattice_spacing);
    const auto sample_lattice = [&](const float* lattice) {
      return interpolate_bilinear(u, v, kernel.lattice_width, 1, kernel.lattice_width,
                                  [&](Int index) { return gather(lattice, index); });
    };
    if (!kernel.wraps_horizontally)
      return Vec2<Real>{sample_lattice(kernel.lattice_x), sample_lattice(kernel.lattice_y)};
    const auto width = static_cast<float>(kernel.input_width);
    // Adds the multiple of `width` that brings x nearest to `reference_x`.
    const auto unwrap_x = [&](Real x, Real reference_x) {
      return x - width * to_real(to_int((x - reference_x) / width + 2.5f) - 2);
    };
    const Real corner_x = gather(kernel.lattice_x, to_int(v) * kernel.lattice_width + to_int(u));
    const Real x = interpolate_bilinear(u, v, kernel.lattice_width, 1, kernel.lattice_width,
                                        [&](Int index) { return unwrap_x(gather(kernel.lattice_x, index), corner_x); });
    return Vec2<Real>{unwrap_x(x, max_x / 2), sample_lattice(kernel.lattice_y)};
  };
  Pixel* output = kernel.output + lanes.y * kernel.output_width + lanes.first;
  if (kernel.tap_count == 0) {
    const auto [x, y] = map_to_input(0.5f, 0.5f);
    const Int word = gather(
        kernel.input, round_to_int(clamp(y, 0.f, max_y)) * kernel.input_width + round_to_int(clamp(x, 0.f, max_x)));
    store(output, select(min(min(x, y), min(max_x - x, max_y - y)) > -0.5f, word, Int(0)), lanes.inside);
    return;
  }
  const float spacing = 1.f / static_cast<float>(kernel.tap_count);
  Mask opaque = true;
  constexpr bool is_gray = sizeof(Pixel) == 2;
  const auto fetch_pixel = [&](Int index) ALWAYS_INLINE {
    if constexpr (is_gray) {
      return to_real(gather(kernel.input, index));
    } else {
      const Int word = gather(kernel.input, index);
      opaque = opaque && is_opaque(word);
      return unpack_color(word);
    }
  };
  decltype(fetch_pixel(0)) sum{};
  for (int j = 0; j < kernel.tap_count; ++j) {
    for (int i = 0; i < kernel.tap_count; ++i) {
      const Vec2<Real> position =
          map_to_input((static_cast<float>(i) + 0.5f) * spacing, (static_cast<float>(j) + 0.5f) * spacing);
      const Real x = clamp(position.x, 0.f, max_x);
      const Real y = clamp(position.y, 0.f, max_y);
      opaque = opaque && abs(position.x - x) + abs(position.y - y) < 1.5f;
      sum = sum + interpolate_bilinear(x, y, kernel.input_width, select(x < max_x, Int(1), Int(0)),
                                       select(y < max_y, Int(kernel.input_width), Int(0)), fetch_pixel);
    }
  }
  sum = Real(spacing * spacing) * sum;
  if constexpr (is_gray) {
    store(output, round_to_int(sum), lanes.inside);
  } else {
    store(output, clear_alpha_unless(opaque, pack_color(sum)), lanes.inside);
  }
}

DEVICE Sums<1> run(const CountMaskedPixels& kernel, const Lanes& lanes) {
  return {{mask_to_real(lanes.inside && !is_opaque(load(kernel.colors + (lanes.y * kernel.width + lanes.first))))}};
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(RemapImage<std::uint32_t>);
RAYKNIT_KERNEL(RemapImage<std::uint16_t>);
RAYKNIT_KERNEL(CountMaskedPixels);
