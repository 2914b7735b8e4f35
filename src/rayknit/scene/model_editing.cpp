#include "rayknit/scene/model_editing.h"

#include <unordered_map>
#include <unordered_set>

namespace rayknit {

SparsePoint& add_point(Model& model, Vec3d position, std::array<std::uint8_t, 3> color) {
  const std::uint64_t id = model.points.empty() ? 1 : model.points.back().id + 1;
  return model.points.emplace_back(SparsePoint{.id = id, .position = position, .colour = color, .track = {}});
}

void add_observation(SparsePoint& point, PosedImage& image, Vec2d pixel) {
  point.track.push_back({image.id, static_cast<std::uint32_t>(image.keypoints.size())});
  image.keypoints.push_back({pixel, point.id});
}

void remove_observations(Model& model, const std::function<bool(std::size_t)>& should_remove) {
  std::unordered_map<std::uint32_t, PosedImage*> images_by_id;
  for (PosedImage& image : model.images) images_by_id[image.id] = &image;
  const auto link_keypoint = [&](Observation observation, std::uint64_t point_id) {
    images_by_id.at(observation.image_id)->keypoints.at(observation.keypoint).point_id = point_id;
  };

  std::size_t observation_index = 0;
  std::size_t point_count = 0;
  for (SparsePoint& point : model.points) {
    std::size_t track_length = 0;
    for (const Observation observation : point.track) {
      if (should_remove(observation_index++)) {
        link_keypoint(observation, no_point);
      } else {
        point.track[track_length++] = observation;
      }
    }
    if (track_length < point.track.size()) {
      if (track_length == 0) continue;
      point.track.resize(track_length);
      // A track may list a keypoint twice, and lose only one of the entries.
      for (const Observation observation : point.track) link_keypoint(observation, point.id);
    }
    std::swap(model.points[point_count++], point);
  }
  model.points.resize(point_count);
}

void keep_images(Model& model, std::span<const int> image_indices) {
  std::unordered_set<std::uint32_t> kept_ids;
  for (const int index : image_indices) kept_ids.insert(model.images.at(index).id);
  std::erase_if(model.images, [&](const PosedImage& image) { return !kept_ids.contains(image.id); });
  for (SparsePoint& point : model.points)
    std::erase_if(point.track, [&](Observation observation) { return !kept_ids.contains(observation.image_id); });
  std::erase_if(model.points, [](const SparsePoint& point) { return point.track.empty(); });
  remove_rigs(model);
}

void remove_rigs(Model& model) {
  model.rigs.clear();
  model.frames.clear();
}

}  // namespace rayknit
