#pragma once

// Photos whose cameras are stored in a format other than a COLMAP model.

#include <string>
#include <vector>

#include "rayknit/io/file.h"
#include "rayknit/scene/model.h"

namespace rayknit {

class Threads;

struct PosedPhoto {
  Path image;
  /// A width and height of zero mean the size of the image file.
  Camera camera;
  Pose camera_from_world;
  /// Either path may be empty.
  Path mask = {}, depth = {};
};

struct PosedPhotos {
  /// The file or directory that contains the cameras.
  Path source;
  std::vector<PosedPhoto> photos = {};
  /// The files that the cameras were read from.
  std::vector<Path> camera_files = {};
  /// The listed images that are not in `photos`, because their cameras need the size of a file that does not exist.
  std::vector<Path> missing_images = {};
  /// Ignored or approximated parts of the input, to report to the user.
  std::vector<std::string> warnings = {};
};

/// The directory argument of recognise_posed_photos() and ListPosedPhotos.
class Folder {
 public:
  explicit Folder(Path path) : path_(std::move(path)) {}

  [[nodiscard]] const Path& path() const { return path_; }

 private:
  Path path_;
};

using ListPosedPhotos = PosedPhotos (*)(const Threads&, const Folder&);

/// Returns the function that reads a directory with transforms.json, or in the layout of MVSNet, Gipuma, PMVS,
/// Middlebury or a KITTI pair. Returns nullptr for any other directory. Detection uses only file names.
ListPosedPhotos recognise_posed_photos(const Folder& directory);

/// Reads the transforms.json of nerfstudio, Instant NGP or NeRF's Blender scenes.
PosedPhotos read_transforms(const Path& path);

}  // namespace rayknit
