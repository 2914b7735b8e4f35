#pragma once

// Text files with one line per listed image, starting with the image's name. Fields are separated by spaces, tabs,
// commas or semicolons. `image_names` are the names of the model's images, and returned image indices refer to them.

#include "rayknit/io/bundle_file.h"

namespace rayknit {

/// Reads lines that contain only a name, and returns the image indices. A repeated name is an error.
std::vector<int> read_image_list(const Threads& threads, const Path& path, std::span<const std::string> image_names);

/// Reads lines of NAME GROUP. Returns a group id for each image, or -1 for an image without a group.
std::vector<int> read_groups(const Threads& threads, const Path& path, std::span<const std::string> image_names);

/// Reads lines of NAME X Y Z, optionally followed by one standard deviation, by three, or by the covariance's xx xy xz
/// yy yz zz. With `is_gps`, the position is latitude, longitude and height. Lines for images that are not in
/// `image_names` are counted in a message appended to `warnings`, as are images whose position is empty or, for GPS, 0,
/// 0. A header, which may start with #, selects the columns by their titles; docs/adjust.md lists them.
std::vector<std::pair<int, PositionPrior>> read_priors(const Threads& threads, const Path& path,
                                                       std::span<const std::string> image_names, bool is_gps,
                                                       std::vector<std::string>& warnings);

/// Reads one point per line, and returns the point indices. A line has a point id if `file` is a COLMAP model, and a
/// zero-based index otherwise.
std::vector<std::uint32_t> read_point_list(const Threads& threads, const Path& path, const BundleFile& file);

/// Reads one point id per line, and returns the indices of those points in `model`.
std::vector<std::uint32_t> read_point_list(const Threads& threads, const Path& path, const Model& model);

}  // namespace rayknit
