#include "rayknit/features/describe.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>

#include "rayknit/compute/launch.h"
#include "rayknit/features/scale_space.h"

namespace rayknit::features {
namespace {

constexpr float full_turn = 2 * std::numbers::pi_v<float>;
/// The spacings of the samples, as multiples of the keypoint's scale. A descriptor's cell is 3 samples wide. That is a
/// quarter wider than Lowe's, which gives as many correct matches and fewer false ones.
constexpr float orientation_spacing = 0.75f;
constexpr float descriptor_spacing = 1.25f;

float evaluate_gaussian(float x, float deviation) { return std::exp(-0.5f * x * x / (deviation * deviation)); }

EstimateOrientations make_orientation_kernel(const PatchList& list, float* orientations) {
  // The window's standard deviation is 1.5 times the scale (Lowe 2004), and the density is smoothed by 20 degrees.
  constexpr float window_deviation = 1.5f / orientation_spacing, smoothing_deviation = 0.35f;
  EstimateOrientations kernel{list, {}, {}, {}, orientations};
  for (int i = 0; i < std::ssize(kernel.window); ++i)
    kernel.window[i] = evaluate_gaussian(i - 0.5f * (EstimateOrientations::sample_count - 2), window_deviation);
  for (int k = 0; k < std::ssize(kernel.smoothing); ++k)
    kernel.smoothing[k] = evaluate_gaussian(k + 1, 1 / smoothing_deviation);
  for (int i = 0; i < std::ssize(kernel.cosines); ++i)
    kernel.cosines[i] = std::cos(i * full_turn / EstimateOrientations::bin_count);
  return kernel;
}

ComputeDescriptors make_descriptor_kernel(const PatchList& list, Descriptor* descriptors, Rgba* colors) {
  constexpr int stride = ComputeDescriptors::cell_stride;
  ComputeDescriptors kernel{list, {}, descriptor_norm, reinterpret_cast<std::int32_t*>(descriptors), colors};
  // Linear interpolation between cells, in a Gaussian window whose deviation is half the descriptor's width.
  for (int cell = 0; cell < ComputeDescriptors::cell_count; ++cell) {
    for (int i = 0; i < 2 * stride; ++i) {
      const float offset = stride * cell + i - 0.5f * (ComputeDescriptors::sample_count - 2);
      kernel.cell_weights[cell][i] = (1 - std::abs(i + 0.5f - stride) / stride) *
                                     evaluate_gaussian(offset, 0.5f * stride * ComputeDescriptors::cell_count);
    }
  }
  return kernel;
}

/// Returns the upright patch of a blob, with a step of its scale times `spacing`.
Patch make_patch(const PhotoPyramid& pyramid, const Blob& blob, float spacing) {
  // Interpolation and differences add blur, so the level below the nearest is sampled. It is in the blob's octave or
  // the previous one.
  const int level = std::max(static_cast<int>(std::lround(blob.level)) - 1, 0);
  const int octave_index = std::max(level - 1, 0) / levels_per_octave;
  const Octave& octave = pyramid.octaves[octave_index];
  const float factor = 1 / static_cast<float>(1 << octave_index);
  return {.origin = octave.origin + (level - levels_per_octave * octave_index) * octave.level_stride,
          .pitch = octave.pitch,
          .max_x = static_cast<float>(octave.width - 1),
          .max_y = static_cast<float>(octave.height - 1),
          .center_x = factor * blob.x,
          .center_y = factor * blob.y,
          .step_x = factor * spacing * get_blob_scale(pyramid, blob),
          .step_y = 0,
          .keypoint_index = 0,
          .pixel_index = 0};
}

/// Returns the indices of `keys` in ascending order of the key, and then of the index. A radix sort has no branches to
/// mispredict.
std::vector<int> sort_indices(std::span<const std::uint32_t> keys) {
  std::vector<int> indices(keys.size()), sorted(keys.size());
  std::ranges::iota(indices, 0);
  for (int shift = 0; shift < 32; shift += 8) {
    std::array<int, 256> starts{};
    for (const std::uint32_t key : keys) ++starts[key >> shift & 255];
    std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), 0);
    for (const int index : indices) sorted[starts[keys[index] >> shift & 255]++] = index;
    indices.swap(sorted);
  }
  return indices;
}

