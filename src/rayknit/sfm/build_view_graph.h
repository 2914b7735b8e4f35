#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "rayknit/compute/context.h"
#include "rayknit/estimation/verify_pairs.h"
#include "rayknit/features/matcher.h"
#include "rayknit/retrieval/pair_selector.h"
#include "rayknit/scene/view_graph.h"

namespace rayknit::mapping {

/// Matches and verifies pairs, and returns a result for each.
using PairProcessor = std::function<std::vector<estimation::PairVerification>(std::span<const ImagePair>)>;

struct ViewGraphOptions {
  retrieval::PairSelectionOptions pair_selection = {};
  features::MatchingOptions matching = {};
  /// The inlier threshold, in pixels of the image in which the features were detected.
  double max_error_px = 4;
  /// The minimum number of inliers of a verified pair.
  int min_inliers = 15;
  /// If set, it is called on the calling thread instead of Matcher::match_pairs(), so that the caller can store or
  /// reuse the matches. The batches do not depend on the thread count or the memory budget.
  std::function<std::vector<PairMatches>(features::Matcher&, std::span<const ImagePair>)> match_batch = {};
  /// If set, it is called on the calling thread instead of the processor, so that the caller can store or reuse the
  /// results, or divide the batch among the context's ranks. A batch has a fixed number of pairs for each rank.
  std::function<std::vector<estimation::PairVerification>(const PairProcessor&, std::span<const ImagePair>)>
      process_batch = {};
};

struct ViewGraphSummary {
  int round_count = 0;
  std::size_t matched_pair_count = 0;
  std::size_t verified_pair_count = 0;
  std::size_t inlier_count = 0;
  /// Pairs of images with the same content. They are in the graph.
  std::size_t duplicate_pair_count = 0;
  /// Pairs whose only inliers do not move between the images, while other matches do. They are not in the graph.
  std::size_t static_pair_count = 0;
  /// Matches that were dropped because they do not move: a watermark, or the background of a turntable.
  std::size_t static_match_count = 0;
  double selection_seconds = 0;
  double matching_seconds = 0;
  double verification_seconds = 0;
};

/// Throws InputError if an option is invalid.
void validate_options(const ViewGraphOptions& options);

/// Throws InputError if an index is out of range, or the pair does not have first < second.
void validate_putative_matches(std::span<const ImageFeatures> features, const ViewGraph& graph,
                               const PairMatches& matches);

/// Selects, matches and verifies pairs of images in rounds, and replaces `graph.pairs`. The caller sets `graph.cameras`
/// and `graph.images`; `features` has one element for each image. Images without overlap give no pairs and no error.
/// Reports progress as the stage "matching".
ViewGraphSummary build_view_graph(const Context& context, std::span<const ImageFeatures> features, ViewGraph& graph,
                                  const ViewGraphOptions& options = {});

/// Validates and verifies putative matches from another source, and replaces `graph.pairs`. Needs no descriptors.
ViewGraphSummary verify_view_graph(const Context& context, std::span<const ImageFeatures> features,
                                   std::span<const PairMatches> matches, ViewGraph& graph,
                                   const ViewGraphOptions& options = {});

}  // namespace rayknit::mapping
