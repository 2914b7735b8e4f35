// Each iteration minimizes the sum over rays of (dX - dc - e)^T W (dX - dc - e), where dX and dc are the steps of the
// ray's point and center, and e is the change of X - c that aligns it with the ray at its current depth d. With a unit
// vector u along the ray, W = w (I - (1 - s) u u^T) / d^2, so lateral errors count as angles, under the robust weight
// w, and a change of depth has the small relative stiffness s. All depths start at one, and s decreases.

#include "rayknit/sfm/mapper/global_positioning.h"

#include <algorithm>
#include <cmath>

#include "rayknit/core/statistics.h"
#include "rayknit/sfm/mapper/block_system.h"

namespace rayknit::mapping {
namespace {

struct PositioningSchedule {
  double depth_stiffness;
  /// The scale of the Cauchy loss, in radians.
  double loss_scale;
  /// If true, u is the direction of X - c, which makes the step Gauss-Newton's for the angles. If false, u is the
  /// measured ray, which converges from any start but shrinks the scene.
  bool uses_estimated_direction;
};

Tracks remove_unregistered_elements(const Threads& threads, const Tracks& tracks,
                                    const Reconstruction& reconstruction) {
  return collect_tracks(threads, tracks.size(), 4096, [&](std::size_t begin, std::size_t end, Tracks& result) {
    for (std::size_t track = begin; track < end; ++track) {
      for (const TrackElement element : tracks[track]) {
        if (reconstruction.poses[element.image]) result.elements.push_back(element);
      }
      if (std::ssize(result.elements) >= result.starts.back() + 2) result.finish_track();
      result.elements.resize(result.starts.back());
    }
  });
}

class PositionSolver {
 public:
  PositionSolver(const Problem& problem, const Tracks& tracks, const Reconstruction& reconstruction)
      : threads_(problem.context.threads()),
        tracks_(remove_unregistered_elements(threads_, tracks, reconstruction)),
        by_image_(problem, tracks_),
        centers_(problem.images.size()),
        median_depths_(problem.images.size(), 1),
        points_(tracks_.size()),
        rays_(tracks_.elements.size()),
        system_(problem.context, find_columns()) {
    const std::vector<ImageGeometry> geometries = make_image_geometries(problem, reconstruction);
    threads_.for_each(geometries.size(), [&](std::size_t image) {
      for (const auto [track, element] : by_image_[image])
        rays_[element].direction = geometries[image].compute_ray(tracks_.elements[element].keypoint);
    });
  }

  void run_iteration(const PositioningSchedule& schedule) {
    threads_.for_each_chunk(points_.size(), 64, [&](std::size_t begin, std::size_t end) {
      for (std::size_t track = begin; track < end; ++track) eliminate_point(track, schedule);
    });
    std::vector<Vec3d> rhs(centers_.size());
    threads_.for_each(centers_.size(), [&](std::size_t image) { rhs[image] = assemble_row(static_cast<int>(image)); });
    const std::vector<Vec3d> steps = system_.solve(rhs, centers_);
    for (std::size_t i = 0; i < centers_.size(); ++i) centers_[i] = centers_[i] + steps[i];
    threads_.for_each_chunk(points_.size(), 256, [&](std::size_t begin, std::size_t end) {
      for (std::size_t track = begin; track < end; ++track) update_point(track, steps);
    });
    threads_.for_each(centers_.size(), [&](std::size_t image) { update_median_depth(image); });
    is_initialized_ = true;
  }

  [[nodiscard]] Vec3d get_center(int image) const { return centers_[image]; }

 private:
  struct Ray {
    Vec3d direction;
    /// W and e.
    Mat3d weight;
    Vec3d correction;
  };
  struct Point {
    Vec3d position;
    /// The inverse of the sum of W, and the step if no center moves.
    Mat3d covariance;
    Vec3d step;
  };

  [[nodiscard]] std::vector<std::vector<int>> find_columns() const {
    std::vector<std::vector<int>> columns(centers_.size());
    threads_.for_each(columns.size(), [&](std::size_t image) {
      std::vector<int>& row = columns[image] = {static_cast<int>(image)};
      for (const auto [track, element] : by_image_[image]) {
        for (int i = tracks_.starts[track]; i < element; ++i) row.push_back(tracks_.elements[i].image);
      }
      std::ranges::sort(row);
      row.erase(std::ranges::unique(row).begin(), row.end());
    });
    return columns;
  }

