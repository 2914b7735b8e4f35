#include "rayknit/surface/tsdf/volume.h"

#include <fmt/format.h>

#include <bit>
#include <cmath>

#include "rayknit/compute/launch.h"
#include "rayknit/surface/tsdf/kernel_args.h"

namespace rayknit {
namespace surface {
namespace {

/// Kernels index the voxels with 31 bits.
constexpr std::size_t max_block_count = (std::size_t{1} << 31) / voxels_per_block - 1;
constexpr std::size_t min_block_capacity = 8192;
constexpr std::size_t initial_entry_count = 1024;

template <class T>
void grow_buffer(const Context& context, Buffer<T>& buffer, std::size_t size) {
  Buffer<T> larger(context, size);
  context.backend().copy(larger.data(), buffer.data(), buffer.size() * sizeof(T));
  buffer = std::move(larger);
}

/// Touches the pages of the zeroed blocks from `first_block` to `end_block` in parallel. While they integrate, all
/// threads would wait for the same page.
void fault_in_blocks(const Threads& threads, const Blocks& blocks, std::size_t first_block, std::size_t end_block) {
  constexpr std::size_t blocks_per_page = huge_page_bytes / sizeof(int) / voxels_per_block;
  threads.for_each(2 * ((end_block - first_block) / blocks_per_page), [&](std::size_t i) {
    (i % 2 == 0 ? blocks.distances : blocks.colours)[(end_block - 1 - i / 2 * blocks_per_page) * voxels_per_block] = 0;
  });
}

/// Returns the kernel's arguments without any of its outputs.
AllocateBlocks make_allocation_kernel(const Volume& volume, const DepthImage& image, const Pose& world_from_camera,
                                      double median_depth) {
  const double block_size_px = voxels_per_side * volume.options().voxel_size *
                               std::min(abs(image.camera.fx), abs(image.camera.fy)) / median_depth;
  return {.blocks = volume.get_blocks(),
          .image = image,
          .volume_from_camera = volume.compute_volume_from_camera(world_from_camera),
          .stride = static_cast<int>(clamp(block_size_px / 4, 1, 4)),
          .frame_index = volume.frames() + 1,
          .counts = nullptr,
          .visible_entries = nullptr,
          .slab = volume.options().slab.add_halo(),
          .extent = nullptr};
}

std::size_t count_sampled_pixels(const AllocateBlocks& kernel) {
  return std::size_t{1} * (kernel.image.width / kernel.stride + 1) * (kernel.image.height / kernel.stride + 1);
}

void launch_allocation(const Context& context, const AllocateBlocks& kernel) {
  const auto pixel_count = static_cast<std::int64_t>(count_sampled_pixels(kernel));
  launch_thread_blocks(context, compute_thread_block_count<AllocateBlocks>(pixel_count), 0, kernel);
}

}  // namespace
}  // namespace surface

struct Volume::Storage {
  void reset_counts(int allocated_count) {
    counts.upload(std::vector<surface::BlockCounts>{{.allocated_count = allocated_count, .visible_count = 0}});
  }

