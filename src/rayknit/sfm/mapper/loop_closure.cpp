#include "rayknit/sfm/mapper/loop_closure.h"

#include <algorithm>
#include <limits>
#include <queue>

#include "rayknit/core/statistics.h"
#include "rayknit/estimation/triangulation.h"
#include "rayknit/sfm/mapper/edge_agreement.h"
#include "rayknit/sfm/mapper/rotation_averaging.h"
#include "rayknit/sfm/mapper/triangulation.h"

namespace rayknit::mapping {
namespace {

constexpr double loop_error_px = 8;

/// Lower bounds on the lengths of shortest paths, from the distances to a few landmarks (Goldberg and Harrelson 2005).
/// The length of an edge is the angle of its rotation plus its parallax, since drift accumulates with both.
class PathLengths {
 public:
  PathLengths(const Problem& problem, const Reconstruction& reconstruction, std::span<const ImageGeometry> geometries)
      : neighbors_(problem.images.size()) {
    constexpr int landmark_count = 16;
    std::vector<double> lengths(problem.edges.size(), -1);
    problem.context.threads().for_each(lengths.size(), [&](std::size_t i) {
      const Edge& edge = problem.edges[i];
      if (reconstruction.is_confirmed(static_cast<int>(i)) && reconstruction.has_both_poses(edge))
        lengths[i] = compute_edge_length(edge, reconstruction, geometries);
    });
    int landmark = 0;
    for (std::size_t i = lengths.size(); i-- > 0;) {
      if (lengths[i] < 0) continue;
      neighbors_[problem.edges[i].first].emplace_back(lengths[i], problem.edges[i].second);
      neighbors_[problem.edges[i].second].emplace_back(lengths[i], problem.edges[i].first);
      landmark = problem.edges[i].first;
    }
    // Each landmark is the image that is farthest from the previous ones.
    std::vector<double> nearest(neighbors_.size(), std::numeric_limits<double>::infinity());
    for (int i = 0; i < landmark_count; ++i) {
      const std::vector<double>& distances = distances_.emplace_back(compute_distances(landmark));
      for (std::size_t image = 0; image < nearest.size(); ++image)
        nearest[image] = min(nearest[image], distances[image]);
      landmark = static_cast<int>(std::ranges::max_element(nearest) - nearest.begin());
    }
  }

  [[nodiscard]] double get_lower_bound(int first, int second) const {
    double bound = 0;
    for (const std::vector<double>& distances : distances_)
      bound = max(bound, abs(distances[first] - distances[second]));
    return bound;
  }

 private:
  static double compute_edge_length(const Edge& edge, const Reconstruction& reconstruction,
                                    std::span<const ImageGeometry> geometries) {
    std::vector<double> angles;
    for (std::size_t i = 0; i < edge.matches.size(); i += edge.get_sample_stride(5)) {
      angles.push_back(estimation::compute_angle_between(geometries[edge.first].compute_ray(edge.matches[i].first),
                                                         geometries[edge.second].compute_ray(edge.matches[i].second)));
    }
    const Rotation rotation =
        reconstruction.poses[edge.second]->rotation * reconstruction.poses[edge.first]->rotation.inverse();
    return compute_median(angles) + norm(rotation.vector());
  }

  /// Dijkstra's algorithm. An image without a path has the distance -1.
  [[nodiscard]] std::vector<double> compute_distances(int source) const {
    std::vector<double> distances(neighbors_.size(), -1);
    std::priority_queue<std::pair<double, int>, std::vector<std::pair<double, int>>, std::greater<>> queue;
    distances[source] = 0;
    for (queue.emplace(0, source); !queue.empty();) {
      const auto [distance, image] = queue.top();
      queue.pop();
      if (distance > distances[image]) continue;
      for (const auto& [length, neighbor] : neighbors_[image]) {
        if (distances[neighbor] < 0 || distance + length < distances[neighbor])
          queue.emplace(distances[neighbor] = distance + length, neighbor);
      }
    }
    return distances;
  }

