#pragma once

#include <bitset>
#include <span>
#include <vector>

#include "rayknit/estimation/verify_pairs.h"
#include "rayknit/sfm/build_view_graph.h"

namespace rayknit::mapping {

/// Verifies putative matches in batches that fit the memory budget, and collects the verified pairs.
///
/// One pair does not always show that a keypoint belongs to an overlay or to the background of a turntable: it may have
/// no moving matches, or a motion with which the static ones agree. So the grid cells of the static matches that any
/// pair rejects are marked in both images, and the static matches in marked cells are finally removed from all pairs.
class PairCollector {
 public:
  /// The arguments must outlive the collector. It updates the counts and the verification time in `summary`.
  PairCollector(const Context& context, std::span<const ImageFeatures> features, const ViewGraph& graph,
                const ViewGraphOptions& options, ViewGraphSummary& summary);

  /// Returns a result for each element of `matches`.
  std::vector<estimation::PairVerification> verify_matches(std::span<const PairMatches> matches);
  /// The final pairs do not depend on the order of the results.
  void add_results(std::vector<estimation::PairVerification> results);

  /// Returns the pairs so far whose matches move.
  [[nodiscard]] std::vector<retrieval::VerifiedPair> list_moving_pairs() const;

  /// Removes the static matches in marked cells, and returns the remaining pairs, sorted. Call it once.
  std::vector<TwoViewGeometry> finalize_pairs();

 private:
  /// The number of cells along each side of an image. A textured cell has several keypoints.
  static constexpr std::size_t grid_size = 32;

  /// Returns the number of putative matches that are verified together.
  [[nodiscard]] std::size_t get_batch_match_count() const;
  [[nodiscard]] std::size_t get_cell_index(int image_index, int keypoint_index) const;
  [[nodiscard]] bool is_marked(int image_index, int keypoint_index) const {
    return marked_cells_[image_index][get_cell_index(image_index, keypoint_index)];
  }
  void mark_cells(ImagePair pair, std::span<const FeatureMatch> static_matches);
  void add_result(estimation::PairVerification& result);
  /// Returns the number of matches that it removed.
  std::size_t remove_marked_matches(TwoViewGeometry& geometry) const;
  [[nodiscard]] bool is_same_view(const TwoViewGeometry& geometry) const;

  const Context& context_;
  std::span<const ImageFeatures> features_;
  const ViewGraph& graph_;
  estimation::VerificationOptions options_;
  ViewGraphSummary& summary_;
  std::vector<TwoViewGeometry> moving_pairs_;
  std::vector<TwoViewGeometry> static_pairs_;
  /// One element for each image.
  std::vector<std::bitset<grid_size * grid_size>> marked_cells_;
};

}  // namespace rayknit::mapping
