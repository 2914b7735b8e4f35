#pragma once

#include "rayknit/io/file.h"
#include "rayknit/io/recording.h"
#include "rayknit/pipeline/adjust.h"
#include "rayknit/pipeline/convert.h"
#include "rayknit/stereo/stereo.h"
#include "rayknit/synthetic/scene.h"
#include "rayknit/track/depth_tracker.h"
#include "rayknit/track/video_tracker.h"

namespace rayknit {

inline constexpr int min_image_size = 16;

/// Whether a depth prior initializes stereo or replaces it.
enum class DepthUse { seed, fuse };
inline constexpr std::array<std::string_view, 2> depth_use_names = {"seed", "fuse"};

/// The options of videos, RGB-D recordings and meshes.
struct SurfaceOptions {
  RecordingOptions recording = {};
  DepthTrackerOptions tracker = {};
  VideoTrackerOptions video = {};
  /// Allows replacing inputs, edited results and files that rayknit did not write.
  bool overwrite = false;
  /// The directory of a video's masks, for track(). The other commands have ReconstructOptions::masks.
  Path masks = {};
  /// Closes the mesh completely, for printing.
  bool watertight = false;
  /// The region that is meshed: "none", "auto" for what an orbit's cameras look at, or the box
  /// "x_min,y_min,z_min,x_max,y_max,z_max" in the model's frame.
  std::string crop = "none";
};

/// The measurements that give a model its position on the Earth, or its unit. docs/georeferencing.md has the formats.
struct GeoreferenceOptions {
  /// Ground control points in OpenDroneMap's format. Empty: the gcp_list.txt beside the images, if there is one and the
  /// poses are estimated or adjusted.
  Path gcp = {};
  /// The names of the points that are only compared with the result, separated by commas. A point whose name starts
  /// with "CHK" is always one.
  std::string check_points = {};
  /// "FIRST,SECOND,METERS": the distance between two cameras, named by their images, or two points that are marked in
  /// `gcp`. Several are separated by semicolons.
  std::string known_distance = {};
  /// Ignores the GPS positions in the photos' metadata.
  bool no_gps = false;
  /// The horizontal standard deviation of the GPS positions; the vertical one is twice that. Zero: the RTK accuracy in
  /// the metadata, or else an estimate from the residuals.
  double gps_accuracy_m = 0;
  /// The same for the control points. Zero: that of a survey, unless the residuals contradict it.
  double gcp_accuracy_m = 0;
};

inline constexpr int default_texture_size = 4096;

/// An option that differs from its default is rejected if no stage of the command reads it for the input.
struct ReconstructOptions {
  /// `fast` also halves the images.
  Quality quality = Quality::balanced;
  std::uint32_t seed = 0;
  /// Larger images are reduced to this many pixels on their longer side. Zero: no limit.
  int max_image_size = 0;
  /// Also write the maps as they are before the filter.
  bool keep_unfiltered = false;
  /// Also write the maps in Gipuma's format.
  bool dmb = false;
  MatchOptions matching = {};
  ViewOptions views = {};
  /// Directories of masks and of depth priors. With `depth_use` alone, the priors are those that the input names.
  Path masks = {};
  Path depth = {};
  std::optional<DepthUse> depth_use = {};
  /// If set, the cameras and sparse points are refined first.
  std::optional<AdjustModelOptions> adjust = {};
  /// For photos, the voxel size applies, in the model's unit, and with `adjust` the fixed focal length.
  SurfaceOptions surface = {};
  /// The directory of a COLMAP model's images. Empty: the images/ nearest above the model.
  Path images = {};
  /// The formats that reconstruct() also exports, each under its export_name().
  std::vector<ExportFormat> to = {};
  /// The maximum size of a trainer's initial cloud.
  std::size_t max_points = ConvertOptions{}.max_points;
  /// Allows replacing inputs, edited results and files that rayknit did not write.
  bool overwrite = false;
  /// As in SfmOptions, for photos without poses. Their calibration file is `surface.recording.calibration`.
  int max_features = 0;
  bool single_camera = false;
  /// As in TextureOptions.
  std::size_t max_triangles = 0;
  int texture_size = default_texture_size;
  /// Whether the exports in `to` have the photos at their original size, and not at that of the depth maps.
  bool full_size_images = false;
  /// For photos, with or without poses.
  GeoreferenceOptions georeference = {};
  /// The coordinate reference system of the maps in `to`: an EPSG code, a PROJ string or WKT. Empty: the UTM zone.
  std::string crs = {};
  /// The side of a cell of the orthophoto and the DSM. Zero: the ground sample distance.
  double resolution_m = 0;
};

struct SfmOptions {
  /// The intrinsics of all photos, which are then not refined. Empty: they are estimated, starting from EXIF.
  Path calibration = {};
  /// The directory of the masks. Empty: the input's masks/, if it has one.
  Path masks = {};
  /// The maximum number of features in a photo. Zero selects the default.
  int max_features = 0;
  /// Whether all photos share one camera, whatever their metadata says.
  bool single_camera = false;
  /// Allows replacing inputs, edited results and files that rayknit did not write.
  bool overwrite = false;
  GeoreferenceOptions georeference = {};
};

struct TextureOptions {
  /// The maximum number of triangles. Zero: the mesh is simplified to an error that the photos cannot resolve.
  std::size_t max_triangles = 0;
  /// The maximum side of an atlas, in texels.
  int texture_size = default_texture_size;
  /// The mesh to texture, in the workspace's frame. Empty: its mesh.ply.
  Path mesh = {};
  /// The input that the workspace was computed from. Empty: the path in its report.
  Path source = {};
  /// The calibration file that `source` was read with. Empty: the one in the report, or the source's own.
  Path calibration = {};
  /// Allows replacing a result that was edited, or that rayknit did not write.
  bool overwrite = false;
};

struct FuseOptions {
  /// Allows replacing a cloud that was edited, or that rayknit did not write.
  bool overwrite = false;
};

// These functions write into an output directory, with the report that they return as report.json and report.html.
// They replace previous results only once all new ones exist. On posed photos or maps, they stay within the context's
// memory, share the work among its ranks, and resume an interrupted run.

/// Converts photos, with or without poses, to undistorted images, depth maps, a cloud, a mesh and a textured mesh; a
/// video to a trajectory and all of those; or an RGB-D recording to a trajectory, a mesh and a textured mesh.
Report reconstruct(const Context& context, const Path& input, const Path& output,
                   const ReconstructOptions& options = {});

/// Estimates the cameras of a directory of photos, and writes them as binary COLMAP models: the largest in sparse/0,
/// and those of further scenes in sparse/1, sparse/2 and so on.
Report sfm(const Context& context, const Path& input, const Path& output, const SfmOptions& options = {});

/// Writes trajectory.txt for a video or an RGB-D recording. A recording's starts at its first given pose, if it has
/// one.
Report track(const Context& context, const Path& input, const Path& output, const SurfaceOptions& options = {});

/// Converts photos or a video to undistorted images and depth maps.
Report stereo(const Context& context, const Path& input, const Path& output, const ReconstructOptions& options = {});

/// Fuses the filtered maps of a workspace, rayknit's or COLMAP's, to a cloud in it.
Report fuse(const Context& context, const Path& workspace, const FuseOptions& options = {});

/// Meshes the maps of a workspace, or a recording at its given poses. `output` may be `input`.
Report mesh(const Context& context, const Path& input, const Path& output, const SurfaceOptions& options = {});

/// Simplifies the mesh of a workspace, textures it from the photos, and writes textured.glb into the workspace.
Report texture(const Context& context, const Path& workspace, const TextureOptions& options = {});

/// Renders the built-in scene into the project output/input, reconstructs it from the photos, and scores the result.
Report demo(const Context& context, const Path& output, const ReconstructOptions& options = {},
            const SyntheticOptions& scene_options = {});

struct PosedMaps {
  /// Has the maps' cameras: undistorted, and reduced as the options ask.
  Model model;
  StereoResult result;
  std::vector<std::string> warnings;
};

/// Computes depth maps in memory, from a photo for each of the model's images. Only the options of stereo apply.
PosedMaps stereo(const Context& context, Model model, std::vector<Photo> photos,
                 const ReconstructOptions& options = {});

struct ProjectOptions {
  /// Allows replacing files that were edited, or that rayknit did not write.
  bool overwrite = false;
};

/// Writes a rendered scene as images/ and sparse/, which reconstruct() reads.
void write_project(const Threads& threads, const Path& directory, const SyntheticScene& scene,
                   const ProjectOptions& options = {});

}  // namespace rayknit