  std::vector<std::vector<std::pair<double, int>>> neighbors_;
  std::vector<std::vector<double>> distances_;
};

/// The errors that an adjusted chain of images can accumulate along a path.
struct DriftTolerance {
  explicit DriftTolerance(double path_length) {
    constexpr double min_tolerance = 2 * degree;
    // A few percent of the path, mostly from the error of the focal length.
    constexpr double drift_rate = 0.05;
    // A rotation error displaces the rest of the path, so the rate for positions grows. The bounds stay well below the
    // errors of repeated structure: a quarter turn, or the length of the path.
    constexpr double max_rotation_rad = 45 * degree, max_position_rate = 0.25;
    rotation_rad = min(min_tolerance + drift_rate * path_length, max_rotation_rad);
    position =
        min_tolerance + path_length * min(drift_rate * (1 + path_length / (2 * std::numbers::pi)), max_position_rate);
  }

  double rotation_rad;
  /// Relative to the depth of the scene.
  double position;
};

/// Returns the median distance between a match's ray in one image and the point of its track in the other, relative to
/// that point's depth, or nothing if few matches have a point.
std::optional<double> measure_point_discrepancy(const Edge& edge, const Tracks& tracks, const TrackIndex& index,
                                                std::span<const ImageGeometry> geometries) {
  constexpr std::size_t sample_count = 8;
  constexpr std::size_t min_point_count = 4;
  TrackTriangulator triangulator(geometries, loop_error_px);
  std::vector<double> distances;
  const auto add_distance = [&](TrackElement source, TrackElement target) {
    const int track = index.find_track(source.image, source.keypoint);
    if (track == no_track) return;
    triangulator.load_track(tracks[track]);
    const std::optional<Vec3d> point = triangulator.extract_point();
    if (!point) return;
    const Vec3d ray = geometries[target.image].compute_ray(target.keypoint);
    const Vec3d offset = *point - geometries[target.image].center;
    distances.push_back(norm(offset - max(dot(offset, ray), 0.) * ray) /
                        norm(*point - geometries[source.image].center));
  };
  for (std::size_t i = 0; i < edge.matches.size(); i += edge.get_sample_stride(sample_count)) {
    const TrackElement first{edge.first, edge.matches[i].first};
    const TrackElement second{edge.second, edge.matches[i].second};
    add_distance(first, second);
    add_distance(second, first);
  }
  return distances.size() >= min_point_count ? std::optional(compute_median(distances)) : std::nullopt;
}

}  // namespace

int find_loop_closures(const Problem& problem, const Tracks& tracks, Reconstruction& reconstruction) {
  std::vector<int> candidates;
  for (int i = 0; i < problem.get_edge_count(); ++i) {
    if (!reconstruction.is_confirmed(i) && reconstruction.has_both_poses(problem.edges[i])) candidates.push_back(i);
  }
  if (candidates.empty()) return 0;
  const StepTimer timer(problem.log, "loop closure");
  const std::vector<ImageGeometry> geometries = make_image_geometries(problem, reconstruction);
  const PathLengths path_lengths(problem, reconstruction, geometries);
  const TrackIndex index(problem, tracks);
  const auto classify_edge = [&](const Edge& edge) {
    const DriftTolerance tolerance(path_lengths.get_lower_bound(edge.first, edge.second));
    const std::optional<double> discrepancy = measure_point_discrepancy(edge, tracks, index, geometries);
    if (discrepancy.value_or(0) > tolerance.position) return EdgeStatus::unconfirmed;
    if (measure_edge_agreement(edge, geometries, loop_error_px) >= 0.5) return EdgeStatus::confirmed;
    const std::optional<RelativePose> pose = discrepancy ? estimate_edge_pose(edge, geometries) : std::nullopt;
    if (!pose) return EdgeStatus::unconfirmed;
    const Rotation first_from_second =
        reconstruction.poses[edge.first]->rotation * reconstruction.poses[edge.second]->rotation.inverse();
    const auto is_within_tolerance = [&](const Pose& second_from_first) {
      return norm((first_from_second * second_from_first.rotation).vector()) < tolerance.rotation_rad;
    };
    return is_within_tolerance(pose->second_from_first) ||
                   (pose->alternative && is_within_tolerance(*pose->alternative))
               ? EdgeStatus::loop_closure
               : EdgeStatus::unconfirmed;
  };
  problem.context.threads().for_each(candidates.size(), [&](std::size_t i) {
    reconstruction.edge_statuses[candidates[i]] = classify_edge(problem.edges[candidates[i]]);
  });
  return static_cast<int>(
      std::ranges::count(candidates, EdgeStatus::loop_closure, [&](int i) { return reconstruction.edge_statuses[i]; }));
}

}  // namespace rayknit::mapping
