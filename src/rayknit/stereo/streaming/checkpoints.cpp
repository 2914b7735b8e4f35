#include "rayknit/stereo/streaming/checkpoints.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "rayknit/stereo/streaming/image_cache.h"

namespace rayknit::mvs {
namespace {

constexpr const char* checkpoint_key = "checkpoint";

/// Frees images that no later pass reads. Only if the blob store has all of them does it keep them for a resumed run,
/// which otherwise computes them again.
void release_pyramid_images(const ViewSet& view_set, const std::string& key) {
  view_set.get_cache().discard_images(key);
  if (view_set.is_write_back()) view_set.get_blob_store().erase(key);
}

}  // namespace

std::string get_colors_key(int level_index) { return fmt::format("colours-{}", level_index); }

std::string get_grays_key(int level_index) { return fmt::format("greys-{}", level_index); }

std::string CheckpointPosition::get_maps_key() const { return fmt::format("maps-{}-{}", level_index, pass_index); }

// Only the last pass of a level changes the distinctiveness.
std::string CheckpointPosition::get_distinctiveness_key() const {
  return fmt::format("evidence-{}-{}", level_index, pass_index == finished ? pass_index : 0);
}

Checkpoints::Checkpoints(const ViewSet& view_set) : view_set_(view_set) {
  const auto stored = view_set.get_blob_store().get_values<CheckpointPosition>(checkpoint_key, 0);
  if (!stored.empty()) resumed_ = stored.front();
  current_ = latest_ = resumed_;
}

bool Checkpoints::is_pass_complete(const Level& level, int pass_index) const {
  const CheckpointPosition position{level.index, pass_index};
  return resumed_ && resumed_->get_sequence_number() > position.get_sequence_number();
}

void Checkpoints::restore_level(Level& level, int pass_index) const {
  const CheckpointPosition position{level.index, pass_index};
  if (!resumed_ || resumed_->get_sequence_number() != position.get_sequence_number()) return;
  level.maps.set_key(position.get_maps_key());
  level.distinctiveness.set_key(position.get_distinctiveness_key());
  if (view_set_.is_streamed()) return;
  const std::span<const int> view_indices = view_set_.get_batches().front().get_references();
  level.maps.load_images(view_indices);
  level.distinctiveness.load_images(view_indices);
}

void Checkpoints::save_level(Level& level, int pass_index) {
  const CheckpointPosition position{level.index, pass_index};
  std::set<std::string> stale_keys;
  if (current_) stale_keys.insert_range(current_->list_keys());
  current_ = position;
  if (is_checkpoint_due(level, position)) {
    write_images(level, position);
    view_set_.get_communicator().barrier();
    if (view_set_.get_communicator().is_root())
      view_set_.get_blob_store().put_values(checkpoint_key, 0, std::array{position});
    if (latest_) stale_keys.insert_range(latest_->list_keys());
    latest_ = position;
    save_timer_ = {};
  }
  for (const std::string& key : position.list_keys()) stale_keys.erase(key);
  for (const std::string& key : stale_keys) erase_images(key);
  if (pass_index != 0) return;
  release_pyramid_images(view_set_, get_colors_key(level.index + 1));
  release_pyramid_images(view_set_, get_grays_key(level.index + 1));
}

void Checkpoints::discard_last_state() {
  if (!current_) return;
  for (const std::string& key : current_->list_keys()) erase_images(key);
  release_pyramid_images(view_set_, get_grays_key(0));
  view_set_.get_spill_store().release_unused_memory();
}

bool Checkpoints::is_checkpoint_due(const Level& level, CheckpointPosition position) const {
  std::size_t bytes = 0;
  if (view_set_.is_write_back()) {
    for (const std::string& key : position.list_keys()) bytes += view_set_.get_cache().count_unpersisted_bytes(key);
  } else if (view_set_.is_streamed()) {
    return true;
  } else {
    bytes = view_set_.get_views().size() * (level.maps.get_slot_bytes() + level.distinctiveness.get_slot_bytes());
  }
  const Storage& storage = view_set_.get_storage();
  return save_timer_.get_elapsed_seconds() >=
         max(storage.checkpoint_seconds, static_cast<double>(bytes) / storage.checkpoint_bytes_per_second);
}

void Checkpoints::write_images(const Level& level, CheckpointPosition position) const {
  if (view_set_.is_streamed()) {
    for (const std::string& key : position.list_keys()) view_set_.get_cache().persist_images(key);
    view_set_.get_cache().finish_writes();
    return;
  }
  const std::span<const int> view_indices = view_set_.get_batches().front().get_references();
  level.maps.store_images(view_indices, position.get_maps_key());
  level.distinctiveness.store_images(view_indices, position.get_distinctiveness_key());
}

void Checkpoints::erase_images(const std::string& key) const {
  view_set_.get_cache().discard_images(key);
  if (!view_set_.get_communicator().is_root() || (latest_ && std::ranges::contains(latest_->list_keys(), key))) return;
  view_set_.get_blob_store().erase(key);
}

}  // namespace rayknit::mvs
