#include "support/view_graphs.h"

#include <algorithm>
#include <map>

#include "rayknit/core/noise.h"
#include "rayknit/core/statistics.h"
#include "rayknit/sfm/build_view_graph.h"

namespace rayknit {
namespace {

struct LandmarkDetection {
  int keypoint = 0;
  /// The direction to the camera, in the frame of the landmark.
  Vec3d direction{0, 0, 0};
  /// Whether the image has a second landmark of this appearance, so that a ratio test rejects both.
  bool is_ambiguous = false;
};

/// The detections of an image by appearance.
using LandmarkDetections = std::map<int, LandmarkDetection>;

Vec3d compute_landmark_tangent(const Landmark& landmark) {
  return normalized(cross(landmark.normal, Vec3d{0.3, 0.1, 1}));
}

std::vector<FeatureMatch> match_detections(const LandmarkDetections& first, const LandmarkDetections& second) {
  // Descriptors match up to a change of viewpoint of about 40 degrees.
  constexpr double min_cosine = 0.75;
  std::vector<FeatureMatch> matches;
  auto other = second.begin();
  for (const auto& [appearance, detection] : first) {
    while (other != second.end() && other->first < appearance) ++other;
    if (other == second.end() || other->first != appearance || detection.is_ambiguous || other->second.is_ambiguous)
      continue;
    if (dot(detection.direction, other->second.direction) > min_cosine)
      matches.push_back({detection.keypoint, other->second.keypoint});
  }
  // Exchanging the partners of two matches in forty makes outliers.
  for (std::size_t i = 20; i < matches.size(); i += 40) std::swap(matches[i].second, matches[i - 7].second);
  return matches;
}

void add_graph_image(const Camera& camera, ViewGraph& graph) {
  const double side = max(camera.width, camera.height);
  const Camera guess{
      CameraModel::simple_radial, camera.width, camera.height, {1.2 * side, camera.width / 2., camera.height / 2., 0}};
  const auto index = std::ranges::find(graph.cameras, guess, &CameraGroup::camera) - graph.cameras.begin();
  if (index == std::ssize(graph.cameras)) graph.cameras.push_back({guess});
  graph.images.push_back({std::to_string(graph.images.size()) + ".jpg", static_cast<int>(index)});
}

}  // namespace

Vec3d CaptureGenerator::sample_normal_vector(double deviation) {
  std::normal_distribution distribution(0., deviation);
  return {distribution(random_), distribution(random_), distribution(random_)};
}

void CaptureGenerator::add_wall(Vec3d corner, Vec3d u, Vec3d v, double relief, int count) {
  const Vec3d normal = normalized(cross(u, v));
  for (int i = 0; i < count; ++i) {
    const Vec3d coordinates{sample_uniform(0, 1), sample_uniform(0, 1), relief * sample_uniform(-1, 1)};
    landmarks.push_back({corner + Mat3d{u, v, normal} * coordinates, normal, static_cast<int>(landmarks.size())});
  }
}

void CaptureGenerator::add_sphere(Vec3d center, int count) {
  for (int i = 0; i < count; ++i) {
    const Vec3d normal = normalized(sample_normal_vector(1));
    landmarks.push_back({center + sample_uniform(0.7, 1.3) * normal, normal, static_cast<int>(landmarks.size())});
  }
}

std::vector<SyntheticView> CaptureGenerator::make_orbit_views(const Camera& camera, Vec3d center, int view_count,
                                                              double arc_rad) {
  std::vector<SyntheticView> views;
  for (int i = 0; i < view_count; ++i) {
    const double angle = arc_rad * i / view_count;
    const Vec3d direction{std::cos(angle), std::sin(angle), sample_uniform(0, 0.4)};
    const Vec3d eye = center + sample_uniform(2.8, 3.4) * direction;
    views.push_back({camera, Pose::look_at(eye, center + sample_normal_vector(0.2), {0, 0, -1})});
  }
  return views;
}

SyntheticCapture CaptureGenerator::make_capture(const Context& context, const std::vector<SyntheticView>& views) {
  constexpr double noise_px = 0.3, detection_rate = 0.85, landmark_radius = 0.02, min_scale_px = 0.8;
  SyntheticCapture capture{views, {}, {}};
  std::vector<LandmarkDetections> detections;
  for (const auto& [camera, pose] : views) {
    add_graph_image(camera, capture.graph);
    ImageFeatures& features = capture.features.emplace_back();
    features.width = camera.width;
    features.height = camera.height;
    LandmarkDetections& image_detections = detections.emplace_back();
    const Vec3d center = pose.centre();
    for (const Landmark& landmark : landmarks) {
      const Vec3d direction = normalized(center - landmark.position);
      if (dot(direction, landmark.normal) < 0.3) continue;
      const Vec3d point = pose * landmark.position;
      const std::optional<Vec2d> pixel = camera.project(point);
      // A polynomial distortion maps rays far from the axis back into the image.
      if (!pixel || point.z < 0.5 * norm(point) || min(pixel->x, pixel->y) < 1 || pixel->x > camera.width - 1 ||
          pixel->y > camera.height - 1)
        continue;
      const double scale = landmark_radius * camera.parameters[0] / point.z;
      if (scale < min_scale_px || sample_uniform(0, 1) > detection_rate) continue;
      const Vec3d tangent = compute_landmark_tangent(landmark);
      const Vec2d tip = camera.project(pose * (landmark.position + landmark_radius * tangent)).value();
      const Vec3d noise = sample_normal_vector(noise_px);
      const Vec3d local_direction{dot(direction, landmark.normal), dot(direction, tangent),
                                  dot(direction, cross(landmark.normal, tangent))};
      const auto [entry, is_new] = image_detections.emplace(
          landmark.appearance, LandmarkDetection{static_cast<int>(features.keypoints.size()), local_direction});
      entry->second.is_ambiguous = !is_new;
      features.keypoints.push_back(
          {static_cast<float>(pixel->x + noise.x), static_cast<float>(pixel->y + noise.y), static_cast<float>(scale),
           static_cast<float>(std::atan2(tip.y - pixel->y, tip.x - pixel->x)), rgba(10, 20, 30)});
    }
  }
  std::vector<PairMatches> matches;
  for (int first = 0; first < std::ssize(views); ++first) {
    for (int second = first + 1; second < std::ssize(views); ++second)
      matches.push_back({{first, second}, match_detections(detections[first], detections[second])});
  }
  mapping::verify_view_graph(context, capture.features, matches, capture.graph);
  return capture;
}

SyntheticCapture CaptureGenerator::make_block_capture(const Camera& camera, int column_count, int row_count) {
  // A view sees about 16 cells of unit size, within `reach` cells of its own.
  constexpr int points_per_cell = 8, reach = 3;
  SyntheticCapture capture;
  std::vector<LandmarkDetections> detections;
  for (int view = 0; view < column_count * row_count; ++view) {
    const int column = view % column_count, row = view / column_count;
    const Vec3d target = Vec3d{1. * column, 1. * row, 0} + sample_normal_vector(0.3);
    const Pose pose = Pose::look_at(Vec3d{1. * column, 1. * row, 4} + sample_normal_vector(0.1), target, {0, 1, 0});
    capture.views.push_back({camera, pose});
    add_graph_image(camera, capture.graph);
    ImageFeatures& features = capture.features.emplace_back(camera.width, camera.height);
    LandmarkDetections& image_detections = detections.emplace_back();
    for (int i = 0; i < square(2 * reach) * points_per_cell; ++i) {
      const int x = column + i / points_per_cell % (2 * reach), y = row + i / points_per_cell / (2 * reach);
      const int id = (y * (column_count + 2 * reach) + x) * points_per_cell + i % points_per_cell;
      const Vec3d offset{sample_white_noise(id, 0), sample_white_noise(id, 1), sample_white_noise(id, 2)};
      const Vec2d pixel = camera.project(pose * (Vec3d{x + 0.5 - reach, y + 0.5 - reach, 0} + 0.5 * offset)).value();
      if (min(pixel.x, pixel.y) < 1 || pixel.x > camera.width - 1 || pixel.y > camera.height - 1) continue;
      const Vec3d noise = sample_normal_vector(0.3);
      image_detections[id] = {static_cast<int>(features.keypoints.size()), {1, 0, 0}};
      features.keypoints.push_back({static_cast<float>(pixel.x + noise.x), static_cast<float>(pixel.y + noise.y)});
    }
  }
  for (int first = 0; first < std::ssize(detections); ++first) {
    for (const int step : {1, column_count, column_count + 1}) {
      if (first + step >= std::ssize(detections)) continue;
      std::vector<FeatureMatch> matches = match_detections(detections[first], detections[first + step]);
      if (!matches.empty())
        capture.graph.pairs.push_back({{first, first + step}, PairConfiguration::uncalibrated, std::move(matches)});
    }
  }
  return capture;
}

Camera make_capture_camera(double focal_length, double distortion) {
  return {CameraModel::simple_radial, 800, 600, {focal_length, 400, 300, distortion}};
}

double compute_max_pose_error(const SyntheticCapture& capture, const Model& model) {
  std::vector<std::pair<Pose, Pose>> pairs;
  std::vector<double> lengths, scales;
  for (const PosedImage& a : model.images) {
    for (const PosedImage& b : model.images) {
      if (a.id >= b.id) continue;
      const auto& [actual, expected] = pairs.emplace_back(
          b.camera_from_world * a.camera_from_world.inverse(),
          capture.views[b.id - 1].camera_from_world * capture.views[a.id - 1].camera_from_world.inverse());
      lengths.push_back(norm(expected.translation));
      if (lengths.back() > 1e-9) scales.push_back(lengths.back() / norm(actual.translation));
    }
  }
  const double median_length = compute_median(lengths), scale = compute_median(scales);
  double error = 0;
  for (const auto& [actual, expected] : pairs) {
    error = std::max(
        {error, norm((actual.rotation * expected.rotation.inverse()).vector()),
         norm(scale * actual.translation - expected.translation) / (norm(expected.translation) + median_length)});
  }
  return error / degree;
}

}  // namespace rayknit
