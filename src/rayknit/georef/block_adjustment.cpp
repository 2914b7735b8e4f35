#include "rayknit/georef/block_adjustment.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "rayknit/bundle/sparse/levenberg_marquardt.h"
#include "rayknit/core/error.h"
#include "rayknit/core/statistics.h"

namespace rayknit::georef {
namespace {

/// Multiplies the focal length and the principal point by `scale`.
void scale_camera_parameters(double scale, Camera& camera) {
  const std::size_t count = min<std::size_t>(has_one_focal_length(camera.model) ? 3 : 4, camera.parameters.size());
  for (double& parameter : std::span(camera.parameters).first(count)) parameter *= scale;
}

double compute_block_pixel_size(const Bundle& bundle) {
  // Up to this image size, keypoints are precise to a fraction of a pixel.
  constexpr double max_precise_side = 2000;
  std::vector<double> sizes;
  for (const BundleImage& image : bundle.images)
    sizes.push_back(max(bundle.cameras[image.camera].width, bundle.cameras[image.camera].height) / max_precise_side);
  // A power of two scales exactly.
  return std::exp2(std::round(std::log2(max(compute_median(sizes), 1.))));
}

/// Returns for each observation whether its error is small enough for a squared loss.
std::vector<char> find_precise_observations(const Threads& threads, const Bundle& bundle) {
  // For Gaussian errors, this multiple of the median keeps 99.8%.
  constexpr double max_median_count = 3, min_threshold_px = 0.1;
  const Triangulator triangulator(bundle);
  std::vector<float> errors(bundle.observations.size());
  threads.for_each_chunk(errors.size(), 4096, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) {
      const BundleObservation& observation = bundle.observations[i];
      errors[i] = static_cast<float>(triangulator.compute_error_px(observation, bundle.points[observation.point]));
    }
  });
  const double threshold = max(max_median_count * compute_median(std::vector(errors)), min_threshold_px);
  std::vector<char> is_precise(errors.size());
  std::ranges::transform(errors, is_precise.begin(), [&](float error) { return error < threshold; });
  return is_precise;
}

/// Counts the selected observations in each cell of a grid over each image.
class ImageCoverage {
 public:
  explicit ImageCoverage(const Bundle& bundle) : bundle_(bundle), counts_(bundle.images.size() * side * side) {}

  /// Adds `track` and returns true if one of its cells has too few observations.
  bool try_add_track(Track track) {
    if (std::ranges::all_of(track, [&](const auto& observation) { return get_count(observation) >= sufficient_count; }))
      return false;
    for (const BundleObservation& observation : track) ++get_count(observation);
    return true;
  }

 private:
  static constexpr std::size_t side = 8;
  static constexpr int sufficient_count = 4;

  int& get_count(const BundleObservation& observation) {
    const Camera& camera = bundle_.cameras[bundle_.images[observation.image].camera];
    const auto find_cell = [](double fraction) {
      return static_cast<std::size_t>(clamp(fraction * side, 0., side - 1.));
    };
    return counts_[(observation.image * side + find_cell(observation.pixel.y / camera.height)) * side +
                   find_cell(observation.pixel.x / camera.width)];
  }

  const Bundle& bundle_;
  std::vector<int> counts_;
};

/// Expresses a Gaussian prior on a point as its observations by distant cameras along the three axes, whose focal
/// lengths make one pixel one deviation. So the solver needs no other kind of term. The cameras form one rig, whose
/// translation is the offset between the control points and the GPS positions.
class ControlRig {
 public:
  ControlRig(const BlockConstraints& constraints, Bundle& problem)
      : problem_(problem),
        frame_(static_cast<int>(problem.frames.size())),
        first_camera_(static_cast<int>(problem.cameras.size())) {
    // At this multiple of the real cameras' distance, the projections are orthographic for any residual.
    constexpr double distance_ratio = 100;
    for (const MeasuredPoint& point : constraints.points)
      distance_ = max(distance_, point.is_control() ? distance_ratio * point.camera_distance : 0);
    // The two horizontal cameras share the weight of the height, and each adds its half to one horizontal axis.
    const auto [horizontal_m, vertical_m] = constraints.control_accuracy;
    const double side_weight = 0.5 / square(max(vertical_m, horizontal_m));
    for (const double weight : {1 / square(horizontal_m) - side_weight, side_weight}) {
      problem.cameras.push_back(
          {{CameraModel::simple_pinhole, 1, 1, {distance_ * std::sqrt(weight), 0, 0}}, false, /*constant=*/true});
    }
    problem.frames.push_back({.pose = {}, .constant = !problem.has_priors()});
  }

