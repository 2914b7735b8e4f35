#pragma once

// What a mapping result tells its user besides the models.

#include <span>
#include <vector>

#include "rayknit/sfm/mapper/problem.h"

namespace rayknit::mapping {

inline constexpr int no_model = -1;

struct ImageLocation {
  int model_index = no_model;
  /// The index in Model::images.
  int image_index = 0;
};

/// Returns the location of each of ViewGraph::images in `models`.
std::vector<ImageLocation> locate_images(const ViewGraph& graph, std::span<const Model> models);

/// Fills the unregistered images, the pairs and the warnings of `result` from its models. `originals` has for each
/// image the first of its exact copies. Throws EmptyResult, naming the cause, if there is no model.
void describe_result(const Problem& problem, std::span<const ImageFeatures> features, const ViewGraph& graph,
                     std::span<const int> originals, MapResult& result);

}  // namespace rayknit::mapping
