#include "rayknit/sfm/mapper/edge_strength.h"

#include <algorithm>
#include <cmath>

#include "rayknit/core/statistics.h"

namespace rayknit::mapping {
namespace {

constexpr int coverage_grid_side = 16;
using CellCounts = std::array<int, std::size_t{coverage_grid_side} * coverage_grid_side>;

/// Returns for each image the number of keypoints in each cell that are in any match.
std::vector<CellCounts> count_matchable_keypoints(const Problem& problem) {
  std::vector<std::vector<const Edge*>> image_edges(problem.images.size());
  for (const Edge& edge : problem.edges) {
    for (const int image : {edge.first, edge.second}) image_edges[image].push_back(&edge);
  }
  std::vector<CellCounts> counts(problem.images.size());
  problem.context.threads().for_each(counts.size(), [&](std::size_t index) {
    const ProblemImage& image = problem.images[index];
    std::vector<std::uint8_t> is_matched(image.features->keypoints.size());
    for (const Edge* edge : image_edges[index]) {
      for (const FeatureMatch match : edge->matches)
        is_matched[edge->first == static_cast<int>(index) ? match.first : match.second] = 1;
    }
    for (int i = 0; i < std::ssize(is_matched); ++i)
      counts[index][image.find_grid_cell(i, coverage_grid_side)] += is_matched[i];
  });
  return counts;
}

/// One image of an edge.
struct EdgeSide {
  const ProblemImage& image;
  const CellCounts& matchable_counts;
  std::int32_t FeatureMatch::* keypoint;
};

/// Returns the least-squares affine map between homogeneous pixels.
Mat3d fit_affine_map(const Edge& edge, const EdgeSide& source, const EdgeSide& target) {
  constexpr std::size_t sample_count = 64;
  Mat3d source_moments{}, mixed_moments{};
  const std::size_t stride = edge.get_sample_stride(sample_count);
  for (std::size_t i = 0; i < edge.matches.size(); i += stride) {
    const Vec2d a = source.image.get_pixel(edge.matches[i].*source.keypoint);
    const Vec2d b = target.image.get_pixel(edge.matches[i].*target.keypoint);
    const Vec3d p{a.x, a.y, 1}, q{b.x, b.y, 1};
    source_moments = source_moments + Mat3d{a.x * p, a.y * p, p};
    mixed_moments = mixed_moments + Mat3d{a.x * q, a.y * q, q};
  }
  return mixed_moments * inverse(source_moments);
}

/// Returns the geometric mean of the standard deviations of the matches along their principal axes, relative to that
/// of a uniform distribution over the image. The weight of a cell is the square root of its count.
double measure_match_spread(const CellCounts& counts) {
  constexpr int side = coverage_grid_side;
  // The variance of a uniform distribution over one cell. It keeps the result positive for collinear cells.
  constexpr double cell_variance = 1. / 12;
  double total_weight = 0, x = 0, y = 0, xx = 0, xy = 0, yy = 0;
  for (int row = 0; row < side; ++row) {
    for (int column = 0; column < side; ++column) {
      const double weight = std::sqrt(counts[row * side + column]);
      total_weight += weight;
      x += weight * column;
      y += weight * row;
      xx += weight * column * column;
      xy += weight * column * row;
      yy += weight * row * row;
    }
  }
  const auto get_covariance = [&](double product_sum, double first_sum, double second_sum) {
    return (product_sum - first_sum * second_sum / total_weight) / total_weight;
  };
  const double determinant = (get_covariance(xx, x, x) + cell_variance) * (get_covariance(yy, y, y) + cell_variance) -
                             square(get_covariance(xy, x, y));
  return std::sqrt(std::sqrt(determinant) / (cell_variance * side * side));
}

/// Returns the coverage of the matches in `source`, times its fraction of the coverage that the overlap of the images
/// would allow, times their spread. Coverage is the sum of the square roots of the cells' counts, since the matches of
/// a repeated object can be many, but cover only that object. They also form one compact region, whereas the matches of
/// a correct pair include the object's surroundings.
double measure_match_coverage(const Edge& edge, const EdgeSide& source, const EdgeSide& target) {
  constexpr int side = coverage_grid_side;
  CellCounts counts{};
  for (const FeatureMatch& match : edge.matches) ++counts[source.image.find_grid_cell(match.*source.keypoint, side)];
  const Mat3d target_from_source = fit_affine_map(edge, source, target);
  double coverage = 0, expected_coverage = 0;
  for (int row = 0; row < side; ++row) {
    for (int column = 0; column < side; ++column) {
      const int cell = row * side + column;
      const Vec3d pixel = target_from_source * Vec3d{(column + 0.5) * source.image.features->width / side,
                                                     (row + 0.5) * source.image.features->height / side, 1};
      const double x = pixel.x * side / target.image.features->width,
                   y = pixel.y * side / target.image.features->height;
      const bool is_visible = x >= 0 && x < side && y >= 0 && y < side;
      const int target_count =
          is_visible ? target.matchable_counts[static_cast<int>(y) * side + static_cast<int>(x)] : 0;
      coverage += std::sqrt(counts[cell]);
      expected_coverage += std::sqrt(max(counts[cell], min(source.matchable_counts[cell], target_count)));
    }
  }
  return square(coverage) / expected_coverage * measure_match_spread(counts);
}

/// Consecutive captures rarely show different instances of a repeated structure, and distant ones may.
void weight_edges_by_metadata(Problem& problem) {
  constexpr double consecutive_factor = 2;
  constexpr double distant_factor = 0.1;
  // An edge is distant if it is longer than a multiple of the median, plus the error of consumer GPS.
  constexpr double max_length_ratio = 5;
  constexpr double max_gps_error_m = 20;
  const auto get_length = [&](const Edge& edge) -> std::optional<double> {
    const std::optional<Vec3d>& a = problem.images[edge.first].gps_position;
    const std::optional<Vec3d>& b = problem.images[edge.second].gps_position;
    return a && b ? std::optional(norm(*a - *b)) : std::nullopt;
  };
  std::vector<double> lengths;
  for (const Edge& edge : problem.edges) {
    if (const std::optional length = get_length(edge)) lengths.push_back(*length);
  }
  const double max_length = max_length_ratio * compute_median(lengths) + max_gps_error_m;

  // Equal times share a rank, since their order is unknown.
  const auto get_time = [&](int image) { return problem.images[image].metadata->capture_time; };
  std::vector<std::optional<double>> times;
  for (int i = 0; i < problem.get_image_count(); ++i) times.push_back(get_time(i));
  std::ranges::sort(times);
  times.erase(std::ranges::unique(times).begin(), times.end());
  const auto find_rank = [&](int image) { return std::ranges::lower_bound(times, get_time(image)) - times.begin(); };
  for (Edge& edge : problem.edges) {
    if (get_time(edge.first) && get_time(edge.second) && std::abs(find_rank(edge.second) - find_rank(edge.first)) <= 1)
      edge.strength *= consecutive_factor;
    if (get_length(edge).value_or(0) > max_length) edge.strength *= distant_factor;
  }
}

}  // namespace

void compute_edge_strengths(Problem& problem) {
  const std::vector<CellCounts> matchable_counts = count_matchable_keypoints(problem);
  problem.context.threads().for_each(problem.edges.size(), [&](std::size_t i) {
    Edge& edge = problem.edges[i];
    const EdgeSide first{problem.images[edge.first], matchable_counts[edge.first], &FeatureMatch::first};
    const EdgeSide second{problem.images[edge.second], matchable_counts[edge.second], &FeatureMatch::second};
    edge.strength =
        std::sqrt(measure_match_coverage(edge, first, second) * measure_match_coverage(edge, second, first));
  });
  weight_edges_by_metadata(problem);
}

}  // namespace rayknit::mapping
