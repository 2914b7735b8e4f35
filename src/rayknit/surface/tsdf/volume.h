#pragma once

#include <memory>
#include <optional>

#include "rayknit/compute/context.h"
#include "rayknit/core/error.h"
#include "rayknit/geometry/pose.h"
#include "rayknit/surface/tsdf/slab.h"

namespace rayknit {

struct RigidTransform;

namespace surface {

struct Blocks;
struct DepthImage;

/// The volume would exceed its memory budget.
struct VolumeFullError : InputError {
  using InputError::InputError;
};

}  // namespace surface

struct VolumeOptions {
  /// In the scene's unit of length.
  double voxel_size = 0.01;
  /// Must be within 250,000 voxels of every integrated point.
  Vec3d origin{0, 0, 0};
  /// If not zero, voxels grow beyond this distance from the origin, and the volume ends at 32 times the distance.
  double contraction_radius = 0;
  /// Half width of the band around a surface. At most half a block.
  float truncation_voxels = 4;
  /// Only this slab and its halo are integrated.
  surface::Slab slab = {};
  /// Memory budget in bytes. If unset, the context's budget applies.
  std::optional<std::size_t> memory = {};
  /// Memory for this many blocks is allocated at first, within the budget. That saves copies while the volume grows.
  std::size_t initial_capacity = 0;
};

/// A sparse truncated signed distance field (TSDF) with colour, in device memory. It grows with the scene.
class Volume {
 public:
  static constexpr std::size_t block_bytes = 2 * sizeof(int) * surface::voxels_per_block + 64;

  Volume(const Context& context, const VolumeOptions& options);
  Volume(Volume&& other) noexcept;
  Volume& operator=(Volume&& other) noexcept;
  ~Volume();

  /// Integrates a depth image. `median_depth` determines the stride between the pixels at which blocks are allocated.
  /// If the volume would exceed the memory budget, it is left unchanged, and a VolumeFullError suggests a voxel size.
  void integrate(const surface::DepthImage& image, const Pose& world_from_camera, double median_depth);

  /// Returns the layers in which integrate() would allocate blocks if the volume's slab were unbounded.
  [[nodiscard]] surface::Slab compute_extent(const surface::DepthImage& image, const Pose& world_from_camera,
                                             double median_depth) const;
  /// The pixels at which blocks are allocated depend on `frame_index`, which must increase from frame to frame.
  void set_next_frame_index(int frame_index) { frame_count_ = frame_index; }

  /// Removes all blocks and keeps the allocated memory.
  void reset(const VolumeOptions& options);

  [[nodiscard]] const Context& context() const { return *context_; }
  [[nodiscard]] const VolumeOptions& options() const { return options_; }
  /// Returns the number of blocks, including the empty block 0.
  [[nodiscard]] int block_count() const { return block_count_; }
  /// Returns the number of integrated frames.
  [[nodiscard]] int frames() const { return frame_count_; }
  [[nodiscard]] surface::Blocks get_blocks() const;
  [[nodiscard]] RigidTransform compute_volume_from_camera(const Pose& world_from_camera) const;

 private:
  struct Storage;

  void rehash(std::size_t entry_count);
  void reserve_blocks(int required_count);

  const Context* context_;
  VolumeOptions options_;
  int block_count_ = 1;
  int frame_count_ = 0;
  std::unique_ptr<Storage> storage_;
};

}  // namespace rayknit
