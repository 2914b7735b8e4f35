#include "rayknit/track/video/matcher.h"

#include "rayknit/compute/launch.h"

namespace rayknit::video {

PatchMatcher::Result PatchMatcher::match_patches() && {
  Result result{std::move(edges_)};
  result.unmatched_patch_indices.resize(result.edges.size());
  for (std::size_t i = 0; i < query_counts_.size(); ++i) result.edges[i].observations.reserve(query_counts_[i]);
  if (queries_.empty()) return result;
  const Context& context = builder_.get_context();
  Scratch scratch(context.get_arena());
  AlignPatches kernel{.level_count = static_cast<int>(builder_.get_levels().size()),
                      .intrinsics = to_intrinsics(graph_.camera),
                      .pairs = scratch.upload(pairs_),
                      .queries = scratch.upload(queries_),
                      .query_count = static_cast<int>(queries_.size()),
                      .alignments = scratch.allocate<PatchAlignment>(queries_.size())};
  std::ranges::copy(builder_.get_levels(), kernel.levels);
  launch_thread_blocks(
      context, kernel.query_count / AlignPatches::warp_count + 1,
      sizeof(float) * AlignPatches::scratch_floats_per_warp * get_warps_per_block<AlignPatches>(context), kernel);
  std::vector<PatchAlignment> alignments(queries_.size());
  context.backend().download(alignments.data(), kernel.alignments, alignments.size() * sizeof(PatchAlignment));
  for (std::size_t i = 0; i < alignments.size(); ++i) {
    const auto& [position, weight] = alignments[i];
    const int edge_index = queries_[i].pair_index;
    if (targets_[edge_index]->is_masked(position, pairs_[edge_index].target_shutter)) continue;
    result.visible_count += weight.x >= 0 ? 1 : 0;
    if (weight.x > 0) result.edges[edge_index].observations.push_back({patch_indices_[i], position, weight});
    if (weight.x == 0) result.unmatched_patch_indices[edge_index].push_back(patch_indices_[i]);
  }
  return result;
}

}  // namespace rayknit::video
