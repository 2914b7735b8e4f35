#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rayknit/bundle/sparse/adjust.h"
#include "rayknit/georef/summary.h"
#include "rayknit/io/file.h"
#include "rayknit/pipeline/export/map_report.h"
#include "rayknit/stereo/stereo.h"
#include "rayknit/synthetic/scene.h"
#include "rayknit/track/loop_closure/tracking_quality.h"

namespace rayknit {

// The `seconds` of a stage include its setup and its device transfers, and exclude reading and writing files.

struct FeaturesReport {
  /// Unlike other stages, this includes reading and decoding the photos, which overlap with extraction.
  double seconds = 0;
  std::size_t image_count = 0;
  std::size_t feature_count = 0;
  double megapixels = 0;
};

struct MatchReport {
  /// The time of pair selection, matching and verification.
  double seconds = 0;
  std::size_t pair_count = 0;
  std::size_t verified_pair_count = 0;
  std::size_t inlier_count = 0;
};

struct MapReport {
  struct UnregisteredImage {
    std::string name;
    std::string reason;
  };
  struct ModelSummary {
    std::size_t image_count = 0, point_count = 0, observation_count = 0;
    double mean_error_px = 0;
  };
  /// The indices of two entries of `image_names`, and the number of their inlier matches.
  using Edge = std::array<int, 3>;

  double seconds = 0;
  std::size_t image_count = 0;
  /// The number of images in the first model.
  std::size_t registered_image_count = 0;
  /// The images that are not in the first model.
  std::vector<UnregisteredImage> unregistered_images = {};
  /// In the order of their directories, which is by decreasing size.
  std::vector<ModelSummary> models = {};
  /// The cameras of the first model.
  std::vector<Camera> cameras = {};
  /// If the first model is aligned to GPS positions: the latitude, longitude and height of its origin.
  std::optional<Vec3d> geodetic_origin = {};
  /// The view graph's nodes, and for each the index of its model, or -1.
  std::vector<std::string> image_names = {};
  std::vector<int> model_indices = {};
  /// The verified pairs that agree with the models, and the others.
  std::vector<Edge> edges = {}, rejected_edges = {};
};

struct StereoReport {
  double seconds = 0;
  std::size_t views = 0;
  StereoOptions options;
  int levels = 0;
  int batches = 0;
  FilterCounts counts;
  /// The images that have no depth, or far less than their neighbors, which suggests a wrong pose.
  std::vector<std::string> unconfirmed_images = {};

  [[nodiscard]] double megapixels() const { return static_cast<double>(counts.pixels) / 1e6; }
};

struct AdjustReport : AdjustSummary {
  /// The name of each entry of `images`.
  std::vector<std::string> names;
  std::size_t points = 0;
  /// The number of observations for each value of Use.
  std::array<std::size_t, 4> use_counts{};
  /// With GPS priors: the latitude, longitude and height of the result's origin.
  std::optional<Vec3d> geodetic_origin;

  [[nodiscard]] std::size_t count_of(Use use) const { return use_counts.at(static_cast<std::size_t>(use)); }
  [[nodiscard]] double rms_px() const;
};

struct FuseReport {
  double seconds = 0;
  std::size_t points = 0;
};

/// All members except `segments` describe the main segment.
struct VideoReport {
  std::string layout;
  std::string_view method;
  /// False until the last frame has been tracked.
  bool is_complete = false;
  std::size_t keyframes = 0;
  bool is_metric = false;
  Camera camera;
  /// The rolling shutter's readout time as a fraction of the frame interval, or zero.
  double readout = 0;
  std::size_t main_segment = 0;

  struct SegmentSummary {
    std::size_t first_frame, last_frame, frames;
    bool has_parallax;
  };
  std::vector<SegmentSummary> segments = {};
  /// The size of the dense method's point cloud, and the camera of its depth maps.
  std::size_t points = 0;
  std::optional<Camera> map_camera = {};
  /// The number of bundle adjustment solutions that were discarded as non-finite or degenerate.
  std::size_t discarded_solution_count = 0;
  /// Empty unless the video zooms. Then each tracked frame's focal length over that of `camera`.
  std::vector<double> zooms = {};
};

struct TrackReport {
  /// This includes the final adjustment, and no TSDF fusion.
  double seconds = 0;
  std::size_t frames = 0;
  /// Indices of the input frames that have no pose.
  std::vector<std::size_t> lost_frames = {};
  /// The number of RGB-D frames in which neither geometry nor color constrained some degree of freedom.
  std::size_t weak_frames = 0;
  std::optional<VideoReport> video = {};
  /// The verified loops, and the confidence of each input frame.
  TrackingQuality quality = {};