  void linearize_ray(Ray& ray, Vec3d offset, double median_depth, const PositioningSchedule& schedule) const {
    // Without a lower bound, a point near a center would outweigh all others.
    constexpr double min_relative_depth = 0.1;
    constexpr double min_cosine = 0.7;
    const double distance = norm(offset);
    const double cosine = distance > 0 ? dot(offset, ray.direction) / distance : 0;
    const double depth = is_initialized_ ? max(distance, min_relative_depth * median_depth) : 1;
    const double loss_weight = 1 / (1 + 2 * (1 - cosine) / square(schedule.loss_scale));
    const bool is_aligned = cosine > min_cosine;
    const Vec3d axis = schedule.uses_estimated_direction && is_aligned ? 1 / distance * offset : ray.direction;
    ray.weight = loss_weight / square(depth) * make_projector(axis, 1 - schedule.depth_stiffness);
    ray.correction = (is_aligned ? distance / dot(axis, ray.direction) : depth) * ray.direction - offset;
  }

  void eliminate_point(std::size_t track, const PositioningSchedule& schedule) {
    Point& point = points_[track];
    Mat3d information{};
    Vec3d rhs{0, 0, 0};
    for (int i = tracks_.starts[track]; i < tracks_.starts[track + 1]; ++i) {
      const int image = tracks_.elements[i].image;
      linearize_ray(rays_[i], point.position - centers_[image], median_depths_[image], schedule);
      information = information + rays_[i].weight;
      rhs = rhs + rays_[i].weight * rays_[i].correction;
    }
    point.covariance = inverse(information);
    point.step = point.covariance * rhs;
  }

  /// Fills the image's row of the Schur complement, and returns its right-hand side.
  Vec3d assemble_row(int image) {
    system_.clear_row(image);
    Mat3d diagonal{};
    Vec3d rhs{0, 0, 0};
    for (const auto [track, element] : by_image_[image]) {
      const Ray& ray = rays_[element];
      const Mat3d gain = -1. * ray.weight * points_[track].covariance;
      diagonal = diagonal + ray.weight + gain * ray.weight;
      rhs = rhs + ray.weight * (points_[track].step - ray.correction);
      for (int i = tracks_.starts[track]; i < element; ++i) {
        Mat3d& block = system_.get_block(image, tracks_.elements[i].image);
        block = block + gain * rays_[i].weight;
      }
    }
    system_.get_block(image, image) = diagonal;
    return rhs;
  }

  void update_point(std::size_t track, std::span<const Vec3d> center_steps) {
    Vec3d sum{0, 0, 0};
    for (int i = tracks_.starts[track]; i < tracks_.starts[track + 1]; ++i)
      sum = sum + rays_[i].weight * center_steps[tracks_.elements[i].image];
    Point& point = points_[track];
    point.position = point.position + point.step + point.covariance * sum;
  }

  void update_median_depth(std::size_t image) {
    std::vector<double> depths;
    depths.reserve(by_image_[image].size());
    for (const auto [track, element] : by_image_[image])
      depths.push_back(norm(points_[track].position - centers_[image]));
    if (const double depth = compute_median(depths); depth > 0) median_depths_[image] = depth;
  }

  const Threads& threads_;
  Tracks tracks_;
  ElementsByImage by_image_;
  std::vector<Vec3d> centers_;
  std::vector<double> median_depths_;
  Array<Point> points_;
  Array<Ray> rays_;
  BlockSystem system_;
  bool is_initialized_ = false;
};

}  // namespace

void estimate_positions(const Problem& problem, const Tracks& tracks, Reconstruction& reconstruction) {
  constexpr int iteration_count = 16;
  constexpr int initial_iteration_count = 5;
  // The final values correspond to a parallax of one degree, and to the error of averaged rotations.
  constexpr double initial_stiffness = 0.1, final_stiffness = 3e-4;
  constexpr double initial_loss_scale = 20 * degree, final_loss_scale = 1 * degree;
  constexpr double decay = 0.6;
  const StepTimer timer(problem.log, "global positioning");
  PositionSolver solver(problem, tracks, reconstruction);
  for (int iteration = 0; iteration < iteration_count; ++iteration) {
    solver.run_iteration({.depth_stiffness = max(initial_stiffness * std::pow(decay, iteration), final_stiffness),
                          .loss_scale = max(initial_loss_scale * std::pow(decay, iteration / 2.), final_loss_scale),
                          .uses_estimated_direction = iteration >= initial_iteration_count});
  }
  for (int i = 0; i < problem.get_image_count(); ++i) {
    std::optional<Pose>& pose = reconstruction.poses[i];
    if (pose) pose = Pose::from_centre(pose->rotation, solver.get_center(i));
  }
}

}  // namespace rayknit::mapping
