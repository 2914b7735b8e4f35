#include "rayknit/bundle/cholesky/cholesky.h"

#include <algorithm>

#include "rayknit/compute/launch.h"

namespace rayknit::cholesky {
namespace {

std::size_t get_flag_byte_count(const TileIndex& index) {
  return sizeof(SolveTiles::State) + sizeof(int) * (index.tile_count + index.row_count);
}

}  // namespace

TiledCholesky::TiledCholesky(const Context& context, Scratch& scratch, const TilePattern& pattern)
    : context_(context), kernel_{} {
  kernel_.index = pattern.get_index();
  // The index arrays are concatenated so that one upload transfers all of them.
  const std::array<std::pair<const std::vector<int>&, const int*&>, 6> lists = {
      {{pattern.row_starts, kernel_.index.row_starts},
       {pattern.columns, kernel_.index.columns},
       {pattern.column_starts, kernel_.column_starts},
       {pattern.tiles_by_column, kernel_.tiles_by_column},
       {pattern.tile_rows, kernel_.tile_rows},
       {pattern.tasks, kernel_.tasks}}};
  std::vector<int> concatenated;
  for (const auto& [list, address] : lists) concatenated.append_range(list);
  const int* next = scratch.upload(concatenated);
  for (const auto& [list, address] : lists) address = std::exchange(next, next + list.size());

  kernel_.values = scratch.allocate<double>(get_index().size());
  kernel_.state = reinterpret_cast<SolveTiles::State*>(scratch.allocate<std::byte>(get_flag_byte_count(get_index())));
  kernel_.done_flags = reinterpret_cast<int*>(kernel_.state + 1);
}

void TiledCholesky::solve() const {
  context_.backend().clear(kernel_.state, get_flag_byte_count(get_index()));
  // Thread blocks beyond those that a GPU runs concurrently would find no task, and CPU threads beyond the tile count
  // of a column would only wait.
  const int block_count = context_.on_gpu() ? std::min(get_index().tile_count, 512)
                                            : 2 * get_index().tile_count / std::max(get_index().row_count, 1) - 1;
  launch_thread_blocks(context_, block_count, SolveTiles::scratch_bytes, kernel_);
}

bool TiledCholesky::solve(std::span<double> x) const {
  solve();
  int is_indefinite = 0;
  context_.backend().download(&is_indefinite, get_indefinite_flag(), sizeof is_indefinite);
  context_.backend().download(x.data(), get_values() + get_index().get_rhs_offset(), x.size_bytes());
  return is_indefinite == 0;
}

bool HostSystem::solve(const Context& context, std::span<double> b) {
  Scratch scratch(context.get_arena());
  const TiledCholesky cholesky(context, scratch, pattern_);
  std::ranges::copy(b, values_.begin() + cholesky.get_index().get_rhs_offset());
  context.backend().upload(cholesky.get_values(), values_.data(), values_.size() * sizeof(double));
  return cholesky.solve(b);
}

}  // namespace rayknit::cholesky
