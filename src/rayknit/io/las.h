#pragma once

// LAS 1.4 with point format 7, which has colors, and the coordinate reference system as WKT.

#include <functional>
#include <span>
#include <string>

#include "rayknit/core/communicator.h"
#include "rayknit/core/threads.h"
#include "rayknit/geometry/vector.h"
#include "rayknit/io/file.h"
#include "rayknit/scene/image.h"

namespace rayknit::io {

struct LasPoint {
  /// Easting, northing and height, in the system's units. They are stored in thousandths.
  Vec3d position;
  Rgba color;
};

struct LasHeader {
  std::size_t point_count = 0;
  /// A position within two million units of all points.
  Vec3d offset{0, 0, 0};
  std::string wkt = {};
};

/// Calls read_points(first_index, points) from several threads, for ranges that may overlap by a point. All ranks of
/// `communicator` must call it, and each writes a part of the file. Throws InputError if a point is too far from the
/// offset.
void write_las(const Threads& threads, const Path& path, const LasHeader& header,
               const std::function<void(std::size_t, std::span<LasPoint>)>& read_points,
               const Communicator& communicator = Communicator::get_single_process());

}  // namespace rayknit::io
