#pragma once

// Finds and reads the given poses of an RGB-D recording.

#include <span>

#include "rayknit/io/dataset/rgbd_layouts.h"

namespace rayknit::io {

/// The listing's frames must come from pair_by_name().
void add_pose_files(const Threads& threads, std::span<const Path> depth_images, std::span<const Path> pose_files,
                    RgbdListing& listing);

/// Does nothing if `path` is empty or a frame already has a pose.
void add_trajectory(const Threads& threads, const Path& path, RgbdListing& listing);

/// Calls add_trajectory() with the groundtruth.txt of `directory`.
void add_ground_truth(const Threads& threads, const DatasetDirectory& directory, RgbdListing& listing);

/// Reads the first of `paths` that has poses, unless a frame already has one. An invalid file is an error if its name
/// identifies it as Redwood's trajectory, and otherwise a warning, since other programs use such names too.
void add_first_pose_list(const Threads& threads, std::span<const Path> paths, RgbdListing& listing);

/// Returns the .log files, with those named like a trajectory first.
std::vector<Path> list_pose_logs(const DatasetDirectory& directory);

/// Includes the NAME-traj.txt beside a directory named NAME or NAME-SUFFIX. Excludes the trajectory.txt that rayknit
/// writes if `directory` is also an output directory.
std::vector<Path> list_pose_text_files(const DatasetDirectory& directory);

}  // namespace rayknit::io
