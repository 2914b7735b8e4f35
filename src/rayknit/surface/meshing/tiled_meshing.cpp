#include "rayknit/surface/meshing/tiled_meshing.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "rayknit/compute/launch.h"
#include "rayknit/core/error.h"
#include "rayknit/core/timer.h"
#include "rayknit/stereo/streamed_stereo.h"
#include "rayknit/surface/meshing/marching_cubes.h"
#include "rayknit/surface/refinement/refine_tiles.h"
#include "rayknit/surface/views/kernel_args.h"
#include "rayknit/surface/views/view_cache.h"

namespace rayknit::surface {
namespace {

/// Returns `image` without the depths that are further than `margin` outside `box`.
DepthImage crop_depths(const Context& context, const meshing::OrientedBox& box, double margin, DepthImage image,
                       const Pose& world_from_camera, Scratch& scratch) {
  const Mat3d box_from_world = transposed(box.axes);
  auto* const depths = scratch.allocate<float>(std::size_t{1} * image.width * image.height);
  launch(context, {image.width, image.height},
         CropDepths{.camera = image.camera,
                    .box_from_camera = {cast<float>(box_from_world * world_from_camera.rotation.matrix()),
                                        cast<float>(box_from_world * (world_from_camera.translation - box.center))},
                    .half_extent = cast<float>(box.half_extent + Vec3d{margin, margin, margin}),
                    .width = image.width,
                    .input = image.depths,
                    .output = depths});
  image.depths = depths;
  return image;
}

/// Returns a name for the settings on which the tiles depend, so that a resumed run reuses only its own.
std::string make_tile_name(double voxel_size, const std::optional<meshing::OrientedBox>& box) {
  if (!box) return fmt::format("{}", voxel_size);
  const std::string_view box_bytes(reinterpret_cast<const char*>(&*box), sizeof *box);
  return fmt::format("{}-{:x}", voxel_size, std::hash<std::string_view>()(box_bytes));
}

/// Integrates and meshes one volume, slab by slab.
class SlabMesher {
 public:
  SlabMesher(const DepthMaps& maps, DepthViewCache& views, const CloudSample& sample, const VolumeOptions& volume,
             const std::optional<meshing::OrientedBox>& crop_box, std::size_t memory_bytes)
      : views_(views),
        context_(maps.context()),
        communicator_(*mvs::get_storage(maps).communicator),
        options_(volume),
        crop_box_(crop_box),
        median_depth_(sample.compute_median_depth()),
        available_bytes_(memory_bytes),
        tiles_(context_.threads(), mvs::get_storage(maps).blob_store, make_tile_name(volume.voxel_size, crop_box),
               volume) {
    const std::vector<CloudSample::LayerBlocks> layers = sample.estimate_layer_blocks(options_);
    double total_block_count = 0;
    for (const auto& [layer, block_count] : layers) total_block_count += block_count;
    // Noise and outliers may multiply the estimated count of blocks, and the volume needs as much again to grow and to
    // be meshed. The views get the rest, and at least a third, since a slab costs less than reading them again.
    constexpr double reserve_factor = 8;
    const auto sufficient_bytes =
        static_cast<std::size_t>(reserve_factor * total_block_count * Volume::block_bytes / communicator_.size());
    set_cache_bytes(
        min(max(memory_bytes - min(memory_bytes, sufficient_bytes), memory_bytes / 3), views.count_total_bytes()));
    auto min_volume_bytes = static_cast<double>(*options_.memory);
    communicator_.all_reduce_min({&min_volume_bytes, 1});
    plan_slabs(layers, total_block_count, min_volume_bytes);
    options_.initial_capacity = static_cast<std::size_t>(2 * total_block_count) / slabs_.size();
  }

  MeshTiles compute_tiles() && {
    if (slabs_.size() > 1 || communicator_.size() > 1) compute_view_extents();
    for (; slab_index_ < slabs_.size(); ++slab_index_) {
      if (static_cast<int>(slab_index_ % communicator_.size()) == communicator_.get_rank())
        mesh_or_split_slab(slabs_[slab_index_]);
    }
    tiles_.gather_slabs(communicator_);
    return std::move(tiles_);
  }

