#pragma once

// TUM's image lists. The paths in a list are relative to its directory. Returned frames are sorted by the timestamp of
// their depth image, and have no poses.

#include "rayknit/io/recording.h"

namespace rayknit {

struct TimedFile {
  double time = 0;
  Path path;
};

/// Reads lines of `time path`. If `base_directory` is not empty, the paths are relative to it instead.
/// Throws InputError if a listed file does not exist.
std::vector<TimedFile> read_timed_files(const Threads& threads, const Path& list_path, const Path& base_directory = {});

/// Parses a timestamp from the name of each file, and returns the files sorted by it. A timestamp is a number of
/// seconds with a decimal point, a Unix time in milliseconds, microseconds or nanoseconds, or a number of microseconds
/// or nanoseconds that follows a frame counter. Returns an empty vector if the names have none.
std::vector<TimedFile> timed_by_name(std::span<const Path> files);

/// Returns a frame for each depth image. Pairs are chosen greedily by time difference, up to 0.02 s, and each colour
/// image is used at most once.
std::vector<RecordedFrame> associate(std::vector<TimedFile> depth_files, std::vector<TimedFile> color_files);

/// Reads lines of `time path time path`, with either the colour or the depth image first.
std::vector<RecordedFrame> read_associations(const Threads& threads, const Path& list_path);

}  // namespace rayknit
