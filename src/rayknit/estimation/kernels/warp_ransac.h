#pragma once

// RANSAC in one warp. Each lane solves its own sample. The few valid solutions are then scored one at a time, with the
// correspondences in the lanes.

#include "rayknit/compute/kernel.h"
#include "rayknit/estimation/consensus.h"
#include "rayknit/estimation/kernel_args.h"
#include "rayknit/estimation/problems/absolute_pose.h"

namespace rayknit::RAYKNIT_TARGET {
namespace ransac {

inline constexpr int block_size = estimation::correspondence_block_size;

/// Returns an integer whose bit i is `mask` in lane i of the warp. All its threads must call this.
DEVICE unsigned to_warp_bitmask(Mask mask) {
#ifdef __CUDACC__
  return __ballot_sync(~0u, mask);
#else
  return to_bitmask(mask);
#endif
}

/// Returns lane `lane` of the warp's `value`. All its threads must call this.
DEVICE float get_warp_lane(Real value, [[maybe_unused]] int lane) {
#ifdef __CUDACC__
  return __shfl_sync(~0u, value, lane);
#elif RAYKNIT_LANES == 1
  return value;
#else
  return value.v[lane];
#endif
}

DEVICE float sum_warp_lanes(Real value) { return sum_over_warp(sum_lanes(value)); }

template <class To, class From>
DEVICE Vec3<To> map_values(Vec3<From> v, auto function) {
  return {function(v.x), function(v.y), function(v.z)};
}

template <class To, class From>
DEVICE Mat3<To> map_values(const Mat3<From>& m, auto function) {
  return {map_values<To>(m.x, function), map_values<To>(m.y, function), map_values<To>(m.z, function)};
}

template <class To, class From>
DEVICE estimation::CameraPose<To> map_values(const estimation::CameraPose<From>& pose, auto function) {
  return {map_values<To>(pose.rotation, function), map_values<To>(pose.translation, function),
          function(pose.focal_length)};
}

/// The correspondences of one slot.
struct Correspondences {
  const float* coordinates;
  int count;

  /// Calls body(index, first, second, is_inside) for each pack in [begin, end), where `begin` starts a block. `index`
  /// is that of the warp's first lane.
  DEVICE void for_each_pack(int begin, int end, auto body) const {
    for (int index = begin; index < end; index += warp_lane_count) {
      const unsigned own = index + get_rank_in_warp();
      const float* x = coordinates + own / block_size * (6 * block_size) + own % block_size;
      body(index, Vec3<Real>{load(x), load(x + block_size), load(x + 2 * block_size)},
           Vec3<Real>{load(x + 3 * block_size), load(x + 4 * block_size), load(x + 5 * block_size)},
           get_lane_indices() + static_cast<int>(own) < count);
    }
  }

