#pragma once

#include <memory>
#include <vector>

#include "rayknit/stereo/streaming/view_images.h"

namespace rayknit::mvs {

/// Consecutive reference views of a batch, which one kernel launch processes.
struct ViewGroup {
  int first_slot = 0;
  int view_count = 1;
};

/// Fusion needs only a level's colors and maps.
enum class LevelUse { matching, fusion };

/// The images and the maps of a view set at one pyramid level.
class Level {
 public:
  Level(const ViewSet& views, int level_index, LevelUse use);

  /// Returns whether `grays`, `distinctiveness` and `texture` are allocated.
  [[nodiscard]] bool has_matching_data() const { return texture != nullptr; }
  void release_matching_data();

  /// Uploads the geometry of `batch`, which must be one of the view set's batches. It loads no image.
  void select_batch(const Batch& batch);
  /// Uploads the geometry of any one view as that of slot 0, without slots for its sources. It loads no image.
  void select_single_view(int view_index);

  /// Copies the gray images of `batch`, which must be loaded, into the texture unless it already has them.
  void load_texture(const Batch& batch);

  /// Returns the kernel argument for a group of the selected batch.
  [[nodiscard]] LevelView get_level_view(ViewGroup group) const;
  [[nodiscard]] Grid get_grid(ViewGroup group) const { return {layout.width, layout.height, group.view_count}; }
  /// Divides the reference views of `batch` evenly into groups of at most ViewSet::get_group_size() views.
  [[nodiscard]] std::vector<ViewGroup> divide_into_groups(const Batch& batch) const;

  const ViewSet& view_set;
  /// The index of the level in the pyramid.
  const int index;
  const Layout layout;
  ViewImages<Rgba> colors;
  /// The planes at the end of the previous round.
  ViewImages<PackedPlane> maps;
  ViewImages<std::uint16_t> grays;
  ViewImages<Distinctiveness> distinctiveness;
  /// A copy of the slots of `grays` for bilinear sampling.
  std::unique_ptr<Texture> texture;

 private:
  const Batch* selected_batch_ = nullptr;
  const Batch* texture_batch_ = nullptr;
  Buffer<ReferenceView> references_;
};

}  // namespace rayknit::mvs
