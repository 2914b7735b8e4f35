// The flags of COLMAP's structure-from-motion commands.

#include "cli/colmap_jobs.h"
#include "rayknit/pipeline/colmap_sfm.h"

namespace rayknit::cli {
namespace {

/// Reads the flags about cameras and masks, whose names start with `prefix`.
pipeline::DatabaseExtractionOptions read_image_reader_flags(ColmapFlags& flags, const std::string& prefix) {
  using enum pipeline::CameraSharing;
  pipeline::DatabaseExtractionOptions options{.image_list = flags.read_path("image_list_path"),
                                              .mask_directory = flags.read_path(prefix + "mask_path")};
  if (flags.read_value({prefix + "single_camera_per_image"}, false)) options.camera_sharing = none;
  if (flags.read_value({prefix + "single_camera_per_folder"}, false)) options.camera_sharing = by_directory;
  if (flags.read_value({prefix + "single_camera"}, false)) options.camera_sharing = single;
  if (flags.contains(prefix + "camera_model")) {
    std::vector<std::string> names;
    for (int i = 0; i < camera_model_count; ++i) names.emplace_back(get_camera_model_name(static_cast<CameraModel>(i)));
    options.camera_model = static_cast<CameraModel>(flags.read_choice_index(prefix + "camera_model", names));
  }
  const std::string parameters = flags.read_value({prefix + "camera_params"}, std::string());
  for (std::string field : parameters.empty() ? std::vector<std::string>() : CLI::detail::split(parameters, ',')) {
    if (!CLI::detail::lexical_cast(CLI::detail::trim(field), options.camera_parameters.emplace_back()))
      throw CLI::ValidationError("--" + prefix + "camera_params",
                                 fmt::format("'{}' is not a list of numbers with commas", parameters));
  }
  return options;
}

ColmapJob prepare_matcher(ColmapFlags& flags, const retrieval::PairSelectionOptions& pair_selection) {
  mapping::ViewGraphOptions options{.pair_selection = pair_selection};
  features::MatchingOptions& matching = options.matching;
  matching.max_ratio = flags.read_value({"SiftMatching.max_ratio"}, matching.max_ratio);
  matching.max_distance = flags.read_value({"SiftMatching.max_distance"}, matching.max_distance);
  options.max_error_px =
      flags.read_value({"SiftMatching.max_error", "TwoViewGeometry.max_error"}, options.max_error_px);
  options.min_inliers =
      flags.read_value({"SiftMatching.min_num_inliers", "TwoViewGeometry.min_num_inliers"}, options.min_inliers);
  const Path database = flags.read_required_path("database_path");
  return {database,
          [=](const Context& context) { return pipeline::match_database_images(context, database, options); }};
}

/// Reads a flag that `mapper` and `global_mapper` both have.
template <class T>
T read_mapper_flag(ColmapFlags& flags, const std::string& name, const T& value) {
  return flags.read_value({"Mapper." + name, "GlobalMapper." + name}, value);
}

}  // namespace

ColmapJob prepare_feature_extractor(ColmapFlags& flags, bool /*overwrite*/) {
  pipeline::DatabaseExtractionOptions options = read_image_reader_flags(flags, "ImageReader.");
  if (flags.contains("camera_mode"))
    options.camera_sharing =
        static_cast<pipeline::CameraSharing>(flags.read_choice_index("camera_mode", {"0", "1", "2", "3"}));
  if (const int id = flags.read_value({"ImageReader.existing_camera_id"}, -1); id >= 0) options.camera_id = id;
  options.camera_mask = flags.read_path("ImageReader.camera_mask_path");
  features::ExtractionOptions& extraction = options.extraction;
  extraction.max_features = flags.read_value({"SiftExtraction.max_num_features"}, extraction.max_features);
  if (const int size = flags.read_value({"SiftExtraction.max_image_size", "FeatureExtraction.max_image_size"}, -1);
      size > 0)
    extraction.max_image_size = size;
  flags.read_choice_index("FeatureExtraction.type", {"SIFT"});
  const Path database = flags.read_required_path("database_path"), images = flags.read_required_path("image_path");
  const auto run = [=](const Context& context) {
    return pipeline::extract_database_features(context, database, images, options);
  };
  return {database, run};
}

ColmapJob prepare_exhaustive_matcher(ColmapFlags& flags, bool /*overwrite*/) {
  // Scripts call this matcher for any number of images, so its time must not grow with their square. An image's 100
  // most similar ones include nearly all that overlap it.
  constexpr int default_neighbor_count = 100;
  const int neighbor_count = flags.read_value({"ExhaustiveMatching.num_images"}, default_neighbor_count);
  return prepare_matcher(flags, {.appearance_neighbors = neighbor_count});
}

ColmapJob prepare_sequential_matcher(ColmapFlags& flags, bool /*overwrite*/) {
  constexpr int default_overlap = 10;
  flags.read_path("SequentialMatching.vocab_tree_path");
  const bool detects_loops = flags.read_value({"SequentialMatching.loop_detection"}, true);
  const int neighbor_count = flags.read_value({"SequentialMatching.loop_detection_num_images"}, default_overlap);
  return prepare_matcher(flags,
                         {.appearance_neighbors = detects_loops ? neighbor_count : 0,
                          .position_neighbors = 0,
                          .sequence_neighbors = flags.read_value({"SequentialMatching.overlap"}, default_overlap)});
}

ColmapJob prepare_vocab_tree_matcher(ColmapFlags& flags, bool /*overwrite*/) {
  // The vocabulary is computed from the images.
  flags.read_path("VocabTreeMatching.vocab_tree_path");
  retrieval::PairSelectionOptions selection;
  selection.appearance_neighbors = flags.read_value({"VocabTreeMatching.num_images"}, selection.appearance_neighbors);
  return prepare_matcher(flags, selection);
}

ColmapJob prepare_mapper(ColmapFlags& flags, bool overwrite) {
  if (!flags.read_path("input_path").empty())
    throw CLI::ValidationError("--input_path", "rayknit does not extend a model; omit this flag to map all images");
  pipeline::DatabaseMappingOptions options{.overwrite = overwrite};
  options.image_list = read_mapper_flag(flags, "image_list_path", flags.read_path("image_list_path").string());
  options.min_inliers = read_mapper_flag(flags, "min_num_matches", options.min_inliers);
  options.has_single_model = !read_mapper_flag(flags, "multiple_models", true);
  options.has_fixed_intrinsics = !read_mapper_flag(flags, "ba_refine_focal_length", true);
  // The focal length and the distortion can only be fixed together, so this flag alone is reported as ignored.
  if (options.has_fixed_intrinsics && read_mapper_flag(flags, "ba_refine_extra_params", false))
    throw CLI::ValidationError("--Mapper.ba_refine_extra_params", "it must be 0 if ba_refine_focal_length is 0");
  if (const std::string name = "ba_refine_principal_point";
      flags.contains("Mapper." + name) || flags.contains("GlobalMapper." + name))
    options.refine_principal_point = read_mapper_flag(flags, name, false);
  // The adjustment has its own stopping rule. Both common scripts pass this flag, so it gives no warning.
  read_mapper_flag(flags, "ba_global_function_tolerance", 0.);
  const Path database = flags.read_required_path("database_path"), images = flags.read_required_path("image_path");
  const Path output = flags.read_required_path("output_path");
  const auto run = [=](const Context& context) {
    return pipeline::map_database_images(context, database, images, output, options);
  };
  return {output, run};
}

ColmapJob prepare_point_triangulator(ColmapFlags& flags, bool overwrite) {
  pipeline::DatabaseMappingOptions options{.overwrite = overwrite};
  options.min_inliers = read_mapper_flag(flags, "min_num_matches", options.min_inliers);
  const Path database = flags.read_required_path("database_path"), images = flags.read_required_path("image_path");
  const Path input = flags.read_required_path("input_path"), output = flags.read_required_path("output_path");
  const auto run = [=](const Context& context) {
    return pipeline::triangulate_database_matches(context, database, images, input, output, options);
  };
  return {output, run};
}

ColmapJob prepare_model_converter(ColmapFlags& flags, bool overwrite) {
  if (!flags.contains("output_type")) throw CLI::RequiredError("--output_type");
  const auto type = static_cast<pipeline::ModelOutputType>(
      flags.read_choice_index("output_type", {"BIN", "TXT", "NVM", "Bundler", "PLY"}));
  const Path input = flags.read_required_path("input_path"), output = flags.read_required_path("output_path");
  const auto run = [=](const Context& context) {
    return pipeline::convert_colmap_model(context, input, output, type, overwrite);
  };
  return {output, run, true};
}

ColmapJob prepare_automatic_reconstructor(ColmapFlags& flags, bool overwrite) {
  pipeline::AutomaticReconstructionOptions options{.extraction = read_image_reader_flags(flags, ""),
                                                   .overwrite = overwrite};
  // These are COLMAP's image sizes.
  constexpr std::array max_image_sizes = {2400, 1000, 1600, 0};
  options.max_image_size = max_image_sizes.at(flags.read_choice_index("quality", {"high", "low", "medium", "extreme"}));
  if (flags.read_choice_index("data_type", {"individual", "video", "internet"}) == 1) {
    options.matching.pair_selection.sequence_neighbors = 10;
    options.extraction.camera_sharing = pipeline::CameraSharing::single;
  }
  flags.read_path("vocab_tree_path");
  options.is_sparse = flags.read_value({"sparse"}, true);
  options.is_dense = flags.read_value({"dense"}, true);
  const Path workspace = flags.read_required_path("workspace_path"), images = flags.read_required_path("image_path");
  const auto run = [=](const Context& context) {
    return pipeline::reconstruct_colmap_workspace(context, workspace, images, options);
  };
  return {workspace, run};
}

}  // namespace rayknit::cli
