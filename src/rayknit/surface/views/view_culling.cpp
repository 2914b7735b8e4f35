#include "rayknit/surface/views/view_culling.h"

#include <algorithm>
#include <bit>

#include "rayknit/compute/scratch.h"
#include "rayknit/mesh/raster/projection.h"
#include "rayknit/surface/views/kernel_args.h"

namespace rayknit::surface {
namespace {

double compute_unit_voxel_px(const Pinhole& camera, const VolumeOptions& volume) {
  return volume.voxel_size * std::sqrt(abs(camera.fx * camera.fy));
}

/// The bounds of consecutive chunks.
struct ChunkNode {
  Vec3d center{0, 0, 0}, half_extent{0, 0, 0};
  /// The largest width of a voxel in the box, relative to an uncontracted one. It is zero if the node has no point.
  double voxel_scale = 0;
};

ChunkNode make_chunk_node(const Bounds& bounds, const VolumeOptions& volume, double margin_voxels) {
  ChunkNode node{0.5 * (bounds.min_corner + bounds.max_corner), 0.5 * (bounds.max_corner - bounds.min_corner)};
  const auto compute_voxel_scale = [&] {
    const double distance = norm(node.center) + norm(node.half_extent);
    return volume.contraction_radius == 0 ? 1 : max(distance / volume.contraction_radius, 1.);
  };
  node.half_extent =
      node.half_extent + margin_voxels * volume.voxel_size * square(compute_voxel_scale()) * Vec3d{1, 1, 1};
  node.voxel_scale = compute_voxel_scale();
  return node;
}

ChunkNode merge_chunk_nodes(const ChunkNode& first, const ChunkNode& second) {
  if (second.voxel_scale == 0) return first;
  Bounds bounds{first.center - first.half_extent, first.center + first.half_extent};
  bounds.add_point(second.center - second.half_extent);
  bounds.add_point(second.center + second.half_extent);
  return {0.5 * (bounds.min_corner + bounds.max_corner), 0.5 * (bounds.max_corner - bounds.min_corner),
          max(first.voxel_scale, second.voxel_scale)};
}

class ViewFrustum {
 public:
  ViewFrustum(const SurfaceView& view, const VolumeOptions& volume)
      : position_(view.camera_from_world.centre() - volume.origin),
        max_depth_(compute_unit_voxel_px(view.camera, volume) / min_visible_voxel_px) {
    const Vec3d top_left = view.camera.ray({0, 0});
    const Vec3d bottom_right = view.camera.ray({1. * view.camera.width, 1. * view.camera.height});
    const auto [left, right] = std::minmax(top_left.x, bottom_right.x);
    const auto [top, bottom] = std::minmax(top_left.y, bottom_right.y);
    normals_ = {{{0, 0, 1}, {1, 0, -left}, {-1, 0, right}, {0, 1, -top}, {0, -1, bottom}}};
    for (Vec3d& normal : normals_) normal = view.camera_from_world.rotation.inverse() * normal;
  }

  /// Returns false only if the box is entirely beyond one side of the frustum, or too distant.
  [[nodiscard]] bool may_contain(const ChunkNode& node) const {
    const auto compute_max_distance = [&](Vec3d normal) {
      return dot(normal, node.center - position_) +
             dot(Vec3d{abs(normal.x), abs(normal.y), abs(normal.z)}, node.half_extent);
    };
    return node.voxel_scale > 0 && -compute_max_distance(-normals_[0]) < max_depth_ * node.voxel_scale &&
           std::ranges::all_of(normals_, [&](Vec3d normal) { return compute_max_distance(normal) > 0; });
  }

  /// Appends the leaves below `node` of a complete binary tree whose root has the index 1.
  void append_chunks(std::span<const ChunkNode> nodes, std::size_t node, std::vector<int>& chunks) const {
    if (!may_contain(nodes[node])) return;
    if (2 * node >= nodes.size()) return chunks.push_back(static_cast<int>(node - nodes.size() / 2));
    append_chunks(nodes, 2 * node, chunks);
    append_chunks(nodes, 2 * node + 1, chunks);
  }

