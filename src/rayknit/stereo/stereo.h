#pragma once

#include <functional>
#include <span>
#include <vector>

#include "rayknit/stereo/depth_maps.h"
#include "rayknit/stereo/options.h"

namespace rayknit {

/// The number of pixels that remain after each successive test of the filter.
struct FilterCounts {
  /// All pixels of all views.
  std::size_t pixels = 0;
  /// The pixel's point projects into a source image.
  std::size_t seen = 0;
  /// A source has the same depth there.
  std::size_t same_depth = 0;
  /// A source has the same depth and the same normal there.
  std::size_t same_normal = 0;
  /// Two sources agree, or one agrees and no other contradicts it.
  std::size_t confirmed = 0;
  /// The photos correlate distinctly better at this depth than at nearby depths. These pixels are kept.
  std::size_t supported = 0;
};

struct StereoResult {
  DepthMaps maps;
  FilterCounts counts;
  /// The number of pyramid levels.
  int levels = 0;
  /// The number of batches into which this rank's views were divided to fit the device.
  int batches = 0;
  /// The number of pixels that the filter kept in each view.
  std::vector<std::size_t> kept_pixel_counts = {};
};

/// Estimates a plane for every pixel by coarse-to-fine PatchMatch, and filters the planes by their consistency between
/// views. The result depends on neither the thread count nor the batches. If the filter rejects every pixel, it throws
/// an InputError that names the responsible test.
///
/// `on_enqueued` is called once, when all matching has been enqueued on a GPU and the host would otherwise be idle.
/// `seeds` is empty or has one depth image for each view, with the view's field of view at any size. These depths
/// initialize the search, and are kept where the photos do not determine a depth. A depth of zero is missing, and any
/// of the images may be empty.
StereoResult stereo(const Context& context, std::vector<StereoView> views, std::span<const Photo> photos,
                    const StereoOptions& options = {}, const std::function<void()>& on_enqueued = {},
                    std::span<const Image<float>> seeds = {});

}  // namespace rayknit
