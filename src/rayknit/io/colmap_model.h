#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "rayknit/core/threads.h"
#include "rayknit/io/file.h"
#include "rayknit/scene/model.h"

namespace rayknit {

enum class ModelEncoding { text, binary };

/// Returns the encoding of the COLMAP model in `directory`, or nullopt if there is none. Binary takes precedence, as in
/// COLMAP.
std::optional<ModelEncoding> find_colmap_model(const Path& directory);

/// Searches the conventional subdirectories of a project, and returns the one with its model, or an empty path.
Path find_colmap_project(const Path& directory);

/// Reads and validates a model. If it has rigs and frames, those determine the image poses, as in COLMAP.
Model read_colmap_model(const Threads& threads, const Path& directory);

/// Replaces the model in `directory`, and removes the files of a previous model that could take precedence. If this
/// function throws, the previous model is unchanged. Throws InputError if the encoding cannot represent an image's
/// name.
void write_colmap_model(const Threads& threads, const Path& directory, const Model& model, ModelEncoding encoding);

/// For the stem "cameras", returns DIRECTORY/cameras.txt or DIRECTORY/cameras.bin.
inline Path colmap_file(const Path& directory, std::string_view stem, ModelEncoding encoding) {
  return (directory / stem).concat(encoding == ModelEncoding::text ? ".txt" : ".bin");
}

/// The names are in the order of SensorType, starting with `invalid`.
inline constexpr std::array<std::string_view, 3> sensor_type_names = {"INVALID", "CAMERA", "IMU"};

}  // namespace rayknit