/// The patches of one photo, and the order in which their levels' rows are read with the fewest cache misses.
struct PhotoPatches {
  std::vector<Patch> patches;
  /// The index of each patch's blob.
  std::vector<int> blob_indices;
};

PhotoPatches make_orientation_patches(const PhotoPyramid& pyramid, std::span<const Blob> blobs) {
  std::vector<Patch> unordered(blobs.size());
  std::vector<std::uint32_t> row_offsets(blobs.size());
  for (std::size_t i = 0; i < blobs.size(); ++i) {
    unordered[i] = make_patch(pyramid, blobs[i], orientation_spacing);
    row_offsets[i] = unordered[i].origin + static_cast<int>(unordered[i].center_y) * unordered[i].pitch;
  }
  PhotoPatches result{std::vector<Patch>(blobs.size()), sort_indices(row_offsets)};
  for (std::size_t i = 0; i < blobs.size(); ++i) result.patches[i] = unordered[result.blob_indices[i]];
  return result;
}

/// Returns how many of each blob's orientations become keypoints. `orientations` has two for each patch.
std::vector<int> count_blob_keypoints(std::span<const int> blob_indices, std::span<const float> orientations,
                                      int max_count) {
  std::vector<int> counts(blob_indices.size());
  for (std::size_t i = 0; i < orientations.size(); ++i)
    counts[blob_indices[i / 2]] += orientations[i] == EstimateOrientations::no_orientation ? 0 : 1;
  for (int& count : counts) {
    count = std::min(count, max_count);
    max_count -= count;
  }
  return counts;
}

/// Stores the photo's keypoints, without colors, in `keypoints`, and returns their descriptors' patches.
std::vector<Patch> make_keypoints(const PhotoPyramid& pyramid, std::span<const Blob> blobs, const PhotoPatches& upright,
                                  std::span<const float> orientations, int max_count,
                                  std::vector<FeatureKeypoint>& keypoints) {
  const std::vector<int> counts = count_blob_keypoints(upright.blob_indices, orientations, max_count);
  std::vector<FeatureKeypoint> unordered;
  std::vector<Patch> patches;
  std::vector<std::uint32_t> scale_keys;
  const std::size_t keypoint_count = std::reduce(counts.begin(), counts.end());
  unordered.reserve(keypoint_count);
  patches.reserve(keypoint_count);
  scale_keys.reserve(keypoint_count);
  for (std::size_t i = 0; i < upright.patches.size(); ++i) {
    const Blob& blob = blobs[upright.blob_indices[i]];
    for (const float angle : orientations.subspan(2 * i, counts[upright.blob_indices[i]])) {
      const FeatureKeypoint& keypoint = unordered.emplace_back(
          (blob.x + 0.5f) * pyramid.pixel_size, (blob.y + 0.5f) * pyramid.pixel_size,
          get_blob_scale(pyramid, blob) * pyramid.pixel_size, angle > full_turn / 2 ? angle - full_turn : angle);
      scale_keys.push_back(~std::bit_cast<std::uint32_t>(keypoint.scale));
      Patch& patch = patches.emplace_back(upright.patches[i]);
      const float step = patch.step_x * (descriptor_spacing / orientation_spacing);
      patch.step_x = step * std::cos(angle);
      patch.step_y = step * std::sin(angle);
      patch.pixel_index = static_cast<int>(keypoint.y) * pyramid.photo_width + static_cast<int>(keypoint.x);
    }
  }
  keypoints.reserve(unordered.size());
  for (const int i : sort_indices(scale_keys)) {
    patches[i].keypoint_index = static_cast<int>(keypoints.size());
    keypoints.push_back(unordered[i]);
  }
  return patches;
}

