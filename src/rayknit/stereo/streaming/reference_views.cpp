#include "rayknit/stereo/streaming/reference_views.h"

#include <cmath>
#include <map>

#include "rayknit/stereo/view_selection/depth_range.h"

namespace rayknit::mvs {
namespace {

/// In fusion, a difference of one between two views' tie breakers outweighs this logarithm of their area ratio.
constexpr double log_area_per_tie_breaker = 0.2;

/// A view's camera at one pyramid level, in double precision.
struct LevelCamera {
  LevelCamera(const StereoView& view, int level_index)
      : pinhole{.width = compute_level_size(view.camera.width, level_index),
                .height = compute_level_size(view.camera.height, level_index),
                .fx = std::ldexp(view.camera.fx, -level_index),
                .fy = std::ldexp(view.camera.fy, -level_index),
                .cx = std::ldexp(view.camera.cx, -level_index),
                .cy = std::ldexp(view.camera.cy, -level_index)},
        focal_baseline(pinhole.fx * view.baseline),
        camera_from_world(view.camera_from_world) {}

  // The two matrices have pixel centers at integers, unlike `pinhole`.
  [[nodiscard]] Mat3d get_pixel_from_ray() const {
    return {{pinhole.fx, 0, 0}, {0, pinhole.fy, 0}, {pinhole.cx - 0.5, pinhole.cy - 0.5, 1}};
  }
  [[nodiscard]] Mat3d get_ray_from_pixel() const {
    return {{1 / pinhole.fx, 0, 0},
            {0, 1 / pinhole.fy, 0},
            {-(pinhole.cx - 0.5) / pinhole.fx, -(pinhole.cy - 0.5) / pinhole.fy, 1}};
  }

  Pinhole pinhole;
  double focal_baseline;
  Pose camera_from_world;
};

/// Only relative poses and ratios of depth to baseline are rounded to float, so the precision depends on neither the
/// origin nor the scale of the scene.
Reprojection<float> compute_reprojection(const LevelCamera& host, const LevelCamera& target) {
  const Pose target_from_host = target.camera_from_world * host.camera_from_world.inverse();
  const Mat3d matrix = target.get_pixel_from_ray() * target_from_host.rotation.matrix() * host.get_ray_from_pixel();
  const double ratio = host.focal_baseline / target.focal_baseline;
  return {cast<float>(Mat3d{ratio * matrix.x, ratio * matrix.y, ratio * matrix.z}),
          cast<float>(1 / target.focal_baseline * (target.get_pixel_from_ray() * target_from_host.translation))};
}

/// Fills entry `i` of the per-source geometry of `reference`, whose camera is `camera`.
void set_source_geometry(const LevelCamera& camera, const LevelCamera& source, int i, ReferenceView& reference) {
  const Reprojection<float> to_source = compute_reprojection(camera, source);
  int row = 0;
  for (const Vec3f column : {to_source.matrix.x, to_source.matrix.y, to_source.matrix.z, to_source.translation}) {
    for (const float value : {column.x, column.y, column.z}) reference.to_source[row++][i] = value;
  }
  reference.from_source[i] = compute_reprojection(source, camera);
  reference.source_center[i] =
      cast<float>(1 / camera.focal_baseline * (camera.camera_from_world * source.camera_from_world.centre()));
  reference.source_width[i] = static_cast<float>(source.pinhole.width);
  reference.source_height[i] = static_cast<float>(source.pinhole.height);
  reference.source_slope_unit[i] = static_cast<float>(1 / (slope_scale * source.pinhole.fx));
}

}  // namespace

Buffer<ReferenceView> upload_reference_views(const ViewSet& view_set, const Batch& batch, int level_index) {
  const std::vector<StereoView>& views = view_set.get_views();
  std::map<int, int> slot_by_view;
  for (const int view_index : batch.view_indices) slot_by_view.emplace(view_index, slot_by_view.size());
  std::vector<ReferenceView> references(batch.reference_count);
  for (int slot = 0; slot < batch.reference_count; ++slot) {
    const int view_index = batch.view_indices[slot];
    const StereoView& view = views[view_index];
    const LevelCamera camera(view, level_index);
    ReferenceView& reference = references[slot];
    reference.view_index = view_index;
    reference.width = camera.pinhole.width;
    reference.height = camera.pinhole.height;
    reference.intrinsics = to_intrinsics(camera.pinhole);
    reference.focal_baseline = narrow(camera.focal_baseline);
    reference.min_q = narrow(camera.focal_baseline / view.far);
    reference.max_q = narrow(camera.focal_baseline / view.near);
    const DepthBounds bounds = compute_depth_bounds(view);
    reference.min_allowed_q = narrow(camera.focal_baseline / bounds.max_depth);
    reference.max_allowed_q = narrow(camera.focal_baseline / bounds.min_depth);
    reference.has_mask = view.has_mask;
    reference.world_from_camera = cast<float>(view.camera_from_world.rotation.inverse().matrix());
    for (const int source : view.sources) {
      const int i = reference.source_count++;
      set_source_geometry(camera, LevelCamera(views[source], level_index), i, reference);
      reference.source_slot[i] = slot_by_view[source];
      const int difference = view_set.get_tie_breaker(source) - view_set.get_tie_breaker(view_index);
      reference.max_source_area[i] = narrow(std::exp(min(log_area_per_tie_breaker * difference, 50.)));
    }
  }
  return {view_set.get_context(), references};
}

}  // namespace rayknit::mvs
