#pragma once

// OpenDroneMap's gcp_list.txt: a line with a coordinate system, then `x y z column row image [name]` for each mark.

#include <span>
#include <string>
#include <vector>

#include "rayknit/core/threads.h"
#include "rayknit/io/file.h"
#include "rayknit/scene/marked_point.h"

namespace rayknit::io {

struct GcpList {
  /// The definition of the points' coordinate system. Empty if no point has coordinates.
  std::string crs;
  /// In the order of their first lines. A point without a name in the file is called "point1", "point2" and so on.
  std::vector<MarkedPoint> points;
  /// The image of each mark that was left out because it is not among the given names.
  std::vector<std::string> unknown_images;
};

/// Reads a file whose fields are separated by blanks, tabs, commas or semicolons. A height may be NaN. A line
/// `column row image name` marks a point without coordinates. Images are matched to `image_names` exactly, or else, if
/// that is unambiguous, without their directory, case and extension. Throws InputError, naming the line, if the file is
/// invalid or marks none of the images.
GcpList read_gcp_list(const Threads& threads, const Path& path, std::span<const std::string> image_names);

}  // namespace rayknit::io
