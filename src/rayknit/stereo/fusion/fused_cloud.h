#pragma once

#include <functional>
#include <vector>

#include "rayknit/scene/cloud.h"
#include "rayknit/stereo/depth_maps.h"
#include "rayknit/stereo/streaming/shared_blob.h"

namespace rayknit::mvs {

/// The memory that a cloud's points may take. Those that exceed both amounts are written to the maps' blob store.
struct CloudMemory {
  std::size_t device_bytes = 0;
  std::size_t host_bytes = 0;
};

/// The result of fuse(), with each view's points wherever there is memory for them.
class FusedCloud {
 public:
  /// All ranks must construct one. If the maps' batches are all written to the blob store, the points are too, and
  /// those that an interrupted run has stored are reused. It ends with reduce_device_cache().
  FusedCloud(const DepthMaps& maps, CloudMemory memory);

  /// Returns the number of points.
  [[nodiscard]] std::size_t size() const { return size_; }
  /// The returned cloud's parts have their origins and views, but no points.
  [[nodiscard]] const Cloud& get_cloud() const { return cloud_; }
  /// Returns the CloudPoint array of a part.
  [[nodiscard]] const SharedBlob& get_points(std::size_t part_index) const { return points_[part_index]; }

  /// Calls `visit` in order for the points whose indices in the cloud are multiples of `stride`.
  void sample_points(std::size_t stride, const std::function<void(const CloudPart&, const CloudPoint&)>& visit) const;

 private:
  const Context& context_;
  Cloud cloud_;
  std::vector<SharedBlob> points_;
  std::size_t size_ = 0;
};

}  // namespace rayknit::mvs
