#pragma once

// The arguments of the sparse adjustment kernels. docs/architecture.md describes how they work together.
//
// An observation has the residual r, the Jacobian G with respect to its point, and the Jacobian J with respect to its
// image. For a point, V is the damped sum of G^T G, and B is upper triangular with B B^T = V^-1. The Schur complement S
// is the sum of J^T (1 - G V^-1 G^T) J.

#include <cstdint>

#include "rayknit/bundle/sparse/intrinsics_prior.h"
#include "rayknit/bundle/sparse/residual.h"
#include "rayknit/bundle/sparse/unknowns.h"
#include "rayknit/compute/float4.h"
#include "rayknit/compute/target.h"

namespace rayknit::sparse {

/// The instantiation of a kernel for `size` unknowns per image.
template <class Kernel, int size>
struct Sized : Kernel {};

#define RAYKNIT_SIZED_KERNEL(Kernel)                                                    \
  RAYKNIT_KERNEL(sparse::Sized<rayknit::sparse::Kernel, rayknit::sparse::radial_size>); \
  RAYKNIT_KERNEL(sparse::Sized<rayknit::sparse::Kernel, rayknit::sparse::medium_size>); \
  RAYKNIT_KERNEL(sparse::Sized<rayknit::sparse::Kernel, rayknit::sparse::full_size>)

struct ImageArrays {
  const ImageSetup* setups;
  const ImageState* states;
  /// A float copy of the states' centers, for gathers.
  const Float4* centers;
  /// Null if no image has a prior.
  const PriorTerm* priors;
  /// For each image, an equal fraction of the prior of its camera. Null if there are no such priors.
  const IntrinsicsPrior* intrinsics_priors;
};

/// The state of conjugate gradients. It is in device memory, so that the host can enqueue steps without synchronizing.
struct CgState {
  int step_count;
  bool is_finished;
  double alpha, beta;
  /// The product r . z of the last step.
  double gamma;
  /// The accumulated decrease of the quadratic model.
  double decrease;
};

// Kernels over observations. Within a slab of points, observations are stored in slots sorted by image.

/// Consecutive slots of one image. One warp processes them, and stores its sums in `row`.
struct ObservationRun {
  int image, begin, end, row;
};

struct ObservationArrays {
  ImageArrays images;
  const ObservationRun* runs;
  // These arrays are indexed by slot.
  const std::int32_t* points;
  const float* x;
  const float* y;
  /// The derivative of the loss. Null for Loss::squared.
  float* weights;
  /// The values that each slot from `first_slot` on passes to its point.
  Float4* records;
  int first_slot;
  double* sums;
};

enum class EvaluationOutput : std::uint8_t { cost, records };

/// Sums the losses, or records the weighted rows (G, r), according to `output`.
struct EvaluateResiduals {
  static constexpr const char* name = "evaluating residuals";
  static constexpr int grain_size = 2;
  ObservationArrays observations;
  const Float4* positions;
  Loss loss;
  double loss_scale;
  EvaluationOutput output;
};

/// Computes the ImageSums from the records of EvaluateResiduals.
struct LinearizeResiduals {
  static constexpr const char* name = "linearizing residuals";
  static constexpr int grain_size = 1;
  ObservationArrays observations;
  const Float4* point_vectors;
  const Float4* factors;
};

/// Records G^T J x for a step x of the blocks.
struct MultiplyToPoints {
  static constexpr const char* name = "multiplying a step to the points";
  static constexpr int grain_size = 2;
  ObservationArrays observations;
  const Float4* point_vectors;
  const double* step;
  /// If not null, the kernel returns immediately once conjugate gradients have finished.
  const CgState* cg_state;
};

/// Sums J^T (J x - G z), with z from SolvePoints. The result is the product S x.
struct MultiplyToImages : MultiplyToPoints {
  static constexpr const char* name = "multiplying to the images";
};

/// Sums the rows of each image's runs. An item is one column of one image.
struct SumRuns {
  static constexpr const char* name = "summing runs per image";
  static constexpr int grain_size = 2048;
  const std::int32_t* first_rows;
  const double* rows;
  int width;
  double* totals;
};

/// A range of observation pairs, each of one point, that belong to one image pair.
struct PairRun {
  int images[2];
  int begin, end;
};

/// Computes for each run the row-major sum of J0^T G0 V^-1 G1^T J1, which is the negative of its term in S.
struct FormSchurBlocks {
  static constexpr const char* name = "forming the Schur complement";
  static constexpr int grain_size = 8;
  ObservationArrays observations;
  const Float4* point_vectors;
  const Float4* factors;
  const PairRun* runs;
  const std::int32_t* points;
  const std::int32_t* slots[2];
  double* sums;
};

// Kernels over points.

/// The number of points per warp. The sizes of slabs and point arrays are multiples of it.
inline constexpr int points_per_group = gpu_warp_size;

/// The points of a slab. Each point has two Float4 elements in each of these arrays:
/// - positions: the position rounded to float, with w = 1 if the point is free; then the rounding remainder.
/// - point_vectors: a copy of that first element; then z, or B^T sum G^T r after elimination.
/// - factors: (B00, B01, B02), then (B11, B12, B22).
struct PointArrays {
  int first;
  /// The offset of each point's observations in `order`, which has the indices of their records.
  const std::int32_t* starts;
  const std::int32_t* order;
  const Float4* records;
  Float4* point_vectors;
  Float4* factors;
  /// B^T sum G^T r, one element per point.
  Float4* gradients;
};

struct EliminatePoints {
  static constexpr const char* name = "eliminating points";
  static constexpr int grain_size = 8;
  PointArrays points;
  const Float4* positions;
  double damping;
};

/// Computes z = V^-1 times the sum of a point's records.
struct SolvePoints {
  static constexpr const char* name = "solving for points";
  static constexpr int grain_size = 16;
  PointArrays points;
  const CgState* cg_state;
};

/// Back-substitutes for the points after MultiplyToPoints. `destination` may equal `source`.
struct UpdatePoints {
  static constexpr const char* name = "updating points";
  static constexpr int grain_size = 16;
  PointArrays points;
  /// For each point, an image that observes it.
  const std::int32_t* anchors;
  const Float4* centers;
  const Float4* source;
  Float4* destination;
};

/// An observation in its upload format.
struct alignas(16) PackedObservation {
  std::int32_t image, point;
  float x, y;
};

/// Fills a slab's slots and its padding pack. On entry, `points` has the observation index of each slot.
struct FillSlots {
  static constexpr const char* name = "filling observation slots";
  static constexpr int grain_size = 8;
  static constexpr int slots_per_item = 512;
  const PackedObservation* packed_observations;
  int count;
  std::int32_t* points;
  float* x;
  float* y;
  std::int32_t* order;
};

/// Finds the offset of each point of a slab among the slab's observations, which are sorted by point.
struct FindTracks {
  static constexpr const char* name = "finding tracks";
  static constexpr int grain_size = 32;
  const PackedObservation* packed_observations;
  int count;
  int first_point;
  int first_observation;
  std::int32_t* starts;
  std::int32_t* anchors;
};

// Kernels over blocks and images. Vectors have `size` doubles for each block.

struct BlockArrays {
  ImageArrays images;
  const BlockSetup* setups;
  /// The images members[first_members[b]] to members[first_members[b + 1] - 1] depend on block b.
  const std::int32_t* first_members;
  const std::int32_t* members;
  /// The result of the last sum over points.
  const double* image_sums;
};

/// The vectors of conjugate gradients in the form of Chronopoulos and Gear (1989), which needs one reduction per step:
/// the solution x, the residual r, z = P r, w = S z, the direction p, and s = S p.
struct CgVectors {
  double *x, *r, *z, *w, *p, *s;
  /// The terms added to the diagonal of S: the damping, and the weights of the intrinsics priors.
  double* damping;
  /// The preconditioner P: the packed inverse of each diagonal block of S. Fixed rows are zero.
  double* inverses;
  /// Each block's terms of r . z and w . z.
  double* dots;
  CgState* cg_state;
};

/// The factors by which the diagonal of J^T J is multiplied to give the damping.
struct DampingFactors {
  double poses, intrinsics, points;
};

/// Computes the damping and P from the ImageSums, and initializes x = 0.
struct BuildPreconditioner {
  static constexpr const char* name = "building the preconditioner";
  static constexpr int grain_size = 16;
  BlockArrays blocks;
  CgVectors cg;
  DampingFactors damping;
};

/// Computes w from the sums of MultiplyToImages.
struct GatherProduct {
  static constexpr const char* name = "gathering the Schur product";
  static constexpr int grain_size = 128;
  BlockArrays blocks;
  CgVectors cg;
};

/// Computes alpha and beta, as one item. It finishes conjugate gradients when a step's decrease times the step count
/// falls below `tolerance` times the total decrease (Nash and Sofer 1990).
struct ComputeCgStepSize {
  static constexpr const char* name = "computing the CG step size";
  static constexpr int grain_size = 1;
  CgVectors cg;
  int block_count;
  double tolerance;
};

struct ApplyCgStep {
  static constexpr const char* name = "applying a CG step";
  static constexpr int grain_size = 128;
  CgVectors cg;
  /// The step's number, from 1. The kernel returns immediately if conjugate gradients finished before that step.
  int step_number;
};

struct UpdateBlocks {
  static constexpr const char* name = "updating parameter blocks";
  static constexpr int grain_size = 128;
  const BlockSetup* setups;
  const double* step;
  int size;
  const BlockState* source;
  BlockState* destination;
};

/// Computes the state of each image from the states of its blocks.
struct ComputeImageStates {
  static constexpr const char* name = "computing image states";
  static constexpr int grain_size = 128;
  ImageArrays images;
  const BlockState* blocks;
  ImageState* states;
  Float4* centers;
  double* prior_costs;
};

}  // namespace rayknit::sparse
