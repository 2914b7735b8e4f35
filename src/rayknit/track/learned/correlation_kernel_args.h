#pragma once

// The arguments of the kernels behind track/correlation.h.

#include <cstddef>

#include "rayknit/compute/index_check.h"

namespace rayknit::learned {

/// An item is gpu_warp_size consecutive pixels of one edge.
template <class T>
struct SampleVolume {
  static constexpr const char* name = "sampling a correlation volume";
  static constexpr int grain_size = 16;
  View<const T, 5> volume;
  View<const float, 4> coordinates;
  int radius;
  View<T, 5> windows;
};

/// The adjoint of SampleVolume. An item is a pixel. `volume` must be zeroed.
template <class T>
struct SampleVolumeBackward {
  static constexpr const char* name = "computing the gradient of a correlation volume";
  static constexpr int grain_size = 256;
  View<T, 5> volume;
  View<const float, 4> coordinates;
  int radius;
  View<const T, 5> windows;
};

/// An item is a patch.
template <class T>
struct ExtractPatches {
  static constexpr const char* name = "extracting patches";
  static constexpr int grain_size = 16;
  View<const T, 4> images;
  View<const float, 3> coordinates;
  int radius;
  View<T, 5> patches;
};

/// The adjoint of ExtractPatches. An item is one channel of one image. `images` must be zeroed.
template <class T>
struct ExtractPatchesBackward {
  static constexpr const char* name = "accumulating patch gradients";
  static constexpr int grain_size = 4;
  View<T, 4> images;
  View<const float, 3> coordinates;
  int radius;
  View<const T, 5> patches;
};

/// The queries, or the maps, that edges refer to. Only those are copied, each to a slot of a packed array: its layout
/// is channels-last, and the channels are padded with zeros to a multiple of `channel_alignment`.
struct FeatureSelection {
  static constexpr int channel_alignment = 32;

  Indices feature_of_edge;
  /// The number of queries or maps in each batch.
  int feature_count;
  /// The number of slots in each batch.
  int capacity;
  int height;
  int width;
  /// Includes the padding.
  int channel_count;
  /// feature_count + 1 elements, initially zero. Each becomes the number of selected features with a lower index.
  int* slot_of_feature;
  int* feature_of_slot;

  [[nodiscard]] HOST_DEVICE std::int64_t get_feature_index(int edge) const {
    return feature_of_edge.data != nullptr ? feature_of_edge(edge) : 0;
  }
  [[nodiscard]] HOST_DEVICE int get_selected_count() const { return slot_of_feature[feature_count]; }
  [[nodiscard]] HOST_DEVICE int get_pixel_count() const { return height * width; }
  /// Returns the offset of a slot in the packed array, in elements.
  [[nodiscard]] HOST_DEVICE std::ptrdiff_t get_slot_offset(int batch, int slot) const {
    return (std::ptrdiff_t{batch} * capacity + slot) * get_pixel_count() * channel_count;
  }
  [[nodiscard]] HOST_DEVICE std::ptrdiff_t get_edge_offset(int batch, int edge) const {
    return get_slot_offset(batch, slot_of_feature[get_feature_index(edge)]);
  }
};

/// The arguments that all kernels of one correlation share.
struct CorrelationArgs {
  FeatureSelection queries;
  FeatureSelection maps;
  View<const float, 5> coordinates;
  int radius;
  float scale;
  /// If SelectFeatures sets this flag, the correlation kernels do nothing.
  int* has_invalid_index;
  /// Null, or a permutation of the edges that keeps nearby windows together.
  const int* order;

  [[nodiscard]] HOST_DEVICE int get_edge_count() const { return static_cast<int>(coordinates.shape[1]); }
};

/// Fills both selections. If `order` is not null, it also sorts the edges by their map and their grid cell in it, with
/// a counting sort.
struct SelectFeatures {
  static constexpr const char* name = "selecting features";
  static constexpr int warp_count = 16;
  /// A sort key distinguishes this many maps, and this many cells along each axis of a map.
  static constexpr int key_map_count = 64;
  static constexpr int cells_per_axis = 8;
  static constexpr int key_count = key_map_count * cells_per_axis * cells_per_axis;
  /// The phase `sum` computes prefix sums of the queries, of the maps and of the keys.
  static constexpr int prefix_sum_count = 3;
  enum class Phase { mark, sum, order };

  CorrelationArgs args;
  /// An IndexStatus in the result buffer.
  int* index_status;
  /// One element for each key, initially zero.
  int* starts;
  /// Null, or each edge's index among the edges with the same key.
  int* ranks;
  int* order;
  Phase phase;
};

enum class CopyDirection { pack, unpack };

/// Copies the selected features to or from the packed float array. An item is a chunk of one slot's pixels.
template <class T, CopyDirection direction>
struct CopyFeatures {
  static constexpr const char* name = "copying features";
  static constexpr int grain_size = 8;
  static constexpr int chunk_size = 32;
  FeatureSelection selection;
  View<std::conditional_t<direction == CopyDirection::unpack, T, const T>, 5> features;
  float* packed;
};

template <class T>
using PackFeatures = CopyFeatures<T, CopyDirection::pack>;
template <class T>
using UnpackFeatures = CopyFeatures<T, CopyDirection::unpack>;

/// One warp processes each query pixel.
template <class T>
struct Correlate {
  static constexpr const char* name = "correlating features";
  static constexpr int warp_count = 8;
  CorrelationArgs args;
  const float* queries;
  const float* maps;
  View<T, 6> windows;

  /// Returns a warp's scratch size in floats: one third for the dot products and the rest for the results, each with
  /// padding for packs that extend past the end.
  HOST_DEVICE static constexpr int get_scratch_size(int radius) { return 3 * (square(2 * radius + 2) + 32); }
};

/// A GPU partitions the pixels and adds atomically. The CPU partitions the channels, so its summation order is fixed.
struct CorrelateBackward {
  static constexpr const char* name = "computing feature gradients";
  static constexpr int warp_count = 8;
  CorrelationArgs args;
  const float* queries;
  const float* maps;
  View<const float, 6> windows;
  /// Both must be zeroed.
  float* query_gradients;
  float* map_gradients;
};

namespace tensor_cores {

/// Returns whether the functions below support this correlation on the current GPU.
bool is_supported(const CorrelationArgs& args);

/// Returns the element count of a selection's packed array, which here has half precision and a tiled layout.
std::size_t get_packed_size(const FeatureSelection& selection, int batch_count);
void pack_features(const FeatureSelection& selection, View<const Half, 5> features, Half* packed, void* stream);

/// The size of `zero_padding`, a zeroed buffer that is read in place of pixels outside a map.
inline constexpr std::size_t zero_padding_bytes = 2048;

void correlate(const CorrelationArgs& args, const Half* queries, const Half* maps, const void* zero_padding,
               View<Half, 6> windows, void* stream);

}  // namespace tensor_cores
}  // namespace rayknit::learned
