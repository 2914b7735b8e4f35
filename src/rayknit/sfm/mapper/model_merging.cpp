#include "rayknit/sfm/mapper/model_merging.h"

#include <algorithm>
#include <map>
#include <set>

#include "rayknit/estimation/ransac.h"
#include "rayknit/geometry/similarity.h"

namespace rayknit::mapping {
namespace {

/// A match's weight is the inverse square of its depth, so that residuals are relative.
struct PointSimilarityEstimator {
  using Model = Similarity;
  static constexpr std::size_t sample_size = 3;

  [[nodiscard]] std::size_t size() const { return matches.size(); }
  [[nodiscard]] Similarity fit_sample(const std::array<std::size_t, sample_size>& sample) const {
    return fit_similarity(std::array{matches[sample[0]], matches[sample[1]], matches[sample[2]]});
  }
  [[nodiscard]] double compute_residual(const Similarity& model, std::size_t index) const {
    return norm(model * matches[index].source - matches[index].target) * sqrt(matches[index].weight);
  }

  std::span<const PointMatch> matches;
};

/// Returns for each image of `problem` its image in `model`, or null.
std::vector<const PosedImage*> find_model_images(const Problem& problem, const Model& model) {
  std::vector<const PosedImage*> images;
  for (const ProblemImage& image : problem.images) {
    const auto id = static_cast<std::uint32_t>(image.input_index + 1);
    const auto entry = std::ranges::lower_bound(model.images, id, {}, &PosedImage::id);
    images.push_back(entry != model.images.end() && entry->id == id ? &*entry : nullptr);
  }
  return images;
}

std::vector<PointMatch> find_common_points(const Problem& problem, const Reconstruction& reconstruction,
                                           const Tracks& points, const Model& model,
                                           std::span<const PosedImage* const> model_images) {
  const TrackIndex index(problem, points);
  std::set<std::uint64_t> used_ids;
  std::vector<PointMatch> matches;
  const auto add_match = [&](TrackElement source, TrackElement target) {
    if (model_images[source.image] == nullptr || !reconstruction.poses[target.image]) return;
    const std::uint64_t id = model_images[source.image]->keypoints[source.keypoint].point_id;
    const int point = index.find_track(target.image, target.keypoint);
    if (id == no_point || point == no_track || !used_ids.insert(id).second) return;
    const double depth = norm(points.positions[point] - reconstruction.poses[target.image]->centre());
    matches.push_back({model.points[id - 1].position, points.positions[point], 1 / square(depth)});
  };
  for (int i = 0; i < problem.get_edge_count(); ++i) {
    const Edge& edge = problem.edges[i];
    if (!reconstruction.is_confirmed(i) ||
        (model_images[edge.first] == nullptr) == (model_images[edge.second] == nullptr))
      continue;
    for (const FeatureMatch match : edge.matches) {
      add_match({edge.first, match.first}, {edge.second, match.second});
      add_match({edge.second, match.second}, {edge.first, match.first});
    }
  }
  return matches;
}

}  // namespace

bool merge_model(const Problem& problem, const Tracks& points, const Model& model, Reconstruction& reconstruction) {
  // The error of a point from a few views, relative to its depth.
  constexpr double max_relative_error = 0.02;
  constexpr std::size_t min_inlier_count = 10;
  const StepTimer timer(problem.log, "merging");
  const std::vector<const PosedImage*> model_images = find_model_images(problem, model);
  const std::vector<PointMatch> matches = find_common_points(problem, reconstruction, points, model, model_images);
  const PointSimilarityEstimator estimator{matches};
  const std::optional<Similarity> estimate =
      run_ransac(estimator,
                 {.score = RansacScore::inlier_count, .max_trial_count = 500, .max_residual = max_relative_error})
          .model;
  std::vector<PointMatch> inliers;
  for (std::size_t i = 0; estimate && i < matches.size(); ++i) {
    if (estimator.compute_residual(*estimate, i) <= max_relative_error) inliers.push_back(matches[i]);
  }
  if (inliers.size() < max(min_inlier_count, matches.size() / 3)) return false;

  const Similarity transform = fit_similarity(inliers);
  const std::vector<int> use_counts = reconstruction.count_camera_uses();
  std::map<std::uint32_t, int> added_cameras;
  for (int i = 0; i < problem.get_image_count(); ++i) {
    if (model_images[i] == nullptr) continue;
    reconstruction.poses[i] = transform.transform_camera(model_images[i]->camera_from_world);
    // An image keeps a camera that is calibrated already, and otherwise takes the model's.
    if (use_counts[reconstruction.camera_indices[i]] > 0) continue;
    const auto [entry, is_new] =
        added_cameras.emplace(model_images[i]->camera_id, static_cast<int>(reconstruction.cameras.size()));
    const Camera& camera = model.cameras.at(entry->first);
    if (is_new) reconstruction.cameras.push_back({camera, camera, reconstruction.get_camera(i).source});
    reconstruction.camera_indices[i] = entry->second;
  }
  return true;
}

}  // namespace rayknit::mapping
