#pragma once

#include <vector>

#include "rayknit/core/threads.h"
#include "rayknit/scene/image.h"
#include "rayknit/scene/model.h"
#include "rayknit/synthetic/options.h"
#include "rayknit/synthetic/score.h"

namespace rayknit {

/// Rendered photos of a scene, each with its own exposure and sensor noise, and their ground truth.
struct SyntheticScene {
  /// The true cameras, with sparse points like those of structure from motion.
  Model model;
  std::vector<Photo> photos;
  std::vector<DepthMap> truth;
};

SyntheticScene render_scene(const Threads& threads, const SyntheticOptions& options = {});

namespace synthetic {

/// Returns the `truth` of render_scene(), without rendering the photos.
std::vector<DepthMap> render_ground_truth(const Threads& threads, const SyntheticOptions& options);

}  // namespace synthetic

}  // namespace rayknit
