#include "rayknit/image/masks.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace rayknit {
namespace {

constexpr Rgba alpha_bits = rgba(0, 0, 0);

bool is_masked(Rgba pixel) { return pixel < alpha_bits; }

}  // namespace

bool has_mask(const Photo& photo) {
  return is_masked(std::reduce(photo.values.begin(), photo.values.end(), alpha_bits, std::bit_and()));
}

void apply_mask(const Photo& mask, Photo& photo) {
  for (int y = 0; y < photo.height; ++y) {
    for (int x = 0; x < photo.width; ++x) {
      const Rgba mask_pixel = mask.at(static_cast<int>((x + 0.5) * mask.width / photo.width),
                                      static_cast<int>((y + 0.5) * mask.height / photo.height));
      if (is_masked(mask_pixel) || (mask_pixel & ~alpha_bits) == 0) photo.at(x, y) &= ~alpha_bits;
    }
  }
}

Photo fill_masked_pixels(Photo photo) {
  for (int y = 0; y < photo.height; ++y) {
    Rgba* const row = &photo.at(0, y);
    Rgba* const row_end = row + photo.width;
    for (Rgba* end = row; end != row_end;) {
      Rgba* const begin = std::find_if(end, row_end, is_masked);
      end = std::find_if_not(begin, row_end, is_masked);
      const Rgba right = end != row_end ? *end : begin != row ? begin[-1] : rgba(128, 128, 128);
      const Rgba left = begin != row ? begin[-1] : right;
      for (Rgba* pixel = begin; pixel != end; ++pixel) {
        const auto right_weight = static_cast<unsigned>(256 * (pixel - begin + 1) / (end - begin + 1));
        const auto blend_channels = [&](Rgba bits) {
          return ((left & bits) * (256 - right_weight) + (right & bits) * right_weight) >> 8 & bits;
        };
        *pixel = blend_channels(0xff00ff) | blend_channels(0xff00);
      }
    }
  }
  return photo;
}

}  // namespace rayknit
