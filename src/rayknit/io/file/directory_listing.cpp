#include "rayknit/io/file/directory_listing.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "rayknit/core/error.h"
#include "rayknit/io/file/file_error.h"

namespace rayknit::io {
namespace {

std::vector<std::uint64_t> parse_digit_runs(std::string_view name) {
  std::vector<std::uint64_t> numbers;
  for (std::size_t offset = 0; (offset = name.find_first_of("0123456789", offset)) < name.size();) {
    offset = std::from_chars(&name[offset], name.data() + name.size(), numbers.emplace_back()).ptr - name.data();
  }
  return numbers;
}

}  // namespace

std::string to_lower_case(std::string text) {
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return text;
}

DirectoryListing::DirectoryListing(Path path) : path_(std::move(path)) {
  std::error_code ignored_error;
  for (const auto& entry : std::filesystem::directory_iterator(path_, ignored_error)) {
    std::string name = to_lower_case(entry.path().filename().string());
    if (!name.starts_with('.')) entries_.emplace(std::move(name), entry.path());
  }
}

Path DirectoryListing::find(std::initializer_list<std::string_view> names) const {
  for (const std::string_view name : names) {
    if (const auto entry = entries_.find(name); entry != entries_.end()) return entry->second;
  }
  return {};
}

std::vector<Path> DirectoryListing::list_matching(std::string_view prefix,
                                                  std::initializer_list<std::string_view> suffixes) const {
  std::vector<Path> paths;
  for (const auto& [name, path] : entries_) {
    const auto has_suffix = [&](std::string_view suffix) { return name.ends_with(suffix); };
    if (name.starts_with(prefix) && std::ranges::any_of(suffixes, has_suffix)) paths.push_back(path);
  }
  return paths;
}

std::map<std::uint64_t, Path> index_by_frame_number(std::span<const Path> files) {
  std::vector<std::vector<std::uint64_t>> runs_by_file;
  std::size_t run_index = SIZE_MAX;
  for (const Path& file : files) {
    const auto& runs = runs_by_file.emplace_back(parse_digit_runs(file.stem().string()));
    if (runs.empty()) throw_file_error(file, "its name has no frame number; rename it or move it to another directory");
    const std::size_t equal_run_count = std::ranges::mismatch(runs, runs_by_file.front()).in1 - runs.begin();
    run_index = std::min({run_index, equal_run_count, runs.size() - 1});
  }
  std::map<std::uint64_t, Path> files_by_frame;
  for (std::size_t i = 0; i < files.size(); ++i) {
    const auto [entry, is_new] = files_by_frame.emplace(runs_by_file[i][run_index], files[i]);
    if (is_new) continue;
    throw InputError(fmt::format("{} and {} are both frame {}; rename one or move it to another directory",
                                 entry->second.string(), files[i].string(), entry->first));
  }
  return files_by_frame;
}

}  // namespace rayknit::io
