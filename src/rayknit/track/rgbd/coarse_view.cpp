#include "rayknit/track/rgbd/coarse_view.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "rayknit/compute/launch.h"
#include "rayknit/estimation/least_squares.h"

namespace rayknit::rgbd {
namespace {

/// IcpStage::error_scale of the iterations of an alignment. A pair skips the others once its step is small.
constexpr std::array pair_error_scales = {0.02f, 0.01f, 0.01f, 0.005f, 0.005f, 0.005f};
/// That of the global adjustment, whose residuals initially include the sensor's errors.
constexpr float adjustment_error_scale = 0.01f;
constexpr float pair_error_limit = 0.07f;
/// See AlignFrame::photometric_weight. Exposure and blur differ between keyframes, so it only has to constrain the
/// directions that the shape does not.
constexpr float pair_photometric_weight = 0.0002f;
/// A step that changes the residuals by less than this ends an alignment.
constexpr double pair_step_tolerance_m = 0.002;
/// See IcpStage::damping.
constexpr double pair_damping = 2e-4;
/// Bounds the result buffer to a few megabytes.
constexpr std::size_t max_batch_pair_count = 1024;

}  // namespace

void CoarseView::store(const Context& context, const DepthFrame& frame) {
  const PyramidLevel& level = frame.get_level(frame.get_view_level());
  const std::size_t plane_size = std::size_t{1} * level.width * level.height + max_lane_count;
  if (empty()) planes_ = {context, 2 * plane_size};
  launch(context, {level.width, level.height}, StoreView{level, planes_.data(), planes_.data() + plane_size});
}

ViewPlanes CoarseView::get_planes() const { return {planes_.data(), planes_.data() + planes_.size() / 2}; }

std::vector<float> CoarseView::download_depths() const {
  const Array<Float4> geometry = planes_.download_first(planes_.size() / 2 - max_lane_count);
  std::vector<float> depths(geometry.size());
  std::ranges::transform(geometry, depths.begin(), [](const Float4& pixel) { return abs(pixel.w); });
  return depths;
}

double Agreement::count_textured_pixels() const {
  return std::sqrt(double{sums[source_gradient_energy]} * sums[target_gradient_energy]);
}

double Agreement::compute_texture_correlation() const {
  return sums[gradient_product] / max(count_textured_pixels(), 1.);
}

Pose PairLinearization::compute_next_pose() const {
  if (!(compute_weight() > 0)) return target_from_source;
  const auto get_entry = [&](int i, int j) { return double{hessian.at(get_packed_index(i, j))}; };
  const auto compute_trace = [&](int i) { return get_entry(i, i) + get_entry(i + 1, i + 1) + get_entry(i + 2, i + 2); };
  std::array<double, 36> matrix{};
  std::array<double, 6> step{};
  for (int i = 0; i < 6; ++i) {
    for (int j = 0; j < 6; ++j) matrix.at(6 * i + j) = get_entry(i, j);
    matrix.at(7 * i) += pair_damping * compute_trace(i / 3 * 3);
    step.at(i) = gradient.at(i);
  }
  solve_symmetric_system(matrix, step);
  return to_motion(step.data()) * target_from_source;
}

double PairLinearization::compute_residual_change(const Pose& pose) const {
  const Pose change = pose * target_from_source.inverse();
  const auto twist = std::bit_cast<std::array<double, 6>>(std::array{change.translation, change.rotation.vector()});
  double sum = 0;
  for (int i = 0; i < 36; ++i) sum += twist.at(i / 6) * hessian.at(get_packed_index(i / 6, i % 6)) * twist.at(i % 6);
  return std::sqrt(max(sum, 0.) / max(compute_weight(), 1e-9));
}

template <int parameter_count>
std::vector<PairLinearization> PairAligner::launch_linearization(std::span<const PosedPair> pairs, float error_scale,
                                                                 const SensorCorrection& correction) const {
  using Kernel = LinearizePairs<parameter_count>;
  std::vector<ViewPair> view_pairs;
  for (const PosedPair& pair : pairs)
    view_pairs.push_back({pair.source, pair.target, RigidTransform::from_pose(FramePose::of(pair.target_from_source))});
  Scratch scratch(context_.get_arena());
  // On a GPU, a large batch has enough pairs to occupy the device, and fewer items leave less to add on the host.
  const int pixels_per_item = context_.on_gpu() && pairs.size() > 32 ? 8192 : context_.on_gpu() ? 512 : 1280;
  const int items_per_pair = (static_cast<int>(camera_.pixels()) + pixels_per_item - 1) / pixels_per_item;
  const std::size_t item_count = pairs.size() * items_per_pair;
  auto* sums =
      static_cast<float*>(context_.backend().acquire_result_buffer(item_count * Kernel::value_count * sizeof(float)));
  launch_thread_blocks(context_, static_cast<std::int64_t>(item_count), Kernel::scratch_bytes,
                       Kernel{.pairs = scratch.upload(view_pairs),
                              .pair_count = static_cast<int>(pairs.size()),
                              .width = camera_.width,
                              .height = camera_.height,
                              .camera = to_intrinsics(camera_),
                              .error_scale = error_scale,
                              .error_limit = pair_error_limit,
                              .photometric_weight = pair_photometric_weight,
                              .correction = correction,
                              .pixels_per_item = pixels_per_item,
                              .items_per_pair = items_per_pair,
                              .sums = sums});
  context_.backend().wait();

  std::vector<PairLinearization> results;
  results.reserve(pairs.size());
  for (const PosedPair& pair : pairs) {
    std::array<float, Kernel::value_count> totals{};
    for (int item = 0; item < items_per_pair; ++item) {
      for (float& total : totals) total += *sums++;
    }
    PairLinearization& result = results.emplace_back(pair.target_from_source, correction);
    std::copy_n(totals.begin(), Kernel::gradient_offset, result.hessian.begin());
    std::copy_n(totals.begin() + Kernel::gradient_offset, Kernel::unknown_count, result.gradient.begin());
    std::copy_n(totals.begin() + Kernel::statistics_offset, pair_statistic_count, result.agreement.sums.begin());
  }
  return results;
}

std::vector<PairLinearization> PairAligner::linearize(std::span<const PosedPair> pairs,
                                                      const std::optional<SensorCorrection>& correction) const {
  std::vector<PairLinearization> results;
  for (std::size_t first = 0; first < pairs.size(); first += max_batch_pair_count) {
    const std::span<const PosedPair> batch = pairs.subspan(first, min(pairs.size() - first, max_batch_pair_count));
    results.append_range(correction
                             ? launch_linearization<sensor_parameter_count>(batch, adjustment_error_scale, *correction)
                             : launch_linearization<0>(batch, pair_error_scales.back(), {}));
  }
  return results;
}

std::vector<PairLinearization> PairAligner::align(std::span<const PosedPair> pairs) const {
  std::vector<PairLinearization> results(pairs.size());
  std::vector<PosedPair> active_pairs(pairs.begin(), pairs.end());
  std::vector<std::size_t> active_indices(pairs.size());
  std::ranges::iota(active_indices, 0);
  for (const float error_scale : pair_error_scales) {
    if (active_pairs.empty()) break;
    const std::vector<PairLinearization> linearizations = launch_linearization<0>(active_pairs, error_scale, {});
    std::size_t remaining_count = 0;
    for (std::size_t i = 0; i < linearizations.size(); ++i) {
      results[active_indices[i]] = linearizations[i];
      active_pairs[i].target_from_source = linearizations[i].compute_next_pose();
      if (linearizations[i].compute_residual_change(active_pairs[i].target_from_source) < pair_step_tolerance_m)
        continue;
      active_pairs[remaining_count] = active_pairs[i];
      active_indices[remaining_count++] = active_indices[i];
    }
    active_pairs.resize(remaining_count);
  }
  return results;
}

}  // namespace rayknit::rgbd
