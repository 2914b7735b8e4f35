#pragma once

#include <span>
#include <vector>

#include "rayknit/retrieval/pair_selector.h"

namespace rayknit::retrieval {

/// Pairs each image that has a finite position with the `neighbor_count` nearest other ones. A pair may occur twice.
std::vector<ImagePair> find_position_pairs(const Threads& threads, std::span<const ImagePrior> priors,
                                           int neighbor_count);

/// Pairs each image that has a finite capture order with the `neighbor_count` following ones.
std::vector<ImagePair> find_sequence_pairs(std::span<const ImagePrior> priors, int neighbor_count);

}  // namespace rayknit::retrieval
