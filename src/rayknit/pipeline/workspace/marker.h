#pragma once

// The file that identifies a workspace and its format.

#include <string_view>

#include "rayknit/io/file.h"

namespace rayknit::pipeline {

inline constexpr std::string_view marker_name = ".rayknit";

/// A marker that names no format has the same layout.
inline constexpr int workspace_format = 1;

/// Returns whether `directory` has a marker.
bool is_workspace(const Path& directory);

void write_marker(const Path& directory);

/// Throws InputError if the marker of `directory` names a format above `workspace_format`.
void check_workspace_format(const Path& directory);

}  // namespace rayknit::pipeline
