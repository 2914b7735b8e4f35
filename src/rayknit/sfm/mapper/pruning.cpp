#include "rayknit/sfm/mapper/pruning.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <utility>

#include "rayknit/geometry/coordinate_median.h"
#include "rayknit/sfm/mapper/edge_agreement.h"
#include "rayknit/sfm/mapper/image_ranges.h"

namespace rayknit::mapping {
namespace {

void remove_inconsistent_images(const Problem& problem, double max_error_px, Reconstruction& reconstruction) {
  // A correct pose agrees with fewer matches only if most of its neighbors are wrong.
  constexpr double min_agreement = 0.3;
  const std::vector<double> agreements = measure_edge_agreements(problem, reconstruction, max_error_px);
  // So few matches can all be false, and must outnumber those that disagree, even in unconfirmed edges.
  constexpr double sufficient_match_count = 50;
  struct Support {
    double strength_balance = 0, agreeing_count = 0, match_count = 0;
  };
  std::vector<Support> supports(problem.images.size());
  for (int i = 0; i < problem.get_edge_count(); ++i) {
    const Edge& edge = problem.edges[i];
    if (!reconstruction.has_both_poses(edge)) continue;
    for (const int image : {edge.first, edge.second}) {
      Support& support = supports[image];
      if (reconstruction.is_confirmed(i)) support.strength_balance += edge.strength * (agreements[i] - min_agreement);
      support.agreeing_count += agreements[i] * static_cast<double>(edge.matches.size());
      support.match_count += static_cast<double>(edge.matches.size());
    }
  }
  for (int i = 0; i < problem.get_image_count(); ++i) {
    if (supports[i].strength_balance < 0 ||
        supports[i].agreeing_count < min(supports[i].match_count / 2, sufficient_match_count))
      reconstruction.unregister_image(i, UnregisteredReason::inconsistent);
  }
}

/// Finds the images whose centers are determined relative to a first pair, as incremental registration would.
class RigidPartFinder {
 public:
  /// Only every `point_stride`th point, a power of two, fixes centers.
  RigidPartFinder(const Problem& problem, const Tracks& points, const ElementsByImage& by_image,
                  const Reconstruction& reconstruction, unsigned point_stride)
      : problem_(problem),
        points_(points),
        by_image_(by_image),
        reconstruction_(reconstruction),
        point_stride_(point_stride),
        is_assigned_(problem.images.size()),
        is_member_(problem.images.size()),
        fixed_point_counts_(problem.images.size()),
        member_counts_(points.size()) {}

  std::vector<int> find_largest_part() {
    std::vector<int> largest;
    for (const Edge& edge : problem_.edges) {
      if (!reconstruction_.has_both_poses(edge) || is_assigned_[edge.first] || is_assigned_[edge.second]) continue;
      if (!has_common_points(edge.first, edge.second)) continue;
      grow_part(edge.first, edge.second);
      if (members_.size() > largest.size()) largest = members_;
      if (2 * largest.size() > problem_.images.size()) break;
      clear_part();
    }
    return largest;
  }

 private:
  /// With a known rotation two points determine a center; the others confirm it.
  static constexpr int min_point_count = 10;

  /// Returns for each image the number of points that it shares with `image`.
  [[nodiscard]] std::map<int, int> count_common_points(int image) const {
    std::map<int, int> counts;
    for (const auto [point, element] : by_image_[image]) {
      for (const TrackElement other : points_[point]) ++counts[other.image];
    }
    return counts;
  }

  [[nodiscard]] bool has_common_points(int first, int second) const {
    return std::ranges::count_if(by_image_[first], [&](ElementsByImage::Entry entry) {
             return std::ranges::contains(points_[entry.track], second, &TrackElement::image);
           }) >= min_point_count;
  }

  /// Returns whether the directions to two members intersect at the image, or GPS gives the distance along one.
  [[nodiscard]] bool is_fixed_by_pairs(int image) const {
    constexpr double min_sine = 0.25;
    std::vector<Vec3d> directions;
    for (const auto [other, count] : count_common_points(image)) {
      if (!is_member_[other] || count < min_point_count) continue;
      if (reconstruction_.is_georeferenced && problem_.images[image].gps_position) return true;
      const Vec3d direction =
          normalized(reconstruction_.poses[other]->centre() - reconstruction_.poses[image]->centre());
      if (std::ranges::any_of(directions, [&](Vec3d previous) { return norm(cross(previous, direction)) > min_sine; }))
        return true;
      directions.push_back(direction);
    }
    return false;
  }

  void add_member(int image) {
    if (is_member_[image] || !reconstruction_.poses[image]) return;
    is_member_[image] = is_assigned_[image] = true;
    members_.push_back(image);
  }

  /// A point is fixed once two members observe it.
  void propagate_member(int image) {
    for (const auto [point, element] : by_image_[image]) {
      if ((point & (point_stride_ - 1)) != 0 || ++member_counts_[point] > 2) continue;
      for (const TrackElement other : points_[point]) {
        if (is_member_[other.image] || !reconstruction_.poses[other.image]) continue;
        if (frontier_.empty() || frontier_.back() != other.image) frontier_.push_back(other.image);
        if (member_counts_[point] == 2 && ++fixed_point_counts_[other.image] >= min_point_count)
          add_member(other.image);
      }
    }
  }

