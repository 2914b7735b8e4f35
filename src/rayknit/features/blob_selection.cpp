#include "rayknit/features/blob_selection.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

namespace rayknit::features {
namespace {

/// The mean number of selected blobs in a grid cell.
constexpr int blobs_per_cell = 16;

/// Orders by decreasing contrast. The other members make the order total.
constexpr auto is_stronger_blob = [](const Blob& a, const Blob& b) {
  if (a.contrast != b.contrast) return a.contrast > b.contrast;
  return std::tie(a.level, a.y, a.x) < std::tie(b.level, b.y, b.x);
};

}  // namespace

std::vector<Blob> select_blobs(const PhotoPyramid& pyramid, std::span<const Blob> blobs, int max_count) {
  if (blobs.empty()) return {};
  const auto width = static_cast<float>(pyramid.octaves[0].width);
  const auto height = static_cast<float>(pyramid.octaves[0].height);
  const float cells_per_pixel = std::sqrt(static_cast<float>(max_count) / (blobs_per_cell * width * height));
  const int column_count = std::max(static_cast<int>(std::lround(width * cells_per_pixel)), 1);
  const int row_count = std::max(static_cast<int>(std::lround(height * cells_per_pixel)), 1);
  const float columns_per_pixel = static_cast<float>(column_count) / width;
  const float rows_per_pixel = static_cast<float>(row_count) / height;
  const auto get_cell = [&](const Blob& blob) {
    return static_cast<int>(blob.y * rows_per_pixel) * column_count + static_cast<int>(blob.x * columns_per_pixel);
  };

  // After this counting sort, cell i occupies the range from starts[i] to starts[i + 1].
  std::vector<int> starts(column_count * row_count + 1);
  for (const Blob& blob : blobs) ++starts[get_cell(blob)];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  // Contrast is weighted by scale, since large blobs are more often found again in another photo.
  std::vector<Blob> ranked(blobs.size());
  for (Blob blob : blobs) {
    blob.contrast *= std::exp2(blob.level / levels_per_octave);
    ranked[--starts[get_cell(blob)]] = blob;
  }

  // A blob's contrast is discounted by its rank in its cell. So faint regions get blobs too, but noise in the sky does
  // not get as many as texture.
  for (std::size_t cell = 0; cell + 1 < starts.size(); ++cell) {
    const std::span cell_blobs(ranked.begin() + starts[cell], ranked.begin() + starts[cell + 1]);
    std::ranges::sort(cell_blobs, is_stronger_blob);
    for (std::size_t i = 0; i < cell_blobs.size(); ++i) cell_blobs[i].contrast /= std::sqrt(static_cast<float>(i + 1));
  }
  if (std::ssize(ranked) > max_count) {
    std::ranges::nth_element(ranked, ranked.begin() + max_count, is_stronger_blob);
    ranked.resize(max_count);
  }
  std::ranges::sort(ranked, is_stronger_blob);
  return ranked;
}

}  // namespace rayknit::features
