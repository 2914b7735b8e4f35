#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "rayknit/compute/buffer.h"
#include "rayknit/compute/context.h"
#include "rayknit/scene/features.h"
#include "rayknit/scene/image.h"

namespace rayknit::features {

struct ExtractionOptions {
  /// The maximum number of keypoints in a photo.
  int max_features = 4096;
  /// A photo whose longer side exceeds this number of pixels is reduced by an integer factor for detection.
  int max_image_size = 2400;
  /// Whether a photo of at most a megapixel is upsampled for detection, which takes four times as long.
  bool allows_upsampling = true;
};

/// A non-owning view of a photo's contiguous pixels. Those with an alpha of 0 are masked.
struct PhotoView {
  const Rgba* pixels = nullptr;
  int width = 0, height = 0;
  /// Whether `pixels` points to the memory of the context's device instead of the host's.
  bool is_on_device = false;
};

inline PhotoView to_photo_view(const Photo& photo) { return {photo.values.data(), photo.width, photo.height}; }

/// Throws InputError if an option is invalid.
void validate_options(const ExtractionOptions& options);

/// Computes difference-of-Gaussian keypoints (Lowe 2004) and RootSIFT descriptors (Arandjelović and Zisserman 2012). It
/// retains its working memory between calls: at most a quarter of the context's budget, or that of one photo.
class Extractor {
 public:
  /// Throws InputError if an option is invalid.
  explicit Extractor(const Context& context, const ExtractionOptions& options = {});

  /// Returns the features of each photo. The photos may differ in size, and a photo's result does not depend on the
  /// others. A photo without texture has no keypoints. get_extraction_batch_size() photos keep the device busy.
  std::vector<ImageFeatures> extract_features(std::span<const PhotoView> photos);

 private:
  /// Processes as many of the first photos as fit in memory, and returns their count.
  std::size_t extract_batch(std::span<const PhotoView> photos, std::span<ImageFeatures> images);

  const Context& context_;
  ExtractionOptions options_;
  Buffer<std::byte> memory_;
};

/// Extracts features with a temporary Extractor.
std::vector<ImageFeatures> extract_features(const Context& context, std::span<const PhotoView> photos,
                                            const ExtractionOptions& options = {});

/// Returns the number of photos that a call of extract_features() processes concurrently, memory permitting.
int get_extraction_batch_size(const Context& context);

}  // namespace rayknit::features
