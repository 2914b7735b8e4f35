#include "rayknit/sfm/mapper/camera_refinement.h"

#include <algorithm>
#include <cmath>

#include "rayknit/estimation/least_squares.h"
#include "rayknit/sfm/mapper/calibration.h"

namespace rayknit::mapping {
namespace {

/// The cost of an image as a quadratic function of its relative focal length and its principal point in pixels, with
/// its pose eliminated and the points fixed.
struct IntrinsicsEvidence {
  Mat3d hessian{};
  Vec3d gradient{0, 0, 0};
  double cost = 0;
};

IntrinsicsEvidence eliminate_pose(const NormalEquations<9>& equations) {
  constexpr int pose_size = 6;
  const auto get_entry = [&](int row, int column) { return equations.hessian[column * 9 + row]; };
  std::array<double, std::size_t{pose_size} * pose_size> pose_hessian{};
  for (int i = 0; i < pose_size * pose_size; ++i) pose_hessian[i] = get_entry(i % pose_size, i / pose_size);
  std::array<double, 9> hessian{};
  std::array<double, 3> gradient{};
  for (int column = 0; column < 3; ++column) {
    std::array<double, pose_size> gain{};
    for (int i = 0; i < pose_size; ++i) gain[i] = get_entry(i, pose_size + column);
    solve_symmetric_system(pose_hessian, gain);
    gradient[column] = equations.gradient[pose_size + column];
    for (int row = 0; row < 3; ++row) hessian[3 * column + row] = get_entry(pose_size + row, pose_size + column);
    for (int i = 0; i < pose_size; ++i) {
      gradient[column] -= gain[i] * equations.gradient[i];
      for (int row = 0; row < 3; ++row) hessian[3 * column + row] -= gain[i] * get_entry(i, pose_size + row);
    }
  }
  return {std::bit_cast<Mat3d>(hessian), std::bit_cast<Vec3d>(gradient), equations.cost};
}

IntrinsicsEvidence measure_image_evidence(const ImageGeometry& geometry, const Tracks& points,
                                          std::span<const ElementsByImage::Entry> entries) {
  const double focal_length = 1 / geometry.pixel_angle;
  const Mat3d camera_from_world = transposed(geometry.world_from_camera);
  NormalEquations<9> equations;
  for (const auto [point, element] : entries) {
    const Vec3d position = camera_from_world * (points.positions[point] - geometry.center);
    const Vec3d bearing = geometry.compute_bearing(points.elements[element].keypoint);
    const double x = position.x / position.z, y = position.y / position.z;
    const double f = focal_length, g = focal_length / position.z;
    const Vec2d error{f * (x - bearing.x / bearing.z), f * (y - bearing.y / bearing.z)};
    const double weight = 1 / (1 + squared_norm(error));
    equations.add_residual(error.x, {-f * x * y, f * (1 + x * x), -f * y, g, 0, -g * x, f * x, 1, 0}, weight);
    equations.add_residual(error.y, {-f * (1 + y * y), f * x * y, f * x, 0, g, -g * y, f * y, 0, 1}, weight);
    equations.cost += weight * squared_norm(error);
  }
  return eliminate_pose(equations);
}

/// Returns the registered images of each estimated perspective camera.
std::vector<std::vector<int>> list_adjustable_images(const Reconstruction& reconstruction) {
  std::vector<std::vector<int>> camera_images(reconstruction.cameras.size());
  for (int i = 0; i < std::ssize(reconstruction.poses); ++i) {
    const EstimatedCamera& camera = reconstruction.get_camera(i);
    if (reconstruction.poses[i] && camera.source != IntrinsicsSource::given &&
        is_perspective_model(camera.camera.model))
      camera_images[reconstruction.camera_indices[i]].push_back(i);
  }
  return camera_images;
}

/// Returns the evidence of each image that shares an estimated perspective camera.
std::vector<IntrinsicsEvidence> measure_intrinsics_evidence(const Problem& problem,
                                                            const Reconstruction& reconstruction,
                                                            const Tracks& points) {
  const StepTimer timer(problem.log, "camera groups");
  std::vector<int> shared_images;
  for (const std::vector<int>& images : list_adjustable_images(reconstruction)) {
    if (images.size() > 1) shared_images.append_range(images);
  }
  const std::vector<ImageGeometry> geometries = make_image_geometries(problem, reconstruction);
  const ElementsByImage by_image(problem, points);
  std::vector<IntrinsicsEvidence> evidence(problem.images.size());
  problem.context.threads().for_each(shared_images.size(), [&](std::size_t i) {
    evidence[shared_images[i]] =
        measure_image_evidence(geometries[shared_images[i]], points, by_image[shared_images[i]]);
  });
  return evidence;
}

/// Returns for each point whether it is in the smaller of two clusters along their principal axis.
std::vector<bool> split_into_two_clusters(std::span<const Vec2d> points) {
  const auto count = static_cast<double>(points.size());
  Vec2d mean{0, 0};
  for (const Vec2d point : points) mean = {mean.x + point.x / count, mean.y + point.y / count};
  double difference = 0, product = 0;
  for (const Vec2d point : points) {
    difference += square(point.x - mean.x) - square(point.y - mean.y);
    product += 2 * (point.x - mean.x) * (point.y - mean.y);
  }
  const double angle = std::atan2(product, difference) / 2;
  const auto get_coordinate = [&](Vec2d point) {
    return dot(Vec2d{point.x - mean.x, point.y - mean.y}, {std::cos(angle), std::sin(angle)});
  };
  std::vector<double> coordinates(points.size());
  std::ranges::transform(points, coordinates.begin(), get_coordinate);
  std::ranges::sort(coordinates);
  // The threshold maximizes the variance between the clusters (Otsu 1979).
  std::size_t best = 0;
  double max_variance = 0, sum = 0;
  for (std::size_t i = 1; i < coordinates.size(); ++i) {
    sum += coordinates[i - 1];
    const double variance = square(sum) / static_cast<double>(i * (coordinates.size() - i));
    if (variance > max_variance) best = i;
    max_variance = max(variance, max_variance);
  }
  std::vector<bool> is_in_smaller;
  for (const Vec2d point : points)
    is_in_smaller.push_back((get_coordinate(point) < coordinates[best]) == (2 * best < points.size()));
  return is_in_smaller;
}

/// Returns whether the means of two clusters lie in roughly opposite directions from the origin.
bool are_opposite_clusters(std::span<const Vec2d> points, const std::vector<bool>& is_in_second) {
  std::array<Vec2d, 2> sums{};
  for (std::size_t i = 0; i < points.size(); ++i) {
    Vec2d& sum = sums[is_in_second[i] ? 1 : 0];
    sum = {sum.x + points[i].x, sum.y + points[i].y};
  }
  return dot(sums[0], sums[1]) < -0.5 * std::sqrt(squared_norm(sums[0]) * squared_norm(sums[1]));
}

bool is_undistorted_by_software(const EstimatedCamera& camera) {
  // Lenses displace the corners by more than this fraction of their radius.
  constexpr double max_relative_displacement = 0.005;
  const Pinhole pinhole = camera.camera.paraxial();
  const Vec2d corner = camera.camera.project(pinhole.ray({0, 0})).value_or(Vec2d{pinhole.cx, pinhole.cy});
  return camera.source == IntrinsicsSource::unknown &&
         std::sqrt(squared_norm(corner)) < max_relative_displacement * std::hypot(pinhole.cx, pinhole.cy);
}

/// Adjusts variants of a reconstruction whose cameras have more parameters, and keeps those that decrease the cost.
class CameraModelSelector {
 public:
  CameraModelSelector(const Problem& problem, const AdjustmentOptions& options, double cost, Tracks& points,
                      Reconstruction& reconstruction)
      : problem_(problem), options_(options), cost_(cost), points_(points), reconstruction_(reconstruction) {}

