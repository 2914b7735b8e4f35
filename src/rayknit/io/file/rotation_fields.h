#pragma once

// Converts rotations that a file stores with few digits to exact ones. `reader` has read_number() and throw_error(), as
// TextReader does.

#include <fmt/format.h>

#include <optional>

#include "rayknit/geometry/similarity.h"

namespace rayknit::io {

/// Reads w, x, y and z, and normalizes the quaternion.
Rotation read_quaternion(auto& reader) {
  const auto read_component = [&] { return reader.template read_number<double>("the quaternion"); };
  const Rotation rotation{read_component(), {read_component(), read_component(), read_component()}};
  const double length = std::hypot(rotation.w, norm(rotation.axis));
  if (!std::isnormal(length)) reader.throw_error(fmt::format("the quaternion has length {}, not 1", length));
  return abs(length - 1) > 1e-15 ? Rotation{rotation.w / length, (1 / length) * rotation.axis} : rotation;
}

/// Returns the rotation nearest to `matrix`, or nullopt if their columns differ by 0.01 or more in total.
inline std::optional<Rotation> to_rotation(const Mat3d& matrix) {
  const Rotation rotation = find_nearest_rotation(matrix);
  const Mat3d error = matrix + -1. * rotation.matrix();
  return norm(error.x) + norm(error.y) + norm(error.z) < 0.01 ? std::optional(rotation) : std::nullopt;
}

/// The members x, y and z of `rows` are the matrix's rows.
Rotation convert_rows_to_rotation(const auto& reader, const Mat3d& rows) {
  const std::optional<Rotation> rotation = to_rotation(transposed(rows));
  if (!rotation) {
    reader.throw_error(fmt::format("the matrix [{} {} {}; {} {} {}; {} {} {}] is not a rotation", rows.x.x, rows.x.y,
                                   rows.x.z, rows.y.x, rows.y.y, rows.y.z, rows.z.x, rows.z.y, rows.z.z));
  }
  return rotation.value_or(Rotation{});
}

}  // namespace rayknit::io
