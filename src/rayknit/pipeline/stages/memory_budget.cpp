#include "rayknit/pipeline/stages/memory_budget.h"

#include <fmt/format.h>

#include "rayknit/core/error.h"
#include "rayknit/stereo/fusion/map_exporter.h"
#include "rayknit/stereo/streamed_stereo.h"
#include "rayknit/stereo/streaming/memory_plan.h"
#include "rayknit/stereo/streaming/spill_store.h"

namespace rayknit::pipeline {
namespace {

constexpr std::size_t mib = std::size_t{1} << 20;

/// Per pixel of a view that is being written: its photo and that one's file, or with Gipuma's files, all channels and a
/// copy of the normals.
constexpr std::size_t writer_bytes_per_pixel = 8, gipuma_writer_bytes_per_pixel = 40;
/// Per pixel of the photo that is being uploaded: as read, with its mask filled, and on the device.
constexpr std::size_t upload_bytes_per_pixel = 12;
/// A slab of the volume needs this much, however small the views are.
constexpr std::size_t min_device_bytes = 48 * mib;

/// A pass over this many pixels per thread takes a CPU about 15 seconds. A GPU's memory holds fewer.
constexpr std::size_t batch_pixels_per_thread = 100'000'000;
constexpr double checkpoint_interval_seconds = 2;
/// A thread writes at least 1 GB a second, so at this rate checkpoints take under 2% of the time.
constexpr double checkpoint_bytes_per_thread_second = 20e6;
/// A file system does not get faster with more threads than this.
constexpr std::size_t max_checkpoint_thread_count = 8;

}  // namespace

MemoryBudget plan_memory_budget(const Context& context, const PosedImages& images, const std::vector<StereoView>& views,
                                std::shared_ptr<BlobStore> blob_store, std::size_t texture_bytes,
                                bool writes_gipuma_maps) {
  std::size_t max_view_pixels = 0;
  for (const StereoView& view : views) max_view_pixels = max(max_view_pixels, view.camera.pixels());
  const bool on_gpu = context.on_gpu();
  const std::size_t thread_count = context.threads().count();
  // A writer has a buffer on the device, which is the host on the CPU, and a GPU's has a pinned one too.
  const std::size_t writer_buffer_bytes = mvs::MapExporter::get_buffer_bytes(context);
  // Includes the threads' stacks and buffers, the tables of each view, and one writer.
  const std::size_t fixed_bytes = context.get_used_host_memory() + (8 + 2 * thread_count) * mib + 2048 * views.size() +
                                  mvs::SpillStore::get_buffer_bytes(context) + writer_buffer_bytes +
                                  (gipuma_writer_bytes_per_pixel + upload_bytes_per_pixel) * max_view_pixels;
  const std::size_t stereo_bytes = max(mvs::compute_min_stereo_memory(views, on_gpu), min_device_bytes);
  const std::size_t device_bytes = stereo_bytes + (on_gpu ? writer_buffer_bytes : 0);
  const std::size_t host_bytes = fixed_bytes + max(on_gpu ? 0 : device_bytes, images.get_max_decode_bytes());
  const std::size_t texture_stage_bytes = context.get_used_host_memory() + texture_bytes;
  if (texture_stage_bytes > max(max(host_bytes, device_bytes), min(context.host_memory(), context.memory()))) {
    throw InputError(
        fmt::format("texturing needs {} MiB, and {} MiB may be used; raise `memory` or lower `max_image_size`",
                    texture_stage_bytes / mib + 4, min(context.host_memory(), context.memory()) / mib));
  }
  if (host_bytes > context.host_memory() || device_bytes > context.memory()) {
    const bool exceeds_host = host_bytes > context.host_memory();
    // The figure is rounded up, since the process's own memory varies a little from run to run.
    throw InputError(fmt::format(
        "one view with its sources needs {} MiB{}, and {} MiB may be used; raise `memory` or lower `max_image_size`",
        max(host_bytes, device_bytes) / mib + 4, exceeds_host ? "" : " on " + context.device(),
        (exceeds_host ? context.host_memory() : context.memory()) / mib));
  }

  std::size_t available_bytes = context.host_memory() - host_bytes;
  const std::size_t writer_bytes =
      writer_buffer_bytes +
      (writes_gipuma_maps ? gipuma_writer_bytes_per_pixel : writer_bytes_per_pixel) * max_view_pixels;
  // Some cores stay free for the threads that feed a GPU.
  const std::size_t max_writer_count = thread_count - (on_gpu ? thread_count / 4 : 0);
  // The further writers get an eighth of the spare memory of the host, and a sixteenth of that of a GPU.
  const std::size_t extra_writer_count =
      std::min({max_writer_count - 1, available_bytes / 8 / writer_bytes,
                on_gpu ? (context.memory() - device_bytes) / 16 / writer_buffer_bytes : SIZE_MAX});
  available_bytes -= extra_writer_count * writer_bytes;
  MemoryBudget budget{
      .storage = {.blob_store = std::move(blob_store),
                  .communicator = &context.get_communicator(),
                  .memory = on_gpu ? context.memory() - (1 + extra_writer_count) * writer_buffer_bytes
                                   : stereo_bytes + available_bytes,
                  .max_batch_pixels = on_gpu ? SIZE_MAX : thread_count * batch_pixels_per_thread,
                  .checkpoint_seconds = checkpoint_interval_seconds,
                  .checkpoint_bytes_per_second = checkpoint_bytes_per_thread_second *
                                                 static_cast<double>(min(thread_count, max_checkpoint_thread_count))},
      .writer_thread_count = static_cast<int>(1 + extra_writer_count)};
  // The rest is for the photos that are being read, and later for the cloud and the mesh. Those come first, since a
  // small job's files stay in the page cache, which is nearly as fast.
  constexpr std::size_t reserved_bytes = 1024 * mib;
  if (on_gpu && context.get_communicator().size() == 1)
    budget.storage.host_cache_bytes = (available_bytes - min(available_bytes, reserved_bytes)) / 2;
  return budget;
}

std::size_t get_mesh_memory(const DepthMaps& maps) {
  const Context& context = maps.context();
  const std::size_t host_bytes = context.get_remaining_host_memory();
  if (!context.on_gpu()) return host_bytes;
  // The storage's budget excludes the buffers of the writers. Two copies of a mesh are smaller than half of its volume.
  return min(mvs::get_storage(maps).memory.value() - mvs::get_device_bytes(maps), 2 * host_bytes);
}

}  // namespace rayknit::pipeline
