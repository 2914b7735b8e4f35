#pragma once

// Keypoints and verified matches of generated scenes, without images. The z axis of a scene points up.

#include <random>
#include <vector>

#include "rayknit/compute/context.h"
#include "rayknit/scene/model.h"
#include "rayknit/scene/view_graph.h"

namespace rayknit {

/// A blob on a surface. Landmarks of equal appearance match each other.
struct Landmark {
  Vec3d position, normal;
  int appearance = 0;
};

struct SyntheticView {
  Camera camera;
  Pose camera_from_world;
};

struct SyntheticCapture {
  std::vector<SyntheticView> views;
  std::vector<ImageFeatures> features;
  /// Image i is named after i. Images of one size are in one group, whose focal length is unknown.
  ViewGraph graph;
};

class CaptureGenerator {
 public:
  double sample_uniform(double low, double high) { return std::uniform_real_distribution(low, high)(random_); }
  Vec3d sample_normal_vector(double deviation);

  /// Adds `count` landmarks on the parallelogram `corner` + [0, 1] `u` + [0, 1] `v`, which faces along u x v, displaced
  /// along that normal by up to `relief`.
  void add_wall(Vec3d corner, Vec3d u, Vec3d v, double relief, int count);
  /// Adds `count` landmarks on a rough sphere with a radius of about 1.
  void add_sphere(Vec3d center, int count);

  /// Returns views at irregular distances and heights, which look at `center` from `arc_rad` of a circle around it.
  std::vector<SyntheticView> make_orbit_views(const Camera& camera, Vec3d center, int view_count, double arc_rad);

  /// Detects most visible landmarks with 0.3 pixels of noise, matches them with a few outliers, and verifies the pairs.
  SyntheticCapture make_capture(const Context& context, const std::vector<SyntheticView>& views);

  /// Returns vertical views on a grid above rough ground, with the true matches of adjacent views. It takes linear
  /// time.
  SyntheticCapture make_block_capture(const Camera& camera, int column_count, int row_count);

  std::vector<Landmark> landmarks;

 private:
  std::mt19937 random_{11};
};

/// Returns a SIMPLE_RADIAL camera of 800 x 600 pixels.
Camera make_capture_camera(double focal_length = 700, double distortion = 0);

/// Returns the largest error of any pair of the model's images, in degrees: that of their relative rotation, or that of
/// their baseline divided by its length plus the median baseline.
double compute_max_pose_error(const SyntheticCapture& capture, const Model& model);

}  // namespace rayknit
