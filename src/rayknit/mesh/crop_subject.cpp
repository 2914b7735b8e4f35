// Finds the subject of an orbit. The optical axes meet in it, most photos contain it, and it usually stands on a plane.

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "rayknit/core/error.h"
#include "rayknit/estimation/ransac.h"
#include "rayknit/geometry/symmetric_eigen.h"
#include "rayknit/mesh/crop.h"

namespace rayknit::meshing {
namespace {

struct OrbitView {
  Pinhole camera;
  Pose camera_from_world;
  Vec3d center;
};

struct Orbit {
  std::vector<OrbitView> views;
  /// The point nearest to the optical axes, and the cameras' median distance from it.
  Vec3d target{0, 0, 0};
  double radius = 0;

  /// Returns whether `point` is inside more than half of the photos.
  [[nodiscard]] bool is_framed(Vec3d point) const {
    const auto count = std::ranges::count_if(views, [&](const OrbitView& view) {
      const Vec3d local = view.camera_from_world * point;
      const Vec2d pixel = view.camera.project(local);
      return local.z > 0 && pixel.x >= 0 && pixel.y >= 0 && pixel.x <= view.camera.width &&
             pixel.y <= view.camera.height;
    });
    return 2 * static_cast<std::size_t>(count) > views.size();
  }
};

Symmetric3<double> add_outer_product(const Symmetric3<double>& sum, Vec3d v) {
  return {sum.xx + v.x * v.x, sum.xy + v.x * v.y, sum.xz + v.x * v.z,
          sum.yy + v.y * v.y, sum.yz + v.y * v.z, sum.zz + v.z * v.z};
}

Orbit fit_orbit(const Model& model) {
  constexpr std::size_t max_view_count = 64;
  // The mean squared sine of the axes' angles to any one direction. A uniform arc of 20 degrees has this value.
  constexpr double min_axis_spread = 0.01;
  Orbit orbit;
  Symmetric3<double> normal_matrix{};
  Vec3d right_side{0, 0, 0};
  for (const PosedImage& image : model.images | std::views::stride(model.images.size() / max_view_count + 1)) {
    const Vec3d center = image.camera_from_world.centre();
    orbit.views.push_back({model.cameras.at(image.camera_id).paraxial(), image.camera_from_world, center});
    const Mat3d axes = image.camera_from_world.rotation.inverse().matrix();
    normal_matrix = add_outer_product(add_outer_product(normal_matrix, axes.x), axes.y);
    right_side = right_side + dot(axes.x, center) * axes.x + dot(axes.y, center) * axes.y;
  }
  const auto [values, vectors] = compute_eigensystem(normal_matrix);
  const Vec3d projected = transposed(vectors) * right_side;
  orbit.target = vectors * Vec3d{projected.x / values.x, projected.y / values.y, projected.z / values.z};
  if (!(values.x > min_axis_spread * static_cast<double>(orbit.views.size())) || !orbit.is_framed(orbit.target)) {
    throw InputError(fmt::format(
        "`crop` is auto, but the {} cameras do not look at a common subject; give a box instead", model.images.size()));
  }
  orbit.radius = compute_median(
      orbit.views | std::views::transform([&](const OrbitView& view) { return norm(view.center - orbit.target); }) |
      std::ranges::to<std::vector>());
  return orbit;
}

struct SupportPlane {
  Vec3d normal, point;
  [[nodiscard]] double compute_height(Vec3d position) const { return dot(normal, position - point); }
};

/// Fits planes that have nearly all cameras above them, as a table or the ground has.
struct SupportPlaneEstimator {
  using Model = SupportPlane;
  static constexpr std::size_t sample_size = 3;
  const Orbit& orbit;
  std::span<const Vec3d> points;
  double thickness;

