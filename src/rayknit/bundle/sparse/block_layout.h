#pragma once

#include <span>
#include <vector>

#include "rayknit/bundle/sparse/options.h"
#include "rayknit/bundle/sparse/solver_setup.h"
#include "rayknit/bundle/sparse/unknowns.h"
#include "rayknit/scene/bundle.h"

namespace rayknit::sparse {

/// The parameter blocks and the images that depend on each; see unknowns.h. The blocks are the frames, then the rig
/// sensors, then the intrinsics that are not part of a frame's block.
struct BlockLayout {
  BlockLayout(const Bundle& bundle, const AdjustOptions& options, const SolverSetup& setup);

  /// The number of local unknowns per image.
  int size = radial_size;
  std::vector<ImageSetup> images;
  std::vector<BlockSetup> blocks;
  /// ImageArrays describes this array.
  std::vector<IntrinsicsPrior> intrinsics_priors;
  /// For each camera, the block that contains its intrinsics, or no_block if no image uses it.
  std::vector<int> camera_blocks;
  /// BlockArrays describes these arrays.
  std::vector<std::int32_t> first_members;
  std::vector<std::int32_t> members;
};

}  // namespace rayknit::sparse
