#include "rayknit/sfm/mapper/model_conversion.h"

#include <algorithm>
#include <cmath>

#include "rayknit/bundle/sparse/residual.h"

namespace rayknit::mapping {
namespace {

void fill_point(const Problem& problem, const Reconstruction& reconstruction, std::span<const TrackElement> track,
                SparsePoint& point) {
  std::array<std::size_t, 3> color_sums{};
  point.track.reserve(track.size());
  for (const auto [image_index, keypoint] : track) {
    const ProblemImage& image = problem.images[image_index];
    const Camera& camera = reconstruction.get_camera(image_index).camera;
    const Vec2d error = sparse::compute_reprojection_error(camera.model, false, camera.parameters.data(),
                                                           *reconstruction.poses[image_index] * point.position,
                                                           image.get_pixel(keypoint))
                            .position;
    point.error_px += std::sqrt(squared_norm(error)) / static_cast<double>(track.size());
    point.track.push_back({static_cast<std::uint32_t>(image.input_index + 1), static_cast<std::uint32_t>(keypoint)});
    for (int channel = 0; channel < 3; ++channel)
      color_sums[channel] += image.features->keypoints[keypoint].color >> 8 * channel & 255;
  }
  for (int channel = 0; channel < 3; ++channel)
    point.colour[channel] = (color_sums[channel] + track.size() / 2) / track.size();
}

}  // namespace

std::vector<Keypoint> make_model_keypoints(const ImageFeatures& features) {
  std::vector<Keypoint> keypoints;
  keypoints.reserve(features.keypoints.size());
  for (const FeatureKeypoint& keypoint : features.keypoints) keypoints.push_back({{keypoint.x, keypoint.y}});
  return keypoints;
}

Model make_model(const Problem& problem, const Reconstruction& reconstruction, const Tracks& points) {
  const StepTimer timer(problem.log, "model");
  std::vector<int> images;
  for (int i = 0; i < problem.get_image_count(); ++i) {
    if (reconstruction.poses[i]) images.push_back(i);
  }
  std::ranges::sort(images, {}, [&](int i) { return problem.images[i].input_index; });

  Model model;
  if (reconstruction.is_georeferenced) model.coordinate_system.geodetic_origin = problem.geodetic_origin;
  std::vector<std::uint32_t> camera_ids(reconstruction.cameras.size());
  std::vector<std::size_t> model_indices(problem.images.size());
  for (const int i : images) {
    std::uint32_t& camera_id = camera_ids[reconstruction.camera_indices[i]];
    if (camera_id == 0) {
      camera_id = model.cameras.size() + 1;
      model.cameras[camera_id] = reconstruction.get_camera(i).camera;
    }
    model_indices[i] = model.images.size();
    const ProblemImage& image = problem.images[i];
    model.images.push_back({static_cast<std::uint32_t>(image.input_index + 1),
                            camera_id,
                            image.metadata->name,
                            *reconstruction.poses[i],
                            {}});
  }
  const Threads& threads = problem.context.threads();
  threads.for_each(images.size(), [&](std::size_t i) {
    model.images[i].keypoints = make_model_keypoints(*problem.images[images[i]].features);
  });
  model.points.resize(points.size());
  threads.for_each_chunk(points.size(), 256, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) {
      SparsePoint& point = model.points[i];
      point.id = i + 1;
      point.position = points.positions[i];
      fill_point(problem, reconstruction, points[i], point);
      for (const auto [image, keypoint] : points[i])
        model.images[model_indices[image]].keypoints[keypoint].point_id = point.id;
    }
  });
  return model;
}

}  // namespace rayknit::mapping
