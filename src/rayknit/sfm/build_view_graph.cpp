#include "rayknit/sfm/build_view_graph.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "rayknit/core/timer.h"
#include "rayknit/geometry/geodesy.h"
#include "rayknit/sfm/view_graph/pair_collector.h"

namespace rayknit::mapping {
namespace {

/// A GPU needs thousands of pairs in one launch of the verification.
constexpr std::size_t batch_pairs_per_rank = 2048;

void validate_graph_images(std::span<const ImageFeatures> features, const ViewGraph& graph) {
  if (features.size() != graph.images.size())
    throw InputError(fmt::format("the view graph has {} images, but there are features of {}", graph.images.size(),
                                 features.size()));
  for (const ViewGraphImage& image : graph.images) {
    if (image.camera_index < 0 || image.camera_index >= std::ssize(graph.cameras))
      throw InputError(fmt::format("{}: camera_index is {}, and the view graph has {} cameras", image.name,
                                   image.camera_index, graph.cameras.size()));
    const Camera& camera = graph.cameras[image.camera_index].camera;
    if (std::ssize(camera.parameters) != get_parameter_count(camera.model) || camera.width <= 0 || camera.height <= 0 ||
        !(camera.paraxial().fx > 0 && camera.paraxial().fy > 0)) {
      throw InputError(fmt::format("{}: its {} camera needs {} parameters, and a positive size and focal length",
                                   image.name, get_camera_model_name(camera.model), get_parameter_count(camera.model)));
    }
  }
}

std::vector<retrieval::ImagePrior> make_image_priors(const ViewGraph& graph) {
  std::vector<retrieval::ImagePrior> priors;
  std::optional<Vec3d> origin;
  for (const ViewGraphImage& image : graph.images) {
    if (!origin) origin = image.gps_position;
    priors.push_back({.capture_order = image.capture_time});
    if (image.gps_position) priors.back().position = convert_to_enu(*origin, *image.gps_position);
  }
  return priors;
}

void process_in_batches(const Context& context, std::span<const ImagePair> pairs, const ViewGraphOptions& options,
                        const PairProcessor& process_pairs, features::Matcher& matcher, PairCollector& collector) {
  const std::size_t batch_size = batch_pairs_per_rank * (options.process_batch ? context.get_communicator().size() : 1);
  for (std::size_t first = 0; first < pairs.size(); first += batch_size) {
    const std::span batch = pairs.subspan(first, min(batch_size, pairs.size() - first));
    const auto pair_count = static_cast<double>(pairs.size());
    matcher.set_progress_range(static_cast<double>(first) / pair_count,
                               static_cast<double>(first + batch.size()) / pair_count);
    collector.add_results(options.process_batch ? options.process_batch(process_pairs, batch) : process_pairs(batch));
  }
}

}  // namespace

void validate_options(const ViewGraphOptions& options) {
  retrieval::validate_options(options.pair_selection);
  features::validate_options(options.matching);
  if (!(options.max_error_px > 0 && std::isfinite(options.max_error_px)))
    throw InputError(fmt::format("`max_error_px` must be positive and finite, and is {}", options.max_error_px));
  // Any seven matches have a fundamental matrix.
  if (options.min_inliers < 8)
    throw InputError(fmt::format("`min_inliers` must be at least 8, and is {}", options.min_inliers));
}

void validate_putative_matches(std::span<const ImageFeatures> features, const ViewGraph& graph,
                               const PairMatches& matches) {
  const auto [first, second] = matches.pair;
  if (first < 0 || first >= second || second >= std::ssize(features))
    throw InputError(
        fmt::format("the image pair ({}, {}) needs 0 <= first < second < {}", first, second, features.size()));
  const auto first_count = std::ssize(features[first].keypoints), second_count = std::ssize(features[second].keypoints);
  for (const FeatureMatch& match : matches.matches) {
    if (match.first < 0 || match.first >= first_count || match.second < 0 || match.second >= second_count)
      throw InputError(fmt::format("{} and {} have {} and {} keypoints, but a match has the indices {} and {}",
                                   graph.images[first].name, graph.images[second].name, first_count, second_count,
                                   match.first, match.second));
  }
}

ViewGraphSummary build_view_graph(const Context& context, std::span<const ImageFeatures> features, ViewGraph& graph,
                                  const ViewGraphOptions& options) {
  validate_options(options);
  validate_graph_images(features, graph);
  const Timer timer;
  ViewGraphSummary summary;
  PairCollector collector(context, features, graph, options, summary);
  features::Matcher matcher(context);
  const std::vector<retrieval::ImagePrior> priors = make_image_priors(graph);
  retrieval::PairSelector selector(context, matcher, features, priors, options.pair_selection);
  const PairProcessor process_pairs = [&](std::span<const ImagePair> pairs) {
    const Timer matching_timer;
    const std::vector<PairMatches> matches = options.match_batch
                                                 ? options.match_batch(matcher, pairs)
                                                 : matcher.match_pairs(features, pairs, options.matching);
    summary.matching_seconds += matching_timer.get_elapsed_seconds();
    return collector.verify_matches(matches);
  };
  for (std::vector<ImagePair> pairs = selector.select_initial_pairs(); !pairs.empty();
       pairs = selector.select_more_pairs(collector.list_moving_pairs())) {
    ++summary.round_count;
    selector.sort_by_locality(pairs);
    process_in_batches(context, pairs, options, process_pairs, matcher, collector);
  }
  graph.pairs = collector.finalize_pairs();
  summary.selection_seconds = timer.get_elapsed_seconds() - summary.matching_seconds - summary.verification_seconds;
  return summary;
}

ViewGraphSummary verify_view_graph(const Context& context, std::span<const ImageFeatures> features,
                                   std::span<const PairMatches> matches, ViewGraph& graph,
                                   const ViewGraphOptions& options) {
  validate_options(options);
  validate_graph_images(features, graph);
  for (const PairMatches& pair : matches) validate_putative_matches(features, graph, pair);
  ViewGraphSummary summary{.round_count = 1};
  PairCollector collector(context, features, graph, options, summary);
  collector.add_results(collector.verify_matches(matches));
  graph.pairs = collector.finalize_pairs();
  return summary;
}

}  // namespace rayknit::mapping
