#include "rayknit/io/dataset/frame_pairing.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "rayknit/io/dataset/frame_names.h"
#include "rayknit/io/file/directory_listing.h"

namespace rayknit::io {
namespace {

using FilesByFrameNumber = std::map<std::uint64_t, Path>;

Path find_frame_file(const FilesByFrameNumber& files, std::uint64_t frame_number) {
  const auto entry = files.find(frame_number);
  return entry == files.end() ? Path() : entry->second;
}

std::size_t count_paired_frames(std::span<const RecordedFrame> frames) {
  return std::ranges::count_if(frames, [](const RecordedFrame& frame) { return !frame.colour.empty(); });
}

}  // namespace

std::vector<RecordedFrame> pair_by_frame_number(std::span<const Path> depth_images,
                                                std::span<const Path> color_images) {
  const FilesByFrameNumber color_files = index_by_frame_number(color_images);
  std::vector<RecordedFrame> frames;
  frames.reserve(depth_images.size());
  for (const auto& [frame_number, path] : index_by_frame_number(depth_images)) {
    frames.push_back(
        {static_cast<double>(frame_number) / default_fps, path, find_frame_file(color_files, frame_number)});
  }
  return frames;
}

std::uint64_t get_frame_number(const RecordedFrame& frame) { return std::llround(frame.time * default_fps); }

std::vector<RecordedFrame> pair_by_name(std::span<const Path> depth_images, std::span<const Path> other_files) {
  const NameNumbers depth = parse_name_numbers(depth_images), other = parse_name_numbers(other_files);
  const auto pair_by_time = [&](double units_per_second) {
    return associate(depth.convert_to_seconds(units_per_second), other.convert_to_seconds(units_per_second));
  };
  const auto pairs_most_files = [&](std::span<const RecordedFrame> frames) {
    return 2 * count_paired_frames(frames) > std::min(depth_images.size(), other_files.size());
  };
  if (depth.units_per_second) {
    std::vector<RecordedFrame> frames = pair_by_time(*depth.units_per_second);
    if (!other_files.empty() && !pairs_most_files(frames)) {
      // The other stream has no timestamps, or another clock, so only the frame numbers can match.
      std::map<Path, Path> matches;
      for (const RecordedFrame& frame : pair_by_frame_number(depth_images, other_files))
        matches[frame.depth] = frame.colour;
      for (RecordedFrame& frame : frames) frame.colour = matches[frame.depth];
    }
    return frames;
  }
  // The numbers may still be timestamps of a clock that starts at zero. If so, they advance by a frame interval in
  // some unit, and two streams have nearby but different values.
  const auto is_in_other_stream = [&](const TimedFile& file) {
    return std::ranges::binary_search(other.files, file.time, {}, &TimedFile::time);
  };
  if (2 * static_cast<std::size_t>(std::ranges::count_if(depth.files, is_in_other_stream)) <
      std::min(depth.files.size(), other.files.size())) {
    for (const double units_per_second : {1e3, 1e6, 1e9}) {
      const double interval_s = depth.median_step / units_per_second;
      if (interval_s < 0.008 || interval_s >= 1) continue;
      if (std::vector<RecordedFrame> frames = pair_by_time(units_per_second); pairs_most_files(frames)) return frames;
    }
  }
  return pair_by_frame_number(depth_images, other_files);
}

void pair_renumbered_streams(std::span<const Path> depth_images, std::span<const Path> color_images,
                             std::vector<RecordedFrame>& frames) {
  const std::size_t paired_count = count_paired_frames(frames);
  if (color_images.size() != frames.size() || paired_count == frames.size()) return;
  const std::vector<TimedFile> depth = parse_name_numbers(depth_images).files;
  const std::vector<TimedFile> color = parse_name_numbers(color_images).files;
  const bool has_constant_offset = std::ranges::equal(depth, color, [&](const TimedFile& a, const TimedFile& b) {
    return a.time - depth.front().time == b.time - color.front().time;
  });
  if (2 * paired_count > frames.size() && !has_constant_offset) return;
  auto frame = frames.begin();
  for (const auto& [frame_number, path] : index_by_frame_number(color_images)) frame++->colour = path;
}

}  // namespace rayknit::io
