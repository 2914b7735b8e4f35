#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "rayknit/compute/context.h"
#include "rayknit/io/recording.h"

namespace rayknit::pipeline {

/// The contents and the defects of an input.
struct Inspection {
  /// Set for posed images.
  Path model_path;
  /// Set for photos without poses, a video or an RGB-D recording.
  std::string layout;
  std::size_t image_count = 0;
  std::size_t point_count = 0;
  std::size_t rig_count = 0;
  double megapixels = 0;
  /// The number of cameras of each model and size. A key has the form "RADIAL 1416 x 1064".
  std::map<std::string, int> camera_counts;
  /// These two are set for an RGB-D recording.
  std::size_t pose_count = 0;
  double median_depth_m = 0;
  /// Set for photos without poses: the number of those with a GPS position.
  std::optional<std::size_t> gps_position_count;
  /// The number of points with coordinates in the gcp_list.txt beside photos without poses.
  std::size_t control_point_count = 0;
  /// Each of these would make reconstruct() fail.
  std::vector<std::string> errors;
  std::vector<std::string> warnings;

  [[nodiscard]] std::string to_json() const;
};

/// Opens `path` as reconstruct() would, and decodes every image. Throws InputError only if open_input() cannot read the
/// model or list the frames; other errors are collected in the result.
Inspection inspect_input(const Context& context, const Path& path, const RecordingOptions& options = {},
                         const Path& image_directory = {});

}  // namespace rayknit::pipeline
