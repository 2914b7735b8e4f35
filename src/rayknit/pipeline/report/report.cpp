// The fields of report.json. Each map_*_fields function serves both writing and parsing.

#include "rayknit/pipeline/report/report.h"

#include "rayknit/compute/backend.h"
#include "rayknit/core/host_memory.h"
#include "rayknit/pipeline/report/field_mapper.h"
#include "rayknit/pipeline/report/geospatial_fields.h"
#include "rayknit/track/video_tracker.h"

namespace rayknit {
namespace pipeline {
namespace {

void map_camera_fields(FieldMapper fields, Camera& camera) {
  std::string model_name(get_camera_model_name(camera.model));
  fields.map_value("model", model_name);
  fields.map_value("width", camera.width);
  fields.map_value("height", camera.height);
  fields.map_value("parameters", camera.parameters);
  if (!fields.is_parsing()) return;
  const std::optional<CameraModel> model = find_camera_model(model_name);
  if (!model || std::ssize(camera.parameters) != get_parameter_count(*model)) throw std::invalid_argument("model");
  camera.model = *model;
}

void map_features_fields(FieldMapper fields, FeaturesReport& stage) {
  fields.map_value("seconds", stage.seconds);
  fields.map_value("image_count", stage.image_count);
  fields.map_value("feature_count", stage.feature_count);
  fields.map_value("megapixels", stage.megapixels);
}

void map_match_fields(FieldMapper fields, MatchReport& stage) {
  fields.map_value("seconds", stage.seconds);
  fields.map_value("pair_count", stage.pair_count);
  fields.map_value("verified_pair_count", stage.verified_pair_count);
  fields.map_value("inlier_count", stage.inlier_count);
}

void map_mapping_fields(FieldMapper fields, MapReport& stage) {
  fields.map_value("seconds", stage.seconds);
  fields.map_value("image_count", stage.image_count);
  fields.map_value("registered_image_count", stage.registered_image_count);
  fields.map_array("unregistered_images", stage.unregistered_images, [&](FieldMapper image, std::size_t i) {
    image.map_value("name", stage.unregistered_images[i].name);
    image.map_value("reason", stage.unregistered_images[i].reason);
  });
  fields.map_array("models", stage.models, [&](FieldMapper model, std::size_t i) {
    model.map_value("image_count", stage.models[i].image_count);
    model.map_value("point_count", stage.models[i].point_count);
    model.map_value("observation_count", stage.models[i].observation_count);
    model.map_value("mean_error_px", stage.models[i].mean_error_px);
  });
  fields.map_array("cameras", stage.cameras,
                   [&](FieldMapper camera, std::size_t i) { map_camera_fields(camera, stage.cameras[i]); });
  fields.map_optional("origin", stage.geodetic_origin, map_origin_fields);
  FieldMapper graph = fields.enter_object("view_graph");
  graph.map_value("image_names", stage.image_names);
  graph.map_value("model_indices", stage.model_indices);
  graph.map_value("edges", stage.edges);
  graph.map_value("rejected_edges", stage.rejected_edges);
}

void map_adjust_fields(FieldMapper fields, AdjustReport& stage) {
  const auto get_use_count = [&](Use use) -> std::size_t& { return stage.use_counts.at(std::to_underlying(use)); };
  fields.map_value("seconds", stage.seconds);
  fields.map_value("initial_cost", stage.initial_cost);
  fields.map_value("final_cost", stage.final_cost);
  fields.map_derived("rms_px", [&] { return stage.rms_px(); });
  fields.map_choice("stop_reason", stage.stop_reason, stop_reason_names);
  fields.map_value("points", stage.points);
  fields.map_value("observations", get_use_count(Use::used));
  FieldMapper excluded = fields.enter_object("left_out");
  excluded.map_value("behind", get_use_count(Use::behind));
  excluded.map_value("unprojectable", get_use_count(Use::unprojectable));
  excluded.map_value("outliers", get_use_count(Use::outlier));
  Diagnostics& diagnostics = stage.oddities;
  fields.map_value("parts", diagnostics.parts);
  fields.map_value("images_without_observations", diagnostics.images_without_observations);
  fields.map_value("points_without_baseline", diagnostics.points_without_baseline);
  fields.map_value("points_near_infinity", diagnostics.points_near_infinity);
  fields.map_value("observations_behind", diagnostics.observations_behind);
  fields.map_array("trace", stage.trace, [&](FieldMapper iteration, std::size_t i) {
    iteration.map_value("seconds", stage.trace[i].seconds);
    iteration.map_value("cost", stage.trace[i].cost);
    iteration.map_value("cg_steps", stage.trace[i].steps);
    iteration.map_value("cholesky", stage.trace[i].used_cholesky);
  });
  fields.map_array("images", stage.images, [&](FieldMapper image, std::size_t i) {
    if (image.is_parsing()) stage.names.emplace_back();
    image.map_value("name", stage.names[i]);
    image.map_value("observations", stage.images[i].observations);
    image.map_value("rms_px", stage.images[i].rms_px);
    image.map_value("max_px", stage.images[i].max_px);
  });
  fields.map_optional("origin", stage.geodetic_origin, map_origin_fields);
}

void map_stereo_fields(FieldMapper fields, StereoReport& stage) {
  fields.map_value("seconds", stage.seconds);
  double megapixels = stage.megapixels();
  fields.map_value("megapixels", megapixels);
  if (fields.is_parsing()) stage.counts.pixels = static_cast<std::size_t>(std::llround(1e6 * megapixels));
  fields.map_value("views", stage.views);
  fields.map_choice("quality", stage.options.quality, quality_names);
  fields.map_value("seed", stage.options.seed);
  fields.map_value("levels", stage.levels);
  fields.map_value("batches", stage.batches);
  // Reports of release 0.1 lack this key.
  if (fields.has_field("unconfirmed_images", true)) fields.map_value("unconfirmed_images", stage.unconfirmed_images);
  FieldMapper counts = fields.enter_object("pixels_after_filter");
  counts.map_value("overlap", stage.counts.seen);
  counts.map_value("depth", stage.counts.same_depth);
  counts.map_value("normal", stage.counts.same_normal);
  counts.map_value("view_count", stage.counts.confirmed);
  counts.map_value("evidence", stage.counts.supported);
}

void map_fuse_fields(FieldMapper fields, FuseReport& stage) {
  fields.map_value("seconds", stage.seconds);
  fields.map_value("points", stage.points);
}

void map_video_fields(FieldMapper fields, VideoReport& video) {
  fields.map_value("layout", video.layout);
  fields.map_name("method", video.method, track_method_names);
  fields.map_value("is_complete", video.is_complete);
  fields.map_value("keyframes", video.keyframes);
  fields.map_value("is_metric", video.is_metric);
  fields.map_derived("focal_length_px", [&] { return video.camera.paraxial().fx; });
  map_camera_fields(fields.enter_object("camera"), video.camera);
  fields.map_value("readout", video.readout);
  fields.map_value("main_segment", video.main_segment);
  fields.map_array("segments", video.segments, [&](FieldMapper segment, std::size_t i) {
    segment.map_value("first_frame", video.segments[i].first_frame);
    segment.map_value("last_frame", video.segments[i].last_frame);
    segment.map_value("frames", video.segments[i].frames);
    segment.map_value("has_parallax", video.segments[i].has_parallax);
  });
  // Reports of release 0.1 lack this key.
  if (fields.has_field("discarded_solution_count", true))
    fields.map_value("discarded_solution_count", video.discarded_solution_count);
  if (fields.has_field("zooms", !video.zooms.empty())) fields.map_value("zooms", video.zooms);
  if (fields.has_field("points", video.map_camera.has_value())) fields.map_value("points", video.points);
  fields.map_optional("map_camera", video.map_camera, map_camera_fields);
}

void map_quality_fields(FieldMapper fields, TrackingQuality& quality) {
  fields.map_array("loops", quality.loops, [&](FieldMapper loop, std::size_t i) {
    loop.map_value("frame", quality.loops[i].frame);
    loop.map_value("reference_frame", quality.loops[i].reference_frame);
    loop.map_value("inlier_count", quality.loops[i].inlier_count);
    loop.map_choice("kind", quality.loops[i].kind, loop_kind_names);
  });
  fields.map_fractions("confidences", quality.confidences);
}

void map_track_fields(FieldMapper fields, TrackReport& stage) {
  fields.map_value("seconds", stage.seconds);
  fields.map_value("frames", stage.frames);
  fields.map_value("lost_frames", stage.lost_frames);
  fields.map_derived("loop_count", [&] { return stage.count_loops(LoopKind::loop); });
  // Reports of release 0.1 lack these keys.
  if (fields.has_field("loops", true)) map_quality_fields(fields, stage.quality);
  if (fields.has_field("weak_frames", !stage.video)) {
    fields.map_value("weak_frames", stage.weak_frames);
    return;
  }
  if (!stage.video) stage.video = VideoReport{};
  map_video_fields(fields, *stage.video);
}

void map_mesh_fields(FieldMapper fields, MeshReport& stage) {
  fields.map_value("seconds", stage.seconds);
  fields.map_value("extraction_seconds", stage.extraction_seconds);
  fields.map_value("frames", stage.frames);
  fields.map_value("voxel_size", stage.voxel_size);
  fields.map_value("vertices", stage.vertices);
  fields.map_value("triangles", stage.triangles);
  fields.map_value("removed_triangles", stage.removed_triangles);
  fields.map_value("tiles", stage.tiles);
  // Reports of release 0.1 lack these keys.
  if (!fields.has_field("boundary_edge_count", true)) return;
  fields.map_value("boundary_edge_count", stage.boundary_edge_count);
  fields.map_value("filled_triangle_count", stage.filled_triangle_count);
  fields.map_value("cropped_triangle_count", stage.cropped_triangle_count);
  fields.map_value("closing_seconds", stage.closing_seconds);
  fields.map_value("refinement_seconds", stage.refinement_seconds);
  if (fields.has_field("crop_box", !stage.crop_box.empty())) fields.map_value("crop_box", stage.crop_box);
}

void map_texture_fields(FieldMapper fields, TextureReport& stage) {
  fields.map_value("seconds", stage.seconds);
  fields.map_value("simplification_seconds", stage.simplification_seconds);
  fields.map_value("view_count", stage.view_count);
  fields.map_value("vertex_count", stage.vertex_count);
  fields.map_value("triangle_count", stage.triangle_count);
  fields.map_value("unseen_triangle_count", stage.unseen_triangle_count);
  fields.map_value("chart_count", stage.chart_count);
  fields.map_value("atlas_count", stage.atlas_count);
  fields.map_value("atlas_size", stage.atlas_size);
  fields.map_value("texel_size", stage.texel_size);
  fields.map_value("file_bytes", stage.file_bytes);
}

void map_recording_fields(FieldMapper fields, RecordingReport& recording) {
  fields.map_value("layout", recording.layout);
  fields.map_value("frames", recording.frames);
  fields.map_value("units_per_metre", recording.units_per_metre);
  fields.map_value("median_depth_m", recording.median_depth_m);
  fields.map_value("missing_share", recording.missing_share);
  if (fields.has_field("is_y_up", recording.is_y_up)) fields.map_value("is_y_up", recording.is_y_up);
}

void map_input_fields(FieldMapper fields, InputReport& input) {
  fields.map_value("path", input.path);
  fields.map_value("images", input.images);
  fields.map_value("masks", input.masks);
  fields.map_value("calibration", input.calibration);
  fields.map_value("uses_given_poses", input.uses_given_poses);
}

void map_score_fields(FieldMapper fields, DepthScore& depth_score, NormalScore& normal_score) {
  fields.map_value("estimated", depth_score.estimated);
  fields.map_value("within_1_percent", depth_score.within_1_percent);
  fields.map_value("within_quarter_percent", depth_score.within_quarter_percent);
  fields.map_value("median_error", depth_score.median_error);
  fields.map_value("normals_within_10_degrees", normal_score.within_10_degrees);
  fields.map_value("median_normal_error_deg", normal_score.median_error_deg);
}

void map_report_fields(FieldMapper fields, Report& report) {
  fields.map_derived("version", [] { return RAYKNIT_VERSION; });
  fields.map_value("device", report.device);
  fields.map_value("device_description", report.device_description);
  fields.map_value("threads", report.threads);
  fields.map_value("ranks", report.ranks);
  fields.map_value("seconds", report.seconds);
  fields.map_value("peak_memory_bytes", report.peak_memory_bytes);
  fields.map_value("peak_gpu_memory_bytes", report.peak_gpu_memory_bytes);
  fields.map_optional("input", report.input, map_input_fields);
  FieldMapper stages = fields.enter_object("stages");
  stages.map_optional("features", report.features, map_features_fields);
  stages.map_optional("match", report.match, map_match_fields);
  stages.map_optional("map", report.map, map_mapping_fields);
  stages.map_optional("adjust", report.adjust, map_adjust_fields);
  stages.map_optional("georeference", report.georeference, map_georeference_fields);
  stages.map_optional("stereo", report.stereo, map_stereo_fields);
  stages.map_optional("fuse", report.fuse, map_fuse_fields);
  stages.map_optional("track", report.track, map_track_fields);
  stages.map_optional("mesh", report.mesh, map_mesh_fields);
  stages.map_optional("texture", report.texture, map_texture_fields);
  stages.map_optional("map_export", report.map_export, map_map_export_fields);
  if (fields.has_field("timeline", !report.timeline.empty())) {
    fields.map_array("timeline", report.timeline, [&](FieldMapper span, std::size_t i) {
      span.map_value("name", report.timeline[i].name);
      span.map_value("start_seconds", report.timeline[i].start_seconds);
      span.map_value("seconds", report.timeline[i].seconds);
    });
  }
  fields.map_value("warnings", report.warnings);
  if (fields.has_field("fingerprint", !report.fingerprint.empty())) fields.map_value("fingerprint", report.fingerprint);
  if (fields.has_field("resumed", !report.resumed.empty())) fields.map_value("resumed", report.resumed);
  fields.map_optional("recording", report.recording, map_recording_fields);
  if (fields.has_field("score", report.score.has_value())) {
    if (!report.score) report.score = DepthScore{};
    map_score_fields(fields.enter_object("score"), *report.score, report.normal_score);
  }
}

/// Returns the object of a report's JSON, or one without stages for any other text.
FieldMapper::Json parse_report_object(std::string_view json) {
  auto report = FieldMapper::Json::parse(json, nullptr, false);
  const bool is_report = report.contains("peak_gpu_memory_bytes") && report.contains("stages");
  if (is_report && report["stages"].is_object()) return report;
  return {{"stages", FieldMapper::Json::object()}};
}

}  // namespace

std::optional<Report> parse_report(std::string_view json) {
  try {
    auto object = FieldMapper::Json::parse(json);
    Report report;
    map_report_fields({object, FieldMapper::Direction::parse}, report);
    return report;
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  } catch (const std::invalid_argument&) {
    return std::nullopt;
  }
}

std::optional<Report> read_report(const Path& path) {
  std::error_code is_absent;
  return is_regular_file(path, is_absent) ? parse_report(read_file(path)) : std::nullopt;
}

}  // namespace pipeline

double AdjustReport::rms_px() const {
  double sum = 0;
  for (const ImageResiduals& image : images) sum += static_cast<double>(image.observations) * square(image.rms_px);
  return sqrt(sum / static_cast<double>(count_of(Use::used)));
}

std::size_t TrackReport::count_loops(LoopKind kind) const {
  return std::ranges::count(quality.loops, kind, &Loop::kind);
}

std::optional<Vec3d> Report::get_geodetic_origin() const {
  if (georeference) return georeference->geodetic_origin;
  if (adjust && adjust->geodetic_origin) return adjust->geodetic_origin;
  return map ? map->geodetic_origin : std::nullopt;
}

void Report::finalize(const Context& context, double total_seconds) {
  device = context.device();
  device_description = context.backend().get_description();
  threads = context.threads().count();
  ranks = context.get_communicator().size();
  seconds = total_seconds;
  peak_memory_bytes = get_peak_host_memory();
  peak_gpu_memory_bytes = context.backend().get_peak_gpu_bytes();
}

std::string Report::json(std::string_view previous_json) const {
  using pipeline::FieldMapper;
  FieldMapper::Json object;
  // The cast is safe because no field is modified when writing.
  pipeline::map_report_fields({object, FieldMapper::Direction::write}, const_cast<Report&>(*this));
  FieldMapper::Json previous = pipeline::parse_report_object(previous_json);
  previous["stages"].update(object["stages"]);
  object["stages"] = std::move(previous["stages"]);
  for (const char* key : {"input", "recording"}) {
    if (!input && !object.contains(key) && previous.contains(key)) object[key] = previous[key];
  }
  return object.dump(2, ' ', false, FieldMapper::Json::error_handler_t::replace) + '\n';
}

}  // namespace rayknit
