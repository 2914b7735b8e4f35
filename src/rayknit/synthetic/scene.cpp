#include "rayknit/synthetic/scene.h"

#include <fmt/format.h>

#include "rayknit/core/noise.h"
#include "rayknit/scene/model_editing.h"
#include "rayknit/synthetic/layouts.h"

namespace rayknit {
namespace synthetic {
namespace {

constexpr double max_exposure_change = 0.08;
/// The bound of the uniform sensor noise, in intensity levels.
constexpr double max_sensor_noise = 2;
constexpr int sparse_points_per_view = 200;

/// Feature matching fails on these materials, whose appearance changes with the viewpoint.
bool has_keypoints(World::Material material) {
  return material != World::Material::grass && material != World::Material::leaves;
}

class ViewRenderer {
 public:
  ViewRenderer(const World& world, const Camera& camera, const Pose& camera_from_world)
      : world_(world),
        camera_(camera),
        is_pinhole_(camera.is_pinhole()),
        world_from_camera_(camera_from_world.inverse()) {}

  /// The distance of the hit is its depth, since the ray has z = 1.
  [[nodiscard]] std::optional<World::Hit> trace_pixel(Vec2d pixel) const {
    const std::optional<Vec3d> ray = is_pinhole_ ? camera_.paraxial().ray(pixel) : camera_.ray(pixel);
    return ray ? world_.trace_ray(world_from_camera_.translation, world_from_camera_.rotation * *ray) : std::nullopt;
  }

  [[nodiscard]] Vec3d shade_pixel(Vec2d pixel) const { return get_hit_color(trace_pixel(pixel)); }
  [[nodiscard]] Vec3d get_hit_color(const std::optional<World::Hit>& hit) const {
    return hit ? hit->colour : world_.get_background_colour();
  }

 private:
  const World& world_;
  const Camera& camera_;
  bool is_pinhole_;
  Pose world_from_camera_;
};

void store_hit(const World::Hit& hit, const Pose& camera_from_world, int x, int y, DepthMap& truth) {
  const Vec3f normal = cast<float>(camera_from_world.rotation * hit.normal);
  truth.depth.at(x, y) = static_cast<float>(hit.distance);
  truth.normal.at(x, y, 0) = normal.x;
  truth.normal.at(x, y, 1) = normal.y;
  truth.normal.at(x, y, 2) = normal.z;
  truth.confidence.at(x, y) = 1;
}

/// A pixel's colour is a blend of the rays through its centre and its four corners.
void render_view(const Threads& threads, const World& world, std::uint64_t seed, const PosedImage& image,
                 SyntheticScene& scene) {
  const Camera& camera = scene.model.cameras.at(image.camera_id);
  const ViewRenderer renderer(world, camera, image.camera_from_world);
  const int width = camera.width;
  const int height = camera.height;
  Image<Vec3f> corners(width + 1, height + 1);
  threads.for_each(height + 1, [&](int y) {
    for (int x = 0; x <= width; ++x) corners.at(x, y) = cast<float>(renderer.shade_pixel({1. * x, 1. * y}));
  });

  Photo& photo = scene.photos.emplace_back(width, height);
  DepthMap& truth = scene.truth.emplace_back(DepthMap::blank(width, height));
  const double exposure = 255 * (1 + max_exposure_change * sample_white_noise(seed, -1));
  threads.for_each(height, [&](int y) {
    for (int x = 0; x < width; ++x) {
      const auto hit = renderer.trace_pixel({x + 0.5, y + 0.5});
      const Vec3f corner_sum =
          corners.at(x, y) + corners.at(x + 1, y) + corners.at(x, y + 1) + corners.at(x + 1, y + 1);
      const Vec3d colour = 0.4 * renderer.get_hit_color(hit) + 0.15 * cast<double>(corner_sum);
      const auto quantize = [&](double value, int channel) {
        return static_cast<unsigned>(
            clamp(exposure * value + max_sensor_noise * sample_white_noise(seed, x, y, channel) + 0.5, 0., 255.));
      };
      photo.at(x, y) = rgba(quantize(colour.x, 0), quantize(colour.y, 1), quantize(colour.z, 2));
      if (hit) store_hit(*hit, image.camera_from_world, x, y, truth);
    }
  });
}

/// Adds the point, with a keypoint in each view that observes it, if there are at least two such views.
void add_sparse_point(const World& world, Vec3d position, Model& model) {
  std::vector<std::pair<PosedImage*, Vec2d>> observations;
  for (PosedImage& image : model.images) {
    const Camera& camera = model.cameras.at(image.camera_id);
    const auto pixel = camera.project(image.camera_from_world * position);
    if (!pixel || pixel->x < 0 || pixel->y < 0 || pixel->x >= camera.width || pixel->y >= camera.height) continue;
    if (!world.is_occluded(image.camera_from_world.centre(), position)) observations.emplace_back(&image, *pixel);
  }
  if (observations.size() < 2) return;
  SparsePoint& point = add_point(model, position, {128, 128, 128});
  for (const auto& [image, pixel] : observations) add_observation(point, *image, pixel);
}

}  // namespace

std::vector<DepthMap> render_ground_truth(const Threads& threads, const SyntheticOptions& options) {
  const World world = make_world(options);
  std::vector<DepthMap> maps;
  for (const Camera& camera : options.cameras) {
    const Pose camera_from_world = compute_camera_pose(options, static_cast<int>(maps.size()));
    const ViewRenderer renderer(world, camera, camera_from_world);
    DepthMap& truth = maps.emplace_back(DepthMap::blank(camera.width, camera.height));
    threads.for_each(camera.height, [&](int y) {
      for (int x = 0; x < camera.width; ++x) {
        if (const auto hit = renderer.trace_pixel({x + 0.5, y + 0.5})) store_hit(*hit, camera_from_world, x, y, truth);
      }
    });
  }
  return maps;
}

}  // namespace synthetic

SyntheticScene render_scene(const Threads& threads, const SyntheticOptions& options) {
  using namespace synthetic;
  const World world = make_world(options);
  const int view_count = static_cast<int>(options.cameras.size());
  SyntheticScene scene;
  Model& model = scene.model;
  for (int view_index = 0; view_index < view_count; ++view_index) {
    const std::uint32_t id = view_index + 1;
    model.cameras[id] = options.cameras[view_index];
    model.images.push_back({.id = id,
                            .camera_id = id,
                            .name = fmt::format("view{:02}.jpg", view_index),
                            .camera_from_world = compute_camera_pose(options, view_index),
                            .keypoints = {}});
  }
  for (const PosedImage& image : model.images) {
    const std::uint64_t seed = std::uint64_t{options.seed} << 32 | image.id;
    render_view(threads, world, seed, image, scene);
    const Camera& camera = model.cameras.at(image.camera_id);
    for (int i = 0; i < sparse_points_per_view; ++i) {
      const Vec2d pixel{camera.width * (1 + sample_white_noise(seed, -2, i)) / 2,
                        camera.height * (1 + sample_white_noise(seed, -3, i)) / 2};
      const auto ray = camera.ray(pixel);
      const auto hit = ViewRenderer(world, camera, image.camera_from_world).trace_pixel(pixel);
      if (ray && hit && has_keypoints(hit->material))
        add_sparse_point(world, image.camera_from_world.inverse() * (hit->distance * *ray), model);
    }
  }
  return scene;
}

}  // namespace rayknit
