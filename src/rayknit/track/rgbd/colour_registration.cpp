#include "rayknit/track/rgbd/colour_registration.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace rayknit::rgbd {
namespace {

/// Both images are reduced to about this width, at which a depth sensor's silhouettes are accurate to a pixel.
constexpr int working_width = 320;
/// Adjacent depths with a larger ratio lie on different surfaces.
constexpr float min_discontinuity_ratio = 1.1f;
/// A structured-light sensor leaves a shadow beside a silhouette. It may be this many reduced pixels wide.
constexpr int max_shadow_width = 8;
/// Intensity change per pixel, of 255, at which an edge has half the maximum score.
constexpr float edge_contrast = 8;
/// The bounds on the number of silhouette points per axis.
constexpr std::size_t min_point_count = 500, max_point_count = 2000;
/// The estimate must raise the score by this factor. The best of many wrong candidates raises it by up to a tenth.
constexpr double min_score_gain = 1.15;

/// The errors of the colour camera along one image axis. A point on the depth camera's ray r with depth z is on the
/// colour camera's ray (1 + `scale`) r + `shift` - `position_m` / z.
struct AxisError {
  double scale = 0;
  double shift = 0;
  double position_m = 0;
};
/// The search covers these values, which exceed those of the Kinect, the Xtion and the RealSense cameras.
constexpr AxisError max_axis_error{.scale = 0.16, .shift = 0.04, .position_m = 0.06};

/// The strength of a frame's intensity edges across each axis, from 0 to 1.
struct EdgeMaps {
  Pinhole camera;
  std::array<Image<float>, 2> strengths;
};

struct SilhouettePoint {
  const EdgeMaps* maps;
  Vec2f ray;
  float inverse_depth;
};

EdgeMaps compute_edge_maps(const Photo& colour, const Pinhole& camera) {
  const int factor = max(colour.width / working_width, 1);
  const int width = colour.width / factor, height = colour.height / factor;
  Image<float> intensities(width, height);
  for (int y = 0; y < height * factor; ++y) {
    for (int x = 0; x < width * factor; ++x)
      intensities.at(x / factor, y / factor) += static_cast<float>(colour.at(x, y) >> 8 & 255);
  }
  EdgeMaps maps{{width, height, camera.fx / factor, camera.fy / factor, camera.cx / factor, camera.cy / factor},
                {Image<float>(width, height), Image<float>(width, height)}};
  const auto to_strength = [&](float difference) {
    return abs(difference) / (abs(difference) + 4 * edge_contrast * static_cast<float>(factor * factor));
  };
  for (int y = 2; y + 2 < height; ++y) {
    for (int x = 2; x + 2 < width; ++x) {
      const auto differentiate = [&](int dx, int dy) {
        return intensities.at(x + dx, y + dy) - intensities.at(x - dx, y - dy);
      };
      maps.strengths[0].at(x, y) = to_strength(differentiate(1, 0) + differentiate(2, 0));
      maps.strengths[1].at(x, y) = to_strength(differentiate(0, 1) + differentiate(0, 2));
    }
  }
  return maps;
}

/// Returns the points at which a surface ends along `axis`, in front of a farther one.
template <class T>
std::vector<SilhouettePoint> find_silhouettes(const Image<T>& depth, const RgbdSensor& sensor, int axis,
                                              const EdgeMaps& maps) {
  const int step = max(depth.width / working_width, 1), margin = step * (max_shadow_width + 1);
  const auto get_depth = [&](int x, int y) {
    const auto value = static_cast<float>(depth.at(x, y));
    return value > 0 && value != 65535 && std::isfinite(value) ? value : 0;
  };
  std::vector<SilhouettePoint> points;
  for (int y = margin; y + margin < depth.height; y += step) {
    for (int x = margin; x + margin < depth.width; x += step) {
      const float foreground = get_depth(x, y);
      for (const int sign : {-step, step}) {
        const int dx = axis == 0 ? sign : 0, dy = axis == 0 ? 0 : sign;
        float background = 0;
        for (int i = 1; foreground > 0 && background == 0 && i <= max_shadow_width; ++i)
          background = get_depth(x + i * dx, y + i * dy);
        if (!(background > min_discontinuity_ratio * foreground)) continue;
        const Vec3d ray = sensor.depth_camera.ray({x + 0.5 + 0.5 * dx, y + 0.5 + 0.5 * dy});
        const double inverse_depth = sensor.units_per_metre / foreground;
        points.push_back({&maps,
                          {static_cast<float>(ray.x - sensor.colour_position_m.x * inverse_depth),
                           static_cast<float>(ray.y - sensor.colour_position_m.y * inverse_depth)},
                          static_cast<float>(inverse_depth)});
      }
    }
  }
  return points;
}

/// Returns the mean edge strength across `axis` at the points that project into the colour images.
double compute_axis_score(std::span<const SilhouettePoint> points, int axis, const std::array<AxisError, 2>& errors) {
  double sum = 0, count = 0;
  for (const SilhouettePoint& point : points) {
    const auto apply_error = [&](const AxisError& error, float ray) {
      return (1 + error.scale) * ray + error.shift - error.position_m * point.inverse_depth;
    };
    const Pinhole& camera = point.maps->camera;
    const double x = camera.fx * apply_error(errors[0], point.ray.x) + camera.cx;
    const double y = camera.fy * apply_error(errors[1], point.ray.y) + camera.cy;
    if (!(x >= 2 && y >= 2 && x < camera.width - 2 && y < camera.height - 2)) continue;
    sum += point.maps->strengths[axis].at(static_cast<int>(x), static_cast<int>(y));
    ++count;
  }
  // Points that leave the image must not raise the mean of a few others by chance.
  return sum / max(count, 0.75 * static_cast<double>(points.size()));
}

class RegistrationSearch {
 public:
  RegistrationSearch(const Threads& threads, const std::array<std::vector<SilhouettePoint>, 2>& points)
      : threads_(threads), points_(points) {}

