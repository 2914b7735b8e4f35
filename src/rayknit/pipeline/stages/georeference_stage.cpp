#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "rayknit/georef/georeference.h"
#include "rayknit/georef/map_projection.h"
#include "rayknit/pipeline/export/export_formats.h"
#include "rayknit/pipeline/input/georeference_input.h"
#include "rayknit/pipeline/stage_runner.h"
#include "rayknit/pipeline/stages/stages.h"

namespace rayknit::pipeline {
namespace {

bool are_maps_requested(const ReconstructOptions& options) { return std::ranges::any_of(options.to, is_map_format); }

[[noreturn]] void throw_missing_georeference(std::string_view cause) {
  throw InputError(fmt::format("`to` asks for maps, which need a georeference, but {}", cause));
}

/// Throws InputError if `crs` is invalid, or does not cover `position`. Returns a warning if it has a vertical datum.
std::optional<std::string> validate_map_crs(const ReconstructOptions& options, Vec3d position) {
  const georef::CrsDescription crs = georef::MapProjection({.geodetic_origin = position}, options.crs).get_crs();
  if (!crs.vertical_epsg_code) return std::nullopt;
  return fmt::format(
      "`crs` has the vertical system EPSG:{}; heights are not converted to it, so the control points or "
      "the GPS altitudes must be in it",
      *crs.vertical_epsg_code);
}

/// Returns whether the adjustment's options tie the model to its own frame, or to that of Cartesian priors.
bool defines_frame(const AdjustModelOptions& options) {
  return !options.priors.empty() || !options.constant_images.empty() || !options.constant_points.empty() ||
         options.solver.fixed_poses || options.solver.fixed_points;
}

/// Every rank solves the whole problem, and gets the same result.
class GeoreferenceStage final : public Stage {
 public:
  GeoreferenceStage(const Threads& threads, const Input& input, const ReconstructOptions& options) {
    const auto* const photos = std::get_if<UnposedImages>(&input);
    const PosedImages& images = photos != nullptr ? photos->images : std::get<PosedImages>(input);
    const std::optional<AdjustModelOptions> adjustment = get_adjust_options(options);
    const bool may_deform = adjustment ? !defines_frame(*adjustment) : photos != nullptr;
    const Path gps_list = adjustment ? adjustment->gps : Path();
    measurements_ = read_measurements(
        threads, images, options.georeference,
        {.uses_metadata_gps = may_deform, .searches_gcp_list = may_deform, .gps_list = gps_list}, warnings_);

    settings_.is_mapped = !adjustment && photos != nullptr;
    settings_.correction = may_deform ? georef::Correction::adjustment : georef::Correction::similarity;
    // The adjustment has already applied the list.
    if (!gps_list.empty() && measurements_.points.empty() && measurements_.distances.empty())
      settings_.correction = georef::Correction::none;
    const bool is_calibrated = settings_.is_mapped && photos->graph.cameras.front().source == IntrinsicsSource::given;
    settings_.fixed_focal_length = adjustment ? adjustment->solver.fixed_focal_length : is_calibrated;
    settings_.fixed_distortion = adjustment ? adjustment->solver.fixed_distortion : is_calibrated;
    if (are_maps_requested(options)) validate_map_request(images.model, options, may_deform);
  }

  [[nodiscard]] StageDeclaration declare(const StageRunner& /*runner*/) const override {
    StageDeclaration declaration{.name = "georeference", .option_groups = {OptionGroup::georeferencing}};
    if (!measurements_.control_file.empty()) declaration.input_files.emplace_back(measurements_.control_file);
    return declaration;
  }

  void run(StageRunner& runner) override {
    Model& model = std::get<PosedImages>(runner.get_data().input).model;
    Report& report = runner.get_data().report;
    if (!measurements_.list_gps_positions().empty() || !measurements_.points.empty() ||
        !measurements_.distances.empty()) {
      report.georeference =
          georef::georeference_model(runner.get_context(), measurements_, settings_, model, warnings_);
      if (report.map) {
        report.map->geodetic_origin = model.coordinate_system.geodetic_origin;
        if (settings_.is_mapped)
          report.map->cameras = model.cameras | std::views::values | std::ranges::to<std::vector>();
      }
    }
    if (are_maps_requested(runner.get_options())) {
      const std::optional<Vec3d>& origin = model.coordinate_system.geodetic_origin;
      if (!origin) throw_missing_georeference(warnings_.empty() ? "the model has none" : warnings_.back());
      if (const auto warning = validate_map_crs(runner.get_options(), *origin)) warnings_.push_back(*warning);
    }
    report.warnings.append_range(warnings_);
  }

 private:
  void validate_map_request(const Model& model, const ReconstructOptions& options, bool reads_metadata) const {
    if (!options.crs.empty()) georef::describe_map_crs(options.crs);
    std::vector<Vec3d> positions = measurements_.list_control_positions();
    if (positions.empty()) positions = measurements_.list_gps_positions();
    const std::optional<Vec3d>& origin = model.coordinate_system.geodetic_origin;
    if (origin || can_georeference(measurements_)) {
      validate_map_crs(options, positions.empty() ? origin.value() : georef::select_central_position(positions));
      return;
    }
    if (!reads_metadata) {
      throw_missing_georeference(
          "the given poses have none; set `adjust`, without constant poses or points, to use the photos' GPS "
          "positions, "
          "or give control points as `gcp`");
    }
    const auto fix_count = std::ranges::count_if(measurements_.images | std::views::values,
                                                 [](const auto& image) { return image.gps.has_value(); });
    throw_missing_georeference(
        fmt::format("{}, and there are no usable control points; give at least three as `gcp`",
                    options.georeference.no_gps
                        ? "`no_gps` is set"
                        : fmt::format("{} of {} photos have a GPS position, {} of them distinct", fix_count,
                                      measurements_.images.size(), measurements_.list_gps_positions().size())));
  }

  georef::Measurements measurements_;
  georef::GeoreferenceSettings settings_;
  std::vector<std::string> warnings_;
};

}  // namespace

std::shared_ptr<Stage> make_georeference_stage(const Threads& threads, const Input& input,
                                               const ReconstructOptions& options) {
  const InputKind kind = get_input_kind(input);
  if (kind == InputKind::video_sequence) {
    if (are_maps_requested(options))
      throw_missing_georeference("a video has none; use photos with GPS positions or control points");
    return nullptr;
  }
  const GeoreferenceOptions& references = options.georeference;
  const bool changes_model = kind == InputKind::unposed_images || options.adjust || !references.gcp.empty() ||
                             !references.known_distance.empty();
  if (!changes_model && !are_maps_requested(options)) return nullptr;
  // Its constructor validates the request for maps, even of given poses that stay as they are.
  const auto stage = std::make_shared<GeoreferenceStage>(threads, input, options);
  return changes_model ? stage : nullptr;
}

}  // namespace rayknit::pipeline
