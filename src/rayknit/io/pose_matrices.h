#pragma once

// Poses stored as row-major 4x4 matrices. Each 3x3 block is projected to the nearest rotation. A matrix with an
// infinite or NaN entry marks lost tracking, and is read as std::nullopt.

#include <optional>
#include <vector>

#include "rayknit/core/threads.h"
#include "rayknit/geometry/pose.h"
#include "rayknit/io/file.h"

namespace rayknit {

/// Reads a sequence of matrices, each on one line or on four.
std::vector<std::optional<Pose>> read_pose_matrices(const Threads& threads, const Path& path);

/// Reads a file with exactly one matrix.
std::optional<Pose> read_pose_matrix(const Threads& threads, const Path& path);

/// Reads Redwood's .log format, in which a line of three integers precedes each matrix.
std::vector<std::optional<Pose>> read_pose_log(const Threads& threads, const Path& path);

}  // namespace rayknit
