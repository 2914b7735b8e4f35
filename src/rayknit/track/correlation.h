#pragma once

// The correlation lookups of learned trackers, and their adjoints. T is Half, float or double; sums are accumulated in
// float. Images are interpolated bilinearly, and are zero outside their bounds. With n = 2 radius + 1, entry (a, b) of
// a window is sampled at (x + a - radius, y + b - radius). Coordinates have x first. Inputs may have any strides;
// outputs must be contiguous.

#include "rayknit/compute/backend.h"
#include "rayknit/compute/context.h"
#include "rayknit/compute/view.h"

namespace rayknit {

inline constexpr int max_correlation_radius = 31;

/// Returns n. Throws InputError unless `radius` is in [0, max_correlation_radius].
int window_side(int radius);

/// Samples for each pixel a window of its own image in `volume`, [E, H, W, H2, W2], at `coordinates`, [E, 2, H, W].
/// `windows` is [E, n, n, H, W].
template <class T>
void sample_volume(const Context& context, View<const T, 5> volume, View<const float, 4> coordinates, int radius,
                   View<T, 5> windows);

template <class T>
void sample_volume_backward(const Context& context, View<const float, 4> coordinates, int radius,
                            View<const T, 5> window_gradients, View<T, 5> volume_gradients);

/// Extracts patches without interpolation from `images`, [B, C, H, W], at `coordinates`, [B, M, 2]. `patches` is [B, M,
/// C, n + 1, n + 1], in row-major order, and a patch starts at floor(x, y) - radius.
template <class T>
void patchify(const Context& context, View<const T, 4> images, View<const float, 3> coordinates, int radius,
              View<T, 5> patches);

template <class T>
void patchify_backward(const Context& context, View<const float, 3> coordinates, int radius,
                       View<const T, 5> patch_gradients, View<T, 4> image_gradients);

/// The inputs of correlate(), which computes for each edge and each pixel of its query the dot products of that pixel's
/// features with a window of the edge's map.
template <class T>
struct FeatureCorrelation {
  /// [B, N1, C, H, W] and [B, N2, C, H2, W2].
  View<const T, 5> queries;
  View<const T, 5> maps;
  /// [B, E, 2, H, W].
  View<const float, 5> coordinates;
  /// [E]. If `data` is null, all edges use index 0.
  Indices query_of_edge;
  Indices map_of_edge;
  int radius = 3;
  float scale = 1;
};

// The following two functions wait for the device to check the indices, and throw InputError if one is out of range.

/// `windows` is [B, E, n, n, H, W].
template <class T>
void correlate(const Context& context, const FeatureCorrelation<T>& correlation, View<T, 6> windows);

/// On a GPU, the summation order is not deterministic.
template <class T>
void correlate_backward(const Context& context, const FeatureCorrelation<T>& correlation,
                        View<const float, 6> window_gradients, View<T, 5> query_gradients, View<T, 5> map_gradients);

}  // namespace rayknit
