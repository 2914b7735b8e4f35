#include "rayknit/stereo/depth_maps.h"

#include <fmt/format.h>

#include "rayknit/compute/launch.h"
#include "rayknit/core/error.h"
#include "rayknit/stereo/depth_maps_state.h"
#include "rayknit/stereo/depth_view_reader.h"
#include "rayknit/stereo/filter/filter.h"
#include "rayknit/stereo/fusion/kernel_args.h"
#include "rayknit/stereo/pyramid.h"
#include "rayknit/stereo/streamed_stereo.h"
#include "rayknit/stereo/streaming/for_each_batch.h"
#include "rayknit/stereo/streaming/image_cache.h"

namespace rayknit {

DepthMaps DepthMaps::from(const Context& context, std::vector<StereoView> views, std::span<const Photo> photos,
                          const std::function<DepthMap(int)>& read_map) {
  const mvs::PhotoSource photo_source = mvs::make_photo_source(photos, views.size());
  return mvs::import_depth_maps(context, std::move(views), photo_source, {.host_cache_bytes = SIZE_MAX}, read_map);
}

DepthMaps::DepthMaps(std::unique_ptr<mvs::DepthMapsState> state) : state_(std::move(state)) {}
DepthMaps::DepthMaps(DepthMaps&& other) noexcept = default;
DepthMaps& DepthMaps::operator=(DepthMaps&& other) noexcept = default;
DepthMaps::~DepthMaps() = default;

void DepthMaps::download(int view_index, DepthMap& map, bool filtered) const {
  const mvs::DepthViewReader reader(*this, filtered ? mvs::MapKind::filtered : mvs::MapKind::unfiltered);
  const mvs::DeviceDepthView view = reader.read_view(view_index, mvs::ViewContents::map);
  map.reshape(view.camera.width, view.camera.height);
  view.channels.download(map.depth.values);
  view.channels.download(map.normal.values, view.camera.pixels());
  view.channels.download(map.confidence.values, 4 * view.camera.pixels());
}

std::vector<DepthMap> DepthMaps::download(bool filtered) const {
  std::vector<DepthMap> maps(views().size());
  for (int i = 0; i < std::ssize(maps); ++i) download(i, maps[i], filtered);
  return maps;
}

const std::vector<StereoView>& DepthMaps::views() const { return state_->view_set->get_views(); }

const Context& DepthMaps::context() const { return state_->view_set->get_context(); }

namespace mvs {
namespace {

void validate_map_size(const char* kind, int view_index, const Image<float>& map, const Pinhole& camera,
                       int channel_count) {
  if (map.width == camera.width && map.height == camera.height && map.channels == channel_count) return;
  throw InputError(fmt::format("the {} map of view {} has {} x {} x {} values, but its camera requires {} x {} x {}",
                               kind, view_index, map.width, map.height, map.channels, camera.width, camera.height,
                               channel_count));
}

}  // namespace

DepthMaps import_depth_maps(const Context& context, std::vector<StereoView> views, const PhotoSource& photos,
                            const Storage& storage, const std::function<DepthMap(int)>& read_map,
                            const StereoListener& listener) {
  auto state = std::make_unique<DepthMapsState>();
  state->view_set = std::make_unique<ViewSet>(context, std::move(views), storage);
  const ViewSet& view_set = *state->view_set;
  state->level = std::make_unique<Level>(view_set, 0, LevelUse::fusion);
  Level& level = *state->level;
  upload_photos(track_masks(photos, *state->view_set), level, listener.on_photo);
  level.maps.set_listener(listener.on_map);

  Buffer<float> channels(context, 4 * level.layout.get_layer_size());
  const auto import_batch = [&](const Batch& batch) {
    for (int slot = 0; slot < batch.reference_count; ++slot) {
      const int view_index = batch.view_indices[slot];
      const Pinhole& camera = view_set.get_views()[view_index].camera;
      const DepthMap map = read_map(view_index);
      validate_map_size("depth", view_index, map.depth, camera, 1);
      validate_map_size("normal", view_index, map.normal, camera, 3);
      channels.upload(map.depth.values);
      channels.upload(map.normal.values, camera.pixels());
      launch(context, {camera.width, camera.height},
             ImportMap{level.get_level_view({slot}), channels.data(), level.maps.get_origin()});
      level.maps.publish_image(view_index);
    }
  };
  const auto publish_batch = [&](const Batch& batch) {
    for (const int view_index : batch.get_references()) level.maps.publish_image(view_index);
    level.maps.flush_published_images(filtered_maps_key);
  };
  for_each_batch({.levels = {&level}, .on_skipped = publish_batch},
                 {{.images = &level.colors, .is_needed = view_set.has_masks()}}, {{&level.maps, filtered_maps_key}},
                 import_batch);
  level.maps.set_listener({});
  view_set.get_communicator().barrier();
  return DepthMaps(std::move(state));
}

bool is_streamed(const DepthMaps& maps) { return maps.get_state().view_set->is_streamed(); }

const Storage& get_storage(const DepthMaps& maps) { return maps.get_state().view_set->get_storage(); }

const Communicator& get_communicator(const DepthMaps& maps) { return maps.get_state().view_set->get_communicator(); }

const std::vector<int>& get_local_view_indices(const DepthMaps& maps) {
  return maps.get_state().view_set->get_local_view_indices();
}

void reduce_device_cache(const DepthMaps& maps) {
  // The later stages seldom need more than this.
  constexpr std::size_t sufficient_bytes = std::size_t{16} << 30;
  const ViewSet& view_set = *maps.get_state().view_set;
  const std::size_t budget = view_set.get_storage().memory.value_or(maps.context().memory());
  ImageCache& cache = view_set.get_cache();
  cache.reduce_capacity(min(cache.get_device_bytes(), max(budget / 6, budget - min(budget, sufficient_bytes))));
}

std::size_t get_device_bytes(const DepthMaps& maps) {
  const ViewSet& view_set = *maps.get_state().view_set;
  const std::size_t slot_count = view_set.is_streamed() ? 1 : view_set.get_slot_count();
  return (sizeof(Rgba) + sizeof(PackedPlane)) * slot_count * view_set.get_layout(0).get_layer_size() +
         view_set.get_cache().get_capacity() + maps.get_state().cloud_device_bytes;
}

}  // namespace mvs
}  // namespace rayknit
