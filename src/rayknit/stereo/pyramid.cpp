#include "rayknit/stereo/pyramid.h"

#include "rayknit/compute/launch.h"
#include "rayknit/stereo/kernel_args.h"
#include "rayknit/stereo/streaming/checkpoints.h"
#include "rayknit/stereo/streaming/for_each_batch.h"
#include "rayknit/stereo/streaming/image_cache.h"

namespace rayknit::mvs {
namespace {

Grid get_grid_with_margin(const Level& level, ViewGroup group) {
  return {level.layout.width + 2 * margin_px, level.layout.height + 2 * margin_px, group.view_count};
}

std::vector<BatchOutput> list_image_outputs(Level& level) {
  std::vector<BatchOutput> outputs = {{&level.colors, get_colors_key(level.index)}};
  if (level.has_matching_data()) outputs.push_back({&level.grays, get_grays_key(level.index)});
  return outputs;
}

void write_photo_to_slot(Level& level, int view_index, const Rgba* pixels, int slot) {
  level.select_single_view(view_index);
  LevelView level_view = level.get_level_view({});
  level_view.first_slot = slot;
  launch(level.view_set.get_context(), get_grid_with_margin(level, {}),
         UploadImage{.level = level_view,
                     .photo = pixels,
                     .colors = level.colors.get_origin(),
                     .grays = level.has_matching_data() ? level.grays.get_origin() : nullptr});
}

void write_photo_to_cache(Level& level, int view_index, const Rgba* pixels, const std::vector<BatchOutput>& outputs) {
  std::vector<SlotImage> images;
  for (const auto& [slots, key] : outputs) {
    slots->reserve_slots(1);
    slots->clear_slots(1);
    if (!slots->is_stored({&view_index, 1}, key)) images.push_back(slots->make_slot_image(0, key, view_index));
  }
  write_photo_to_slot(level, view_index, pixels, 0);
  level.view_set.get_cache().store_images(images);
}

void downsample_level(Level& finer, Level& level) {
  const auto downsample_batch = [&](const Batch& batch) {
    const ViewGroup group{0, batch.reference_count};
    launch(level.view_set.get_context(), get_grid_with_margin(level, group),
           Downsample{.level = level.get_level_view(group),
                      .finer_level = finer.get_level_view(group),
                      .finer_grays = finer.grays.get_origin(),
                      .colors = level.colors.get_origin(),
                      .grays = level.grays.get_origin()});
  };
  for_each_batch({.levels = {&level, &finer}}, {{.images = &finer.colors}, {.images = &finer.grays}},
                 list_image_outputs(level), downsample_batch);
}

}  // namespace

void upload_photos(const PhotoSource& photos, Level& level, const ImageListener& on_photo) {
  const ViewSet& view_set = level.view_set;
  const std::vector<BatchOutput> outputs = list_image_outputs(level);
  for (const auto& [slots, key] : outputs) slots->set_key(key);
  photos(view_set, [&](int view_index, const Rgba* pixels, bool has_mask) {
    if (view_set.is_streamed()) {
      write_photo_to_cache(level, view_index, pixels, outputs);
    } else {
      write_photo_to_slot(level, view_index, pixels, view_index);
    }
    if (on_photo && !has_mask) on_photo(view_index, level.colors.share_image(view_index, level.colors.get_key()));
  });
  view_set.get_cache().finish_writes();
  level.colors.release_slots();
  if (!view_set.is_streamed()) level.select_batch(view_set.get_batches().front());
}

PhotoSource track_masks(const PhotoSource& photos, ViewSet& view_set) {
  return [&](const ViewSet& /*view_set*/, const PhotoConsumer& consume) {
    std::vector<double> mask_counts(view_set.get_views().size());
    photos(view_set, [&](int view_index, const Rgba* pixels, bool has_mask) {
      view_set.set_has_mask(view_index, has_mask);
      mask_counts[view_index] = has_mask ? 1 : 0;
      consume(view_index, pixels, has_mask);
    });
    view_set.get_communicator().barrier();
    view_set.get_communicator().all_reduce_sum(mask_counts);
    for (int i = 0; i < std::ssize(mask_counts); ++i) view_set.set_has_mask(i, mask_counts[i] > 0);
  };
}

Pyramid build_pyramid(const ViewSet& view_set, const PhotoSource& photos, int level_count,
                      const ImageListener& on_photo) {
  Pyramid pyramid;
  pyramid.push_back(std::make_unique<Level>(view_set, 0, LevelUse::matching));
  upload_photos(photos, *pyramid.front(), on_photo);
  for (int i = 1; i < level_count; ++i) {
    pyramid.push_back(std::make_unique<Level>(view_set, i, LevelUse::matching));
    downsample_level(*pyramid[i - 1], *pyramid[i]);
  }
  return pyramid;
}

}  // namespace rayknit::mvs
