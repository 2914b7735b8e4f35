#pragma once

#include <array>
#include <optional>
#include <string>

#include "rayknit/core/timer.h"
#include "rayknit/stereo/streaming/level.h"

namespace rayknit::mvs {

std::string get_colors_key(int level_index);
std::string get_grays_key(int level_index);

/// The state of stereo before one pass of one level. It is stored bitwise.
struct CheckpointPosition {
  int level_index;
  int pass_index;

  /// The pass index of the state after the last pass of level 0.
  static constexpr int finished = 1000;

  /// Returns a number that increases with the progress of stereo, which proceeds from the coarsest level to level 0.
  [[nodiscard]] int get_sequence_number() const { return pass_index - (finished + 1) * level_index; }
  [[nodiscard]] std::string get_maps_key() const;
  [[nodiscard]] std::string get_distinctiveness_key() const;
  [[nodiscard]] std::array<std::string, 2> list_keys() const { return {get_maps_key(), get_distinctiveness_key()}; }
};

/// Between two passes, the whole state of stereo is one level's maps and distinctiveness. This class records the latest
/// such state that is complete in the blob store, so that an interrupted run can resume from it.
class Checkpoints {
 public:
  /// Reads the checkpoint of an interrupted run, if there is one.
  explicit Checkpoints(const ViewSet& view_set);

  /// Returns whether an interrupted run has completed any pass.
  [[nodiscard]] bool is_resuming() const { return resumed_.has_value(); }
  /// Returns whether an interrupted run has completed this pass.
  [[nodiscard]] bool is_pass_complete(const Level& level, int pass_index) const;

  /// If the interrupted run's checkpoint is the state before this pass, restores that state in `level`.
  void restore_level(Level& level, int pass_index) const;
  /// All ranks must call this when `level` contains the state before this pass. It erases the images that neither a
  /// later pass nor a resumed run needs. Unless every batch is written to the blob store, it writes a checkpoint only
  /// at the interval that Storage specifies.
  void save_level(Level& level, int pass_index);
  /// Call it once the filter has read the last state.
  void discard_last_state();

 private:
  [[nodiscard]] bool is_checkpoint_due(const Level& level, CheckpointPosition position) const;
  void write_images(const Level& level, CheckpointPosition position) const;
  /// Frees the images of `key`, and erases them from the blob store unless they are the latest checkpoint's.
  void erase_images(const std::string& key) const;

  const ViewSet& view_set_;
  /// The checkpoints of the interrupted run and of this one, and the state before the current pass.
  std::optional<CheckpointPosition> resumed_, latest_, current_;
  Timer save_timer_;
};

}  // namespace rayknit::mvs
