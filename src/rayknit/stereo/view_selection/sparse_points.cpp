#include "rayknit/stereo/view_selection/sparse_points.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "rayknit/core/error.h"
#include "rayknit/image/masks.h"
#include "rayknit/scene/model_editing.h"
#include "rayknit/stereo/depth_view_reader.h"
#include "rayknit/stereo/streamed_stereo.h"
#include "rayknit/stereo/view_selection/nearby_views.h"
#include "rayknit/stereo/view_selection/pose_errors.h"

namespace rayknit::mvs {
namespace {

constexpr int thumbnail_size_px = 256;
constexpr std::size_t max_nearby_view_count = 48;
/// The indices, among a view's nearby views, of its sources. The scene's depth is unknown, so the baselines vary
/// widely.
constexpr std::array<std::size_t, max_source_count> source_neighbor_indices = {0, 1, 2, 3, 4, 6, 9, 15, 26, 47};
/// With wrong poses, the filter keeps less than this fraction of the pixels.
constexpr double sufficient_kept_fraction = 0.25;
/// The number of views that are matched together, excluding their sources. It affects the result, so it is not derived
/// from the memory budget.
constexpr std::size_t chunk_view_count = 96;

/// The views of a whole model at thumbnail size.
struct ThumbnailViews {
  std::vector<StereoView> views = {};
  /// The nearby views of each view, nearest first.
  std::vector<std::vector<int>> neighbors = {};
};

std::vector<Pinhole> compute_thumbnail_cameras(const Model& model) {
  std::vector<Pinhole> cameras;
  for (const PosedImage& image : model.images) {
    const Pinhole camera = model.cameras.at(image.camera_id).paraxial();
    const double scale = min(1. * thumbnail_size_px / max(camera.width, camera.height), 1.);
    const auto scale_side = [&](int side) { return max(static_cast<int>(std::lround(scale * side)), 1); };
    cameras.push_back(camera.resized(scale_side(camera.width), scale_side(camera.height)));
  }
  return cameras;
}

/// Selects the sources and the depth ranges from the poses alone, after applying `convert_pose` to each.
ThumbnailViews select_thumbnail_views(const Threads& threads, const Model& model, const std::vector<Pinhole>& cameras,
                                      Pose (*convert_pose)(const Pose&)) {
  ThumbnailViews result;
  std::vector<StereoView>& views = result.views;
  for (std::size_t i = 0; i < cameras.size(); ++i)
    views.push_back({cameras[i], convert_pose(model.images[i].camera_from_world)});
  result.neighbors = find_nearby_views(threads, views, max_nearby_view_count);
  for (std::size_t i = 0; i < views.size(); ++i) {
    const std::vector<int>& neighbors = result.neighbors[i];
    StereoView& view = views[i];
    const std::size_t source_count = min(neighbors.size(), source_neighbor_indices.size());
    for (std::size_t k = 0; k < source_count; ++k)
      view.sources.push_back(neighbors[min(source_neighbor_indices.at(k), neighbors.size() - source_count + k)]);
    if (view.sources.empty()) continue;
    const StereoView& baseline_source = views[view.sources[min<std::size_t>(source_count / 2, 3)]];
    view.baseline = norm(baseline_source.camera_from_world.centre() - view.camera_from_world.centre());
    // The range extends from a triangulation angle of about 40 degrees to a disparity of half a pixel.
    view.near = 1.5 * view.baseline;
    view.far = max(2 * view.camera.fx * view.baseline, 2 * view.near);
  }
  return result;
}

/// The result of stereo on some views. The keys are view indices.
struct ChunkResult {
  std::map<int, Photo> photos = {};
  /// Empty if the filter rejected every pixel.
  std::map<int, Image<float>> depths = {};
  /// The maps that decide whether a view observes a point. They are unfiltered, since the filter rejects much that is
  /// visible. A view with a wrong pose copies its neighbors' planes, so an unconfirmed view has its filtered map here.
  std::map<int, Image<float>> visibility_depths = {};
  /// The fraction of the pixels that the filter kept.
  double kept_fraction = 0;
};

/// Returns the views of `chunk` and their sources.
std::set<int> add_sources(const ThumbnailViews& thumbnails, std::span<const int> chunk) {
  std::set<int> included(chunk.begin(), chunk.end());
  for (const int view_index : chunk) included.insert_range(thumbnails.views[view_index].sources);
  return included;
}

Image<float> download_depth(const DepthMaps& maps, int view_index, MapKind kind) {
  const DeviceDepthView view = DepthViewReader(maps, kind).read_view(view_index, ViewContents::map);
  Image<float> depth(view.camera.width, view.camera.height);
  view.channels.download(depth.values);
  return depth;
}

/// Runs stereo on the `included` views, without their other sources.
ChunkResult match_chunk(const Context& context, const ThumbnailViews& thumbnails, const std::set<int>& included,
                        const std::vector<Pinhole>& cameras, const ThumbnailSource& read_thumbnails) {
  const std::vector<int> view_indices(included.begin(), included.end());
  ChunkResult result{read_thumbnails(view_indices, cameras)};
  std::vector<StereoView> views;
  for (const int view_index : view_indices) {
    StereoView& view = views.emplace_back(thumbnails.views[view_index]);
    std::erase_if(view.sources, [&](int source) { return !included.contains(source); });
    for (int& source : view.sources)
      source = static_cast<int>(std::ranges::lower_bound(view_indices, source) - view_indices.begin());
    view.has_mask = has_mask(result.photos.at(view_index));
  }
  try {
    const PhotoSource photos =
        make_photo_source([&](int i) -> const Photo& { return result.photos.at(view_indices[i]); });
    const StereoResult stereo_result =
        compute_depth_maps(context, views, photos, {.host_cache_bytes = SIZE_MAX}, {.quality = Quality::fast});
    const std::vector<int> unconfirmed_views = find_unconfirmed_views(views, stereo_result.kept_pixel_counts);
    for (int i = 0; i < std::ssize(view_indices); ++i) {
      const Image<float>& depth = result.depths[view_indices[i]] =
          download_depth(stereo_result.maps, i, MapKind::filtered);
      result.visibility_depths[view_indices[i]] = std::ranges::binary_search(unconfirmed_views, i)
                                                      ? depth
                                                      : download_depth(stereo_result.maps, i, MapKind::unfiltered);
    }
    result.kept_fraction =
        static_cast<double>(stereo_result.counts.supported) / static_cast<double>(stereo_result.counts.pixels);
  } catch (const EmptyResult&) {
    result.kept_fraction = 0;
  }
  return result;
}

struct EstimatedPoint {
  Vec3d position;
  Rgba color;
  /// The views that observe the point, with its pixel in their full-size images.
  std::vector<std::pair<int, Vec2d>> observations = {};
};

/// Returns the point of pixel (x, y) of a view, if enough nearby views have the same depth for it.
std::optional<EstimatedPoint> find_consistent_point(const ThumbnailViews& thumbnails, const ChunkResult& result,
                                                    const Model& model, int view_index, int x, int y) {
  constexpr double max_relative_depth_error = 0.02;
  const StereoView& view = thumbnails.views[view_index];
  const std::vector<int>& neighbors = thumbnails.neighbors[view_index];
  const double z = result.depths.at(view_index).at(x, y);
  const Vec3d position = view.camera_from_world.inverse() * (z * view.camera.ray({x + 0.5, y + 0.5}));
  std::vector<int> consistent_views = {view_index};
  std::ranges::copy_if(neighbors, std::back_inserter(consistent_views), [&](int neighbor) {
    if (!result.depths.contains(neighbor)) return false;
    const Image<float>& depth = result.visibility_depths.at(neighbor);
    const Vec3d point_in_camera = thumbnails.views[neighbor].camera_from_world * position;
    const Vec2d pixel = thumbnails.views[neighbor].camera.project(point_in_camera);
    return point_in_camera.z > 0 && min(pixel.x, pixel.y) >= 0 && pixel.x < depth.width && pixel.y < depth.height &&
           abs(depth.at(static_cast<int>(pixel.x), static_cast<int>(pixel.y)) / point_in_camera.z - 1) <
               max_relative_depth_error;
  });
  if (consistent_views.size() < min<std::size_t>(neighbors.size() / 2 + 2, 3)) return std::nullopt;
  EstimatedPoint point{position, result.photos.at(view_index).at(x, y)};
  for (const int image_index : consistent_views) {
    const PosedImage& image = model.images[image_index];
    const Pinhole camera = model.cameras.at(image.camera_id).paraxial();
    point.observations.emplace_back(image_index, camera.project(image.camera_from_world * position));
  }
  return point;
}

void add_chunk_points(const Threads& threads, const ThumbnailViews& thumbnails, std::span<const int> chunk,
                      const ChunkResult& result, Model& model) {
  // In a large model, each view also observes the points of dozens of other views.
  const int spacing_px = thumbnails.views.size() > chunk_view_count ? 20 : 8;
  std::vector<std::vector<EstimatedPoint>> view_points(chunk.size());
  threads.for_each(chunk.size(), [&](std::size_t i) {
    if (!result.depths.contains(chunk[i])) return;
    const Image<float>& depth = result.depths.at(chunk[i]);
    for (int y = spacing_px / 2; y < depth.height; y += spacing_px) {
      for (int x = spacing_px / 2; x < depth.width; x += spacing_px) {
        if (!(depth.at(x, y) > 0)) continue;
        if (auto point = find_consistent_point(thumbnails, result, model, chunk[i], x, y))
          view_points[i].push_back(std::move(*point));
      }
    }
  });
  for (const auto& [position, color, observations] : view_points | std::views::join) {
    SparsePoint& point = add_point(model, position,
                                   {static_cast<std::uint8_t>(color), static_cast<std::uint8_t>(color >> 8),
                                    static_cast<std::uint8_t>(color >> 16)});
    for (const auto& [image_index, pixel] : observations) add_observation(point, model.images[image_index], pixel);
  }
}

/// Throws InputError if stereo keeps much more than `input_fraction` of the pixels with the poses in another
/// convention.
void check_pose_conventions(const Context& context, const Model& model, const std::vector<Pinhole>& cameras,
                            const ThumbnailSource& read_thumbnails, double input_fraction) {
  for (const auto& [cause, convert_pose] : pose_mistakes) {
    const ThumbnailViews converted = select_thumbnail_views(context.threads(), model, cameras, convert_pose);
    // One view and its nearest neighbors suffice. Difficult scenes with correct poses also come here.
    const auto center = std::ranges::max_element(converted.neighbors, {}, &std::vector<int>::size);
    std::set<int> included(std::from_range, *center | std::views::take(max_source_count));
    included.insert(static_cast<int>(center - converted.neighbors.begin()));
    const double fraction = match_chunk(context, converted, included, cameras, read_thumbnails).kept_fraction;
    if (fraction < max(2.5 * input_fraction, 0.1)) continue;
    throw InputError(fmt::format("{}: stereo keeps {:.0f}% of the pixels with that change, and {:.0f}% without it",
                                 cause, 100 * fraction, 100 * input_fraction));
  }
}

[[noreturn]] void reject_model_without_matches(const ThumbnailViews& thumbnails) {
  if (std::ranges::all_of(thumbnails.views, [](const StereoView& view) { return view.sources.empty(); })) {
    throw InputError(
        fmt::format("no two of the {} images have similar viewing directions and different positions; stereo needs a "
                    "camera that moves, and does not only rotate",
                    thumbnails.views.size()));
  }
  throw InputError(fmt::format(
      "no two of the {} images agree on any depth; check that the poses and the intrinsics belong to these photos",
      thumbnails.views.size()));
}

}  // namespace

std::vector<int> find_views_without_points(const ViewPoints& view_points, std::size_t view_count) {
  constexpr std::size_t min_point_count = 10;
  std::vector<int> view_indices;
  for (std::size_t i = 0; i < view_count; ++i) {
    if (view_points.get_points(i).size() < min_point_count) view_indices.push_back(static_cast<int>(i));
  }
  return view_indices;
}

void estimate_sparse_points(const Context& context, Model& model, std::span<const int> view_indices,
                            const ThumbnailSource& read_thumbnails) {
  const std::vector<Pinhole> cameras = compute_thumbnail_cameras(model);
  const ThumbnailViews thumbnails =
      select_thumbnail_views(context.threads(), model, cameras, [](const Pose& pose) { return pose; });
  std::vector<int> order = partition_views(thumbnails.views, Communicator::get_single_process());
  std::erase_if(order, [&](int view_index) { return !std::ranges::binary_search(view_indices, view_index); });
  const auto is_shared = [](const SparsePoint& point) { return point.track.size() > 1; };
  const bool has_tracks = std::ranges::any_of(model.points, is_shared);
  if (model.points.empty()) {
    for (PosedImage& image : model.images) image.keypoints.clear();
  }
  // add_point() continues from the last id.
  std::ranges::sort(model.points, {}, &SparsePoint::id);

  for (const std::span<const int> chunk : std::span(order) | std::views::chunk(chunk_view_count)) {
    const ChunkResult result =
        match_chunk(context, thumbnails, add_sources(thumbnails, chunk), cameras, read_thumbnails);
    if (!has_tracks && chunk.data() == order.data() && result.kept_fraction < sufficient_kept_fraction)
      check_pose_conventions(context, model, cameras, read_thumbnails, result.kept_fraction);
    add_chunk_points(context.threads(), thumbnails, chunk, result, model);
  }
  if (std::ranges::none_of(model.points, is_shared)) reject_model_without_matches(thumbnails);
}

}  // namespace rayknit::mvs