  /// The side of a subject is no support: the axes meet behind it, and other surfaces lie behind it.
  [[nodiscard]] bool is_support(const SupportPlane& plane) const {
    const auto is_below = [&](Vec3d point) { return plane.compute_height(point) < -thickness; };
    return !is_below(orbit.target) &&
           10 * std::ranges::count_if(orbit.views, is_below, &OrbitView::center) <= std::ssize(orbit.views) &&
           20 * std::ranges::count_if(points, is_below) <= std::ssize(points);
  }
  [[nodiscard]] std::size_t size() const { return points.size(); }
  [[nodiscard]] std::vector<SupportPlane> fit_sample(const std::array<std::size_t, sample_size>& sample) const {
    const Vec3d origin = points[sample[0]];
    const Vec3d normal = normalized(cross(points[sample[1]] - origin, points[sample[2]] - origin));
    for (const SupportPlane plane : {SupportPlane{normal, origin}, SupportPlane{-normal, origin}}) {
      if (is_support(plane)) return {plane};
    }
    return {};
  }
  [[nodiscard]] double compute_residual(const SupportPlane& plane, std::size_t index) const {
    return abs(plane.compute_height(points[index]));
  }
};

/// Returns the plane that has at least a fifth of the points, if there is one.
std::optional<SupportPlane> find_support_plane(const Orbit& orbit, std::span<const Vec3d> points, double thickness) {
  const std::vector<Vec3d> sample =
      points | std::views::stride(points.size() / 2000 + 1) | std::ranges::to<std::vector>();
  const auto result =
      run_ransac(SupportPlaneEstimator{orbit, sample, thickness},
                 {.score = RansacScore::inlier_count, .max_trial_count = 1000, .max_residual = thickness / 2});
  return result.cost <= 0.8 * static_cast<double>(sample.size()) ? result.model : std::nullopt;
}

/// Clusters `points` by adjacent cells, and returns the clusters that have at least a quarter as many framed points as
/// the one with most. A cluster may extend beyond the framed region, as a long subject does.
std::vector<Vec3d> select_framed_clusters(const Orbit& orbit, std::span<const Vec3d> points, double cell_size) {
  using Cell = std::array<int, 3>;
  std::map<Cell, std::vector<Vec3d>> cells;
  for (const Vec3d point : points) {
    const Vec3d scaled = 1 / cell_size * (point - orbit.target);
    cells[{static_cast<int>(std::floor(scaled.x)), static_cast<int>(std::floor(scaled.y)),
           static_cast<int>(std::floor(scaled.z))}]
        .push_back(point);
  }
  std::vector<std::vector<Vec3d>> clusters;
  std::vector<std::ptrdiff_t> framed_counts;
  while (!cells.empty()) {
    std::vector<Vec3d>& cluster = clusters.emplace_back();
    for (std::vector<Cell> pending{cells.begin()->first}; !pending.empty();) {
      const auto node = cells.extract(pending.back());
      pending.pop_back();
      if (node.empty()) continue;
      cluster.append_range(node.mapped());
      const Cell& cell = node.key();
      for (int i = 0; i < 27; ++i)
        pending.push_back({cell[0] + i % 3 - 1, cell[1] + i / 3 % 3 - 1, cell[2] + i / 9 - 1});
    }
    framed_counts.push_back(std::ranges::count_if(cluster, [&](Vec3d point) { return orbit.is_framed(point); }));
  }
  std::vector<Vec3d> selected;
  const std::ptrdiff_t max_count = framed_counts.empty() ? 0 : std::ranges::max(framed_counts);
  for (const auto& [cluster, count] : std::views::zip(clusters, framed_counts)) {
    if (count > 0 && 4 * count >= max_count) selected.append_range(cluster);
  }
  return selected;
}

/// Returns the principal axes of `points`. With a plane, z is its normal.
Mat3d compute_box_axes(std::span<const Vec3d> points, const std::optional<SupportPlane>& plane) {
  Vec3d mean{0, 0, 0};
  for (const Vec3d point : points) mean = mean + 1 / static_cast<double>(points.size()) * (point - points[0]);
  Symmetric3<double> scatter{};
  for (const Vec3d point : points) {
    const Vec3d offset = point - points[0] - mean;
    scatter = add_outer_product(scatter, plane ? offset - dot(offset, plane->normal) * plane->normal : offset);
  }
  const Mat3d vectors = compute_eigensystem(scatter).vectors;
  const Vec3d z = plane ? plane->normal : vectors.x;
  return {vectors.z, cross(z, vectors.z), z};
}

OrientedBox compute_bounding_box(std::span<const Vec3d> points, const Mat3d& axes) {
  Vec3d low{0, 0, 0}, high{0, 0, 0};
  for (const Vec3d point : points) {
    const Vec3d local = transposed(axes) * (point - points[0]);
    low = {min(low.x, local.x), min(low.y, local.y), min(low.z, local.z)};
    high = {max(high.x, local.x), max(high.y, local.y), max(high.z, local.z)};
  }
  return {.center = points[0] + axes * (0.5 * (low + high)), .axes = axes, .half_extent = 0.5 * (high - low)};
}

}  // namespace

void validate_orbit(const Model& model) { fit_orbit(model); }

OrientedBox find_subject_box(const Model& model, std::span<const Vec3d> points) {
  // A few points above the support are noise, as when the subject is a painting or a relief.
  constexpr std::size_t min_subject_point_count = 100;
  const Orbit orbit = fit_orbit(model);
  std::vector<Vec3d> nearby, framed;
  for (const Vec3d point : points) {
    if (norm(point - orbit.target) >= orbit.radius) continue;
    nearby.push_back(point);
    if (orbit.is_framed(point)) framed.push_back(point);
  }
  if (framed.size() < min_subject_point_count) {
    throw InputError(
        fmt::format("`crop` is auto, but only {} of {} sampled points are where the cameras look; give a box instead",
                    framed.size(), points.size()));
  }
  const double framed_radius = compute_quantile(framed | std::views::transform([&](Vec3d point) {
                                                  return norm(point - orbit.target);
                                                }) | std::ranges::to<std::vector>(),
                                                0.9);
  const double cell_size = framed_radius / 16;
  const std::optional<SupportPlane> plane = find_support_plane(orbit, nearby, cell_size);
  if (plane) std::erase_if(nearby, [&](Vec3d point) { return plane->compute_height(point) < cell_size; });
  std::vector<Vec3d> subject = select_framed_clusters(orbit, nearby, cell_size);
  if (subject.size() < min_subject_point_count) subject = std::move(framed);
  const Mat3d axes = compute_box_axes(subject, plane);
  if (plane) subject.push_back(subject[0] - plane->compute_height(subject[0]) * plane->normal);
  OrientedBox box = compute_bounding_box(subject, axes);
  // The margin covers the surface between the samples.
  box.half_extent = box.half_extent + Vec3d{cell_size, cell_size, cell_size};
  return box;
}

}  // namespace rayknit::meshing
