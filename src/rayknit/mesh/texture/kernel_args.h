#pragma once

// The arguments of the kernels in mesh/texture/kernels/.

#include <cstdint>

#include "rayknit/mesh/raster/kernel_args.h"

namespace rayknit::texturing {

/// The side of a cell, in the pixels of a photo or the texels of an atlas. Exposure and outliers are estimated by cell.
inline constexpr int cell_size = 4;
/// The side of a tile in texels. All texels of a tile are blended from the same list of views.
inline constexpr int tile_size = 16;
/// The number of texels by which a chart is extended. Two mipmap levels then mix no charts, and a third hardly any.
inline constexpr int chart_padding = 4;
/// The number of consecutive triangles that are culled together.
inline constexpr int cluster_size = 256;
/// The number of views that are kept for each triangle.
inline constexpr int candidate_count = 8;
inline constexpr std::int32_t no_view = -1;

/// An image of packed colors, with at least 2 x 2 pixels.
struct ColorImage {
  std::uint32_t* pixels;
  int width, height;
};

/// Planes of floats, one after another. They are preceded and followed by `margin` readable elements.
struct FloatPlanes {
  static constexpr int margin = 64;
  float* values;
  int width, height;

  [[nodiscard]] HOST_DEVICE float* get_row(int plane, int y) const {
    return values + (std::ptrdiff_t{plane} * height + y) * width;
  }
};

/// What determines whether and how densely a view samples a point.
struct ViewGeometry {
  /// Projects into the photo.
  meshing::MeshProjection projection;
  /// The depth of the mesh, in the photo's field of view.
  const float* depths;
  int depth_width, depth_height;
  /// The size of a pixel of `depths` at depth 1.
  float depth_pixel_size;
  /// The product of the photo's two focal lengths.
  float squared_focal_length;
};

/// The triangles of the clusters that intersect a view's frustum.
struct ClusterList {
  const Float4* vertices;
  const std::int32_t* triangles;
  const std::int32_t* cluster_indices;
};

/// A triangle in its atlas. Texel centers are at half-integers.
struct AtlasTriangle {
  /// x u + y v + z is the signed distance of the point (u, v) from an edge, positive outside. w has
  /// the bits of the index of the view that the triangle's chart is projected into.
  Float4 edges[3];
  /// The minimum u and v, then the maximum u and v.
  Float4 bounds;
  /// The u of the three corners, and in w the bits of the first row of the atlas in the stack of all atlases.
  Float4 u;
  /// The v of the three corners, and in w the bits of the packed normal.
  Float4 v;
};

/// The bits of a packed normal above its three bytes.
inline constexpr int has_triangle_flag = 1 << 24, is_seen_flag = 1 << 25;

struct AtlasTile {
  /// The first texel, in the tile's atlas.
  int x, y;
  /// The row of that texel in the stack of all atlases.
  int stack_y;
  /// The ranges of the tile's triangles and views in the lists of a batch.
  int triangle_begin, triangle_end, view_begin, view_end;
};

/// The points of the mesh at the texels or the cells of a batch of tiles, tile after tile.
struct SurfacePoints {
  float* coordinates[3];
  /// A packed normal, or zero where no triangle is near.
  std::int32_t* normals;
  /// The view that the point's chart is projected into, or no_view.
  std::int32_t* chart_view_indices;
};

/// A tile that a view contributes to, and the index of that view in the batch's lists of views.
struct TileEntry {
  int tile_index, list_index;
};

// These kernels work in a view (view_maps.cpp).

struct GatherClusters {
  static constexpr const char* name = "gather clusters";
  ClusterList clusters;
  std::int32_t* triangles;
};

/// Copies a photo whose rows are `pitch` pixels apart.
struct CopyPhoto {
  static constexpr const char* name = "copy photo";
  const std::uint32_t* pixels;
  int pitch;
  ColorImage photo;
};

/// Stores the depths of a map of stereo's PackedPlane, whose rows are `pitch` apart, or zero where there is none.
struct UnpackDepths {
  static constexpr const char* name = "unpack depths";
  const std::uint64_t* planes;
  int pitch;
  float focal_baseline;
  float* depths;
  int width;
};

/// Stores the index in the mesh of the triangle that each cell shows, or a negative value.
struct FindCellTriangles {
  static constexpr const char* name = "find cell triangles";
  const std::int32_t* cluster_indices;
  ViewGeometry view;
  /// For each pixel of `view.depths`, an index into the triangles of the clusters, or a negative value.
  const std::int32_t* listed_indices;
  std::int32_t* cell_triangles;
  int width;
};

/// Stores each cell's mean color. Its alpha is the RMS gradient, from 1 to 255, or zero if a pixel is masked.
struct ReducePhoto {
  static constexpr const char* name = "reduce photo";
  ColorImage photo, cells;
};

/// Stores each cell's reliability, from 0 to 1: the fourth root of its weight.
struct ComputeReliability {
  static constexpr const char* name = "compute reliability";
  ViewGeometry view;
  ColorImage cells;
  /// The view's own depth map, or null. It has the size of `view.depths`.
  const float* measured_depths;
  /// Maps a position in the photo to one in `measured_depths`, both from the image's corner.
  Vec2f measured_scale, measured_offset;
  FloatPlanes reliabilities;
};

/// Applies the 3 x 3 binomial filter with its taps `stride` apart. Values outside the image are zero.
struct BlurPlanes {
  static constexpr const char* name = "blur planes";
  FloatPlanes input, output;
  int stride;
};

/// Copies `cells`, with the feathered reliability as alpha.
struct StoreReliability {
  static constexpr const char* name = "store reliability";
  ColorImage cells;
  FloatPlanes reliabilities, blurred_reliabilities;
  ColorImage output;
};

/// The views with the highest scores of each triangle of a cluster, by descending score and then by ascending index.
struct ClusterCandidates {
  /// Zero in an unused slot.
  float scores[candidate_count][cluster_size];
  std::int32_t view_indices[candidate_count][cluster_size];
  /// The mean color and RMS gradient, as in ReducePhoto.
  std::int32_t colors[candidate_count][cluster_size];
  /// The area in pixels in the first view, or zero.
  float pixel_areas[cluster_size];
};

/// Adds a view to the candidates of its triangles.
struct MeasureTriangles {
  static constexpr const char* name = "measure triangles";
  ClusterList clusters;
  ViewGeometry view;
  int view_index;
  /// The results of ReducePhoto and of StoreReliability.
  ColorImage cells, reliable_cells;
  ClusterCandidates* candidates;
  /// A zeroed bit for each triangle of `clusters`, which is set if the view shows it without occlusion.
  std::uint32_t* unoccluded_bits;
};

/// The planes of residuals: three for a weighted color, its weight, and two for measuring misregistration.
inline constexpr int residual_plane_count = 6;

/// Where a cell shows the mesh, stores the consensus minus the view's color with a weight of one, and then the
/// intensities of that residual and of the view's color.
struct ComputeResiduals {
  static constexpr const char* name = "compute residuals";
  const Float4* vertices;
  const std::int32_t* triangles;
  const AtlasTriangle* atlas_triangles;
  /// Projects into the view's cells.
  meshing::MeshProjection projection;
  /// The result of FindCellTriangles.
  const std::int32_t* triangle_indices;
  ColorImage reliable_cells, consensus;
  Vec3f gain;
  FloatPlanes residuals;
};

/// Stores the blurred residuals with weights that exclude outliers, and then the squares of what the blur removed from
/// the two intensities. `residuals` is replaced.
struct WeightResiduals {
  static constexpr const char* name = "weight residuals";
  ColorImage reliable_cells;
  FloatPlanes blurred_residuals, residuals;
};

/// The color channels of a correction are 128 plus this multiple of the offset to add to the view's colors.
inline constexpr float correction_scale = 2;

/// Stores for each cell the offset that levels the view, and as alpha its reliability after outlier rejection.
/// Returns a weighted sum of the fraction of the view's detail that the consensus lacks, and the sum of the weights.
struct StoreCorrections {
  static constexpr int sum_count = 2;
  static constexpr const char* name = "store corrections";
  ColorImage reliable_cells;
  FloatPlanes residuals, smooth_residuals;
  ColorImage corrections;
};

// These kernels work in the atlases (texels.cpp). A row of the grid is a tile, unless stated otherwise.

/// Finds the nearest point of the mesh for each square of `spacing` x `spacing` texels.
template <int spacing>
struct LocateTexels {
  static constexpr const char* name = "locate texels";
  const Float4* vertices;
  const std::int32_t* triangles;
  const AtlasTriangle* atlas_triangles;
  const AtlasTile* tiles;
  const std::int32_t* triangle_lists;
  SurfacePoints points;
  /// For cells only: receives the interpolated vertex colors, with the alpha of FillCells.
  std::int32_t* vertex_colors;
};

/// Stores a view's color of each cell, with the fourth root of its weight as alpha.
struct SampleCells {
  static constexpr const char* name = "sample cells";
  const TileEntry* entries;
  SurfacePoints points;
  ViewGeometry view;
  ColorImage reliable_cells;
  Vec3f gain;
  /// Has the cells of a tile for each element of the lists of views.
  std::int32_t* samples;
};

/// Stores the robust mean of each cell's samples, or its vertex color if it has none.
struct ComputeConsensus {
  static constexpr const char* name = "compute consensus";
  const AtlasTile* tiles;
  const std::int32_t* samples;
  const std::int32_t* vertex_colors;
  ColorImage consensus;
};

/// The cells of a chart in its atlas.
struct CellRectangle {
  int x, y, width, height;
};

/// Stores one plus the index of each rectangle in its cells.
struct MarkCharts {
  static constexpr const char* name = "mark charts";
  static constexpr int grain_size = 16;
  const CellRectangle* rectangles;
  std::int32_t* chart_ids;
  int width;
};

/// Averages each cell with those of its chart that are `stride` away. Alpha is a color's weight, and a cell whose alpha
/// is 255 is constant. The grid is the cells of one atlas.
struct FillCells {
  static constexpr const char* name = "fill cells";
  const std::int32_t* chart_ids;
  ColorImage input, output;
  int stride;
};

/// The weighted sums of the three channels, and the sum of the weights.
struct TexelSums {
  float* values[4];
};

struct AccumulateTexels {
  static constexpr const char* name = "accumulate texels";
  const TileEntry* entries;
  SurfacePoints points;
  ViewGeometry view;
  int view_index;
  ColorImage photo, corrections;
  /// The factor on the weight in the charts that are projected into this view.
  float dominance;
  Vec3f gain;
  /// A weight is the square of this factor times the view's pixels per area.
  float density_scale;
  TexelSums sums;
};

/// Stores the colors of whole rows of the stack of atlases, from `first_row` on. The grid is those texels.
struct ResolveTexels {
  static constexpr const char* name = "resolve texels";
  /// For each tile position in those rows, the index of the batch's tile, or a negative value.
  const std::int32_t* tile_indices;
  TexelSums sums;
  ColorImage consensus;
  int first_row;
  ColorImage output;
};

}  // namespace rayknit::texturing
