#include "rayknit/stereo/fusion/map_exporter.h"

#include <cstring>

#include "rayknit/stereo/streaming/memory_plan.h"

namespace rayknit::mvs {

ExportMap make_map_export(const StereoView& view, MapKind kind, const PackedPlane* planes, int pitch, float* channels) {
  return {.planes = planes,
          .pitch = pitch,
          .width = view.camera.width,
          .first_row = 0,
          .row_count = view.camera.height,
          .intrinsics = to_intrinsics(view.camera),
          .focal_baseline = narrow(view.camera.fx * view.baseline),
          .is_filtered = kind == MapKind::filtered,
          .channels = channels};
}

// Each transfer from a GPU costs some 25 microseconds, which takes megabytes to amortize. On the CPU, a buffer fits the
// L2 cache, and still has a row of max_image_side pixels.
std::size_t MapExporter::get_buffer_bytes(const Context& context) { return (context.on_gpu() ? 4U : 1U) << 20; }

MapExporter::MapExporter(const Context& context, const std::vector<StereoView>& views, int thread_count)
    : layout_(compute_full_layout(views)),
      buffer_bytes_(get_buffer_bytes(context)),
      buffers_(context, thread_count * buffer_bytes_),
      buffers_allocated_(context) {}

void MapExporter::export_map(TransferChannel& channel, const SharedBlob& layer, const StereoView& view, MapKind kind,
                             const RowConsumer& consume) const {
  buffers_allocated_.wait();
  const std::size_t input_row_bytes = layout_.get_pitch() * sizeof(PackedPlane);
  const std::size_t output_row_size = ExportMap::channel_count * static_cast<std::size_t>(view.camera.width);
  const auto max_row_count = static_cast<int>(buffer_bytes_ / (input_row_bytes + output_row_size * sizeof(float)));
  std::byte* const input = buffers_.data() + channel.get_index() * buffer_bytes_;
  ExportMap kernel = make_map_export(view, kind, nullptr, layout_.get_pitch(),
                                     reinterpret_cast<float*>(input + max_row_count * input_row_bytes));
  for (; kernel.first_row < view.camera.height; kernel.first_row += kernel.row_count) {
    kernel.row_count = min(max_row_count, view.camera.height - kernel.first_row);
    kernel.planes = reinterpret_cast<const PackedPlane*>(layer.read_on_device(
        channel, layout_.get_origin_index() * sizeof(PackedPlane) + kernel.first_row * input_row_bytes,
        kernel.row_count * input_row_bytes, input));
    channel.launch({view.camera.width, kernel.row_count}, kernel);
    const std::size_t size = kernel.row_count * output_row_size;
    consume(kernel.first_row,
            {reinterpret_cast<const float*>(channel.download(kernel.channels, size * sizeof(float)).data()), size});
  }
}

Photo MapExporter::export_photo(TransferChannel& channel, const SharedBlob& layer, const Pinhole& camera) const {
  const std::size_t row_bytes = layout_.get_pitch() * sizeof(Rgba);
  const auto max_row_count = static_cast<int>(buffer_bytes_ / row_bytes);
  Photo photo(camera.width, camera.height);
  Array<std::byte> scratch;
  for (int first_row = 0; first_row < camera.height; first_row += max_row_count) {
    const int row_count = min(max_row_count, camera.height - first_row);
    const std::span rows = layer.read_on_host(
        channel, layout_.get_origin_index() * sizeof(Rgba) + first_row * row_bytes, row_count * row_bytes, scratch);
    for (int y = 0; y < row_count; ++y)
      std::memcpy(&photo.at(0, first_row + y), rows.data() + y * row_bytes, camera.width * sizeof(Rgba));
  }
  return photo;
}

}  // namespace rayknit::mvs
