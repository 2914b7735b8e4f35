#pragma once

// The CUDA implementation of compute/texture_grid.h. cpu/texture_grid.h documents the interface.

namespace rayknit::cuda {

inline constexpr float grid_white = 1;

template <int count, auto get_offset>
class TextureGrid {
 public:
  DEVICE TextureGrid(const Sampler& sampler, Int layer, TexelVector center, TexelVector step_x, TexelVector step_y,
                     Mask /*active*/)
      : sampler_(sampler), layer_(layer), center_(center), step_x_(step_x), step_y_(step_y) {}

  [[nodiscard]] DEVICE Real sample_node(int node_index) const {
    const auto [i, j] = get_offset(node_index);
    const auto dx = static_cast<float>(i), dy = static_cast<float>(j);
    TexelVector node = center_;
    if (i != 0) node = {node.x + dx * step_x_.x, node.y + dx * step_x_.y};
    if (j != 0) node = {node.x + dy * step_y_.x, node.y + dy * step_y_.y};
    return tex2DLayered<float>(sampler_.texture, node.x, node.y, layer_);
  }

 private:
  const Sampler& sampler_;
  Int layer_;
  TexelVector center_, step_x_, step_y_;
};

}  // namespace rayknit::cuda
