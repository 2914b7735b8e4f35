#pragma once

// The BAL, Bundler and NVM readers and writers that implement bundle_file.h, and the code that they share.

#include "rayknit/io/bundle_file.h"
#include "rayknit/io/file/text_reader.h"
#include "rayknit/io/file/text_writer.h"

namespace rayknit::io {

// `reader` must be at the start of the file.
BundleFile read_bal(const Threads& threads, TextReader& reader);
BundleFile read_bundler(const Threads& threads, TextReader& reader, const Path& path);
BundleFile read_nvm(const Threads& threads, TextReader& reader);

void write_bal(TextWriter& writer, const BundleFile& file);
void write_bundler(TextWriter& writer, const BundleFile& file);
void write_nvm(TextWriter& writer, const BundleFile& file);

/// BAL and Bundler cameras look along -z with y up. Converts a pose between that convention and +z with y down, in
/// either direction.
inline Pose flip_camera_axes(const Pose& camera_from_world) { return Pose{{0, {1, 0, 0}}} * camera_from_world; }

inline BundleCamera make_radial_camera(double focal_length, double k1, double k2) {
  return {{.model = CameraModel::radial, .width = 0, .height = 0, .parameters = {focal_length, 0, 0, k1, k2}}};
}

/// An image as the three formats store it: its intrinsics are not shared, and its pixel coordinates are relative to the
/// principal point.
struct CameraRecord {
  Pose camera_from_world;
  double focal_length, k1, k2;
  Vec2d principal_point;
};

/// Returns a record for each image. The cameras must have passed check_fits().
std::vector<CameraRecord> make_camera_records(const Bundle& bundle);

/// Returns, for each observation, the number of preceding observations of the same image.
std::vector<std::int32_t> compute_keypoint_indices(const Bundle& bundle);

/// The layout of a point record, which has a position, a color and a list of (image, keypoint, x, y).
enum class PointRecordLayout {
  /// A point has three lines, and y points up.
  bundler,
  /// A point has one line, and y points down.
  nvm
};

/// Appends `point_count` points and their observations to `file`. Image indices in the text are relative to
/// `first_image`.
void read_point_records(const Threads& threads, TextReader& reader, std::size_t point_count, PointRecordLayout layout,
                        std::size_t first_image, BundleFile& file);

class PointRecordWriter {
 public:
  PointRecordWriter(const BundleFile& file, const std::vector<CameraRecord>& cameras, PointRecordLayout layout);

  /// Writes the points in [first_point, end_point), with image indices relative to `first_image`.
  void write_points(TextWriter& writer, std::size_t first_point, std::size_t end_point, std::size_t first_image) const;

 private:
  /// Returns the indices of the point's observations, in ascending order.
  [[nodiscard]] std::span<const std::uint32_t> get_track(std::size_t point_index) const;

  const BundleFile& file_;
  const std::vector<CameraRecord>& cameras_;
  PointRecordLayout layout_;
  std::vector<std::int32_t> keypoint_indices_;
  /// The observation indices, grouped by point in compressed sparse row form.
  std::vector<std::uint32_t> track_offsets_, observation_indices_;
};

}  // namespace rayknit::io