  void try_free_principal_points() {
    // An error of the principal point rotates every pose. In a photo as the camera stored it, that point is near the
    // center, and a small gain comes from the decentered distortion of the lens instead. An undistorted image has no
    // such error, and software has often left its principal point elsewhere.
    const std::vector<std::vector<int>> groups = list_adjustable_images(reconstruction_);
    const bool are_undistorted = std::ranges::all_of(groups, [&](const std::vector<int>& images) {
      return std::ssize(images) < min_image_count || is_undistorted_by_software(reconstruction_.get_camera(images[0]));
    });
    const double min_cost_decrease = are_undistorted ? 0.002 : 0.1;
    const bool is_requested = problem_.options.refine_principal_point.has_value();
    try_camera_change(is_requested ? 2 : min_image_count, is_requested ? 0 : min_cost_decrease,
                      [](EstimatedCamera& camera) { return camera.has_free_principal_point = true; });
  }

  void try_tangential_distortion() {
    // Its error accumulates over a large block of images. In a small one, it cannot be told from the principal point.
    constexpr int min_block_image_count = 50;
    constexpr double min_cost_decrease = 0.02;
    try_camera_change(min_block_image_count, min_cost_decrease, [](EstimatedCamera& camera) {
      if (camera.camera.model != CameraModel::radial) return false;
      convert_camera(camera, CameraModel::opencv);
      return true;
    });
  }

