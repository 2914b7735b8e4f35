#include "rayknit/bundle/anchored/kernels/chunk.h"
#include "rayknit/bundle/anchored/kernels/exact_sums.h"

namespace rayknit::RAYKNIT_TARGET {
namespace {

using namespace anchored;

/// The consecutive components of a similarity transform's step that belong to one node.
struct SimilarityPart {
  int first_component;
  int component_count;
  /// The index of the first component in the reduced system.
  int first_unknown;
};

/// Part 0 is the pose of a free frame, and part 1 its scale.
DEVICE SimilarityPart get_similarity_part(const Nodes& nodes, int frame, int part_index) {
  if (part_index == 0) return {0, node_size, node_size * nodes.get_pose_node(frame)};
  return {node_size, 1, nodes.scale_unknowns[frame]};
}

/// Adds the entries of a block's part. Those above the diagonal are skipped if `is_diagonal_block`.
DEVICE void add_hessian_part(const AddPairTerms& kernel, const ExactAdder& adder, int block, bool is_diagonal_block,
                             const SimilarityPart& rows, const SimilarityPart& columns) {
  using cholesky::tile_side;
  using cholesky::TileIndex;
  const int corner_row = max(rows.first_unknown, columns.first_unknown) / node_size * node_size;
  const int corner_column = min(rows.first_unknown, columns.first_unknown) / node_size * node_size;
  const int tile = kernel.sums.index.find_tile(corner_row / tile_side, corner_column / tile_side);
  adder.run_locked(TileIndex::get_offset_in_tile(tile, corner_row, corner_column), [&]() ALWAYS_INLINE {
    for (int i = 0; i < rows.component_count; ++i) {
      for (int j = 0; j < columns.component_count; ++j) {
        if (is_diagonal_block && rows.first_component + i < columns.first_component + j) continue;
        const int row = rows.first_unknown + i;
        const int column = columns.first_unknown + j;
        adder.add(TileIndex::get_offset_in_tile(tile, max(row, column), min(row, column)),
                  kernel.terms.hessians(block, rows.first_component + i, columns.first_component + j));
      }
    }
  });
}

DEVICE void add_gradient_part(const AddPairTerms& kernel, const ExactAdder& adder, int row,
                              const SimilarityPart& part) {
  const std::ptrdiff_t first = kernel.sums.index.get_rhs_offset() + part.first_unknown;
  adder.run_locked(first - part.first_unknown % node_size, [&]() ALWAYS_INLINE {
    for (int i = 0; i < part.component_count; ++i)
      adder.add(first + i, kernel.terms.gradients(row, part.first_component + i));
  });
}

}  // namespace

DEVICE void run(const AddPairTerms& kernel, const ThreadBlock& thread_block) {
  const ExactAdder adder(kernel.sums, thread_block);
  const Nodes& nodes = kernel.nodes;
  const int pair_count = static_cast<int>(kernel.terms.first.size());
  for_each_index(thread_block, AddPairTerms::blocks_per_pair * pair_count, [&](int block) ALWAYS_INLINE {
    const int pair = block % pair_count;
    const int row_end = block / pair_count / 2;
    const int column_end = block / pair_count % 2;
    const auto get_frame = [&](int end) ALWAYS_INLINE {
      return static_cast<int>(end == 0 ? kernel.terms.first(pair) : kernel.terms.second(pair));
    };
    const int row_frame = get_frame(row_end);
    const int column_frame = get_frame(column_end);
    if (row_frame < column_frame || min(nodes.get_pose_node(row_frame), nodes.get_pose_node(column_frame)) == no_node)
      return;
    for (int row_part = 0; row_part < 2; ++row_part) {
      const SimilarityPart rows = get_similarity_part(nodes, row_frame, row_part);
      if (row_end == column_end) add_gradient_part(kernel, adder, row_end * pair_count + pair, rows);
      for (int column_part = 0; column_part < 2; ++column_part) {
        add_hessian_part(kernel, adder, block, row_frame == column_frame, rows,
                         get_similarity_part(nodes, column_frame, column_part));
      }
    }
  });
}

DEVICE void run(const LinearizeDisparities& kernel, const ThreadBlock& thread_block) {
  using PixelsChunk = Chunk<PointType::pixels, FreeIntrinsics::none>;
  using Rows = PixelsChunk::Rows;
  const Problem& problem = kernel.problem;
  PixelsChunk::for_each_chunk(problem, kernel.graph, thread_block, [&](const PixelsChunk& chunk) ALWAYS_INLINE {
    const int host = chunk.strip.host;
    chunk.load_points(problem.read_camera(host), Rows::gradient_sum + 1);
    sync_block();
    chunk.for_each_link([&](const Link& link) ALWAYS_INLINE {
      chunk.for_each_observation(
          link,
          chunk.compute_transform(link, FramePose::read(problem.poses, host),
                                  FramePose::read(problem.poses, link.target)),
          {problem.read_camera(host), problem.read_camera(link.target)},
          [&](int p, const LinkObservation& observation, const IntrinsicsJacobian<FreeIntrinsics::none>&)
              ALWAYS_INLINE {
                const Vec2<Real> jacobian = observation.disparity_jacobian;
                chunk.add_to_row(Rows::curvature_sum, p, dot(apply_weights(observation, jacobian), jacobian));
                chunk.add_to_row(Rows::gradient_sum, p, dot(observation.weighted_error, jacobian));
              });
    });
    sync_block();
    chunk.for_each_pack([&](int p) ALWAYS_INLINE {
      const auto store_sum = [&](const Field<float>& output, int row) ALWAYS_INLINE {
        store_partial(output.get_address(chunk.strip.rank, chunk.first + p), chunk.sum_over_warps(row, p),
                      chunk.count - p);
      };
      store_sum(kernel.curvatures, Rows::curvature_sum);
      store_sum(kernel.gradients, Rows::gradient_sum);
    });
  });
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_THREAD_BLOCK_KERNEL(anchored::AddPairTerms);
RAYKNIT_THREAD_BLOCK_KERNEL(anchored::LinearizeDisparities);
