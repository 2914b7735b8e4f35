#include "rayknit/surface/meshing/kernel_args.h"

#include "rayknit/surface/tsdf/kernels/block_table.h"

namespace rayknit::RAYKNIT_TARGET {
namespace {

using namespace surface;

constexpr int row_count = voxels_per_side * voxels_per_side;
/// Minimum distance of a vertex from a cube corner, as a fraction of the edge. It keeps the vertices of different edges
/// distinct, even as floats far from the origin.
constexpr float min_edge_fraction = 1.f / 64;

struct CubeScratch {
  /// One word for each of 9 x 9 rows of 9 voxels. Bit x is set if voxel x has a negative distance, and bit 16 + x if it
  /// has sufficient weight.
  unsigned signs[(voxels_per_side + 1) * (voxels_per_side + 1)];
  int triangle_offsets[row_count + 1];
  int prefix_sum_scratch[row_count];
  /// First vertex index of the block and of each neighbour.
  int vertex_starts[8];
};
static_assert(sizeof(CubeScratch) <= MarchCubes::scratch_bytes && MarchCubes::warp_count * gpu_warp_size == row_count);

struct BlockMesher {
  const MarchCubes& kernel;
  CubeScratch& scratch;
  const int sorted_index;
  const int block = static_cast<int>(kernel.order[sorted_index].index);
  const int* const neighbours = kernel.blocks.neighbours + 8 * block;
  std::uint8_t* const cubes = kernel.cube_case_indices + std::ptrdiff_t{block} * voxels_per_block;

  [[nodiscard]] DEVICE int get_voxel_index(int x, int y, int z) const {
    return neighbours[get_neighbour_index(x, y, z)] * voxels_per_block + get_index_in_block(x, y, z);
  }

  /// The location in MarchCubes::edge_masks of the edge that starts at a voxel.
  struct EdgeBit {
    int corner, word;
    unsigned bit;
  };
  [[nodiscard]] DEVICE EdgeBit get_edge_bit(int axis, int x, int y, int z) const {
    const int corner = get_neighbour_index(x, y, z);
    const int edge = axis * voxels_per_block + get_index_in_block(x, y, z);
    return {corner, neighbours[corner] * MarchCubes::edge_word_count + (edge >> 5), 1u << (edge & 31)};
  }

  /// Marks edges of a row as having a vertex. `edges` has one bit for each x from 0 to 8.
  DEVICE void mark_edges(int axis, int y, int z, unsigned edges) const {
    const auto set_bits = [&](int x, unsigned bits) ALWAYS_INLINE {
      const EdgeBit first = get_edge_bit(axis, x, y, z);
      if ((~load_relaxed(kernel.edge_masks + first.word) & bits * first.bit) != 0)
        atomic_or(kernel.edge_masks + first.word, bits * first.bit);
    };
    if ((edges & 255) != 0) set_bits(0, edges & 255);
    if (edges > 255) set_bits(voxels_per_side, 1);
  }

  DEVICE void read_signs() const {
    for (int row = get_rank_in_block(); row < square(voxels_per_side + 1); row += get_block_thread_count()) {
      const int y = row % (voxels_per_side + 1);
      const int z = row / (voxels_per_side + 1);
      const int* first = kernel.blocks.distances + get_voxel_index(0, y, z);
      const int last = kernel.blocks.distances[get_voxel_index(voxels_per_side, y, z)];
      unsigned bits = (last < 0 ? 1u << voxels_per_side : 0) |
                      ((last & 0xffff) >= kernel.min_weight ? 1u << (16 + voxels_per_side) : 0);
      for (int x = 0; x < voxels_per_side; x += lane_count) {
        // A pack wider than the row stays within the allocation, which has one block of padding.
        const Int word = load(first + x);
        bits |= (to_bitmask(word < 0) & 255) << x | (to_bitmask((word & 0xffff) > kernel.min_weight - 1) & 255)
                                                        << (16 + x);
      }
      scratch.signs[row] = bits;
    }
  }

