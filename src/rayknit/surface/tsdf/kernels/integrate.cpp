#include "rayknit/surface/tsdf/kernel_args.h"
#include "rayknit/surface/tsdf/kernels/block_table.h"
#include "rayknit/surface/tsdf/kernels/pixel_weights.h"

namespace rayknit::RAYKNIT_TARGET {
namespace {

using namespace surface;

/// Capping the weight lets the running mean follow a scene that changes.
constexpr float max_weight = 256 * weight_unit;
constexpr float max_colour_weight = 15;

struct Insertion {
  int entry_index;
  bool is_new;
};

DEVICE std::uint64_t join_key(std::int32_t low, std::int32_t high) {
  return std::uint64_t{static_cast<std::uint32_t>(high)} << 32 | static_cast<std::uint32_t>(low);
}

DEVICE Insertion insert_block(const Blocks& blocks, BlockPosition position) {
  const IntPair halves = make_block_key({position.x, position.y, position.z});
  const std::uint64_t key = join_key(get_first_lane(halves.low), get_first_lane(halves.high));
  for (int entry_index = get_first_lane(hash_block_key(blocks, halves));;
       entry_index = (entry_index + 1) & (blocks.entry_count - 1)) {
    std::uint64_t stored_key = load_relaxed(&blocks.entries[entry_index].key);
    if (stored_key == 0) stored_key = compare_and_swap(&blocks.entries[entry_index].key, std::uint64_t{0}, key);
    if (stored_key == 0 || stored_key == key) return {entry_index, stored_key == 0};
  }
}

DEVICE BlockPosition decode_position(std::uint64_t key) {
  const auto decode_coordinate = [&](int shift) ALWAYS_INLINE { return int{static_cast<std::int16_t>(key >> shift)}; };
  return {decode_coordinate(0), decode_coordinate(16), decode_coordinate(32)};
}

/// Collects a thread's entries of AllocateBlocks::visible_entries, since CPU threads would contend for their counter.
struct VisibleEntries {
  static constexpr int capacity = warp_size == 1 ? 64 : 1;
  int indices[capacity] = {};
  int count = 0;

  DEVICE void flush(const AllocateBlocks& kernel) {
    if (count == 0) return;
    int* const destination = kernel.visible_entries + atomic_add(&kernel.counts->visible_count, count);
    for (int i = 0; i < min(count, capacity); ++i) destination[i] = indices[i];
    count = 0;
  }

