// The selection of each view's sources and depth range from the sparse points.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "rayknit/core/error.h"
#include "rayknit/stereo/level_view.h"
#include "rayknit/stereo/view_selection/depth_range.h"
#include "rayknit/stereo/view_selection/pose_errors.h"
#include "rayknit/stereo/view_selection/source_selection.h"
#include "rayknit/stereo/views.h"

namespace rayknit {
namespace mvs {
namespace {

/// Returns the maximum number of sources for views of these sizes. Throws InputError if the views are too large.
std::size_t compute_source_limit(const std::vector<StereoView>& views) {
  int width = 1, height = 1;
  for (const StereoView& view : views) {
    width = max(width, view.camera.width);
    height = max(height, view.camera.height);
  }
  if (1. * width * height > max_view_megapixels * 1e6) {
    throw InputError(fmt::format("views of {} x {} pixels exceed the limit of {} megapixels; set `max_image_size`",
                                 width, height, max_view_megapixels));
  }
  return std::min<std::size_t>(max_source_count, count_addressable_slots(width, height) - 1);
}

bool is_source_allowed(const StereoView& view, const StereoView& source, const ViewOptions& options) {
  const Rotation source_from_view = source.camera_from_world.rotation * view.camera_from_world.rotation.inverse();
  const double angle_deg = std::acos(clamp((source_from_view * Vec3d{0, 0, 1}).z, -1, 1)) / degree;
  return angle_deg >= options.min_angle_deg && angle_deg <= options.max_angle_deg;
}

/// Sets the sources and the baselines of the views for which `is_usable` is nonzero.
void set_sources(const Threads& threads, const ViewPoints& view_points, const ViewOptions& options,
                 std::span<const SourceRule> rules, std::span<const char> is_usable, std::vector<StereoView>& views) {
  const std::size_t source_limit = compute_source_limit(views);
  const SourceSelector selector(views, view_points);
  const SourceRule default_rule;
  threads.for_each(views.size(), [&](int i) {
    if (is_usable[i] == 0) return;
    const SourceRule& rule = rules.empty() ? default_rule : rules[i];
    SelectedSources selection = selector.select_sources(i, min(source_limit, rule.most), [&](int source) {
      return is_usable[source] != 0 && (rule.allowed.empty() || std::ranges::binary_search(rule.allowed, source)) &&
             is_source_allowed(views[i], views[source], options);
    });
    views[i].sources = std::move(selection.view_indices);
    views[i].baseline = selection.baseline;
  });
}

/// Restricts the views that `rules` does not mark as references. Those that no reference uses lose all of their
/// sources, and the others keep only the sources whose maps are computed in any case.
void prune_unneeded_sources(std::vector<StereoView>& views, std::span<const SourceRule> rules) {
  // For each view, this is the index of a reference that needs it, or -1.
  std::vector<int> dependent_references(views.size(), -1);
  for (int i = 0; i < std::ssize(views); ++i) {
    if (!rules[i].is_reference) continue;
    dependent_references[i] = i;
    for (const int source : views[i].sources) dependent_references[source] = i;
  }
  for (std::size_t i = 0; i < views.size(); ++i) {
    if (rules[i].is_reference) continue;
    const bool is_needed = dependent_references[i] >= 0;
    std::erase_if(views[i].sources, [&](int source) { return !is_needed || dependent_references[source] < 0; });
    if (is_needed && views[i].sources.empty()) views[i].sources = {dependent_references[i]};
  }
}

void require_any_source(const std::vector<StereoView>& views, const ViewOptions& options) {
  if (std::ranges::any_of(views, [](const StereoView& view) { return !view.sources.empty(); })) return;
  if (options.min_angle_deg > 0 || options.max_angle_deg < 180) {
    throw InputError(
        fmt::format("no two images with common points have optical axes that are {:g} to {:g} degrees apart; lower "
                    "`min_angle_deg` or raise `max_angle_deg`",
                    options.min_angle_deg, options.max_angle_deg));
  }
  throw InputError(
      fmt::format("no two of the {} images observe a sparse point from different positions; stereo needs a camera that "
                  "moves, and does not only rotate",
                  views.size()));
}

}  // namespace
}  // namespace mvs

void check(const ViewOptions& options) {
  if (!(options.min_angle_deg < options.max_angle_deg)) {
    throw InputError(fmt::format("`min_angle_deg` is {:g}, and must be less than `max_angle_deg`, which is {:g}",
                                 options.min_angle_deg, options.max_angle_deg));
  }
  constexpr double max_depth = 1e300;
  for (const auto& [name, depth] : {std::pair("depth_min", options.depth_min), {"depth_max", options.depth_max}}) {
    if (depth && !(*depth > 0 && *depth < max_depth))
      throw InputError(fmt::format("`{}` is {:g}, and must be positive and less than {:g}", name, *depth, max_depth));
  }
  if (options.depth_min && options.depth_max && *options.depth_min >= *options.depth_max) {
    throw InputError(fmt::format("`depth_min` is {:g}, and must be less than `depth_max`, which is {:g}",
                                 *options.depth_min, *options.depth_max));
  }
}

std::vector<StereoView> select_views(const Threads& threads, const Model& model, const ViewOptions& options,
                                     std::span<const SourceRule> rules) {
  check(options);
  if (model.images.size() < 2)
    throw InputError(fmt::format("stereo needs two images or more; the model has {}", model.images.size()));
  if (std::ranges::none_of(model.points, [](const SparsePoint& point) { return point.track.size() > 1; })) {
    throw InputError(
        "the model has no sparse points that two images observe, from which select_views derives the sources and depth "
        "ranges; reconstruct and stereo estimate the points when given a model and its photos");
  }
  std::vector<StereoView> views;
  for (const PosedImage& image : model.images) {
    const Camera& camera = model.cameras.at(image.camera_id);
    if (!camera.is_pinhole()) {
      throw InputError(
          fmt::format("camera {} of image {} has distortion; undistort the image first", image.camera_id, image.name));
    }
    views.push_back({camera.paraxial(), image.camera_from_world});
  }

  const mvs::ViewPoints view_points(model);
  const std::vector<int> misposed_views = mvs::find_misposed_views(threads, model, view_points);
  std::vector<char> is_usable(views.size());
  threads.for_each(views.size(), [&](int i) {
    if ((!rules.empty() && rules[i].is_left_out) || std::ranges::binary_search(misposed_views, i)) return;
    is_usable[i] = mvs::set_depth_range(view_points.get_points(i), options, views[i]) ? 1 : 0;
  });
  if (!std::ranges::contains(is_usable, 1)) {
    throw InputError(
        "no image has its sparse points in front of it; poses must map the world to the camera, which looks along +z");
  }
  mvs::set_sources(threads, view_points, options, rules, is_usable, views);
  if (!rules.empty()) mvs::prune_unneeded_sources(views, rules);
  mvs::require_any_source(views, options);
  for (StereoView& view : views) std::erase_if(view.sources, [&](int source) { return views[source].sources.empty(); });
  return views;
}

}  // namespace rayknit
