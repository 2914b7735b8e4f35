#include "rayknit/stereo/fusion/fused_cloud.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "rayknit/core/error.h"
#include "rayknit/stereo/depth_maps_state.h"
#include "rayknit/stereo/fuse.h"
#include "rayknit/stereo/fusion/kernel_args.h"
#include "rayknit/stereo/streamed_stereo.h"
#include "rayknit/stereo/streaming/for_each_batch.h"
#include "rayknit/stereo/streaming/spill_store.h"

namespace rayknit {
namespace mvs {
namespace {

static_assert(sizeof(CloudPoint) == WritePoints::word_count * sizeof(std::int32_t));

constexpr const char* points_key = "points";

/// Enqueues the kernel that stores a view's points in its argument, which is device memory.
using PointWriter = std::function<void(void* points)>;

/// Calls consume(view_index, point_count, PointWriter) for each of this rank's views. A batch is skipped if
/// is_fused(view_index) is true for all of its reference views.
void fuse_views(DepthMapsState& state, auto is_fused, auto consume) {
  state.last_read_index = -1;
  Level& level = *state.level;
  const ViewSet& view_set = level.view_set;
  const Context& context = view_set.get_context();
  const Buffer<std::int32_t> consistent_views(context, level.layout.get_layer_size());
  const Buffer<std::int32_t> pixel_indices(context, level.layout.get_layer_size());
  double fused_count = 0;
  const auto fuse_batch = [&](const Batch& batch) {
    for (int slot = 0; slot < batch.reference_count; ++slot) {
      const int view_index = batch.view_indices[slot];
      const Pinhole& camera = view_set.get_views()[view_index].camera;
      const LevelView level_view = level.get_level_view({slot});
      launch(context, {camera.width, camera.height}, SelectPoints{level_view, consistent_views.data()});
      const int point_count = context.backend().find_nonzero(consistent_views.data(), static_cast<int>(camera.pixels()),
                                                             pixel_indices.data());
      consume(view_index, point_count, [&](void* points) {
        launch(context, {WritePoints::row_size, (point_count + WritePoints::row_size - 1) / WritePoints::row_size},
               WritePoints{.level = level_view,
                           .consistent_views = consistent_views.data(),
                           .pixel_indices = pixel_indices.data(),
                           .point_count = point_count,
                           .points = static_cast<std::int32_t*>(points)});
      });
      context.report_progress("fuse", ++fused_count / static_cast<double>(view_set.get_local_view_indices().size()));
    }
  };
  for_each_batch(
      {.levels = {&level},
       .is_complete = [&](const Batch& batch) { return std::ranges::all_of(batch.get_references(), is_fused); },
       .on_skipped = [&](const Batch& batch) { fused_count += batch.reference_count; }},
      {{.images = &level.colors, .scope = BatchScope::references_and_sources},
       {.images = &level.maps, .scope = BatchScope::references_and_sources}},
      {}, fuse_batch);
}

/// Sets all of `cloud` but its points, of which count_points(view_index) returns the number. Throws if there are none.
void describe_parts(const std::vector<StereoView>& views, auto count_points, Cloud& cloud) {
  cloud.resolution = std::numeric_limits<double>::infinity();
  bool is_empty = true;
  for (std::uint32_t view_index = 0; view_index < views.size(); ++view_index) {
    const StereoView& view = views[view_index];
    CloudPart& part = cloud.parts[view_index];
    part.origin = view.camera_from_world.centre();
    part.views = {view_index};
    part.views.append_range(view.sources);
    if (count_points(view_index) == 0) continue;
    is_empty = false;
    cloud.resolution = min(cloud.resolution, view.near / view.camera.fx);
  }
  if (!is_empty) return;
  throw EmptyResult(
      fmt::format("the cloud is empty; fusion's depth filter rejected every pixel: the {} depth maps are empty, or no "
                  "two of them agree. Check that they belong to this model",
                  views.size()));
}

/// Keeps points on the device while there is memory for them, and spills the others in the background.
class PointStore {
 public:
  PointStore(DepthMapsState& state, CloudMemory memory)
      : state_(state),
        context_(state.view_set->get_context()),
        spill_store_(state.view_set->get_spill_store()),
        available_device_bytes_(memory.device_bytes),
        max_spilling_bytes_(sizeof(CloudPoint) * state.level->layout.get_layer_size()) {
    spill_store_.set_available_host_bytes(memory.host_bytes);
  }
  PointStore(const PointStore&) = delete;
  PointStore& operator=(const PointStore&) = delete;
  ~PointStore() {
    for (const Spill& spill : spills_) spill.job.join();
  }

  SharedBlob add_points(int view_index, std::size_t point_count, const PointWriter& write_points) {
    const std::size_t bytes = point_count * sizeof(CloudPoint);
    const bool stays_on_device = bytes < available_device_bytes_;
    if (!stays_on_device) wait_for_spills(max_spilling_bytes_ - bytes);
    const auto buffer = std::make_shared<Buffer<std::byte>>(context_, bytes);
    write_points(buffer->data());
    if (stays_on_device) {
      available_device_bytes_ -= bytes;
      state_.cloud_device_bytes += bytes;
      return {SharedBlob::OnDevice{{buffer, buffer->data()}, DeviceEvent(context_)}, bytes};
    }
    const BlobName name{points_key, view_index};
    const SpilledBlob blob = spill_store_.spill(name, {{buffer->data(), bytes}}, DeviceEvent(context_));
    spills_.push_back({buffer, blob.writing});
    spilling_bytes_ += bytes;
    return spill_store_.share(name, blob, bytes);
  }

