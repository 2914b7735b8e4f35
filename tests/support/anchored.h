#pragma once

#include "rayknit/bundle/anchored/adjust.h"
#include "support/arrays.h"

namespace rayknit {

enum class ProblemType { dense, patches };

/// A synthetic problem: frames along a line, each with a grid of points that other frames observe. It can be adjusted
/// as a dense or as a patch problem.
struct AnchoredScene {
  struct Shape {
    int frame_count = 6;
    int height = 5;
    int width = 7;
    /// Each frame has edges to the frames whose index differs by at most this.
    int edge_radius = 2;
    /// Whether frame 0 also has edges to all other frames.
    bool has_hub = false;
    bool intrinsics_per_frame = false;
    /// If set, each frame has an edge to itself, which a camera at this relative pose observes.
    std::optional<FramePose> second_from_first = {};
    /// Whether every fifth edge is repeated three times.
    bool has_repeated_edges = false;
    double noise_px = 0.2;
    /// If set, the scene has a distortion array with k1 = x and k2 = y.
    std::optional<Vec2f> distortion = {};
  };

  explicit AnchoredScene(const Shape& scene_shape);

  /// Perturbs the disparities and all poses except the first two.
  void perturb();

  /// Runs the solver. For a patch problem, `seed` determines the order of the edges.
  AnchoredSummary adjust(const Context& context, ProblemType type, const AnchoredOptions& options, unsigned seed = 0);

  /// Applies one step in double precision, with finite differences and dense matrices. Returns the cost before the
  /// step.
  double apply_reference_step(const AnchoredOptions& options);

  /// Returns the maximum difference over all values that adjustment may modify.
  [[nodiscard]] double compute_distance(const AnchoredScene& other) const;

  Shape shape;
  bool has_prior = false;
  bool has_scale_shift = false;
  std::vector<std::int64_t> hosts;
  std::vector<std::int64_t> targets;
  TestArray<float, 2> poses;
  TestArray<float, 2> intrinsics;
  TestArray<float, 1> distortion{{2}};
  TestArray<float, 2> scale_shift;
  TestArray<float, 3> disparities;
  TestArray<float, 3> prior;
  TestArray<float, 4> positions{{0, 0, 0, 0}};
  TestArray<float, 4> weights{{0, 0, 0, 0}};
};

}  // namespace rayknit
