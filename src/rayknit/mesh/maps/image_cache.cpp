#include "rayknit/mesh/maps/image_cache.h"

#include <algorithm>

#include "rayknit/image/masks.h"

namespace rayknit::ortho {
namespace {

/// Averages blocks of `factor` x `factor` pixels. A block with a masked pixel is masked.
Photo average_pixel_blocks(const Photo& photo, int factor) {
  Photo result(photo.width / factor, photo.height / factor);
  // A row of sums for each byte of a row of pixels lets the compiler vectorize the pass over the photo.
  std::vector<std::uint32_t> sums(sizeof(Rgba) * photo.width);
  const std::size_t pixel_count = static_cast<std::size_t>(factor) * factor;
  for (int y = 0; y < result.height; ++y) {
    std::ranges::fill(sums, 0);
    for (int row = y * factor; row < (y + 1) * factor; ++row) {
      const auto* const bytes = reinterpret_cast<const std::uint8_t*>(&photo.at(0, row));
      std::ranges::transform(sums, std::span(bytes, sums.size()), sums.begin(), std::plus());
    }
    for (int x = 0; x < result.width; ++x) {
      std::array<std::size_t, 4> totals{};
      for (int i = 4 * x * factor; i < 4 * (x + 1) * factor; ++i) totals[i % 4] += sums[i];
      const std::size_t half_pixel_count = pixel_count / 2;
      const auto get_mean = [&](int channel) {
        return static_cast<unsigned>(static_cast<float>(totals[channel] + half_pixel_count) /
                                     static_cast<float>(pixel_count));
      };
      const Rgba alpha_mask = totals[3] == 255 * pixel_count ? ~Rgba{0} : ~rgba(0, 0, 0);
      result.at(x, y) = rgba(get_mean(0), get_mean(1), get_mean(2)) & alpha_mask;
    }
  }
  return result;
}

/// A photo as the kernels sample it.
struct MapPhoto {
  Photo pixels = {};
  std::vector<Float4> lens_lattice = {};
  /// Whether some part of the view has no color.
  bool has_mask = false;
};

MapPhoto read_map_photo(const MapViews& views, int view_index, int reduction) {
  const MapView& view = views.views[view_index];
  MapPhoto photo{views.read_photo(view_index)};
  if (reduction > 1) photo.pixels = average_pixel_blocks(photo.pixels, reduction);
  photo.has_mask = has_mask(photo.pixels);
  const Mat3d photo_from_camera = view.camera_from_photo.inverse().matrix();
  const Vec2d spacing{view.camera.width / (lens_lattice_side - 1.), view.camera.height / (lens_lattice_side - 1.)};
  for (int y = 0; y < lens_lattice_side; ++y) {
    for (int x = 0; x < lens_lattice_side; ++x) {
      const Vec3d ray = photo_from_camera * view.camera.ray({x * spacing.x, y * spacing.y});
      const auto [column, row] = view.photo_camera.project(ray).value_or(Vec2d{-1e6, -1e6});
      photo.lens_lattice.push_back({narrow(column / reduction - 0.5), narrow(row / reduction - 0.5), 0, 0});
      photo.has_mask = photo.has_mask || min(column, row) < -1 || column > view.photo_camera.width + 1 ||
                       row > view.photo_camera.height + 1;
    }
  }
  return photo;
}

}  // namespace

std::size_t MapImageCache::estimate_resident_bytes(const MapView& view, int photo_reduction) {
  return sizeof(float) * view.camera.pixels() + sizeof(Float4) * square(lens_lattice_side) +
         sizeof(Rgba) * view.photo_camera.paraxial().pixels() / photo_reduction / photo_reduction;
}

std::size_t MapImageCache::estimate_reading_bytes(const MapView& view) {
  // A photo may be turned upright, masked and reduced.
  return sizeof(float) * view.camera.pixels() + 2 * sizeof(Rgba) * view.photo_camera.paraxial().pixels();
}

MapImageCache::MapImageCache(const Context& context, const MapViews& views, const MapLayout& layout,
                             std::size_t capacity_bytes, std::size_t read_count)
    : context_(context),
      views_(views),
      layout_(layout),
      capacity_bytes_(capacity_bytes),
      read_count_(read_count),
      entries_(views.views.size()) {}

void MapImageCache::for_each_view(std::span<const int> view_indices, Contents contents,
                                  const std::function<void(int, const Images&)>& body) {
  // Stereo's error, and the nearest pixel's on a slope, are a few pixel footprints.
  constexpr double tolerance_px = 4;
  const double height_cell_size = layout_.grid.cell_size * (1 << layout_.height_shift);
  for (std::size_t begin = 0; begin < view_indices.size(); begin += read_count_) {
    const std::span batch = view_indices.subspan(begin, min(read_count_, view_indices.size() - begin));
    reserve_entries(batch);
    read_missing_images(batch, contents);
    for (const int i : batch) {
      Entry& entry = entries_[i];
      body(i, {{entry.depths.data(), narrow(tolerance_px / views_.views[i].camera.fx), narrow(2 * height_cell_size)},
               needs_photo(i, contents) ? DevicePhoto{entry.photo, entry.lens_lattice.data()} : DevicePhoto{}});
    }
  }
}

bool MapImageCache::needs_photo(int view_index, Contents contents) const {
  return contents == Contents::depth_and_mask ? entries_[view_index].has_mask : contents != Contents::depth;
}

std::size_t MapImageCache::get_entry_bytes(int view_index) const {
  return estimate_resident_bytes(views_.views[view_index], layout_.views[view_index].photo_reduction);
}

void MapImageCache::reserve_entries(std::span<const int> view_indices) {
  for (const int i : view_indices) {
    if (entries_[i].usage) {
      usage_order_.erase(*entries_[i].usage);
    } else {
      reserved_bytes_ += get_entry_bytes(i);
    }
    entries_[i].usage = usage_order_.insert(usage_order_.end(), i);
  }
  for (; reserved_bytes_ > capacity_bytes_ && usage_order_.size() > view_indices.size(); usage_order_.pop_front()) {
    const int i = usage_order_.front();
    reserved_bytes_ -= get_entry_bytes(i);
    entries_[i] = {.has_mask = entries_[i].has_mask};
  }
}

void MapImageCache::read_missing_images(std::span<const int> view_indices, Contents contents) {
  std::vector<Image<float>> depths(view_indices.size());
  std::vector<MapPhoto> photos(view_indices.size());
  context_.threads().for_each(view_indices.size(), [&](std::size_t k) {
    const int i = view_indices[k];
    if (entries_[i].depths.size() == 0) depths[k] = views_.read_depth(i);
    if (needs_photo(i, contents) && entries_[i].pixels.size() == 0)
      photos[k] = read_map_photo(views_, i, layout_.views[i].photo_reduction);
  });
  for (std::size_t k = 0; k < view_indices.size(); ++k) {
    Entry& entry = entries_[view_indices[k]];
    if (depths[k].pixels() > 0) entry.depths.assign(context_, std::move(depths[k].values));
    if (Photo& photo = photos[k].pixels; photo.pixels() > 0) {
      entry.pixels.assign(context_, std::move(photo.values));
      entry.photo = {entry.pixels.data(), photo.width, photo.height};
      entry.lens_lattice = {context_, photos[k].lens_lattice};
      entry.has_mask = photos[k].has_mask;
    }
  }
}

}  // namespace rayknit::ortho
