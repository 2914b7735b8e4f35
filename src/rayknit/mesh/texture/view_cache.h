#pragma once

#include <array>

#include "rayknit/mesh/texture/clusters.h"

namespace rayknit::texturing {

/// Owns a ColorImage in device memory, with margins for loads that extend past its ends.
class DeviceColorImage {
 public:
  DeviceColorImage() = default;
  DeviceColorImage(const Context& context, int width, int height)
      : pixels_(context, static_cast<std::size_t>(width) * height + 2 * FloatPlanes::margin),
        image_{pixels_.data() + FloatPlanes::margin, width, height} {}

  [[nodiscard]] const ColorImage& get() const { return image_; }
  [[nodiscard]] Grid get_grid() const { return {image_.width, image_.height}; }
  [[nodiscard]] bool empty() const { return pixels_.size() == 0; }

 private:
  Buffer<Rgba> pixels_;
  ColorImage image_{};
};

/// Allocates uninitialized planes of the size of `grid`, one for each of its layers.
FloatPlanes allocate_planes(Scratch& scratch, Grid grid);

/// A view's images on the device.
struct LoadedView {
  TextureView view;
  /// The camera whose pixels are the cells of the photo.
  Pinhole cell_camera;
  /// This exists only during the first visit after loading.
  std::vector<std::int32_t> cluster_indices;
  DeviceColorImage photo = {};
  /// The result of ReducePhoto, which also exists only then.
  DeviceColorImage cells = {};
  /// The results of StoreReliability and of FindCellTriangles.
  DeviceColorImage reliable_cells = {};
  Buffer<std::int32_t> cell_triangles = {};
  /// The result of StoreCorrections. It is empty until a user of the cache computes it.
  DeviceColorImage corrections = {};
  /// The fraction of the view's detail that the consensus lacks.
  float detail_loss = 0;
  Buffer<float> mesh_depths = {};
  ViewGeometry geometry = {};
};

/// Whether a visit of a view reads LoadedView::photo.
enum class PhotoUse { unused, used };

/// Loads views on demand, and keeps as much as fits in its memory: first the cells of all views, which are small and
/// would need both the photo and the depth map again, then photos, and last the depths of the mesh.
class ViewCache {
 public:
  /// Returns the bytes of a LoadedView, and those that loading one needs in addition.
  static std::size_t estimate_resident_bytes(const TextureView& view);
  static std::size_t estimate_loading_bytes(const TextureView& view);

  /// `cache_bytes` bounds what stays loaded, for about `view_fraction` of the views. Up to `read_count` photos are
  /// read in parallel.
  ViewCache(const Context& context, const ClusteredMesh& mesh, const TextureViews& views, std::size_t cache_bytes,
            double view_fraction, std::size_t read_count);

  /// Calls body(view_index, view) for the ascending `view_indices`, which are among list_views_along_mesh().
  void for_each_view(std::span<const int> view_indices, PhotoUse photo_use,
                     const std::function<void(int, LoadedView&)>& body);
  /// Frees the memory of a view for others.
  void release_view(int view_index);

  /// Returns the views whose frustum is not empty, in the order of the triangles that they contain.
  [[nodiscard]] std::vector<int> list_views_along_mesh() const;
  [[nodiscard]] int get_view_count() const { return static_cast<int>(views_.views.size()); }
  /// Returns whether no image has had to be discarded.
  [[nodiscard]] bool has_all_views() const { return has_all_views_; }
  [[nodiscard]] double get_read_seconds() const { return read_seconds_; }

 private:
  /// The parts of a LoadedView, in the order in which they are kept.
  enum Tier : std::uint8_t { cell_tier, photo_tier, depth_tier, tier_count };

  struct Entry {
    LoadedView loaded;
    /// The number of tiers that are kept.
    int kept_tier_count = 0;
  };

  static std::array<std::size_t, tier_count> estimate_tier_bytes(const TextureView& view);

  void read_photos(std::span<const int> view_indices, const DevicePhotoConsumer& consume);
  void store_photo(LoadedView& loaded, DevicePhoto photo) const;
  /// Computes the images that are missing, except for the photo.
  void complete_view(int view_index);
  void compute_reliable_cells(int view_index, LoadedView& loaded) const;
  /// Keeps further tiers of a view while they fit, and discards the rest.
  void trim_view(Entry& entry);
  static void discard_unkept_tiers(Entry& entry);

  const Context& context_;
  const ClusteredMesh& mesh_;
  const TextureViews& views_;
  std::size_t read_count_;
  /// The bytes that are reserved for each tier. A tier may also take those of later ones.
  std::array<std::size_t, tier_count> available_bytes_{};
  /// The median of each view's cluster indices, or a negative value if its frustum is empty.
  std::vector<std::int32_t> median_cluster_indices_;
  std::vector<Entry> entries_;
  bool has_all_views_ = true;
  double read_seconds_ = 0;
};

}  // namespace rayknit::texturing
