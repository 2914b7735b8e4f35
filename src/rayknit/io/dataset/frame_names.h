#pragma once

// Timestamps in the names of a stream's files.

#include <optional>
#include <span>
#include <vector>

#include "rayknit/io/timed_files.h"

namespace rayknit::io {

/// One number from each file name of a stream: a timestamp in an unknown unit, or a frame number.
struct NameNumbers {
  /// Sorted by `time`, which is the number as written.
  std::vector<TimedFile> files;
  /// The median difference between consecutive numbers, or zero for a single file.
  double median_step = 0;
  /// Set if the numbers are recognizably timestamps, as timed_by_name() describes.
  std::optional<double> units_per_second = {};

  /// Returns `files` with their numbers divided by `divisor`.
  [[nodiscard]] std::vector<TimedFile> convert_to_seconds(double divisor) const;
};

/// Of the numbers that differ between the names, selects the one with a decimal point, or else the one with the largest
/// range. The result has no files unless all names have equally many numbers, and the selected one increases with the
/// first that differs.
NameNumbers parse_name_numbers(std::span<const Path> files);

}  // namespace rayknit::io
