#pragma once

// Turns posed images into the pinhole views and photos that stereo takes.

#include "rayknit/image/cube_faces.h"
#include "rayknit/pipeline/input/posed_images.h"
#include "rayknit/pipeline/reconstruct.h"
#include "rayknit/stereo/streaming/storage.h"
#include "rayknit/stereo/views.h"

namespace rayknit::pipeline {

struct StereoPlan : PinholeModel {
  std::vector<StereoView> views = {};
  /// The time that view selection took.
  double seconds = 0;
  std::vector<std::string> warnings = {};

  /// Adds a warning that names the views for which `applies` is true, if there are any.
  void add_warning(std::string_view text, const std::function<bool(std::size_t view_index)>& applies);
};

enum class PointEstimation {
  /// For each view that shares too few sparse points with others.
  for_each_view,
  /// Only if no view has enough. In a workspace, a view without points has no maps.
  for_whole_model,
};

/// Makes pinhole views at the size that `options` asks for, estimates the sparse points that the model lacks, and
/// selects each view's sources. Errors name the model.
StereoPlan plan_stereo(const Context& context, const PosedImages& images, const ReconstructOptions& options = {},
                       PointEstimation estimation = PointEstimation::for_each_view);

/// Returns the names of the views that have no depth, or far less than their sources, which suggests a wrong pose. Adds
/// a warning about the latter; the plan has one about the former. `kept_pixel_counts` has an entry for each view.
std::vector<std::string> list_unconfirmed_images(const PosedImages& images, const StereoPlan& plan,
                                                 std::span<const std::size_t> kept_pixel_counts,
                                                 std::vector<std::string>& warnings);

/// Calls consume(view_index, photo) for `view_indices`, on several threads, with the images resampled to `cameras`.
/// Each is resampled as soon as it is read, so that large originals are never all in memory.
void resample_views(const Context& context, const PosedImages& images, const std::vector<ImageFace>& faces,
                    const std::vector<Pinhole>& cameras, std::span<const int> view_indices,
                    const std::function<void(std::size_t, Photo)>& consume);

/// Writes an image as resampled to `camera`. If its file needs no resampling and has the format of `path`, it is
/// copied. Otherwise masked pixels become transparent, if the format has an alpha channel.
void write_view_image(const Path& path, const PosedImages& images, std::size_t image_index, const Pinhole& camera,
                      const std::function<std::shared_ptr<const Photo>()>& get_photo);

}  // namespace rayknit::pipeline
