#include "rayknit/track/rgbd/icp.h"

#include <Eigen/Cholesky>

#include "rayknit/compute/launch.h"
#include "rayknit/geometry/camera.h"

namespace rayknit::rgbd {
namespace {

/// The observability pass runs at a level that is coarse enough for sensor noise to average out of the normals. The
/// coarse levels are cheap, and converge from large motions.
constexpr std::array<IcpStage, stage_count> icp_stages = {{
    {.level = 2, .max_pass_count = 1, .error_scale = 0.02f, .error_limit = 0.15f, .damping = 0, .step_tolerance = 0},
    {.level = 3,
     .max_pass_count = 10,
     .error_scale = 0.06f,
     .error_limit = 0.4f,
     .damping = 8e-4f,
     .step_tolerance = 1e-3f},
    {.level = 2,
     .max_pass_count = 6,
     .error_scale = 0.02f,
     .error_limit = 0.15f,
     .damping = 4e-4f,
     .step_tolerance = 4e-4f},
    {.level = 1,
     .max_pass_count = 4,
     .error_scale = 0.01f,
     .error_limit = 0.07f,
     .damping = 2e-4f,
     .step_tolerance = 2e-4f},
    {.level = 0,
     .max_pass_count = 3,
     .error_scale = 0.0025f,
     .error_limit = 0.04f,
     .damping = 1e-4f,
     .step_tolerance = 1e-4f},
}};

/// Minimum IcpResult::agreement for which the inlier ratio is meaningful.
constexpr double min_agreement = 0.1;

}  // namespace

int count_weak_directions(const float* hessian, double threshold) {
  Eigen::Matrix<double, 6, 6> matrix;
  for (int i = 0; i < 36; ++i) matrix(i) = hessian[get_packed_index(i / 6, i % 6)];
  for (const int first : {0, 3}) {
    const double scale = std::sqrt(matrix.block<3, 3>(first, first).trace());
    if (!(scale > 0)) return 6;
    matrix.middleRows<3>(first) /= scale;
    matrix.middleCols<3>(first) /= scale;
  }
  // After this shift, the number of negative pivots equals the number of eigenvalues below the threshold (Sylvester's
  // law of inertia).
  matrix.diagonal().array() -= threshold;
  return static_cast<int>((matrix.ldlt().vectorD().array() < 0).count());
}

IcpResult align_frame(const Context& context, const DepthFrame& frame, const IcpModel& model,
                      const Pose& initial_model_from_frame) {
  Scratch scratch(context.get_arena());
  auto* result = static_cast<IcpSolution*>(context.backend().acquire_result_buffer(sizeof(IcpSolution) + sizeof(int)));
  AlignFrame kernel{};
  kernel.model = model.geometry;
  kernel.model_width = model.camera.width;
  kernel.model_height = model.camera.height;
  kernel.model_camera = to_intrinsics(model.camera);
  kernel.pixels_per_item = context.on_gpu() ? 2 * AlignFrame::warp_count * gpu_warp_size : 4096;
  kernel.state = scratch.allocate_zeroed<IcpState>(1);
  kernel.initial_pose = FramePose::of(initial_model_from_frame);
  kernel.photometric_weight = static_cast<float>(model.photometric_weight);
  std::ranges::copy(icp_stages, kernel.stages);
  for (IcpStage& stage : kernel.stages) stage.level = max(stage.level, model.finest_level);
  for (int level = 0; level < level_count; ++level) {
    kernel.levels[level] = frame.get_level(level);
    kernel.references[level] = model.photometric_weight > 0 ? frame.get_photometric_reference(level) : nullptr;
  }
  kernel.partial_sums = scratch.allocate<float>(IcpSum::sum_count * kernel.count_items(0));
  kernel.result = result;
  launch_thread_blocks(context, kernel.count_items(model.finest_level), AlignFrame::scratch_bytes, kernel);
  context.backend().wait_for_flag(reinterpret_cast<int*>(result + 1));

  const auto [rotation, translation] = result->model_from_frame;
  const float* sums = result->sums;
  const double pixel_count = max(sums[valid_count], 1.f);
  return {.model_from_frame = {Rotation::from_vector(Rotation{rotation.w, cast<double>(rotation.axis)}.vector()),
                               cast<double>(translation)},
          .overlap = sums[overlap_count] / pixel_count,
          .agreement = sums[inlier_count] / pixel_count,
          .weak_directions = count_weak_directions(result->hessian)};
}

double compute_inlier_ratio(const IcpResult& result) {
  return result.agreement >= min_agreement ? result.agreement / result.overlap : 0;
}

}  // namespace rayknit::rgbd
