#include "rayknit/stereo/filter/filter.h"

#include <fmt/format.h>

#include <algorithm>

#include "rayknit/compute/launch.h"
#include "rayknit/core/error.h"
#include "rayknit/stereo/filter/kernel_args.h"
#include "rayknit/stereo/streaming/for_each_batch.h"

namespace rayknit::mvs {
namespace {

/// The tests have the names of their keys in the report.
const char* describe_failed_test(const FilterCounts& counts) {
  if (counts.seen == 0)
    return "the overlap filter rejected every pixel: none projects into another view. Check the poses";
  if (counts.same_depth == 0) {
    return "the depth filter rejected all remaining pixels: no two views agree on a depth. Check that the poses belong "
           "to these photos";
  }
  if (counts.same_normal == 0) {
    return "the normal filter rejected all remaining pixels: the views disagree on the normals. Check the poses and "
           "the intrinsics";
  }
  if (counts.confirmed == 0)
    return "the view-count filter rejected all remaining pixels: other views contradict them. Check the poses";
  return "the evidence filter rejected all remaining pixels: the photos do not correlate at any depth, or no better "
         "than at another. Check that they are textured and sharp, that the poses are correct, and that "
         "`min_confidence` is not too high";
}

/// Runs the filter's kernels on the views of one group at a time.
class GroupFilter {
 public:
  GroupFilter(const Level& level, const MatchOptions& options)
      : level_(level),
        context_(level.view_set.get_context()),
        options_(options),
        layout_(level.view_set.get_layout(1)),
        blocks_{layout_.get_pitch(), static_cast<int>(layout_.get_layer_size())},
        warped_images_(allocate_images<std::uint16_t>(warped_images_per_view)),
        correlations_(allocate_images<std::int16_t>(correlation_images_per_view)),
        variance_(allocate_images<float>(1)),
        local_support_(allocate_images<float>(1)),
        regional_support_(allocate_images<float>(1)),
        states_{{{context_, level.layout, 1}, {context_, level.layout, 1}}} {}

  /// Computes the support fields of the group's views.
  void measure_support(ViewGroup group) const {
    const LevelView level_view = level_.get_level_view(group);
    const Grid grid{layout_.width, layout_.height, group.view_count};
    launch(context_, grid,
           WarpSources{.level = level_view,
                       .blocks = blocks_,
                       .grays = level_.grays.get_origin(),
                       .texture = level_.texture->get_sampler(),
                       .warped_images = warped_images_.get_origin()});
    launch(context_, grid,
           CorrelateWarpedImages{.level = level_view,
                                 .blocks = blocks_,
                                 .warped_images = warped_images_.get_origin(),
                                 .correlations = correlations_.get_origin(),
                                 .variance = variance_.get_origin()});
    launch(context_, grid,
           AggregateCorrelations{.level = level_view,
                                 .blocks = blocks_,
                                 .correlations = correlations_.get_origin(),
                                 .variance = variance_.get_origin(),
                                 .output = get_support(0)});
  }

  /// Filters one view of the group whose support was measured last, and returns the sums of FilterMaps.
  std::array<double, FilterMaps::sum_count> filter_view(ViewGroup group, int layer, PackedPlane* output) const {
    const ViewGroup view{group.first_slot + layer};
    auto sums = reduce(context_, level_.get_grid(view),
                       FilterMaps{.level = level_.get_level_view(view),
                                  .blocks = blocks_,
                                  .variance = get_layer(variance_, layer),
                                  .support = get_support(layer),
                                  .distinctiveness = level_.distinctiveness.get_origin(),
                                  .grays = level_.grays.get_origin(),
                                  .texture_radius = options_.texture_check ? options_.window_radius() : 0,
                                  .min_confidence = narrow(options_.min_confidence),
                                  .output = output,
                                  .states = states_[0].get_origin()});
    // The second pass fills the streaks that the first one leaves where its steps miss a thin border.
    for (std::size_t i = 0; i < states_.size(); ++i) {
      sums.back() += reduce(context_, level_.get_grid(view),
                            KeepEnclosedPixels{.level = level_.get_level_view(view),
                                               .states = states_.at(i).get_origin(),
                                               .next_states = states_.at(1 - i).get_origin(),
                                               .output = output})
                         .front();
    }
    return sums;
  }