  /// Waits until the unfinished spills have at most `max_bytes`, or for all if that is zero.
  void wait_for_spills(std::size_t max_bytes) {
    for (; !spills_.empty() && (spilling_bytes_ > max_bytes || max_bytes == 0); spills_.pop_front()) {
      spills_.front().job.wait();
      spilling_bytes_ -= spills_.front().buffer->size();
    }
  }

 private:
  struct Spill {
    std::shared_ptr<Buffer<std::byte>> buffer;
    TransferJob job;
  };

  DepthMapsState& state_;
  const Context& context_;
  SpillStore& spill_store_;
  std::size_t available_device_bytes_, max_spilling_bytes_;
  std::size_t spilling_bytes_ = 0;
  std::deque<Spill> spills_;
};

}  // namespace

FusedCloud::FusedCloud(const DepthMaps& maps, CloudMemory memory)
    : context_(maps.context()),
      cloud_{.parts = std::vector<CloudPart>(maps.views().size())},
      points_(maps.views().size()) {
  const ViewSet& view_set = *maps.get_state().view_set;
  const BlobStore& blob_store = view_set.get_blob_store();
  const bool is_write_through = view_set.is_streamed() && !view_set.is_write_back();
  PointStore store(maps.get_state(), is_write_through ? CloudMemory() : memory);
  fuse_views(
      maps.get_state(), [&](int view) { return is_write_through && blob_store.contains(points_key, view); },
      [&](int view, std::size_t count, const PointWriter& write) {
        points_[view] = store.add_points(view, count, write);
      });
  store.wait_for_spills(0);
  if (is_write_through) {
    std::vector<double> sizes(points_.size());
    for (const int view : view_set.get_local_view_indices())
      sizes[view] = static_cast<double>(blob_store.get_size(points_key, view).value_or(0));
    view_set.get_communicator().barrier();
    view_set.get_communicator().all_reduce_sum(sizes);
    for (int view = 0; view < std::ssize(sizes); ++view)
      points_[view] = view_set.get_spill_store().share({points_key, view}, {}, static_cast<std::size_t>(sizes[view]));
  }
  for (const SharedBlob& points : points_) size_ += points.size() / sizeof(CloudPoint);
  describe_parts(maps.views(), [&](std::size_t view) { return points_[view].size(); }, cloud_);
  reduce_device_cache(maps);
}

void FusedCloud::sample_points(std::size_t stride,
                               const std::function<void(const CloudPart&, const CloudPoint&)>& visit) const {
  struct Location {
    std::size_t part_index, offset;
  };
  std::vector<Location> locations;
  for (std::size_t part_index = 0, offset = 0; part_index < points_.size(); offset -= points_[part_index++].size()) {
    for (; offset < points_[part_index].size(); offset += stride * sizeof(CloudPoint))
      locations.push_back({part_index, offset});
  }
  const Buffer<CloudPoint> device_samples(context_, locations.size());
  std::vector<MemoryCopy> copies;
  for (std::size_t i = 0; i < locations.size(); ++i) {
    if (const std::byte* const bytes = points_[locations[i].part_index].find_device_bytes())
      copies.push_back({device_samples.data() + i, bytes + locations[i].offset, sizeof(CloudPoint)});
  }
  copy_on_device(context_, copies);
  Array<CloudPoint> samples = device_samples.download_first(locations.size());
  context_.threads().for_each(locations.size(), [&](std::size_t i) {
    const SharedBlob& points = points_[locations[i].part_index];
    if (points.find_device_bytes() == nullptr)
      points.copy_range(locations[i].offset, std::as_writable_bytes(std::span(&samples[i], 1)));
  });
  for (std::size_t i = 0; i < locations.size(); ++i) visit(cloud_.parts[locations[i].part_index], samples[i]);
}

}  // namespace mvs

Cloud fuse(const DepthMaps& maps) {
  const Context& context = maps.context();
  Cloud cloud{.parts = std::vector<CloudPart>(maps.views().size())};
  const auto store_points = [&](int view_index, std::size_t point_count, const mvs::PointWriter& write_points) {
    Array<CloudPoint>& points = cloud.parts[view_index].points;
    points.resize(point_count);
    if (!context.on_gpu()) return write_points(points.data());
    const Buffer<CloudPoint> device_points(context, point_count);
    write_points(device_points.data());
    device_points.download(points);
  };
  mvs::fuse_views(maps.get_state(), [](int /*view_index*/) { return false; }, store_points);
  mvs::describe_parts(maps.views(), [&](std::size_t view) { return cloud.parts[view].points.size(); }, cloud);
  return cloud;
}

}  // namespace rayknit
