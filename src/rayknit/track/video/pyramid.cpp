#include "rayknit/track/video/pyramid.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <bit>
#include <cmath>
#include <utility>

#include "rayknit/compute/launch.h"
#include "rayknit/core/error.h"

namespace rayknit::video {
namespace {

/// The approximate number of cells in the corner grid, for any image size.
constexpr double corner_cell_count = 500;
/// In intensity levels per pixel, along a patch's weaker direction.
constexpr float min_corner_gradient = 1;
/// More pixels add time and little accuracy.
constexpr double max_pixel_count = 7e5;
constexpr int min_frame_side = 64;
constexpr int max_frame_side = 16384;
constexpr int min_level_side = 20;
/// The texels before and after each level. Packs read beyond a level's ends while other threads write the next level.
constexpr int level_padding = 4 * max_lane_count;

void validate_camera(const Camera& camera) {
  if (min(camera.width, camera.height) < min_frame_side || max(camera.width, camera.height) > max_frame_side) {
    throw InputError(fmt::format("the camera's size is {} x {}; its width and height must be {} to {} pixels",
                                 camera.width, camera.height, min_frame_side, max_frame_side));
  }
  if (std::ssize(camera.parameters) != get_parameter_count(camera.model) ||
      !std::ranges::all_of(camera.parameters, [](double value) { return std::isfinite(value); }) ||
      min(camera.paraxial().fx, camera.paraxial().fy) < 1) {
    throw InputError(fmt::format(
        "the camera's parameters are {}; model {} requires {} finite values, with the focal length in pixels",
        fmt::join(camera.parameters, " "), get_camera_model_name(camera.model), get_parameter_count(camera.model)));
  }
}

/// Returns how often a frame is halved before level 0. Throws InputError if `camera` is invalid.
int compute_halving_count(const Camera& camera) {
  validate_camera(camera);
  int count = 0;
  while (1. * (camera.width >> count) * (camera.height >> count) > max_pixel_count &&
         min(camera.width, camera.height) >> count >= 2 * min_frame_side) {
    ++count;
  }
  return count;
}

/// Crops the right and bottom edges to a multiple of 2^`halving_count` first.
Camera downsample_camera(Camera camera, int halving_count) {
  camera.width = camera.width >> halving_count << halving_count;
  camera.height = camera.height >> halving_count << halving_count;
  return camera.resized(camera.width >> halving_count, camera.height >> halving_count);
}

}  // namespace

PyramidBuilder::PyramidBuilder(const Context& context, const VideoCamera& camera)
    : context_(context),
      camera_(compute_undistorted_pinhole(downsample_camera(camera.camera, compute_halving_count(camera.camera)))) {
  if (min(camera_.width, camera_.height) < min_frame_side) {
    throw InputError(fmt::format("the undistorted frame size is {} x {} (minimum side: {}); check the calibration",
                                 camera_.width, camera_.height, min_frame_side));
  }
  const auto add_source = [&](const Camera& input) {
    const int halving_count = compute_halving_count(input);
    const Camera downsampled = downsample_camera(input, halving_count);
    Source& source = sources_.emplace_back(Source{{input.width, input.height}, halving_count, downsampled, {}});
    if (!downsampled.is_pinhole() || downsampled.paraxial() != camera_)
      source.undistorter.emplace(context, downsampled, camera_);
  };
  add_source(camera.camera);
  if (camera.second) add_source(camera.second->camera);
  for (Level level{camera_.width, camera_.height, level_padding};
       min(level.width, level.height) >= min_level_side && levels_.size() < max_level_count;
       level = {level.width / 2, level.height / 2, level.offset + level.width * level.height + level_padding}) {
    levels_.push_back(level);
  }
}

void PyramidBuilder::build_pyramid(const GreyImage& image, RigCamera rig_camera, Pyramid& pyramid) const {
  const Source& source = sources_.at(std::to_underlying(rig_camera));
  if (image.width != source.size.x || image.height != source.size.y) {
    throw InputError(fmt::format("the frame's size is {} x {}, but its camera's size is {} x {}", image.width,
                                 image.height, source.size.x, source.size.y));
  }
  if (image.channels != 1) throw InputError(fmt::format("the frame has {} channels; expected 1", image.channels));
  const Level& last = levels_.back();
  if (pyramid.empty())
    pyramid.texels = {context_, std::size_t{1} * last.offset + last.width * last.height + level_padding};
  Scratch scratch(context_.get_arena());
  auto* bytes = scratch.allocate<std::uint8_t>(image.pixels() + level_padding);
  context_.backend().upload(bytes, image.values.data(), image.pixels());
  const auto allocate_level = [&](const Level& level, int halving_count) {
    if (halving_count == source.halving_count && !source.undistorter) return pyramid.texels.data();
    return scratch.allocate_zeroed<Texel>(std::size_t{1} * level.width * level.height + 2 * level_padding);
  };
  Level level{image.width, image.height, level_padding};
  Texel* texels = allocate_level(level, 0);
  launch(context_, {level.width, level.height}, ConvertToTexels{bytes, texels + level_padding, level.width});
  const auto downsample_into = [&](Texel* output, const Level& coarser) {
    launch(context_, {coarser.width, coarser.height},
           DownsampleTexels{.input = texels, .input_level = level, .output = output, .output_level = coarser});
    texels = output;
    level = coarser;
  };
  for (int i = 1; i <= source.halving_count; ++i) {
    const Level coarser{level.width / 2, level.height / 2, level_padding};
    downsample_into(allocate_level(coarser, i), coarser);
  }
  if (source.undistorter)
    source.undistorter->resample_image(texels + level_padding, pyramid.texels.data() + level_padding);
  texels = pyramid.texels.data();
  level = levels_.front();
  for (std::size_t i = 1; i < levels_.size(); ++i) downsample_into(texels, levels_[i]);
}

GreyImage PyramidBuilder::compute_masked_cells(const GreyImage& mask) const {
  if (mask.pixels() == 0) return {};
  const Source& source = sources_.front();
  if (mask.width != source.size.x || mask.height != source.size.y) {
    throw InputError(fmt::format("the frame's mask is {} x {}, but its camera's size is {} x {}", mask.width,
                                 mask.height, source.size.x, source.size.y));
  }
  // A block of the input is masked if any of its pixels is. It covers about one cell.
  constexpr int cell_side = Pyramid::mask_cell_side;
  const int block_side = cell_side << source.halving_count;
  GreyImage masked_blocks(mask.width / block_side + 1, mask.height / block_side + 1);
  for (int y = 0; y < mask.height; ++y) {
    for (int x = 0; x < mask.width; ++x) {
      if (mask.at(x, y) == 0) masked_blocks.at(x / block_side, y / block_side) = 1;
    }
  }
  // The dilation covers a patch at level 1, the coarsest that gives a final match.
  constexpr int radius = patch_side / cell_side;
  GreyImage cells((camera_.width + cell_side - 1) / cell_side, (camera_.height + cell_side - 1) / cell_side);
  for (int y = 0; y < cells.height; ++y) {
    for (int x = 0; x < cells.width; ++x) {
      Vec2d pixel{cell_side * (x + 0.5), cell_side * (y + 0.5)};
      if (source.undistorter) pixel = source.downsampled_camera.project(camera_.ray(pixel)).value_or(pixel);
      if (masked_blocks.at(static_cast<int>(clamp(pixel.x / cell_side, 0, masked_blocks.width - 1)),
                           static_cast<int>(clamp(pixel.y / cell_side, 0, masked_blocks.height - 1))) == 0)
        continue;
      for (int row = max(y - radius, 0); row <= min(y + radius, cells.height - 1); ++row)
        std::fill(&cells.at(max(x - radius, 0), row), &cells.at(min(x + radius, cells.width - 1), row) + 1, 1);
    }
  }
  return cells;
}

Corners PyramidBuilder::detect_corners(const Pyramid& pyramid) const {
  const Level& level = levels_[1];
  const int cell_side = clamp(static_cast<int>(std::sqrt(level.width * level.height / corner_cell_count)), 4,
                              DetectCorners::max_cell_side);
  const int column_count = (level.width - 8) / cell_side + 1;
  const int cell_count = column_count * ((level.height - 8) / cell_side + 1);
  Scratch scratch(context_.get_arena());
  const DetectCorners kernel{.pyramid = pyramid.texels.data(),
                             .level = level,
                             .cell_side = cell_side,
                             .column_count = column_count,
                             .best_keys = scratch.allocate_zeroed<int>(cell_count)};
  launch_warps(context_, cell_count, kernel);
  std::vector<int> keys(cell_count);
  context_.backend().download(keys.data(), kernel.best_keys, cell_count * sizeof(int));

  const auto compute_center = [&](int cell, int offset) {
    return static_cast<float>(2 * (2 + cell * cell_side + offset)) + (patch_side - 1) / 2.f;
  };
  // A prime stride above `cell_count` visits every cell once.
  constexpr int stride = 104'729;
  Corners corners;
  for (std::int64_t step = 0; step < cell_count; ++step) {
    const int i = static_cast<int>(step * stride % cell_count);
    const float gradient = std::sqrt(std::bit_cast<float>(keys[i] & ~255));
    const Vec2f position{compute_center(i % column_count, keys[i] & 15),
                         compute_center(i / column_count, keys[i] >> 4 & 15)};
    if (pyramid.is_masked(position)) continue;
    corners.sharpness += gradient / static_cast<float>(cell_count);
    if (gradient >= min_corner_gradient) corners.positions.push_back(position);
  }
  return corners;
}

}  // namespace rayknit::video
