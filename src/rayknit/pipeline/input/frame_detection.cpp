#include "rayknit/pipeline/input/frame_detection.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "rayknit/core/error.h"
#include "rayknit/io/file/directory_listing.h"
#include "rayknit/io/photo_metadata.h"

namespace rayknit::pipeline {
namespace {

/// For fewer images, structure from motion takes about as long as tracking, so a doubtful sequence counts as photos.
/// For more, it counts as a video, which goes through structure from motion anyway if tracking fails.
constexpr std::size_t min_long_sequence_length = 100;
constexpr std::size_t sampled_pair_count = 5;

/// Blocks are searched within a twentieth of a thumbnail, about the motion that the tracker follows without a prior.
constexpr int thumbnail_side = 160, search_radius = 8, thumbnail_block_side = 12;
/// In gray levels. A block with less contrast has only noise.
constexpr float min_block_deviation = 4;
constexpr float min_block_correlation = 0.8f;

using ThumbnailBlock = std::array<float, std::size_t{thumbnail_block_side} * thumbnail_block_side>;

/// Returns the green channel, averaged over squares of pixels. It is empty if the file cannot be read.
Image<float> read_thumbnail(const Path& path) {
  Photo photo;
  try {
    photo = read_photo(path);
  } catch (const InputError&) {
    return {};
  }
  const int factor = max((max(photo.width, photo.height) + thumbnail_side / 2) / thumbnail_side, 1);
  Image<float> thumbnail(photo.width / factor, photo.height / factor);
  for (int y = 0; y < thumbnail.height * factor; ++y) {
    for (int x = 0; x < thumbnail.width; ++x) {
      unsigned sum = 0;
      for (const Rgba pixel : std::span(&photo.at(x * factor, y), factor)) sum += pixel >> 8 & 255;
      thumbnail.at(x, y / factor) += static_cast<float>(sum) / static_cast<float>(factor * factor);
    }
  }
  return thumbnail;
}

ThumbnailBlock copy_thumbnail_block(const Image<float>& image, int x, int y) {
  ThumbnailBlock block{};
  for (int row = 0; row < thumbnail_block_side; ++row)
    std::copy_n(&image.at(x, y + row), thumbnail_block_side, &block.at(std::size_t{thumbnail_block_side} * row));
  return block;
}

float compute_block_covariance(const ThumbnailBlock& a, const ThumbnailBlock& b) {
  float sum_a = 0, sum_b = 0, sum_ab = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    sum_a += a[i];
    sum_b += b[i];
    sum_ab += a[i] * b[i];
  }
  const auto count = static_cast<float>(a.size());
  return (sum_ab - sum_a * sum_b / count) / count;
}

/// Returns whether the correlation of `block` with `image` has a high maximum inside the search window around (x, y).
bool is_block_found(const ThumbnailBlock& block, float variance, const Image<float>& image, int x, int y) {
  float best_correlation = min_block_correlation;
  bool is_inside = false;
  for (int dy = -search_radius; dy <= search_radius; ++dy) {
    for (int dx = -search_radius; dx <= search_radius; ++dx) {
      const ThumbnailBlock candidate = copy_thumbnail_block(image, x + dx, y + dy);
      const float covariance = compute_block_covariance(block, candidate);
      if (covariance <= 0) continue;
      const float correlation =
          covariance / std::sqrt(variance * max(compute_block_covariance(candidate, candidate), 1.f));
      if (correlation <= best_correlation) continue;
      best_correlation = correlation;
      is_inside = max(std::abs(dx), std::abs(dy)) < search_radius;
    }
  }
  return is_inside;
}

/// Returns whether at least half of the textured blocks of `first` are found in `second`.
bool has_small_motion(const Image<float>& first, const Image<float>& second) {
  if (first.width != second.width || first.height != second.height) return false;
  constexpr int margin = search_radius + thumbnail_block_side;
  int textured_count = 0, found_count = 0;
  for (int y = search_radius; y + margin <= first.height; y += thumbnail_block_side) {
    for (int x = search_radius; x + margin <= first.width; x += thumbnail_block_side) {
      const ThumbnailBlock block = copy_thumbnail_block(first, x, y);
      const float variance = compute_block_covariance(block, block);
      if (variance < square(min_block_deviation)) continue;
      ++textured_count;
      found_count += is_block_found(block, variance, second, x, y) ? 1 : 0;
    }
  }
  return 2 * found_count >= textured_count;
}

std::size_t count_pairs_with_small_motion(const Threads& threads, std::span<const Path> images) {
  std::array<Image<float>, 2 * sampled_pair_count> thumbnails;
  threads.for_each(thumbnails.size(), [&](std::size_t i) {
    // The pairs are at the centers of equal parts of the sequence.
    const std::size_t first_index = (i | 1) * (images.size() - 1) / thumbnails.size();
    thumbnails.at(i) = read_thumbnail(images[first_index + i % 2]);
  });
  std::array<bool, sampled_pair_count> results{};
  threads.for_each(results.size(), [&](std::size_t i) {
    const Image<float>&first = thumbnails.at(2 * i), &second = thumbnails.at(2 * i + 1);
    results.at(i) = first.values.empty() || second.values.empty() || has_small_motion(first, second);
  });
  return std::ranges::count(results, true);
}

/// Programs name frames by a number or a timestamp alone, or with the word "frame". Cameras use other prefixes.
bool has_frame_name(const Path& image) {
  const std::string stem = io::to_lower_case(image.stem().string());
  return stem.contains("frame") || stem.find_first_not_of("0123456789._-") == std::string::npos;
}

/// Still cameras record their focal length, and tools that extract frames do not.
bool have_video_metadata(const Threads& threads, std::span<const Path> images) {
  std::vector<std::optional<io::PhotoMetadata>> metadata(images.size());
  threads.for_each(images.size(), [&](std::size_t i) {
    try {
      metadata[i] = io::read_photo_metadata(images[i]);
    } catch (const InputError&) {
      metadata[i] = std::nullopt;
    }
  });
  std::erase(metadata, std::nullopt);
  return std::ranges::all_of(metadata, [&](const std::optional<io::PhotoMetadata>& photo) {
    return photo->header.width == metadata[0]->header.width && photo->header.height == metadata[0]->header.height &&
           !photo->camera && photo->zoom[0] == 0;
  });
}

}  // namespace

bool are_video_frames(const Threads& threads, std::span<const Path> images) {
  const bool is_long = images.size() >= min_long_sequence_length;
  if (images.size() < 2 || !(is_long || has_frame_name(images.front())) || !have_video_metadata(threads, images))
    return false;
  return count_pairs_with_small_motion(threads, images) >= (is_long ? 2 : sampled_pair_count - 1);
}

}  // namespace rayknit::pipeline
