#include "rayknit/io/dataset/dataset_directory.h"

#include <algorithm>
#include <array>

#include "rayknit/io/photo.h"

namespace rayknit::io {
namespace {

constexpr std::array output_marker_names = {".rayknit", ".rayknit-work", "rayknit-export.json"};

/// No command writes an image, or an entry of EuRoC's layout, at the top level of its output directory.
bool contains_frames(const DirectoryListing& listing) {
  return std::ranges::any_of(listing.list_matching("", {""}), has_photo_extension) ||
         !listing.find({"cam0", "data.csv"}).empty();
}

}  // namespace

bool has_output_marker(const Path& directory) {
  std::error_code ignored_error;
  return std::ranges::any_of(output_marker_names,
                             [&](const char* name) { return exists(directory / name, ignored_error); });
}

bool is_stereo_workspace(const Path& directory) {
  // COLMAP writes no confidence maps, so its workspace is excluded even if rayknit has added a cloud or a mesh to it.
  std::error_code ignored_error;
  return has_output_marker(directory) && is_directory(directory / "stereo" / "confidence_maps", ignored_error);
}

bool is_output_directory(const Path& path) {
  std::error_code ignored_error;
  if (!is_directory(path, ignored_error)) return false;
  if (has_output_marker(path)) return !contains_frames(DirectoryListing(path));
  bool has_entries = false;
  for (const auto& entry : std::filesystem::directory_iterator(path, ignored_error)) {
    if (entry.path().filename().native().starts_with('.')) continue;
    if (!is_output_directory(entry.path())) return false;
    has_entries = true;
  }
  return has_entries;
}

bool name_contains_any(const Path& path, DatasetDirectory::Names fragments) {
  const std::string name = to_lower_case(path.filename().string());
  return std::ranges::any_of(fragments, [&](std::string_view fragment) { return name.contains(fragment); });
}

Path DatasetDirectory::find(Names names) const {
  for (const std::string_view name : names) {
    if (Path entry = listing_.find({name}); !entry.empty() && !is_output(entry)) return entry;
  }
  return {};
}

std::vector<Path> DatasetDirectory::list_matching(std::string_view prefix, Names suffixes) const {
  std::vector<Path> entries = listing_.list_matching(prefix, suffixes);
  std::erase_if(entries, [this](const Path& entry) { return is_output(entry); });
  return entries;
}

std::vector<Path> DatasetDirectory::list_images() const {
  std::vector<Path> entries = listing_.list_matching("", {""});
  std::erase_if(entries, [this](const Path& entry) { return !has_photo_extension(entry) || is_output(entry); });
  return entries;
}

bool DatasetDirectory::is_output(const Path& entry) const {
  return is_output_directory(entry) || (entry.filename() == "images" && is_stereo_workspace(get_path()));
}

}  // namespace rayknit::io
