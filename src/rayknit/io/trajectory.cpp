#include "rayknit/io/trajectory.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "rayknit/io/file/column_order.h"
#include "rayknit/io/file/field_reader.h"

namespace rayknit {
namespace {

/// This covers typical dropouts of motion capture. Over longer gaps, a hand-held camera's motion is not linear.
constexpr double max_interpolation_gap_s = 0.2;
/// This is the limit of the TUM benchmark's association script.
constexpr double max_time_offset_s = 0.02;

Pose interpolate_pose(const Pose& a, const Pose& b, double fraction) {
  return {a.rotation * Rotation::from_vector(fraction * (a.rotation.inverse() * b.rotation).vector()),
          a.translation + fraction * (b.translation - a.translation)};
}

}  // namespace

void write_trajectory(const Path& path, std::span<const TimedPose> poses) {
  std::string text = "# timestamp tx ty tz qx qy qz qw\n";
  for (const TimedPose& pose : poses) {
    const auto& [q, t] = pose.world_from_camera;
    text += fmt::format("{} {} {} {} {} {} {} {}\n", pose.time, t.x, t.y, t.z, q.axis.x, q.axis.y, q.axis.z, q.w);
  }
  write_file(path, text);
}

std::vector<TimedPose> read_trajectory(const Threads& threads, const Path& path) {
  constexpr std::array<std::string_view, 8> names = {
      "|time|timestamp|t|", "|tx|x|px|", "|ty|y|py|", "|tz|z|pz|", "|qx|", "|qy|", "|qz|", "|qw|"};
  io::FieldReader reader(threads, path);
  const std::vector<std::size_t> columns = io::read_column_order(path, names);
  std::vector<TimedPose> poses;
  while (reader.read_next_row()) {
    const double time = reader.parse_finite_number(std::min(columns[0], reader.size() - 1), "the time");
    reader.require_field_count(8, "time tx ty tz qx qy qz qw");
    std::array<double, 7> values{};
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = reader.parse_number(columns[i + 1], i < 3 ? "the position" : "the quaternion");
    if (!std::ranges::all_of(values, [](double value) { return std::isfinite(value); })) continue;
    const Vec3d axis{values[3], values[4], values[5]};
    const double length = std::hypot(values[6], norm(axis));
    // Rounding to two digits stays within this tolerance, while columns in another order rarely do.
    if (std::abs(length - 1) > 0.02) {
      reader.throw_error(
          fmt::format("the quaternion has length {:.3g}, not 1; a line must be time tx ty tz qx qy qz qw", length));
    }
    const double scale = std::abs(length - 1) > 1e-15 ? 1 / length : 1;
    poses.push_back({time, {{scale * values[6], scale * axis}, {values[0], values[1], values[2]}}});
  }
  std::ranges::stable_sort(poses, {}, &TimedPose::time);
  return poses;
}

std::optional<Pose> pose_at(std::span<const TimedPose> poses, double time) {
  if (poses.empty()) return {};
  const auto next = std::ranges::lower_bound(poses, time, {}, &TimedPose::time);
  const TimedPose& before = next == poses.begin() ? *next : next[-1];
  const TimedPose& after = next == poses.end() ? before : *next;
  const double gap_s = after.time - before.time;
  if (gap_s > 0 && gap_s <= max_interpolation_gap_s && time < after.time) {
    return interpolate_pose(before.world_from_camera, after.world_from_camera, (time - before.time) / gap_s);
  }
  const TimedPose& nearest = time - before.time < after.time - time ? before : after;
  if (std::abs(nearest.time - time) > max_time_offset_s) return {};
  return nearest.world_from_camera;
}

}  // namespace rayknit
