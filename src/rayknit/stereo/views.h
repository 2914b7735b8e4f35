#pragma once

#include <array>
#include <span>
#include <vector>

#include "rayknit/core/error.h"
#include "rayknit/core/threads.h"
#include "rayknit/scene/model.h"
#include "rayknit/scene/source_rule.h"
#include "rayknit/stereo/options.h"

namespace rayknit {

inline constexpr std::size_t max_views = 1'000'000;
/// A view of 175 megapixels or more gets fewer than ten sources.
inline constexpr int max_view_megapixels = 300;

/// An undistorted view, with the source views against which stereo matches it.
struct StereoView {
  Pinhole camera;
  Pose camera_from_world;
  /// At most ten indices into the list of views, best first. A view without sources gets an empty map.
  std::vector<int> sources = {};
  /// The range in which most random depths are drawn. Results may lie far outside it, unless its ends are strict.
  double near = 1, far = 2;
  /// A representative distance to the sources. Tolerances are in pixels of disparity at this baseline.
  double baseline = 1;
  /// If true, no result lies beyond that end of the range.
  bool is_near_strict = false, is_far_strict = false;
  /// If true, the photo's pixels whose alpha is zero are excluded.
  bool has_mask = false;
};

/// Returns one view for each image of `model`, whose cameras must be pinholes. The sources and the depth ranges are
/// derived from the sparse points. An image whose points project far from their keypoints, unlike the other
/// images' points, gets no sources. `rules` is empty or has one entry for each image. Throws InputError if no view has
/// a source.
std::vector<StereoView> select_views(const Threads& threads, const Model& model, const ViewOptions& options = {},
                                     std::span<const SourceRule> rules = {});

/// Throws InputError if the angle range or the depth range of `options` is invalid.
void check(const ViewOptions& options);

/// A common pose convention other than camera_from_world.
struct PoseMistake {
  /// The error message for poses in this convention.
  const char* cause;
  /// Converts a pose in this convention to camera_from_world.
  Pose (*convert)(const Pose&);
};
extern const std::array<PoseMistake, 3> pose_mistakes;

/// Throws InputError if the sparse points project onto their keypoints only under one of `pose_mistakes`.
void check_poses(const Model& model);

}  // namespace rayknit
