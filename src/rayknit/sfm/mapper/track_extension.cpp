#include "rayknit/sfm/mapper/track_extension.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "rayknit/sfm/mapper/track_builder.h"

namespace rayknit::mapping {
namespace {

/// Finds the keypoints of an image near a position.
class KeypointGrid {
 public:
  explicit KeypointGrid(const ProblemImage& image)
      : scale_x_(1. * side / image.features->width),
        scale_y_(1. * side / image.features->height),
        starts_(side * side + 2),
        keypoints_(image.features->keypoints.size()) {
    for (int i = 0; i < std::ssize(keypoints_); ++i) ++starts_[find_cell(image.get_pixel(i)) + 2];
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    for (int i = 0; i < std::ssize(keypoints_); ++i) keypoints_[starts_[find_cell(image.get_pixel(i)) + 1]++] = i;
  }

  /// Calls body(keypoint) for at least the keypoints within `radius` of `pixel`.
  void for_each_nearby_keypoint(Vec2d pixel, double radius, auto body) const {
    const int first = find_cell({pixel.x - radius, pixel.y - radius});
    const int last = find_cell({pixel.x + radius, pixel.y + radius});
    for (int row = first / side; row <= last / side; ++row) {
      for (int i = starts_[row * side + first % side]; i < starts_[row * side + last % side + 1]; ++i)
        body(keypoints_[i]);
    }
  }

 private:
  static constexpr int side = 64;

  [[nodiscard]] int find_cell(Vec2d pixel) const {
    return static_cast<int>(clamp(pixel.y * scale_y_, 0., side - 1.)) * side +
           static_cast<int>(clamp(pixel.x * scale_x_, 0., side - 1.));
  }

  double scale_x_, scale_y_;
  std::vector<int> starts_;
  std::vector<int> keypoints_;
};

/// Finds the keypoints of one image that show given points.
class ProjectionMatcher {
 public:
  ProjectionMatcher(const Problem& problem, const Reconstruction& reconstruction,
                    std::span<const ImageGeometry> geometries, int image)
      : problem_(problem),
        geometries_(geometries),
        image_(problem.images[image]),
        camera_(reconstruction.get_camera(image).camera),
        camera_from_world_(transposed(geometries[image].world_from_camera)),
        center_(geometries[image].center),
        grid_(image_) {}

  /// Returns the keypoint nearest to the projection of `point` whose shape agrees with that of `reference`, another
  /// observation of the point.
  [[nodiscard]] std::optional<int> find_keypoint(Vec3d point, TrackElement reference) const {
    const std::optional<Vec2d> pixel = project_point(point);
    if (!pixel || !(pixel->x >= 0 && pixel->x <= camera_.width && pixel->y >= 0 && pixel->y <= camera_.height))
      return std::nullopt;
    std::optional<int> nearest;
    const double radius = radius_px * image_.pixel_size;
    double min_squared_distance = square(radius);
    grid_.for_each_nearby_keypoint(*pixel, radius, [&](int index) {
      const FeatureKeypoint& keypoint = image_.features->keypoints[index];
      const double squared_distance = square(keypoint.x - pixel->x) + square(keypoint.y - pixel->y);
      if (squared_distance >= min_squared_distance || !has_predicted_shape(keypoint, *pixel, point, reference)) return;
      min_squared_distance = squared_distance;
      nearest = image_.find_first_coincident_keypoint(index);
    });
    return nearest;
  }

 private:
  [[nodiscard]] std::optional<Vec2d> project_point(Vec3d point) const {
    return camera_.project(camera_from_world_ * (point - center_));
  }

