#pragma once

#include "rayknit/surface/tsdf/volume.h"
#include "rayknit/surface/views/surface_views.h"

namespace rayknit::surface {

struct ViewBatch;

/// For each view, the chunks of a list of points that it may contain. So the work of a view does not grow with the
/// scene.
class ViewCulling {
 public:
  /// get_position(i) returns point i of `point_count`, relative to the volume's origin. The points may later move by
  /// `margin_voxels`. Nearby points should mostly be consecutive. The first three arguments must outlive the object.
  ViewCulling(const Context& context, const VolumeOptions& volume, SurfaceViews& views, std::size_t point_count,
              auto get_position, double margin_voxels)
      : context_(context), volume_(volume), views_(views) {
    find_visible_chunks(point_count, margin_voxels, [&](std::size_t begin, std::size_t end) {
      Bounds bounds;
      for (std::size_t i = begin; i < end; ++i) bounds.add_point(cast<double>(get_position(i)));
      return bounds;
    });
  }

  /// Calls visit_batch(batch, completed_fraction) for the views that may contain a point, by ascending index. The batch
  /// is in device memory.
  void visit_batches(SurfaceViews::Contents contents, const std::function<void(const ViewBatch&, double)>& visit_batch);

 private:
  void find_visible_chunks(std::size_t point_count, double margin_voxels,
                           const std::function<Bounds(std::size_t, std::size_t)>& compute_bounds);
  /// Sets the members that describe the last batch.
  void list_chunk_views(std::span<const int> view_indices);

  const Context& context_;
  const VolumeOptions& volume_;
  SurfaceViews& views_;
  std::vector<std::vector<int>> view_chunks_;
  /// The views that have a chunk.
  std::vector<int> view_indices_;
  /// A zero for each chunk, between calls of list_chunk_views().
  std::vector<int> cursors_;
  /// The last batch, which repeats if all views are resident: its views, its chunk count, and the concatenation of its
  /// arrays `chunk_indices`, `starts` and `view_indices`.
  std::vector<int> batch_views_;
  int batch_chunk_count_ = 0;
  std::vector<std::int32_t> batch_lists_;
};

}  // namespace rayknit::surface
