#include "rayknit/pipeline/stages/stereo_plan.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "rayknit/compute/backend.h"
#include "rayknit/core/error.h"
#include "rayknit/core/timer.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/pipeline/stages/view_photos.h"
#include "rayknit/stereo/view_selection/pose_errors.h"
#include "rayknit/stereo/view_selection/sparse_points.h"

namespace rayknit::pipeline {
namespace {

void add_view_warning(const Model& model, std::string_view text, const std::function<bool(std::size_t)>& applies,
                      std::vector<std::string>& warnings) {
  constexpr std::size_t max_name_count = 5;
  std::vector<std::string> names;
  for (std::size_t i = 0; i < model.images.size(); ++i) {
    if (applies(i)) names.push_back(model.images[i].name);
  }
  const std::size_t view_count = names.size();
  if (view_count == 0) return;
  names.resize(min(view_count, max_name_count));
  warnings.push_back(fmt::format("{}: {}", text, fmt::join(names, ", ")));
  if (view_count > max_name_count) warnings.back() += fmt::format(" and {} more", view_count - max_name_count);
}

std::map<int, Photo> read_thumbnails(const Context& context, const PosedImages& images,
                                     const std::vector<ImageFace>& faces, const std::vector<Pinhole>& cameras,
                                     std::span<const int> view_indices) {
  std::map<int, Photo> photos;
  for (const int view : view_indices) photos[view];
  if (context.on_gpu()) {
    resample_views_on_device(context, images, faces, cameras, view_indices,
                             [&](int view, Rgba* pixels, bool /*has_mask*/) {
                               Photo& photo = photos.at(view) = Photo(cameras[view].width, cameras[view].height);
                               context.backend().download(photo.values.data(), pixels, photo.pixels() * sizeof(Rgba));
                             });
  } else {
    resample_views(context, images, faces, cameras, view_indices,
                   [&](std::size_t view, Photo photo) { photos.at(static_cast<int>(view)) = std::move(photo); });
  }
  return photos;
}

/// Returns the views for which sparse points are to be estimated.
std::vector<int> list_views_to_estimate(const mvs::ViewPoints& view_points, const PosedImages& images,
                                        const StereoPlan& plan, PointEstimation estimation) {
  const std::size_t view_count = plan.model.images.size();
  std::vector<int> view_indices = mvs::find_views_without_points(view_points, view_count);
  if (view_count < 2 || (estimation == PointEstimation::for_whole_model && view_indices.size() < view_count)) return {};
  if (!images.source_rules.empty())
    std::erase_if(view_indices, [&](int view) { return images.source_rules[view].is_left_out; });
  return view_indices;
}

/// Warns about the views that have no sources, by cause. `misposed_views` is sorted.
void warn_about_excluded_views(const PosedImages& images, std::span<const int> misposed_views, StereoPlan& plan) {
  const auto is_excluded = [&](int i) { return plan.views[i].sources.empty() && images.is_reference_image(i); };
  const auto is_misposed = [&](int i) { return std::ranges::binary_search(misposed_views, i); };
  plan.add_warning("no depth for images whose sparse points project far from their keypoints; check their poses",
                   [&](int i) { return is_excluded(i) && is_misposed(i); });
  plan.add_warning("no depth for images that share no sparse points in front of them with an image at another position",
                   [&](int i) { return is_excluded(i) && !is_misposed(i); });
}

}  // namespace

void StereoPlan::add_warning(std::string_view text, const std::function<bool(std::size_t view_index)>& applies) {
  add_view_warning(model, text, applies, warnings);
}

StereoPlan plan_stereo(const Context& context, const PosedImages& images, const ReconstructOptions& options,
                       PointEstimation estimation) {
  const double scale = options.quality == Quality::fast ? 0.5 : 1;
  StereoPlan plan{convert_to_pinholes(context.threads(), images.model, options.max_image_size, scale)};
  const Timer timer;
  double read_seconds = 0;
  bool is_reading = false;
  const auto read_reduced_photos = [&](std::span<const int> view_indices, const std::vector<Pinhole>& cameras) {
    const Timer read_timer;
    is_reading = true;
    std::map<int, Photo> photos = read_thumbnails(context, images, plan.faces, cameras, view_indices);
    is_reading = false;
    read_seconds += read_timer.get_elapsed_seconds();
    return photos;
  };
  plan.warnings = images.warnings;
  std::vector<int> misposed_views;
  try {
    check_poses(images.model);
    std::vector<int> views_to_estimate;
    {
      const mvs::ViewPoints view_points(plan.model);
      misposed_views = mvs::find_misposed_views(context.threads(), plan.model, view_points);
      views_to_estimate = list_views_to_estimate(view_points, images, plan, estimation);
    }
    if (!views_to_estimate.empty())
      mvs::estimate_sparse_points(context, plan.model, views_to_estimate, read_reduced_photos);
    plan.views = select_views(context.threads(), plan.model, options.views, images.source_rules);
  } catch (const InputError& error) {
    // An error in reading an image names that image already.
    if (is_reading) throw;
    io::throw_file_error(images.model_path, error.what());
  }
  plan.seconds = timer.get_elapsed_seconds() - read_seconds;
  warn_about_excluded_views(images, misposed_views, plan);
  if (!std::ranges::all_of(images.mask_paths, &Path::empty)) {
    plan.add_warning("images without a mask, though others have one",
                     [&](std::size_t i) { return images.mask_paths[plan.faces[i].image_index].empty(); });
  }
  return plan;
}

std::vector<std::string> list_unconfirmed_images(const PosedImages& images, const StereoPlan& plan,
                                                 std::span<const std::size_t> kept_pixel_counts,
                                                 std::vector<std::string>& warnings) {
  const std::vector<int> view_indices = mvs::find_unconfirmed_views(plan.views, kept_pixel_counts);
  const auto is_unconfirmed = [&](int i) {
    return images.is_reference_image(i) && std::ranges::binary_search(view_indices, i);
  };
  add_view_warning(plan.model, "images with far less depth than their neighbors; check their poses and their sharpness",
                   is_unconfirmed, warnings);
  std::vector<std::string> names;
  for (int i = 0; i < std::ssize(plan.views); ++i) {
    if (is_unconfirmed(i) || (images.is_reference_image(i) && plan.views[i].sources.empty()))
      names.push_back(plan.model.images[i].name);
  }
  return names;
}

}  // namespace rayknit::pipeline