 private:
  void set_cache_bytes(std::size_t bytes) {
    views_.set_capacity(bytes);
    cache_bytes_ = bytes;
    // The volume gets 70% of the remaining memory. The rest is for marching cubes and its result.
    options_.memory = (available_bytes_ - bytes) / 10 * 7;
  }

  /// The slab count is a power of two times the rank count, so that a resumed run with a slightly different amount of
  /// memory most probably has the same slabs.
  void plan_slabs(const std::vector<CloudSample::LayerBlocks>& layers, double total_block_count, double volume_bytes) {
    const double block_capacity = max(volume_bytes / Volume::block_bytes / 2, 1.) * communicator_.size();
    const auto slab_count = static_cast<double>(
        std::bit_ceil(static_cast<std::size_t>(total_block_count / block_capacity) + 1) * communicator_.size());
    slabs_ = {options_.slab};
    double preceding_block_count = 0;
    for (const auto& [layer, block_count] : layers) {
      // A slab has at least three layers, since it also integrates a halo of three layers.
      if (preceding_block_count * slab_count > total_block_count * static_cast<double>(slabs_.size()) &&
          layer > slabs_.back().first + 2) {
        slabs_.back().end = layer;
        slabs_.push_back({options_.slab.axis, layer, options_.slab.end});
      }
      preceding_block_count += block_count;
    }
  }

  /// Calls body(view_index, image, world_from_camera) with `volume` prepared for each view.
  void for_each_view(std::span<const int> view_indices, Volume& volume, auto body) {
    views_.visit_views(view_indices, SurfaceViews::Contents::images,
                       [&](std::span<const int> batch, std::span<const ViewImages> images) {
                         for (std::size_t i = 0; i < batch.size(); ++i) {
                           volume.set_next_frame_index(batch[i]);
                           body(batch[i], images[i].image, views_.get_views()[batch[i]].camera_from_world.inverse());
                         }
                       });
  }

  /// Finds the layers in which each view allocates blocks, so that a slab can skip the other views. All ranks must call
  /// it together.
  void compute_view_extents() {
    VolumeOptions options = options_;
    options.initial_capacity = 0;
    Volume volume(context_, options);
    view_extents_.resize(2 * views_.get_views().size());
    for_each_view(views_.list_local_views(), volume, [&](int view_index, const DepthImage& image, const Pose& pose) {
      const Slab extent = volume.compute_extent(image, pose, median_depth_);
      view_extents_[std::size_t{2} * view_index] = extent.first;
      view_extents_[std::size_t{2} * view_index + 1] = extent.end;
    });
    communicator_.barrier();
    communicator_.all_reduce_sum(view_extents_);
  }

  [[nodiscard]] Slab get_view_extent(std::size_t view_index) const {
    if (view_extents_.empty()) return options_.slab;
    return {options_.slab.axis, static_cast<int>(view_extents_[2 * view_index]),
            static_cast<int>(view_extents_[2 * view_index + 1])};
  }

  [[nodiscard]] SlabTile mesh_slab(Slab slab) {
    constexpr float min_voxel_weight = 0.2f;
    VolumeOptions options = options_;
    options.slab = slab;
    Volume volume(context_, options);
    // The views are integrated by ascending index, since the rounding of a 16-bit running mean depends on the order.
    std::vector<int> view_indices;
    for (int i = 0; i < std::ssize(views_.get_views()); ++i) {
      if (slab.add_halo().intersects(get_view_extent(i))) view_indices.push_back(i);
    }
    const std::size_t view_count = views_.get_views().size();
    for_each_view(view_indices, volume, [&](int view_index, const DepthImage& image, const Pose& pose) {
      Scratch scratch(context_.get_arena());
      // The surface must reach the box's faces, where it is clipped.
      const double margin = voxels_per_side * options_.voxel_size;
      volume.integrate(crop_box_ ? crop_depths(context_, *crop_box_, margin, image, pose, scratch) : image, pose,
                       median_depth_);
      context_.report_progress("mesh", integration_progress *
                                           static_cast<double>(slab_index_ * view_count + view_index) /
                                           static_cast<double>(slabs_.size() * view_count));
    });
    const Timer timer;
    SlabTile tile = extract_mesh_tile(volume, min_voxel_weight);
    tiles_.extraction_seconds += timer.get_elapsed_seconds();
    return tile;
  }

