#include "rayknit/bundle/sparse/connected_components.h"

#include <algorithm>

#include "rayknit/core/disjoint_sets.h"

namespace rayknit::sparse {

ConnectedComponents::ConnectedComponents(const Bundle& bundle, std::span<const BundleObservation> observations)
    : frame_components(bundle.frames.size(), none),
      sensor_components(bundle.mounts.size(), none),
      point_components(bundle.points.size(), none) {
  // Union-find over the images. Until the components are numbered, the three tables contain image indices.
  DisjointSets sets(bundle.images.size());
  const auto merge_with = [&](int& previous_image, int image) {
    if (previous_image != none) sets.merge_sets(image, previous_image);
    previous_image = image;
  };
  for (int i = 0; i < std::ssize(bundle.images); ++i) {
    merge_with(frame_components[bundle.images[i].frame], i);
    if (bundle.images[i].mount != no_mount) merge_with(sensor_components[bundle.images[i].mount], i);
  }
  for (const BundleObservation& observation : observations)
    merge_with(point_components[observation.point], static_cast<int>(observation.image));

  std::vector<int> image_components(bundle.images.size(), none);
  for (int i = 0; i < std::ssize(bundle.images); ++i) {
    int& component = image_components[sets.find_root(i)];
    if (component == none) {
      component = static_cast<int>(items.size());
      items.emplace_back();
    }
    image_components[i] = component;
    items[component].images.push_back(i);
  }
  for (std::vector<int>* table : {&frame_components, &sensor_components, &point_components}) {
    for (int& entry : *table) entry = entry == none ? none : image_components[entry];
  }
  for (const int component : point_components) {
    if (component != none) items[component].is_observed = true;
  }
  for (const std::uint32_t point : bundle.constant_points) {
    if (point_components[point] != none) items[point_components[point]].has_constant_points = true;
  }
}

std::size_t ConnectedComponents::count_observed() const {
  return std::ranges::count(items, true, &Component::is_observed);
}

}  // namespace rayknit::sparse
