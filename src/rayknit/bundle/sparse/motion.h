#pragma once

#include "rayknit/bundle/sparse/block_layout.h"
#include "rayknit/bundle/sparse/kernel_args.h"
#include "rayknit/bundle/sparse/normalization.h"
#include "rayknit/bundle/sparse/state_buffers.h"
#include "rayknit/compute/buffer.h"

namespace rayknit::sparse {

/// The camera parameters of a problem on the device: the base state and a candidate state.
class Motion {
 public:
  /// Initializes the candidate to `start`.
  Motion(const Context& context, const StateBuffers& buffers, const Bundle& bundle, const BundleState& start,
         const std::vector<bool>& is_prior_ignored, const BlockLayout& layout, const Normalization& normalization);

  [[nodiscard]] ImageArrays get_images() const { return get_images_in_buffer(buffers_.base); }
  [[nodiscard]] ImageArrays get_candidate_images() const { return get_images_in_buffer(buffers_.candidate); }
  [[nodiscard]] BlockArrays get_blocks(const double* image_sums) const {
    return {.images = get_images(),
            .setups = block_setups_.data(),
            .first_members = first_members_.data(),
            .members = members_.data(),
            .image_sums = image_sums};
  }

  /// Sets the candidate to the base state plus `step`, which has the rows of all blocks. A null `step` is zero.
  void set_candidate(const double* step);
  [[nodiscard]] double compute_candidate_prior_cost() const;

  [[nodiscard]] Array<ImageState> download_images() const {
    return image_states_.at(buffers_.base).download_first(layout_.images.size());
  }
  /// Returns a term for each image, or an empty vector if no image has a prior.
  [[nodiscard]] const std::vector<PriorTerm>& get_priors() const { return priors_; }
  /// Writes the free parameters to `state`, and leaves the fixed ones unchanged.
  void download_into(BundleState& state) const;

 private:
  [[nodiscard]] ImageArrays get_images_in_buffer(std::size_t buffer) const {
    return {.setups = image_setups_.data(),
            .states = image_states_.at(buffer).data(),
            .centers = centers_.at(buffer).data(),
            .priors = priors_on_device_.data(),
            .intrinsics_priors = intrinsics_priors_.data()};
  }
  void compute_image_states();

  const Context& context_;
  const StateBuffers& buffers_;
  const BlockLayout& layout_;
  Normalization normalization_;
  std::vector<PriorTerm> priors_;
  Buffer<PriorTerm> priors_on_device_;
  Buffer<IntrinsicsPrior> intrinsics_priors_;
  Buffer<double> prior_costs_;
  Buffer<ImageSetup> image_setups_;
  Buffer<BlockSetup> block_setups_;
  Buffer<std::int32_t> first_members_;
  Buffer<std::int32_t> members_;
  std::array<Buffer<BlockState>, 2> block_states_;
  std::array<Buffer<ImageState>, 2> image_states_;
  std::array<Buffer<Float4>, 2> centers_;
};

}  // namespace rayknit::sparse
