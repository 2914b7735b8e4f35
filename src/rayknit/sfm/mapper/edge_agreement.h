#pragma once

// How well the poses of a reconstruction explain the matches of edges.

#include <vector>

#include "rayknit/sfm/mapper/reconstruction.h"

namespace rayknit::mapping {

/// Tests matches against the epipolar geometry of two registered images, to which it refers.
class EpipolarTest {
 public:
  EpipolarTest(const ImageGeometry& first, const ImageGeometry& second, double max_error_px);

  /// Returns whether the rays intersect in front of both cameras, or are parallel, within the threshold.
  [[nodiscard]] bool is_consistent(FeatureMatch match) const {
    return is_consistent(first_.compute_ray(match.first), second_.compute_ray(match.second));
  }
  [[nodiscard]] bool is_consistent(Vec3d a, Vec3d b) const;

 private:
  const ImageGeometry& first_;
  const ImageGeometry& second_;
  /// The unit vector from the first center to the second, or zero if they coincide.
  Vec3d baseline_;
  double first_variance_, second_variance_;
};

/// Returns the fraction of a sample of the edge's matches that are consistent, or zero if an image is unregistered.
double measure_edge_agreement(const Edge& edge, std::span<const ImageGeometry> geometries, double max_error_px);

/// Returns measure_edge_agreement() for each edge.
std::vector<double> measure_edge_agreements(const Problem& problem, const Reconstruction& reconstruction,
                                            double max_error_px);

}  // namespace rayknit::mapping
