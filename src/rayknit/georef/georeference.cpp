#include "rayknit/georef/georeference.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "rayknit/core/error.h"
#include "rayknit/core/statistics.h"
#include "rayknit/core/timer.h"
#include "rayknit/geometry/geodesy.h"
#include "rayknit/georef/block_adjustment.h"
#include "rayknit/georef/control_fit.h"
#include "rayknit/georef/gps_priors.h"
#include "rayknit/georef/residuals.h"
#include "rayknit/scene/model_bundle.h"

namespace rayknit::georef {
namespace {

/// Returns the model's origin if it has one near the control points, and otherwise a central measurement.
std::optional<Vec3d> select_origin(const Model& model, const Measurements& measurements) {
  // Over this distance, the vertical changes by 0.1 degrees.
  constexpr double max_distance_m = 10'000;
  const std::optional<Vec3d>& origin = model.coordinate_system.geodetic_origin;
  std::vector<Vec3d> positions = measurements.list_control_positions();
  if (positions.empty()) positions = measurements.list_gps_positions();
  if (positions.empty()) return origin;
  const Vec3d center = select_central_position(positions);
  return origin && norm(convert_to_enu(*origin, center)) < max_distance_m ? *origin : center;
}

void transform_bundle(const Similarity& transform, BundleState& state) {
  for (Vec3d& point : state.points) point = transform * point;
  for (BundlePose& frame : state.frames) frame.pose = transform.transform_camera(frame.pose);
  for (BundlePose& sensor : state.mounts) sensor.pose.translation = transform.scale * sensor.pose.translation;
}

Rotation compute_mean_rotation_change(std::span<const BundlePose> start, std::span<const BundlePose> result) {
  Mat3d sum{};
  for (std::size_t i = 0; i < start.size(); ++i)
    sum = sum + (result[i].pose.rotation.inverse() * start[i].pose.rotation).matrix();
  return find_nearest_rotation(sum);
}

class Georeferencer {
 public:
  Georeferencer(const Context& context, const Measurements& measurements, const GeoreferenceSettings& settings,
                const Model& model, std::vector<std::string>& warnings)
      : context_(context),
        measurements_(measurements),
        settings_(settings),
        model_(model),
        warnings_(warnings),
        bundle_(make_bundle(model)),
        origin_(select_origin(model, measurements)),
        gps_(model, measurements, origin_.value_or(Vec3d{0, 0, 0})) {
    for (std::uint32_t i = 0; i < model.images.size(); ++i) image_indices_.emplace(model.images[i].name, i);
    for (const MarkedPoint& point : measurements.points) points_.push_back(make_measured_point(point));
    if (const std::optional<Vec3d>& origin = model.coordinate_system.geodetic_origin)
      has_frame_ = norm(convert_to_enu(*origin, origin_.value())) == 0;
  }

  GeoreferenceSummary run() {
    align_to_gps();
    measure_points(bundle_, /*is_aligned=*/false, points_);
    align_to_control_points();
    if (uses_gps_) gps_.update_weights(bundle_, uses_control_);
    const bool is_gps_new = uses_gps_ && (!settings_.is_mapped || gps_.has_precise_plan() || gps_.shows_dome(bundle_));
    if (settings_.correction == Correction::adjustment && (uses_control_ || is_gps_new)) adjust_block();
    GeoreferenceSummary summary{.control_crs = measurements_.control_crs};
    summary.distances = apply_known_distances();
    if (!summary.distances.empty()) summary.source = ReferenceSource::known_distance;
    if (has_frame_) summary.geodetic_origin = origin_;
    if (uses_gps_) {
      summary.source = ReferenceSource::gps;
      add_gps_residuals(bundle_, gps_, summary, warnings_);
    }
    if (uses_control_) summary.source = ReferenceSource::control_points;
    add_point_residuals(bundle_, measurements_.control_file, points_, summary, warnings_);
    return summary;
  }

