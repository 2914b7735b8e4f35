#include "rayknit/sfm/mapper/calibration.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

#include "rayknit/core/statistics.h"
#include "rayknit/sfm/mapper/tracks.h"

namespace rayknit::mapping {
namespace {

/// Returns the index of the first distortion coefficient.
int get_distortion_offset(CameraModel model) { return has_one_focal_length(model) ? 3 : 4; }

EstimatedCamera make_estimated_camera(const CameraGroup& group, const MapOptions& options) {
  using enum CameraModel;
  EstimatedCamera camera{group.camera, group.camera, group.source};
  if (group.source == IntrinsicsSource::given) return camera;
  // A richer perspective model is applied last, once the poses are good enough to determine it.
  const bool keeps_model = !group.camera.is_pinhole() && group.camera.model != simple_radial;
  const CameraModel model = options.camera_model.value_or(keeps_model ? group.camera.model : simple_radial);
  if (model == simple_pinhole || model == pinhole) {
    convert_camera(camera, simple_pinhole);
  } else {
    convert_camera(camera, is_perspective_model(model) && !keeps_model ? simple_radial : model);
  }
  if (model == equirectangular) camera.source = IntrinsicsSource::given;
  return camera;
}

/// The matrix of an edge, for pixels relative to the principal points, and in the direction of its geometry.
struct FocalConstraint {
  int first, second;
  Mat3d matrix;
};

/// Returns diag(`row_factor`, `row_factor`, 1) `matrix` diag(`column_factor`, `column_factor`, 1).
Mat3d scale_image_axes(const Mat3d& matrix, double row_factor, double column_factor) {
  const auto scale_rows = [&](Vec3d v) { return Vec3d{row_factor * v.x, row_factor * v.y, v.z}; };
  return {column_factor * scale_rows(matrix.x), column_factor * scale_rows(matrix.y), scale_rows(matrix.z)};
}

/// For the singular values s of `matrix`, returns the sum of s^4 divided by the square of the sum of s^2.
double measure_singular_value_spread(const Mat3d& m) {
  const Vec3d diagonal{dot(m.x, m.x), dot(m.y, m.y), dot(m.z, m.z)};
  const Vec3d off_diagonal{dot(m.x, m.y), dot(m.x, m.z), dot(m.y, m.z)};
  return (dot(diagonal, diagonal) + 2 * dot(off_diagonal, off_diagonal)) / square(diagonal.x + diagonal.y + diagonal.z);
}

/// Returns the minimizer of `compute_cost` between `low` and `high`, from a logarithmic grid and a finer one.
double search_logarithmically(double low, double high, auto compute_cost) {
  constexpr int interval_count = 16;
  double best = low;
  double min_cost = compute_cost(low);
  double ratio = std::pow(high / low, 1. / interval_count);
  const auto try_value = [&](double value) {
    if (value < low || value > high) return;
    const double cost = compute_cost(value);
    if (cost < min_cost) best = value;
    min_cost = min(cost, min_cost);
  };
  for (int i = 1; i <= interval_count; ++i) try_value(low * std::pow(ratio, i));
  for (int level = 0; level < 5; ++level) {
    ratio = std::sqrt(ratio);
    for (const double value : {best / ratio, best * ratio}) try_value(value);
  }
  return best;
}

class FocalLengthEstimator {
 public:
  FocalLengthEstimator(const Problem& problem, Reconstruction& reconstruction)
      : problem_(problem), reconstruction_(reconstruction), image_constraints_(problem.images.size()) {
    constexpr int edges_per_image = 20;
    for (int i = 0; i < problem.get_image_count(); ++i) focal_lengths_.push_back(get_pinhole(i).fx);
    for (const int index : find_essential_edges(problem, reconstruction.edge_statuses, edges_per_image))
      add_constraint(problem.edges[index]);
  }

  void estimate_cameras() {
    constexpr int sweep_count = 4;
    for (int sweep = 0; sweep < sweep_count; ++sweep) update_cameras();
    if (!problem_.options.keep_camera_groups && divide_groups()) {
      for (int sweep = 0; sweep < sweep_count; ++sweep) update_cameras();
    }
    for (const std::vector<int>& images : list_camera_images()) {
      if (images.empty()) continue;
      EstimatedCamera& camera = reconstruction_.cameras[reconstruction_.camera_indices[images.front()]];
      const double focal_length = estimate_from_rotations(images).value_or(focal_lengths_[images.front()]);
      if (focal_length == camera.camera.paraxial().fx) continue;
      set_focal_length(camera.camera, focal_length);
      set_focal_length(camera.prior, focal_length);
      camera.source = IntrinsicsSource::unknown;
    }
  }

