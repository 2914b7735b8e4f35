#include "rayknit/stereo/streaming/memory_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "rayknit/core/error.h"

namespace rayknit::mvs {
namespace {

/// The solver's bytes for each pixel of a group: 2 x 16 for the planes, 4 for the variance, 4 for the selected sources,
/// 8 for the propagated plane and 4 for the list of active pixels. Fusion needs fewer.
constexpr std::size_t group_bytes_per_pixel = 52;
/// Each view of a batch has a map. Only a reference view has colors (4), a distinctiveness (2) and a new map (8).
constexpr std::size_t map_bytes_per_pixel = sizeof(PackedPlane), reference_bytes_per_pixel = 14;
/// The pixel count of a launch that saturates a device. On the CPU, a larger group only causes more cache misses.
constexpr std::size_t saturating_gpu_pixel_count = 6'000'000;
constexpr std::size_t saturating_cpu_pixel_count = 400'000;
/// A batch of this many groups amortizes the cost of changing batches.
constexpr std::size_t efficient_group_count = 4;
constexpr std::size_t max_cuda_texture_layer_count = 2048;

void validate_view(const std::vector<StereoView>& views, int view_index) {
  const StereoView& view = views[view_index];
  const Pinhole& camera = view.camera;
  if (min(camera.width, camera.height) <= 0 || max(camera.width, camera.height) > max_image_side) {
    throw InputError(fmt::format("view {} has {} x {} pixels, and must have 1 to {} per side; check `max_image_size`",
                                 view_index, camera.width, camera.height, max_image_side));
  }
  if (!(camera.fx > 0 && camera.fy > 0 && view.baseline > 0)) {
    throw InputError(fmt::format("view {} has fx = {:g}, fy = {:g} and baseline = {:g}, which must all be positive",
                                 view_index, camera.fx, camera.fy, view.baseline));
  }
  if (!(view.near > 0 && view.far > view.near)) {
    throw InputError(fmt::format("view {} has near = {:g} and far = {:g}, which must satisfy 0 < near < far",
                                 view_index, view.near, view.far));
  }
  if (view.sources.size() > max_source_count) {
    throw InputError(
        fmt::format("view {} has {} sources; the limit is {}", view_index, view.sources.size(), max_source_count));
  }
  for (const int source : view.sources) {
    if (source >= 0 && source < std::ssize(views) && source != view_index) continue;
    throw InputError(fmt::format("view {} has the source {}, which must be the index of another of the {} views",
                                 view_index, source, views.size()));
  }
}

/// Computes the device memory that batches of a given size take.
class MemoryModel {
 public:
  MemoryModel(const std::vector<StereoView>& views, bool on_gpu, bool reads_source_colors)
      : view_count_(views.size()),
        gray_bytes_per_pixel_(on_gpu ? 4 : 6),
        slot_bytes_per_pixel_(map_bytes_per_pixel + (reads_source_colors ? sizeof(Rgba) : 0)) {
    if (views.empty()) throw InputError("the list of views is empty");
    for (int i = 0; i < std::ssize(views); ++i) {
      validate_view(views, i);
      source_count_ = max(source_count_, views[i].sources.size());
    }
    const Layout layout = compute_full_layout(views);
    for (int i = 0; i <= 3 || max(layout.width, layout.height) >> i >= 128; ++i)
      layouts_.push_back(layout.downsample(i));
    if (get_min_slot_count() > count_addressable_slots(layout.width, layout.height)) {
      throw InputError(fmt::format("{} views of {} x {} pixels are too large to match at once; lower `max_image_size`",
                                   get_min_slot_count(), layout.width, layout.height));
    }
  }

  [[nodiscard]] std::size_t get_layer_size() const { return layouts_.front().get_layer_size(); }
  [[nodiscard]] std::size_t get_min_slot_count() const { return source_count_ + 1; }
  [[nodiscard]] std::size_t get_max_slot_count(std::size_t level_index) const {
    const Layout layout = layouts_[level_index];
    return std::min({view_count_, count_addressable_slots(layout.width, layout.height), max_cuda_texture_layer_count});
  }

  /// Returns the slot count of a batch whose reference views have about `pixel_count` pixels at a level.
  [[nodiscard]] std::size_t count_slots(std::size_t level_index, std::size_t pixel_count) const {
    return source_count_ + max<std::size_t>(pixel_count / layouts_[level_index].get_layer_size(), 1);
  }

  /// Level 0 has `slot_count` slots. Each coarser level has up to twice as many, until its reference views have
  /// `pixel_count` pixels.
  [[nodiscard]] std::vector<BatchLimits> compute_limits(std::size_t slot_count, std::size_t pixel_count) const {
    std::vector<BatchLimits> limits;
    for (std::size_t i = 0; i < layouts_.size(); ++i) {
      const std::size_t count =
          min(std::clamp(count_slots(i, pixel_count), slot_count, slot_count << i), get_max_slot_count(i));
      limits.push_back({count, count == view_count_ ? count : max(count, get_min_slot_count()) - source_count_});
    }
    return limits;
  }

