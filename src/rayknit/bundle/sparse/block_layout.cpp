#include "rayknit/bundle/sparse/block_layout.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace rayknit::sparse {
namespace {

constexpr unsigned all_pose_rows = (1U << pose_row_count) - 1;
constexpr unsigned translation_rows = 0b111000;

bool is_free(const BundleCamera& camera, int parameter, const AdjustOptions& options) {
  if (camera.constant || camera.model == CameraModel::equirectangular) return false;
  const int focal_length_count = has_one_focal_length(camera.model) ? 1 : 2;
  if (parameter < focal_length_count) return !options.fixed_focal_length;
  if (parameter < focal_length_count + 2) return options.refine_principal_point;
  return !options.fixed_distortion && parameter < std::ssize(camera.parameters);
}

/// Returns a mask in which bit i is set if parameter i is optimized.
unsigned find_free_parameters(const BundleCamera& camera, const AdjustOptions& options) {
  unsigned free_parameters = 0;
  for (int i = 0; i < std::ssize(camera.parameters); ++i) free_parameters |= is_free(camera, i, options) ? 1U << i : 0;
  return free_parameters;
}

/// Returns the smallest block size that can represent `camera`.
int get_min_block_size(const BundleCamera& camera, unsigned free_parameters) {
  constexpr unsigned principal_point_mask = 0b110;
  if (is_radial_model(camera.model) && !camera.distorts_measurements && (free_parameters & principal_point_mask) == 0)
    return radial_size;
  return pose_row_count + std::popcount(free_parameters) <= medium_size ? medium_size : full_size;
}

IntrinsicsLayout make_intrinsics_layout(const BundleCamera& camera, int size, unsigned free_parameters) {
  IntrinsicsLayout intrinsics{camera.model, camera.distorts_measurements, get_parameter_count(camera.model), {}};
  std::ranges::fill(intrinsics.row_parameters, -1);
  std::int16_t* row = intrinsics.row_parameters;
  if (size == radial_size) {
    for (const int parameter : {0, 3, 4}) *row++ = (free_parameters >> parameter & 1) != 0 ? parameter : -1;
  } else {
    for (int parameter = 0; parameter < intrinsics.parameter_count; ++parameter) {
      if ((free_parameters >> parameter & 1) != 0) *row++ = parameter;
    }
  }
  return intrinsics;
}

}  // namespace

BlockLayout::BlockLayout(const Bundle& bundle, const AdjustOptions& options, const SolverSetup& setup)
    : camera_blocks(bundle.cameras.size(), no_block) {
  const std::span<const IntrinsicsPrior> camera_priors = setup.camera_priors;
  const auto get_free_parameters = [&](int camera) {
    return find_free_parameters(bundle.cameras[camera], options) &
           ~(camera_priors.empty() ? 0 : camera_priors[camera].constant_parameters);
  };
  std::vector<int> use_counts(bundle.cameras.size());
  for (const BundleImage& image : bundle.images) {
    if (use_counts[image.camera]++ == 0)
      size = max(size, get_min_block_size(bundle.cameras[image.camera], get_free_parameters(image.camera)));
  }

  BlockSetup pose_block{};
  std::ranges::fill(pose_block.intrinsics.row_parameters, -1);
  const auto add_poses = [&](const std::vector<BundlePose>& poses, bool is_refined) {
    for (const BundlePose& pose : poses) {
      blocks.emplace_back(pose_block).free_rows = is_refined && !pose.constant ? all_pose_rows : 0;
    }
  };
  add_poses(bundle.frames, !options.fixed_poses);
  add_poses(bundle.mounts, !options.fixed_poses && !options.fixed_rigs);
  if (setup.translating_frame) blocks[*setup.translating_frame].free_rows &= translation_rows;

  images.reserve(bundle.images.size());
  for (const BundleImage& image : bundle.images) {
    int& intrinsics_block = camera_blocks[image.camera];
    if (intrinsics_block == no_block) {
      const bool is_frame_available = blocks[image.frame].intrinsics.parameter_count == 0;
      intrinsics_block =
          use_counts[image.camera] == 1 && is_frame_available ? image.frame : static_cast<int>(blocks.size());
      BlockSetup& block = intrinsics_block == image.frame ? blocks[intrinsics_block] : blocks.emplace_back();
      block.intrinsics = make_intrinsics_layout(bundle.cameras[image.camera], size, get_free_parameters(image.camera));
      for (int row = pose_row_count; row < size; ++row) {
        if (block.intrinsics.row_parameters[row - pose_row_count] >= 0) block.free_rows |= 1U << row;
      }
    }
    const int sensor_block = image.mount == no_mount ? no_block : static_cast<int>(bundle.frames.size()) + image.mount;
    images.push_back({.frame_block = image.frame,
                      .sensor_block = sensor_block,
                      .intrinsics_block = intrinsics_block,
                      .intrinsics = blocks[intrinsics_block].intrinsics});
    if (camera_priors.empty()) continue;
    for (double& weight : intrinsics_priors.emplace_back(camera_priors[image.camera]).weights)
      weight /= use_counts[image.camera];
  }

  first_members.resize(blocks.size() + 1);
  for (const ImageSetup& image : images) for_each_block(image, [&](int block) { ++first_members[block + 1]; });
  std::partial_sum(first_members.begin(), first_members.end(), first_members.begin());
  members.resize(first_members.back());
  std::vector<std::int32_t> next = first_members;
  for (int i = 0; i < std::ssize(images); ++i)
    for_each_block(images[i], [&](int block) { members[next[block]++] = i; });
}

}  // namespace rayknit::sparse
