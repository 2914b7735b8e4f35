#include "rayknit/surface/meshing/cloud_sample.h"

#include <fmt/format.h>

#include <algorithm>

#include "rayknit/core/error.h"
#include "rayknit/core/statistics.h"
#include "rayknit/mesh/crop.h"
#include "rayknit/surface/tsdf/blocks.h"
#include "rayknit/surface/views/surface_views.h"

namespace rayknit::surface {
namespace {

constexpr std::size_t cloud_sample_count = 20'000;
/// The number of blocks for each block face of surface area, including the truncation band on both sides.
constexpr double blocks_per_face = 3;

constexpr std::array coordinate_members = {&Vec3d::x, &Vec3d::y, &Vec3d::z};

}  // namespace

CloudSample::CloudSample(const std::vector<StereoView>& views, std::size_t cloud_size)
    : views_(views), stride_(cloud_size / cloud_sample_count + 1) {
  if (cloud_size == 0) throw InputError("the mesh is empty, because the cloud has no points");
}

void CloudSample::add_point(const CloudPart& part, const CloudPoint& point) {
  const Vec3d offset = cast<double>(point.position);
  points_.push_back({.position = part.origin + offset,
                     .depth = norm(offset),
                     .pixel_width = norm(offset) / abs(views_[part.views.front()].camera.fx)});
}

void CloudSample::add_parts(std::span<const CloudPart> parts) {
  for (const CloudPart& part : parts) {
    for (; next_index_ < part.points.size(); next_index_ += stride_) add_point(part, part.points[next_index_]);
    next_index_ -= part.points.size();
  }
}

void CloudSample::broadcast(const Communicator& communicator) {
  auto point_count = static_cast<double>(points_.size());
  communicator.barrier();
  communicator.all_reduce_sum({&point_count, 1});
  points_.resize(static_cast<std::size_t>(point_count), {{0, 0, 0}, 0, 0});
  communicator.all_reduce_sum(
      {reinterpret_cast<double*>(points_.data()), points_.size() * sizeof(Point) / sizeof point_count});
}

std::vector<Vec3d> CloudSample::list_positions() const {
  std::vector<Vec3d> positions(points_.size());
  std::ranges::transform(points_, positions.begin(), &Point::position);
  return positions;
}

CloudSample CloudSample::crop(const meshing::OrientedBox& box) const {
  constexpr std::size_t min_point_count = 10;
  CloudSample cropped = *this;
  std::erase_if(cropped.points_, [&](const Point& point) { return !box.contains(point.position); });
  return cropped.points_.size() < min_point_count ? *this : cropped;
}

double CloudSample::compute_point_quantile(auto get_value, double fraction) const {
  std::vector<double> values(points_.size());
  std::ranges::transform(points_, values.begin(), get_value);
  return compute_quantile(values, fraction);
}

double CloudSample::compute_median_depth() const { return compute_point_quantile(&Point::depth, 0.5); }

// The cloud has about one point for each pixel footprint of the surface.
double CloudSample::estimate_area(const Point& point, Vec3d origin, double radius) const {
  return static_cast<double>(stride_) * square(point.pixel_width / max(norm(point.position - origin) / radius, 1.));
}

VolumeOptions CloudSample::fit_volume(std::optional<double> voxel_size) const {
  // Where ten views overlap, each spans a hundred voxels on a side, however large the scene is.
  const double target_triangle_count = max(3e6, 3000 * static_cast<double>(views_.size()));
  // This is the triangle count for each voxel face of surface area, averaged over all orientations of the surface.
  constexpr double triangles_per_voxel = 3;

  const auto compute_axis_quantile = [&](std::size_t axis, double fraction) {
    return compute_point_quantile([&](const Point& point) { return point.position.*coordinate_members.at(axis); },
                                  fraction);
  };
  const Vec3d origin{compute_axis_quantile(0, 0.5), compute_axis_quantile(1, 0.5), compute_axis_quantile(2, 0.5)};
  // Voxels have a uniform size within a radius that contains most of the cameras and most of the points.
  std::vector<double> camera_distances;
  camera_distances.reserve(views_.size());
  for (const StereoView& view : views_) camera_distances.push_back(norm(view.camera_from_world.centre() - origin));
  const double radius =
      max(compute_quantile(camera_distances, 0.9),
          compute_point_quantile([&](const Point& point) { return norm(point.position - origin); }, 0.75));

  double area = 0;
  for (const Point& point : points_) area += estimate_area(point, origin, radius);
  const double pixel_width = compute_point_quantile(&Point::pixel_width, 0.5);
  const double default_voxel_size =
      max(min_default_voxel_px * pixel_width, std::sqrt(triangles_per_voxel * area / target_triangle_count));
  if (voxel_size && *voxel_size < pixel_width / 2) {
    const double block_count = blocks_per_face * area / square(voxels_per_side * *voxel_size);
    throw InputError(
        fmt::format("`voxel_size` is {:g}, which is less than half the median pixel width of {:.2g} and would take "
                    "{:.0f} MB; set `voxel_size` near {:.2g}, or leave it unset",
                    *voxel_size, pixel_width, block_count * Volume::block_bytes / 1e6, default_voxel_size));
  }
  // The block coordinates of the contracted scene must not exceed max_block_coordinate.
  VolumeOptions options{.voxel_size = max(voxel_size.value_or(default_voxel_size), radius / max_block_coordinate),
                        .origin = origin,
                        .contraction_radius = radius};
  // The spread is the smaller of those below and above the median. That excludes an axis that is perpendicular to a
  // dominant wall, whose blocks would all be in one layer.
  std::array<double, 3> spreads{};
  for (std::size_t axis = 0; axis < 3; ++axis) {
    const double median = origin.*coordinate_members.at(axis);
    spreads.at(axis) = min(median - compute_axis_quantile(axis, 0.2), compute_axis_quantile(axis, 0.8) - median);
  }
  options.slab.axis = static_cast<int>(std::ranges::max_element(spreads) - spreads.begin());
  return options;
}

std::vector<CloudSample::LayerBlocks> CloudSample::estimate_layer_blocks(const VolumeOptions& volume) const {
  const double block_side = voxels_per_side * volume.voxel_size;
  const Contraction contraction{narrow(volume.contraction_radius)};
  std::vector<LayerBlocks> layers;
  layers.reserve(points_.size());
  for (const Point& point : points_) {
    const Vec3d position = cast<double>(contraction.contract_point(cast<float>(point.position - volume.origin)));
    layers.push_back(
        {static_cast<int>(std::floor(position.*coordinate_members.at(volume.slab.axis) / block_side)),
         blocks_per_face * estimate_area(point, volume.origin, volume.contraction_radius) / square(block_side)});
  }
  std::ranges::stable_sort(layers, {}, &LayerBlocks::layer);
  return layers;
}

}  // namespace rayknit::surface