 private:
  Vec3d position_;
  double max_depth_;
  /// They point inward. The first is the optical axis.
  std::array<Vec3d, 5> normals_{};
};

}  // namespace

void ViewCulling::find_visible_chunks(std::size_t point_count, double margin_voxels,
                                      const std::function<Bounds(std::size_t, std::size_t)>& compute_bounds) {
  cursors_.resize((point_count + item_chunk_size - 1) / item_chunk_size);
  const std::size_t first_leaf = std::bit_ceil(cursors_.size());
  std::vector<ChunkNode> nodes(2 * first_leaf);
  context_.threads().for_each_chunk(point_count, item_chunk_size, [&](std::size_t begin, std::size_t end) {
    nodes[first_leaf + begin / item_chunk_size] = make_chunk_node(compute_bounds(begin, end), volume_, margin_voxels);
  });
  for (std::size_t i = first_leaf - 1; i > 0; --i) nodes[i] = merge_chunk_nodes(nodes[2 * i], nodes[2 * i + 1]);

  const std::span views = views_.get_views();
  view_chunks_.resize(views.size());
  context_.threads().for_each(
      views.size(), [&](std::size_t i) { ViewFrustum(views[i], volume_).append_chunks(nodes, 1, view_chunks_[i]); });
  for (int i = 0; i < std::ssize(views); ++i) {
    if (!view_chunks_[i].empty()) view_indices_.push_back(i);
  }
}

void ViewCulling::list_chunk_views(std::span<const int> view_indices) {
  std::vector<std::int32_t> lists;
  for (const int view_index : view_indices) {
    for (const int chunk : view_chunks_[view_index]) {
      if (cursors_[chunk]++ == 0) lists.push_back(chunk);
    }
  }
  // Consecutive chunks share pixels.
  std::ranges::stable_sort(lists);
  const std::size_t chunk_count = lists.size();
  lists.push_back(0);
  for (std::size_t i = 0; i < chunk_count; ++i)
    lists.push_back(lists.back() + std::exchange(cursors_[lists[i]], lists.back()));
  const std::size_t first_entry = lists.size();
  lists.resize(first_entry + lists.back());
  for (int i = 0; i < std::ssize(view_indices); ++i) {
    for (const int chunk : view_chunks_[view_indices[i]]) lists[first_entry + cursors_[chunk]++] = i;
  }
  for (std::size_t i = 0; i < chunk_count; ++i) cursors_[lists[i]] = 0;
  batch_views_.assign_range(view_indices);
  batch_chunk_count_ = static_cast<int>(chunk_count);
  batch_lists_ = std::move(lists);
}

void ViewCulling::visit_batches(SurfaceViews::Contents contents,
                                const std::function<void(const ViewBatch&, double)>& visit_batch) {
  std::size_t visited_count = 0;
  views_.visit_views(view_indices_, contents, [&](std::span<const int> indices, std::span<const ViewImages> images) {
    std::vector<DeviceView> device_views;
    for (std::size_t i = 0; i < indices.size(); ++i) {
      const auto& [camera, camera_from_world] = views_.get_views()[indices[i]];
      device_views.push_back({.images = images[i],
                              .camera_from_volume = {cast<float>(camera_from_world.rotation.matrix()),
                                                     cast<float>(camera_from_world * volume_.origin)},
                              .projection = meshing::make_mesh_projection(camera, camera_from_world, volume_.origin),
                              .voxel_px = narrow(compute_unit_voxel_px(camera, volume_))});
    }
    if (!std::ranges::equal(indices, batch_views_)) list_chunk_views(indices);
    Scratch scratch(context_.get_arena());
    ViewBatch batch{};
    batch.views = scratch.upload(device_views);
    batch.chunk_count = batch_chunk_count_;
    batch.chunk_indices = scratch.upload(batch_lists_);
    batch.starts = batch.chunk_indices + batch.chunk_count;
    batch.view_indices = batch.starts + batch.chunk_count + 1;
    visited_count += indices.size();
    visit_batch(batch, static_cast<double>(visited_count) / static_cast<double>(view_indices_.size()));
  });
}

}  // namespace rayknit::surface