  [[nodiscard]] std::size_t count_loops(LoopKind kind) const;
};

struct MeshReport {
  /// The time of mesh extraction and TSDF fusion.
  double seconds = 0;
  double extraction_seconds = 0;
  std::size_t frames = 0;
  double voxel_size = 0;
  std::size_t vertices = 0;
  std::size_t triangles = 0;
  /// The number of triangles that were in small connected components.
  std::size_t removed_triangles = 0;
  std::size_t tiles = 1;
  /// The number of edges that have one triangle.
  std::size_t boundary_edge_count = 0;
  /// The number of triangles that close holes, and of those that lay outside the crop region.
  std::size_t filled_triangle_count = 0;
  std::size_t cropped_triangle_count = 0;
  /// The parts of `seconds` that closing holes and photometric refinement took.
  double closing_seconds = 0;
  double refinement_seconds = 0;
  /// If the mesh is cropped: x_min, y_min, z_min, x_max, y_max and z_max of a box that contains the region.
  std::vector<double> crop_box = {};
};

struct TextureReport {
  /// This includes `simplification_seconds`.
  double seconds = 0;
  double simplification_seconds = 0;
  std::size_t view_count = 0;
  std::size_t vertex_count = 0;
  std::size_t triangle_count = 0;
  /// The number of triangles that no photo shows.
  std::size_t unseen_triangle_count = 0;
  std::size_t chart_count = 0;
  std::size_t atlas_count = 0;
  /// The side of the largest atlas in texels, and that of a texel in the model's unit.
  int atlas_size = 0;
  double texel_size = 0;
  std::size_t file_bytes = 0;
};

struct RecordingReport {
  std::string layout;
  std::size_t frames = 0;
  double units_per_metre = 0;
  /// The median depth and the fraction of pixels without depth, both of a sample of the frames.
  double median_depth_m = 0;
  double missing_share = 0;
  /// See Recording::is_y_up.
  bool is_y_up = false;
};

/// The capture that a workspace was computed from, and the options that it was opened with. The paths are absolute, and
/// empty for an option that was not set.
struct InputReport {
  std::string path;
  std::string images = {}, masks = {}, calibration = {};
  /// Whether the mesh of an RGB-D recording was fused at the recording's own poses, and not at those of trajectory.txt.
  bool uses_given_poses = false;
};

/// A step of a command, with its files and everything else that the command waited for.
struct TimelineSpan {
  std::string name;
  double start_seconds = 0, seconds = 0;
};

struct Report {
  std::string device;
  std::string device_description;
  int threads = 0;
  double seconds = 0;
  /// The peak resident memory of the process.
  std::size_t peak_memory_bytes = 0;
  /// The peak GPU memory that the context has allocated.
  std::size_t peak_gpu_memory_bytes = 0;
  std::optional<AdjustReport> adjust;
  std::optional<StereoReport> stereo;
  std::optional<FuseReport> fuse;
  std::optional<RecordingReport> recording;
  std::optional<TrackReport> track;
  std::optional<MeshReport> mesh;
  /// The accuracy of the filtered maps, if the ground truth is known.
  std::optional<DepthScore> score;
  NormalScore normal_score;
  std::vector<std::string> warnings;
  /// A description of the work reused from a previous run, or empty.
  std::string resumed;
  int ranks = 1;
  /// A hash of the inputs, the options and the output files, if a later run can reuse these results.
  std::string fingerprint;
  std::optional<FeaturesReport> features;
  std::optional<MatchReport> match;
  std::optional<MapReport> map;
  std::optional<TextureReport> texture;
  /// From this, texture() reads the photos at their full size.
  std::optional<InputReport> input;
  std::optional<georef::GeoreferenceSummary> georeference;
  std::optional<MapExportReport> map_export;
  /// Consecutive spans that add up to `seconds`. Empty for adjust() and convert().
  std::vector<TimelineSpan> timeline;

  /// Returns the origin of the results, if they are in meters east, north and up.
  [[nodiscard]] std::optional<Vec3d> get_geodetic_origin() const;
  /// Sets the device, the total time and the peak memory.
  void finalize(const Context& context, double total_seconds);
  /// Returns the text of report.json. If `previous_json` is such a text, its stages and its input are kept
  /// where this report lacks them.
  [[nodiscard]] std::string json(std::string_view previous_json = {}) const;
};

namespace pipeline {

/// Parses every field that Report::json() writes. Returns nothing if `json` is not such a text, or is damaged.
std::optional<Report> parse_report(std::string_view json);
/// The same for a file, which may be absent.
std::optional<Report> read_report(const Path& path);

}  // namespace pipeline

}  // namespace rayknit
