#pragma once

#include <functional>
#include <span>
#include <vector>

#include "rayknit/geometry/camera.h"
#include "rayknit/geometry/pose.h"

namespace rayknit::surface {

struct ViewImages;

/// The fractions of the mesh stage's progress at which integration and refinement end.
inline constexpr double integration_progress = 0.5, refinement_progress = 0.9;

/// A default voxel is at least this many pixels wide, since a smaller one would mostly add noise.
inline constexpr double min_default_voxel_px = 2.5;

struct SurfaceView {
  Pinhole camera;
  Pose camera_from_world;
};

/// The views of a surface, whose images are loaded on demand.
class SurfaceViews {
 public:
  enum class Contents { images, images_and_intensities };
  /// The images are in device memory, and are valid during the call.
  using BatchVisitor = std::function<void(std::span<const int> view_indices, std::span<const ViewImages> images)>;

  SurfaceViews() = default;
  SurfaceViews(const SurfaceViews&) = delete;
  SurfaceViews& operator=(const SurfaceViews&) = delete;
  virtual ~SurfaceViews() = default;

  [[nodiscard]] virtual std::span<const SurfaceView> get_views() const = 0;
  /// Calls `visit_batch` for consecutive ranges of the ascending `view_indices`. No result may depend on the ranges.
  virtual void visit_views(std::span<const int> view_indices, Contents contents, const BatchVisitor& visit_batch) = 0;
};

/// An axis-aligned box.
struct Bounds {
  Vec3d min_corner{HUGE_VAL, HUGE_VAL, HUGE_VAL}, max_corner{-HUGE_VAL, -HUGE_VAL, -HUGE_VAL};

  void add_point(Vec3d point) {
    min_corner = {min(min_corner.x, point.x), min(min_corner.y, point.y), min(min_corner.z, point.z)};
    max_corner = {max(max_corner.x, point.x), max(max_corner.y, point.y), max(max_corner.z, point.z)};
  }

  /// Bits 0, 1 and 2 of `index` select the maximum along x, y and z.
  [[nodiscard]] Vec3d get_corner(int index) const {
    return {((index & 1) != 0 ? max_corner : min_corner).x, ((index & 2) != 0 ? max_corner : min_corner).y,
            ((index & 4) != 0 ? max_corner : min_corner).z};
  }
};

}  // namespace rayknit::surface
