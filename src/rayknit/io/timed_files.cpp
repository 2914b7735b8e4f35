#include "rayknit/io/timed_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "rayknit/io/dataset/frame_names.h"
#include "rayknit/io/file/directory_listing.h"
#include "rayknit/io/file/field_reader.h"

namespace rayknit::io {
namespace {

/// Parses field `begin` as the timestamp, and the fields after it up to `end` as the path.
TimedFile parse_timed_file(const FieldReader& reader, const Path& base_directory, std::size_t begin, std::size_t end) {
  const double time = reader.parse_finite_number(begin, "the time");
  std::string name(reader.get_field_text(begin + 1, end));
  std::ranges::replace(name, '\\', '/');
  const Path path = base_directory / name;
  std::error_code ignored_error;
  if (is_regular_file(path, ignored_error)) return {time, path};
  // The list may have been written on a case-insensitive file system.
  const Path match = DirectoryListing(path.parent_path()).find({to_lower_case(path.filename().string())});
  if (match.empty()) reader.throw_error(fmt::format("{} is missing; restore it, or remove this line", path.string()));
  return {time, match};
}

void insert_unique_time(const FieldReader& reader, std::set<double>& times, double time) {
  if (times.insert(time).second) return;
  reader.throw_error(
      fmt::format("the time {} is also on a previous line; remove one, or save the times at full precision", time));
}

}  // namespace
}  // namespace rayknit::io

namespace rayknit {

std::vector<TimedFile> read_timed_files(const Threads& threads, const Path& list_path, const Path& base_directory) {
  const Path directory = base_directory.empty() ? list_path.parent_path() : base_directory;
  std::vector<TimedFile> files;
  std::set<double> times;
  for (io::FieldReader reader(threads, list_path); reader.read_next_row();) {
    if (reader.size() < 2) reader.require_field_count(2, "a time and a path");
    files.push_back(io::parse_timed_file(reader, directory, 0, reader.size()));
    io::insert_unique_time(reader, times, files.back().time);
  }
  return files;
}

std::vector<TimedFile> timed_by_name(std::span<const Path> files) {
  const io::NameNumbers numbers = io::parse_name_numbers(files);
  if (!numbers.units_per_second) return {};
  return numbers.convert_to_seconds(*numbers.units_per_second);
}

std::vector<RecordedFrame> associate(std::vector<TimedFile> depth_files, std::vector<TimedFile> color_files) {
  // This is the limit of the TUM benchmark's association script.
  constexpr double max_difference_s = 0.02;
  std::ranges::stable_sort(depth_files, {}, &TimedFile::time);
  std::ranges::stable_sort(color_files, {}, &TimedFile::time);
  std::vector<RecordedFrame> frames;
  std::vector<std::tuple<double, std::size_t, std::size_t>> candidates;
  for (TimedFile& depth : depth_files) {
    auto color = std::ranges::lower_bound(color_files, depth.time - max_difference_s, {}, &TimedFile::time);
    for (; color != color_files.end() && color->time <= depth.time + max_difference_s; ++color) {
      candidates.emplace_back(std::abs(color->time - depth.time), frames.size(), color - color_files.begin());
    }
    frames.push_back({depth.time, std::move(depth.path)});
  }
  std::ranges::sort(candidates);
  for (const auto& [difference_s, frame_index, color_index] : candidates) {
    // The swap empties the colour image's path, so that it cannot be assigned to a second frame.
    if (frames[frame_index].colour.empty()) frames[frame_index].colour.swap(color_files[color_index].path);
  }
  return frames;
}

std::vector<RecordedFrame> read_associations(const Threads& threads, const Path& list_path) {
  std::vector<RecordedFrame> frames;
  std::set<double> times;
  for (io::FieldReader reader(threads, list_path); reader.read_next_row();) {
    if (reader.size() < 4) reader.require_field_count(4, "time path time path");
    // A path may contain spaces, so the second timestamp is the first number after a file extension.
    std::size_t second_time_index = 2;
    while (second_time_index + 2 < reader.size() &&
           !(reader.try_parse_number(second_time_index) &&
             Path(reader.get_field_text(1, second_time_index)).has_extension()))
      ++second_time_index;
    TimedFile depth = io::parse_timed_file(reader, list_path.parent_path(), 0, second_time_index);
    TimedFile color = io::parse_timed_file(reader, list_path.parent_path(), second_time_index, reader.size());
    const auto is_depth_path = [](std::string_view text) {
      const Path path = io::to_lower_case(std::string(text));
      return (path.parent_path().filename() / path.filename()).string().contains("depth");
    };
    const std::string_view first_path = reader.get_field_text(1, second_time_index);
    const std::string_view second_path = reader.get_field_text(second_time_index + 1, reader.size());
    if (is_depth_path(first_path) == is_depth_path(second_path)) {
      reader.throw_error(
          fmt::format("cannot identify the depth image: exactly one of '{}' and '{}' must contain 'depth'", first_path,
                      second_path));
    }
    if (!is_depth_path(first_path)) std::swap(depth, color);
    io::insert_unique_time(reader, times, depth.time);
    frames.push_back({depth.time, depth.path, color.path});
  }
  std::ranges::sort(frames, {}, &RecordedFrame::time);
  return frames;
}

}  // namespace rayknit
