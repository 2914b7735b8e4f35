#pragma once

// Renders a digital surface model (DSM) and a true orthophoto from depth maps and photos.

#include <memory>

#include "rayknit/core/partition.h"
#include "rayknit/mesh/maps/layout.h"

namespace rayknit::ortho {

/// The DSM's value outside the coverage.
inline constexpr float dsm_no_data = -9999;
/// The side of a region is this times a power of two.
inline constexpr int min_region_size = 256;

struct MapRenderOptions {
  bool has_heights = true, has_colors = true;
  /// The side of a cell. Zero selects the ground sample distance, rounded down to two significant digits.
  double resolution_m = 0;
  /// The length of the unit in which heights are returned.
  double meters_per_height_unit = 1;
  /// The memory that may be allocated on the host and on the device. The result does not depend on it.
  std::size_t host_memory = SIZE_MAX, device_memory = SIZE_MAX;
  /// All these ranks must construct the renderer together. The result does not depend on their number.
  MapRanks ranks = {};
};

/// The images that were not requested are empty.
struct RenderedRegion {
  Image<float> heights;
  /// A cell outside the coverage is zero, and the others are opaque.
  Photo colors;
};

/// The constructor reads all views, for what is common to the map: its grid, its coverage and the colors' levels. After
/// that, the cells of any window can be rendered on their own, in any order, with the same result.
class MapRenderer {
 public:
  /// `views` must outlive the renderer. Throws what compute_map_layout() does, and InputError if the memory is too
  /// small.
  MapRenderer(const Context& context, const MapViews& views, const MapRenderOptions& options = {});
  ~MapRenderer();

  [[nodiscard]] const MapLayout& get_layout() const;
  [[nodiscard]] double get_covered_area() const;
  [[nodiscard]] int get_median_overlap() const;

  /// Returns the aligned squares that the coverage intersects, clipped to the grid. They are as large as is efficient
  /// within the memory, and in Z-order, so consecutive ones share views.
  [[nodiscard]] std::vector<Window> list_regions() const;
  /// Returns this rank's range of list_regions(). The ranges ascend with the rank, and take about equal times.
  [[nodiscard]] RankRange get_local_region_range() const;

  [[nodiscard]] RenderedRegion render_region(const Window& window);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace rayknit::ortho