  void update_model(Model& model) {
    if (!is_moved_) return;
    const Triangulator triangulator(bundle_);
    const std::vector<Track> tracks = is_adjusted_ ? list_tracks(bundle_) : std::vector<Track>();
    context_.threads().for_each_chunk(tracks.size(), 1024, [&](std::size_t begin, std::size_t end) {
      for (std::size_t i = begin; i < end; ++i) {
        bundle_.points[i] = triangulator.refine_point(tracks[i], bundle_.points[i]);
        double sum = 0;
        for (const BundleObservation& observation : tracks[i])
          sum += triangulator.compute_error_px(observation, bundle_.points[i]);
        if (sum > 0 && std::isfinite(sum)) model.points[i].error_px = sum / static_cast<double>(tracks[i].size());
      }
    });
    rayknit::update_model(bundle_, model);
    model.coordinate_system = {.geodetic_origin = has_frame_ ? origin_ : std::nullopt};
  }

 private:
  [[nodiscard]] MeasuredPoint make_measured_point(const MarkedPoint& source) const {
    MeasuredPoint point{.source = &source};
    for (std::uint32_t i = 0; i < source.marks.size(); ++i) {
      const auto image = image_indices_.find(source.marks[i].image_name);
      if (image != image_indices_.end()) point.marks.push_back({image->second, i, source.marks[i].pixel});
    }
    if (source.position && origin_) point.listed_position = convert_to_enu(*origin_, *source.position);
    return point;
  }

  void apply_transform(const Similarity& transform) {
    transform_bundle(transform, bundle_);
    measure_points(bundle_, has_frame_, points_);
    is_moved_ = true;
  }

  void align_to_gps() {
    const bool is_upright = settings_.is_mapped || model_.coordinate_system.geodetic_origin.has_value();
    const std::optional<Similarity> fit = gps_.fit_frame(bundle_, is_upright);
    if (fit) {
      if (settings_.correction != Correction::none || !has_frame_) apply_transform(*fit);
      uses_gps_ = has_frame_ = true;
    } else {
      gps_defect_ = describe_unusable_gps(measurements_, gps_);
    }
  }

  /// Starts each missing height at the one that GPS gives, or else at the median of the listed ones.
  void initialize_missing_heights() {
    std::vector<double> heights;
    for (const MeasuredPoint& point : points_) {
      if (point.is_control() && point.source->has_height)
        heights.push_back(point.listed_position.value().z - (has_frame_ ? point.position.value().z : 0));
    }
    for (MeasuredPoint& point : points_) {
      if (!point.position || !point.listed_position || point.source->has_height) continue;
      point.listed_position->z = compute_median(heights) + (has_frame_ ? point.position->z : 0);
    }
  }

  void align_to_control_points() {
    const std::string& file = measurements_.control_file;
    if (!measurements_.list_control_positions().empty()) {
      initialize_missing_heights();
      if (find_measured_control_defect(points_).empty()) mark_control_outliers(ModelShape::deformed, points_);
      const std::string defect = find_measured_control_defect(points_);
      if (defect.empty()) {
        const Similarity fit = fit_control_points(bundle_, file, points_);
        has_frame_ = uses_control_ = has_control_frame_ = true;
        return apply_transform(fit);
      }
      if (!has_frame_ && measurements_.distances.empty())
        throw InputError(fmt::format("{}: {}; add points across the scene", file, defect));
      uses_control_ = has_frame_ && std::ranges::any_of(points_, &MeasuredPoint::is_control);
      warnings_.push_back(
          fmt::format("{}: {}; {}", file, defect,
                      uses_control_ ? "they correct the position, and GPS gives the rest" : "they are not used"));
      if (uses_control_) apply_transform(fit_control_translation(points_));
    }
    if (gps_defect_.empty() || has_frame_) return;
    warnings_.push_back(
        fmt::format("{}, so the model is not georeferenced{}", gps_defect_,
                    measurements_.distances.empty() && settings_.is_mapped ? " and its unit is arbitrary" : ""));
  }

  /// Returns the metadata's focal length for each camera.
  [[nodiscard]] std::vector<std::optional<double>> list_focal_lengths() const {
    std::vector<std::optional<double>> focal_lengths(bundle_.cameras.size());
    for (std::size_t i = 0; i < bundle_.images.size(); ++i) {
      const auto image = measurements_.images.find(model_.images[i].name);
      if (image == measurements_.images.end()) continue;
      const int index = bundle_.images[i].camera;
      if (const std::optional<double>& ratio = image->second.relative_focal_length)
        focal_lengths[index] = *ratio * max(bundle_.cameras[index].width, bundle_.cameras[index].height);
    }
    return focal_lengths;
  }

