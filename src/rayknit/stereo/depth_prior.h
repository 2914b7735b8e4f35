#pragma once

// The preparation of depth priors: depth images from a sensor or from a neural network.

#include <span>
#include <vector>

#include "rayknit/core/threads.h"
#include "rayknit/geometry/camera.h"
#include "rayknit/scene/image.h"
#include "rayknit/scene/model.h"

namespace rayknit::mvs {

/// The value of a depth prior at a sparse point, and the point's depth.
struct PriorSample {
  double value, depth;
};

/// Returns a sample for each of `points` at which `prior` has a value. A value that is zero or not finite is missing.
/// `prior` has the field of view of `camera`, at any size.
std::vector<PriorSample> sample_depth_prior(const Image<float>& prior, const Pinhole& camera,
                                            const Pose& camera_from_world, std::span<const Vec3d> points);

/// Converts each of `priors` to depths along z in the model's unit, with zero where it is missing. `samples` has an
/// entry for each.
///
/// If one scale fits the priors nearly as well as a mapping for each, as with a depth sensor, all get that scale. It
/// is exactly a power of ten if the samples allow that. Otherwise a prior may contain scaled depths, or an affine
/// function of either depth or inverse depth, and gets the mapping that best fits its samples. A prior becomes empty if
/// half of its samples do not fit within 10%, or if it needs its own mapping and has too few samples.
void align_depth_priors(const Threads& threads, std::span<const std::vector<PriorSample>> samples,
                        std::span<Image<float>> priors);

/// Resizes `depth` with the nearest neighbor. If `depth` is empty, the result is all zeros.
Image<float> resize_depth(const Image<float>& depth, int width, int height);

/// Returns `depth` with normals from each pixel's neighbors on the same surface. A pixel without such neighbors gets
/// zero depth.
DepthMap compute_depth_normals(Image<float> depth, const Pinhole& camera);

}  // namespace rayknit::mvs
