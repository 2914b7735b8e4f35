#include "rayknit/sfm/mapper/edge_agreement.h"

namespace rayknit::mapping {

EpipolarTest::EpipolarTest(const ImageGeometry& first, const ImageGeometry& second, double max_error_px)
    : first_(first),
      second_(second),
      baseline_(second.center - first.center),
      first_variance_(square(max_error_px * first.pixel_angle)),
      second_variance_(square(max_error_px * second.pixel_angle)) {
  if (norm(baseline_) > 0) baseline_ = normalized(baseline_);
}

bool EpipolarTest::is_consistent(Vec3d a, Vec3d b) const {
  const Vec3d normal = cross(a, b);
  if (dot(normal, normal) < first_variance_ + second_variance_) return dot(a, b) > 0;
  // With the baseline t, the depths are the factors in (depth of a) a x b = t x b and (depth of b) a x b = t x a.
  const Vec3d first_normal = cross(baseline_, a);
  const Vec3d second_normal = cross(baseline_, b);
  return dot(normal, first_normal) > 0 && dot(normal, second_normal) > 0 &&
         square(dot(normal, baseline_)) <
             first_variance_ * dot(second_normal, second_normal) + second_variance_ * dot(first_normal, first_normal);
}

double measure_edge_agreement(const Edge& edge, std::span<const ImageGeometry> geometries, double max_error_px) {
  constexpr std::size_t max_sample_count = 32;
  if (!geometries[edge.first].is_registered || !geometries[edge.second].is_registered) return 0;
  const EpipolarTest test(geometries[edge.first], geometries[edge.second], max_error_px);
  const std::size_t stride = edge.get_sample_stride(max_sample_count);
  double sample_count = 0;
  double consistent_count = 0;
  for (std::size_t i = 0; i < edge.matches.size(); i += stride, ++sample_count)
    consistent_count += test.is_consistent(edge.matches[i]) ? 1 : 0;
  return consistent_count / sample_count;
}

std::vector<double> measure_edge_agreements(const Problem& problem, const Reconstruction& reconstruction,
                                            double max_error_px) {
  const std::vector<ImageGeometry> geometries = make_image_geometries(problem, reconstruction);
  std::vector<double> agreements(problem.edges.size());
  problem.context.threads().for_each(agreements.size(), [&](std::size_t i) {
    agreements[i] = measure_edge_agreement(problem.edges[i], geometries, max_error_px);
  });
  return agreements;
}

}  // namespace rayknit::mapping
