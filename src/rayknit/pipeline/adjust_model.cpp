#include "rayknit/pipeline/adjust_model.h"

#include <fmt/format.h>

#include <algorithm>

#include "rayknit/bundle/sparse/model_result.h"
#include "rayknit/geometry/coordinate_median.h"
#include "rayknit/geometry/geodesy.h"
#include "rayknit/georef/gps_priors.h"
#include "rayknit/io/image_lists.h"
#include "rayknit/pipeline/options/option_groups.h"
#include "rayknit/scene/model_bundle.h"

namespace rayknit::pipeline {
namespace {

/// Marks the poses of these images as constant, and each camera that only such images use.
void mark_constant_images(Bundle& bundle, const std::vector<int>& image_indices) {
  std::vector<int> free_image_counts(bundle.cameras.size());
  for (const BundleImage& image : bundle.images) ++free_image_counts[image.camera];
  for (const int i : image_indices) {
    const BundleImage& image = bundle.images[i];
    bundle.frames[image.frame].constant = true;
    if (image.mount != no_mount) bundle.mounts[image.mount].constant = true;
    if (--free_image_counts[image.camera] == 0) bundle.cameras[image.camera].constant = true;
  }
}

void apply_camera_options(const Threads& threads, const AdjustModelOptions& options,
                          std::span<const std::string> image_names, Bundle& bundle) {
  if (options.distortion) change_distortion(bundle, *options.distortion);
  if (options.shared_intrinsics) share_intrinsics(bundle, std::vector(bundle.images.size(), 0));
  if (!options.intrinsics_groups.empty())
    share_intrinsics(bundle, read_groups(threads, options.intrinsics_groups, image_names));
  if (!options.constant_images.empty())
    mark_constant_images(bundle, read_image_list(threads, options.constant_images, image_names));
}

/// Returns the first GPS position that is not an outlier. An origin far from the others would tilt their vertical.
Vec3d select_geodetic_origin(const std::vector<std::pair<int, PositionPrior>>& priors) {
  // Over this distance, the vertical changes by 0.001 degrees.
  constexpr double min_outlier_distance_m = 100;
  std::vector<Vec3d> positions;
  for (const auto& [image_index, prior] : priors)
    positions.push_back(convert_to_enu(priors.front().second.position, prior.position));
  const Vec3d median = compute_coordinate_median(positions);
  std::vector<double> distances(positions.size());
  std::ranges::transform(positions, distances.begin(), [&](Vec3d position) { return norm(position - median); });
  const double threshold = max(10 * compute_median(std::vector(distances)), min_outlier_distance_m);
  const auto first = std::ranges::find_if(distances, [&](double distance) { return !(distance > threshold); });
  return priors[first - distances.begin()].second.position;
}

/// Appends a warning if the adjusted cameras of some images are very far from their priors.
void warn_of_outlier_priors(const Bundle& bundle, std::span<const std::string> image_names,
                            std::vector<std::string>& warnings) {
  constexpr double max_deviation_count = 10;
  std::vector<std::pair<double, std::size_t>> outliers;
  for (std::size_t i = 0; i < bundle.images.size(); ++i) {
    const std::optional<PositionPrior>& prior = bundle.images[i].prior;
    if (!prior) continue;
    const Vec3d residual = bundle.camera_from_world(bundle.images[i]).centre() - prior->position;
    if (dot(residual, inverse(prior->covariance) * residual) > square(max_deviation_count))
      outliers.emplace_back(norm(residual), i);
  }
  if (outliers.empty()) return;
  const auto [distance, index] = std::ranges::max(outliers);
  warnings.push_back(
      fmt::format("priors that are over {} standard deviations from their adjusted camera: {}; the furthest is that of "
                  "{}, at {:.4g}",
                  max_deviation_count, outliers.size(), image_names[index], distance));
}

/// Exchanging latitude and longitude mirrors a flight, which then fits with its cameras below the ground.
void warn_of_swapped_angles(const Bundle& bundle, std::vector<std::string>& warnings) {
  if (!georef::looks_upward(bundle, {})) return;
  warnings.emplace_back(
      "the GPS positions make the cameras look upward; if they looked down, `gps` has latitude and longitude swapped");
}

/// For GPS positions, returns the origin of the east-north-up frame that they are converted to.
std::optional<Vec3d> add_position_priors(const Threads& threads, const AdjustModelOptions& options,
                                         std::span<const std::string> image_names, Bundle& bundle,
                                         std::vector<std::string>& warnings) {
  const bool is_gps = !options.gps.empty();
  if (!is_gps && options.priors.empty()) return std::nullopt;
  const auto priors = read_priors(threads, is_gps ? options.gps : options.priors, image_names, is_gps, warnings);
  const Vec3d origin = is_gps ? select_geodetic_origin(priors) : Vec3d{0, 0, 0};
  for (auto [image_index, prior] : priors) {
    if (is_gps) prior.position = convert_to_enu(origin, prior.position);
    bundle.images[image_index].prior = prior;
  }
  return is_gps ? std::optional(origin) : std::nullopt;
}

/// Priors move a model into their coordinate system. Without priors it keeps its own.
void update_coordinate_system(const Bundle& bundle, std::optional<Vec3d> geodetic_origin, Model& model) {
  if (bundle.has_priors()) model.coordinate_system = {.geodetic_origin = geodetic_origin};
}

/// Completes `stage`, and stores it and its warnings in `report`. The errors of single observations are not reported.
void add_adjust_report(AdjustReport stage, const Bundle& bundle, const std::vector<std::string>& input_warnings,
                       Report& report) {
  stage.errors_px = Array<float>();
  for (const Use use : stage.uses) ++stage.use_counts.at(static_cast<std::size_t>(use));
  report.warnings.append_range(input_warnings);
  const auto add_warning = [&](std::size_t count, std::string_view description) {
    if (count > 0) report.warnings.push_back(fmt::format("{}: {}", description, count));
  };
  add_warning(stage.count_of(Use::behind), "observations excluded because their point is behind the camera");
  add_warning(stage.count_of(Use::unprojectable), "observations excluded because their point cannot be projected");
  add_warning(stage.oddities.images_without_observations, "images without observations, which could not be refined");
  add_warning(stage.oddities.parts > 1 ? stage.oddities.parts : 0,
              "connected components that share no point, and are adjusted independently");
  add_warning(stage.oddities.components_with_undetermined_scale,
              "connected components whose priors are too close together to determine a scale or a rotation");
  add_warning(stage.oddities.components_with_undetermined_rotation,
              "connected components whose priors do not determine the rotation about every axis, as along a line; "
              "about such an axis, the input's orientation is kept unless the priors contradict it");
  warn_of_outlier_priors(bundle, stage.names, report.warnings);
  if (stage.geodetic_origin) warn_of_swapped_angles(bundle, report.warnings);
  report.adjust = std::move(stage);
}

}  // namespace

void adjust_posed_model(const Context& context, Model& model, const AdjustModelOptions& options, Report& report) {
  validate_options(options);
  const Threads& threads = context.threads();
  AdjustReport stage;
  for (const PosedImage& image : model.images) stage.names.push_back(image.name);
  stage.points = model.points.size();

  Bundle bundle = make_bundle(model);
  apply_camera_options(threads, options, stage.names, bundle);
  if (!options.constant_points.empty())
    bundle.constant_points = read_point_list(threads, options.constant_points, model);
  std::vector<std::string> warnings;
  stage.geodetic_origin = add_position_priors(threads, options, stage.names, bundle, warnings);

  static_cast<AdjustSummary&>(stage) = adjust(context, bundle, options.solver);
  sparse::apply_adjustment(bundle, stage, model);
  update_coordinate_system(bundle, stage.geodetic_origin, model);
  add_adjust_report(std::move(stage), bundle, warnings, report);
}

std::optional<Vec3d> prepare_bundle_file(const Threads& threads, BundleFile& file, const AdjustModelOptions& options) {
  validate_options(options);
  apply_camera_options(threads, options, file.names, file.bundle);
  if (!options.constant_points.empty())
    file.bundle.constant_points = read_point_list(threads, options.constant_points, file);
  return add_position_priors(threads, options, file.names, file.bundle, file.notes);
}

void adjust_bundle_file(const Context& context, BundleFile& file, const AdjustOptions& options,
                        std::optional<Vec3d> geodetic_origin, Report& report) {
  AdjustReport stage;
  static_cast<AdjustSummary&>(stage) = adjust(context, file.bundle, options);
  stage.names = file.names;
  stage.points = file.bundle.points.size();
  stage.geodetic_origin = geodetic_origin;
  file.errors_px = std::move(stage.errors_px);
  if (std::ranges::contains(stage.uses, Use::outlier))
    file.remove_observations([&](std::size_t i) { return stage.uses[i] == Use::outlier; });
  if (file.model) update_coordinate_system(file.bundle, geodetic_origin, *file.model);
  add_adjust_report(std::move(stage), file.bundle, file.notes, report);
}

}  // namespace rayknit::pipeline