  /// Stores the case of each cube in the row, marks its edges, and returns the row's triangle count.
  [[nodiscard]] DEVICE int classify_row(int row) const {
    const unsigned* signs = scratch.signs + row / voxels_per_side * (voxels_per_side + 1) + row % voxels_per_side;
    const unsigned row_signs[4] = {signs[0], signs[1], signs[voxels_per_side + 1], signs[voxels_per_side + 2]};
    const unsigned all_bits = row_signs[0] & row_signs[1] & row_signs[2] & row_signs[3];
    const unsigned any_bits = row_signs[0] | row_signs[1] | row_signs[2] | row_signs[3];
    const unsigned intersected =
        (all_bits & all_bits >> 1) >> 16 & (any_bits | any_bits >> 1) & ~(all_bits & all_bits >> 1) & 255;
    std::uint64_t packed_cases = 0;
    int triangle_count = 0;
    for (unsigned remaining = intersected; remaining != 0; remaining &= remaining - 1) {
      const int x = count_bits((remaining & -remaining) - 1);
      const unsigned negative_corners = (row_signs[0] >> x & 3) | (row_signs[1] >> x & 3) << 2 |
                                        (row_signs[2] >> x & 3) << 4 | (row_signs[3] >> x & 3) << 6;
      packed_cases |= std::uint64_t{negative_corners} << 8 * x;
      triangle_count += kernel.cases[negative_corners].triangle_count;
    }
    reinterpret_cast<std::uint64_t*>(cubes)[row] = packed_cases;
    if (intersected == 0) return 0;
    // Marks each edge of the intersected cubes whose endpoints differ in sign.
    const int y = row % voxels_per_side, z = row / voxels_per_side;
    UNROLL
    for (int i = 0; i < 4; ++i) mark_edges(0, y + i % 2, z + i / 2, intersected & (row_signs[i] ^ row_signs[i] >> 1));
    UNROLL
    for (int i = 0; i < 2; ++i) {
      mark_edges(1, y, z + i, (intersected | intersected << 1) & (row_signs[2 * i] ^ row_signs[2 * i + 1]));
      mark_edges(2, y + i, z, (intersected | intersected << 1) & (row_signs[i] ^ row_signs[i + 2]));
    }
    return triangle_count;
  }

  DEVICE void classify_cubes() const {
    read_signs();
    sync_block();
    int triangle_count = 0;
    for (int row = get_rank_in_block(); row < row_count; row += get_block_thread_count())
      triangle_count += classify_row(row);
    triangle_count = sum_over_warp(triangle_count);
    if (get_rank_in_warp() == 0 && triangle_count > 0)
      atomic_add(kernel.triangle_starts + sorted_index, triangle_count);
  }

  DEVICE void count_vertices() const {
    int count = 0;
    for (int word = block * MarchCubes::edge_word_count; word < (block + 1) * MarchCubes::edge_word_count; ++word) {
      kernel.edge_offsets[word] = static_cast<std::uint16_t>(count);
      count += count_bits(kernel.edge_masks[word]);
    }
    kernel.vertex_starts[sorted_index] = count;
    kernel.sorted_indices[block] = sorted_index;
  }

  [[nodiscard]] DEVICE MeshVertex compute_vertex(int axis, int voxel) const {
    const Vec3<int> lower_voxel{voxel & 7, voxel >> 3 & 7, voxel >> 6};
    const Vec3<int> step{axis == 0 ? 1 : 0, axis == 1 ? 1 : 0, axis == 2 ? 1 : 0};
    const int endpoints[2] = {block * voxels_per_block + voxel,
                              get_voxel_index(lower_voxel.x + step.x, lower_voxel.y + step.y, lower_voxel.z + step.z)};
    const auto a = static_cast<float>(kernel.blocks.distances[endpoints[0]] >> 16);
    const auto b = static_cast<float>(kernel.blocks.distances[endpoints[1]] >> 16);
    const float fraction = clamp(a / (a - b), min_edge_fraction, 1 - min_edge_fraction);
    const BlockPosition block_position = kernel.blocks.positions[block];
    const Vec3f position =
        cast<float>(voxels_per_side * Vec3<int>{block_position.x, block_position.y, block_position.z} + lower_voxel) +
        fraction * cast<float>(step);

    // Colour weights are in units of 1/64. An endpoint without colour has weight zero, and a vertex with no coloured
    // endpoint is grey.
    const int colours[2] = {kernel.blocks.colours[endpoints[0]], kernel.blocks.colours[endpoints[1]]};
    const int upper_weight = colours[0] == 0 ? 64 : colours[1] == 0 ? 0 : static_cast<int>(64 * fraction);
    const auto blend_channel = [&](int shift) ALWAYS_INLINE {
      return static_cast<unsigned>((colours[0] >> shift & 511) * (64 - upper_weight) +
                                   (colours[1] >> shift & 511) * upper_weight) /
             128;
    };
    const unsigned colour =
        (colours[0] | colours[1]) == 0 ? 0xb4b4b4 : blend_channel(0) | blend_channel(9) << 8 | blend_channel(18) << 16;
    return {kernel.blocks.contraction.expand_point(kernel.blocks.voxel_size * position), colour | 0xff000000};
  }

