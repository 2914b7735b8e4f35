#pragma once

// Geometric queries on frames with disparity maps. All arrays are in device memory, and the last parameters are the
// outputs. A function that takes frame indices waits for the device to check them, and throws InputError if one is out
// of range.

#include <vector>

#include "rayknit/compute/backend.h"
#include "rayknit/compute/context.h"
#include "rayknit/compute/view.h"

namespace rayknit {

/// `unified` is the model of Mei and Rives (2007), whose intrinsics have a fifth column, xi. It projects a point P to
/// (P.x, P.y) / (P.z + xi |P|).
enum class ProjectionModel { pinhole, unified };

/// A disparity is an inverse depth. A pose is (tx, ty, tz, qx, qy, qz, qw), and intrinsics are (fx, fy, cx, cy) with
/// pixel centers at integers. The pose count may differ from the disparity map count.
struct DisparityMaps {
  /// [N, 7], camera_from_world.
  View<const float, 2> poses;
  /// [1, 4] or [N, 4].
  View<const float, 2> intrinsics;
  /// [N, H, W], each contiguous.
  View<const float, 3> disparities;
  /// Only frame_distance(), depth_filter() and iproj() support the unified model.
  ProjectionModel model = ProjectionModel::pinhole;
};

/// Computes `distances`, [E]: the mean flow in pixels from each host frame to its target. The flow of the full motion
/// has the weight `beta`, and that of the translation alone 1 - beta. The distance is 1000 if more than a quarter of
/// the points have a depth in the target below a quarter of that in the host.
void frame_distance(const Context& context, const DisparityMaps& maps, Indices hosts, Indices targets, float beta,
                    View<float, 1> distances);

/// Computes `distances`, [M]: for each of `frames`, the fraction of its pixels that project outside both the previous
/// and the next frame. A neighbor without a pose contains no pixel. The sign of the depth is not tested.
void compute_covisibility_distances(const Context& context, const DisparityMaps& maps, Indices frames,
                                    View<float, 1> distances);

/// Computes `positions`, [E, H, W, 3]: (x, y, 0) of each host pixel in the target, or its position in the host if it is
/// behind the target camera. `valid`, [E, H, W], is one where the depth in the target exceeds a quarter of that in the
/// host.
void projmap(const Context& context, const DisparityMaps& maps, Indices hosts, Indices targets,
             View<float, 4> positions, View<float, 3> valid);

inline constexpr int max_filter_neighbours = 32;

/// Computes `counts`, [M, H, W]: for each pixel of each of `frames`, the number of frames at `offsets` in which one of
/// the four pixels around its projection has a depth within that frame's entry of `thresholds`.
void depth_filter(const Context& context, const DisparityMaps& maps, Indices frames, View<const float, 1> thresholds,
                  const std::vector<int>& offsets, View<float, 3> counts);

/// Computes `points`, [N, H, W, 3]: each pixel's back-projection, transformed by its frame's pose. Pass
/// world_from_camera poses to get world coordinates.
void iproj(const Context& context, const DisparityMaps& maps, View<float, 4> points);

/// Computes `positions`, [E, 2, side, side]: x and y in the target of each pixel of each edge's patch. `patches` is [M,
/// 3, side, side].
void reproject(const Context& context, View<const float, 2> poses, View<const float, 2> intrinsics,
               View<const float, 4> patches, Indices hosts, Indices targets, Indices patch_of_edge,
               View<float, 4> positions);

/// Computes `values`, [M, H, W]: the bilinear interpolation of each of `grids`, [M, h, w], at its `positions`,
/// [M, H, W, 2], x first. A grid is zero outside its nodes. `jacobians`, [M, H, W, h, w], receives the derivatives of
/// the values with respect to the nodes.
void interpolate_grids(const Context& context, View<const float, 3> grids, View<const float, 4> positions,
                       View<float, 3> values, View<float, 5> jacobians);

/// Sorts the entries of each group by `keys`, and then by index. `previous` and `next`, [E], receive the indices of
/// each entry's neighbors in that order, or -1 at either end.
void neighbors(const Context& context, Indices groups, Indices keys, View<std::int64_t, 1> previous,
               View<std::int64_t, 1> next);

}  // namespace rayknit
