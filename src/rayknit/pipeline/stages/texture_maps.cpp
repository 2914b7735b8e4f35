#include "rayknit/pipeline/stages/texture_maps.h"

#include "rayknit/compute/launch.h"
#include "rayknit/mesh/texture/kernel_args.h"
#include "rayknit/stereo/depth_view_reader.h"
#include "rayknit/stereo/streamed_stereo.h"

namespace rayknit::pipeline {
namespace {

const char* const texture_depth_key = "texture-depth";

Buffer<float> read_map_depths(const Context& context, const StageData& data, int view_index) {
  const Pinhole& camera = data.plan->views[view_index].camera;
  const mvs::DevicePlaneView map = mvs::DepthViewReader(*data.maps).read_planes(view_index);
  Buffer<float> depths(context, camera.pixels());
  launch(context, {camera.width, camera.height},
         texturing::UnpackDepths{map.planes, map.pitch, map.focal_baseline, depths.data(), camera.width});
  return depths;
}

MapReaders move_depths_to_blob_store(StageRunner& runner) {
  const Context& context = runner.get_context();
  StageData& data = runner.get_data();
  const std::shared_ptr<BlobStore> blob_store = runner.open_checkpoint().get_blob_store();
  runner.finish_pending_writes();
  for (const int i : mvs::get_local_view_indices(*data.maps)) {
    const StereoView& view = data.plan->views[i];
    if (!view.sources.empty())
      blob_store->put_values(texture_depth_key, i,
                             read_map_depths(context, data, i).download_first(view.camera.pixels()));
  }
  context.get_communicator().barrier();
  data.maps.reset();
  return {.read_depth = [&context, blob_store](int view_index) {
    const Array<float> values = blob_store->get_values<float>(texture_depth_key, view_index);
    Buffer<float> depth(context, values.size());
    depth.upload(values);
    return depth;
  }};
}

}  // namespace

std::size_t get_remaining_device_memory(const Context& context, const StageData& data) {
  if (!context.on_gpu()) return context.get_remaining_host_memory();
  return context.memory() - min(context.memory(), data.maps ? mvs::get_device_bytes(*data.maps) : 0);
}

MapReaders open_texture_maps(StageRunner& runner, std::size_t required_bytes) {
  const Context& context = runner.get_context();
  StageData& data = runner.get_data();
  // With less than this, photos would be read more often than copying the depths is worth.
  const std::size_t useful_bytes = min(context.memory() / 4, std::size_t{4} << 30);
  const bool has_memory = get_remaining_device_memory(context, data) > max(required_bytes, useful_bytes) &&
                          context.get_remaining_host_memory() > required_bytes;
  std::array keeps_maps = {has_memory ? 1. : 0.};
  context.get_communicator().barrier();
  context.get_communicator().all_reduce_min(keeps_maps);
  if (keeps_maps[0] == 0) return move_depths_to_blob_store(runner);

  MapReaders readers{.read_depth = [&](int view_index) { return read_map_depths(context, data, view_index); }};
  // The photos of a workspace's maps have been compressed a second time, and stereo replaces masked pixels.
  if (runner.has_stage("stereo") && std::ranges::none_of(data.maps->views(), &StereoView::has_mask)) {
    readers.read_photo = [&data](int view_index) {
      const mvs::DevicePlaneView map = mvs::DepthViewReader(*data.maps).read_planes(view_index);
      return texturing::DevicePhoto{map.colors, map.pitch};
    };
  }
  return readers;
}

}  // namespace rayknit::pipeline