  DEVICE void gather_sample(Int index, Vec3<Real>& first, Vec3<Real>& second) const {
    const Int in_block = index & (block_size - 1);
    const Int offset = (index - in_block) * 6 + in_block;
    Real x[6];
    for (int i = 0; i < 6; ++i) x[i] = gather(coordinates + i * block_size, offset);
    first = {x[0], x[1], x[2]};
    second = {x[3], x[4], x[5]};
  }
};

/// Solves the normal equations, given as the lower triangle of the Hessian followed by the gradient, by L D L^T.
template <int size>
DEVICE void solve_normal_equations(float* sums, float (&step)[size]) {
  // The damping exceeds the rounding error of the sums.
  constexpr float damping = 1e-5f;
  float inverse_pivots[size];
  UNROLL_ON_GPU
  for (int i = 0; i < size; ++i) {
    float* row = sums + get_packed_index(i, 0);
    float pivot = row[i] * (1 + damping);
    step[i] = -sums[get_packed_index(size, i)];
    UNROLL_ON_GPU
    for (int j = 0; j < i; ++j) {
      UNROLL_ON_GPU
      for (int k = 0; k < j; ++k) row[j] -= row[k] * sums[get_packed_index(j, k)];
    }
    UNROLL_ON_GPU
    for (int j = 0; j < i; ++j) {
      const float factor = row[j] * inverse_pivots[j];
      pivot -= factor * row[j];
      step[i] -= factor * step[j];
      row[j] = factor;
    }
    inverse_pivots[i] = 1 / pivot;
  }
  UNROLL_ON_GPU
  for (int i = size - 1; i >= 0; --i) {
    step[i] *= inverse_pivots[i];
    UNROLL_ON_GPU
    for (int j = i + 1; j < size; ++j) step[i] -= sums[get_packed_index(j, i)] * step[j];
  }
}

/// Returns the model after one Gauss-Newton step under the Geman-McClure loss.
template <class Problem, class Model>
DEVICE Model compute_refined_model(const Correspondences& data, const Model& model, float inverse_squared_scale) {
  constexpr int size = Problem::parameter_count;
  constexpr int sum_count = get_packed_index(size, size);
  const auto chart = Problem::make_chart(model);
  Real lane_sums[sum_count] = {};
  data.for_each_pack(0, data.count, [&](int, Vec3<Real> first, Vec3<Real> second, Mask is_inside) ALWAYS_INLINE {
    const Real ratio = Problem::compute_squared_error(model, first, second) * inverse_squared_scale;
    const Real weight = select(is_inside && ratio < 100.f, Real(1.f) / square(ratio + 1.f), Real(0.f));
    Problem::linearize(chart, first, second, [&](Real residual, const Real* jacobian) ALWAYS_INLINE {
      UNROLL
      for (int j = 0; j < size; ++j) {
        const Real weighted = weight * jacobian[j];
        UNROLL
        for (int i = j; i < size; ++i) lane_sums[get_packed_index(i, j)] += weighted * jacobian[i];
        lane_sums[get_packed_index(size, j)] += weighted * residual;
      }
    });
  });
  float sums[sum_count];
  UNROLL_ON_GPU
  for (int i = 0; i < sum_count; ++i) sums[i] = sum_warp_lanes(lane_sums[i]);
  float step[size];
  solve_normal_equations(sums, step);
  return Problem::apply_step(chart, step);
}

/// The solutions of a pack of samples.
template <class Problem>
struct Solutions {
  typename Problem::template Model<Real> models[Problem::max_solution_count];
  Mask is_valid[Problem::max_solution_count];
  int count;
};

template <class Problem>
OUT_OF_LINE_ON_CPU void solve_samples(const Correspondences& data, Int trial, int pool_size,
                                      Solutions<Problem>& solutions) {
  constexpr int size = Problem::sample_size;
  Int state = hash(trial + 1);
  Int sample[size];
  estimation::draw_distinct_indices(
      pool_size,
      [&](int bound)
          ALWAYS_INLINE { return min(to_int((next_random_signed(state) + 1.f) * (0.5f * bound)), Int(bound - 1)); },
      sample);
  Vec3<Real> first[size], second[size];
  NO_UNROLL
  for (int i = 0; i < size; ++i) data.gather_sample(sample[i], first[i], second[i]);
  solutions.count = 0;
  const auto append = [&](const auto& model, Mask is_valid) ALWAYS_INLINE {
    solutions.models[solutions.count] = model;
    solutions.is_valid[solutions.count++] = is_valid;
  };
  if constexpr (Problem::needs_double) {
    const auto widen = [](Real x) ALWAYS_INLINE { return to_double(x); };
    Vec3<Double> wide_first[size], wide_second[size];
    NO_UNROLL
    for (int i = 0; i < size; ++i) {
      wide_first[i] = map_values<Double>(first[i], widen);
      wide_second[i] = map_values<Double>(second[i], widen);
    }
    Problem::solve(wide_first, wide_second, [&](const auto& model, Mask is_valid) ALWAYS_INLINE {
      append(map_values<Real>(model, [](Double x) ALWAYS_INLINE { return to_real(x); }), is_valid);
    });
  } else {
    Problem::solve(first, second, append);
  }
}

/// The state of search_consensus(). It is the same in all threads of the warp.
template <class Problem>
class WarpSearch {
 public:
  using Model = typename Problem::template Model<float>;
  /// Every device runs the same trials.
  static constexpr int round_size = gpu_warp_size;

  DEVICE WarpSearch(const float* coordinates, const estimation::ConsensusSlot<Model>& slot)
      : data_{coordinates + 6 * std::ptrdiff_t{slot.offset}, slot.count},
        rule_{Problem::sample_size, 0, slot.max_trial_count, 0.999},
        inverse_max_squared_error_(1 / slot.max_squared_error),
        inlier_count_(slot.min_inlier_count),
        sample_model_(slot.model),
        model_(slot.model) {}

  [[nodiscard]] DEVICE const estimation::StoppingRule& get_stopping_rule() const { return rule_; }
  /// A model with fewer than `min_inlier_count` inliers is of no use, so the search assumes at least that many. This
  /// ends it early on a small set of false matches.
  [[nodiscard]] DEVICE double get_inlier_fraction() const { return min(1., 1. * inlier_count_ / data_.count); }

  DEVICE bool run_round(int first_trial) {
    pool_size_ = estimation::grow_sample_pool(rule_, data_.count, first_trial + round_size, pool_size_);
    const float previous_score = sample_score_;
    NO_UNROLL
    for (int trial = first_trial; trial < first_trial + round_size; trial += warp_lane_count) {
      Solutions<Problem> solutions;
      solve_samples(data_, get_lane_indices() + (trial + get_rank_in_warp()), pool_size_, solutions);
      NO_UNROLL
      for (int k = 0; any_in_warp(k < solutions.count); ++k) {
        const bool exists = k < solutions.count;
        if (!exists) solutions.models[k] = {};
        for (unsigned lanes = to_warp_bitmask(exists ? solutions.is_valid[k] : Mask(false)); lanes != 0;
             lanes &= lanes - 1) {
          const int lane = count_bits((lanes - 1) & ~lanes);
          score_sample(
              map_values<float>(solutions.models[k], [&](Real x) ALWAYS_INLINE { return get_warp_lane(x, lane); }));
        }
      }
    }
    return sample_score_ > previous_score;
  }

