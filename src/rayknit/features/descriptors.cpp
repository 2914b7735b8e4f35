#include "rayknit/features/descriptors.h"

#include <algorithm>
#include <cmath>

namespace rayknit::features {
namespace {

constexpr float exported_norm = 512;

}  // namespace

Descriptor import_descriptor(std::span<const std::uint8_t, descriptor_size> values) {
  int squared_norm = 0;
  for (const int value : values) squared_norm += value * value;
  const float norm = std::sqrt(static_cast<float>(std::max(squared_norm, 1)));
  // A deviation within 1% is rounding. Ignoring it inverts export_descriptor().
  const bool has_exported_norm = std::abs(norm - exported_norm) < 0.01f * exported_norm;
  Descriptor descriptor{};
  const auto convert = [&](float source_norm) {
    int result_squared_norm = 0;
    for (int i = 0; i < descriptor_size; ++i) {
      const int value = std::min(static_cast<int>(std::lround(values[i] * (descriptor_norm / source_norm))), 127);
      descriptor.values[i] = static_cast<std::uint8_t>(value);
      result_squared_norm += value * value;
    }
    return result_squared_norm < 256 * 256;
  };
  if (!has_exported_norm || !convert(exported_norm)) convert(norm);
  return descriptor;
}

void export_descriptor(const Descriptor& descriptor, std::span<std::uint8_t, descriptor_size> values) {
  for (int i = 0; i < descriptor_size; ++i) {
    const auto value = static_cast<int>(std::lround(descriptor.values[i] * (exported_norm / descriptor_norm)));
    values[i] = static_cast<std::uint8_t>(std::min(value, 255));
  }
}

}  // namespace rayknit::features
