#pragma once

// The camera unknowns.
//
// Each image has `size` local unknowns: a rotation about its center and a translation of that center, both in world
// axes, followed by some of its intrinsics. Sums over observations use only these. The optimized unknowns form blocks
// with the same rows: a frame, a rig sensor, or a set of intrinsics. A frame's block also contains the intrinsics that
// only one of its images uses, since they are strongly coupled with the pose. A linear map from blocks to images
// implements rigs, shared intrinsics and constant parameters.

#include <cstdint>

#include "rayknit/geometry/pose.h"
#include "rayknit/geometry/projection.h"

namespace rayknit::sparse {

inline constexpr int pose_row_count = 6;
/// Kernels are instantiated for three sizes. The first has f, k1 and k2 of RADIAL, which covers BAL's and the simple
/// models.
inline constexpr int radial_size = pose_row_count + 3;
inline constexpr int medium_size = pose_row_count + 6;
inline constexpr int full_size = pose_row_count + max_camera_parameters;

/// Returns whether `model` is RADIAL, or equals it with zeros for the coefficients that it lacks.
HOST_DEVICE bool is_radial_model(CameraModel model) {
  return model == CameraModel::simple_pinhole || model == CameraModel::simple_radial || model == CameraModel::radial;
}

struct IntrinsicsLayout {
  CameraModel model;
  bool distorts_measurements;
  int parameter_count;
  /// For each row after the pose, the index of the camera parameter that it updates, or -1.
  std::int16_t row_parameters[max_camera_parameters];
};

inline constexpr int no_block = -1;

struct ImageSetup {
  /// Block indices. Only sensor_block may be no_block.
  int frame_block, sensor_block, intrinsics_block;
  IntrinsicsLayout intrinsics;
};

HOST_DEVICE void for_each_block(const ImageSetup& image, auto body) {
  body(image.frame_block);
  if (image.sensor_block != no_block) body(image.sensor_block);
  if (image.intrinsics_block != image.frame_block) body(image.intrinsics_block);
}

struct BlockSetup {
  /// Bit i is set if row i is optimized.
  unsigned free_rows;
  IntrinsicsLayout intrinsics;
};

struct BlockState {
  /// For a frame, rig_from_world and the rig's origin in the world. For a rig sensor, camera_from_rig and the camera's
  /// center in the rig.
  Rotation rotation;
  Vec3d center;
  double parameters[max_camera_parameters];
};

struct ImageState {
  Mat3d camera_from_world;
  Vec3d center;
  double parameters[max_camera_parameters];
  Mat3d rig_from_world;
  /// The vector from the rig's origin to the center.
  Vec3d lever_arm;
};

template <int size>
struct Unknowns {
  Vec3d rotation, translation;
  double intrinsics[size - pose_row_count];

  HOST_DEVICE static Unknowns from_rows(const double* rows) {
    Unknowns result{{rows[0], rows[1], rows[2]}, {rows[3], rows[4], rows[5]}, {}};
    UNROLL
    for (int i = pose_row_count; i < size; ++i) result.intrinsics[i - pose_row_count] = rows[i];
    return result;
  }

  HOST_DEVICE static Unknowns make_unit(int row) {
    double rows[size];
    UNROLL
    for (int i = 0; i < size; ++i) rows[i] = i == row ? 1 : 0;
    return from_rows(rows);
  }

  HOST_DEVICE double operator[](int row) const {
    if (row >= pose_row_count) return intrinsics[row - pose_row_count];
    const Vec3d& vector = row < 3 ? rotation : translation;
    return row % 3 == 0 ? vector.x : row % 3 == 1 ? vector.y : vector.z;
  }

  HOST_DEVICE void add_pose(Vec3d rotation_step, Vec3d translation_step) {
    rotation = rotation + rotation_step;
    translation = translation + translation_step;
  }

  HOST_DEVICE void add_intrinsics(const Unknowns& other) {
    UNROLL
    for (int i = 0; i < size - pose_row_count; ++i) intrinsics[i] += other.intrinsics[i];
  }
};

/// Adds to `local` the change of an image's local unknowns that `step` of `block` causes.
template <int size>
HOST_DEVICE void add_from_block(const ImageSetup& image, const ImageState& state, int block, const Unknowns<size>& step,
                                Unknowns<size>& local) {
  if (block == image.frame_block)
    local.add_pose(step.rotation, step.translation + cross(step.rotation, state.lever_arm));
  if (block == image.sensor_block) {
    const Mat3d world_from_rig = transposed(state.rig_from_world);
    local.add_pose(world_from_rig * step.rotation, world_from_rig * step.translation);
  }
  if (block == image.intrinsics_block) local.add_intrinsics(step);
}

/// Applies the transpose of add_from_block(): adds an image's gradient to the gradient of `block`.
template <int size>
HOST_DEVICE void add_to_block(const ImageSetup& image, const ImageState& state, int block, const Unknowns<size>& local,
                              Unknowns<size>& gradient) {
  if (block == image.frame_block)
    gradient.add_pose(local.rotation + cross(state.lever_arm, local.translation), local.translation);
  if (block == image.sensor_block)
    gradient.add_pose(state.rig_from_world * local.rotation, state.rig_from_world * local.translation);
  if (block == image.intrinsics_block) gradient.add_intrinsics(local);
}

/// Returns the change of an image's local unknowns that `steps`, a step of all blocks, causes.
template <int size>
HOST_DEVICE Unknowns<size> compute_local_step(const ImageSetup& image, const ImageState& state, const double* steps) {
  Unknowns<size> local{};
  for_each_block(image, [&](int block) {
    add_from_block(image, state, block, Unknowns<size>::from_rows(steps + size * block), local);
  });
  return local;
}

/// The column offsets of the sums that linearization computes for each image, with the points eliminated.
struct ImageSums {
  /// The image's diagonal block of the Schur complement comes first, packed.
  HOST_DEVICE constexpr explicit ImageSums(int size)
      : gradient(get_packed_index(size, 0)),
        diagonal(gradient + size),
        decrease(diagonal + size),
        width(decrease + 1) {}

  int gradient;
  /// The diagonal of J^T J, which scales the damping.
  int diagonal;
  /// Twice the cost decrease that optimizing only the points would give.
  int decrease;
  int width;
};

}  // namespace rayknit::sparse
