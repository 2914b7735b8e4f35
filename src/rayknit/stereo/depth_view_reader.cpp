#include "rayknit/stereo/depth_view_reader.h"

#include "rayknit/compute/launch.h"
#include "rayknit/stereo/depth_maps_state.h"
#include "rayknit/stereo/fusion/map_exporter.h"
#include "rayknit/stereo/streaming/image_cache.h"

namespace rayknit::mvs {
namespace {

/// Starts to upload the views after `view_index` into the cache.
void prefetch_next_views(const ViewSet& view_set, std::span<SlotCache* const> images, int view_index) {
  constexpr std::size_t max_view_count = 4;
  ImageCache& cache = view_set.get_cache();
  std::size_t view_bytes = 0;
  for (const SlotCache* slots : images) view_bytes += slots->get_slot_bytes();
  const int end = view_index + 1 + static_cast<int>(min(max_view_count, cache.get_capacity() / 2 / view_bytes));
  for (int i = view_index + 1; i < end && i < std::ssize(view_set.get_views()); ++i) {
    for (const SlotCache* slots : images) {
      cache.prefetch_image({slots->get_key(), i}, slots->get_slot_bytes(), 0);
      cache.set_next_use({slots->get_key(), i}, {});
    }
  }
}

/// Makes one view's images readable on the device, and returns the index of its first pixel in their slots.
std::size_t load_view(DepthMapsState& state, int view_index, ViewContents contents) {
  Level& level = *state.level;
  if (!level.view_set.is_streamed()) return view_index * level.layout.get_layer_size();
  std::vector<SlotCache*> images = {&level.maps};
  if (contents == ViewContents::map_and_photo) images.push_back(&level.colors);
  if (view_index == state.last_read_index && (state.has_read_colors || contents == ViewContents::map)) return 0;
  std::vector<SlotImage> slot_images;
  for (SlotCache* slots : images) {
    slots->reserve_slots(1);
    slot_images.push_back(slots->make_slot_image(0, slots->get_key(), view_index));
  }
  const int previous_index = std::exchange(state.last_read_index, -1);
  level.view_set.get_cache().load_images(slot_images);
  state.last_read_index = view_index;
  state.has_read_colors = contents == ViewContents::map_and_photo;
  if (previous_index < view_index) prefetch_next_views(level.view_set, images, view_index);
  return 0;
}

}  // namespace

const Context& DepthViewReader::get_context() const { return state_.view_set->get_context(); }

int DepthViewReader::get_view_count() const { return static_cast<int>(state_.view_set->get_views().size()); }

const std::vector<int>& DepthViewReader::get_local_view_indices() const {
  return state_.view_set->get_local_view_indices();
}

std::size_t DepthViewReader::get_max_pixel_count() const { return state_.level->layout.get_layer_size(); }

bool DepthViewReader::has_map(int view_index) const {
  return !state_.view_set->get_views().at(view_index).sources.empty();
}

DeviceDepthView DepthViewReader::read_view(int view_index, ViewContents contents) const {
  const StereoView& view = state_.view_set->get_views().at(view_index);
  const Level& level = *state_.level;
  const std::size_t offset = load_view(state_, view_index, contents);
  Buffer<float> channels(get_context(), ExportMap::channel_count * view.camera.pixels());
  launch(get_context(), {view.camera.width, view.camera.height},
         make_map_export(view, map_kind_, level.maps.get_origin() + offset, level.layout.get_pitch(), channels.data()));
  return {.camera = view.camera,
          .camera_from_world = view.camera_from_world,
          .channels = std::move(channels),
          .colors = contents == ViewContents::map_and_photo ? level.colors.get_origin() + offset : nullptr,
          .color_pitch = level.layout.get_pitch()};
}

DevicePlaneView DepthViewReader::read_planes(int view_index) const {
  const StereoView& view = state_.view_set->get_views().at(view_index);
  const Level& level = *state_.level;
  const std::size_t offset = load_view(state_, view_index, ViewContents::map_and_photo);
  return {.planes = level.maps.get_origin() + offset,
          .colors = level.colors.get_origin() + offset,
          .pitch = level.layout.get_pitch(),
          .focal_baseline = narrow(view.camera.fx * view.baseline)};
}

}  // namespace rayknit::mvs
