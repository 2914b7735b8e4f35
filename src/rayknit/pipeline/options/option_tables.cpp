// The declaration of every option. To add one, add a member to its struct and a row here, and run
// python/generate_stub.py. A row is: name, member, the groups that read it, help text, constraint.

#include "rayknit/pipeline/options/option_tables.h"

#include "rayknit/pipeline/export/export_formats.h"

namespace rayknit::pipeline {
namespace {

constexpr OptionConstraint non_negative_range = {.min = 0};
constexpr OptionConstraint positive_range = {.min = 0, .is_min_exclusive = true};
constexpr OptionConstraint positive_finite_range = {
    .min = 0, .max = std::numeric_limits<double>::max(), .is_min_exclusive = true};

/// Returns the names of the formats that reconstruct() can write into a workspace.
OptionChoices get_workspace_format_names() {
  static const std::vector<std::string_view> names = [] {
    std::vector<std::string_view> workspace_names;
    for (std::size_t i = 0; i < export_format_names.size(); ++i) {
      if (!get_export_format_row(static_cast<ExportFormat>(i)).workspace_name.empty())
        workspace_names.push_back(export_format_names[i]);
    }
    return workspace_names;
  }();
  return names;
}

// Rows that several structs share.

Option make_overwrite_row(bool& overwrite) {
  return {"overwrite", &overwrite, {}, "Allow replacing inputs, edited results and files that rayknit did not write"};
}

Option make_images_row(Path& images) {
  return {"images",
          {&images, OptionType::directory},
          OptionGroup::posed_image_input,
          "Image directory of a COLMAP model (default: the nearest images/ above the model)"};
}

Option make_calibration_row(Path& calibration) {
  return {"calibration",
          &calibration,
          {OptionGroup::unposed_image_input, OptionGroup::video_input, OptionGroup::rgbd_input},
          "Intrinsics: fx fy cx cy [k1 k2 p1 p2 [k3]], a 3x3 or 4x4 matrix, a COLMAP camera, Open3D's JSON, or "
          "Kalibr's camchain"};
}

Option make_masks_row(Path& masks) {
  return {"masks",
          {&masks, OptionType::directory},
          {OptionGroup::posed_image_input, OptionGroup::unposed_image_input, OptionGroup::video_input},
          "Masks whose black pixels are excluded (default: the input's masks/, and alpha channels)"};
}

Option make_full_size_row(bool& full_size_images) {
  return {"full_size_images", &full_size_images, OptionGroup::exports,
          "Export the photos at their original size, and not at that of the depth maps"};
}

Option make_max_points_row(std::size_t& max_points) {
  return {
      "max_points", &max_points, OptionGroup::exports, "Maximum size of a trainer's initial point cloud", {.min = 1}};
}

// clang-format off
std::vector<Option> list_photo_rows(int& max_features, bool& single_camera) {
  return {
      {"max_features", &max_features, OptionGroup::structure_from_motion,
       "Maximum number of features in a photo (default: 4096)", {.min = 100, .max = 65535}},
      {"single_camera", &single_camera, OptionGroup::unposed_image_input,
       "Use one camera for all photos, whatever their metadata"},
  };
}

std::vector<Option> list_atlas_rows(std::size_t& max_triangles, int& texture_size) {
  return {
      {"max_triangles", &max_triangles, OptionGroup::texturing,
       "Maximum triangle count of the textured mesh (default: from the photos' resolution)", {.min = 4}},
      {"texture_size", &texture_size, OptionGroup::texturing,
       "Maximum side length of a texture atlas in texels", {.min = 256, .max = 16384}},
  };
}

std::vector<Option> list_georeference_rows(GeoreferenceOptions& options) {
  using enum OptionGroup;
  return {
      {"gcp", &options.gcp, georeferencing,
       "Ground control points in OpenDroneMap's format (default: the gcp_list.txt beside the images)"},
      {"check_points", &options.check_points, georeferencing,
       "Comma-separated names of the points that are only compared with the result (default: those named CHK*)"},
      {"known_distance", &options.known_distance, georeferencing,
       "Distance between two cameras or marked points, which sets the scale; several are separated by semicolons"},
      {"no_gps", &options.no_gps, georeferencing,
       "Ignore the GPS positions in the photos' metadata"},
      {"gps_accuracy_m", &options.gps_accuracy_m, georeferencing,
       "Horizontal standard deviation of the GPS positions (default: from the metadata or the residuals)",
       {.min = 1e-4, .max = 1e4, .excludes = "no_gps"}},
      {"gcp_accuracy_m", &options.gcp_accuracy_m, georeferencing,
       "Horizontal standard deviation of the control points (default: that of a survey, or from the residuals)",
       {.min = 1e-4, .max = 1e4}},
  };
}

std::vector<Option> list_map_rows(std::string& crs, double& resolution_m) {
  return {
      {"crs", &crs, OptionGroup::exports,
       "Coordinate reference system of the maps: an EPSG code, a PROJ string or WKT (default: the UTM zone)"},
      {"resolution_m", &resolution_m, OptionGroup::exports,
       "Cell size of the orthophoto and the DSM (default: the ground sample distance)", positive_finite_range},
  };
}

std::vector<Option> list_context_rows(ContextOptions& options) {
  return {
      {"device", &options.device, {},
       "auto, cpu, cuda or cuda:N; auto selects a GPU if one works"},
      {"threads", &options.threads, {},
       "Number of host threads (default: one for each core)", {.min = 1, .max = max_threads}},
      {"memory", &options.memory, {},
       "Memory budget, such as 8G; 0 selects most of the available memory"},
  };
}

/// The rows that SurfaceOptions contributes to ReconstructOptions.
std::vector<Option> list_sequence_rows(SurfaceOptions& options) {
  using enum OptionGroup;
  RecordingOptions& recording = options.recording;
  return {
      make_calibration_row(recording.calibration),
      {"no_depth", &recording.no_depth, video_input,
       "Process an RGB-D recording as a video"},
      {"monocular", &recording.monocular, video_input,
       "Ignore the second camera of a stereo pair"},
      {"fps", &recording.fps, video_input,
       "Frame rate from which timestamps are computed (default: the input's timestamps, or 30)", positive_finite_range},
      {"method", {&options.video.method, track_method_names}, video_tracking,
       "Tracking method; dense also writes keyframe depth maps and a point cloud"},
      {"fixed_focal_length", &options.video.fixed_focal_length, {video_tracking, adjustment},
       "Keep the focal length constant in video tracking and in bundle adjustment"},
      {"units_per_metre", &recording.units_per_metre, {rgbd_input, rgbd_tracking},
       "Depth image units per metre (default: from the layout)", positive_finite_range},
      {"max_depth_m", &options.tracker.max_depth_m, rgbd_tracking,
       "Ignore depths greater than this (default: no limit)", positive_range},
      {"voxel_size", &options.tracker.voxel_size, {rgbd_tracking, meshing},
       "Voxel edge length, in metres or model units (default: from the data)", {.min = 1e-12, .max = 1e12}},
      {"watertight", &options.watertight, {meshing, rgbd_meshing},
       "Close the mesh completely, for printing"},
      {"crop", &options.crop, {meshing, rgbd_meshing},
       "Region to mesh: none, auto for the subject of an orbit, or x_min,y_min,z_min,x_max,y_max,z_max"},
  };
}

std::vector<Option> list_reconstruct_rows(ReconstructOptions& options) {
  using enum OptionGroup;
  MatchOptions& matching = options.matching;
  ViewOptions& views = options.views;
  std::vector<Option> rows = {
      make_overwrite_row(options.overwrite),

      make_images_row(options.images),
      make_masks_row(options.masks),
      {"depth", {&options.depth, OptionType::directory}, posed_image_input,
       "Depth priors from a sensor or a network, at any size, scale and shift"},
      {"depth_use", {&options.depth_use, depth_use_names}, posed_image_input,
       "Initialize stereo from the depth priors, or fuse them without stereo (default: seed)"},

      {"quality", {&options.quality, quality_names}, {view_preparation, stereo},
       "Preset; fast also halves the image size"},
      {"max_image_size", &options.max_image_size, view_preparation,
       "Downscale images to this many pixels on the longer side (default: no limit)", {.min = min_image_size}},
      {"min_angle_deg", &views.min_angle_deg, view_preparation,
       "Minimum angle between the central rays of a view and a source view"},
      {"max_angle_deg", &views.max_angle_deg, view_preparation,
       "Maximum angle between the central rays of a view and a source view"},
      {"depth_min", &views.depth_min, view_preparation,
       "Minimum depth in model units (default: from the sparse points)", positive_finite_range},
      {"depth_max", &views.depth_max, view_preparation,
       "Maximum depth in model units (default: from the sparse points)", positive_finite_range},

      {"seed", &options.seed, stereo,
       "Seed of the random search"},
      {"cost", {&matching.cost, cost_names}, stereo,
       "Matching cost of a window in one source view"},
      {"combine", {&matching.combine, combine_names}, stereo,
       "Aggregation of the source views' costs"},
      {"best_n", &matching.best_n, stereo,
       "Number of lowest source costs that best-n averages", {.min = 1, .max = 7}},
      {"window_size", &matching.window_size, stereo,
       "Odd side length of the window in pixels (default: 9 for ncc, else 15)",
       {.min = 3, .max = max_window_size, .is_odd = true}},
      {"iterations", &matching.iterations, stereo,
       "PatchMatch sweeps in each round (default: by level and quality)", {.min = 1, .max = 100}},
      {"texture_check", &matching.texture_check, stereo,
       "Discard pixels whose window is mostly textureless"},
      {"min_confidence", &matching.min_confidence, stereo,
       "Discard pixels with a lower confidence, which trades coverage for accuracy", {.min = 0, .max = 1}},

      {"keep_unfiltered", &options.keep_unfiltered, map_output,
       "Also write the maps before filtering"},
      {"dmb", &options.dmb, map_output,
       "Also write the maps as Gipuma's .dmb files"},

      {"to", {&options.to, export_format_names}, exports,
       "Also export these comma-separated formats into the output directory",
       {.choices = get_workspace_format_names()}},
      make_max_points_row(options.max_points),
      make_full_size_row(options.full_size_images),

      {"adjust", &options.adjust, adjustment,
       "Refine the cameras by bundle adjustment before stereo"},
  };
  rows.append_range(list_photo_rows(options.max_features, options.single_camera));
  rows.append_range(list_sequence_rows(options.surface));
  rows.append_range(list_atlas_rows(options.max_triangles, options.texture_size));
  rows.append_range(list_georeference_rows(options.georeference));
  rows.append_range(list_map_rows(options.crs, options.resolution_m));
  return rows;
}

std::vector<Option> list_sfm_rows(SfmOptions& options) {
  std::vector<Option> rows = {make_overwrite_row(options.overwrite), make_calibration_row(options.calibration),
                              make_masks_row(options.masks)};
  rows.append_range(list_photo_rows(options.max_features, options.single_camera));
  rows.append_range(list_georeference_rows(options.georeference));
  return rows;
}

std::vector<Option> list_texture_rows(TextureOptions& options) {
  std::vector<Option> rows = {
      make_overwrite_row(options.overwrite),
      {"mesh", &options.mesh, OptionGroup::texturing,
       "PLY, OBJ or STL mesh to texture, in the workspace's frame (default: its mesh.ply)"},
      {"source", {&options.source, OptionType::directory}, OptionGroup::texturing,
       "Photos or RGB-D recording that the workspace was computed from (default: the path in its report)"},
      {"calibration", &options.calibration, OptionGroup::texturing,
       "Calibration file that an RGB-D recording was read with (default: the one in the report)"},
  };
  rows.append_range(list_atlas_rows(options.max_triangles, options.texture_size));
  return rows;
}

std::vector<Option> list_adjust_rows(AdjustModelOptions& options) {
  using enum OptionGroup;
  AdjustOptions& solver = options.solver;
  return {
      make_overwrite_row(options.overwrite),
      {"loss", {&solver.loss, loss_names}, adjustment,
       "Loss function of the reprojection errors"},
      {"loss_scale_px", &solver.loss_scale_px, adjustment,
       "Error above which a robust loss reduces the weight", {.min = 1e-6, .max = 1e6}},
      {"max_error_px", &solver.max_error_px, adjustment,
       "Remove observations with a larger error, and adjust again", positive_range},
      {"fixed_focal_length", &solver.fixed_focal_length, adjustment,
       "Keep all focal lengths constant"},
      {"fixed_distortion", &solver.fixed_distortion, adjustment,
       "Keep all distortion parameters constant"},
      {"fixed_poses", &solver.fixed_poses, adjustment,
       "Keep all poses constant"},
      {"fixed_rigs", &solver.fixed_rigs, adjustment,
       "Keep the cameras' poses within their rigs constant"},
      {"fixed_points", &solver.fixed_points, adjustment,
       "Keep all points constant"},
      {"refine_principal_point", &solver.refine_principal_point, adjustment,
       "Also refine principal points"},
      {"max_iterations", &solver.max_iterations, adjustment,
       "Maximum number of iterations", non_negative_range},
      {"max_seconds", &solver.max_seconds, adjustment,
       "Stop after this time and keep the current solution (default: no limit)", non_negative_range},
      {"tolerance", &solver.tolerance, adjustment,
       "Stop when a step reduces the cost by less than this fraction (default: by problem size)", non_negative_range},
      {"linear_solver", {&solver.linear_solver, linear_solver_names}, adjustment,
       "Solver of the reduced camera system"},
      {"distortion", {&options.distortion, distortion_names}, adjustment,
       "Convert all cameras to one focal length and this radial distortion model"},
      {"shared_intrinsics", &options.shared_intrinsics, adjustment,
       "Use one camera for all images"},
      {"intrinsics_groups", &options.intrinsics_groups, adjustment,
       "Lines of NAME GROUP; the images of a group share one camera", {.excludes = "shared_intrinsics"}},
      {"constant_images", &options.constant_images, adjustment,
       "Names of the images to keep constant, one on each line"},
      {"constant_points", &options.constant_points, adjustment,
       "IDs of the points to keep constant, one on each line"},
      {"priors", &options.priors, adjustment,
       "Camera position priors: lines of NAME X Y Z [uncertainty]"},
      {"gps", &options.gps, adjustment,
       "Camera position priors: lines of NAME LATITUDE LONGITUDE HEIGHT [uncertainty]", {.excludes = "priors"}},
  };
}

std::vector<Option> list_convert_rows(ConvertOptions& options) {
  std::vector<Option> rows = {
      make_overwrite_row(options.overwrite),
      {"to", {&options.to, export_format_names}, OptionGroup::exports,
       "Output format (default: from the output's extension)"},
      make_max_points_row(options.max_points),
      make_images_row(options.images),
      make_full_size_row(options.full_size_images),
  };
  rows.append_range(list_map_rows(options.crs, options.resolution_m));
  return rows;
}
// clang-format on

std::vector<Option> list_surface_rows(SurfaceOptions& options) {
  std::vector<Option> rows = list_sequence_rows(options);
  rows.push_back({"masks",
                  {&options.masks, OptionType::directory},
                  OptionGroup::video_input,
                  "Masks of a video, whose black pixels are not tracked (default: the input's masks/)"});
  rows.push_back(make_overwrite_row(options.overwrite));
  return rows;
}

std::vector<Option> list_fuse_rows(FuseOptions& options) { return {make_overwrite_row(options.overwrite)}; }

std::vector<Option> list_scene_rows(SyntheticOptions& options) {
  return {{"scene", {&options.kind, scene_names}, {}, "Scene to render"},
          {"true_cameras", &options.true_cameras, {}, "Use the true cameras instead of estimating them"}};
}

std::vector<Option> list_model_format_rows(std::optional<BundleFormat>& format) {
  return {
      {"to", {&format, bundle_format_names}, {}, "Output format (default: from the output's name, else the input's)"}};
}

template <class... Options>
std::vector<std::string_view> list_row_names(Options... options) {
  std::vector<std::string_view> names;
  for (const OptionTable& table : {make_option_table(options)...}) {
    for (const Option& option : table) names.push_back(option.name);
  }
  return names;
}

}  // namespace

OptionTable make_option_table(ContextOptions& options) { return {options, list_context_rows}; }
OptionTable make_option_table(ReconstructOptions& options) { return {options, list_reconstruct_rows}; }
OptionTable make_option_table(SurfaceOptions& options) { return {options, list_surface_rows}; }
OptionTable make_option_table(AdjustModelOptions& options) { return {options, list_adjust_rows}; }
OptionTable make_option_table(ConvertOptions& options) { return {options, list_convert_rows}; }
OptionTable make_option_table(FuseOptions& options) { return {options, list_fuse_rows}; }
OptionTable make_option_table(SfmOptions& options) { return {options, list_sfm_rows}; }
OptionTable make_option_table(TextureOptions& options) { return {options, list_texture_rows}; }
OptionTable make_option_table(SyntheticOptions& options) { return {options, list_scene_rows}; }
OptionTable make_option_table(std::optional<BundleFormat>& format) { return {format, list_model_format_rows}; }

std::vector<std::string_view> list_option_names() {
  return list_row_names(ContextOptions{}, ReconstructOptions{}, AdjustModelOptions{}, ConvertOptions{}, FuseOptions{},
                        SfmOptions{}, TextureOptions{}, SyntheticOptions{});
}

}  // namespace rayknit::pipeline
