#pragma once

// Photos whose poses are unknown, with the cameras that their metadata suggests.

#include <span>

#include "rayknit/pipeline/input/posed_images.h"
#include "rayknit/scene/view_graph.h"

namespace rayknit::pipeline {

struct UnposedImages {
  /// The directory that was opened, for messages.
  Path path;
  /// Reads the photos and applies their masks. Image i has the id i + 1 and the identity pose.
  PosedImages images;
  /// Has the same images in the same order, their camera groups, and no pairs.
  ViewGraph graph = {};
};

struct UnposedImageOptions {
  /// The intrinsics of all photos. Empty: they come from the metadata.
  Path calibration = {};
  /// Whether all photos form one camera group. Otherwise they are grouped by device, size and zoom.
  bool single_camera = false;
};

/// Reads the headers and the metadata of `files`, which are in or below `image_directory`, and keeps their order. It
/// does not search for masks. Throws one InputError that lists all files with an unreadable header, and InputError if
/// the photos differ in size although `options` asks for one camera.
UnposedImages open_photo_files(const Threads& threads, const Path& image_directory, std::span<const Path> files,
                               const UnposedImageOptions& options = {});

/// Opens the photos that io::list_photos() finds in `directory`. Without `options.calibration`, a calibration file in
/// the directory is used. Throws InputError if there are fewer than two photos.
UnposedImages open_photo_directory(const Threads& threads, const Path& directory, UnposedImageOptions options = {},
                                   std::span<const Path> excluded_directories = {});

/// Returns the photos that `model` has registered, with its cameras and poses. Images are associated by name. Throws
/// InputError if the model has an image that is not among `images`.
PosedImages assign_poses(PosedImages images, Model model);

}  // namespace rayknit::pipeline
