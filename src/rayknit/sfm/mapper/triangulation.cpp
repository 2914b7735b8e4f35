#include "rayknit/sfm/mapper/triangulation.h"

#include <algorithm>
#include <limits>

#include "rayknit/estimation/ransac.h"

namespace rayknit::mapping {

void TrackTriangulator::load_track(std::span<const TrackElement> track) {
  rays_.clear();
  for (const TrackElement element : track) {
    const ImageGeometry& geometry = geometries_[element.image];
    if (!geometry.is_registered) continue;
    rays_.push_back({geometry.center, geometry.compute_ray(element.keypoint),
                     1 / square(max_error_px_ * geometry.pixel_angle), element});
  }
}

double TrackTriangulator::compute_error(const Ray& ray, Vec3d point) {
  const Vec3d offset = point - ray.origin;
  const double depth = dot(offset, ray.direction);
  const Vec3d lateral = offset - depth * ray.direction;
  return depth > 0 ? ray.weight * dot(lateral, lateral) / square(depth) : std::numeric_limits<double>::infinity();
}

/// Returns the point that minimizes the squared distances to the rays.
Vec3d TrackTriangulator::intersect_rays(std::span<const Ray> rays) {
  Mat3d normal{};
  Vec3d rhs{0, 0, 0};
  for (const Ray& ray : rays) {
    const Mat3d projector = make_projector(ray.direction);
    normal = normal + projector;
    rhs = rhs + projector * (ray.origin - rays.front().origin);
  }
  return rays.front().origin + inverse(normal) * rhs;
}

/// Takes a Gauss-Newton step on the angular errors.
Vec3d TrackTriangulator::refine_point(std::span<const Ray> rays, Vec3d point) {
  Mat3d normal{};
  Vec3d rhs{0, 0, 0};
  for (const Ray& ray : rays) {
    const double inverse_distance = 1 / norm(point - ray.origin);
    const Mat3d projector = make_projector(inverse_distance * (point - ray.origin));
    normal = normal + ray.weight * square(inverse_distance) * projector;
    rhs = rhs + ray.weight * inverse_distance * (projector * ray.direction);
  }
  return point + inverse(normal) * rhs;
}

std::optional<Vec3d> TrackTriangulator::find_consensus_point() const {
  struct PointEstimator {
    using Model = Vec3d;
    enum : std::size_t { sample_size = 2 };

    [[nodiscard]] std::size_t size() const { return rays.size(); }
    [[nodiscard]] Vec3d fit_sample(const std::array<std::size_t, sample_size>& sample) const {
      const std::array pair = {rays[sample[0]], rays[sample[1]]};
      return refine_point(pair, intersect_rays(pair));
    }
    [[nodiscard]] double compute_residual(Vec3d point, std::size_t index) const {
      return compute_error(rays[index], point);
    }

    std::span<const Ray> rays;
  };
  const int trial_count = min(3 * static_cast<int>(rays_.size()), 20);
  return run_ransac(PointEstimator{rays_},
                    {.score = RansacScore::inlier_count, .max_trial_count = trial_count, .confidence = 0.99})
      .model;
}

void TrackTriangulator::collect_inliers(Vec3d point) {
  inliers_.clear();
  for (const Ray& ray : rays_) {
    if (compute_error(ray, point) <= 1) inliers_.push_back(ray);
  }
}

bool TrackTriangulator::has_sufficient_parallax(Vec3d point) const {
  // The cosine of one degree. Below that angle, the depth of a point is mostly noise.
  constexpr double max_cosine = 0.99985;
  // The second search starts at the result of the first, and so finds nearly the widest pair.
  Vec3d direction = normalized(point - inliers_.front().origin);
  for (int search = 0; search < 2; ++search) {
    Vec3d farthest = direction;
    for (const Ray& ray : inliers_) {
      const Vec3d candidate = normalized(point - ray.origin);
      if (dot(candidate, direction) < max_cosine) return true;
      if (dot(candidate, direction) < dot(farthest, direction)) farthest = candidate;
    }
    direction = farthest;
  }
  return false;
}

std::optional<Vec3d> TrackTriangulator::extract_point() {
  if (rays_.size() < 2) return std::nullopt;
  Vec3d point = refine_point(rays_, intersect_rays(rays_));
  collect_inliers(point);
  if (inliers_.size() < rays_.size()) {
    if (rays_.size() == 2) return std::nullopt;
    // A large majority of inliers shows that the outliers have not displaced the point much.
    if (4 * inliers_.size() < 3 * rays_.size()) collect_inliers(find_consensus_point().value_or(point));
    for (int refit = 0; refit < 2 && inliers_.size() >= 2; ++refit) {
      point = refine_point(inliers_, intersect_rays(inliers_));
      const std::size_t previous_count = inliers_.size();
      collect_inliers(point);
      if (inliers_.size() == previous_count) break;
    }
  }
  if (inliers_.size() < 2 || !has_sufficient_parallax(point)) return std::nullopt;
  if (inliers_.size() == rays_.size()) rays_.clear();
  std::erase_if(rays_, [&](const Ray& ray) { return compute_error(ray, point) <= 1; });
  return point;
}

void TrackTriangulator::append_inliers(Array<TrackElement>& elements) const {
  for (const Ray& ray : inliers_) elements.push_back(ray.element);
}

Tracks triangulate_tracks(const Problem& problem, const Reconstruction& reconstruction, const Tracks& tracks,
                          double max_error_px) {
  constexpr std::size_t chunk_size = 128;
  const StepTimer timer(problem.log, "triangulation");
  const std::vector<ImageGeometry> geometries = make_image_geometries(problem, reconstruction);
  const auto append_points = [&](std::size_t begin, std::size_t end, Tracks& points) {
    TrackTriangulator triangulator(geometries, max_error_px);
    points.elements.reserve(tracks.starts[end] - tracks.starts[begin]);
    for (std::size_t track = begin; track < end; ++track) {
      triangulator.load_track(tracks[track]);
      while (const std::optional<Vec3d> position = triangulator.extract_point()) {
        triangulator.append_inliers(points.elements);
        points.finish_track();
        points.positions.push_back(*position);
      }
    }
  };
  return collect_tracks(problem.context.threads(), tracks.size(), chunk_size, append_points);
}

}  // namespace rayknit::mapping
