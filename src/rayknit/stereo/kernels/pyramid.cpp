// The image pyramid.

#include "rayknit/stereo/kernel_args.h"
#include "rayknit/stereo/kernels/pixels.h"

namespace rayknit::RAYKNIT_TARGET {

/// A position on a grid that includes the margin. `column` and `row` are those of the nearest pixel of the image.
struct PaddedPosition {
  int index;
  Int column;
  int row;
  Mask in_margin_or_image, in_image;

  DEVICE PaddedPosition(const LevelView& level, const Lanes& lanes) {
    const ReferenceView& view = level.references[lanes.layer];
    index = (level.first_slot + lanes.layer) * level.layer_size + (lanes.y - margin_px) * level.pitch + lanes.first -
            margin_px;
    column = clamp(lanes.x - margin_px, 0, view.width - 1);
    row = clamp(lanes.y - margin_px, 0, view.height - 1);
    in_margin_or_image = lanes.x < view.width + 2 * margin_px && Mask(lanes.y < view.height + 2 * margin_px);
    in_image = column == lanes.x - margin_px && Mask(row == lanes.y - margin_px);
  }
};

DEVICE void run(const UploadImage& kernel, const Lanes& lanes) {
  const PaddedPosition position(kernel.level, lanes);
  const ReferenceView& view = kernel.level.references[lanes.layer];
  const Int color = gather(kernel.photo, position.column + position.row * view.width);
  const Int alpha = view.has_mask ? 0 : static_cast<int>(0xff000000);
  store(kernel.colors + position.index, color | alpha, position.in_image);
  if (kernel.grays == nullptr) return;
  // The gray value is JPEG's luma, which JPEG stores at full resolution, scaled from 255 to 65535.
  const Real gray = 257.f * dot(unpack_color(color), Vec3<Real>{0.299f, 0.587f, 0.114f});
  store(kernel.grays + position.index, round_to_int(gray), position.in_margin_or_image);
}

DEVICE void run(const Downsample& kernel, const Lanes& lanes) {
  const PaddedPosition position(kernel.level, lanes);
  const LevelView& finer = kernel.finer_level;
  const ReferenceView& view = finer.references[lanes.layer];
  const Int corner =
      (finer.first_slot + lanes.layer) * finer.layer_size + 2 * position.row * finer.pitch + position.column * 2;

  // The filter (1 7 7 1) / 16 aliases less than a box filter, and is nearly as sharp.
  Int gray = 128;
  UNROLL
  for (int i = 0; i < 16; ++i) {
    const int dx = i % 4 - 1;
    const int dy = i / 4 - 1;
    const int weight = (dx == 0 || dx == 1 ? 7 : 1) * (dy == 0 || dy == 1 ? 7 : 1);
    gray += gather(kernel.finer_grays, corner + (dy * finer.pitch + dx)) * weight;
  }
  store(kernel.grays + position.index, gray >> 8, position.in_margin_or_image);

  const Int right = select(position.column * 2 + 1 < view.width, Int(1), Int(0));
  const int down = 2 * position.row + 1 < view.height ? finer.pitch : 0;
  Int any_alpha = 0;
  const auto read_color = [&](Int offset) {
    const Int word = gather(finer.colors, corner + offset);
    any_alpha |= word;
    return unpack_color(word);
  };
  const Int mean =
      pack_color(Real(0.25f) * (read_color(0) + read_color(right) + read_color(down) + read_color(right + down)));
  store(kernel.colors + position.index, clear_alpha_unless(is_opaque(any_alpha), mean), position.in_image);
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(mvs::UploadImage);
RAYKNIT_KERNEL(mvs::Downsample);