/// The concatenated patches of a batch in device memory.
struct UploadedPatches {
  PatchList list;
  Grid grid;
  std::vector<std::int32_t> starts;
};

UploadedPatches upload_patches(const Context& context, Scratch& scratch, const PhotoPyramid* device_pyramids,
                               std::span<const PhotoPatches> photos) {
  UploadedPatches result{{}, {0, 1, static_cast<int>(photos.size())}, {0}};
  for (const PhotoPatches& photo : photos) {
    result.starts.push_back(result.starts.back() + static_cast<int>(photo.patches.size()));
    result.grid.width = std::max(result.grid.width, static_cast<int>(photo.patches.size()));
  }
  const std::vector<std::int32_t>& starts = result.starts;
  auto* patches = scratch.allocate<Patch>(starts.back());
  context.backend().upload_from(
      patches, starts.back(), sizeof(Patch), [&](std::size_t begin, std::size_t end, void* memory) {
        auto* destination = static_cast<Patch*>(memory);
        for (std::size_t photo = 0; photo < photos.size(); ++photo) {
          const std::size_t start = starts[photo];
          const std::size_t first = std::max(begin, start), last = std::min<std::size_t>(end, starts[photo + 1]);
          if (first < last) destination = std::copy_n(&photos[photo].patches[first - start], last - first, destination);
        }
      });
  result.list = {device_pyramids, patches, scratch.upload(starts)};
  return result;
}

template <class T>
std::vector<T> download_values(const Context& context, const T* values, std::size_t count) {
  std::vector<T> result(count);
  context.backend().download(result.data(), values, count * sizeof(T));
  return result;
}

}  // namespace

void describe_blobs(const Context& context, std::span<const PhotoPyramid> pyramids,
                    std::span<const std::vector<Blob>> blobs, int max_count, std::span<ImageFeatures> images) {
  Scratch scratch(context.get_arena());
  const PhotoPyramid* device_pyramids = scratch.upload(pyramids);
  std::vector<PhotoPatches> photos(pyramids.size());
  context.threads().for_each(photos.size(),
                             [&](std::size_t i) { photos[i] = make_orientation_patches(pyramids[i], blobs[i]); });
  const UploadedPatches upright = upload_patches(context, scratch, device_pyramids, photos);
  auto* device_orientations = scratch.allocate<float>(2 * upright.starts.back());
  launch(context, upright.grid, make_orientation_kernel(upright.list, device_orientations));
  const std::vector<float> orientations = download_values(context, device_orientations, 2 * upright.starts.back());

  context.threads().for_each(photos.size(), [&](std::size_t i) {
    const auto angles = std::span(orientations).subspan(2 * upright.starts[i], 2 * blobs[i].size());
    photos[i].patches = make_keypoints(pyramids[i], blobs[i], photos[i], angles, max_count, images[i].keypoints);
    images[i].descriptors.resize(images[i].keypoints.size());
  });
  const UploadedPatches rotated = upload_patches(context, scratch, device_pyramids, photos);
  auto* descriptors = scratch.allocate<Descriptor>(rotated.starts.back());
  auto* device_colors = scratch.allocate<Rgba>(rotated.starts.back());
  launch(context, rotated.grid, make_descriptor_kernel(rotated.list, descriptors, device_colors));
  const std::vector<Rgba> colors = download_values(context, device_colors, rotated.starts.back());
  for (std::size_t i = 0; i < images.size(); ++i) {
    ImageFeatures& image = images[i];
    context.backend().download(image.descriptors.data(), descriptors + rotated.starts[i],
                               image.descriptors.size() * sizeof(Descriptor));
    for (std::size_t j = 0; j < image.keypoints.size(); ++j) image.keypoints[j].color = colors[rotated.starts[i] + j];
  }
}

}  // namespace rayknit::features
