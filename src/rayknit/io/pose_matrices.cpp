#include "rayknit/io/pose_matrices.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "rayknit/core/error.h"
#include "rayknit/io/file/field_reader.h"
#include "rayknit/io/file/rotation_fields.h"

namespace rayknit {
namespace {

/// Parses the matrix that starts at the reader's current row.
std::optional<Pose> parse_pose_matrix(io::FieldReader& reader) {
  std::array<double, 16> m{};
  const std::size_t values_per_line = reader.size() == 16 ? 16 : 4;
  for (std::size_t offset = 0; offset < m.size(); offset += values_per_line) {
    if (offset > 0 && !reader.read_next_row()) reader.throw_error("the file is truncated within a 4x4 matrix");
    reader.require_field_count(values_per_line, "a row of a 4x4 matrix, or all its 16 numbers");
    for (std::size_t i = 0; i < values_per_line; ++i) m[offset + i] = reader.parse_number(i, "an entry of the pose");
  }
  if (!std::ranges::all_of(m, [](double value) { return std::isfinite(value); })) return {};
  if (std::hypot(norm(Vec3d{m[12], m[13], m[14]}), m[15] - 1) > 1e-3) {
    reader.throw_error(
        fmt::format("the last row of the pose is {:g} {:g} {:g} {:g}, not 0 0 0 1; if the matrix is column-major, "
                    "transpose it",
                    m[12], m[13], m[14], m[15]));
  }
  return Pose{io::convert_rows_to_rotation(reader, {{m[0], m[1], m[2]}, {m[4], m[5], m[6]}, {m[8], m[9], m[10]}}),
              {m[3], m[7], m[11]}};
}

}  // namespace

std::vector<std::optional<Pose>> read_pose_matrices(const Threads& threads, const Path& path) {
  std::vector<std::optional<Pose>> poses;
  for (io::FieldReader reader(threads, path); reader.read_next_row();) poses.push_back(parse_pose_matrix(reader));
  return poses;
}

std::optional<Pose> read_pose_matrix(const Threads& threads, const Path& path) {
  const auto poses = read_pose_matrices(threads, path);
  if (poses.size() == 1) return poses.front();
  throw InputError(fmt::format("{}: the file has {} matrices; expected one 4x4 matrix", path.string(), poses.size()));
}

std::vector<std::optional<Pose>> read_pose_log(const Threads& threads, const Path& path) {
  std::vector<std::optional<Pose>> poses;
  for (io::FieldReader reader(threads, path); reader.read_next_row();) {
    reader.require_field_count(3, "the three integers before a matrix");
    if (!reader.read_next_row()) reader.throw_error("the file is truncated before a matrix");
    poses.push_back(parse_pose_matrix(reader));
  }
  return poses;
}

}  // namespace rayknit
