#pragma once

#include "rayknit/io/file.h"

namespace rayknit::io {

/// Throws an InputError that explains how to extract the frames, if `path` is a ROS 1 bag, an MCAP file, or the
/// database or the directory of a ROS 2 bag.
void reject_ros_bag(const Path& path);

/// The same for the bags in a directory.
void reject_nested_ros_bags(const Path& directory);

}  // namespace rayknit::io