  /// Only the gray images and their textures exist at all levels at once.
  [[nodiscard]] std::size_t compute_streamed_bytes(const std::vector<BatchLimits>& limits) const {
    std::size_t gray_bytes = 0, pass_bytes = 0;
    for (const auto& [layout, limit] : std::views::zip(layouts_, limits)) {
      gray_bytes += layout.get_layer_size() * gray_bytes_per_pixel_ * limit.slot_count;
      pass_bytes = max(pass_bytes, layout.get_layer_size() * (slot_bytes_per_pixel_ * limit.slot_count +
                                                              reference_bytes_per_pixel * limit.reference_count));
    }
    return gray_bytes + pass_bytes;
  }

  /// Returns the memory of all views' images at all levels. One level at a time has a second map.
  [[nodiscard]] std::size_t compute_resident_bytes() const {
    std::size_t bytes = map_bytes_per_pixel * get_layer_size();
    for (const Layout layout : layouts_)
      bytes += (gray_bytes_per_pixel_ + reference_bytes_per_pixel) * layout.get_layer_size();
    return view_count_ * bytes;
  }

  [[nodiscard]] std::size_t compute_min_bytes() const {
    return compute_streamed_bytes(compute_limits(get_min_slot_count(), 0)) + group_bytes_per_pixel * get_layer_size();
  }

 private:
  std::size_t view_count_;
  /// A gray value takes 2 bytes, and its copy in the texture the rest.
  std::size_t gray_bytes_per_pixel_;
  std::size_t slot_bytes_per_pixel_;
  std::size_t source_count_ = 0;
  std::vector<Layout> layouts_;
};

}  // namespace

Layout compute_full_layout(const std::vector<StereoView>& views) {
  Layout layout;
  for (const StereoView& view : views)
    layout = {max(layout.width, view.camera.width), max(layout.height, view.camera.height)};
  return layout;
}

std::size_t compute_min_stereo_memory(const std::vector<StereoView>& views, bool on_gpu) {
  return MemoryModel(views, on_gpu, false).compute_min_bytes();
}

MemoryPlan plan_device_memory(const Context& context, const std::vector<StereoView>& views, const Storage& storage) {
  const MemoryModel model(views, context.on_gpu(), storage.reads_source_colors);
  const std::size_t layer_size = model.get_layer_size(), min_bytes = model.compute_min_bytes();
  const std::size_t budget = storage.memory.value_or(context.memory());
  if (min_bytes > budget) {
    throw InputError(
        fmt::format("one view with its sources needs {} MiB on {}, and {} MiB may be used; raise `memory` or lower "
                    "`max_image_size`",
                    (min_bytes >> 20) + 1, context.device(), budget >> 20));
  }
  const std::size_t saturating_pixel_count = context.on_gpu()
                                                 ? saturating_gpu_pixel_count
                                                 : saturating_cpu_pixel_count * max(context.threads().count(), 2) / 2;
  // Larger groups get at most this fraction of the memory that the minimum leaves.
  constexpr std::size_t group_divisor = 8;
  MemoryPlan plan{.group_pixel_count =
                      std::clamp(saturating_pixel_count, layer_size,
                                 layer_size + (budget - min_bytes) / (group_divisor * group_bytes_per_pixel))};
  const std::size_t image_budget = budget - plan.group_pixel_count * group_bytes_per_pixel;
  std::size_t slot_count =
      min(model.get_max_slot_count(0), max(storage.max_batch_pixels / layer_size, 2 * model.get_min_slot_count()));
  plan.is_streamed =
      storage.communicator->size() > 1 || slot_count < views.size() || model.compute_resident_bytes() > image_budget;
  if (!plan.is_streamed) {
    plan.batch_limits = model.compute_limits(slot_count, 0);
    return plan;
  }

  // The CPU takes the largest batches, since it copies their sources slowly. A GPU takes small ones, and leaves most of
  // its memory to the cache, through which the transfers overlap with the kernels.
  const std::size_t batch_budget = context.on_gpu() ? image_budget / 3 : image_budget;
  const std::size_t batch_pixel_count = efficient_group_count * saturating_pixel_count;
  if (context.on_gpu()) slot_count = min(slot_count, model.count_slots(0, batch_pixel_count));
  const auto compute_bytes = [&] {
    return model.compute_streamed_bytes(plan.batch_limits = model.compute_limits(slot_count, batch_pixel_count));
  };
  while (slot_count > model.get_min_slot_count() && compute_bytes() > batch_budget) --slot_count;
  if (compute_bytes() > image_budget) plan.batch_limits = model.compute_limits(slot_count, 0);
  plan.cache_bytes =
      min(image_budget - model.compute_streamed_bytes(plan.batch_limits), storage.max_device_cache_bytes);
  return plan;
}

}  // namespace rayknit::mvs