  /// The residuals of the heights include the dome that they are to remove, so those of the plan give both deviations.
  [[nodiscard]] Accuracy select_control_accuracy(double min_vertical_m) const {
    constexpr double survey_accuracy_m = 0.01;
    const double stated_m = measurements_.control_accuracy_m;
    const double horizontal_m =
        stated_m > 0 ? stated_m : max(estimate_control_accuracy(points_).horizontal_m, survey_accuracy_m);
    return {horizontal_m, max(2 * horizontal_m, min_vertical_m)};
  }

  /// Adjusts again while the residuals, which shrink with the deformation, imply much smaller deviations.
  void adjust_until_stable(const BlockAdjuster& adjuster, double min_vertical_m) {
    constexpr int max_round_count = 4;
    constexpr double max_stable_decrease = 1.5, max_precise_sample_count = 5;
    BlockConstraints constraints{.points = uses_control_ ? points_ : std::span<const MeasuredPoint>(),
                                 .control_accuracy = select_control_accuracy(min_vertical_m),
                                 .fixed_focal_length = settings_.fixed_focal_length,
                                 .fixed_distortion = settings_.fixed_distortion};
    for (int round = 0; round < max_round_count; ++round) {
      if (uses_gps_) constraints.camera_priors = gps_.list_priors();
      // An error of the principal point shifts opposite strips against each other, which only precise measurements
      // show.
      const double control_m = constraints.control_accuracy.horizontal_m;
      constraints.refines_principal_point =
          !settings_.fixed_focal_length &&
          ((uses_gps_ && gps_.has_precise_plan()) ||
           (has_control_frame_ && control_m < max_precise_sample_count * compute_control_sample_distance(points_)));
      adjuster.adjust_block(constraints, bundle_);
      measure_points(bundle_, /*is_aligned=*/true, points_);
      constraints.control_accuracy = select_control_accuracy(min_vertical_m);
      const double gps_decrease = uses_gps_ ? gps_.update_weights(bundle_, uses_control_) : 1;
      if (max(gps_decrease, control_m / constraints.control_accuracy.horizontal_m) < max_stable_decrease) break;
    }
  }

  /// Starts again if the result shows that a control point, or the heights of all, bent the block.
  void adjust_block() {
    constexpr int max_attempt_count = 3;
    const BlockAdjuster adjuster(context_, bundle_, list_focal_lengths());
    const BundleState start = bundle_;
    double min_vertical_m = 0;
    const auto distrust_heights = [&] { min_vertical_m = 2 * estimate_control_accuracy(points_).vertical_m; };
    if (uses_control_ && has_uniform_heights(points_)) distrust_heights();
    for (int attempt = 1;; ++attempt) {
      adjust_until_stable(adjuster, min_vertical_m);
      if (!has_control_frame_ || attempt == max_attempt_count) break;
      const bool has_outliers = mark_control_outliers(ModelShape::adjusted, points_);
      const double max_vertical_m =
          3 * max(select_control_accuracy(min_vertical_m).vertical_m, compute_control_sample_distance(points_));
      if (!has_outliers && (min_vertical_m > 0 || estimate_control_accuracy(points_).vertical_m < max_vertical_m))
        break;
      static_cast<BundleState&>(bundle_) = start;
      measure_points(bundle_, /*is_aligned=*/true, points_);
      apply_transform(fit_control_points(bundle_, measurements_.control_file, points_));
      if (uses_gps_) gps_.update_weights(bundle_, uses_control_);
      if (!has_outliers) distrust_heights();
    }
    is_adjusted_ = is_moved_ = true;
    if (uses_gps_ && !has_control_frame_) restore_undetermined_rotation(start);
    if (uses_control_) return;
    // The deviations are inflated for the shape's sake, which makes the solver's fit of the frame hardly robust.
    if (const std::optional<Similarity> fit = gps_.fit_frame(bundle_, /*is_upright=*/true)) apply_transform(*fit);
  }

