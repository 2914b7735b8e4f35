#include "rayknit/estimation/keypoint_rays.h"

#include <algorithm>
#include <array>

namespace rayknit::estimation {
namespace {

ImageRays make_image_rays(const ImageFeatures& features, const CameraGroup& group, int image_index,
                          std::span<const PairMatches* const> pairs) {
  const auto& [camera, source, device] = group;
  const double side = max(camera.width, camera.height);
  const bool has_distortion = source != IntrinsicsSource::unknown && !camera.is_pinhole();
  ImageRays image{&features, &group,
                  source == IntrinsicsSource::given || has_distortion
                      ? camera.paraxial()
                      : Pinhole{camera.width, camera.height, side, side, camera.width / 2., camera.height / 2.}};
  if (!has_distortion) return image;

  const std::vector<FeatureKeypoint>& keypoints = features.keypoints;
  image.undistorted.resize(keypoints.size());
  std::vector<bool> is_computed(keypoints.size());
  for (const PairMatches* pair : pairs) {
    for (const FeatureMatch& match : pair->matches) {
      const int i = pair->pair.first == image_index ? match.first : match.second;
      if (is_computed[i]) continue;
      is_computed[i] = true;
      image.undistorted[i] = cast<float>(camera.ray({keypoints[i].x, keypoints[i].y}).value_or(Vec3d{}));
    }
  }
  return image;
}

}  // namespace

KeypointRays::KeypointRays(const Threads& threads, std::span<const ImageFeatures> features, const ViewGraph& graph,
                           std::span<const PairMatches> matches) {
  for (const auto& [pair, pair_matches] : matches) image_indices_.append_range(std::array{pair.first, pair.second});
  std::ranges::sort(image_indices_);
  image_indices_.erase(std::ranges::unique(image_indices_).begin(), image_indices_.end());
  std::vector<std::vector<const PairMatches*>> pairs_by_entry(image_indices_.size());
  for (const PairMatches& pair : matches) {
    for (const int image : {pair.pair.first, pair.pair.second}) pairs_by_entry[find_entry(image)].push_back(&pair);
  }
  images_.resize(image_indices_.size());
  threads.for_each(images_.size(), [&](std::size_t entry) {
    const int image = image_indices_[entry];
    images_[entry] =
        make_image_rays(features[image], graph.cameras[graph.images[image].camera_index], image, pairs_by_entry[entry]);
  });
}

std::size_t KeypointRays::find_entry(int image_index) const {
  return std::ranges::lower_bound(image_indices_, image_index) - image_indices_.begin();
}

}  // namespace rayknit::estimation