  [[nodiscard]] const std::array<AxisError, 2>& get_errors() const { return errors_; }
  [[nodiscard]] double compute_score() const {
    return compute_axis_score(points_[0], 0, errors_) + compute_axis_score(points_[1], 1, errors_);
  }

  /// Takes the best of a grid of errors of one axis, which has `radii` steps to each side of the current ones. The
  /// other axis shares the scale.
  void search_grid(int axis, const AxisError& step, Vec3<int> radii) {
    std::vector<std::array<AxisError, 2>> candidates;
    for (int i = -radii.x; i <= radii.x; ++i) {
      for (int j = -radii.y; j <= radii.y; ++j) {
        for (int k = -radii.z; k <= radii.z; ++k) {
          std::array<AxisError, 2>& errors = candidates.emplace_back(errors_);
          errors[0].scale = errors[1].scale = errors_[0].scale + i * step.scale;
          errors.at(axis).position_m += k * step.position_m;
          // The shift keeps the mean point in place, since the two errors would otherwise form a narrow ridge.
          errors.at(axis).shift += j * step.shift + k * step.position_m * mean_inverse_depth_;
        }
      }
    }
    std::vector<double> scores(candidates.size());
    threads_.for_each(scores.size(),
                      [&](std::size_t i) { scores[i] = compute_axis_score(points_.at(axis), axis, candidates[i]); });
    errors_ = candidates[std::ranges::max_element(scores) - scores.begin()];
  }

 private:
  const Threads& threads_;
  const std::array<std::vector<SilhouettePoint>, 2>& points_;
  double mean_inverse_depth_ = std::transform_reduce(points_[0].begin(), points_[0].end(), 0., std::plus(),
                                                     [](const SilhouettePoint& point) { return point.inverse_depth; }) /
                               static_cast<double>(points_[0].size());
  std::array<AxisError, 2> errors_{};
};

Pinhole get_colour_camera(const RgbdSensor& sensor, const Photo& colour) {
  return sensor.colour_camera.width > 0 ? sensor.colour_camera
                                        : sensor.depth_camera.resized(colour.width, colour.height);
}

}  // namespace

std::optional<RgbdSensor> register_colour_camera(const Threads& threads, const RgbdSensor& sensor,
                                                 std::span<const RgbdFrame> frames) {
  const auto first = std::ranges::find_if(frames, [](const RgbdFrame& frame) { return frame.colour.pixels() > 0; });
  if (sensor.depth_lens || sensor.colour_lens || first == frames.end()) return {};
  const Pinhole camera = get_colour_camera(sensor, first->colour);
  std::vector<EdgeMaps> maps(frames.size());
  std::vector<std::array<std::vector<SilhouettePoint>, 2>> frame_points(frames.size());
  threads.for_each(frames.size(), [&](std::size_t i) {
    if (frames[i].colour.width != camera.width || frames[i].colour.height != camera.height) return;
    maps[i] = compute_edge_maps(frames[i].colour, camera);
    for (const int axis : {0, 1}) {
      frame_points[i].at(axis) = std::visit(
          [&](const auto& depth) { return find_silhouettes(depth, sensor, axis, maps[i]); }, frames[i].depth);
    }
  });
  std::array<std::vector<SilhouettePoint>, 2> points;
  for (const int axis : {0, 1}) {
    std::vector<SilhouettePoint> all_points;
    for (const auto& axes : frame_points) all_points.append_range(axes.at(axis));
    if (all_points.size() < min_point_count) return {};
    const std::size_t count = min(all_points.size(), max_point_count);
    for (std::size_t i = 0; i < count; ++i) points.at(axis).push_back(all_points[i * all_points.size() / count]);
  }

  RegistrationSearch search(threads, points);
  const double initial_score = search.compute_score();
  // The first steps move a point by about two reduced pixels, which is the half width of an edge.
  AxisError step{.scale = 0.02, .shift = 0.008, .position_m = 0.02};
  const auto count_steps = [&](double AxisError::* value) {
    return static_cast<int>(std::lround(max_axis_error.*value / step.*value));
  };
  const int shift_count = count_steps(&AxisError::shift);
  search.search_grid(0, step, {count_steps(&AxisError::scale), shift_count, count_steps(&AxisError::position_m)});
  // The cameras of a sensor are side by side, so the vertical position stays.
  search.search_grid(1, step, {0, shift_count, 0});
  for (int round = 0; round < 3; ++round) {
    step = {step.scale / 2, step.shift / 2, step.position_m / 2};
    search.search_grid(0, step, {2, 2, 2});
    search.search_grid(1, step, {0, 2, 0});
  }
  const auto& [x, y] = search.get_errors();
  if (!(search.compute_score() > min_score_gain * initial_score)) return {};

  RgbdSensor result = sensor;
  const double scale = 1 + x.scale;
  result.colour_camera = {camera.width,
                          camera.height,
                          scale * camera.fx,
                          scale * camera.fy,
                          camera.cx + camera.fx * x.shift,
                          camera.cy + camera.fy * y.shift};
  result.colour_position_m.x += x.position_m / scale;
  return result;
}

}  // namespace rayknit::rgbd
