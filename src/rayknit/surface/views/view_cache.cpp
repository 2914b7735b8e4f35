#include "rayknit/surface/views/view_cache.h"

#include <algorithm>

#include "rayknit/compute/launch.h"
#include "rayknit/surface/views/kernel_args.h"

namespace rayknit::surface {
namespace {

/// A view is halved while a voxel would still span as many pixels as the finest default voxel.
int choose_reduction_shift(const StereoView& view, double voxel_size, double median_depth) {
  constexpr int min_side_px = 64;
  // A view of a distant part of the scene keeps more of its pixels.
  const double depth = max(median_depth, std::sqrt(view.near * view.far));
  const double voxel_px = voxel_size * min(abs(view.camera.fx), abs(view.camera.fy)) / depth;
  const double max_reduction =
      min(voxel_px / min_default_voxel_px, 1. * min(view.camera.width, view.camera.height) / min_side_px);
  int shift = 0;
  while (shift < PackView::max_reduction_shift && 2 << shift <= max_reduction) ++shift;
  return shift;
}

/// The pixels at the right and bottom borders that fill no whole reduced pixel are left out.
Pinhole reduce_camera(const Pinhole& camera, int shift) {
  const double scale = 1. / (1 << shift);
  return {camera.width >> shift, camera.height >> shift, scale * camera.fx,
          scale * camera.fy,     scale * camera.cx,      scale * camera.cy};
}

/// Returns the number of the pyramid's words, and sets its pitch and its offsets.
int lay_out_pyramid(const Pinhole& camera, IntensityPyramid& pyramid) {
  pyramid.pitch = camera.width;
  int word_count = 0;
  for (int level = 0; level < PyramidLayout::level_count; ++level) {
    pyramid.level_offsets[level] = word_count;
    word_count += (camera.width >> level) * (camera.height >> level);
  }
  return word_count;
}

std::size_t count_pyramid_words(const Pinhole& camera) {
  IntensityPyramid pyramid{};
  return lay_out_pyramid(camera, pyramid);
}

/// Returns the size of each temporary array from which a pyramid is built.
std::size_t count_pyramid_floats(const PyramidLayout& layout) {
  return std::size_t{1} * layout.get_pitch() * layout.get_first_row(PyramidLayout::level_count);
}

}  // namespace

DepthViewCache::DepthViewCache(const DepthMaps& maps, double voxel_size, double median_depth)
    : maps_(maps), reader_(maps) {
  for (int i = 0; i < reader_.get_view_count(); ++i) {
    if (!reader_.has_map(i)) continue;
    const StereoView& view = maps.views()[i];
    const int shift = choose_reduction_shift(view, voxel_size, median_depth);
    views_.push_back({reduce_camera(view.camera, shift), view.camera_from_world});
    entries_.push_back({i, shift});
  }
}

std::vector<int> DepthViewCache::list_local_views() const {
  std::vector<int> view_indices;
  for (const int source_index : reader_.get_local_view_indices()) {
    if (!reader_.has_map(source_index)) continue;
    view_indices.push_back(static_cast<int>(std::ranges::lower_bound(entries_, source_index, {}, &Entry::source_index) -
                                            entries_.begin()));
  }
  std::ranges::sort(view_indices);
  return view_indices;
}

std::size_t DepthViewCache::count_view_bytes(int view_index, Contents contents) const {
  const Pinhole& camera = views_[view_index].camera;
  return sizeof(float) * (2 * camera.pixels() + (contents == Contents::images ? 0 : count_pyramid_words(camera)));
}

std::size_t DepthViewCache::count_missing_bytes(int view_index, Contents contents) const {
  const Entry& entry = entries_[view_index];
  const std::size_t bytes = count_view_bytes(view_index, contents);
  return bytes - min(bytes, sizeof(float) * (entry.depths.size() + entry.colors.size() + entry.intensities.size()));
}

std::size_t DepthViewCache::count_total_bytes() const {
  std::size_t bytes = 0;
  for (int i = 0; i < std::ssize(views_); ++i) bytes += count_view_bytes(i, Contents::images_and_intensities);
  return bytes;
}

std::size_t DepthViewCache::count_working_bytes() const {
  // A view takes 14 bytes for each pixel. The arrays from which its pyramid is built take 23, and later hold its
  // cropped depths and the list of its blocks. Its entries in the volume's hash table take 9.
  constexpr std::size_t bytes_per_pixel = 46;
  std::size_t pixel_count = 0;
  for (const SurfaceView& view : views_) pixel_count = max(pixel_count, view.camera.pixels());
  return bytes_per_pixel * pixel_count;
}

void DepthViewCache::set_capacity(std::size_t bytes) {
  capacity_bytes_ = bytes;
  ++request_count_;
  for (std::vector<int> candidates = list_eviction_candidates(); resident_bytes_ > bytes; candidates.pop_back())
    evict_view(candidates.back());
}

std::vector<int> DepthViewCache::list_eviction_candidates() const {
  std::vector<int> candidates;
  for (int i = 0; i < std::ssize(entries_); ++i) {
    if (entries_[i].depths.size() > 0 && entries_[i].request_index != request_count_) candidates.push_back(i);
  }
  std::ranges::stable_sort(candidates, std::greater(), [&](int i) { return entries_[i].request_index; });
  return candidates;
}

void DepthViewCache::evict_view(int view_index) {
  Entry& entry = entries_[view_index];
  resident_bytes_ -= sizeof(float) * (entry.depths.size() + entry.colors.size() + entry.intensities.size());
  entry = {entry.source_index, entry.reduction_shift};
}

ViewImages DepthViewCache::get_images(int view_index) const {
  const Entry& entry = entries_[view_index];
  const Pinhole& camera = views_[view_index].camera;
  ViewImages images{{.width = camera.width,
                     .height = camera.height,
                     .camera = to_intrinsics(camera),
                     .depths = entry.depths.data(),
                     .has_pixel_weights = true,
                     .full_weight_depth = 0,
                     .colours = entry.colors.data(),
                     .colour_width = camera.width,
                     .colour_height = camera.height,
                     .colour_pitch = camera.width,
                     .colour_camera = to_intrinsics(camera)},
                    {.pitch = 0, .level_offsets = {}, .words = entry.intensities.data()}};
  lay_out_pyramid(camera, images.pyramid);
  return images;
}

void DepthViewCache::load_view(int view_index, Contents contents) {
  const Context& context = maps_.context();
  const Pinhole& camera = views_[view_index].camera;
  Entry& entry = entries_[view_index];
  resident_bytes_ += count_missing_bytes(view_index, contents);
  if (entry.depths.size() == 0) {
    const mvs::DevicePlaneView source = reader_.read_planes(entry.source_index);
    entry.depths = {context, camera.pixels()};
    entry.colors = {context, camera.pixels()};
    launch(context, {camera.width, camera.height},
           PackView{.source_camera = to_intrinsics(maps_.views()[entry.source_index].camera),
                    .focal_baseline = source.focal_baseline,
                    .source_planes = source.planes,
                    .source_colors = reinterpret_cast<const std::int32_t*>(source.colors),
                    .source_pitch = source.pitch,
                    .reduction_shift = entry.reduction_shift,
                    .width = camera.width,
                    .depths = entry.depths.data(),
                    .colors = entry.colors.data()});
  }
  if (contents == Contents::images_and_intensities) build_intensities(view_index);
}

void DepthViewCache::build_intensities(int view_index) {
  const Context& context = maps_.context();
  const Pinhole& camera = views_[view_index].camera;
  Entry& entry = entries_[view_index];
  entry.intensities = {context, count_pyramid_words(camera)};
  const PyramidLayout layout{camera.width, camera.height};
  const std::size_t float_count = count_pyramid_floats(layout);
  Scratch scratch(context.get_arena());
  auto* const values = scratch.allocate<float>(3 * float_count);
  float *const sums = values + float_count, *const squared_sums = sums + float_count;
  constexpr int padding = 2 * PyramidLayout::radius;
  for (int level = 0; level < PyramidLayout::level_count && camera.width >> level > 0; ++level) {
    launch(context, {(camera.width >> level) + padding, camera.height >> level},
           ComputeIntensities{layout, level, entry.colors.data(), values});
  }
  const int row_count = layout.get_first_row(PyramidLayout::level_count);
  launch(context, {camera.width + padding, row_count}, SumColumns{layout, values, sums, squared_sums});
  launch(context, {camera.width, row_count}, NormalizeIntensities{layout, sums, squared_sums, values});
  launch(context, {camera.width, row_count}, PackIntensities{layout, values, get_images(view_index).pyramid});
}

// A requested view never evicts another, since passes over more views than fit would then find none resident.
void DepthViewCache::visit_views(std::span<const int> view_indices, Contents contents,
                                 const BatchVisitor& visit_batch) {
  // This bounds the time between two chances to cancel.
  constexpr std::size_t max_batch_size = 256;
  ++request_count_;
  for (const int i : view_indices) entries_[i].request_index = request_count_;
  std::vector<int> candidates = list_eviction_candidates();
  std::vector<ViewImages> images;
  for (std::size_t end = 1; end <= view_indices.size(); ++end) {
    const int view_index = view_indices[end - 1];
    const bool needs_reading = entries_[view_index].depths.size() == 0;
    if (const std::size_t missing_bytes = count_missing_bytes(view_index, contents); missing_bytes > 0) {
      for (; resident_bytes_ + missing_bytes > capacity_bytes_ && !candidates.empty(); candidates.pop_back())
        evict_view(candidates.back());
      load_view(view_index, contents);
    }
    images.push_back(get_images(view_index));
    // Work on a view that was just read overlaps with reading the next one, and finds its pixels in the CPU's cache.
    const bool is_over_capacity = resident_bytes_ > capacity_bytes_;
    if (!is_over_capacity && !needs_reading && images.size() < max_batch_size && end < view_indices.size()) continue;
    if (on_batch) on_batch();
    visit_batch(view_indices.subspan(end - images.size(), images.size()), images);
    images.clear();
    if (is_over_capacity) evict_view(view_index);
  }
}

}  // namespace rayknit::surface
