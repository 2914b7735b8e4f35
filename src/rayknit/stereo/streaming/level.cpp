#include "rayknit/stereo/streaming/level.h"

#include <utility>

#include "rayknit/stereo/streaming/reference_views.h"

namespace rayknit::mvs {

Level::Level(const ViewSet& views, int level_index, LevelUse use)
    : view_set(views),
      index(level_index),
      layout(view_set.get_layout(index)),
      colors(view_set, index),
      maps(view_set, index) {
  if (use != LevelUse::matching) return;
  grays = {view_set, index, SlotLifetime::permanent};
  distinctiveness = {view_set, index};
  texture = view_set.get_context().backend().make_texture(
      {layout.get_pitch(), layout.get_row_count(), view_set.get_slot_count(index)});
}

void Level::release_matching_data() {
  grays = {};
  distinctiveness = {};
  texture.reset();
}

void Level::select_batch(const Batch& batch) {
  if (std::exchange(selected_batch_, &batch) != &batch) references_ = upload_reference_views(view_set, batch, index);
}

void Level::select_single_view(int view_index) {
  selected_batch_ = nullptr;
  references_ = upload_reference_views(view_set, {.view_indices = {view_index}, .reference_count = 1}, index);
}

void Level::load_texture(const Batch& batch) {
  if (std::exchange(texture_batch_, &batch) != &batch)
    texture->load(grays.get_first_layer(), static_cast<int>(batch.view_indices.size()));
}

LevelView Level::get_level_view(ViewGroup group) const {
  return {.references = references_.data() + group.first_slot,
          .pitch = layout.get_pitch(),
          .layer_size = static_cast<int>(layout.get_layer_size()),
          .first_slot = group.first_slot,
          .colors = colors.get_origin(),
          .maps = maps.get_origin()};
}

std::vector<ViewGroup> Level::divide_into_groups(const Batch& batch) const {
  const int max_size = view_set.get_group_size(index);
  const int group_count = (batch.reference_count + max_size - 1) / max_size;
  std::vector<ViewGroup> groups;
  for (int i = 0; i < group_count; ++i) {
    const int first_slot = batch.reference_count * i / group_count;
    groups.push_back({first_slot, batch.reference_count * (i + 1) / group_count - first_slot});
  }
  return groups;
}

}  // namespace rayknit::mvs
