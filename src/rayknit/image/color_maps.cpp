#include "rayknit/image/color_maps.h"

#include <algorithm>
#include <array>
#include <vector>

#include "rayknit/geometry/vector.h"

namespace rayknit {
namespace {

Rgba quantize_color(Vec3f color) {
  const auto quantize = [](float value) { return value > 0 ? static_cast<unsigned>(min(value + 0.5f, 255.f)) : 0; };
  return rgba(quantize(color.x), quantize(color.y), quantize(color.z));
}

}  // namespace

Photo colorize_normals(const Image<float>& normals) {
  Photo result(normals.width, normals.height);
  const std::size_t pixel_count = result.pixels();
  for (std::size_t i = 0; i < pixel_count; ++i) {
    const Vec3f normal{normals.values[i], normals.values[pixel_count + i], normals.values[2 * pixel_count + i]};
    result.values[i] = dot(normal, normal) > 0 ? quantize_color(127.5f * (normal + Vec3f{1, 1, 1})) : rgba(0, 0, 0);
  }
  return result;
}

Photo colorize_depth(const Image<float>& depth) {
  constexpr std::array<Vec3f, 4> ramp = {{{255, 235, 90}, {245, 130, 60}, {180, 50, 120}, {70, 35, 140}}};
  const auto is_valid = [](float z) { return z > 0 && std::isfinite(z); };
  std::vector<float> valid_depths;
  std::ranges::copy_if(depth.values, std::back_inserter(valid_depths), is_valid);
  if (valid_depths.empty()) valid_depths = {1};
  std::ranges::sort(valid_depths);
  const float near = valid_depths[valid_depths.size() / 20];
  const float far = valid_depths[valid_depths.size() * 19 / 20];
  Photo result(depth.width, depth.height);
  std::ranges::transform(depth.values, result.values.begin(), [&](float z) {
    if (!is_valid(z)) return rgba(0, 0, 0);
    const float position = 2.999f * clamp((z - near) / max(far - near, 1e-30f), 0.f, 1.f);
    const auto index = static_cast<std::size_t>(position);
    const float fraction = position - static_cast<float>(index);
    return quantize_color(ramp.at(index) + fraction * (ramp.at(index + 1) - ramp.at(index)));
  });
  return result;
}

}  // namespace rayknit