  /// The prediction assumes a surface that faces the reference camera, and the tolerances cover a moderate slant. With
  /// the radius, they admit a random keypoint for less than one projection in a hundred.
  [[nodiscard]] bool has_predicted_shape(const FeatureKeypoint& keypoint, Vec2d pixel, Vec3d point,
                                         TrackElement reference) const {
    constexpr double max_scale_ratio = 1.4;
    constexpr double min_cosine = 0.9;
    const ProblemImage& image = problem_.images[reference.image];
    const ImageGeometry& geometry = geometries_[reference.image];
    const double pixel_length =
        dot(point - geometry.center, geometry.world_from_camera.z) * geometry.pixel_angle / image.pixel_size;
    const std::vector<FeatureKeypoint>& sources = image.features->keypoints;
    for (int i = reference.keypoint;
         i < std::ssize(sources) && image.find_first_coincident_keypoint(i) == reference.keypoint; ++i) {
      const Vec3d direction{std::cos(sources[i].orientation), std::sin(sources[i].orientation), 0};
      const Vec2d tip =
          project_point(point + sources[i].scale * pixel_length * (geometry.world_from_camera * direction))
              .value_or(pixel);
      const Vec2d axis{tip.x - pixel.x, tip.y - pixel.y};
      const double scale = std::sqrt(squared_norm(axis));
      if (scale > max_scale_ratio * keypoint.scale || keypoint.scale > max_scale_ratio * scale) continue;
      if (dot(axis, {std::cos(keypoint.orientation), std::sin(keypoint.orientation)}) > min_cosine * scale) return true;
    }
    return false;
  }

  /// Several deviations of the error of a projection.
  static constexpr double radius_px = 2;

  const Problem& problem_;
  std::span<const ImageGeometry> geometries_;
  const ProblemImage& image_;
  const Camera& camera_;
  Mat3d camera_from_world_;
  Vec3d center_;
  KeypointGrid grid_;
};

bool has_keypoint_shapes(const ImageFeatures& features) {
  return std::ranges::any_of(features.keypoints, [&](const FeatureKeypoint& keypoint) {
    return keypoint.scale != features.keypoints[0].scale;
  });
}

/// Returns for each image the other images of its strongest confirmed edges, the strongest first.
std::vector<std::vector<int>> list_strongest_neighbors(const Problem& problem, const Reconstruction& reconstruction) {
  constexpr std::size_t max_neighbor_count = 16;
  std::vector<std::vector<int>> neighbors(problem.images.size());
  for (int i = 0; i < problem.get_edge_count(); ++i) {
    const Edge& edge = problem.edges[i];
    if (!reconstruction.is_confirmed(i) || !reconstruction.has_both_poses(edge)) continue;
    if (neighbors[edge.first].size() < max_neighbor_count) neighbors[edge.first].push_back(edge.second);
    if (neighbors[edge.second].size() < max_neighbor_count) neighbors[edge.second].push_back(edge.first);
  }
  return neighbors;
}

}  // namespace

Tracks extend_tracks(const Problem& problem, const Reconstruction& reconstruction, const Tracks& points) {
  const StepTimer timer(problem.log, "track extension");
  const Threads& threads = problem.context.threads();
  const std::vector<ImageGeometry> geometries = make_image_geometries(problem, reconstruction);
  const std::vector<std::vector<int>> neighbors = list_strongest_neighbors(problem, reconstruction);
  const ElementsByImage by_image(problem, points);
  // For each thread and point, one plus the last image that has visited the point.
  std::vector<Array<int>> thread_marks(threads.count());
  std::vector<std::vector<std::array<TrackElement, 2>>> matches(problem.images.size());
  threads.for_each(problem.images.size(), [&](std::size_t index) {
    const int image = static_cast<int>(index);
    if (neighbors[image].empty() || !has_keypoint_shapes(*problem.images[image].features)) return;
    Array<int>& marks = thread_marks[Threads::get_current_index()];
    if (marks.empty()) marks = Array<int>(points.size());
    for (const auto [point, element] : by_image[image]) marks[point] = image + 1;
    const ProjectionMatcher matcher(problem, reconstruction, geometries, image);
    for (const int neighbor : neighbors[image]) {
      for (const auto [point, element] : by_image[neighbor]) {
        if (std::exchange(marks[point], image + 1) == image + 1) continue;
        if (const std::optional<int> keypoint =
                matcher.find_keypoint(points.positions[point], points.elements[element]))
          matches[image].push_back({points.elements[element], {image, *keypoint}});
      }
    }
  });

  TrackBuilder builder(problem);
  builder.add_tracks(points);
  for (const auto& image_matches : matches) {
    for (const auto& [reference, element] : image_matches) builder.add_match(reference, element);
  }
  return builder.extract_tracks();
}

}  // namespace rayknit::mapping
