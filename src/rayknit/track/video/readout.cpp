#include "rayknit/track/video/readout.h"

#include <array>
#include <span>

#include "rayknit/track/video/intrinsics.h"

namespace rayknit::video {
namespace {

/// Damping suppresses a readout that moves the observations by less than about this distance.
constexpr double readout_damping_px = 1;
constexpr std::size_t max_readout_samples_per_edge = 48;

/// The sum of squared errors as a quadratic function of the change of the readout fraction along one axis.
struct QuadraticCost {
  double gradient = 0;
  double curvature = 1e-30;

  [[nodiscard]] double compute_decrease() const { return square(gradient) / curvature; }
  [[nodiscard]] double compute_minimizer() const { return -gradient / curvature; }
};

/// Weighted sums over the observations of an edge, for one image coordinate.
struct RegressionSums {
  double weight = 1e-30, derivative = 0, error = 0, squared_derivative = 0, product = 0;
};

/// `extent` is the image's size along `axis`.
QuadraticCost compute_readout_cost(const KeyframeGraph& graph, float Vec2f::* axis, int extent) {
  QuadraticCost cost;
  const Vec2f center{static_cast<float>(graph.camera.cx), static_cast<float>(graph.camera.cy)};
  for (const Keyframe& keyframe : graph.keyframes) {
    for (const Edge& edge : keyframe.edges) {
      const PatchReprojector reprojector(graph.camera, graph.get_target_from_host(edge));
      const RollingShutter host_shutter = graph.get_keyframe_shutter(edge.host);
      const RollingShutter target_shutter = graph.get_keyframe_shutter(edge.target);
      std::array<RegressionSums, 2> coordinate_sums;
      for (const PatchObservation& observation :
           std::span(edge.observations).first(min(edge.observations.size(), max_readout_samples_per_edge))) {
        const Patch& patch = graph.keyframes[edge.host].patches[observation.patch_index];
        const Vec2f projected = reprojector.project(patch).position;
        const Vec2f host_flow = host_shutter.compute_flow(patch.position);
        const Vec2f target_flow = target_shutter.compute_flow(observation.position);
        const double robust_weight = 1 / (1 + square(compute_distance(projected, observation.position) / 2));
        for (int i = 0; float Vec2f::* coordinate : {&Vec2f::x, &Vec2f::y}) {
          const double derivative = ((patch.position.*axis - center.*axis) * host_flow.*coordinate -
                                     (observation.position.*axis - center.*axis) * target_flow.*coordinate) /
                                    static_cast<float>(extent);
          const double error = observation.position.*coordinate - projected.*coordinate;
          const double weight = robust_weight * min(observation.weight.*coordinate, 4.f);
          RegressionSums& sums = coordinate_sums.at(i++);
          sums.weight += weight;
          sums.derivative += weight * derivative;
          sums.error += weight * error;
          sums.squared_derivative += weight * square(derivative);
          sums.product += weight * derivative * error;
        }
      }
      // The means are subtracted, since a rotation of the target explains an offset of the whole edge.
      for (const RegressionSums& sums : coordinate_sums) {
        cost.gradient += sums.product - sums.derivative * sums.error / sums.weight;
        cost.curvature += sums.squared_derivative - square(sums.derivative) / sums.weight +
                          sums.weight * square(readout_damping_px / 4);
      }
    }
  }
  return cost;
}

}  // namespace

Vec3f compute_angular_velocity(const KeyframeGraph& graph, std::size_t frame_index) {
  const TrackedFrame& frame = graph.frames[frame_index];
  const auto get_neighbor = [&](std::size_t index) -> const TrackedFrame& {
    return index < graph.frames.size() && graph.is_continuous(frame, graph.frames[index]) ? graph.frames[index] : frame;
  };
  const TrackedFrame &previous = get_neighbor(frame_index - 1), &next = get_neighbor(frame_index + 1);
  if (&previous == &next) return {0, 0, 0};
  const Rotation rotation =
      graph.get_camera_from_world(next).rotation * graph.get_camera_from_world(previous).rotation.inverse();
  return cast<float>(1 / count_intervals(previous.input_index, next.input_index) * rotation.vector());
}

ReadoutStep compute_readout_step(const KeyframeGraph& graph) {
  const int width = graph.camera.width, height = graph.camera.height;
  const QuadraticCost along_x = graph.readout.y == 0 ? compute_readout_cost(graph, &Vec2f::x, width) : QuadraticCost{};
  const QuadraticCost along_y = graph.readout.x == 0 ? compute_readout_cost(graph, &Vec2f::y, height) : QuadraticCost{};
  // Sensors are read along their shorter side, so that axis is preferred by this factor.
  constexpr double shorter_side_preference = 8;
  const double x_preference = width < height ? shorter_side_preference : 1 / shorter_side_preference;
  if (graph.readout.x != 0 || along_x.compute_decrease() * x_preference > along_y.compute_decrease())
    return {{1.f / static_cast<float>(width), 0}, along_x.compute_minimizer()};
  return {{0, 1.f / static_cast<float>(height)}, along_y.compute_minimizer()};
}

void set_readout(const Threads& threads, KeyframeGraph& graph, Vec2f readout) {
  change_camera_model(threads, graph, 0, [&] {
    graph.readout = readout;
    for (std::size_t i = 0; i < graph.frames.size(); ++i)
      graph.frames[i].angular_velocity = compute_angular_velocity(graph, i);
  });
}

}  // namespace rayknit::video