  void try_opposite_orientations() {
    std::vector<std::vector<int>> groups = list_adjustable_images(reconstruction_);
    std::erase_if(groups, [&](const std::vector<int>& images) {
      return std::ssize(images) < 2 * min_image_count ||
             reconstruction_.get_camera(images[0]).camera.width >= reconstruction_.get_camera(images[0]).camera.height;
    });
    if (groups.empty()) return;
    const Reconstruction separate = estimate_separate_principal_points(groups);
    Reconstruction candidate = reconstruction_;
    for (const std::vector<int>& images : groups) {
      std::vector<Vec2d> offsets;
      for (const int image : images) {
        const Pinhole pinhole = separate.get_camera(image).camera.paraxial();
        offsets.push_back({pinhole.cx - pinhole.width / 2., pinhole.cy - pinhole.height / 2.});
      }
      const std::vector<bool> is_opposite = split_into_two_clusters(offsets);
      if (!are_opposite_clusters(offsets, is_opposite)) continue;
      candidate.cameras[candidate.camera_indices[images[0]]].has_free_principal_point = true;
      candidate.cameras.push_back(EstimatedCamera(candidate.get_camera(images[0])));
      for (std::size_t i = 0; i < images.size(); ++i) {
        if (is_opposite[i]) candidate.camera_indices[images[i]] = static_cast<int>(candidate.cameras.size()) - 1;
      }
    }
    // The gain is small where the split matters most: in a narrow field of view, a shift resembles a rotation.
    constexpr double min_cost_decrease = 0.005;
    if (candidate.cameras.size() > reconstruction_.cameras.size())
      try_candidate(std::move(candidate), min_cost_decrease);
  }

 private:
  /// Fewer images do not separate the intrinsics from the poses.
  static constexpr int min_image_count = 5;

  /// Applies change(camera) to each estimated camera of at least `image_count` images. It returns whether it changed
  /// it.
  void try_camera_change(int image_count, double min_cost_decrease, auto change) {
    Reconstruction candidate = reconstruction_;
    const std::vector<int> use_counts = reconstruction_.count_camera_uses();
    bool has_changed = false;
    for (std::size_t i = 0; i < use_counts.size(); ++i) {
      if (candidate.cameras[i].source != IntrinsicsSource::given && use_counts[i] >= image_count)
        has_changed |= change(candidate.cameras[i]);
    }
    if (has_changed) try_candidate(std::move(candidate), min_cost_decrease);
  }

