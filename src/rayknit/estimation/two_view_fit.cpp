#include "rayknit/estimation/two_view_fit.h"

#include <algorithm>
#include <utility>

#include "rayknit/estimation/problems/epipolar.h"
#include "rayknit/estimation/problems/homography.h"

namespace rayknit::estimation {
namespace {

using EpipolarTask = RansacTask<FundamentalProblem>;
using EpipolarConsensus = Consensus<FundamentalProblem>;

/// Runs epipolar_tasks[i] as an essential or a fundamental problem, according to tasks[i].
std::vector<EpipolarConsensus> find_epipolar_matrices(const Context& context, std::span<const TwoViewTask> tasks,
                                                      std::vector<EpipolarTask> epipolar_tasks) {
  // Five-point samples find a model among the same fraction of outliers in far fewer trials than seven-point ones.
  constexpr int max_essential_trial_count = 512;
  std::vector<RansacTask<EssentialProblem>> essential_tasks(tasks.size());
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    if (!tasks[i].is_calibrated) continue;
    const EpipolarTask task = std::exchange(epipolar_tasks[i], {});
    essential_tasks[i] = {task.correspondences, task.max_error, task.min_inlier_count, max_essential_trial_count,
                          task.initial_model};
  }
  auto results = run_ransac_batch<FundamentalProblem>(context, epipolar_tasks);
  auto essential_results = run_ransac_batch<EssentialProblem>(context, essential_tasks);
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    Consensus<EssentialProblem>& result = essential_results[i];
    if (tasks[i].is_calibrated) results[i] = {result.model, std::move(result.inliers), result.cost, result.trial_count};
  }
  return results;
}

/// The correspondences that a homography does not explain, with the homography applied to their first vectors.
struct Parallax {
  std::vector<Correspondence> correspondences;
  /// The number of them that are epipolar inliers.
  int inlier_count = 0;
};

Parallax compute_parallax(const TwoViewTask& task, const Consensus<HomographyProblem>& plane,
                          const EpipolarConsensus& epipolar) {
  Parallax parallax;
  auto on_plane = plane.inliers.begin();
  for (std::int32_t i = 0; i < std::ssize(task.correspondences); ++i) {
    if (on_plane != plane.inliers.end() && *on_plane == i) {
      ++on_plane;
      continue;
    }
    const auto& [first, second] = task.correspondences[i];
    const Vec3f transferred = *plane.model * first;
    if (!(dot(transferred, transferred) > 0)) continue;
    parallax.correspondences.push_back({normalized(transferred), second});
    parallax.inlier_count += std::ranges::binary_search(epipolar.inliers, i) ? 1 : 0;
  }
  return parallax;
}

/// A sample from a dominant plane fits all of the plane with any epipole, which ends RANSAC before it finds the points
/// off the plane. This searches those for the epipole e, and tries [e]x H (Chum, Werner and Matas 2005).
void recover_from_dominant_planes(const Context& context, std::span<const TwoViewTask> tasks,
                                  std::span<const Consensus<HomographyProblem>> planes, int min_inlier_count,
                                  std::span<EpipolarConsensus> epipolars) {
  // Two correspondences determine an epipole, so a useful one explains a few more than the present model.
  constexpr int min_gain = 3;
  std::vector<Parallax> parallaxes(tasks.size());
  std::vector<RansacTask<EpipoleProblem>> epipole_tasks(tasks.size());
  context.threads().for_each(tasks.size(), [&](std::size_t i) {
    if (std::ssize(planes[i].inliers) < max<std::ptrdiff_t>(min_inlier_count, std::ssize(epipolars[i].inliers) / 2))
      return;
    parallaxes[i] = compute_parallax(tasks[i], planes[i], epipolars[i]);
    const int required_count = parallaxes[i].inlier_count + min_gain;
    if (std::ssize(parallaxes[i].correspondences) >= required_count)
      epipole_tasks[i] = {parallaxes[i].correspondences, tasks[i].max_error, required_count, 256};
  });
  const auto epipoles = run_ransac_batch<EpipoleProblem>(context, epipole_tasks);
  std::vector<EpipolarTask> refinements(tasks.size());
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    if (!epipoles[i].model || std::ssize(epipoles[i].inliers) < epipole_tasks[i].min_inlier_count) continue;
    const Mat3f matrix = *epipoles[i].model * *planes[i].model;
    refinements[i] = {
        .correspondences = tasks[i].correspondences,
        .max_error = tasks[i].max_error,
        .initial_model = tasks[i].is_calibrated ? EssentialProblem::make_chart(matrix).to_matrix() : matrix};
  }
  std::vector<EpipolarConsensus> refined = find_epipolar_matrices(context, tasks, std::move(refinements));
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    if (refined[i].model && refined[i].cost < epipolars[i].cost) epipolars[i] = std::move(refined[i]);
  }
}

/// On a plane, the epipole is free to fit two outliers, and then has a few more by chance. Removes the inliers that are
/// far from the plane if there are no more of them than that.
void remove_chance_inliers(const TwoViewTask& task, TwoViewFit& fit) {
  const auto is_far_from_plane = [&](std::int32_t i) {
    const auto& [first, second] = task.correspondences[i];
    return HomographyProblem::compute_squared_error(*fit.homography, first, second) > square(4 * task.max_error);
  };
  // The band around an epipolar line covers a few percent of an image.
  const std::size_t max_chance_count = 3 + (task.correspondences.size() - fit.inliers.size()) / 20;
  if (std::cmp_less_equal(std::ranges::count_if(fit.inliers, is_far_from_plane), max_chance_count))
    std::erase_if(fit.inliers, is_far_from_plane);
}

}  // namespace

std::vector<TwoViewFit> fit_two_view_geometries(const Context& context, std::span<const TwoViewTask> tasks,
                                                int min_inlier_count) {
  std::vector<EpipolarTask> epipolar_tasks;
  for (const TwoViewTask& task : tasks)
    epipolar_tasks.push_back({task.correspondences, task.max_error, min_inlier_count});
  std::vector<EpipolarConsensus> epipolars = find_epipolar_matrices(context, tasks, std::move(epipolar_tasks));

  std::vector<RansacTask<HomographyProblem>> plane_tasks;
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    const int required_count = max(min_inlier_count, static_cast<int>(epipolars[i].inliers.size() / 2));
    plane_tasks.push_back({tasks[i].correspondences, tasks[i].max_error, required_count, 512});
  }
  auto planes = run_ransac_batch<HomographyProblem>(context, plane_tasks);
  recover_from_dominant_planes(context, tasks, planes, min_inlier_count, epipolars);

  std::vector<TwoViewFit> fits(tasks.size());
  context.threads().for_each(tasks.size(), [&](std::size_t i) {
    TwoViewFit& fit = fits[i];
    fit = {epipolars[i].model, planes[i].model, std::move(epipolars[i].inliers), std::move(planes[i].inliers)};
    if (fit.homography_inliers.size() > fit.inliers.size()) {
      fit.epipolar_matrix.reset();
      fit.inliers = fit.homography_inliers;
    } else if (fit.homography && 2 * fit.homography_inliers.size() > fit.inliers.size()) {
      remove_chance_inliers(tasks[i], fit);
    }
  });
  return fits;
}

}  // namespace rayknit::estimation
