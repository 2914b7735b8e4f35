#include "rayknit/track/video/overlay.h"

#include <algorithm>
#include <span>
#include <type_traits>

#include "rayknit/compute/launch.h"
#include "rayknit/track/video/overlay_kernel_args.h"

namespace rayknit::video {
namespace {

/// After the first keyframes, a frame is compared once in this many, with a keyframe that many before it. Few points of
/// the scene stay within a pixel for so long.
constexpr int comparison_interval_keyframes = 4;
/// A comparison counts only if this many times more blocks changed than did not. Otherwise the camera may be static.
constexpr int min_changed_block_ratio = 2;
// Before initialization the camera has moved little, so a block's score stays at 1.
constexpr int confirmed_score = 2;
constexpr int max_score = 3;
/// The number of latest keyframes whose patches are removed from a newly confirmed block.
constexpr int cleared_keyframe_count = 16;
// Stereo ignores a block that was static in this fraction of at least this many comparisons.
constexpr double min_permanent_fraction = 0.75;
constexpr int min_permanent_comparison_count = 4;

GreyImage compare_blocks(const PyramidBuilder& builder, const Pyramid& first, const Pyramid& second) {
  const Context& context = builder.get_context();
  const Level& level = builder.get_levels().front();
  GreyImage results((level.width - 2) / CompareBlocks::block_width, (level.height - 2) / CompareBlocks::block_height);
  Scratch scratch(context.get_arena());
  const CompareBlocks kernel{.first = first.texels.data(),
                             .second = second.texels.data(),
                             .level = level,
                             .column_count = results.width,
                             .results = scratch.allocate<std::uint8_t>(results.pixels())};
  launch_warps(context, static_cast<int>(results.pixels()), kernel);
  context.backend().download(results.values.data(), kernel.results, results.pixels());
  return results;
}

/// Sets the pixels from `first` up to `last`, inclusive, that are within `image`.
template <class Pixel>
void fill_rectangle(Image<Pixel>& image, Vec2<int> first, Vec2<int> last, std::type_identity_t<Pixel> value) {
  for (int y = max(first.y, 0); y <= min(last.y, image.height - 1); ++y) {
    for (int x = max(first.x, 0); x <= min(last.x, image.width - 1); ++x) image.at(x, y) = value;
  }
}

/// Returns the Pyramid::masked_cells of the blocks with at least `min_score`.
GreyImage compute_overlay_cells(const KeyframeGraph& graph, int min_score) {
  constexpr int side = Pyramid::mask_cell_side;
  constexpr int width = CompareBlocks::block_width / side, height = CompareBlocks::block_height / side;
  // The dilation covers a patch at level 1, as for a mask of the input.
  constexpr int radius = patch_side / side;
  const GreyImage& scores = graph.overlay.scores;
  GreyImage cells;
  for (int y = 0; y < scores.height; ++y) {
    for (int x = 0; x < scores.width; ++x) {
      if (scores.at(x, y) < min_score) continue;
      if (cells.pixels() == 0)
        cells = {(graph.camera.width + side - 1) / side, (graph.camera.height + side - 1) / side};
      fill_rectangle(cells, {width * x - radius, height * y - radius},
                     {width * (x + 1) - 1 + radius, height * (y + 1) - 1 + radius}, 1);
    }
  }
  return cells;
}

void add_masked_cells(const GreyImage& cells, Pyramid& pyramid) {
  if (pyramid.masked_cells.pixels() == 0) {
    pyramid.masked_cells = cells;
    return;
  }
  for (std::size_t i = 0; i < cells.pixels(); ++i) pyramid.masked_cells.values[i] |= cells.values[i];
}

/// Masks the confirmed blocks in the latest keyframes, and removes the observations of their patches there.
void remove_overlay_patches(KeyframeGraph& graph) {
  const Pyramid confirmed{.masked_cells = compute_overlay_cells(graph, confirmed_score)};
  const auto remove_observations = [&](Edge& edge) {
    const RollingShutter shutter = graph.get_keyframe_shutter(edge.host);
    std::erase_if(edge.observations, [&](const PatchObservation& observation) {
      Patch& patch = graph.keyframes[edge.host].patches[observation.patch_index];
      if (!confirmed.is_masked(patch.position, shutter)) return false;
      patch.inlier_score = min(patch.inlier_score, -1);
      return true;
    });
  };
  const int first_index = max(static_cast<int>(graph.keyframes.size()) - cleared_keyframe_count, 0);
  for (int i = first_index; i <= graph.get_last_keyframe_index(); ++i) {
    Keyframe& keyframe = graph.keyframes[i];
    if (!keyframe.pyramid.empty()) add_masked_cells(confirmed.masked_cells, keyframe.pyramid);
    for (Edge& edge : keyframe.edges) remove_observations(edge);
  }
  for (TrackedFrame& frame : std::span(graph.frames).subspan(graph.keyframes[first_index].frame_index)) {
    for (Edge& edge : frame.edges) remove_observations(edge);
  }
}

void update_overlay_map(KeyframeGraph& graph, const GreyImage& results) {
  const auto count_blocks = [&](CompareBlocks::Result result) { return std::ranges::count(results.values, result); };
  if (count_blocks(CompareBlocks::changed) <= min_changed_block_ratio * count_blocks(CompareBlocks::unchanged)) return;
  OverlayMap& map = graph.overlay;
  if (map.scores.pixels() == 0) {
    map.scores = {results.width, results.height};
    map.static_counts = {results.width, results.height};
  }
  map.comparison_count += graph.has_depth ? 1 : 0;
  bool has_new_block = false;
  for (std::size_t i = 0; i < results.pixels(); ++i) {
    std::uint8_t& score = map.scores.values[i];
    if (results.values[i] != CompareBlocks::unchanged) {
      score = static_cast<std::uint8_t>(max(score - 1, 0));
    } else if (graph.has_depth) {
      score = static_cast<std::uint8_t>(min(score + 1, max_score));
      has_new_block = has_new_block || score == confirmed_score;
      ++map.static_counts.values[i];
    } else {
      score = 1;
    }
  }
  map.masked_cells = compute_overlay_cells(graph, 1);
  if (has_new_block) remove_overlay_patches(graph);
}

}  // namespace

void mask_overlay(const PyramidBuilder& builder, KeyframeGraph& graph, Pyramid& pyramid) {
  OverlayMap& map = graph.overlay;
  const int keyframe_count = static_cast<int>(graph.keyframes.size());
  const int interval = keyframe_count <= 2 * comparison_interval_keyframes ? 1 : comparison_interval_keyframes;
  const Pyramid& reference = graph.keyframes[max(keyframe_count - 1 - comparison_interval_keyframes, 0)].pyramid;
  if ((!graph.has_depth || keyframe_count >= map.keyframe_count_at_comparison + interval) && !reference.empty()) {
    update_overlay_map(graph, compare_blocks(builder, reference, pyramid));
    map.keyframe_count_at_comparison = keyframe_count;
  }
  add_masked_cells(map.masked_cells, pyramid);
}

Photo compute_overlay_mask(const KeyframeGraph& graph, const Camera& camera) {
  const OverlayMap& map = graph.overlay;
  if (map.comparison_count < min_permanent_comparison_count) return {};
  const FrameIntrinsics intrinsics = graph.make_intrinsics(graph.frames.front().zoom);
  // Returns the input pixel at a position in units of blocks.
  const auto to_input_pixel = [&](double x, double y) {
    const Vec2d position{1 + x * CompareBlocks::block_width, 1 + y * CompareBlocks::block_height};
    const Vec2f stored = intrinsics.undistort({static_cast<float>(position.x), static_cast<float>(position.y)});
    const Vec2d pixel = camera.project(graph.unproject(stored)).value_or(Vec2d{-1, -1});
    return Vec2<int>{static_cast<int>(clamp(pixel.x, -1, camera.width)),
                     static_cast<int>(clamp(pixel.y, -1, camera.height))};
  };
  Photo mask;
  for (int y = 0; y < map.scores.height; ++y) {
    for (int x = 0; x < map.scores.width; ++x) {
      if (map.static_counts.at(x, y) < min_permanent_fraction * map.comparison_count) continue;
      if (mask.pixels() == 0) {
        mask = {camera.width, camera.height};
        std::ranges::fill(mask.values, rgba(255, 255, 255));
      }
      // The margin covers the parts of the overlay that extend into adjacent blocks.
      fill_rectangle(mask, to_input_pixel(x - 0.5, y - 1), to_input_pixel(x + 1.5, y + 2), rgba(0, 0, 0));
    }
  }
  return mask;
}

}  // namespace rayknit::video
