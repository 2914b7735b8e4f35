#include "rayknit/pipeline/stages/cloud_fusion.h"

#include "rayknit/stereo/streamed_stereo.h"

namespace rayknit::pipeline {

mvs::FusedCloud fuse_within_budget(const DepthMaps& maps) {
  // The points stay until they are written, so they leave most of the memory to the mesh.
  constexpr std::size_t divisor = 4;
  const Context& context = maps.context();
  const std::size_t host_bytes = context.get_remaining_host_memory() / divisor;
  if (!context.on_gpu()) return {maps, {.device_bytes = host_bytes}};
  const std::size_t device_bytes = mvs::is_streamed(maps) ? 0 : context.memory() - mvs::get_device_bytes(maps);
  return {maps, {.device_bytes = device_bytes / divisor, .host_bytes = host_bytes}};
}

void sample_cloud(StageData& data, const mvs::FusedCloud& cloud) {
  surface::CloudSample& sample = data.cloud_sample.emplace(data.maps->views(), cloud.size());
  if (!data.maps->context().get_communicator().is_root()) return;
  cloud.sample_points(sample.get_stride(),
                      [&](const CloudPart& part, const CloudPoint& point) { sample.add_point(part, point); });
}

}  // namespace rayknit::pipeline
