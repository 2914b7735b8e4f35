#include "rayknit/track/video/intrinsics.h"

#include <Eigen/Cholesky>
#include <algorithm>
#include <utility>

namespace rayknit::video {
namespace {

/// Returns the direction that the camera of `graph.initial_camera` assigns to the pixel at which `ray` appears.
Vec3d compute_initial_ray(const KeyframeGraph& graph, Vec3d ray, double zoom) {
  const double factor = zoom * graph.distortion.compute_factor(square(ray.x) + square(ray.y));
  return graph.initial_camera.ray(graph.camera.project({factor * ray.x, factor * ray.y, 1}));
}

/// Fits all parameters of `camera` to the refined projection on a lattice over the pyramid's image, by Gauss-Newton
/// steps.
void fit_camera(const KeyframeGraph& graph, const Camera& input_camera, float zoom, Camera& camera) {
  constexpr int interval_count = 16;
  const FrameIntrinsics intrinsics = graph.make_intrinsics(zoom);
  std::vector<std::pair<Vec3d, Vec2d>> samples;
  for (int y = 0; y <= interval_count; ++y) {
    for (int x = 0; x <= interval_count; ++x) {
      const Vec3d ray =
          graph.unproject(intrinsics.undistort({static_cast<float>(graph.camera.width * x) / interval_count,
                                                static_cast<float>(graph.camera.height * y) / interval_count}));
      if (const auto pixel = input_camera.project(compute_initial_ray(graph, ray, zoom)))
        samples.emplace_back(ray, *pixel);
    }
  }
  const Eigen::Index count = std::ssize(camera.parameters);
  for (int iteration = 0; iteration < 4; ++iteration) {
    Eigen::MatrixXd hessian = Eigen::MatrixXd::Zero(count, count), jacobian(2, count);
    Eigen::VectorXd gradient = Eigen::VectorXd::Zero(count);
    for (const auto& [ray, pixel] : samples) {
      const Vec2d projected = camera.project(ray).value_or(pixel);
      for (Eigen::Index i = 0; i < count; ++i) {
        constexpr double step = 1e-6;
        const double value = std::exchange(camera.parameters[i], camera.parameters[i] + step);
        const Vec2d moved = camera.project(ray).value_or(projected);
        camera.parameters[i] = value;
        jacobian.col(i) << (moved.x - projected.x) / step, (moved.y - projected.y) / step;
      }
      hessian += jacobian.transpose().lazyProduct(jacobian);
      gradient += jacobian.transpose().lazyProduct(Eigen::Vector2d(pixel.x - projected.x, pixel.y - projected.y));
    }
    // The coefficients of a rational model are nearly redundant.
    hessian.diagonal() *= 1 + 1e-6;
    const Eigen::VectorXd step = hessian.ldlt().solve(gradient);
    for (Eigen::Index i = 0; i < count; ++i) camera.parameters[i] += step[i];
  }
}

}  // namespace

void convert_observations(const RollingShutter& previous, const RollingShutter& current, Edge& edge) {
  const float weight_factor = square(current.intrinsics.zoom / previous.intrinsics.zoom);
  for (PatchObservation& observation : edge.observations) {
    observation.position = current.undistort(previous.distort(observation.position));
    observation.weight = {weight_factor * observation.weight.x, weight_factor * observation.weight.y};
  }
}

void change_camera_model(const Threads& threads, KeyframeGraph& graph, std::size_t first_frame_index,
                         const std::function<void()>& change) {
  const auto list_shutters = [&] {
    std::vector<RollingShutter> shutters;
    for (std::size_t i = first_frame_index; i < graph.frames.size(); ++i)
      shutters.push_back(graph.make_shutter(graph.frames[i].angular_velocity, graph.frames[i].zoom));
    return shutters;
  };
  const std::vector<RollingShutter> previous = list_shutters();
  change();
  const std::vector<RollingShutter> current = list_shutters();
  const auto convert_edge = [&](std::size_t frame_index, Edge& edge) {
    if (frame_index < first_frame_index) return;
    convert_observations(previous[frame_index - first_frame_index], current[frame_index - first_frame_index], edge);
  };
  threads.for_each(previous.size(), [&](std::size_t i) {
    const std::size_t frame_index = first_frame_index + i;
    TrackedFrame& frame = graph.frames[frame_index];
    for (Edge& edge : frame.edges) convert_edge(frame_index, edge);
    Keyframe& keyframe = graph.keyframes[frame.keyframe_index];
    if (keyframe.frame_index != frame_index) return;
    for (Patch& patch : keyframe.patches) patch.position = current[i].undistort(previous[i].distort(patch.position));
  });
  // An edge belongs to the later of its keyframes, or to the earlier one if that was tracked backwards from a nearby
  // frame.
  constexpr std::ptrdiff_t max_backward_keyframe_count = 64;
  const auto first_changed = std::ranges::lower_bound(graph.keyframes, first_frame_index, {}, &Keyframe::frame_index);
  const auto first = std::ranges::prev(first_changed, max_backward_keyframe_count, graph.keyframes.begin());
  threads.for_each(graph.keyframes.end() - first, [&](std::size_t i) {
    for (Edge& edge : first[static_cast<std::ptrdiff_t>(i)].edges)
      convert_edge(graph.keyframes[edge.target].frame_index, edge);
  });
}

void set_intrinsics(const Threads& threads, KeyframeGraph& graph, const Pinhole& camera, RadialDistortion distortion) {
  change_camera_model(threads, graph, 0, [&] {
    graph.camera = camera;
    graph.distortion = distortion;
  });
}

Camera compute_refined_camera(const KeyframeGraph& graph, const Camera& input_camera) {
  const double zoom = graph.frames.front().zoom;
  const Pinhole& initial = graph.initial_camera;
  const Pinhole input = input_camera.paraxial();
  const Vec2d center = input.project(initial.ray({graph.camera.cx, graph.camera.cy}));
  const Pinhole refined{input.width,
                        input.height,
                        zoom * graph.camera.fx / initial.fx * input.fx,
                        zoom * graph.camera.fy / initial.fy * input.fy,
                        center.x,
                        center.y};
  const auto [k1, k2] = graph.distortion;
  if (graph.camera == initial && zoom == 1 && graph.distortion.is_zero()) return input_camera;
  if (input_camera.is_pinhole() && !graph.distortion.is_zero())
    return {
        CameraModel::opencv, input.width, input.height, {refined.fx, refined.fy, refined.cx, refined.cy, k1, k2, 0, 0}};
  Camera camera = input_camera;
  std::vector<double> leading_parameters = {refined.fx, refined.fy, refined.cx, refined.cy};
  if (has_one_focal_length(camera.model)) leading_parameters.erase(leading_parameters.begin() + 1);
  std::ranges::copy(leading_parameters, camera.parameters.begin());
  if (!input_camera.is_pinhole()) fit_camera(graph, input_camera, static_cast<float>(zoom), camera);
  return camera;
}

Camera scale_focal_length(Camera camera, double factor) {
  for (int i = 0; i < (has_one_focal_length(camera.model) ? 1 : 2); ++i) camera.parameters[i] *= factor;
  return camera;
}

}  // namespace rayknit::video
