#include "rayknit/track/rgbd/fusion_volume.h"

#include <fmt/format.h>

#include <cmath>

#include "rayknit/core/error.h"
#include "rayknit/surface/meshing/marching_cubes.h"
#include "rayknit/track/rgbd/thumbnail.h"

namespace rayknit::rgbd {
namespace {

/// A narrow truncation band keeps thin objects separate.
constexpr float truncation_voxels = 3;
/// Minimum voxel weight in the mesh of a long sequence; it equals two observations at the median depth. Surfaces that
/// few of many frames observed are mostly noise at depth discontinuities.
constexpr float min_mesh_weight = 0.25f;
constexpr int min_long_sequence_frame_count = 30;
/// No depth camera measures a smaller median. At the default scale, it means that float depths are in metres.
constexpr double min_plausible_depth_m = 0.015;

/// Returns the default voxel size, rounded to two significant digits.
double compute_default_voxel_size(double depth_m, const Pinhole& camera) {
  const double size = depth_m * clamp(3 / abs(camera.fx), 0.004, 0.01);
  const double unit = std::pow(10., std::floor(std::log10(size)) - 1);
  return std::round(size / unit) * unit;
}

}  // namespace

FusionVolume::FusionVolume(const Context& context, const RgbdSensor& sensor, const DepthTrackerOptions& options)
    : context_(context), camera_(sensor.depth_camera), units_per_metre_(sensor.units_per_metre), options_(options) {
  if (options.voxel_size && !(*options.voxel_size > 0 && std::isfinite(*options.voxel_size))) {
    throw InputError(fmt::format("`voxel_size` is {}, and must be positive", *options.voxel_size));
  }
}

double FusionVolume::choose_voxel_size(const RgbdFrame& frame, double median_depth_m) const {
  if (median_depth_m < min_plausible_depth_m && units_per_metre_ == RgbdSensor{}.units_per_metre &&
      std::holds_alternative<Image<float>>(frame.depth)) {
    throw InputError(
        fmt::format("`units_per_metre` is {:g}, so the median depth is {:.3g} m; set it to 1 for depths in metres",
                    units_per_metre_, median_depth_m));
  }
  const double default_voxel_size = compute_default_voxel_size(median_depth_m, camera_);
  const double voxel_size = options_.voxel_size.value_or(default_voxel_size);
  const double pixel_width_m = median_depth_m / abs(camera_.fx);
  if (voxel_size < pixel_width_m / 2 || voxel_size > median_depth_m / 4) {
    // The surface in one view occupies about two layers of blocks.
    const double block_count =
        2 * static_cast<double>(camera_.pixels()) * square(pixel_width_m / (surface::voxels_per_side * voxel_size));
    throw InputError(fmt::format(
        "`voxel_size` is {:g} m, which does not suit a median depth of {:.2g} m, where a pixel is {:.2g} m wide; each "
        "view would need {:.0f} MB. Pass a `voxel_size` near {:g}, or none",
        voxel_size, median_depth_m, pixel_width_m, block_count * Volume::block_bytes / 1e6, default_voxel_size));
  }
  return voxel_size;
}

void FusionVolume::validate_frame(const RgbdFrame& frame) const {
  const double median_depth_m = compute_median_depth_m(frame, units_per_metre_, options_.max_depth_m);
  if (median_depth_m > 0) static_cast<void>(choose_voxel_size(frame, median_depth_m));
}

bool FusionVolume::initialize(const RgbdFrame& frame, const Pose& world_from_camera) {
  if (!empty()) return true;
  median_depth_m_ = compute_median_depth_m(frame, units_per_metre_, options_.max_depth_m);
  if (median_depth_m_ == 0) return false;
  const double voxel_size = choose_voxel_size(frame, median_depth_m_);
  const VolumeOptions volume_options{
      .voxel_size = voxel_size, .origin = world_from_camera.translation, .truncation_voxels = truncation_voxels};
  if (volume_) {
    volume_->reset(volume_options);
  } else {
    volume_.emplace(context_, volume_options);
  }
  return true;
}

void FusionVolume::integrate(surface::DepthImage image, const Pose& world_from_camera, int frame_count) {
  image.full_weight_depth = static_cast<float>(std::sqrt(frame_count) * median_depth_m_ / 2);
  volume_->integrate(image, world_from_camera, median_depth_m_);
}

void FusionVolume::clear() {
  if (volume_) volume_->reset(volume_->options());
}

const Volume& FusionVolume::get_volume() const {
  if (empty()) {
    throw InputError(fmt::format("nothing has been fused: no frame had a depth, or all lay beyond `max_depth_m` ({:g})",
                                 options_.max_depth_m));
  }
  return *volume_;
}

Mesh FusionVolume::extract_mesh() const {
  const Volume& volume = get_volume();
  Mesh mesh;
  if (volume.frames() >= min_long_sequence_frame_count) mesh = surface::extract_mesh(volume, min_mesh_weight);
  if (mesh.triangles.empty()) mesh = surface::extract_mesh(volume, 0);
  if (!mesh.triangles.empty()) return mesh;
  throw InputError(
      fmt::format("the mesh is empty: the depths of {} frames cover no complete voxel of {:g} m. Check the poses, or "
                  "pass a smaller `voxel_size`",
                  volume.frames(), volume.options().voxel_size));
}

}  // namespace rayknit::rgbd