  DEVICE void write_mesh() const {
    for (int i = get_rank_in_block(); i < MarchCubes::edge_word_count; i += get_block_thread_count()) {
      const int word = block * MarchCubes::edge_word_count + i;
      MeshVertex* output = kernel.vertices + kernel.vertex_starts[sorted_index] + kernel.edge_offsets[word];
      for (unsigned bits = kernel.edge_masks[word]; bits != 0; bits &= bits - 1) {
        *output++ =
            compute_vertex(32 * i / voxels_per_block, 32 * i % voxels_per_block + count_bits((bits & -bits) - 1));
      }
    }
    if (kernel.triangle_starts[sorted_index] == kernel.triangle_starts[sorted_index + 1]) return;
    const auto for_each_cube = [&](int row, auto body) ALWAYS_INLINE {
      for (std::uint64_t remaining = reinterpret_cast<const std::uint64_t*>(cubes)[row], x = 0; remaining != 0;
           remaining >>= 8, ++x) {
        if ((remaining & 255) != 0) body(static_cast<int>(x), kernel.cases[remaining & 255]);
      }
    };
    for (int row = get_rank_in_block(); row < row_count; row += get_block_thread_count()) {
      int count = 0;
      for_each_cube(row,
                    [&](int /*x*/, const CubeCase& cube_case) ALWAYS_INLINE { count += cube_case.triangle_count; });
      scratch.triangle_offsets[row] = count;
    }
    for (int i = get_rank_in_block(); i < 8; i += get_block_thread_count()) {
      scratch.vertex_starts[i] = kernel.vertex_starts[kernel.sorted_indices[neighbours[i]]];
    }
    sync_block();
    compute_block_prefix_sums(scratch.triangle_offsets, row_count, scratch.prefix_sum_scratch);
    for (int row = get_rank_in_block(); row < row_count; row += get_block_thread_count()) {
      std::int32_t* output =
          kernel.triangles + std::ptrdiff_t{3} * (kernel.triangle_starts[sorted_index] + scratch.triangle_offsets[row]);
      for_each_cube(row, [&](int x, const CubeCase& cube_case) ALWAYS_INLINE {
        for (int i = 0; i < 3 * cube_case.triangle_count; ++i) {
          const int cube_edge = cube_case.edges[i];
          const EdgeBit edge =
              get_edge_bit(cube_edge >> 3, x + (cube_edge & 1), row % voxels_per_side + (cube_edge >> 1 & 1),
                           row / voxels_per_side + (cube_edge >> 2 & 1));
          *output++ = scratch.vertex_starts[edge.corner] + kernel.edge_offsets[edge.word] +
                      count_bits(kernel.edge_masks[edge.word] & (edge.bit - 1));
        }
      });
    }
  }
};

}  // namespace

DEVICE void run(const MarchCubes& kernel, const ThreadBlock& thread_block) {
  using Phase = MarchCubes::Phase;
  CubeScratch& scratch = *reinterpret_cast<CubeScratch*>(thread_block.scratch);
  if (kernel.phase == Phase::write_sort_keys) {
    for_each_index(thread_block, kernel.block_count, [&](int block) ALWAYS_INLINE {
      const BlockPosition position = kernel.blocks.positions[block];
      kernel.order[block] = {kernel.slab.get_layer(position),
                             std::int64_t{kernel.slab.get_layer(position, 2)} * 2 * max_block_coordinate +
                                 kernel.slab.get_layer(position, 1),
                             block};
    });
  } else if (kernel.phase == Phase::count_vertices) {
    for_each_index(thread_block, kernel.block_count, [&](int sorted_index) ALWAYS_INLINE {
      BlockMesher{kernel, scratch, sorted_index}.count_vertices();
    });
  } else if (kernel.phase == Phase::prefix_sum) {
    for_each_item(thread_block, 2, [&](int item) ALWAYS_INLINE {
      compute_block_prefix_sums(item == 0 ? kernel.vertex_starts : kernel.triangle_starts, kernel.block_count + 1,
                                scratch.prefix_sum_scratch);
    });
  } else {
    for_each_item(thread_block, kernel.block_count, [&](int sorted_index) ALWAYS_INLINE {
      const BlockMesher mesher{kernel, scratch, sorted_index};
      if (kernel.phase == Phase::classify_cubes) {
        mesher.classify_cubes();
      } else {
        mesher.write_mesh();
      }
      sync_block();
    });
  }
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_THREAD_BLOCK_KERNEL(surface::MarchCubes);
