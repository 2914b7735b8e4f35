#include "rayknit/surface/tsdf/render.h"

#include <fmt/format.h>

#include "rayknit/compute/buffer.h"
#include "rayknit/surface/tsdf/ray_cast.h"

namespace rayknit {

Rendering render(const Volume& volume, const Pinhole& camera, const Pose& world_from_camera) {
  if (min(camera.width, camera.height) < 1 || max(camera.width, camera.height) > max_image_side) {
    throw InputError(fmt::format("camera is {} x {} pixels, and must have 1 to {} pixels per side", camera.width,
                                 camera.height, max_image_side));
  }
  const Buffer<Float4> buffer(volume.context(), camera.pixels());
  surface::ray_cast(volume, camera, world_from_camera, buffer.data());
  const Array<Float4> pixels = buffer.download_first(camera.pixels());
  Rendering result{.depth = {camera.width, camera.height},
                   .normal = {camera.width, camera.height, 3},
                   .shaded = {camera.width, camera.height}};
  volume.context().threads().for_each(camera.height, [&](int y) {
    for (int x = 0; x < camera.width; ++x) {
      const Float4& hit = pixels[std::size_t{1} * y * camera.width + x];
      result.normal.at(x, y, 0) = hit.x;
      result.normal.at(x, y, 1) = hit.y;
      result.normal.at(x, y, 2) = hit.z;
      result.depth.at(x, y) = hit.w;
      const double diffuse = max(-dot(normalized(camera.ray({x + 0.5, y + 0.5})), Vec3d{hit.x, hit.y, hit.z}), 0.);
      const double specular = square(square(square(max(2 * diffuse * diffuse - 1, 0.))));
      const auto intensity = static_cast<unsigned>(hit.w > 0 ? 255 * (0.2 + 0.65 * diffuse + 0.15 * specular) : 0);
      result.shaded.at(x, y) = rgba(intensity, intensity, intensity);
    }
  });
  return result;
}

}  // namespace rayknit
