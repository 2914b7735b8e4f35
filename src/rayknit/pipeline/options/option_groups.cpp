#include "rayknit/pipeline/options/option_groups.h"

#include <fmt/format.h>

#include "rayknit/bundle/sparse/validation.h"
#include "rayknit/core/error.h"
#include "rayknit/pipeline/export/export_formats.h"
#include "rayknit/pipeline/options/crop_option.h"
#include "rayknit/pipeline/options/option_tables.h"

namespace rayknit::pipeline {
namespace {

/// Returns the table of `options`. The cast is safe because this file never assigns a value through a table.
template <class Options>
OptionTable make_read_only_table(const Options& options) {
  return make_option_table(const_cast<Options&>(options));
}

OptionGroupSet to_group_set(std::span<const OptionGroup> groups) {
  OptionGroupSet set;
  for (const OptionGroup group : groups) set.insert(group);
  return set;
}

void require_ordered_options(std::string_view min_name, double min_value, std::string_view max_name, double max_value) {
  if (min_value < max_value) return;
  throw InputError(
      fmt::format("`{}` is {}, and must be less than `{}`, which is {}", min_name, min_value, max_name, max_value));
}

bool exports_initial_cloud(ExportFormat format) {
  return format == ExportFormat::gaussian_splatting || format == ExportFormat::nerfstudio;
}

/// Throws InputError if `max_points` or `full_size_images` differs from its default and none of `formats` reads it.
void reject_unused_trainer_options(const auto& options, std::span<const ExportFormat> formats) {
  if (std::ranges::any_of(formats, exports_initial_cloud)) return;
  constexpr std::string_view condition = "is used only if `to` is gaussian-splatting or nerfstudio";
  if (options.max_points != ConvertOptions{}.max_points)
    throw InputError(fmt::format("`max_points` is {}, but {}", options.max_points, condition));
  if (options.full_size_images) throw InputError(fmt::format("`full_size_images` is set, but {}", condition));
}

/// Throws InputError if `crs` or `resolution_m` differs from its default and none of `formats` reads it.
void reject_unused_map_options(const auto& options, std::span<const ExportFormat> formats) {
  if (!options.crs.empty() && std::ranges::none_of(formats, is_map_format))
    throw InputError(fmt::format("`crs` is '{}', but is used only if `to` is orthophoto, dsm or las", options.crs));
  if (options.resolution_m != 0 && std::ranges::none_of(formats, is_raster_map_format)) {
    throw InputError(
        fmt::format("`resolution_m` is {}, but is used only if `to` is orthophoto or dsm", options.resolution_m));
  }
}

}  // namespace

void validate_options(const ReconstructOptions& options) {
  const OptionTable table = make_read_only_table(options);
  table.validate_values();
  const ViewOptions& views = options.views;
  require_ordered_options("min_angle_deg", views.min_angle_deg, "max_angle_deg", views.max_angle_deg);
  if (views.depth_min && views.depth_max)
    require_ordered_options("depth_min", *views.depth_min, "depth_max", *views.depth_max);
  if (options.depth_use == DepthUse::fuse) {
    table.select_groups(OptionGroup::stereo)
        .reject_unused(OptionGroup::view_preparation,
                       "depth priors that are fused without stereo (`depth_use` is 'fuse')");
  }
  parse_crop_option(options.surface.crop);
  reject_unused_trainer_options(options, options.to);
  reject_unused_map_options(options, options.to);
  if (options.adjust) validate_options(*options.adjust);
}

void validate_options(const SurfaceOptions& options) { make_read_only_table(options).validate_values(); }

void validate_options(const SfmOptions& options) { make_read_only_table(options).validate_values(); }

void validate_options(const TextureOptions& options) { make_read_only_table(options).validate_values(); }

void validate_options(const AdjustModelOptions& options) {
  make_read_only_table(options).validate_values();
  // Checks the members that only C++ callers can set.
  sparse::validate_options(options.solver);
}

void validate_options(const ConvertOptions& options) {
  const OptionTable table = make_read_only_table(options);
  table.validate_values();
  const std::vector<ExportFormat> formats = options.to ? std::vector{*options.to} : std::vector<ExportFormat>();
  reject_unused_trainer_options(options, formats);
  reject_unused_map_options(options, formats);
  // Without `to`, the output is a mesh or a sparse model.
  if (!options.to || !is_view_format(*options.to))
    table.reject_unused(OptionGroup::exports, "a mesh, a map or a sparse model");
}

void reject_unused_options(const ReconstructOptions& options, std::span<const OptionGroup> planned_groups,
                           std::string_view input_description) {
  make_read_only_table(options).reject_unused(to_group_set(planned_groups), input_description);
}

void reject_unused_options(const SurfaceOptions& options, std::span<const OptionGroup> planned_groups,
                           std::string_view input_description) {
  make_read_only_table(options).reject_unused(to_group_set(planned_groups), input_description);
}

std::string serialize_options(const ReconstructOptions& options, OptionGroup group) {
  const std::string text = make_read_only_table(options).select_groups(group).serialize_values();
  return options.adjust ? text + serialize_options(*options.adjust, group) : text;
}

std::string serialize_options(const SurfaceOptions& options, OptionGroup group) {
  return make_read_only_table(options).select_groups(group).serialize_values();
}

std::string serialize_options(const AdjustModelOptions& options, OptionGroup group) {
  return make_read_only_table(options).select_groups(group).serialize_values();
}

std::string serialize_options(const ConvertOptions& options, OptionGroup group) {
  return make_read_only_table(options).select_groups(group).serialize_values();
}

std::vector<Path> list_input_paths(const ReconstructOptions& options) {
  std::vector<Path> paths = make_read_only_table(options).list_paths();
  if (options.adjust) paths.append_range(list_input_paths(*options.adjust));
  return paths;
}

std::vector<Path> list_input_paths(const SurfaceOptions& options) { return make_read_only_table(options).list_paths(); }

std::vector<Path> list_input_paths(const AdjustModelOptions& options) {
  return make_read_only_table(options).list_paths();
}

std::vector<Path> list_input_paths(const ConvertOptions& options) { return make_read_only_table(options).list_paths(); }

std::optional<AdjustModelOptions> get_adjust_options(const ReconstructOptions& options) {
  std::optional<AdjustModelOptions> adjust_options = options.adjust;
  if (adjust_options && options.surface.video.fixed_focal_length) adjust_options->solver.fixed_focal_length = true;
  return adjust_options;
}

}  // namespace rayknit::pipeline