  void grow_part(int first, int second) {
    add_member(first);
    add_member(second);
    for (std::size_t next = 0; next < members_.size();) {
      while (next < members_.size()) propagate_member(members_[next++]);
      std::erase_if(frontier_, [&](int image) { return is_member_[image]; });
      std::ranges::sort(frontier_);
      frontier_.erase(std::ranges::unique(frontier_).begin(), frontier_.end());
      for (const int image : std::exchange(frontier_, {})) {
        if (is_fixed_by_pairs(image)) add_member(image);
      }
    }
  }

  void clear_part() {
    for (const int image : std::exchange(members_, {})) {
      is_member_[image] = false;
      for (const auto [point, element] : by_image_[image]) {
        if (std::exchange(member_counts_[point], 0) == 0) continue;
        for (const TrackElement other : points_[point]) fixed_point_counts_[other.image] = 0;
      }
    }
  }

  const Problem& problem_;
  const Tracks& points_;
  const ElementsByImage& by_image_;
  const Reconstruction& reconstruction_;
  unsigned point_stride_;
  /// Whether each image is in any part so far, and in the current one.
  std::vector<bool> is_assigned_, is_member_;
  std::vector<int> members_;
  /// The images that have shared a point with a member since they were last tested.
  std::vector<int> frontier_;
  std::vector<int> fixed_point_counts_;
  /// For each point, the number of members that observe it.
  std::vector<int> member_counts_;
};

/// The search is sequential. If a sample of the points makes all images rigid, so do all points.
std::vector<int> find_largest_rigid_part(const Problem& problem, const Tracks& points, const ElementsByImage& by_image,
                                         const Reconstruction& reconstruction) {
  constexpr std::size_t sampled_points_per_image = 200;
  const auto stride =
      std::bit_floor<unsigned>(points.elements.size() / sampled_points_per_image / problem.images.size());
  if (stride > 1 && problem.get_image_count() > max_range_image_count) {
    std::vector<int> part = RigidPartFinder(problem, points, by_image, reconstruction, stride).find_largest_part();
    if (std::ssize(part) == reconstruction.count_registered_images()) return part;
  }
  return RigidPartFinder(problem, points, by_image, reconstruction, 1).find_largest_part();
}

void remove_distant_images(const Tracks& points, Reconstruction& reconstruction) {
  // A long lens puts a camera a few times as far away as the others.
  constexpr double max_distance_ratio = 10;
  std::vector<Vec3d> centers;
  for (const std::optional<Pose>& pose : reconstruction.poses) {
    if (pose) centers.push_back(pose->centre());
  }
  const Vec3d median = compute_coordinate_median(centers);
  std::vector<double> distances;
  for (const Vec3d center : centers) distances.push_back(norm(center - median));
  std::vector<double> point_distances;
  for (int i = 0; i < points.size(); i += points.size() / 1000 + 1)
    point_distances.push_back(norm(points.positions[i] - median));
  const double radius = max(compute_quantile(distances, 0.9), compute_median(point_distances));
  for (int i = 0; i < std::ssize(reconstruction.poses); ++i) {
    if (reconstruction.poses[i] && !(norm(reconstruction.poses[i]->centre() - median) <= max_distance_ratio * radius))
      reconstruction.unregister_image(i, UnregisteredReason::outlier_position);
  }
}

/// Few points can be false matches, whereas many show that the GPS position is wrong.
bool contradicts_gps(const ProblemImage& image, const Pose& pose, std::size_t point_count) {
  constexpr double max_gps_error_m = 50;
  constexpr std::size_t sufficient_point_count = 50;
  return image.gps_position && point_count < sufficient_point_count &&
         norm(pose.centre() - *image.gps_position) > max_gps_error_m;
}

}  // namespace

bool has_sufficient_spread(const ProblemImage& image, std::span<const int> keypoints) {
  // Five cells of this grid cannot meet at a corner, so they span at least a sixteenth of the image.
  constexpr int grid_side = 16;
  constexpr std::size_t min_cell_count = 5;
  std::vector<int> cells;
  for (const int keypoint : keypoints) {
    const int cell = image.find_grid_cell(keypoint, grid_side);
    if (!std::ranges::contains(cells, cell)) cells.push_back(cell);
    if (cells.size() == min_cell_count) return true;
  }
  return false;
}

int prune_images(const Problem& problem, const Tracks& points, double max_error_px, Reconstruction& reconstruction) {
  const StepTimer timer(problem.log, "pruning");
  const int initial_count = reconstruction.count_registered_images();
  const ElementsByImage by_image(problem, points);
  remove_distant_images(points, reconstruction);
  remove_inconsistent_images(problem, max_error_px, reconstruction);
  problem.context.threads().for_each(problem.images.size(), [&](std::size_t i) {
    if (!reconstruction.poses[i]) return;
    std::vector<int> keypoints;
    for (const auto [point, element] : by_image[i]) keypoints.push_back(points.elements[element].keypoint);
    if (!has_sufficient_spread(problem.images[i], keypoints)) {
      reconstruction.unregister_image(static_cast<int>(i), UnregisteredReason::too_few_points);
    } else if (reconstruction.is_georeferenced &&
               contradicts_gps(problem.images[i], *reconstruction.poses[i], keypoints.size())) {
      reconstruction.unregister_image(static_cast<int>(i), UnregisteredReason::outlier_position);
    }
  });
  std::vector<bool> is_rigid(problem.images.size());
  for (const int image : find_largest_rigid_part(problem, points, by_image, reconstruction)) is_rigid[image] = true;
  for (int i = 0; i < problem.get_image_count(); ++i) {
    if (reconstruction.poses[i] && !is_rigid[i]) reconstruction.unregister_image(i, UnregisteredReason::too_few_points);
  }
  return initial_count - reconstruction.count_registered_images();
}

}  // namespace rayknit::mapping
