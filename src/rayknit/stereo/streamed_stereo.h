#pragma once

// Stereo on any number of views: in batches that fit the device, resumable, and partitioned among ranks.

#include "rayknit/stereo/stereo.h"
#include "rayknit/stereo/streaming/slot_cache.h"

namespace rayknit::mvs {

/// Callbacks on the context's thread, each of which may be empty. The two that receive images are called for this
/// rank's views, as soon as the kernels that write an image have been enqueued. MapExporter converts the images.
struct StereoListener {
  /// Receives the colors of each view that has no mask.
  ImageListener on_photo = {};
  /// See stereo().
  std::function<void()> on_enqueued = {};
  ImageListener on_map = {};
};

/// Like stereo(), with the views that are not on the device in `storage`. Whether a view has a mask is taken from
/// `photos`.
StereoResult compute_depth_maps(const Context& context, std::vector<StereoView> views, const PhotoSource& photos,
                                Storage storage, const StereoOptions& options = {}, const StereoListener& listener = {},
                                std::span<const Image<float>> seeds = {});

/// Like DepthMaps::from(), with the views that are not on the device in `storage`. It calls `read_map` in the order of
/// get_local_view_indices(), or in the opposite one.
DepthMaps import_depth_maps(const Context& context, std::vector<StereoView> views, const PhotoSource& photos,
                            const Storage& storage, const std::function<DepthMap(int view_index)>& read_map,
                            const StereoListener& listener = {});

/// Returns whether the maps are not all in slots, because there are several batches or several ranks.
bool is_streamed(const DepthMaps& maps);

/// Returns the storage with which the maps were computed or imported.
const Storage& get_storage(const DepthMaps& maps);

/// Returns the ranks among which the views are partitioned.
const Communicator& get_communicator(const DepthMaps& maps);

/// Returns the views of this rank, in the order of their batches.
const std::vector<int>& get_local_view_indices(const DepthMaps& maps);

/// Frees most of the device memory that streamed maps take, for the stages that read one view at a time.
void reduce_device_cache(const DepthMaps& maps);

/// Returns the bytes of device memory that the maps, their colors and their cloud occupy.
std::size_t get_device_bytes(const DepthMaps& maps);

}  // namespace rayknit::mvs
