#pragma once

#include <span>
#include <vector>

#include "rayknit/bundle/sparse/kernel_args.h"
#include "rayknit/bundle/sparse/normalization.h"
#include "rayknit/bundle/sparse/options.h"
#include "rayknit/bundle/sparse/shard.h"
#include "rayknit/bundle/sparse/state_buffers.h"
#include "rayknit/compute/buffer.h"

namespace rayknit::sparse {

/// A shard's points and observations on the device. Its only output to the rest of the solver is a row of sums for each
/// image, reduced over all shards.
class Structure {
 public:
  /// Returns the approximate size in device memory.
  static std::size_t estimate_byte_count(std::size_t point_count, std::size_t observation_count);

  /// Initializes the candidate to the points of `start`.
  Structure(const Context& context, const StateBuffers& buffers, const Bundle& bundle, const BundleState& start,
            const Shard& shard, const AdjustOptions& options, int size, const Normalization& normalization);

  /// Returns half the sum of the losses at the candidate points.
  [[nodiscard]] double compute_candidate_cost(const ImageArrays& images);
  /// Eliminates the points, and stores the ImageSums in get_image_sums(). Returns the cost decrease that optimizing
  /// only the points would give.
  double linearize(const ImageArrays& images, double damping);
  /// Stores the product of the Schur complement and `step` in get_image_sums().
  void multiply_schur(const ImageArrays& images, const double* step, const CgState* cg_state);
  /// Sets the candidate points by back-substitution of `step`, a step of the blocks.
  void set_candidate(const ImageArrays& images, const double* step);
  void set_candidate(const Array<Vec3d>& points);

  [[nodiscard]] const Shard& get_shard() const { return shard_; }
  [[nodiscard]] const double* get_image_sums() const { return image_sums_.data(); }
  [[nodiscard]] Array<double> download_image_sums() const { return image_sums_.download_first(image_sums_.size()); }
  /// Returns kernel arguments in which the caller must still set the pair arrays and the output.
  [[nodiscard]] FormSchurBlocks make_schur_kernel(const ImageArrays& images) const;
  /// Returns the slot of each of the shard's observations.
  [[nodiscard]] Array<std::int32_t> download_slots() const;
  [[nodiscard]] const std::vector<bool>& get_constant_points() const { return constant_; }
  /// Adds each point's displacement to `points`, which must be the last array passed to set_candidate().
  void download_into(Array<Vec3d>& points) const;

 private:
  static constexpr int max_cached_slab_size = 1 << 17;

  /// Consecutive points with their observations.
  struct Slab {
    int first_point, group_count;
    int first_observation, observation_count;
    /// Each slab's slots end with a padding pack, so that no lane reads the next slab.
    int first_slot;
    int first_run, run_count;
  };

  [[nodiscard]] int choose_slab_size(std::span<const BundleObservation> observations) const;
  void plan_slabs(std::span<const BundleObservation> observations, int slab_size);
  void allocate_slots(int observation_count);
  void upload_observations(std::span<const BundleObservation> observations);
  void plan_runs(const Array<std::int32_t>& image_starts);
  void sum_over_shard(int width);
  void sum_over_points(int width);

  /// Calls body(slab, records) for each slab. On the CPU each thread processes one small slab, which stays in its
  /// cache.
  void for_each_slab(const std::function<void(const Slab&, Float4*)>& body);
  /// On the CPU, prefetches the slab's range of `pairs` sequentially, which is much faster than the random reads that
  /// follow.
  void prefetch_slab(const Slab& slab, const Buffer<Float4>& pairs) const;
  [[nodiscard]] ObservationArrays get_observation_arrays(const Slab& slab, Float4* records,
                                                         const ImageArrays& images) const;
  [[nodiscard]] PointArrays get_point_arrays(const Slab& slab, Float4* records) const;
  void evaluate_residuals(const Slab& slab, Float4* records, const ImageArrays& images, EvaluationOutput output);

  const Context& context_;
  const StateBuffers& buffers_;
  const Shard& shard_;
  Normalization normalization_;
  Loss loss_;
  double loss_scale_;
  int size_;
  int image_count_;
  /// The point count, rounded up to a multiple of points_per_group.
  std::size_t point_count_;
  std::vector<Slab> slabs_;
  /// Whether each point is constant, for the points of all shards.
  std::vector<bool> constant_;

  std::array<Buffer<Float4>, 2> positions_;
  Buffer<Float4> point_vectors_;
  Buffer<Float4> factors_;
  Buffer<Float4> gradients_;
  Buffer<std::int32_t> starts_;
  Buffer<std::int32_t> anchors_;

  Buffer<std::int32_t> order_;
  Buffer<std::int32_t> points_;
  Buffer<float> x_;
  Buffer<float> y_;
  Buffer<float> weights_;
  /// The records of the slabs that are processed concurrently.
  Buffer<Float4> records_;
  std::size_t worker_count_ = 1;

  Buffer<ObservationRun> runs_;
  Buffer<std::int32_t> first_rows_;
  Buffer<double> run_sums_;
  Buffer<double> image_sums_;
};

}  // namespace rayknit::sparse
