#include "rayknit/bundle/sparse/motion.h"

#include <algorithm>

#include "rayknit/compute/launch.h"

namespace rayknit::sparse {

Motion::Motion(const Context& context, const StateBuffers& buffers, const Bundle& bundle, const BundleState& start,
               const std::vector<bool>& is_prior_ignored, const BlockLayout& layout, const Normalization& normalization)
    : context_(context),
      buffers_(buffers),
      layout_(layout),
      normalization_(normalization),
      image_setups_(context, layout.images),
      block_setups_(context, layout.blocks),
      first_members_(context, layout.first_members),
      members_(context, layout.members) {
  for (std::size_t i = 0; i < bundle.images.size(); ++i) {
    const std::optional<PositionPrior>& prior = bundle.images[i].prior;
    if (!prior || is_prior_ignored[i]) continue;
    priors_.resize(bundle.images.size());
    priors_[i] = {normalization(prior->position), square(normalization.unit) * inverse(prior->covariance)};
  }
  if (!priors_.empty()) priors_on_device_ = {context, priors_};
  if (!layout.intrinsics_priors.empty()) intrinsics_priors_ = {context, layout.intrinsics_priors};
  if (!priors_.empty() || !layout.intrinsics_priors.empty()) prior_costs_ = {context, layout.images.size()};

  std::vector<BlockState> states(layout.blocks.size());
  auto next = states.begin();
  for (const BundlePose& frame : start.frames) *next++ = {frame.pose.rotation, normalization(frame.pose.centre()), {}};
  for (const BundlePose& sensor : start.mounts)
    *next++ = {sensor.pose.rotation, 1 / normalization.unit * sensor.pose.centre(), {}};
  for (std::size_t camera = 0; camera < start.cameras.size(); ++camera) {
    const int block = layout.camera_blocks[camera];
    if (block != no_block) std::ranges::copy(start.cameras[camera].parameters, states[block].parameters);
  }
  block_states_ = {Buffer<BlockState>(context, states.size()), Buffer(context, states)};
  for (Buffer<ImageState>& buffer : image_states_) buffer = {context, layout.images.size()};
  for (Buffer<Float4>& buffer : centers_) buffer = {context, layout.images.size()};
  compute_image_states();
}

void Motion::set_candidate(const double* step) {
  launch_warps(context_, static_cast<int>(layout_.blocks.size()),
               UpdateBlocks{.setups = block_setups_.data(),
                            .step = step,
                            .size = layout_.size,
                            .source = block_states_.at(buffers_.base).data(),
                            .destination = block_states_.at(buffers_.candidate).data()});
  compute_image_states();
}

void Motion::compute_image_states() {
  launch_warps(context_, static_cast<int>(layout_.images.size()),
               ComputeImageStates{.images = get_images(),
                                  .blocks = block_states_.at(buffers_.candidate).data(),
                                  .states = image_states_.at(buffers_.candidate).data(),
                                  .centers = centers_.at(buffers_.candidate).data(),
                                  .prior_costs = prior_costs_.data()});
}

double Motion::compute_candidate_prior_cost() const {
  double sum = 0;
  if (prior_costs_.size() > 0) context_.backend().sum_rows(prior_costs_.data(), prior_costs_.size(), {&sum, 1});
  return sum / 2;
}

void Motion::download_into(BundleState& state) const {
  const Array<BlockState> blocks = block_states_.at(buffers_.base).download_first(layout_.blocks.size());
  std::size_t block = 0;
  const auto store_poses = [&](std::vector<BundlePose>& poses, Vec3d origin) {
    for (BundlePose& pose : poses) {
      if ((layout_.blocks[block].free_rows & ((1U << pose_row_count) - 1)) != 0) {
        pose.pose = Pose::from_centre(blocks[block].rotation, origin + normalization_.unit * blocks[block].center);
      }
      ++block;
    }
  };
  store_poses(state.frames, normalization_.origin);
  store_poses(state.mounts, {0, 0, 0});
  for (std::size_t camera = 0; camera < state.cameras.size(); ++camera) {
    std::vector<double>& parameters = state.cameras[camera].parameters;
    const int intrinsics_block = layout_.camera_blocks[camera];
    if (intrinsics_block != no_block)
      std::copy_n(blocks[intrinsics_block].parameters, parameters.size(), parameters.begin());
  }
}

}  // namespace rayknit::sparse