  /// The noise of the positions along a single strip would decide the roll about it.
  void restore_undetermined_rotation(const BundleState& start) {
    std::optional<Similarity> correction = sparse::undo_undetermined_rotation(
        gps_.list_matches(bundle_), compute_mean_rotation_change(start.frames, bundle_.frames));
    if (!correction) return;
    apply_transform(*correction);
    if (uses_control_) apply_transform(fit_control_translation(points_));
  }

  [[nodiscard]] Vec3d locate_distance_end(const std::string& name) const {
    const auto point = std::ranges::find(points_, name, [](const MeasuredPoint& entry) { return entry.source->name; });
    if (point != points_.end()) {
      if (const std::optional<Vec3d>& position = point->position) return *position;
      throw InputError(
          fmt::format("`known_distance` names {}, which has no consistent marks in two registered photos", name));
    }
    const auto image = image_indices_.find(name);
    if (image == image_indices_.end())
      throw InputError(fmt::format("`known_distance` names {}, which has no pose; choose another photo", name));
    return bundle_.camera_from_world(bundle_.images[image->second]).centre();
  }

  std::vector<DistanceResidual> apply_known_distances() {
    std::vector<DistanceResidual> residuals;
    double product_sum = 0, square_sum = 0;
    std::vector<double> lengths;
    for (const auto& [first_name, second_name, distance_m] : measurements_.distances) {
      const double length =
          lengths.emplace_back(norm(locate_distance_end(first_name) - locate_distance_end(second_name)));
      if (!(length > min_relative_length * measure_scene_size())) {
        throw InputError(
            fmt::format("`known_distance` names {} and {}, which are at the same position; choose two that "
                        "are far apart",
                        first_name, second_name));
      }
      product_sum += length * distance_m;
      square_sum += length * length;
      residuals.push_back({first_name, second_name, distance_m});
    }
    const double scale = residuals.empty() || has_control_frame_ ? 1 : product_sum / square_sum;
    for (std::size_t i = 0; i < residuals.size(); ++i)
      residuals[i].residual_m = scale * lengths[i] - residuals[i].distance_m;
    if (scale == 1) return residuals;
    const Vec3d pivot = has_frame_ ? compute_camera_centroid() : Vec3d{0, 0, 0};
    apply_transform({pivot, pivot, {}, scale});
    if (uses_control_) apply_transform(fit_control_translation(points_));
    return residuals;
  }

  [[nodiscard]] std::vector<Vec3d> list_centers() const {
    std::vector<Vec3d> centers;
    for (const BundleImage& image : bundle_.images) centers.push_back(bundle_.camera_from_world(image).centre());
    return centers;
  }
  [[nodiscard]] double measure_scene_size() const { return measure_point_spread(list_centers()).length; }
  [[nodiscard]] Vec3d compute_camera_centroid() const {
    return 1. / static_cast<double>(bundle_.images.size()) *
           std::ranges::fold_left(list_centers(), Vec3d{0, 0, 0}, std::plus());
  }

  /// A shorter distance, relative to the spread of the cameras, is within the error of their positions.
  static constexpr double min_relative_length = 1e-3;

  const Context& context_;
  const Measurements& measurements_;
  const GeoreferenceSettings& settings_;
  const Model& model_;
  std::vector<std::string>& warnings_;
  Bundle bundle_;
  std::optional<Vec3d> origin_;
  GpsPriors gps_;
  std::unordered_map<std::string_view, std::uint32_t> image_indices_;
  std::vector<MeasuredPoint> points_;
  std::string gps_defect_;
  /// Whether `bundle_` is in the frame of `origin_`, and whether the control points alone determine that.
  bool has_frame_ = false, has_control_frame_ = false;
  bool uses_gps_ = false, uses_control_ = false;
  bool is_moved_ = false, is_adjusted_ = false;
};

}  // namespace

GeoreferenceSummary georeference_model(const Context& context, const Measurements& measurements,
                                       const GeoreferenceSettings& settings, Model& model,
                                       std::vector<std::string>& warnings) {
  const Timer timer;
  Georeferencer georeferencer(context, measurements, settings, model, warnings);
  GeoreferenceSummary summary = georeferencer.run();
  georeferencer.update_model(model);
  summary.seconds = timer.get_elapsed_seconds();
  return summary;
}

}  // namespace rayknit::georef
