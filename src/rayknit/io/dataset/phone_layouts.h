#pragma once

// The exports of the iOS applications Stray Scanner, Record3D and Polycam, as directories or ZIP archives. All have
// ARKit's depth, which is registered to a larger color image, and its poses, in a world whose +y is up.

#include <map>
#include <span>

#include "rayknit/io/dataset/rgbd_layouts.h"

namespace rayknit::io {

/// Returns whether `path` is a regular file that ends in .r3d or .zip.
bool is_archive_file(const Path& path);

/// Returns whether `path` is an archive, or a directory in one of the three layouts.
bool is_phone_recording(const Path& path);

/// Returns whether `path` is a directory that Stray Scanner recorded without a depth sensor.
bool is_phone_recording_without_depth(const Path& path);

/// The RgbdLayoutReader of the paths that is_phone_recording() accepts. It sets RgbdListing::phone_capture.
RgbdListing read_phone_recording(const Threads& threads, const DatasetDirectory& directory);

// The reader of each layout. `root` is a directory of `files`. They set RecordedFrame::camera in every frame.

RgbdListing read_stray_scanner(const Threads& threads, const std::shared_ptr<const FileTree>& files, const Path& root);
RgbdListing read_record3d(const Threads& threads, const std::shared_ptr<const FileTree>& files, const Path& root);
RgbdListing read_polycam(const Threads& threads, const std::shared_ptr<const FileTree>& files, const Path& root);

/// Maps the number at the start of each file's name to the file, for those in `directory` with this lowercase
/// `extension`.
std::map<std::uint64_t, Path> index_numbered_files(const FileTree& files, const Path& directory,
                                                   std::string_view extension);

/// Returns the path of `number`, or an empty path.
Path find_numbered_file(const std::map<std::uint64_t, Path>& paths, std::uint64_t number);

/// Returns the rotation of the quaternion (x, y, z, w), or nothing if its length is not about 1.
std::optional<Rotation> convert_xyzw_to_rotation(std::span<const double, 4> xyzw);

/// Converts the pose of a camera that looks along -z with +y up to that of one that looks along +z with +y down.
Pose convert_arkit_pose(const Pose& world_from_arkit_camera);

/// Throws InputError, naming `path`, unless `camera` has a size and plausible intrinsics for it.
void require_plausible_phone_camera(const Path& path, const Pinhole& camera);

}  // namespace rayknit::io
