#pragma once

// The state of one model. Points are not part of it: each step triangulates those that it needs.

#include <cstdint>
#include <optional>
#include <vector>

#include "rayknit/sfm/mapper/problem.h"

namespace rayknit::mapping {

struct EstimatedCamera {
  Camera camera;
  /// The mean of the prior on the parameters. It has the same model.
  Camera prior;
  IntrinsicsSource source = IntrinsicsSource::unknown;
  bool has_free_principal_point = false;
};

enum class EdgeStatus : std::uint8_t {
  /// Nothing confirms yet that the two images show the same surfaces.
  unconfirmed,
  /// The edge is in the maximum spanning tree, or its matches agree with the tracks of other edges or with the poses.
  confirmed,
  /// The edge disagrees with the poses by no more than their drift explains.
  loop_closure,
};

struct Reconstruction {
  std::vector<EstimatedCamera> cameras;
  // These have an element for each image.
  std::vector<int> camera_indices;
  /// camera_from_world, if the image is registered.
  std::vector<std::optional<Pose>> poses;
  /// Why the image was last rejected.
  std::vector<UnregisteredReason> reasons;

  std::vector<EdgeStatus> edge_statuses;
  /// Whether the poses are in the frame of ProblemImage::gps_position.
  bool is_georeferenced = false;

  [[nodiscard]] const EstimatedCamera& get_camera(int image) const { return cameras[camera_indices[image]]; }
  [[nodiscard]] bool is_confirmed(int edge) const { return edge_statuses[edge] != EdgeStatus::unconfirmed; }
  [[nodiscard]] bool has_both_poses(const Edge& edge) const { return poses[edge.first] && poses[edge.second]; }
  [[nodiscard]] int count_registered_images() const;
  /// Returns the number of registered images of each camera.
  [[nodiscard]] std::vector<int> count_camera_uses() const;

  void unregister_image(int image, UnregisteredReason reason);
  /// Gives the image a copy of its camera that no other image uses, and returns it.
  EstimatedCamera& detach_camera(int image);
};

/// An image's camera and pose, in the form that converts keypoints to rays fastest.
class ImageGeometry {
 public:
  /// Refers to `image` and `camera`.
  ImageGeometry(const ProblemImage& image, const Camera& camera, const std::optional<Pose>& camera_from_world);

  /// Returns the unit vector towards a keypoint in the camera's frame.
  [[nodiscard]] Vec3d compute_bearing(int keypoint) const;
  /// Returns the unit vector towards a keypoint in the world's frame.
  [[nodiscard]] Vec3d compute_ray(int keypoint) const { return world_from_camera * compute_bearing(keypoint); }

  bool is_registered;
  Mat3d world_from_camera;
  Vec3d center;
  /// The angle of ProblemImage::pixel_size pixels, in radians.
  double pixel_angle;

 private:
  const ProblemImage* image_;
  const Camera* camera_;
  Vec2d principal_point_;
  Vec2d inverse_focal_length_;
  /// The coefficients k1 and k2, if the camera has no other distortion.
  std::optional<Vec2d> radial_coefficients_;
};

/// The result is valid until the cameras of `reconstruction` change.
std::vector<ImageGeometry> make_image_geometries(const Problem& problem, const Reconstruction& reconstruction);

/// Returns I - `fraction` v v^T. For a unit vector and a fraction of one, it projects onto the plane orthogonal to v.
inline Mat3d make_projector(Vec3d v, double fraction = 1) {
  const Vec3d scaled = fraction * v;
  return {Vec3d{1, 0, 0} - v.x * scaled, Vec3d{0, 1, 0} - v.y * scaled, Vec3d{0, 0, 1} - v.z * scaled};
}

}  // namespace rayknit::mapping