  /// Refines the model of the best sample while its score rises.
  OUT_OF_LINE_ON_CPU void optimize_locally() {
    constexpr int max_step_count = Problem::parameter_count > 0 ? 8 : 0;
    Model model = sample_model_;
    float previous_score = 0;
    NO_UNROLL
    for (int step = 0; step <= max_step_count; ++step) {
      int inlier_count = 0;
      const float score = compute_score(model, 0, data_.count, &inlier_count);
      if (score > score_) {
        score_ = score;
        model_ = model;
        inlier_count_ = max(inlier_count_, inlier_count);
      }
      if (step == max_step_count || !(score > 1.001f * previous_score)) break;
      previous_score = score;
      // The first step has a wider loss, since the errors of a minimal sample grow with the distance from its points.
      if constexpr (Problem::parameter_count > 0)
        model = compute_refined_model<Problem>(data_, model, (step == 0 ? 1.f : 4.f) * inverse_max_squared_error_);
    }
  }

  DEVICE void store_result(int trial_count, estimation::ConsensusSlot<Model>& slot, std::uint32_t* inlier_bits) const {
    unsigned bits = 0;
    data_.for_each_pack(0, data_.count, [&](int index, Vec3<Real> a, Vec3<Real> b, Mask is_inside) ALWAYS_INLINE {
      const Mask is_inlier = is_inside && compute_cost(model_, a, b) < 1.f;
      bits = (index % block_size == 0 ? 0 : bits) | to_warp_bitmask(is_inlier) << index % block_size;
      if (get_rank_in_warp() == 0) inlier_bits[index / block_size] = bits;
    });
    sync_warp();
    if (get_rank_in_warp() != 0) return;
    slot.has_model = score_ > 0;
    slot.model = model_;
    slot.cost = static_cast<float>(data_.count) - score_;
    slot.trial_count = trial_count;
  }

 private:
  [[nodiscard]] DEVICE Real compute_cost(const Model& model, Vec3<Real> first, Vec3<Real> second) const {
    return estimation::compute_truncated_cost(Problem::compute_squared_error(model, first, second),
                                              Real(inverse_max_squared_error_));
  }

  /// Returns the number of the correspondences in [begin, end) minus their MSAC cost.
  DEVICE float compute_score(const Model& model, int begin, int end, int* inlier_count = nullptr) const {
    Real score = 0.f;
    Real count = 0.f;
    data_.for_each_pack(begin, end, [&](int, Vec3<Real> first, Vec3<Real> second, Mask is_inside) ALWAYS_INLINE {
      const Real cost = select(is_inside, compute_cost(model, first, second), Real(1.f));
      score += 1.f - cost;
      count += mask_to_real(cost < 1.f);
    });
    if (inlier_count != nullptr) *inlier_count = static_cast<int>(sum_warp_lanes(count));
    return sum_warp_lanes(score);
  }

  /// A model that scores under two thirds of the best sample's on the first correspondences is not scored further.
  DEVICE void score_sample(const Model& model) {
    const int prefix_size = min(data_.count, 2 * block_size);
    const float prefix_score = compute_score(model, 0, prefix_size);
    if (3 * prefix_score < 2 * sample_prefix_score_) return;
    const float score = prefix_score + compute_score(model, prefix_size, data_.count);
    if (!(score > sample_score_)) return;
    sample_score_ = score;
    sample_prefix_score_ = prefix_score;
    sample_model_ = model;
  }

  Correspondences data_;
  estimation::StoppingRule rule_;
  float inverse_max_squared_error_;
  int inlier_count_;
  int pool_size_ = 0;
  /// The best model of a minimal sample, and the best refined one.
  Model sample_model_, model_;
  float sample_score_ = 0, sample_prefix_score_ = 0, score_ = 0;
};

}  // namespace ransac

template <class Problem>
DEVICE void run(const estimation::FindConsensus<Problem>& kernel, const WarpItem& at) {
  auto& slot = kernel.slots[at.item];
  ransac::WarpSearch<Problem> search(kernel.coordinates, slot);
  int trial_count = 0;
  if (slot.has_model) {
    search.optimize_locally();
  } else {
    trial_count = estimation::search_consensus(search, search.get_stopping_rule());
  }
  search.store_result(trial_count, slot, kernel.inlier_bits + slot.offset / ransac::block_size);
}

}  // namespace rayknit::RAYKNIT_TARGET
