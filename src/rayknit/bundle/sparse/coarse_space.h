#pragma once

// The coarse level of the preconditioner (Nicolaides 1987). Block Jacobi alone spreads a correction by one image in
// each step of conjugate gradients, so the steps that bend or scale a long sequence or a large block grow with its
// size.
//
// The columns of Z move each aggregate of frames by a similarity, and the preconditioner gains the term Z E^-1 Z^T. E
// approximates Z^T S Z: it is computed on the host, from a sample of the points and with angles as residuals.

#include "rayknit/bundle/cholesky/envelope.h"
#include "rayknit/bundle/sparse/aggregation.h"
#include "rayknit/bundle/sparse/coarse_kernel_args.h"
#include "rayknit/bundle/sparse/motion.h"

namespace rayknit::sparse {

class CoarseSpace {
 public:
  /// Refers to `layout` and `motion`.
  CoarseSpace(const Context& context, const BundleState& start, const Bundle& bundle, const BlockLayout& layout,
              const Motion& motion, Aggregation aggregation);

  /// Returns whether E is sparse. Otherwise the images are so well connected that they need no coarse level.
  [[nodiscard]] bool is_useful() const;

  /// Factorizes E at the base state. `damping` is CgVectors::damping for `factors`.
  void factorize(std::span<const double> damping, DampingFactors factors);
  /// Adds Z E^-1 Z^T r to z. Both are in device memory.
  void add_correction(const double* r, double* z);

 private:
  /// A link's terms: its position, and the sum V of G^T G for each of its aggregates and over all images.
  struct LinkTerms {
    Vec3d position;
    Mat3d inverse_total;
    std::vector<Mat3d> sums;
  };

  void update_members(int aggregate, std::span<const ImageState> images);
  void update_link(int link, std::span<const ImageState> images);
  void add_link_terms(int aggregate);
  void add_frame_terms(int aggregate, std::span<const ImageState> images, std::span<const double> damping,
                       DampingFactors factors);

  const Context& context_;
  const BlockLayout& layout_;
  const Motion& motion_;
  Aggregation aggregation_;
  cholesky::EnvelopeSystem system_;
  /// For each image, in pixels.
  std::vector<double> focal_lengths_;
  std::vector<std::vector<int>> aggregate_links_;
  std::vector<LinkTerms> link_terms_;
  std::vector<Vec3d> centers_;
  std::vector<AggregateMember> members_;
  Buffer<int> first_members_on_device_;
  Buffer<AggregateMember> members_on_device_;
  Buffer<double> values_on_device_;
};

}  // namespace rayknit::sparse
