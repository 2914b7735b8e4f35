#pragma once

// Lossless copies of models as bytes, for checkpoints and Python's pickle: a format version, a checksum, and every
// member in the host's byte order. A COLMAP file would not do, since its reader normalizes rotations.

#include <string>
#include <string_view>

#include "rayknit/io/bundle_file.h"

namespace rayknit::io {

std::string serialize_state(const Camera& camera);
std::string serialize_state(const Model& model);
/// Includes what only write_bundle() reads, such as IDs, rigs and unmatched keypoints.
std::string serialize_state(const BundleFile& file);

/// These throw InputError if `state` is truncated or corrupt, or has another format version.
void deserialize_state(std::string_view state, Camera& camera);
void deserialize_state(std::string_view state, Model& model);
void deserialize_state(std::string_view state, BundleFile& file);

}  // namespace rayknit::io