  void try_candidate(Reconstruction candidate, double min_cost_decrease) {
    // The first steps along a flat valley are damped, and would pass the usual tolerance.
    AdjustmentOptions options = options_;
    options.tolerance /= 3;
    Tracks points = points_;
    const double cost = adjust_reconstruction(problem_, candidate, points, options);
    if (!(cost < (1 - min_cost_decrease) * cost_)) return;
    cost_ = cost;
    points_ = std::move(points);
    reconstruction_ = std::move(candidate);
  }

  [[nodiscard]] Reconstruction estimate_separate_principal_points(std::span<const std::vector<int>> groups) const {
    Reconstruction separate = reconstruction_;
    for (const std::vector<int>& images : groups) {
      for (const int image : images) separate.detach_camera(image).has_free_principal_point = true;
    }
    Tracks points = points_;
    adjust_reconstruction(problem_, separate, points,
                          {.loss_scale_px = options_.loss_scale_px,
                           .tolerance = 3e-4,
                           .fixed_focal_length = true,
                           .fixed_distortion = true,
                           .principal_point_deviation = 0.1});
    return separate;
  }

  const Problem& problem_;
  const AdjustmentOptions& options_;
  double cost_;
  Tracks& points_;
  Reconstruction& reconstruction_;
};

}  // namespace

bool detach_zoomed_images(const Problem& problem, const Tracks& points, Reconstruction& reconstruction) {
  // Refocusing changes the focal length by less than this.
  constexpr double min_relative_change = 0.01;
  // The fractions of its cost that the change must explain: in a quarter of a camera's images, or in one image.
  constexpr double min_common_fraction = 0.1, min_single_fraction = 0.3;
  if (problem.options.keep_camera_groups) return false;
  const std::vector<IntrinsicsEvidence> evidence = measure_intrinsics_evidence(problem, reconstruction, points);
  const auto is_zoomed = [&](int image, double min_cost_fraction) {
    const auto& [hessian, gradient, cost] = evidence[image];
    // A decrease below five squared pixels is noise, however small the cost is.
    return abs(gradient.x) > min_relative_change * hessian.x.x &&
           square(gradient.x) > max(min_cost_fraction * cost, 5.) * hessian.x.x;
  };
  const std::size_t camera_count = reconstruction.cameras.size();
  for (const std::vector<int>& images : list_adjustable_images(reconstruction)) {
    if (images.size() < 2) continue;
    const bool is_dissolved =
        4 * std::ranges::count_if(images, [&](int image) { return is_zoomed(image, min_common_fraction); }) >
        std::ssize(images);
    for (const int image : images) {
      if (!is_dissolved && !is_zoomed(image, min_single_fraction)) continue;
      reconstruction.detach_camera(image).source = IntrinsicsSource::unknown;
    }
  }
  return reconstruction.cameras.size() > camera_count;
}

void apply_final_camera_models(const Problem& problem, Reconstruction& reconstruction) {
  constexpr int min_radial_image_count = 3;
  const std::vector<int> use_counts = reconstruction.count_camera_uses();
  for (std::size_t i = 0; i < use_counts.size(); ++i) {
    EstimatedCamera& camera = reconstruction.cameras[i];
    if (camera.source == IntrinsicsSource::given) continue;
    // The first estimate of an unknown focal length is no longer the best guess.
    if (camera.source == IntrinsicsSource::unknown) set_focal_length(camera.prior, camera.camera.parameters[0]);
    const bool gains_coefficient =
        camera.camera.model == CameraModel::simple_radial && use_counts[i] >= min_radial_image_count;
    convert_camera(
        camera, problem.options.camera_model.value_or(gains_coefficient ? CameraModel::radial : camera.camera.model));
  }
}

void refine_shared_cameras(const Problem& problem, const AdjustmentOptions& options, double cost, Tracks& points,
                           Reconstruction& reconstruction) {
  CameraModelSelector selector(problem, options, cost, points, reconstruction);
  if (problem.options.refine_principal_point != false) {
    selector.try_free_principal_points();
    if (!problem.options.keep_camera_groups) selector.try_opposite_orientations();
  }
  if (!problem.options.camera_model) selector.try_tangential_distortion();
}

}  // namespace rayknit::mapping
