#pragma once

#include <optional>
#include <vector>

#include "rayknit/compute/buffer.h"
#include "rayknit/image/undistort.h"
#include "rayknit/scene/video.h"
#include "rayknit/track/video/kernel_args.h"

namespace rayknit::video {

struct Pyramid {
  /// The side of a cell of `masked_cells`, in pixels of level 0.
  static constexpr int mask_cell_side = 4;

  Buffer<Texel> texels = {};
  /// Nonzero where a patch would overlap a masked pixel. Empty if the frame has no mask. It is in host memory.
  GreyImage masked_cells = {};

  [[nodiscard]] bool empty() const { return texels.size() == 0; }
  [[nodiscard]] bool is_masked(Vec2f position) const {
    return masked_cells.width > 0 &&
           masked_cells.at(static_cast<int>(clamp(position.x / mask_cell_side, 0, masked_cells.width - 1)),
                           static_cast<int>(clamp(position.y / mask_cell_side, 0, masked_cells.height - 1))) != 0;
  }
  /// Tests a stored position of a frame with `shutter`.
  [[nodiscard]] bool is_masked(Vec2f position, const RollingShutter& shutter) const {
    return masked_cells.width > 0 && is_masked(shutter.distort(position));
  }
};

enum class RigCamera { first, second };

struct Corners {
  /// Ordered so that any prefix is spread over the whole image.
  std::vector<Vec2f> positions;
  /// The mean over the grid cells of the best patch's gradient magnitude. Blur lowers it.
  float sharpness = 0;
};

/// Converts a camera's frames to pyramids on the device. Level 0 is undistorted, and is downsampled by powers of two
/// to at most 0.7 megapixels.
class PyramidBuilder {
 public:
  /// Throws InputError if the size or the parameters of a camera are invalid.
  PyramidBuilder(const Context& context, const VideoCamera& camera);

  /// Reuses the memory of `pyramid`. Throws InputError if the size of `image` differs from its camera's.
  void build_pyramid(const GreyImage& image, RigCamera rig_camera, Pyramid& pyramid) const;

  /// Converts the VideoFrame::mask of the first camera to Pyramid::masked_cells. Throws InputError if `mask` is not
  /// empty and its size differs from the camera's.
  [[nodiscard]] GreyImage compute_masked_cells(const GreyImage& mask) const;

  /// Returns the best patch of each grid cell, if it has enough texture and is not masked.
  [[nodiscard]] Corners detect_corners(const Pyramid& pyramid) const;

  [[nodiscard]] const Context& get_context() const { return context_; }
  /// Returns the camera of level 0.
  [[nodiscard]] const Pinhole& get_camera() const { return camera_; }
  [[nodiscard]] const std::vector<Level>& get_levels() const { return levels_; }

 private:
  struct Source {
    Vec2<int> size;
    int halving_count;
    /// The input camera after `halving_count` halvings.
    Camera downsampled_camera;
    std::optional<Undistorter> undistorter;
  };

  const Context& context_;
  Pinhole camera_;
  /// Indexed by RigCamera.
  std::vector<Source> sources_;
  std::vector<Level> levels_;
};

}  // namespace rayknit::video