 private:
  // The range of focal lengths relative to the longer side: fields of view from 120 to 6 degrees.
  static constexpr double min_relative_focal_length = 0.3;
  static constexpr double max_relative_focal_length = 10;

  [[nodiscard]] Pinhole get_pinhole(int image) const { return reconstruction_.get_camera(image).camera.paraxial(); }
  [[nodiscard]] double get_longer_side(int image) const {
    return max(get_pinhole(image).width, get_pinhole(image).height);
  }
  [[nodiscard]] bool is_estimable(int image) const {
    const EstimatedCamera& camera = reconstruction_.get_camera(image);
    return camera.source != IntrinsicsSource::given && is_perspective_model(camera.camera.model);
  }

  void add_constraint(const Edge& edge) {
    const int first = edge.is_swapped ? edge.second : edge.first;
    const int second = edge.is_swapped ? edge.first : edge.second;
    const auto make_translation = [&](int image, double sign) {
      return Mat3d{{1, 0, 0}, {0, 1, 0}, {sign * get_pinhole(image).cx, sign * get_pinhole(image).cy, 1}};
    };
    const TwoViewGeometry& geometry = *edge.geometry;
    const bool is_general = has_general_geometry(edge);
    if (is_general && geometry.fundamental) {
      for (const int image : {first, second})
        image_constraints_[image].push_back(static_cast<int>(constraints_.size()));
      constraints_.push_back(
          {first, second,
           transposed(make_translation(second, 1)) * *geometry.fundamental * make_translation(first, 1)});
    } else if (!is_general && geometry.homography &&
               reconstruction_.camera_indices[first] == reconstruction_.camera_indices[second]) {
      homographies_[reconstruction_.camera_indices[first]].push_back(make_translation(second, -1) *
                                                                     *geometry.homography * make_translation(first, 1));
    }
  }

  /// Returns a robust loss of the relative difference between the two singular values of the essential matrix.
  static double compute_loss(const FocalConstraint& constraint, double first_focal_length, double second_focal_length) {
    // Errors in the principal point and in the matrix cause differences of this size.
    constexpr double expected_difference = 0.02;
    const double spread =
        measure_singular_value_spread(scale_image_axes(constraint.matrix, second_focal_length, first_focal_length));
    return std::isfinite(spread) ? std::log1p(max(2 * spread - 1, 0.) / square(expected_difference)) : 0;
  }

  /// Returns the loss of the constraints of `images` if they have `focal_length`, and the others keep theirs. `images`
  /// is one image or all of a camera.
  [[nodiscard]] double compute_cost(std::span<const int> images, double focal_length) const {
    // A large camera is estimated from a sample of its images.
    constexpr std::size_t max_image_count = 30;
    const auto get_focal_length = [&](int image) {
      const bool is_member =
          images.size() == 1 ? image == images.front()
                             : reconstruction_.camera_indices[image] == reconstruction_.camera_indices[images.front()];
      return is_member ? focal_length : focal_lengths_[image];
    };
    double cost = 0;
    for (std::size_t i = 0; i < images.size(); i += images.size() / max_image_count + 1) {
      // This prior decides if the optical axes intersect, when the constraints leave the focal length undetermined.
      cost += square(std::log(focal_length / get_pinhole(images[i]).fx));
      for (const int index : image_constraints_[images[i]]) {
        const FocalConstraint& constraint = constraints_[index];
        cost += compute_loss(constraint, get_focal_length(constraint.first), get_focal_length(constraint.second));
      }
    }
    return cost;
  }

  [[nodiscard]] double search_focal_length(std::span<const int> images) const {
    const double side = get_longer_side(images.front());
    return search_logarithmically(min_relative_focal_length * side, max_relative_focal_length * side,
                                  [&](double focal_length) { return compute_cost(images, focal_length); });
  }