  Buffer<surface::BlockCounts> counts;
  Buffer<surface::HashEntry> entries;
  Buffer<surface::BlockPosition> positions;
  Buffer<int> neighbours;
  Buffer<int> distances;
  Buffer<int> colours;
};

Volume::Volume(const Context& context, const VolumeOptions& options)
    : context_(&context), options_(options), storage_(std::make_unique<Storage>()) {
  if (!(options.voxel_size > 1e-12 && options.voxel_size < 1e12)) {
    throw InputError(fmt::format("`voxel_size` is {}, and must be between 1e-12 and 1e12", options.voxel_size));
  }
  storage_->counts = {context, 1};
  storage_->reset_counts(block_count_);
  rehash(surface::initial_entry_count);
  reserve_blocks(block_count_);
}

Volume::Volume(Volume&& other) noexcept = default;
Volume& Volume::operator=(Volume&& other) noexcept = default;
Volume::~Volume() = default;

surface::Blocks Volume::get_blocks() const {
  return {.voxel_size = static_cast<float>(options_.voxel_size),
          .truncation_voxels = options_.truncation_voxels,
          .contraction = {static_cast<float>(options_.contraction_radius)},
          .entry_count = static_cast<int>(storage_->entries.size()),
          .entries = storage_->entries.data(),
          .positions = storage_->positions.data(),
          .neighbours = storage_->neighbours.data(),
          .distances = storage_->distances.data(),
          .colours = storage_->colours.data()};
}

RigidTransform Volume::compute_volume_from_camera(const Pose& world_from_camera) const {
  return {cast<float>(world_from_camera.rotation.matrix()),
          cast<float>(world_from_camera.translation - options_.origin)};
}

void Volume::rehash(std::size_t entry_count) {
  storage_->entries = {*context_, entry_count};
  launch_thread_blocks(*context_, compute_thread_block_count<surface::RehashBlocks>(block_count_), 0,
                       surface::RehashBlocks{.blocks = get_blocks(), .block_count = block_count_});
}

void Volume::reserve_blocks(int required_count) {
  if (static_cast<std::size_t>(required_count) <= storage_->positions.size()) return;
  // A third of the budget is reserved for the old copy of an array while it grows, and for mesh extraction.
  const std::size_t max_count =
      std::min(surface::max_block_count, options_.memory.value_or(context_->memory()) / block_bytes * 2 / 3);
  if (static_cast<std::size_t>(required_count) > max_count && required_count > 1) {
    // The new blocks are already in the hash table, so it is rebuilt without them.
    rehash(storage_->entries.size());
    storage_->reset_counts(block_count_);
    throw surface::VolumeFullError(fmt::format(
        "`voxel_size` is {:.3g}, so the volume needs {} MB by frame {}, but only {} MB are available: set "
        "`voxel_size` to {:.2g} or more, or increase `memory`",
        options_.voxel_size, required_count * block_bytes >> 20, frame_count_ + 1, max_count * block_bytes >> 20,
        2 * options_.voxel_size * std::sqrt(required_count / (static_cast<double>(max_count) + 1))));
  }
  const std::size_t capacity =
      std::min(max_count + 1,
               std::max({surface::min_block_capacity, options_.initial_capacity, std::size_t{2} * required_count}));
  surface::grow_buffer(*context_, storage_->positions, capacity);
  surface::grow_buffer(*context_, storage_->neighbours, 8 * capacity);
  surface::grow_buffer(*context_, storage_->distances, surface::voxels_per_block * (capacity + 1));
  surface::grow_buffer(*context_, storage_->colours, surface::voxels_per_block * capacity);
}

surface::Slab Volume::compute_extent(const surface::DepthImage& image, const Pose& world_from_camera,
                                     double median_depth) const {
  const Buffer<int> extent(*context_, 2);
  surface::AllocateBlocks kernel = surface::make_allocation_kernel(*this, image, world_from_camera, median_depth);
  kernel.extent = extent.data();
  surface::launch_allocation(*context_, kernel);
  const Array<int> maxima = extent.download_first(2);
  return {.axis = options_.slab.axis,
          .first = surface::max_block_coordinate - maxima[0],
          .end = maxima[1] - surface::max_block_coordinate + 1};
}

void Volume::integrate(const surface::DepthImage& image, const Pose& world_from_camera, double median_depth) {
  surface::AllocateBlocks allocation = surface::make_allocation_kernel(*this, image, world_from_camera, median_depth);
  // The hash table must not fill up even if every sample lies in a different block.
  const std::size_t max_visible_count = surface::count_sampled_pixels(allocation) *
                                        (image.has_pixel_weights ? surface::AllocateBlocks::max_sample_count : 3);
  const std::size_t entry_count = std::bit_ceil(std::size_t{2} * block_count_ + max_visible_count + 1);
  if (entry_count > storage_->entries.size()) rehash(entry_count);

  Scratch scratch(context_->get_arena());
  allocation.blocks = get_blocks();
  allocation.counts = storage_->counts.data();
  allocation.visible_entries = scratch.allocate<int>(max_visible_count);
  surface::launch_allocation(*context_, allocation);
  auto* result_buffer = static_cast<int*>(context_->backend().acquire_result_buffer(3 * sizeof(int)));
  launch_thread_blocks(*context_, 1, 0, surface::ReportBlockCounts{allocation.counts, result_buffer});
  context_->backend().wait_for_flag(result_buffer + 2);
  const surface::BlockCounts counts{.allocated_count = result_buffer[0], .visible_count = result_buffer[1]};

  reserve_blocks(counts.allocated_count);
  if (counts.allocated_count > block_count_) {
    if (!context_->on_gpu())
      surface::fault_in_blocks(context_->threads(), get_blocks(), block_count_, counts.allocated_count);
    launch_thread_blocks(*context_, compute_thread_block_count<surface::LinkNeighbours>(8 * counts.visible_count), 0,
                         surface::LinkNeighbours{.blocks = get_blocks(),
                                                 .visible_entries = allocation.visible_entries,
                                                 .visible_count = counts.visible_count,
                                                 .first_new_block = block_count_});
  }
  block_count_ = counts.allocated_count;
  ++frame_count_;
  launch_thread_blocks(*context_, counts.visible_count, 0,
                       surface::IntegrateDepth{.blocks = get_blocks(),
                                               .image = image,
                                               .camera_from_volume = allocation.volume_from_camera.inverse(),
                                               .visible_entries = allocation.visible_entries,
                                               .visible_count = counts.visible_count});
}

void Volume::reset(const VolumeOptions& options) {
  options_ = options;
  storage_->entries.clear();
  context_->backend().clear(storage_->distances.data(), sizeof(int) * surface::voxels_per_block * block_count_);
  context_->backend().clear(storage_->colours.data(), sizeof(int) * surface::voxels_per_block * block_count_);
  block_count_ = 1;
  frame_count_ = 0;
  storage_->reset_counts(block_count_);
}

}  // namespace rayknit
