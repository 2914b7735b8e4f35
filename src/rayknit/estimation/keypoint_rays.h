#pragma once

#include <optional>
#include <span>
#include <vector>

#include "rayknit/core/threads.h"
#include "rayknit/scene/view_graph.h"

namespace rayknit::estimation {

/// Converts an image's matched keypoints to unit vectors. These are the camera's bearings if its intrinsics are given,
/// or include distortion from metadata. Otherwise they are those of a pinhole camera whose focal length is the longer
/// side, which conditions F and H.
struct ImageRays {
  const ImageFeatures* features = nullptr;
  const CameraGroup* camera_group = nullptr;
  /// The camera that projects the rays to undistorted pixels.
  Pinhole pinhole = {};
  /// Empty for a camera without known distortion. Zero where there is no ray.
  std::vector<Vec3f> undistorted = {};

  /// Empty if the keypoint is not finite, or the distortion is not invertible there.
  [[nodiscard]] std::optional<Vec3f> get_ray(int keypoint_index) const {
    const FeatureKeypoint& keypoint = features->keypoints[keypoint_index];
    const Vec3f ray =
        undistorted.empty() ? cast<float>(pinhole.ray({keypoint.x, keypoint.y})) : undistorted[keypoint_index];
    const float length = norm(ray);
    return std::isnormal(length) ? std::optional(1 / length * ray) : std::nullopt;
  }
};

/// The rays of the images in a batch of matches. Its size does not depend on the other images.
class KeypointRays {
 public:
  /// Inverts the distortion once for each keypoint in `matches`. `features` and `graph` must outlive the object.
  KeypointRays(const Threads& threads, std::span<const ImageFeatures> features, const ViewGraph& graph,
               std::span<const PairMatches> matches);

  [[nodiscard]] const ImageRays& get_image_rays(int image_index) const { return images_[find_entry(image_index)]; }

 private:
  [[nodiscard]] std::size_t find_entry(int image_index) const;

  /// In ascending order, with an element of `images_` for each.
  std::vector<int> image_indices_;
  std::vector<ImageRays> images_;
};

}  // namespace rayknit::estimation
