#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "rayknit/geometry/camera.h"

namespace rayknit {

/// The first four kinds show a courtyard from two heights on an arc of 40 degrees, or of 110 degrees for
/// `wide_baseline`. `curved` adds large, smooth objects with little texture, and `thin` adds a railing and wires.
///
/// The others imitate real captures, in which grass and leaves have no sparse points. `lawn` shows fine grass at a
/// grazing angle before a wall, under a plain sky. `foliage` shows free-standing trees from above. `backdrop` shows an
/// object before uniform gray. `two_altitudes` shows a square from above, with the last quarter of the views at three
/// times the altitude.
enum class SceneKind { courtyard, wide_baseline, curved, thin, lawn, foliage, backdrop, two_altitudes };
inline constexpr std::array<std::string_view, 8> scene_names = {
    "courtyard", "wide-baseline", "curved", "thin", "lawn", "foliage", "backdrop", "two-altitudes"};

struct SyntheticOptions {
  /// One camera for each view.
  std::vector<Camera> cameras = std::vector(8, synthetic_camera(960, 720));
  std::uint32_t seed = 0;
  SceneKind kind = SceneKind::courtyard;
  /// Whether demo() uses the true cameras instead of estimating them from the photos.
  bool true_cameras = false;

  /// Returns a pinhole camera whose field of view the scene fills.
  static Camera synthetic_camera(int width, int height) {
    const double focal_length = 0.95 * max(width, height);
    return Camera::from({width, height, focal_length, focal_length, width / 2., height / 2.});
  }
};

}  // namespace rayknit
