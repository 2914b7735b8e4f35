#include "rayknit/io/dataset/file_tree.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "rayknit/io/file/directory_listing.h"
#include "rayknit/io/file/file_error.h"

namespace rayknit::io {
namespace {

/// An entry that is read into memory is an image or a list of poses. The limit bounds the cost of a corrupt size.
constexpr std::size_t max_buffered_entry_bytes = 1 << 30;

}  // namespace

FileTree::FileTree(Path path) : path_(std::move(path)) {
  if (std::error_code ignored_error; is_regular_file(path_, ignored_error)) archive_.emplace(path_);
}

std::string FileTree::get_entry_name(const Path& path) const {
  return path.native().substr(std::min(path.native().size(), path_.native().size() + 1));
}

std::vector<Path> FileTree::list_root_candidates() const {
  std::vector<Path> directories = {path_};
  if (!archive_) return directories;
  // A parent precedes its children in this order.
  std::set<std::string_view> names;
  for (const auto& [name, entry] : archive_->get_entries()) {
    if (name.starts_with("__MACOSX/")) continue;
    for (std::size_t end = 0; (end = name.find('/', end + 1)) != std::string::npos;)
      names.insert(std::string_view(name).substr(0, end));
  }
  for (const std::string_view name : names) directories.emplace_back(fmt::format("{}/{}", path_.string(), name));
  return directories;
}

bool FileTree::contains(const Path& path) const {
  if (std::error_code ignored_error; !archive_) return exists(path, ignored_error);
  const std::string name = get_entry_name(path);
  const ZipArchive::EntryMap& entries = archive_->get_entries();
  const auto first_child = entries.lower_bound(name + '/');
  return entries.contains(name) || (first_child != entries.end() && first_child->first.starts_with(name + '/'));
}

std::vector<Path> FileTree::list_files(const Path& directory) const {
  if (!archive_) return DirectoryListing(directory).list_matching("", {""});
  const std::string prefix = get_entry_name(directory / "");
  const ZipArchive::EntryMap& entries = archive_->get_entries();
  std::vector<Path> files;
  for (auto entry = entries.lower_bound(prefix); entry != entries.end() && entry->first.starts_with(prefix); ++entry) {
    const std::string_view name = std::string_view(entry->first).substr(prefix.size());
    if (!name.contains('/') && !name.starts_with('.')) files.push_back(directory / name);
  }
  return files;
}

std::string FileTree::read_bytes(const Path& path) const {
  if (!archive_) return read_file(path);
  std::string bytes;
  archive_->read_entry(get_entry_name(path), [&](std::string_view chunk) {
    if (bytes.size() > max_buffered_entry_bytes) throw_file_error(path, "it expands to more than 1 GiB");
    bytes += chunk;
  });
  return bytes;
}

ExtractedFile FileTree::extract_file(const Path& path) const {
  if (!archive_) return {path};
  const auto copy = std::make_shared<TemporaryFile>();
  archive_->read_entry(get_entry_name(path), [&](std::string_view chunk) { copy->append(chunk); });
  return {copy->get_path(), copy};
}

}  // namespace rayknit::io