  [[nodiscard]] int get_frame_index() const { return frame_; }

  void add_point(const MeasuredPoint& point, double pixel_size) {
    const auto point_index = static_cast<std::uint32_t>(problem_.points.size());
    problem_.points.push_back(point.position.value());
    for (const BundleObservation& mark : point.inliers)
      problem_.observations.push_back({mark.image, point_index, scale_vector(1 / pixel_size, mark.pixel)});
    const Vec3d target = point.listed_position.value();
    const auto add_view = [&](int camera, Vec3d axis, Vec3d down) {
      problem_.observations.push_back({static_cast<std::uint32_t>(problem_.images.size()), point_index, {0, 0}});
      problem_.images.push_back({.camera = camera, .frame = frame_, .mount = static_cast<int>(problem_.mounts.size())});
      problem_.mounts.push_back({.pose = Pose::look_at(target + distance_ * axis, target, down), .constant = true});
    };
    add_view(first_camera_, {0, 0, 1}, {0, 1, 0});
    if (!point.source->has_height) return;
    add_view(first_camera_ + 1, {1, 0, 0}, {0, 0, -1});
    add_view(first_camera_ + 1, {0, 1, 0}, {0, 0, -1});
  }

 private:
  Bundle& problem_;
  int frame_, first_camera_;
  double distance_ = 0;
};

/// Exact steps follow the flat valleys of doming and of the focal length, and are affordable up to this size.
LinearSolver select_block_solver(const Bundle& problem) {
  constexpr std::size_t max_unknown_count = 8000, max_observation_count = 1'500'000;
  std::size_t unknown_count = 6 * (problem.frames.size() + problem.mounts.size());
  for (const Camera& camera : problem.cameras) unknown_count += camera.parameters.size();
  return unknown_count <= max_unknown_count && problem.observations.size() <= max_observation_count
             ? LinearSolver::cholesky
             : LinearSolver::automatic;
}

}  // namespace

BlockAdjuster::BlockAdjuster(const Context& context, const Bundle& bundle,
                             std::span<const std::optional<double>> focal_lengths)
    : context_(context), pixel_size_(compute_block_pixel_size(bundle)) {
  // A larger difference means that the metadata is wrong, as it is for a cropped photo.
  constexpr double max_focal_length_error = 0.25;
  // The cost of a track grows with the square of its length.
  constexpr std::size_t max_track_length = 20;
  for (std::size_t i = 0; i < bundle.cameras.size(); ++i) {
    Camera mean = bundle.cameras[i];
    const double ratio = focal_lengths[i].value_or(0) / mean.parameters[0];
    const bool has_metadata = abs(ratio - 1) <= max_focal_length_error && mean.model != CameraModel::equirectangular;
    for (int j = 0; j < (has_one_focal_length(mean.model) ? 1 : 2) && has_metadata; ++j) mean.parameters[j] *= ratio;
    scale_camera_parameters(1 / pixel_size_, mean);
    camera_means_.emplace_back(std::move(mean), has_metadata);
  }

  const std::vector<char> is_precise = find_precise_observations(context.threads(), bundle);
  std::vector<Track> tracks = list_tracks(bundle);
  std::ranges::stable_sort(tracks, std::greater(), &Track::size);
  ImageCoverage coverage(bundle);
  std::vector<BundleObservation> selected;
  for (const Track track : tracks) {
    if (track.size() < 2) break;
    selected.clear();
    const std::size_t stride = (track.size() - 1) / max_track_length + 1;
    for (std::size_t i = track.front().point % stride; i < track.size(); i += stride) {
      if (is_precise[&track[i] - bundle.observations.data()] != 0) selected.push_back(track[i]);
    }
    if (selected.size() < 2 || !coverage.try_add_track(selected)) continue;
    for (const auto& [image, point, pixel] : selected) {
      observations_.push_back(
          {image, static_cast<std::uint32_t>(point_indices_.size()), scale_vector(1 / pixel_size_, pixel)});
    }
    point_indices_.push_back(track.front().point);
  }
}