 private:
  template <class T>
  [[nodiscard]] LayerArray<T> allocate_images(int count_per_view) const {
    return {context_, layout_, count_per_view * level_.view_set.get_group_size(0)};
  }
  [[nodiscard]] float* get_layer(const LayerArray<float>& images, int layer) const {
    return images.get_origin() + layer * layout_.get_layer_size();
  }
  [[nodiscard]] SupportFields get_support(int layer) const {
    return {.local = get_layer(local_support_, layer), .regional = get_layer(regional_support_, layer)};
  }

  const Level& level_;
  const Context& context_;
  MatchOptions options_;
  /// The blocks have the layout of level 1.
  Layout layout_;
  BlockLayout blocks_;
  LayerArray<std::uint16_t> warped_images_;
  LayerArray<std::int16_t> correlations_;
  LayerArray<float> variance_, local_support_, regional_support_;
  std::array<LayerArray<PixelState>, 2> states_;
};

}  // namespace

FilterResult filter_maps(Level& level, const MatchOptions& options, const ImageListener& on_map) {
  const ViewSet& view_set = level.view_set;
  std::array<double, FilterMaps::sum_count> totals{};
  std::vector<double> kept_counts(view_set.get_views().size());
  ViewImages<PackedPlane> filtered_maps(view_set, 0);
  filtered_maps.set_listener(on_map);
  const GroupFilter filter(level, options);
  const auto filter_batch = [&](const Batch& batch) {
    level.load_texture(batch);
    for (const ViewGroup group : level.divide_into_groups(batch)) {
      filter.measure_support(group);
      for (int layer = 0; layer < group.view_count; ++layer) {
        const auto sums = filter.filter_view(group, layer, filtered_maps.get_origin());
        std::ranges::transform(totals, sums, totals.begin(), std::plus());
        kept_counts[batch.view_indices[group.first_slot + layer]] = sums.back();
        filtered_maps.publish_image(batch.view_indices[group.first_slot + layer]);
      }
    }
  };
  // The counts are not stored, so a resumed run filters every batch again.
  for_each_batch({.levels = {&level}, .is_complete = [](const Batch& /*batch*/) { return false; }},
                 {{.images = &level.colors},
                  {.images = &level.grays, .scope = BatchScope::references_and_sources, .is_last_use = true},
                  {.images = &level.maps, .scope = BatchScope::references_and_sources, .is_last_use = true},
                  {.images = &level.distinctiveness, .is_last_use = true}},
                 {{&filtered_maps, filtered_maps_key}}, filter_batch);
  filtered_maps.set_listener({});
  level.maps = std::move(filtered_maps);
  view_set.get_communicator().barrier();
  view_set.get_communicator().all_reduce_sum(totals);
  view_set.get_communicator().all_reduce_sum(kept_counts);

  std::size_t pixel_count = 0;
  for (const StereoView& view : view_set.get_views()) pixel_count += view.camera.pixels();
  const auto get_total = [&](std::size_t i) { return static_cast<std::size_t>(totals.at(i)); };
  return {.counts = {.pixels = pixel_count,
                     .seen = get_total(0),
                     .same_depth = get_total(1),
                     .same_normal = get_total(2),
                     .confirmed = get_total(3),
                     .supported = get_total(4)},
          .kept_pixel_counts = {kept_counts.begin(), kept_counts.end()}};
}

void require_kept_pixels(const FilterCounts& counts) {
  if (counts.supported > 0) return;
  throw EmptyResult(fmt::format(
      "the cloud would be empty; {}. Of {} pixels, {} passed overlap, {} depth, {} normal, {} view count and {} "
      "evidence",
      describe_failed_test(counts), counts.pixels, counts.seen, counts.same_depth, counts.same_normal, counts.confirmed,
      counts.supported));
}

}  // namespace rayknit::mvs
