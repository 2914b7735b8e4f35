#pragma once

// The intrinsics as unknowns of the reduced system.

#include "rayknit/bundle/anchored/graph.h"
#include "rayknit/geometry/pinhole_intrinsics.h"
#include "rayknit/geometry/radial_distortion.h"

namespace rayknit::anchored {

/// The intrinsics that are unknowns. A kernel is compiled for each.
enum class FreeIntrinsics {
  none,
  /// The logarithm of a factor of all focal lengths.
  focal,
  /// The parameters of SharedIntrinsics.
  shared,
  /// The logarithm of a factor of each free frame's focal length. A link has the host's and then the target's.
  frame_focals
};

/// Returns the number of intrinsics on which the observations of a link depend.
HOST_DEVICE constexpr int get_link_unknown_count(FreeIntrinsics mode) {
  using enum FreeIntrinsics;
  return mode == none ? 0 : mode == focal ? 1 : mode == shared ? node_size : 2;
}
HOST_DEVICE constexpr bool has_intrinsics_node(FreeIntrinsics mode) {
  return mode == FreeIntrinsics::focal || mode == FreeIntrinsics::shared;
}
HOST_DEVICE constexpr bool supports_distortion(FreeIntrinsics mode) {
  return mode == FreeIntrinsics::shared || mode == FreeIntrinsics::frame_focals;
}

struct FrameCamera {
  PinholeIntrinsics pinhole;
  RadialDistortion distortion;
};

/// The kernels' copy of SharedIntrinsics, which documents it.
struct IntrinsicsUnknowns {
  float step_scales[node_size] = {1, 0, 0, 0, 0, 0};
  float prior_means[node_size] = {};
  float prior_weights[node_size] = {};
  /// MegaSaM's parameterization of FreeIntrinsics::focal: the step is added to fx in units of 2 cx, and fy keeps its
  /// ratio to fx.
  bool has_additive_focal_step = false;

  [[nodiscard]] HOST_DEVICE bool has_fixed_aspect_ratio() const { return step_scales[1] == 0; }

  /// Returns the derivatives of ln fx and ln fy with respect to the unknown of FreeIntrinsics::focal. MegaSaM
  /// differentiates as if its step were added to fy too.
  [[nodiscard]] HOST_DEVICE Vec2f get_focal_derivatives(const PinholeIntrinsics& camera) const {
    return has_additive_focal_step ? Vec2f{2 * camera.cx / camera.fx, 2 * camera.cx / camera.fy} : Vec2f{1, 1};
  }

  /// Returns `camera` after `sign` times the `step` of the intrinsics' node.
  template <class T>
  [[nodiscard]] HOST_DEVICE FrameCamera apply_step(const FrameCamera& camera, const T* step, T sign) const {
    using std::exp;
    const auto get_change = [&](int i) { return sign * step_scales[i] * step[i]; };
    const auto add_change = [&](float value, int i) { return static_cast<float>(value + get_change(i)); };
    const auto scale = [&](float value, int i) {
      const T factor =
          has_additive_focal_step ? 1 + get_change(i) * 2 * camera.pinhole.cx / camera.pinhole.fx : exp(get_change(i));
      return static_cast<float>(factor * value);
    };
    return {{scale(camera.pinhole.fx, 0), scale(camera.pinhole.fy, has_fixed_aspect_ratio() ? 0 : 1),
             add_change(camera.pinhole.cx, 2), add_change(camera.pinhole.cy, 3)},
            {add_change(camera.distortion.k1, 4), add_change(camera.distortion.k2, 5)}};
  }
};

}  // namespace rayknit::anchored