  /// Returns whether the constraints of `images` are many, and clearly prefer `focal_length` to `previous`.
  [[nodiscard]] bool is_significant_change(std::span<const int> images, double previous, double focal_length) const {
    constexpr double min_ratio = 1.15;
    constexpr double min_cost_decrease = 5;
    const double previous_cost = compute_cost(images, previous);
    const double decrease = previous_cost - compute_cost(images, focal_length);
    return max(previous / focal_length, focal_length / previous) > min_ratio &&
           decrease > max(min_cost_decrease, previous_cost / 2);
  }

  /// The cost is nearly flat for an orbit at a constant distance and for flat ground, and its minimum is then
  /// arbitrary.
  [[nodiscard]] bool is_distinct_minimum(std::span<const int> images, double focal_length) const {
    constexpr double ratio = 1.5;
    return min(compute_cost(images, focal_length / ratio), compute_cost(images, focal_length * ratio)) >
           1.2 * compute_cost(images, focal_length);
  }

  [[nodiscard]] std::vector<std::vector<int>> list_camera_images() const {
    std::vector<std::vector<int>> camera_images(reconstruction_.cameras.size());
    for (int i = 0; i < problem_.get_image_count(); ++i) {
      if (is_estimable(i)) camera_images[reconstruction_.camera_indices[i]].push_back(i);
    }
    return camera_images;
  }

  /// Updates each camera given the previous focal lengths of the others.
  void update_cameras() {
    const std::vector<std::vector<int>> camera_images = list_camera_images();
    std::vector<double> updated = focal_lengths_;
    problem_.context.threads().for_each(camera_images.size(), [&](std::size_t camera) {
      const std::vector<int>& images = camera_images[camera];
      if (std::ranges::all_of(images, [&](int image) { return image_constraints_[image].empty(); })) return;
      double focal_length = search_focal_length(images);
      const double prior = get_pinhole(images.front()).fx;
      if (reconstruction_.cameras[camera].source == IntrinsicsSource::metadata &&
          !is_significant_change(images, prior, focal_length))
        focal_length = prior;
      if (images.size() > 1 && !is_distinct_minimum(images, focal_length)) focal_length = prior;
      for (const int image : images) updated[image] = focal_length;
    });
    focal_lengths_ = std::move(updated);
  }

  /// Detaches the images that disagree with their camera, or all its images if many do. Returns whether any did.
  bool divide_groups() {
    std::vector<std::uint8_t> disagrees(focal_lengths_.size());
    problem_.context.threads().for_each(disagrees.size(), [&](std::size_t i) {
      const std::array image = {static_cast<int>(i)};
      if (is_estimable(image[0]) && reconstruction_.get_camera(image[0]).source == IntrinsicsSource::unknown)
        disagrees[i] = is_significant_change(image, focal_lengths_[i], search_focal_length(image)) ? 1 : 0;
    });
    const std::size_t camera_count = reconstruction_.cameras.size();
    for (const std::vector<int>& images : list_camera_images()) {
      const bool is_dissolved =
          4 * std::ranges::count_if(images, [&](int i) { return disagrees[i] != 0; }) > std::ssize(images);
      for (const int image : images) {
        if (images.size() > 1 && (is_dissolved || disagrees[image] != 0)) reconstruction_.detach_camera(image);
      }
    }
    return reconstruction_.cameras.size() > camera_count;
  }

  /// Returns the focal length for which the camera's homographies are rotations, if most of its edges are homographies
  /// and it is distinct. Those of a translation above a plane approach rotations as the focal length grows.
  [[nodiscard]] std::optional<double> estimate_from_rotations(std::span<const int> images) const {
    const int camera = reconstruction_.camera_indices[images.front()];
    const auto entry = homographies_.find(camera);
    std::size_t general_count = 0;
    for (const int image : images) general_count += image_constraints_[image].size();
    if (entry == homographies_.end() || entry->second.size() < general_count ||
        reconstruction_.cameras[camera].source != IntrinsicsSource::unknown) {
      return std::nullopt;
    }
    const auto compute_misfit = [&](double focal_length) {
      std::vector<double> misfits;
      for (const Mat3d& homography : entry->second)
        misfits.push_back(
            3 * measure_singular_value_spread(scale_image_axes(homography, 1 / focal_length, focal_length)) - 1);
      return compute_median(misfits);
    };
    const double side = get_longer_side(images.front());
    const double best =
        search_logarithmically(min_relative_focal_length * side, max_relative_focal_length * side, compute_misfit);
    const bool is_distinct = 10 * compute_misfit(best) < min(compute_misfit(best / 2), compute_misfit(best * 2));
    return is_distinct ? std::optional(best) : std::nullopt;
  }

