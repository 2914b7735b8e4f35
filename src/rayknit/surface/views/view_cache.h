#pragma once

#include "rayknit/compute/buffer.h"
#include "rayknit/stereo/depth_view_reader.h"
#include "rayknit/surface/views/surface_views.h"

namespace rayknit::surface {

/// The views that have a depth map, reduced to the resolution of the voxels. Meshing passes over them six times, so as
/// many as fit stay in device memory. A view's images do not depend on whether it did.
class DepthViewCache final : public SurfaceViews {
 public:
  /// `maps` must outlive the cache. `median_depth` is that of the whole scene.
  DepthViewCache(const DepthMaps& maps, double voxel_size, double median_depth);

  [[nodiscard]] std::span<const SurfaceView> get_views() const override { return views_; }
  void visit_views(std::span<const int> view_indices, Contents contents, const BatchVisitor& visit_batch) override;

  /// Returns the views of this rank's partition, which are the fastest to read.
  [[nodiscard]] std::vector<int> list_local_views() const;
  /// Returns the device memory of all views, and that which building or integrating one needs beyond the capacity.
  [[nodiscard]] std::size_t count_total_bytes() const;
  [[nodiscard]] std::size_t count_working_bytes() const;
  /// The capacity is initially zero. Views are evicted until they fit.
  void set_capacity(std::size_t bytes);

  /// If set, it is called before each batch. It may throw to cancel the work.
  std::function<void()> on_batch;

 private:
  struct Entry {
    int source_index, reduction_shift;
    Buffer<float> depths = {};
    Buffer<std::int32_t> colors = {}, intensities = {};
    /// The last call of visit_views() that requested this view.
    std::size_t request_index = 0;
  };

  [[nodiscard]] std::size_t count_view_bytes(int view_index, Contents contents) const;
  [[nodiscard]] std::size_t count_missing_bytes(int view_index, Contents contents) const;
  [[nodiscard]] ViewImages get_images(int view_index) const;
  /// Returns the resident views that the current call does not request, the least recently requested last.
  [[nodiscard]] std::vector<int> list_eviction_candidates() const;
  void load_view(int view_index, Contents contents);
  void build_intensities(int view_index);
  void evict_view(int view_index);

  const DepthMaps& maps_;
  mvs::DepthViewReader reader_;
  std::vector<SurfaceView> views_;
  std::vector<Entry> entries_;
  std::size_t capacity_bytes_ = 0, resident_bytes_ = 0, request_count_ = 0;
};

}  // namespace rayknit::surface
