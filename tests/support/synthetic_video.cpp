#include "support/synthetic_video.h"

#include "rayknit/core/noise.h"
#include "rayknit/geometry/similarity.h"
#include "support/devices.h"

namespace rayknit {
namespace {

/// Returns smooth noise in [-1, 1].
double sample_value_noise(double u, double v) {
  const auto smoothstep = [](double t) { return t * t * (3 - 2 * t); };
  const auto x = static_cast<std::int64_t>(std::floor(u)), y = static_cast<std::int64_t>(std::floor(v));
  const auto interpolate_row = [&](std::int64_t row) {
    return std::lerp(sample_white_noise(1, x, row), sample_white_noise(1, x + 1, row), smoothstep(u - std::floor(u)));
  };
  return std::lerp(interpolate_row(y), interpolate_row(y + 1), smoothstep(v - std::floor(v)));
}

}  // namespace

std::uint8_t render_room_intensity(Vec3d origin, Vec3d ray, const Room& room) {
  const Vec3d p = origin + room(origin, ray).value().distance * ray;
  const double u = p.x + 0.7 * p.z, v = p.y + 0.6 * p.z;
  return static_cast<std::uint8_t>(128 + 45 * sample_value_noise(4 * u, 4 * v) +
                                   35 * sample_value_noise(11 * u, 11 * v) + 30 * sample_value_noise(27 * u, 27 * v));
}

GreyImage render_video_frame(const Pose& world_from_camera, const Camera& camera, const Room& room) {
  GreyImage grey(camera.width, camera.height);
  const bool is_pinhole = camera.is_pinhole();
  const Pinhole pinhole = camera.paraxial();
  get_host_threads().for_each(camera.height, [&](int y) {
    for (int x = 0; x < camera.width; ++x) {
      const Vec2d pixel{x + 0.5, y + 0.5};
      const Vec3d ray =
          world_from_camera.rotation * normalized(is_pinhole ? pinhole.ray(pixel) : camera.ray(pixel).value());
      grey.at(x, y) = render_room_intensity(world_from_camera.translation, ray, room);
    }
  });
  return grey;
}

Pose get_video_pose(int frame_index) {
  const double t = frame_index / 30.;
  return {Rotation::from_vector({-0.1 + 0.1 * std::sin(3 * t), 0.35 - 0.3 * t, 0.1 * t}),
          {-0.6 + 0.8 * t, 0.15 * std::sin(3 * t), -0.3 + 0.2 * std::sin(2 * t)}};
}

const std::vector<VideoFrame>& get_synthetic_video() {
  static const std::vector<VideoFrame> frames = [] {
    std::vector<VideoFrame> rendered(40);
    for (int i = 0; i < std::ssize(rendered); ++i) rendered[i] = {i / 30., render_video_frame(get_video_pose(i))};
    return rendered;
  }();
  return frames;
}

double compute_trajectory_error_m(std::span<const TimedPose> poses, const std::function<Pose(int)>& truth,
                                  ScaleMode scale_mode) {
  std::vector<PointMatch> matches;
  for (const auto& [time, pose] : poses)
    matches.push_back({pose.translation, truth(static_cast<int>(std::lround(30 * time))).translation});
  const Similarity fit = fit_similarity(matches, scale_mode);
  double sum = 0;
  for (const PointMatch& match : matches) sum += square(norm(fit * match.source - match.target));
  return sqrt(sum / static_cast<double>(matches.size()));
}

Photo convert_to_photo(const GreyImage& grey) {
  Photo photo(grey.width, grey.height);
  std::ranges::transform(grey.values, photo.values.begin(), [](unsigned value) { return rgba(value, value, value); });
  return photo;
}

}  // namespace rayknit
