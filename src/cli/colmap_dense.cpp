// The flags of COLMAP's commands that start from a model.

#include "cli/colmap_jobs.h"
#include "rayknit/pipeline/colmap_commands.h"

namespace rayknit::cli {

ColmapJob prepare_bundle_adjuster(ColmapFlags& flags, bool overwrite) {
  const auto read_solver_flag = [&](const std::string& name, auto default_value) {
    return flags.read_value({"BundleAdjustment." + name, "BundleAdjustmentCeres." + name}, default_value);
  };
  AdjustModelOptions options{.overwrite = overwrite};
  AdjustOptions& solver = options.solver;
  solver.fixed_focal_length = !read_solver_flag("refine_focal_length", true);
  solver.fixed_distortion = !read_solver_flag("refine_extra_params", true);
  solver.refine_principal_point = read_solver_flag("refine_principal_point", false);
  const bool refines_extrinsics = read_solver_flag("refine_extrinsics", true);
  solver.fixed_poses = !read_solver_flag("refine_rig_from_world", refines_extrinsics);
  solver.fixed_rigs = !read_solver_flag("refine_sensor_from_rig", refines_extrinsics);
  solver.fixed_points = !read_solver_flag("refine_points3D", true);
  solver.max_iterations = read_solver_flag("max_num_iterations", solver.max_iterations);
  if (const double tolerance = read_solver_flag("function_tolerance", 0.); tolerance > 0) solver.tolerance = tolerance;
  const Path input = flags.read_required_path("input_path");
  const Path output = flags.read_required_path("output_path");
  const auto run = [=](const Context& context) {
    return adjust(context, input, output, options, BundleFormat::colmap_binary);
  };
  return {output, run, is_small_model(input)};
}

ColmapJob prepare_image_undistorter(ColmapFlags& flags, bool overwrite) {
  flags.read_choice_index("output_type", {"COLMAP"});
  const UndistortOptions options{.max_image_size = std::max(flags.read_value({"max_image_size"}, 0), 0),
                                 .image_list = flags.read_path("image_list_path"),
                                 .sources = std::max(flags.read_value({"num_patch_match_src_images"}, 20), 1),
                                 .overwrite = overwrite};
  const Path images = flags.read_required_path("image_path"), model = flags.read_required_path("input_path");
  const Path output = flags.read_required_path("output_path");
  const auto run = [=](const Context& context) { return undistort_images(context, model, images, output, options); };
  return {output, run};
}

ColmapJob prepare_patch_match_stereo(ColmapFlags& flags, bool overwrite) {
  flags.read_choice_index("workspace_format", {"COLMAP"});
  ReconstructOptions options{.overwrite = overwrite};
  options.seed = std::max(flags.read_value({"random_seed", "default_random_seed"}, 0), 0);
  options.max_image_size = std::max(flags.read_value({"PatchMatchStereo.max_image_size"}, 0), 0);
  if (const double depth = flags.read_value({"PatchMatchStereo.depth_min"}, -1.); depth > 0)
    options.views.depth_min = depth;
  if (const double depth = flags.read_value({"PatchMatchStereo.depth_max"}, -1.); depth > 0)
    options.views.depth_max = depth;
  const MapType type =
      flags.read_value({"PatchMatchStereo.geom_consistency"}, true) ? MapType::geometric : MapType::photometric;
  // COLMAP also writes the photometric maps in this mode, and scripts may fuse them.
  options.keep_unfiltered = type == MapType::geometric;
  const Path output = flags.read_required_path("workspace_path");
  const auto run = [=](const Context& context) { return match_workspace(context, output, type, options); };
  return {output, run};
}

ColmapJob prepare_stereo_fusion(ColmapFlags& flags, bool overwrite) {
  flags.read_choice_index("workspace_format", {"COLMAP"});
  flags.read_choice_index("output_type", {"PLY"});
  const auto type = static_cast<MapType>(flags.read_choice_index("input_type", {"geometric", "photometric"}));
  const Path workspace = flags.read_required_path("workspace_path"), masks = flags.read_path("StereoFusion.mask_path");
  const Path output = flags.read_required_path("output_path");
  const auto run = [=](const Context& context) {
    return fuse_workspace(context, workspace, type, output, masks, {.overwrite = overwrite});
  };
  return {output, run};
}

}  // namespace rayknit::cli
