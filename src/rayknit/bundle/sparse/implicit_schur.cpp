#include "rayknit/bundle/sparse/implicit_schur.h"

#include <utility>

#include "rayknit/bundle/sparse/launch_sized.h"

namespace rayknit::sparse {

ImplicitSchur::ImplicitSchur(const Context& context, const BlockLayout& layout, const Motion& motion,
                             Structure& structure)
    : context_(context),
      motion_(motion),
      structure_(structure),
      size_(layout.size),
      block_count_(static_cast<int>(layout.blocks.size())),
      vectors_(context, layout.blocks.size() * (7 * size_ + 2 + get_packed_index(size_, 0))),
      cg_state_(context, 1) {
  double* next = vectors_.data();
  CgVectors& k = cg_;
  for (double** vector : {&k.x, &k.r, &k.z, &k.w, &k.p, &k.s, &k.damping}) {
    *vector = std::exchange(next, next + block_count_ * size_);
  }
  k.dots = next;
  k.inverses = next + 2 * block_count_;
  k.cg_state = cg_state_.data();
}

void ImplicitSchur::prepare_system(DampingFactors damping) {
  launch_sized(context_, size_, block_count_,
               BuildPreconditioner{motion_.get_blocks(structure_.get_image_sums()), cg_, damping});
  coarse_space_ = nullptr;
  step_count_ = 0;
}

void ImplicitSchur::add_coarse_level(CoarseSpace& coarse_space, DampingFactors damping) {
  coarse_space.factorize(download_damping(), damping);
  coarse_space_ = &coarse_space;
}

CgState ImplicitSchur::iterate_cg(double tolerance, int max_step_count, const std::function<bool()>& should_continue) {
  CgState cg_state{};
  do {
    // Polling a GPU for convergence costs about as much as one skipped step. A sum over ranks or a coarse solve
    // synchronizes the device at every step anyway.
    const int steps_per_poll =
        context_.on_gpu() && structure_.get_shard().is_complete() && coarse_space_ == nullptr ? 4 : 1;
    for (const int last = min(step_count_ + steps_per_poll, max_step_count); step_count_ < last;) {
      if (coarse_space_ != nullptr) coarse_space_->add_correction(cg_.r, cg_.z);
      structure_.multiply_schur(motion_.get_images(), cg_.z, cg_.cg_state);
      launch_sized(context_, size_, block_count_, GatherProduct{motion_.get_blocks(structure_.get_image_sums()), cg_});
      launch_warps(context_, 1, ComputeCgStepSize{cg_, block_count_, tolerance});
      launch_sized(context_, size_, block_count_, ApplyCgStep{cg_, ++step_count_});
    }
    cg_state_.download({&cg_state, 1});
  } while (!cg_state.is_finished && step_count_ < max_step_count && should_continue());
  return cg_state;
}

Array<double> ImplicitSchur::download_damping() const {
  Array<double> damping(std::size_t{1} * block_count_ * size_);
  vectors_.download(damping, cg_.damping - vectors_.data());
  return damping;
}

}  // namespace rayknit::sparse
