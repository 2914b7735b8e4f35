#include "rayknit/io/dataset/photo_listing.h"

#include <algorithm>
#include <array>
#include <set>

#include "rayknit/io/dataset/posed_photo_layouts.h"
#include "rayknit/io/photo.h"

namespace rayknit::io {
namespace {

constexpr std::array<std::string_view, 14> auxiliary_directory_names = {
    "mask",   "masks",  "depth",      "depths", "normal",   "normals",  "sparse",
    "stereo", "thumbs", "thumbnails", "@eadir", "__macosx", "previews", "distorted"};

/// A capture has a few levels of subdirectories. The limit bounds the search if the input is a home directory.
constexpr int max_photo_directory_depth = 4;

class PhotoFinder {
 public:
  explicit PhotoFinder(std::span<const Path> excluded_directories) {
    for (const Path& path : excluded_directories) is_first_visit(path);
  }

  /// Appends the photos in and below `directory` to `files`.
  void find_photos(const DatasetDirectory& directory, int depth, std::vector<Path>& files) {
    is_first_visit(directory.get_path());
    files.append_range(list_images_without_masks(directory));
    if (depth == max_photo_directory_depth) return;
    for (const Path& entry : directory.list_matching("", {""})) {
      if (has_photo_extension(entry) ||
          std::ranges::contains(auxiliary_directory_names, to_lower_case(entry.filename().string())))
        continue;
      if (std::error_code ignored_error; is_directory(entry, ignored_error) && is_first_visit(entry))
        find_photos(DatasetDirectory(entry), depth + 1, files);
    }
  }

 private:
  /// A symbolic link can lead to a directory that is already listed.
  bool is_first_visit(const Path& directory) {
    std::error_code ignored_error;
    return visited_directories_.insert(canonical(directory, ignored_error)).second;
  }

  std::set<Path> visited_directories_;
};

}  // namespace

std::vector<Path> list_images_without_masks(const DatasetDirectory& directory) {
  std::vector<Path> images = directory.list_images();
  std::set<std::string> mask_stems;
  for (const Path& image : images) {
    const std::string stem = to_lower_case(image.stem().string());
    mask_stems.insert({to_lower_case(image.filename().string()), std::string(dynamic_mask_prefix) + stem});
  }
  std::erase_if(images, [&](const Path& image) {
    const std::string stem = to_lower_case(image.stem().string());
    return stem.ends_with(".mask") || mask_stems.contains(stem);
  });
  return images;
}

PhotoListing list_photos(const DatasetDirectory& directory, std::span<const Path> excluded_directories) {
  const auto list_below = [&](const DatasetDirectory& root) {
    PhotoListing listing{root.get_path()};
    PhotoFinder(excluded_directories).find_photos(root, 0, listing.files);
    std::ranges::sort(listing.files);
    return listing;
  };
  // gaussian-splatting's projects have the original photos in input/.
  for (const std::string_view name : {"images", "frames", "rgb", "color", "colour", "image", "input"}) {
    if (!directory.contains_any({name})) continue;
    if (PhotoListing listing = list_below(directory.open_subdirectory({name})); !listing.files.empty()) return listing;
  }
  return list_below(directory);
}

Path find_raw_photo(const DatasetDirectory& directory) {
  for (const DatasetDirectory& parent : {directory, directory.open_subdirectory({"images"})}) {
    const std::vector<Path> files =
        parent.list_matching("", {".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".rw2"});
    if (!files.empty()) return files.front();
  }
  return {};
}

}  // namespace rayknit::io