  /// Bisects a slab for as long as it exceeds the memory budget. A single layer also gets the views' memory.
  void mesh_or_split_slab(Slab planned_slab) {
    for (std::vector<Slab> pending = {planned_slab}; !pending.empty();) {
      const Slab slab = pending.back();
      pending.pop_back();
      try {
        if (!tiles_.reuse_stored_tile(slab)) tiles_.add_tile(slab, mesh_slab(slab));
      } catch (const VolumeFullError&) {
        if (const std::optional<int> middle = find_middle_layer(slab)) {
          pending.insert(pending.end(), {{slab.axis, *middle, slab.end}, {slab.axis, slab.first, *middle}});
          continue;
        }
        if (cache_bytes_ == 0) throw;
        set_cache_bytes(0);
        pending.push_back(slab);
      }
    }
  }

  /// Returns the middle of those layers of `slab` that the views' extents span, or nothing if there are fewer than two.
  std::optional<int> find_middle_layer(Slab slab) {
    if (view_extents_.empty()) compute_view_extents();
    int first = max_block_coordinate, end = -max_block_coordinate;
    for (int view_index = 0; view_index < std::ssize(views_.get_views()); ++view_index) {
      first = min(first, get_view_extent(view_index).first);
      end = max(end, get_view_extent(view_index).end);
    }
    first = max(first, slab.first);
    end = min(end, slab.end);
    return end - first < 2 ? std::nullopt : std::optional(first + (end - first) / 2);
  }

  DepthViewCache& views_;
  const Context& context_;
  const Communicator& communicator_;
  VolumeOptions options_;
  std::optional<meshing::OrientedBox> crop_box_;
  double median_depth_;
  /// The memory for the volume and the cached views together, and for the views alone.
  std::size_t available_bytes_, cache_bytes_ = 0;
  MeshTiles tiles_;
  std::vector<Slab> slabs_;
  std::size_t slab_index_ = 0;
  /// The first and the end layer of each view, as doubles for Communicator::all_reduce_sum().
  std::vector<double> view_extents_;
};

}  // namespace

std::optional<ClosedMesh> compute_photo_mesh(const DepthMaps& maps, const CloudSample& sample,
                                             const MeshingOptions& options, std::size_t memory_bytes) {
  const Context& context = maps.context();
  const Communicator& communicator = *mvs::get_storage(maps).communicator;
  const CloudSample cropped_sample = options.crop_box ? sample.crop(*options.crop_box) : sample;
  const VolumeOptions volume = cropped_sample.fit_volume(options.voxel_size);
  DepthViewCache views(maps, volume.voxel_size, cropped_sample.compute_median_depth());
  memory_bytes -= min(memory_bytes, views.count_working_bytes());
  MeshTiles tiles = SlabMesher(maps, views, cropped_sample, volume, options.crop_box, memory_bytes).compute_tiles();
  // The views now share the volume's memory with the largest tile so far.
  std::size_t tile_bytes = 0;
  refine_tiles(context, communicator, views, tiles, [&](std::size_t bytes) {
    tile_bytes = max(tile_bytes, bytes);
    views.set_capacity(memory_bytes - min(memory_bytes, tile_bytes));
  });
  // The progress is constant, and is reported so that the caller can cancel.
  views.on_batch = [&] { context.report_progress("mesh", refinement_progress); };
  std::optional<ClosedMesh> mesh;
  if (communicator.is_root()) mesh.emplace(context, std::move(tiles), views, options);
  context.report_progress("mesh", 1);
  return mesh;
}

}  // namespace rayknit::surface
