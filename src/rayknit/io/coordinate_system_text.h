#pragma once

// A coordinate system as one line of text, for the comments and metadata of file formats.

#include <string>
#include <string_view>

#include "rayknit/io/file.h"
#include "rayknit/scene/model.h"

namespace rayknit::io {

/// Returns "+proj=topocentric +ellps=WGS84 +lat_0=... +lon_0=... +h_0=...", which is PROJ's conversion from geocentric
/// coordinates to those of `system`, with round-trip precision. Returns an empty string if it is not georeferenced.
std::string format_coordinate_system(const CoordinateSystem& system);

/// Returns the system of the first such line within `text`, or a system that is not georeferenced if there is no valid
/// one.
CoordinateSystem parse_coordinate_system(std::string_view text);

/// Returns `comment_prefix`, "coordinate_system", the system and a line break, or an empty string if the system is not
/// georeferenced.
std::string format_coordinate_system_comment(std::string_view comment_prefix, const CoordinateSystem& system);

/// Returns the system that the header of a PLY or OBJ file states.
CoordinateSystem read_header_coordinate_system(const Path& path);

/// COLMAP's files have no field for a coordinate system, so a georeferenced model has this file beside them.
inline constexpr std::string_view coordinate_system_file_name = "coordinate_system.txt";

/// Returns the text of that file. It includes the centroid and the spread of the cameras.
std::string format_coordinate_system_file(const Model& model);

/// Returns the system of `model`, which was read from `directory`. The file is ignored if the cameras are not where it
/// says: another program has then replaced or transformed the model, and left the file.
CoordinateSystem read_coordinate_system_file(const Path& directory, const Model& model);

}  // namespace rayknit::io
