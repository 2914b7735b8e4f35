#pragma once

#include <vector>

#include "rayknit/compute/buffer.h"
#include "rayknit/stereo/depth_maps.h"

namespace rayknit::mvs {

/// One view's depth map, photo and pose. The pixels are in device memory.
struct DeviceDepthView {
  Pinhole camera;
  Pose camera_from_world;
  /// Five consecutive channels without padding: the depth, the normal and the confidence. The caller may modify them.
  Buffer<float> channels;
  /// The photo, or null if it was not requested. It is valid until the next read from the same DepthMaps.
  const Rgba* colors;
  /// The distance between the rows of `colors`, in pixels.
  int color_pitch;
};

/// One view's planes and photo in device memory, which are valid until the next read from the same DepthMaps. Both
/// point to pixel (0, 0), and are readable for padding_px pixels past the end of a row.
struct DevicePlaneView {
  /// Each is a PackedPlane. Those that the filter rejected have a negative disparity.
  const std::uint64_t* planes;
  const Rgba* colors;
  /// The distance between rows, in pixels.
  int pitch;
  /// The product of disparity and depth.
  float focal_baseline;
};

enum class MapKind { filtered, unfiltered };
enum class ViewContents { map, map_and_photo };

/// Reads the views of a DepthMaps one at a time, in any order. Its users need not know whether a view is on the device
/// or in the blob store, or which rank computed it.
class DepthViewReader {
 public:
  /// `maps` must outlive the reader.
  explicit DepthViewReader(const DepthMaps& maps, MapKind map_kind = MapKind::filtered)
      : state_(maps.get_state()), map_kind_(map_kind) {}

  [[nodiscard]] const Context& get_context() const;
  [[nodiscard]] int get_view_count() const;
  /// Returns this rank's part of a partition of the views among the ranks. These are the fastest to read.
  [[nodiscard]] const std::vector<int>& get_local_view_indices() const;
  /// Returns an upper bound on the pixel count of any view, for memory budgets.
  [[nodiscard]] std::size_t get_max_pixel_count() const;
  /// Returns false if the view has no sources, and hence an empty map.
  [[nodiscard]] bool has_map(int view_index) const;

  [[nodiscard]] DeviceDepthView read_view(int view_index, ViewContents contents) const;
  /// Returns the view as it is stored, whatever the reader's MapKind. Reads in ascending order are prefetched.
  [[nodiscard]] DevicePlaneView read_planes(int view_index) const;

 private:
  DepthMapsState& state_;
  MapKind map_kind_;
};

}  // namespace rayknit::mvs
