#include "rayknit/pipeline/input/auxiliary_files.h"

#include <fmt/format.h>

#include <algorithm>

#include "rayknit/core/error.h"
#include "rayknit/io/dataset/dataset_directory.h"
#include "rayknit/io/dataset/posed_photo_layouts.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/mask_file.h"
#include "rayknit/io/photo.h"

namespace rayknit::pipeline {
namespace {

/// Caches directory listings, so that each directory is listed once.
class AuxiliaryFileFinder {
 public:
  using Suffixes = std::initializer_list<const char*>;

  /// Returns the first existing file under `root` that is `image_name` followed by one of `name_suffixes`, or its stem
  /// followed by one of `stem_suffixes`. Returns an empty path if there is none.
  Path find(const Path& root, const Path& image_name, Suffixes name_suffixes, Suffixes stem_suffixes) {
    const Path parent = root / image_name.parent_path();
    const io::DatasetDirectory& directory = directories_.try_emplace(parent, parent).first->second;
    for (const auto& [base, suffixes] :
         {std::pair(image_name.filename(), name_suffixes), {image_name.stem(), stem_suffixes}}) {
      for (const char* suffix : suffixes) {
        if (Path path = directory.find({io::to_lower_case(base.string()) + suffix}); !path.empty()) return path;
      }
    }
    return {};
  }

 private:
  std::map<Path, io::DatasetDirectory> directories_;
};

/// Finds image files by stem, whatever their extension. Lists each directory once.
class MaskFinder {
 public:
  /// Returns the image in `directory` with the first of `stems` that exists in any letter case, or an empty path.
  Path find(const Path& directory, std::initializer_list<std::string> stems) {
    const auto [entry, is_new] = images_by_stem_.try_emplace(directory);
    std::map<std::string, Path>& images = entry->second;
    for (const Path& image : is_new ? io::DatasetDirectory(directory).list_images() : std::vector<Path>()) {
      Path& selected = images[io::to_lower_case(image.stem().string())];
      // PNG is preferred because it is lossless.
      if (selected.empty() || io::to_lower_case(image.extension().string()) == ".png") selected = image;
    }
    for (const std::string& stem : stems) {
      if (const auto image = images.find(io::to_lower_case(stem)); image != images.end()) return image->second;
    }
    return {};
  }

 private:
  std::map<Path, std::map<std::string, Path>> images_by_stem_;
};

}  // namespace

void find_masks(PosedImages& images, const Path& mask_directory) {
  const Path root = mask_directory.empty() ? images.default_mask_directory : mask_directory;
  MaskFinder finder;
  images.mask_paths.resize(images.model.images.size());
  for (std::size_t i = 0; i < images.mask_paths.size(); ++i) {
    const PosedImage& image = images.model.images[i];
    Path& path = images.mask_paths[i];
    const Path subdirectory = Path(image.name).parent_path();
    const std::string name = Path(image.name).filename().string(), stem = Path(image.name).stem().string();
    if (path.empty() && !root.empty())
      path = finder.find(root / subdirectory, {name, stem + ".mask", stem, stem + "_mask"});
    if (path.empty()) path = finder.find(root, {fmt::format("camera{}", image.camera_id), "mask"});
    if (path.empty())
      path = finder.find(images.image_directory / subdirectory,
                         {name, stem + ".mask", std::string(io::dynamic_mask_prefix) + stem});
  }
  if (images.model.images.empty() || !std::ranges::all_of(images.mask_paths, &Path::empty)) return;
  if (const io::DatasetDirectory listing(root); mask_directory.empty() && listing.list_images().empty()) {
    if (const std::vector<Path> entries = listing.list_matching("", {""}); !entries.empty()) {
      images.warnings.push_back(
          fmt::format("no masks are applied: the entries of {}, such as {}, are not the masks of "
                      "any image in a supported format",
                      root.string(), entries.front().filename().string()));
    }
    return;
  }
  const Path name = images.model.images.front().name;
  io::throw_file_error(root,
                       fmt::format("the directory has no mask for any image; name the mask of {0} {0}.png or {1}, "
                                   "or move the directory",
                                   name.string(), Path(name).replace_extension(".png").string()));
}

Photo read_mask(const Path& path) {
  Photo mask = rayknit::read_mask(path);
  if (!io::to_lower_case(path.filename().string()).starts_with(io::dynamic_mask_prefix)) return mask;
  for (Rgba& pixel : mask.values) pixel = (pixel & 0xffffff) == 0 ? rgba(255, 255, 255) : rgba(0, 0, 0);
  return mask;
}

void find_depth_priors(PosedImages& images, const Path& depth_directory) {
  AuxiliaryFileFinder finder;
  images.depth_prior_paths.resize(images.model.images.size());
  for (std::size_t i = 0; i < images.depth_prior_paths.size() && !depth_directory.empty(); ++i) {
    const Path name = images.model.images[i].name;
    Path& path = images.depth_prior_paths[i];
    path = finder.find(depth_directory, name, {".npy", ".pfm", ".dmb", ".png", ".geometric.bin", ".photometric.bin"},
                       {".npy", ".pfm", ".dmb", ".png", ".depth.png", "_depth.png"});
    if (path.empty()) path = finder.find(depth_directory / Path(name).replace_extension(), "disp", {".dmb"}, {});
  }
  if (images.model.images.empty() || !std::ranges::all_of(images.depth_prior_paths, &Path::empty)) return;
  if (depth_directory.empty()) {
    io::throw_file_error(images.model_path,
                         "`depth_use` is set, but the input names no depth files; set `depth` to their directory");
  }
  const Path name = images.model.images.front().name;
  io::throw_file_error(depth_directory, fmt::format("the directory has no depth for any image; name the depth prior of "
                                                    "{} {} with the extension .png, .npy, .pfm or .dmb",
                                                    name.string(), name.stem().string()));
}

}  // namespace rayknit::pipeline
