#include "rayknit/pipeline/stages/depth_priors.h"

#include <fmt/format.h>

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "rayknit/compute/backend.h"
#include "rayknit/compute/scratch.h"
#include "rayknit/core/error.h"
#include "rayknit/image/undistort.h"
#include "rayknit/io/depth_file.h"
#include "rayknit/io/file/parallel_read.h"
#include "rayknit/scene/model_editing.h"
#include "rayknit/stereo/depth_prior.h"

namespace rayknit::pipeline {
namespace {

Image<float> undistort_depth(const Context& context, const Image<float>& depth, const Camera& camera,
                             const Pinhole& view) {
  const Camera source = camera.resized(depth.width, depth.height);
  const double scale = source.paraxial().fx / view.fx;
  const Pinhole target =
      view.resized(max(static_cast<int>(scale * view.width), 1), max(static_cast<int>(scale * view.height), 1));
  Scratch scratch(context.get_arena());
  auto* device_result = scratch.allocate<float>(target.pixels());
  Undistorter(context, source, target).resample_depth(scratch.upload(depth.values), device_result);
  Image<float> result(target.width, target.height);
  context.backend().download(result.values.data(), device_result, target.pixels() * sizeof(float));
  return result;
}

}  // namespace

std::vector<Image<float>> read_depth_priors(const Context& context, const PosedImages& images, StereoPlan& plan) {
  const std::vector<Path>& paths = images.depth_prior_paths;
  if (plan.faces.size() != paths.size()) {
    throw InputError(fmt::format(
        "`depth` needs cameras with a field of view below 120 degrees; wider ones split the {} images into {} views",
        paths.size(), plan.faces.size()));
  }
  std::unordered_map<std::uint32_t, std::vector<Vec3d>> points_by_image_id;
  for (const PosedImage& image : plan.model.images) points_by_image_id[image.id];
  for (const SparsePoint& point : plan.model.points) {
    for (const Observation& observation : point.track)
      points_by_image_id[observation.image_id].push_back(point.position);
  }
  std::vector<Image<float>> depths(plan.views.size());
  std::vector<std::vector<mvs::PriorSample>> samples(depths.size());
  std::mutex device_mutex;
  io::read_in_parallel(context.threads(), depths.size(), [&](std::size_t i) {
    if (paths[i].empty()) return;
    const StereoView& view = plan.views[i];
    Image<float> depth = read_depth_file(paths[i]);
    if (const Camera& camera = images.get_camera(i); !camera.is_pinhole()) {
      const std::scoped_lock lock(device_mutex);
      depth = undistort_depth(context, depth, camera, view.camera);
    }
    samples[i] = mvs::sample_depth_prior(depth, view.camera, view.camera_from_world,
                                         points_by_image_id.at(plan.model.images[i].id));
    depths[i] = std::move(depth);
  });
  mvs::align_depth_priors(context.threads(), samples, depths);
  if (std::ranges::all_of(depths, [](const Image<float>& depth) { return depth.pixels() == 0; })) {
    throw InputError(
        fmt::format("{}: neither it nor any other depth fits the sparse points at any scale and shift; check that they "
                    "belong to these images",
                    std::ranges::max(paths).string()));
  }
  plan.add_warning("images without a depth prior", [&](std::size_t i) { return paths[i].empty(); });
  plan.add_warning("depth priors left out, since they fit no scale and shift",
                   [&](std::size_t i) { return !paths[i].empty() && depths[i].pixels() == 0; });
  return depths;
}

void fit_views_to_depths(std::vector<Image<float>>& depths, StereoPlan& plan) {
  plan.model.cameras.clear();
  remove_rigs(plan.model);
  for (std::size_t i = 0; i < depths.size(); ++i) {
    Pinhole& camera = plan.views[i].camera;
    const Pinhole previous_camera = camera;
    if (depths[i].pixels() > 0 && depths[i].width < camera.width)
      camera = camera.resized(depths[i].width, depths[i].height);
    depths[i] = mvs::resize_depth(depths[i], camera.width, camera.height);
    PosedImage& image = plan.model.images[i];
    image.camera_id = i + 1;
    plan.model.cameras[image.camera_id] = Camera::from(camera);
    for (Keypoint& keypoint : image.keypoints) keypoint.pixel = camera.project(previous_camera.ray(keypoint.pixel));
  }
}

}  // namespace rayknit::pipeline
