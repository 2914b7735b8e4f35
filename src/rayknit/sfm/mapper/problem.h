#pragma once

// The mapper's form of a view graph: images in an order that depends only on their content, and edges by strength.
// The images of a large problem are in bisection order: see image_ranges.h.

#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "rayknit/core/timer.h"
#include "rayknit/sfm/map_images.h"

namespace rayknit::mapping {

struct ProblemImage {
  /// The index in ViewGraph::images.
  int input_index = 0;
  const ImageFeatures* features = nullptr;
  const ViewGraphImage* metadata = nullptr;
  /// The unit of all thresholds in pixels, in the image's own pixels. Keypoints of large images are less precise.
  double pixel_size = 1;
  /// East, north and up from Problem::geodetic_origin.
  std::optional<Vec3d> gps_position = {};

  [[nodiscard]] Vec2d get_pixel(int keypoint) const {
    return {features->keypoints[keypoint].x, features->keypoints[keypoint].y};
  }
  /// Returns the first of the consecutive keypoints that differ from `keypoint` only in their orientation.
  [[nodiscard]] int find_first_coincident_keypoint(int keypoint) const {
    const std::vector<FeatureKeypoint>& all = features->keypoints;
    while (keypoint > 0 && all[keypoint - 1].x == all[keypoint].x && all[keypoint - 1].y == all[keypoint].y) --keypoint;
    return keypoint;
  }
  /// Returns the index of the keypoint's cell in a grid of `grid_side` x `grid_side` cells.
  [[nodiscard]] int find_grid_cell(int keypoint, int grid_side) const {
    const Vec2d pixel = get_pixel(keypoint);
    return static_cast<int>(clamp(pixel.y * grid_side / features->height, 0., grid_side - 1.)) * grid_side +
           static_cast<int>(clamp(pixel.x * grid_side / features->width, 0., grid_side - 1.));
  }
};

struct Edge {
  /// Indices in Problem::images, with first < second.
  int first = 0, second = 0;
  /// The pair's inliers. Of consecutive keypoints at one position, only the first occurs.
  std::span<const FeatureMatch> matches = {};
  const TwoViewGeometry* geometry = nullptr;
  /// Whether `first` is the second image of `geometry`.
  bool is_swapped = false;
  /// How likely the two images are to show the same surfaces, relative to other edges.
  double strength = 0;

  [[nodiscard]] ImagePair get_images() const { return {first, second}; }
  /// Returns the stride that visits at most `max_count` of the matches.
  [[nodiscard]] std::size_t get_sample_stride(std::size_t max_count) const {
    return (matches.size() - 1) / max_count + 1;
  }
};

/// What all problems of one call report.
struct MappingLog {
  std::vector<StepTime> step_times;
  /// For each of ViewGraph::images, why the first attempt left it unregistered.
  std::vector<std::optional<UnregisteredReason>> reasons;
  /// The fraction of the images whose components are finished.
  double progress = 0;
};

struct Problem {
  const Context& context;
  const MapOptions& options;
  std::span<const CameraGroup> camera_groups;
  MappingLog& log;
  std::optional<Vec3d> geodetic_origin = {};
  std::vector<ProblemImage> images = {};
  /// In order of decreasing strength. Each has at least one match.
  std::vector<Edge> edges = {};
  /// For each image, the total keypoint count of the images before it; then the total of all images.
  std::vector<int> keypoint_offsets = {};
  std::shared_ptr<const std::vector<std::vector<FeatureMatch>>> match_storage = {};

  [[nodiscard]] int get_image_count() const { return static_cast<int>(images.size()); }
  [[nodiscard]] int get_edge_count() const { return static_cast<int>(edges.size()); }
};

/// Adds the duration of its scope to a step's total.
class StepTimer {
 public:
  StepTimer(MappingLog& log, std::string_view name);
  StepTimer(const StepTimer&) = delete;
  StepTimer& operator=(const StepTimer&) = delete;
  ~StepTimer() { log_.step_times[step_index_].seconds += timer_.get_elapsed_seconds(); }

 private:
  MappingLog& log_;
  std::size_t step_index_;
  Timer timer_;
};

/// Throws InputError if `features` and `graph` do not agree, or contain an index out of range or an invalid value.
void validate_view_graph(const Context& context, std::span<const ImageFeatures> features, const ViewGraph& graph);

/// Returns the problem of the images at `input_indices` of `graph`. It refers to all arguments but the last.
Problem make_problem(const Context& context, std::span<const ImageFeatures> features, const ViewGraph& graph,
                     const MapOptions& options, MappingLog& log, std::vector<int> input_indices);

/// Returns the connected components of the images for which `is_included` is set, if they have `min_image_count`
/// images.
std::vector<Problem> split_into_components(const Problem& problem, const std::vector<bool>& is_included,
                                           int min_image_count);

}  // namespace rayknit::mapping
