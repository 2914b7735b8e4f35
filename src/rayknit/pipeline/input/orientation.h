#pragma once

// Decides whether a model was computed from the stored pixels of its images or from their upright versions, when the
// EXIF orientation tags preserve the image size.

#include <span>

#include "rayknit/pipeline/input/posed_images.h"

namespace rayknit::pipeline {

enum class OrientationEvidence { inconclusive, stored, upright };

/// Compares a few of the images `tagged_indices` with overlapping images at the projections of their shared sparse
/// points, with and without applying `images.orientations`. The result is inconclusive without sparse points.
OrientationEvidence compare_orientations(const Threads& threads, const PosedImages& images,
                                         std::span<const std::size_t> tagged_indices);

}  // namespace rayknit::pipeline
