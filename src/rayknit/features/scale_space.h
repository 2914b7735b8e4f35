#pragma once

// The Gaussian pyramids of a batch of photos, and their blobs.

#include <cstddef>
#include <span>
#include <vector>

#include "rayknit/compute/context.h"
#include "rayknit/features/extraction_kernel_args.h"

namespace rayknit::features {

/// Returns the layout of the pyramid of a photo of the given size. Its pointers are null.
PhotoPyramid plan_pyramid(int photo_width, int photo_height, int max_image_size, bool allows_upsampling = true);

/// Returns the device memory that assign_pyramid_memory() needs, a multiple of 256 bytes.
std::size_t get_pyramid_bytes(const PhotoPyramid& pyramid);
void assign_pyramid_memory(PhotoPyramid& pyramid, std::byte* memory);

/// Returns the standard deviation of the blob's Gaussian, in pixels of the first octave.
float get_blob_scale(const PhotoPyramid& pyramid, const Blob& blob);

/// Computes the levels of `pyramids`, and returns the blobs of each in unspecified order.
std::vector<std::vector<Blob>> detect_blobs(const Context& context, std::span<PhotoPyramid> pyramids);

}  // namespace rayknit::features
