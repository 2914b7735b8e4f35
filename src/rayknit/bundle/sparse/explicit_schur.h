#pragma once

#include <optional>

#include "rayknit/bundle/cholesky/cholesky.h"
#include "rayknit/bundle/sparse/implicit_schur.h"

namespace rayknit::sparse {

/// Solves the reduced camera system directly. The device forms the Schur complement block of each image pair, the host
/// assembles these into the matrix of the parameter blocks, and the device factorizes it. Ranks sum their matrices, and
/// each rank factorizes the sum.
class ExplicitSchur {
 public:
  /// If the factorization would exceed `max_multiplication_count`, get_multiplication_count() is infinite and solve()
  /// must not be called.
  ExplicitSchur(const Context& context, const BlockLayout& layout, const Motion& motion, Structure& structure,
                double max_multiplication_count);

  /// Returns the number of multiplications in one factorization.
  [[nodiscard]] double get_multiplication_count() const { return matrix_->get_multiplication_count(); }

  /// Replaces the step of the prepared `system`, given the ImageSums of its linearization. Returns the decrease of the
  /// quadratic model, or nullopt if rounding has made the matrix indefinite.
  std::optional<double> solve(ImplicitSchur& system, std::span<const double> image_sums);

 private:
  /// A nonzero entry of the linear map from the matrix's unknowns to an image's local unknowns.
  struct Term {
    int row;
    int unknown;
    double factor;
  };

  void assign_unknown_indices(const std::vector<int>& image_order);
  [[nodiscard]] std::vector<Term> compute_terms(int image, const ImageState& state) const;
  void add_image_terms(int image, const ImageState& state, const std::vector<Term>& terms, const double* sums,
                       std::vector<double>& gradient);

  const Context& context_;
  const BlockLayout& layout_;
  const Motion& motion_;
  Structure& structure_;
  /// For each row of each block, its index in the matrix, or -1 if it is fixed.
  std::vector<int> unknowns_;
  int unknown_count_ = 0;
  std::optional<cholesky::HostSystem> matrix_;

  std::vector<PairRun> runs_;
  Buffer<PairRun> runs_on_device_;
  Buffer<std::int32_t> points_;
  std::array<Buffer<std::int32_t>, 2> slots_;
  Buffer<double> sums_;
};

}  // namespace rayknit::sparse
