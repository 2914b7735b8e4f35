#include "rayknit/stereo/stereo.h"

#include <fmt/format.h>

#include "rayknit/core/error.h"
#include "rayknit/stereo/depth_maps_state.h"
#include "rayknit/stereo/filter/filter.h"
#include "rayknit/stereo/patch_match/match_pyramid.h"
#include "rayknit/stereo/pyramid.h"
#include "rayknit/stereo/streamed_stereo.h"

namespace rayknit {
namespace mvs {
namespace {

void validate_match_options(const MatchOptions& options) {
  constexpr int max_iteration_count = 100;
  if (const int size = options.window_size.value_or(3); size < 3 || size > max_window_size || size % 2 == 0)
    throw InputError(fmt::format("`window_size` is {}, and must be odd and from 3 to {}", size, max_window_size));
  if (options.best_n < 1 || options.best_n > max_selected_source_count)
    throw InputError(
        fmt::format("`best_n` is {}, and must be from 1 to {}", options.best_n, max_selected_source_count));
  if (const int count = options.iterations.value_or(1); count < 1 || count > max_iteration_count)
    throw InputError(fmt::format("`iterations` is {}, and must be from 1 to {}", count, max_iteration_count));
  if (!(options.min_confidence >= 0 && options.min_confidence <= 1))
    throw InputError(fmt::format("`min_confidence` is {:g}, and must be from 0 to 1", options.min_confidence));
}

}  // namespace

StereoResult compute_depth_maps(const Context& context, std::vector<StereoView> views, const PhotoSource& photos,
                                Storage storage, const StereoOptions& options, const StereoListener& listener,
                                std::span<const Image<float>> seeds) {
  validate_match_options(options.matching);
  if (!seeds.empty() && seeds.size() != views.size()) {
    throw InputError(
        fmt::format("seeds has {} images, and must have none or one for each of {} views", seeds.size(), views.size()));
  }
  storage.reads_source_colors = options.matching.cost == Cost::colour_gradient;
  auto state = std::make_unique<DepthMapsState>();
  state->view_set = std::make_unique<ViewSet>(context, std::move(views), std::move(storage));
  const ViewSet& view_set = *state->view_set;
  // Every rank must read the checkpoint before the first barrier, after which the root rank may replace it.
  Checkpoints checkpoints(view_set);
  const Layout layout = view_set.get_layout(0);
  const std::vector<LevelSchedule> schedule =
      make_schedule(options.quality, max(layout.width, layout.height), options.matching);
  const auto level_count = static_cast<int>(schedule.size());

  Pyramid pyramid = build_pyramid(view_set, track_masks(photos, *state->view_set), level_count, listener.on_photo);
  match_pyramid(pyramid, schedule, options.seed, seeds, checkpoints);
  // So far the host has not waited for a GPU. Freeing a texture would wait, so the pyramid is freed later.
  if (listener.on_enqueued) listener.on_enqueued();

  state->level = std::move(pyramid.front());
  auto [counts, kept_pixel_counts] = filter_maps(*state->level, options.matching, listener.on_map);
  checkpoints.discard_last_state();
  state->level->release_matching_data();
  require_kept_pixels(counts);
  context.report_progress("stereo", 1);
  return {.maps = DepthMaps(std::move(state)),
          .counts = counts,
          .levels = level_count,
          .batches = static_cast<int>(view_set.get_batches().size()),
          .kept_pixel_counts = std::move(kept_pixel_counts)};
}

}  // namespace mvs

StereoResult stereo(const Context& context, std::vector<StereoView> views, std::span<const Photo> photos,
                    const StereoOptions& options, const std::function<void()>& on_enqueued,
                    std::span<const Image<float>> seeds) {
  const mvs::PhotoSource photo_source = mvs::make_photo_source(photos, views.size());
  return mvs::compute_depth_maps(context, std::move(views), photo_source, {.host_cache_bytes = SIZE_MAX}, options,
                                 {.on_enqueued = on_enqueued}, seeds);
}

}  // namespace rayknit
