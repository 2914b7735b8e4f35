#include "rayknit/sfm/mapper/adjustment.h"

#include <limits>

#include "rayknit/bundle/sparse/levenberg_marquardt.h"
#include "rayknit/core/statistics.h"
#include "rayknit/sfm/gps_frame.h"
#include "rayknit/sfm/mapper/image_ranges.h"

namespace rayknit::mapping {

double adjust_reconstruction(const Problem& problem, Reconstruction& reconstruction, Tracks& points,
                             const AdjustmentOptions& options) {
  if (points.size() == 0) return std::numeric_limits<double>::infinity();
  const StepTimer timer(problem.log, "adjustment");
  Bundle bundle;
  std::vector<std::uint32_t> bundle_indices(problem.images.size());
  std::vector<double> pixel_sizes;
  for (int i = 0; i < problem.get_image_count(); ++i) {
    if (!reconstruction.poses[i]) continue;
    bundle_indices[i] = bundle.images.size();
    bundle.images.push_back(
        {.camera = reconstruction.camera_indices[i], .frame = static_cast<int>(bundle.frames.size())});
    bundle.frames.push_back({*reconstruction.poses[i]});
    const std::optional<Vec3d>& gps_position = problem.images[i].gps_position;
    if (reconstruction.is_georeferenced && gps_position) bundle.images.back().prior = make_gps_prior(*gps_position);
    pixel_sizes.push_back(problem.images[i].pixel_size);
  }
  const double pixel_size = compute_median(pixel_sizes);
  const std::vector<int> use_counts = reconstruction.count_camera_uses();
  std::vector<sparse::IntrinsicsPrior> priors;
  for (std::size_t i = 0; i < use_counts.size(); ++i) {
    const EstimatedCamera& camera = reconstruction.cameras[i];
    bundle.cameras.push_back({camera.camera, false, camera.source == IntrinsicsSource::given});
    priors.push_back(sparse::make_intrinsics_prior(
        camera.prior,
        {.has_metadata = camera.source == IntrinsicsSource::metadata,
         .image_count = use_counts[i],
         .principal_point_deviation = camera.has_free_principal_point ? options.principal_point_deviation : 0,
         .pixel_size = pixel_size}));
  }
  bundle.points.assign(points.positions.begin(), points.positions.end());
  bundle.observations.resize(points.elements.size());
  problem.context.threads().for_each_chunk(points.size(), 1024, [&](std::size_t begin, std::size_t end) {
    for (std::uint32_t point = begin; point < end; ++point) {
      for (int i = points.starts[point]; i < points.starts[point + 1]; ++i) {
        const auto [image, keypoint] = points.elements[i];
        bundle.observations[i] = {bundle_indices[image], point, problem.images[image].get_pixel(keypoint)};
      }
    }
  });

  // Beyond this size, assembling the system takes longer than the additional iterations.
  constexpr std::size_t max_factorized_image_count = 64;
  const bool is_factorized = options.uses_exact_steps && bundle.images.size() <= max_factorized_image_count;
  // The bending of a large model is a small part of its cost. So its final tolerance is the same absolute decrease as
  // in a model of this many images, and it starts without the damping that would hide the bending.
  constexpr double reference_image_count = 100;
  const auto image_count = static_cast<double>(bundle.images.size());
  const bool is_large = image_count > max_range_image_count;
  const AdjustOptions solver_options{
      .loss = Loss::cauchy,
      .loss_scale_px = options.loss_scale_px * pixel_size,
      .fixed_focal_length = options.fixed_focal_length,
      .fixed_distortion = options.fixed_distortion,
      .refine_principal_point = true,
      .max_iterations = options.max_iterations,
      .tolerance = options.tolerance * (is_large && options.uses_exact_steps ? reference_image_count / image_count : 1),
      .linear_solver = is_factorized ? LinearSolver::cholesky : LinearSolver::automatic,
      .keep_going = [&](const Iteration& /*iteration*/) {
        problem.context.report_progress("map", problem.log.progress);
        return true;
      }};
  const std::optional<sparse::MinimizationResult> result =
      sparse::minimize_cost(problem.context, bundle, bundle, bundle.observations,
                            std::vector<bool>(bundle.images.size()), solver_options, Timer(),
                            {.camera_priors = priors,
                             .starts_near_minimum = is_large && options.uses_exact_steps,
                             .uses_coarse_space = is_large});
  if (!result) return std::numeric_limits<double>::infinity();
  for (int i = 0; i < problem.get_image_count(); ++i) {
    if (reconstruction.poses[i]) reconstruction.poses[i] = result->state.frames[bundle_indices[i]].pose;
  }
  for (std::size_t i = 0; i < use_counts.size(); ++i)
    reconstruction.cameras[i].camera.parameters = result->state.cameras[i].parameters;
  points.positions.assign(result->state.points.begin(), result->state.points.end());
  return result->trace.back().cost;
}

}  // namespace rayknit::mapping