  const Problem& problem_;
  Reconstruction& reconstruction_;
  /// The current estimate for each image.
  std::vector<double> focal_lengths_;
  std::vector<FocalConstraint> constraints_;
  std::vector<std::vector<int>> image_constraints_;
  /// For each camera, the homographies between its images.
  std::map<int, std::vector<Mat3d>> homographies_;
};

}  // namespace

bool is_perspective_model(CameraModel model) {
  using enum CameraModel;
  return std::ranges::contains(std::array{simple_pinhole, pinhole, simple_radial, radial, opencv, full_opencv}, model);
}

bool has_general_geometry(const Edge& edge) {
  return edge.geometry->configuration == PairConfiguration::calibrated ||
         edge.geometry->configuration == PairConfiguration::uncalibrated;
}

void set_focal_length(Camera& camera, double focal_length) {
  if (!has_one_focal_length(camera.model)) camera.parameters[1] *= focal_length / camera.parameters[0];
  camera.parameters[0] = focal_length;
}

Camera convert_camera_model(const Camera& camera, CameraModel model) {
  if (camera.model == model) return camera;
  const Pinhole pinhole = camera.paraxial();
  Camera result{model, camera.width, camera.height, {pinhole.fx, pinhole.fy, pinhole.cx, pinhole.cy}};
  if (has_one_focal_length(model)) result.parameters = {(pinhole.fx + pinhole.fy) / 2, pinhole.cx, pinhole.cy};
  if (is_perspective_model(model) && is_perspective_model(camera.model))
    result.parameters.append_range(camera.parameters | std::views::drop(get_distortion_offset(camera.model)) |
                                   std::views::take(2));
  // These models have no derivative at zero.
  if (model == CameraModel::fov) result.parameters.push_back(0.1);
  if (model == CameraModel::eucm) result.parameters.append_range(std::array{0.1, 1.});
  if (model == CameraModel::equirectangular) result.parameters = {1. * camera.width, 1. * camera.height};
  result.parameters.resize(get_parameter_count(model));
  return result;
}

void convert_camera(EstimatedCamera& camera, CameraModel model) {
  camera.camera = convert_camera_model(camera.camera, model);
  camera.prior = convert_camera_model(camera.prior, model);
}

Reconstruction initialize_reconstruction(const Problem& problem) {
  // Among photos of many sizes, a few of one size are more likely a coincidence than one camera.
  constexpr int min_group_size = 5;
  constexpr std::size_t min_collection_group_count = 5;
  Reconstruction reconstruction;
  std::map<int, int> group_cameras;
  std::vector<int> image_counts;
  for (const ProblemImage& image : problem.images) {
    const int group = image.metadata->camera_index;
    const auto [entry, is_new] = group_cameras.emplace(group, static_cast<int>(reconstruction.cameras.size()));
    if (is_new) reconstruction.cameras.push_back(make_estimated_camera(problem.camera_groups[group], problem.options));
    reconstruction.camera_indices.push_back(entry->second);
    image_counts.resize(reconstruction.cameras.size());
    ++image_counts[entry->second];
  }
  for (int i = 0; i < problem.get_image_count(); ++i) {
    const int image_count = image_counts[reconstruction.camera_indices[i]];
    if (!problem.options.keep_camera_groups && group_cameras.size() >= min_collection_group_count && image_count > 1 &&
        image_count < min_group_size && reconstruction.get_camera(i).source == IntrinsicsSource::unknown) {
      reconstruction.detach_camera(i);
    }
  }
  reconstruction.poses.resize(problem.images.size());
  reconstruction.reasons.assign(problem.images.size(), UnregisteredReason::too_few_points);
  reconstruction.edge_statuses.assign(problem.edges.size(), EdgeStatus::unconfirmed);
  return reconstruction;
}

void estimate_focal_lengths(const Problem& problem, Reconstruction& reconstruction) {
  const StepTimer timer(problem.log, "calibration");
  FocalLengthEstimator(problem, reconstruction).estimate_cameras();
}

}  // namespace rayknit::mapping
