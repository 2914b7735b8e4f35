#pragma once

#include "rayknit/bundle/sparse/coarse_space.h"
#include "rayknit/bundle/sparse/motion.h"
#include "rayknit/bundle/sparse/structure.h"

namespace rayknit::sparse {

/// Solves the reduced camera system by preconditioned conjugate gradients, without forming the Schur complement.
/// It also owns the vectors of the reduced system for both solvers.
class ImplicitSchur {
 public:
  ImplicitSchur(const Context& context, const BlockLayout& layout, const Motion& motion, Structure& structure);

  /// Initializes the system with a zero step. Call it after Structure::linearize().
  void prepare_system(DampingFactors damping);
  /// Adds the coarse level to the preconditioner until the next prepare_system(), which must have had this `damping`.
  void add_coarse_level(CoarseSpace& coarse_space, DampingFactors damping);
  /// Iterates until the `tolerance` test passes (see ComputeCgStepSize), the total step count reaches `max_step_count`,
  /// or `should_continue` returns false.
  CgState iterate_cg(double tolerance, int max_step_count, const std::function<bool()>& should_continue);

  [[nodiscard]] const double* get_step() const { return cg_.x; }

  // ExplicitSchur uses these.
  [[nodiscard]] Array<double> download_damping() const;
  void replace_step(std::span<const double> step) { vectors_.upload(step); }

 private:
  const Context& context_;
  const Motion& motion_;
  Structure& structure_;
  int size_;
  int block_count_;
  Buffer<double> vectors_;
  Buffer<CgState> cg_state_;
  CgVectors cg_{};
  CoarseSpace* coarse_space_ = nullptr;
  int step_count_ = 0;
};

}  // namespace rayknit::sparse
