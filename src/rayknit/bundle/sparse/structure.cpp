// The passes of an iteration. structure_layout.cpp has the initialization.

#include "rayknit/bundle/sparse/structure.h"

#include "rayknit/bundle/sparse/launch_sized.h"

namespace rayknit::sparse {

void Structure::for_each_slab(const std::function<void(const Slab&, Float4*)>& body) {
  if (worker_count_ == 1) {
    for (const Slab& slab : slabs_) body(slab, records_.data());
    return;
  }
  context_.threads().for_each(slabs_.size(), [&](std::size_t i) {
    const std::size_t worker = worker_count_ == slabs_.size() ? i : Threads::get_current_index();
    body(slabs_[i], records_.data() + worker * (records_.size() / worker_count_));
  });
}

void Structure::prefetch_slab(const Slab& slab, const Buffer<Float4>& pairs) const {
  constexpr int elements_per_cache_line = 4;
  if (context_.on_gpu() || slabs_.size() == 1 || slab.observation_count > 2 * max_cached_slab_size) return;
  const Float4* first = pairs.data() + 2 * std::ptrdiff_t{slab.first_point};
  for (int i = 0; i < 2 * points_per_group * slab.group_count; i += elements_per_cache_line)
    __builtin_prefetch(first + i, 0, 2);
}

ObservationArrays Structure::get_observation_arrays(const Slab& slab, Float4* records,
                                                    const ImageArrays& images) const {
  return {.images = images,
          .runs = runs_.data() + slab.first_run,
          .points = points_.data(),
          .x = x_.data(),
          .y = y_.data(),
          .weights = weights_.data(),
          .records = records,
          .first_slot = slab.first_slot,
          .sums = run_sums_.data()};
}

PointArrays Structure::get_point_arrays(const Slab& slab, Float4* records) const {
  return {.first = slab.first_point,
          .starts = starts_.data(),
          .order = order_.data(),
          .records = records,
          .point_vectors = point_vectors_.data(),
          .factors = factors_.data(),
          .gradients = gradients_.data()};
}

void Structure::sum_over_shard(int width) {
  launch_warps(
      context_, image_count_ * width,
      SumRuns{
          .first_rows = first_rows_.data(), .rows = run_sums_.data(), .width = width, .totals = image_sums_.data()});
}

void Structure::sum_over_points(int width) {
  sum_over_shard(width);
  shard_.all_reduce_sum(image_sums_, std::size_t{1} * image_count_ * width);
}

void Structure::evaluate_residuals(const Slab& slab, Float4* records, const ImageArrays& images,
                                   EvaluationOutput output) {
  const Buffer<Float4>& positions =
      positions_.at(output == EvaluationOutput::records ? buffers_.base : buffers_.candidate);
  prefetch_slab(slab, positions);
  launch_sized(context_, size_, slab.run_count,
               EvaluateResiduals{.observations = get_observation_arrays(slab, records, images),
                                 .positions = positions.data(),
                                 .loss = loss_,
                                 .loss_scale = loss_scale_,
                                 .output = output});
}

double Structure::compute_candidate_cost(const ImageArrays& images) {
  for_each_slab(
      [&](const Slab& slab, Float4* records) { evaluate_residuals(slab, records, images, EvaluationOutput::cost); });
  sum_over_shard(1);
  double sum = 0;
  context_.backend().sum_rows(get_image_sums(), image_count_, {&sum, 1});
  shard_.get_ranks().all_reduce_sum({&sum, 1});
  return sum / 2;
}

double Structure::linearize(const ImageArrays& images, double damping) {
  for_each_slab([&](const Slab& slab, Float4* records) {
    evaluate_residuals(slab, records, images, EvaluationOutput::records);
    launch_warps(context_, slab.group_count,
                 EliminatePoints{get_point_arrays(slab, records), positions_.at(buffers_.base).data(), damping});
    launch_sized(
        context_, size_, slab.run_count,
        LinearizeResiduals{get_observation_arrays(slab, records, images), point_vectors_.data(), factors_.data()});
  });
  const ImageSums column(size_);
  sum_over_points(column.width);
  std::vector<double> totals(column.width);
  context_.backend().sum_rows(get_image_sums(), image_count_, totals);
  return totals[column.decrease] / 2;
}

void Structure::multiply_schur(const ImageArrays& images, const double* step, const CgState* cg_state) {
  for_each_slab([&](const Slab& slab, Float4* records) {
    const MultiplyToPoints to_points{.observations = get_observation_arrays(slab, records, images),
                                     .point_vectors = point_vectors_.data(),
                                     .step = step,
                                     .cg_state = cg_state};
    prefetch_slab(slab, point_vectors_);
    launch_sized(context_, size_, slab.run_count, to_points);
    launch_warps(context_, slab.group_count, SolvePoints{get_point_arrays(slab, records), cg_state});
    launch_sized(context_, size_, slab.run_count, MultiplyToImages{to_points});
  });
  sum_over_points(size_);
}

void Structure::set_candidate(const ImageArrays& images, const double* step) {
  for_each_slab([&](const Slab& slab, Float4* records) {
    prefetch_slab(slab, point_vectors_);
    launch_sized(context_, size_, slab.run_count,
                 MultiplyToPoints{.observations = get_observation_arrays(slab, records, images),
                                  .point_vectors = point_vectors_.data(),
                                  .step = step,
                                  .cg_state = nullptr});
    launch_warps(context_, slab.group_count,
                 UpdatePoints{.points = get_point_arrays(slab, records),
                              .anchors = anchors_.data(),
                              .centers = images.centers,
                              .source = positions_.at(buffers_.base).data(),
                              .destination = positions_.at(buffers_.candidate).data()});
  });
}

FormSchurBlocks Structure::make_schur_kernel(const ImageArrays& images) const {
  return {.observations = get_observation_arrays(slabs_.front(), nullptr, images),
          .point_vectors = point_vectors_.data(),
          .factors = factors_.data(),
          .runs = nullptr,
          .points = nullptr,
          .slots = {},
          .sums = nullptr};
}

}  // namespace rayknit::sparse
