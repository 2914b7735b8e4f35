#include "rayknit/sfm/mapper/problem.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <climits>
#include <cmath>
#include <tuple>

#include "rayknit/bundle/cholesky/bisection.h"
#include "rayknit/core/disjoint_sets.h"
#include "rayknit/core/noise.h"
#include "rayknit/geometry/coordinate_median.h"
#include "rayknit/geometry/geodesy.h"
#include "rayknit/sfm/mapper/edge_strength.h"
#include "rayknit/sfm/mapper/image_ranges.h"

namespace rayknit::mapping {
namespace {

void validate_image(const ViewGraph& graph, const ViewGraphImage& image, const ImageFeatures& features) {
  if (image.camera_index < 0 || image.camera_index >= std::ssize(graph.cameras)) {
    throw InputError(fmt::format("{}: camera_index is {}, and the view graph has {} cameras", image.name,
                                 image.camera_index, graph.cameras.size()));
  }
  const Camera& camera = graph.cameras[image.camera_index].camera;
  if (std::ssize(camera.parameters) != get_parameter_count(camera.model) || !(camera.parameters[0] > 0) ||
      !std::ranges::all_of(camera.parameters, [](double value) { return std::isfinite(value); })) {
    throw InputError(fmt::format("{}: its {} camera needs {} finite parameters and a positive focal length", image.name,
                                 get_camera_model_name(camera.model), get_parameter_count(camera.model)));
  }
  if (features.width != camera.width || features.height != camera.height || min(camera.width, camera.height) <= 0) {
    throw InputError(fmt::format("{}: the image is {}x{}, and its camera is {}x{}; they must be equal and not empty",
                                 image.name, features.width, features.height, camera.width, camera.height));
  }
  for (const auto& keypoint : features.keypoints) {
    if (!std::isfinite(keypoint.x + keypoint.y))
      throw InputError(
          fmt::format("{}: the keypoint position ({}, {}) is not finite", image.name, keypoint.x, keypoint.y));
  }
}

void validate_pair(const ViewGraph& graph, std::span<const ImageFeatures> features, const TwoViewGeometry& geometry) {
  const auto [first, second] = geometry.pair;
  if (first < 0 || first >= second || second >= std::ssize(features)) {
    throw InputError(fmt::format("the image pair ({}, {}) must have ascending indices below the image count {}", first,
                                 second, features.size()));
  }
  for (const FeatureMatch match : geometry.inliers) {
    if (static_cast<std::size_t>(match.first) < features[first].keypoints.size() &&
        static_cast<std::size_t>(match.second) < features[second].keypoints.size()) {
      continue;
    }
    throw InputError(fmt::format("{} and {}: the match ({}, {}) is out of range for {} and {} keypoints",
                                 graph.images[first].name, graph.images[second].name, match.first, match.second,
                                 features[first].keypoints.size(), features[second].keypoints.size()));
  }
}

std::uint64_t hash_keypoints(const ImageFeatures& features) {
  constexpr std::size_t sample_count = 16;
  std::uint64_t hash = features.keypoints.size();
  for (std::size_t i = 0; i < min(features.keypoints.size(), sample_count); ++i) {
    hash = hash_counters(hash, std::bit_cast<std::int32_t>(features.keypoints[i].x),
                         std::bit_cast<std::int32_t>(features.keypoints[i].y));
  }
  return hash;
}

/// Returns the edges between the problem's images, without their matches.
std::vector<Edge> list_edges(const ViewGraph& graph, const Problem& problem) {
  std::vector<int> image_indices(graph.images.size(), -1);
  for (int i = 0; i < problem.get_image_count(); ++i) image_indices[problem.images[i].input_index] = i;
  std::vector<Edge> edges;
  for (const TwoViewGeometry& geometry : graph.pairs) {
    const int a = image_indices[geometry.pair.first];
    const int b = image_indices[geometry.pair.second];
    if (min(a, b) >= 0 && !geometry.inliers.empty())
      edges.push_back({.first = min(a, b), .second = max(a, b), .geometry = &geometry, .is_swapped = a > b});
  }
  return edges;
}

/// Makes the images of each range neighbors in the view graph, which also keeps their keypoints in the caches.
void sort_images_by_locality(const ViewGraph& graph, Problem& problem) {
  // Weaker edges are more often false, and would be shortcuts between distant parts.
  constexpr int edges_per_image = 8;
  constexpr int max_unsorted_count = 2;
  std::vector<std::tuple<std::ptrdiff_t, int, int>> ranking;
  for (const Edge& edge : list_edges(graph, problem))
    ranking.emplace_back(-std::ssize(edge.geometry->inliers), edge.first, edge.second);
  std::ranges::sort(ranking);
  std::vector<int> degrees(problem.images.size());
  cholesky::Cliques pairs;
  for (const auto& [key, first, second] : ranking) {
    if (min(++degrees[first], ++degrees[second]) <= edges_per_image) pairs.add_pair(first, second);
  }
  const auto bisection = cholesky::Bisection::make_with_part_size(problem.get_image_count(), max_unsorted_count);
  std::vector<ProblemImage> images;
  for (const int image : compute_bisection_order(pairs, bisection)) images.push_back(problem.images[image]);
  problem.images = std::move(images);
}

void add_edges(const ViewGraph& graph, Problem& problem) {
  problem.edges = list_edges(graph, problem);
  const auto storage = std::make_shared<std::vector<std::vector<FeatureMatch>>>(problem.edges.size());
  problem.context.threads().for_each(problem.edges.size(), [&](std::size_t i) {
    Edge& edge = problem.edges[i];
    const ProblemImage& first = problem.images[edge.first];
    const ProblemImage& second = problem.images[edge.second];
    std::vector<FeatureMatch>& matches = (*storage)[i] = edge.geometry->inliers;
    for (FeatureMatch& match : matches) {
      if (edge.is_swapped) std::swap(match.first, match.second);
      match = {first.find_first_coincident_keypoint(match.first), second.find_first_coincident_keypoint(match.second)};
    }
    edge.matches = matches;
  });
  problem.match_storage = storage;
}

/// The origin is the position nearest to the median, so that it is not an outlier.
void convert_gps_positions(Problem& problem) {
  std::vector<Vec3d> positions;
  const auto is_valid = [](const std::optional<Vec3d>& position) { return position && std::isfinite(norm(*position)); };
  for (const ProblemImage& image : problem.images) {
    if (is_valid(image.metadata->gps_position)) positions.push_back(*image.metadata->gps_position);
  }
  if (positions.empty()) return;
  const Vec3d median = compute_coordinate_median(positions);
  problem.geodetic_origin =
      std::ranges::min(positions, {}, [&](Vec3d position) { return norm(convert_to_enu(median, position)); });
  for (ProblemImage& image : problem.images) {
    if (is_valid(image.metadata->gps_position))
      image.gps_position = convert_to_enu(*problem.geodetic_origin, *image.metadata->gps_position);
  }
}

void compute_keypoint_offsets(Problem& problem) {
  problem.keypoint_offsets = {0};
  for (const ProblemImage& image : problem.images)
    problem.keypoint_offsets.push_back(problem.keypoint_offsets.back() +
                                       static_cast<int>(image.features->keypoints.size()));
}

}  // namespace

StepTimer::StepTimer(MappingLog& log, std::string_view name)
    : log_(log), step_index_(std::ranges::find(log.step_times, name, &StepTime::name) - log.step_times.begin()) {
  if (step_index_ == log.step_times.size()) log.step_times.push_back({std::string(name)});
}

void validate_view_graph(const Context& context, std::span<const ImageFeatures> features, const ViewGraph& graph) {
  if (features.size() != graph.images.size()) {
    throw InputError(fmt::format("features has {} elements, and must have one for each of the {} images",
                                 features.size(), graph.images.size()));
  }
  std::size_t keypoint_count = 0;
  for (const ImageFeatures& image : features) keypoint_count += image.keypoints.size();
  if (keypoint_count > INT_MAX)
    throw InputError(fmt::format("the images have {} keypoints; the limit is {}", keypoint_count, INT_MAX));
  const Threads& threads = context.threads();
  threads.for_each(features.size(), [&](std::size_t i) { validate_image(graph, graph.images[i], features[i]); });
  threads.for_each(graph.pairs.size(), [&](std::size_t i) { validate_pair(graph, features, graph.pairs[i]); });
}

Problem make_problem(const Context& context, std::span<const ImageFeatures> features, const ViewGraph& graph,
                     const MapOptions& options, MappingLog& log, std::vector<int> input_indices) {
  // Up to this image size, keypoints are precise to a fraction of a pixel.
  constexpr double max_precise_side = 2000;
  const StepTimer timer(log, "view graph");
  std::vector<std::uint64_t> hashes(features.size());
  std::ranges::transform(features, hashes.begin(), hash_keypoints);
  std::ranges::sort(input_indices, {}, [&](int i) { return std::tuple(graph.images[i].capture_time, hashes[i], i); });

  Problem problem{.context = context, .options = options, .camera_groups = graph.cameras, .log = log};
  for (const int i : input_indices) {
    const double size_ratio = max(features[i].width, features[i].height) / max_precise_side;
    problem.images.push_back({.input_index = i,
                              .features = &features[i],
                              .metadata = &graph.images[i],
                              .pixel_size = std::max<double>({1, features[i].reduction, size_ratio})});
  }
  if (problem.get_image_count() > max_range_image_count) sort_images_by_locality(graph, problem);
  compute_keypoint_offsets(problem);
  if (options.use_gps) convert_gps_positions(problem);
  add_edges(graph, problem);
  compute_edge_strengths(problem);
  std::ranges::sort(problem.edges, {},
                    [](const Edge& edge) { return std::tuple(-edge.strength, edge.first, edge.second); });
  return problem;
}

std::vector<Problem> split_into_components(const Problem& problem, const std::vector<bool>& is_included,
                                           int min_image_count) {
  DisjointSets sets(problem.images.size());
  for (const Edge& edge : problem.edges) {
    if (is_included[edge.first] && is_included[edge.second]) sets.merge_sets(edge.first, edge.second);
  }
  std::vector<int> sizes(problem.images.size());
  for (int i = 0; i < problem.get_image_count(); ++i) sizes[sets.find_root(i)] += is_included[i] ? 1 : 0;

  std::vector<Problem> components;
  std::vector<int> root_components(problem.images.size(), -1);
  std::vector<int> new_indices(problem.images.size(), -1);
  for (int i = 0; i < problem.get_image_count(); ++i) {
    const int root = sets.find_root(i);
    if (sizes[root] < min_image_count) continue;
    if (root_components[root] < 0) {
      root_components[root] = static_cast<int>(components.size());
      components.push_back(
          {problem.context, problem.options, problem.camera_groups, problem.log, problem.geodetic_origin});
    }
    Problem& component = components[root_components[root]];
    new_indices[i] = component.get_image_count();
    component.images.push_back(problem.images[i]);
  }
  for (const Edge& edge : problem.edges) {
    if (new_indices[edge.first] < 0 || new_indices[edge.second] < 0) continue;
    Edge& copy = components[root_components[sets.find_root(edge.first)]].edges.emplace_back(edge);
    copy.first = new_indices[edge.first];
    copy.second = new_indices[edge.second];
  }
  for (Problem& component : components) {
    component.match_storage = problem.match_storage;
    compute_keypoint_offsets(component);
  }
  return components;
}

}  // namespace rayknit::mapping
