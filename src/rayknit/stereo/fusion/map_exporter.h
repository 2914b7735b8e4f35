#pragma once

#include "rayknit/stereo/depth_view_reader.h"
#include "rayknit/stereo/fusion/kernel_args.h"
#include "rayknit/stereo/streaming/layout.h"
#include "rayknit/stereo/streaming/shared_blob.h"

namespace rayknit::mvs {

/// Returns the arguments with which all rows of a view's planes are converted into `channels`.
ExportMap make_map_export(const StereoView& view, MapKind kind, const PackedPlane* planes, int pitch, float* channels);

/// Lets the threads of a TransferPool convert the layers that a StereoListener receives, without the context's thread.
/// They work on a few rows at a time, which stay in the cache and take little memory.
class MapExporter {
 public:
  /// Receives the five channels of DeviceDepthView for some consecutive rows.
  using RowConsumer = std::function<void(int first_row, std::span<const float> channels)>;

  /// Returns the size of each thread's device buffer, and that which the buffers of its pool need.
  static std::size_t get_buffer_bytes(const Context& context);

  MapExporter(const Context& context, const std::vector<StereoView>& views, int thread_count);

  void export_map(TransferChannel& channel, const SharedBlob& layer, const StereoView& view, MapKind kind,
                  const RowConsumer& consume) const;
  [[nodiscard]] Photo export_photo(TransferChannel& channel, const SharedBlob& layer, const Pinhole& camera) const;

 private:
  Layout layout_;
  std::size_t buffer_bytes_;
  Buffer<std::byte> buffers_;
  DeviceEvent buffers_allocated_;
};

}  // namespace rayknit::mvs
