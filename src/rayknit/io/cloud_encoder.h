#pragma once

// The records of a cloud's PLY file, and of COLMAP's fused.ply.vis. That file has the point count in 64 bits, and then
// for each point the count and the indices of the images that observe it.

#include <span>
#include <string>

#include "rayknit/scene/cloud.h"

namespace rayknit::io {

/// Encodes what write_ply() writes, for any range of a cloud's points.
class CloudEncoder {
 public:
  /// It does not read the points of `cloud`, of which there are `point_count`.
  CloudEncoder(const Cloud& cloud, std::size_t point_count);

  [[nodiscard]] const std::string& get_header() const { return header_; }
  [[nodiscard]] std::size_t get_record_bytes() const;
  /// Returns the position in the file of the record of the cloud's point `point_index`.
  [[nodiscard]] std::size_t get_offset(std::size_t point_index) const {
    return header_.size() + point_index * get_record_bytes();
  }
  /// `origin` is that of the points' part.
  void encode_points(Vec3d origin, std::span<const CloudPoint> points, std::byte* records) const;

 private:
  bool has_float_positions_;
  std::string header_;
};

std::size_t count_visibility_bytes(std::span<const CloudPoint> points);
/// `image_indices` takes the place of CloudPart::views.
void encode_visibility(std::span<const std::uint32_t> image_indices, std::span<const CloudPoint> points,
                       std::byte* records);

}  // namespace rayknit::io
