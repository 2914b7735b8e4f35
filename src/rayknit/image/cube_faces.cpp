#include "rayknit/image/cube_faces.h"

#include <algorithm>
#include <filesystem>
#include <unordered_map>
#include <utility>

#include "rayknit/image/undistort.h"
#include "rayknit/scene/model_editing.h"

namespace rayknit {
namespace {

/// Faces overlap, so that a matching window at the border of one face lies well inside the next.
constexpr double face_half_angle = 48 * degree;

struct CubeFace {
  const char* name;
  Rotation face_from_camera;
  std::uint32_t camera_id;
};

/// Returns the pinhole camera of the part of a face that `camera` covers, or nothing if the part is too small.
std::optional<Pinhole> compute_face_camera(const Camera& camera, const Rotation& face_from_camera) {
  constexpr int step_count = 64;
  const double focal = camera.paraxial().fx;
  const double half_size = focal * std::tan(face_half_angle);
  const double min_cosine = std::cos(compute_max_field_angle(camera));
  Vec2d low{half_size, half_size}, high{-half_size, -half_size};
  for (int i = 0; i <= step_count; ++i) {
    for (int j = 0; j <= step_count; ++j) {
      const Vec2d position{half_size * (2. * i / step_count - 1), half_size * (2. * j / step_count - 1)};
      const Vec3d ray = face_from_camera.inverse() * normalized(Vec3d{position.x, position.y, focal});
      const std::optional<Vec2d> pixel = camera.project(ray);
      if (ray.z < min_cosine || !pixel || min(pixel->x, pixel->y) < 0 || pixel->x > camera.width ||
          pixel->y > camera.height)
        continue;
      low = {min(low.x, position.x), min(low.y, position.y)};
      high = {max(high.x, position.x), max(high.y, position.y)};
    }
  }
  if (min(high.x - low.x, high.y - low.y) < 0.3 * half_size) return {};
  return Pinhole{.width = static_cast<int>(high.x - low.x),
                 .height = static_cast<int>(high.y - low.y),
                 .fx = focal,
                 .fy = focal,
                 .cx = -low.x,
                 .cy = -low.y};
}

/// Adds a camera to `model` for each face that `camera` covers, and returns those faces.
std::vector<CubeFace> add_face_cameras(const Camera& camera, Model& model) {
  constexpr double right_angle = 90 * degree;
  const std::array<std::pair<const char*, Vec3d>, 6> rotation_vectors = {{{"front", {0, 0, 0}},
                                                                          {"left", {0, right_angle, 0}},
                                                                          {"right", {0, -right_angle, 0}},
                                                                          {"up", {-right_angle, 0, 0}},
                                                                          {"down", {right_angle, 0, 0}},
                                                                          {"back", {0, 2 * right_angle, 0}}}};
  std::vector<CubeFace> faces;
  for (const auto& [name, rotation_vector] : rotation_vectors) {
    const Rotation face_from_camera = Rotation::from_vector(rotation_vector);
    const std::optional<Pinhole> face_camera = compute_face_camera(camera, face_from_camera);
    if (!face_camera) continue;
    faces.push_back({name, face_from_camera, model.cameras.rbegin()->first + 1});
    model.cameras[faces.back().camera_id] = Camera::from(*face_camera);
  }
  return faces;
}

/// Adds an image to `model` for each face of `image`. Each observation in `image` is replaced by one in every face
/// that contains the point.
void add_face_images(const PosedImage& image, const std::vector<CubeFace>& faces,
                     const std::unordered_map<std::uint64_t, SparsePoint*>& point_by_id, std::uint32_t& max_image_id,
                     Model& model) {
  const std::filesystem::path name = image.name;
  for (const CubeFace& face : faces) {
    const Pinhole camera = model.cameras.at(face.camera_id).paraxial();
    PosedImage& face_image = model.images.emplace_back(
        PosedImage{.id = ++max_image_id,
                   .camera_id = face.camera_id,
                   .name = (name.parent_path() / name.stem()).string() + '_' + face.name + name.extension().string(),
                   .camera_from_world = Pose{face.face_from_camera} * image.camera_from_world,
                   .keypoints = {}});
    for (const Keypoint& keypoint : image.keypoints) {
      if (!point_by_id.contains(keypoint.point_id)) continue;
      SparsePoint& point = *point_by_id.at(keypoint.point_id);
      std::erase_if(point.track, [&](const Observation& observation) { return observation.image_id == image.id; });
      const Vec3d point_in_face = face_image.camera_from_world * point.position;
      const Vec2d pixel = camera.project(point_in_face);
      if (point_in_face.z <= 0 || min(pixel.x, pixel.y) < 0 || pixel.x > camera.width || pixel.y > camera.height)
        continue;
      add_observation(point, face_image, pixel);
    }
  }
}

}  // namespace

bool is_wide_angle(const Camera& camera) {
  if (camera.is_pinhole()) return false;
  const double angle = 62 * degree;
  if (compute_max_field_angle(camera) < angle) return false;
  const std::optional<Vec2d> right = camera.project({std::tan(angle), 0, 1});
  const std::optional<Vec2d> down = camera.project({0, std::tan(angle), 1});
  return right && down && (right->x < camera.width || down->y < camera.height);
}

PinholeModel convert_to_pinholes(const Threads& threads, const Model& model, int max_image_size, double scale) {
  PinholeModel result{model, {}};
  Model& output = result.model;
  std::map<std::uint32_t, std::vector<CubeFace>> faces_by_camera_id;
  for (const auto& [id, camera] : model.cameras) {
    if (is_wide_angle(camera)) faces_by_camera_id[id] = add_face_cameras(camera, output);
  }
  std::erase_if(faces_by_camera_id, [](const auto& entry) { return entry.second.empty(); });
  std::unordered_map<std::uint64_t, SparsePoint*> point_by_id;
  std::uint32_t max_image_id = 0;
  if (!faces_by_camera_id.empty()) {
    remove_rigs(output);
    for (const auto& [id, faces] : faces_by_camera_id) output.cameras.erase(id);
    for (SparsePoint& point : output.points) point_by_id[point.id] = &point;
    for (const PosedImage& image : model.images) max_image_id = max(max_image_id, image.id);
  }
  std::vector<PosedImage> images = std::exchange(output.images, {});
  for (std::size_t i = 0; i < images.size(); ++i) {
    if (const auto entry = faces_by_camera_id.find(images[i].camera_id); entry != faces_by_camera_id.end()) {
      add_face_images(images[i], entry->second, point_by_id, max_image_id, output);
      for (const CubeFace& face : entry->second) result.faces.push_back({i, face.face_from_camera});
    } else {
      output.images.push_back(std::move(images[i]));
      result.faces.push_back({i});
    }
  }
  output = undistort_model(threads, std::move(output), max_image_size, scale);
  return result;
}

}  // namespace rayknit
