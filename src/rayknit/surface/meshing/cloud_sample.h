#pragma once

#include <span>
#include <vector>

#include "rayknit/core/communicator.h"
#include "rayknit/scene/cloud.h"
#include "rayknit/stereo/views.h"
#include "rayknit/surface/tsdf/volume.h"

namespace rayknit::meshing {
struct OrientedBox;
}

namespace rayknit::surface {

/// About 20,000 points of a fused cloud, from which the position and the resolution of the TSDF are derived.
class CloudSample {
 public:
  /// `views` must outlive the sample. Throws InputError if `cloud_size` is zero.
  CloudSample(const std::vector<StereoView>& views, std::size_t cloud_size);

  /// Samples the next parts of the cloud. All parts must be added, in order.
  void add_parts(std::span<const CloudPart> parts);
  /// Replaces add_parts(): call it in order for the cloud's points whose indices are multiples of get_stride(). It does
  /// not read `part.points`.
  void add_point(const CloudPart& part, const CloudPoint& point);
  [[nodiscard]] std::size_t get_stride() const { return stride_; }
  /// Copies the root rank's points to the other ranks, which must not have added any. All ranks must call it.
  void broadcast(const Communicator& communicator);

  [[nodiscard]] std::vector<Vec3d> list_positions() const;
  /// Returns the sample of the points inside `box`, or the whole sample if too few are inside to describe them.
  [[nodiscard]] CloudSample crop(const meshing::OrientedBox& box) const;

  /// Returns a volume around the points. If `voxel_size` is unset, it is a few pixel widths, or larger if the mesh
  /// would otherwise have more than about three million triangles, or 3,000 for each view if that is more. The slab is
  /// unbounded, along the scene's longest axis.
  [[nodiscard]] VolumeOptions fit_volume(std::optional<double> voxel_size) const;
  /// Returns the median distance of a point from its camera.
  [[nodiscard]] double compute_median_depth() const;

  struct LayerBlocks {
    int layer;
    double block_count;
  };
  /// Returns for each point its layer of `volume`, and the number of blocks that it represents, sorted by layer.
  [[nodiscard]] std::vector<LayerBlocks> estimate_layer_blocks(const VolumeOptions& volume) const;

 private:
  struct Point {
    Vec3d position;
    /// The distance from the camera, and the width of a pixel at that distance.
    double depth, pixel_width;
  };

  [[nodiscard]] double compute_point_quantile(auto get_value, double fraction) const;
  /// Returns the surface area that `point` represents in a volume that is contracted beyond `radius`.
  [[nodiscard]] double estimate_area(const Point& point, Vec3d origin, double radius) const;

  const std::vector<StereoView>& views_;
  std::size_t stride_;
  /// The index of the next sampled point, relative to the start of the next part.
  std::size_t next_index_ = 0;
  std::vector<Point> points_;
};

}  // namespace rayknit::surface
