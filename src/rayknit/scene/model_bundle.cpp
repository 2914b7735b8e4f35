#include "rayknit/scene/model_bundle.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <unordered_map>

#include "rayknit/core/error.h"

namespace rayknit {
namespace {

using IndicesById = std::unordered_map<std::uint64_t, int>;

/// Returns the index of the `kind` element `id`, which the element `referrer_id` of `referrer_kind` refers to.
int find_referenced_index(const IndicesById& indices, const char* kind, std::uint64_t id, const char* referrer_kind,
                          std::uint64_t referrer_id) {
  const auto entry = indices.find(id);
  if (entry != indices.end()) return entry->second;
  throw InputError(
      fmt::format("{} {} refers to {} {}, which is not in the model", referrer_kind, referrer_id, kind, id));
}

/// Calls body(rig, sensor) for each rig sensor whose pose is an unknown: the cameras, except each rig's first sensor.
void for_each_free_sensor(auto& rigs, auto body) {
  for (auto& rig : rigs) {
    for (auto& sensor : std::span(rig.mounts).subspan(std::min<std::size_t>(rig.mounts.size(), 1))) {
      if (sensor.sensor.type == SensorType::camera && sensor.sensor_from_rig) body(rig, sensor);
    }
  }
}

/// Adds the model's frames in their order, and then a frame for each image that belongs to none.
void add_bundle_poses(const Model& model, const IndicesById& image_indices, Bundle& bundle) {
  std::map<std::pair<std::uint32_t, std::uint32_t>, int> sensor_indices;
  for_each_free_sensor(model.rigs, [&](const Rig& rig, const RigSensor& sensor) {
    sensor_indices[{rig.id, sensor.sensor.id}] = static_cast<int>(bundle.mounts.size());
    bundle.mounts.push_back({*sensor.sensor_from_rig});
  });
  for (const Frame& frame : model.frames) {
    for (const Capture& capture : frame.captures) {
      if (capture.sensor.type != SensorType::camera) continue;
      BundleImage& image =
          bundle.images[find_referenced_index(image_indices, "image", capture.data_id, "frame", frame.id)];
      const auto sensor = sensor_indices.find({frame.rig_id, capture.sensor.id});
      image.frame = static_cast<int>(bundle.frames.size());
      image.mount = sensor == sensor_indices.end() ? no_mount : sensor->second;
    }
    bundle.frames.push_back({frame.rig_from_world});
  }
  for (std::size_t i = 0; i < bundle.images.size(); ++i) {
    if (bundle.images[i].frame >= 0) continue;
    bundle.images[i].frame = static_cast<int>(bundle.frames.size());
    bundle.frames.push_back({model.images[i].camera_from_world});
  }
}

void add_bundle_points(const Model& model, const IndicesById& image_indices, Bundle& bundle) {
  std::size_t observation_count = 0;
  for (const SparsePoint& point : model.points) observation_count += point.track.size();
  bundle.observations.reserve(observation_count);
  bundle.points.reserve(model.points.size());
  for (const SparsePoint& point : model.points) {
    for (const Observation observation : point.track) {
      const int image_index = find_referenced_index(image_indices, "image", observation.image_id, "point", point.id);
      const std::vector<Keypoint>& keypoints = model.images[image_index].keypoints;
      if (observation.keypoint >= keypoints.size()) {
        throw InputError(fmt::format("point {} refers to keypoint {} of image {}, which has {} keypoints", point.id,
                                     observation.keypoint, observation.image_id, keypoints.size()));
      }
      bundle.observations.push_back({.image = static_cast<std::uint32_t>(image_index),
                                     .point = static_cast<std::uint32_t>(bundle.points.size()),
                                     .pixel = keypoints[observation.keypoint].pixel});
    }
    bundle.points.push_back(point.position);
  }
}

/// Images that share a bundle camera take the camera id of the first of them, or a new id if a different bundle camera
/// already has that one. A rig identifies its sensors by camera id, so with rigs the ids remain and the cameras become
/// equal.
void update_model_cameras(const Bundle& bundle, Model& model) {
  std::unordered_map<std::uint32_t, int> camera_indices;
  std::unordered_map<int, std::uint32_t> camera_ids;
  for (std::size_t i = 0; i < model.images.size(); ++i) {
    const int camera_index = bundle.images[i].camera;
    std::uint32_t& id = model.images[i].camera_id;
    if (model.rigs.empty() && camera_ids.contains(camera_index)) id = camera_ids[camera_index];
    if (camera_indices.emplace(id, camera_index).first->second != camera_index) {
      id = model.cameras.rbegin()->first + 1;
      camera_indices[id] = camera_index;
    }
    camera_ids[camera_index] = id;
    model.cameras[id] = bundle.cameras[camera_index];
  }
}

}  // namespace

Bundle make_bundle(const Model& model) {
  Bundle bundle;
  IndicesById camera_indices;
  for (const auto& [id, camera] : model.cameras) {
    camera_indices[id] = static_cast<int>(bundle.cameras.size());
    bundle.cameras.push_back({camera});
  }
  IndicesById image_indices;
  for (const PosedImage& image : model.images) {
    image_indices[image.id] = static_cast<int>(bundle.images.size());
    bundle.images.push_back(
        {.camera = find_referenced_index(camera_indices, "camera", image.camera_id, "image", image.id), .frame = -1});
  }
  add_bundle_poses(model, image_indices, bundle);
  add_bundle_points(model, image_indices, bundle);
  return bundle;
}

void update_model(const Bundle& bundle, Model& model) {
  update_model_cameras(bundle, model);
  auto sensor_pose = bundle.mounts.begin();
  for_each_free_sensor(model.rigs,
                       [&](const Rig& /*rig*/, RigSensor& sensor) { sensor.sensor_from_rig = sensor_pose++->pose; });
  for (std::size_t i = 0; i < model.frames.size(); ++i) model.frames[i].rig_from_world = bundle.frames[i].pose;
  for (std::size_t i = 0; i < model.images.size(); ++i)
    model.images[i].camera_from_world = bundle.camera_from_world(bundle.images[i]);
  for (std::size_t i = 0; i < model.points.size(); ++i) model.points[i].position = bundle.points[i];
}

}  // namespace rayknit