Bundle BlockAdjuster::make_problem(const Bundle& bundle) const {
  Bundle problem{{bundle.cameras, bundle.frames, bundle.mounts, {}}, bundle.images, observations_, {}};
  for (Camera& camera : problem.cameras) scale_camera_parameters(1 / pixel_size_, camera);
  for (const std::uint32_t index : point_indices_) problem.points.push_back(bundle.points[index]);
  return problem;
}

void BlockAdjuster::adjust_block(const BlockConstraints& constraints, Bundle& bundle) const {
  // Fewer images do not separate the principal point from the poses.
  constexpr int min_principal_point_image_count = 10;
  constexpr double principal_point_deviation = 0.01;
  if (observations_.empty()) return;
  Bundle problem = make_problem(bundle);
  for (std::size_t i = 0; i < constraints.camera_priors.size(); ++i)
    problem.images[i].prior = constraints.camera_priors[i];
  std::vector<int> image_counts(bundle.cameras.size());
  for (const BundleImage& image : bundle.images) ++image_counts[image.camera];
  std::vector<sparse::IntrinsicsPrior> priors;
  for (std::size_t i = 0; i < camera_means_.size(); ++i) {
    const auto& [mean, has_metadata] = camera_means_[i];
    const bool is_free = constraints.refines_principal_point && image_counts[i] >= min_principal_point_image_count;
    priors.push_back(sparse::make_intrinsics_prior(
        mean, {.has_metadata = has_metadata,
               .image_count = image_counts[i],
               .principal_point_deviation = is_free ? principal_point_deviation / pixel_size_ : 0}));
  }
  sparse::SolverSetup setup{.starts_near_minimum = true, .uses_coarse_space = true};
  if (std::ranges::any_of(constraints.points, &MeasuredPoint::is_control)) {
    ControlRig rig(constraints, problem);
    for (const MeasuredPoint& point : constraints.points) {
      if (point.is_control()) rig.add_point(point, pixel_size_);
    }
    setup.translating_frame = rig.get_frame_index();
    priors.resize(problem.cameras.size());
  }
  setup.camera_priors = priors;

  const AdjustOptions options{.fixed_focal_length = constraints.fixed_focal_length,
                              .fixed_distortion = constraints.fixed_distortion,
                              .fixed_rigs = true,
                              .refine_principal_point = true,
                              .max_iterations = 30,
                              .tolerance = 1e-4,
                              .linear_solver = select_block_solver(problem)};
  const std::optional<sparse::MinimizationResult> result =
      sparse::minimize_cost(context_, problem, problem, problem.observations, std::vector<bool>(problem.images.size()),
                            options, Timer(), setup);
  if (!result) throw InputError("the control points or GPS positions are too far from the model to adjust it to them");

  // The result is in the frame of the GPS positions, and the rig in that of the control points.
  const BundleState& state = result->state;
  const Vec3d offset = setup.translating_frame ? state.frames[*setup.translating_frame].pose.centre() : Vec3d{0, 0, 0};
  for (std::size_t i = 0; i < bundle.cameras.size(); ++i) {
    bundle.cameras[i] = state.cameras[i];
    scale_camera_parameters(pixel_size_, bundle.cameras[i]);
  }
  for (std::size_t i = 0; i < bundle.frames.size(); ++i)
    bundle.frames[i].pose = Pose::from_centre(state.frames[i].pose.rotation, state.frames[i].pose.centre() - offset);
  for (std::size_t i = 0; i < point_indices_.size(); ++i) bundle.points[point_indices_[i]] = state.points[i] - offset;
}

}  // namespace rayknit::georef
