#pragma once

// Decodes photos and extracts their features.

#include <functional>
#include <span>

#include "rayknit/features/extract.h"
#include "rayknit/pipeline/input/posed_images.h"

namespace rayknit::pipeline {

using FeatureConsumer = std::function<void(std::size_t image_index, ImageFeatures features)>;

/// Calls `consume` for each of `image_indices`, in that order and on the calling thread. On a GPU, other threads read
/// ahead of the extraction. Reports progress as the stage "features". Throws one InputError that lists all images that
/// cannot be decoded; no features are extracted after the first.
void extract_photo_features(const Context& context, const PosedImages& images,
                            std::span<const std::size_t> image_indices, const features::ExtractionOptions& options,
                            const FeatureConsumer& consume);

/// Returns the features of all images.
std::vector<ImageFeatures> extract_photo_features(const Context& context, const PosedImages& images,
                                                  const features::ExtractionOptions& options = {});

}  // namespace rayknit::pipeline