  DEVICE void append(const AllocateBlocks& kernel, int entry_index) {
    indices[count++ % capacity] = entry_index;
    if (count == capacity) flush(kernel);
  }
};

DEVICE void allocate_block(const AllocateBlocks& kernel, BlockPosition position, VisibleEntries& visible_entries) {
  const int layer = kernel.slab.get_layer(position);
  if (kernel.extent != nullptr) {
    if (load_relaxed(kernel.extent) < max_block_coordinate - layer)
      atomic_max(kernel.extent, max_block_coordinate - layer);
    if (load_relaxed(kernel.extent + 1) < max_block_coordinate + layer)
      atomic_max(kernel.extent + 1, max_block_coordinate + layer);
    return;
  }
  if (layer < kernel.slab.first || layer >= kernel.slab.end) return;
  const Insertion insertion = insert_block(kernel.blocks, position);
  HashEntry& entry = kernel.blocks.entries[insertion.entry_index];
  if (insertion.is_new) entry.block_index = atomic_add(&kernel.counts->allocated_count, 1);
  if (load_relaxed(&entry.last_visible_frame) == kernel.frame_index ||
      atomic_exchange(&entry.last_visible_frame, kernel.frame_index) == kernel.frame_index)
    return;
  visible_entries.append(kernel, insertion.entry_index);
}

DEVICE void update_colour(Int sample, Mask active, int* colours) {
  const Int word = load(colours);
  const Real weight = min(to_real(word >> 27) + 1.f, Real(max_colour_weight));
  const Vec3<Real> previous = decode_colour(word);
  const Vec3<Real> mean =
      previous +
      1.f / weight *
          (Vec3<Real>{to_real(sample & 255), to_real(sample >> 8 & 255), to_real(sample >> 16 & 255)} - previous);
  const Int packed = round_to_int(2.f * mean.x) | round_to_int(2.f * mean.y) << 9 | round_to_int(2.f * mean.z) << 18;
  store(colours, select(active, packed | to_int(weight) << 27, word));
}

/// Integrates the colour of a camera that is separate from the depth camera.
DEVICE void integrate_colour(const DepthImage& image, Vec2<Real> pixel, Mask active, int* colours) {
  active = active && pixel.x > -0.5f && pixel.y > -0.5f && pixel.x + 0.5f < static_cast<float>(image.colour_width) &&
           pixel.y + 0.5f < static_cast<float>(image.colour_height);
  if (!any(active)) return;
  const Real zero = 0.f;
  update_colour(gather(image.colours, round_to_int(select(active, pixel.y, zero)) * image.colour_pitch +
                                          round_to_int(select(active, pixel.x, zero))),
                active, colours);
}

/// Returns the volume's contraction, or none if it has no effect within `radius` of `center`.
DEVICE Contraction find_local_contraction(const Blocks& blocks, Vec3f center, float radius) {
  return norm(center) + radius > blocks.contraction.radius ? blocks.contraction : Contraction{};
}

/// Updates the running mean of Curless and Levoy (1996) for one pack of a block's voxels.
DEVICE void integrate_pack(const IntegrateDepth& kernel, BlockPosition block, Contraction contraction, int first,
                           std::ptrdiff_t block_offset) {
  const DepthImage& image = kernel.image;
  const Blocks& blocks = kernel.blocks;
  const Int i = get_lane_indices() + first;
  const Vec3<Real> point =
      contraction.expand_point(Real(blocks.voxel_size) * Vec3<Real>{to_real((i & 7) + voxels_per_side * block.x),
                                                                    to_real((i >> 3 & 7) + voxels_per_side * block.y),
                                                                    to_real((i >> 6) + voxels_per_side * block.z)});
  const Vec3<Real> point_in_camera =
      cast<Real>(kernel.camera_from_volume.rotation) * point + cast<Real>(kernel.camera_from_volume.translation);
  const Real inverse_z = 1.f / point_in_camera.z;
  const Vec2<Real> ray{point_in_camera.x * inverse_z, point_in_camera.y * inverse_z};
  const Vec2<Real> pixel = image.camera.to_pixel(ray);
  Mask active = point_in_camera.z > 0.f && pixel.x > -0.5f && pixel.y > -0.5f &&
                pixel.x + 0.5f < static_cast<float>(image.width) && pixel.y + 0.5f < static_cast<float>(image.height);
  if (!any(active)) return;
  const Real zero = 0.f;
  const Int pixel_index =
      round_to_int(select(active, pixel.y, zero)) * image.width + round_to_int(select(active, pixel.x, zero));
  const Real depth = gather(image.depths, pixel_index);
  Real distance = (depth - point_in_camera.z) * (1 / (blocks.truncation_voxels * blocks.voxel_size));
  if (contraction.radius != 0) distance = distance / contraction.compute_voxel_scale(point);
  if (image.has_pixel_weights) distance = distance * decode_cosine(depth);
  active = active && depth > 0.f && distance > -1.f;
  if (!any(active)) return;

  Real sample_weight = weight_unit;
  Int colour = 0;
  if (image.has_pixel_weights) {
    colour = gather(image.colours, pixel_index);
    // The weight decreases behind the surface, since behind a thin object other views are more reliable.
    // It is low in front of the truncation band too, since stereo often misses a thin object and matches its
    // background.
    const Real falloff = select(distance > 1.f, Real(0.25f), min(1.5f + 1.5f * distance, Real(1.f)));
    sample_weight = max(sample_weight * decode_weight(colour) * falloff, Real(1.f));
  } else {
    sample_weight =
        max(sample_weight * min(square(image.full_weight_depth * inverse_z), Real(1.f)) * compute_radial_weight(ray, 3),
            Real(1.f));
  }
  const Int word = load(blocks.distances + block_offset + first);
  const Real weight = to_real(word & 0xffff) + sample_weight;
  const Real previous = decode_distance(word);
  const Real mean = previous + sample_weight / weight * (min(distance, Real(1.f)) - previous);
  const Int packed = (to_int(32767.f * select(active, mean, zero) + 32768.5f) - 32768) << 16 |
                     round_to_int(min(weight, Real(max_weight)));
  store(blocks.distances + block_offset + first, select(active, packed, word));
  active = active && abs(distance) < 0.5f;
  if (image.colours == nullptr || !any(active)) return;
  int* const colours = blocks.colours + block_offset + first;
  if (image.has_pixel_weights) return update_colour(colour, active, colours);
  integrate_colour(image, image.project_to_colour(ray, inverse_z), active, colours);
}

/// Allocates the block of each active lane, unless the lane before it has the same one.
DEVICE void allocate_lane_blocks(const AllocateBlocks& kernel, Vec3<Int> block, Mask active,
                                 VisibleEntries& visible_entries) {
  const IntPair key = make_block_key(block);
  // The first element of each row precedes the first lane, and is no key.
  std::int32_t halves[2][lane_count + 1] = {};
  store(halves[0] + 1, key.low);
  store(halves[1] + 1, select(active, key.high, Int(0)));
  for (unsigned lanes = to_bitmask(active && (load(halves[0]) != key.low || load(halves[1]) != key.high)); lanes != 0;
       lanes &= lanes - 1) {
    const int lane = lane_count == 1 ? 0 : count_bits((lanes & -lanes) - 1);
    allocate_block(kernel, decode_position(join_key(halves[0][lane + 1], halves[1][lane + 1])), visible_entries);
  }
}

/// Allocates the blocks along the rays of one pack in a row of the sampled pixels.
DEVICE void allocate_ray_blocks(const AllocateBlocks& kernel, int row, int pack, VisibleEntries& visible_entries) {
  const DepthImage& image = kernel.image;
  const Contraction& contraction = kernel.blocks.contraction;
  // The samples are staggered by row and offset in each frame, so that no thin object stays between them.
  const int y = min(row * kernel.stride + kernel.frame_index % kernel.stride, image.height - 1);
  const Int x =
      min((get_lane_indices() + pack * lane_count) * kernel.stride + row % kernel.stride, Int(image.width - 1));
  const Real depth = gather(image.depths, x + y * image.width);
  if (!any(depth > 0.f)) return;
  const Vec2<Real> ray = image.camera.unproject(Vec2<Real>{to_real(x), static_cast<float>(y)});
  const Vec3<Real> direction = kernel.volume_from_camera(ray, Real(0.f));
  const Vec3<Real> point = depth * direction + cast<Real>(kernel.volume_from_camera.translation);
  const Real voxel_scale = contraction.compute_voxel_scale(point);
  Real band = kernel.blocks.truncation_voxels * kernel.blocks.voxel_size * voxel_scale;
  if (image.has_pixel_weights) band = band / max(decode_cosine(depth), Real(0.125f));
  const int step_count = image.has_pixel_weights ? AllocateBlocks::max_sample_count / 2 : 1;
  Vec3<Int> previous{max_block_coordinate + 1, 0, 0};
  for (int step = -step_count; step <= step_count; ++step) {
    const Vec3<Real> position =
        Real(1 / (voxels_per_side * kernel.blocks.voxel_size)) *
        contraction.contract_point(point + band * (static_cast<float>(step) / step_count) * direction);
    const Mask active = depth > 0.f && voxel_scale < square(Contraction::max_radius_ratio) &&
                        abs(position.x) + abs(position.y) + abs(position.z) < static_cast<float>(max_block_coordinate);
    constexpr float half_voxel = 0.5f / voxels_per_side;
    const Vec3<Int> block{floor_to_int(position.x + half_voxel), floor_to_int(position.y + half_voxel),
                          floor_to_int(position.z + half_voxel)};
    const Mask is_new = active && (block.x != previous.x || block.y != previous.y || block.z != previous.z);
    previous = {select(active, block.x, Int(max_block_coordinate + 1)), block.y, block.z};
    if (any(is_new)) allocate_lane_blocks(kernel, block, is_new, visible_entries);
  }
}

}  // namespace

DEVICE void run(const CropDepths& kernel, const Lanes& lanes) {
  const std::ptrdiff_t offset = std::ptrdiff_t{lanes.y} * kernel.width + lanes.first;
  const Real depth = load_partial(kernel.input + offset, kernel.width - lanes.first);
  const Vec2<Real> ray = kernel.camera.unproject(Vec2<Real>{to_real(lanes.x), static_cast<float>(lanes.y)});
  const Vec3<Real> point =
      depth * kernel.box_from_camera(ray, Real(0.f)) + cast<Real>(kernel.box_from_camera.translation);
  const Vec3f& limit = kernel.half_extent;
  store_partial(kernel.output + offset,
                select(abs(point.x) > limit.x || abs(point.y) > limit.y || abs(point.z) > limit.z, Real(0.f), depth),
                kernel.width - lanes.first);
}

DEVICE void run(const AllocateBlocks& kernel, const ThreadBlock& thread_block) {
  const int column_count = (kernel.image.width + kernel.stride - 1) / kernel.stride;
  const int packs_per_row = (column_count + lane_count - 1) / lane_count;
  const int pack_count = packs_per_row * ((kernel.image.height + kernel.stride - 1) / kernel.stride);
  // A pack takes a CPU microseconds, so even a small image has work for all threads.
  const int chunk_size = warp_size == 1 ? 16 : get_block_thread_count();
  VisibleEntries visible_entries;
  for_each_item(thread_block, (pack_count + chunk_size - 1) / chunk_size, [&](int item) ALWAYS_INLINE {
    for (int i = item * chunk_size + get_rank_in_block(); i < min(pack_count, (item + 1) * chunk_size);
         i += get_block_thread_count())
      allocate_ray_blocks(kernel, i / packs_per_row, i % packs_per_row, visible_entries);
  });
  visible_entries.flush(kernel);
}

DEVICE void run(const ReportBlockCounts& kernel, const ThreadBlock& /*thread_block*/) {
  if (get_rank_in_block() != 0) return;
  kernel.result_buffer[0] = kernel.counts->allocated_count;
  kernel.result_buffer[1] = kernel.counts->visible_count;
  kernel.counts->visible_count = 0;
  publish_flag_to_host(kernel.result_buffer + 2);
}

DEVICE void run(const LinkNeighbours& kernel, const ThreadBlock& thread_block) {
  const Blocks& blocks = kernel.blocks;
  for_each_index(thread_block, 8 * kernel.visible_count, [&](int item) ALWAYS_INLINE {
    const HashEntry& entry = blocks.entries[kernel.visible_entries[item / 8]];
    if (entry.block_index < kernel.first_new_block) return;
    const BlockPosition position = decode_position(entry.key);
    const int corner = item % 8;
    if (corner == 0) blocks.positions[entry.block_index] = position;
    const auto find_neighbour = [&](int sign) ALWAYS_INLINE {
      const Vec3<Int> other{position.x + sign * (corner & 1), position.y + sign * (corner >> 1 & 1),
                            position.z + sign * (corner >> 2)};
      return get_first_lane(find_block(blocks, other, true));
    };
    blocks.neighbours[8 * entry.block_index + corner] = find_neighbour(1);
    // Only previously allocated blocks are updated here: a new block looks up its neighbours itself.
    if (const int lower_neighbour = find_neighbour(-1);
        lower_neighbour != 0 && lower_neighbour < kernel.first_new_block)
      blocks.neighbours[8 * lower_neighbour + corner] = entry.block_index;
  });
}

DEVICE void run(const RehashBlocks& kernel, const ThreadBlock& thread_block) {
  for_each_index(thread_block, kernel.block_count, [&](int block) ALWAYS_INLINE {
    if (block > 0)
      kernel.blocks.entries[insert_block(kernel.blocks, kernel.blocks.positions[block]).entry_index].block_index =
          block;
  });
}

DEVICE void run(const IntegrateDepth& kernel, const ThreadBlock& thread_block) {
  for_each_item(thread_block, kernel.visible_count, [&](int item) ALWAYS_INLINE {
    const HashEntry& entry = kernel.blocks.entries[kernel.visible_entries[item]];
    const BlockPosition block = decode_position(entry.key);
    const float block_size = voxels_per_side * kernel.blocks.voxel_size;
    const Contraction contraction = find_local_contraction(
        kernel.blocks, block_size * cast<float>(Vec3<int>{block.x, block.y, block.z}), 2 * block_size);
    for (int first = get_rank_in_block() * lane_count; first < voxels_per_block;
         first += get_block_thread_count() * lane_count) {
      integrate_pack(kernel, block, contraction, first, std::ptrdiff_t{entry.block_index} * voxels_per_block);
    }
  });
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(surface::CropDepths);
RAYKNIT_THREAD_BLOCK_KERNEL(surface::AllocateBlocks);
RAYKNIT_THREAD_BLOCK_KERNEL(surface::ReportBlockCounts);
RAYKNIT_THREAD_BLOCK_KERNEL(surface::LinkNeighbours);
RAYKNIT_THREAD_BLOCK_KERNEL(surface::RehashBlocks);
RAYKNIT_THREAD_BLOCK_KERNEL(surface::IntegrateDepth);
