#include "rayknit/pipeline/convert.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <utility>

#include "rayknit/core/error.h"
#include "rayknit/core/timer.h"
#include "rayknit/io/colmap_bundle.h"
#include "rayknit/io/colmap_model.h"
#include "rayknit/io/coordinate_system_text.h"
#include "rayknit/io/file/directory_listing.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/pipeline/export/export_formats.h"
#include "rayknit/pipeline/export/map_export.h"
#include "rayknit/pipeline/input/input.h"
#include "rayknit/pipeline/options/option_groups.h"
#include "rayknit/pipeline/workspace/marker.h"

namespace rayknit::pipeline {
namespace {

/// Returns the directories in which `input` may have a COLMAP model or an interrupted commit.
std::vector<Path> list_convert_input_directories(const Path& input) {
  if (!is_directory(input)) return {input.has_parent_path() ? input.parent_path() : "."};
  std::vector<Path> directories = {input, input / "sparse", input / "sparse" / "0", input / "0"};
  const Path selected = io::find_bundle_directory(input);
  if (!selected.empty() && !std::ranges::contains(directories, selected)) directories.push_back(selected);
  return directories;
}

/// Returns the paths of all files that a COLMAP model in `directory` may have, in both encodings.
std::vector<Path> list_possible_model_files(const Path& directory) {
  std::vector<Path> paths = {directory / io::coordinate_system_file_name};
  for (const char* stem : {"cameras", "images", "points3D", "rigs", "frames"}) {
    for (const ModelEncoding encoding : {ModelEncoding::text, ModelEncoding::binary})
      paths.push_back(colmap_file(directory, stem, encoding));
  }
  return paths;
}

/// One call of convert(). Each method runs a transaction, and returns warnings.
class Converter {
 public:
  Converter(const Context& context, const Path& input, const Path& output, const ConvertOptions& options)
      : context_(context), threads_(context.threads()), input_(input), output_(output), options_(options) {}

  [[nodiscard]] std::vector<std::string> convert_views(ExportFormat format, const ViewWriter& writer) const {
    if (std::error_code ignored_error; equivalent(input_, output_, ignored_error))
      io::throw_file_error(output_, "it is the input; choose another output directory");
    Input input = open_export_images(threads_, input_, options_.images, writer);

    // The manifest of a workspace lists the exports in its subdirectories, as it does those of reconstruct().
    Path resolved_output = weakly_canonical(absolute(output_));
    if (!resolved_output.has_filename()) resolved_output = resolved_output.parent_path();
    const bool is_in_workspace = is_workspace(resolved_output.parent_path());
    const Path directory = is_in_workspace ? resolved_output.parent_path() : output_;
    const Path name = is_in_workspace ? resolved_output.filename() : Path();

    const std::optional<OriginalPhotos> originals =
        options_.full_size_images ? open_export_originals(threads_, input_, std::get<PosedImages>(input))
                                  : std::nullopt;
    std::vector<Path> input_files = list_input_files(input);
    if (originals) input_files.append_range(list_input_files(originals->images));
    OutputTransaction transaction = begin_transaction(directory, name, std::move(input_files));
    declare_export(transaction, directory, format, name);
    std::vector<std::string> warnings = export_views(context_, std::get<PosedImages>(std::move(input)), writer,
                                                     {.input = input_,
                                                      .output_directory = transaction.get_staging_directory() / name,
                                                      .format_name = get_export_format_name(format),
                                                      .max_point_count = options_.max_points,
                                                      .originals = originals ? &*originals : nullptr});
    warnings.append_range(transaction.commit());
    return warnings;
  }

  [[nodiscard]] std::vector<std::string> convert_mesh(ExportFormat format, MeshWriter write_mesh) const {
    const Path mesh_path = find_mesh_file(input_);
    const ExportMesh mesh = read_export_mesh(threads_, mesh_path);
    return write_output_file(
        get_export_format_name(format), {mesh_path}, [&](const Path& path) { write_mesh(threads_, path, mesh); },
        list_mesh_export_files(format, output_.filename(), mesh));
  }

  [[nodiscard]] std::vector<std::string> convert_map(ExportFormat format, MapExportReport& report) const {
    check_workspace_format(input_);
    if (exists(input_) && !find_colmap_model(Workspace(input_).get_model_directory())) {
      io::throw_file_error(input_,
                           "it has no model in sparse/; maps need the output directory of rayknit reconstruct on "
                           "photos with GPS positions or control points");
    }
    Input input = open_posed_images(threads_, input_);
    auto& images = std::get<PosedImages>(input);
    const Workspace workspace(input_);
    // Release 0.1 has the origin only in the report.
    if (auto& origin = images.model.coordinate_system.geodetic_origin; !origin)
      origin = read_report(workspace.get_report_path()).value_or(Report()).get_geodetic_origin();
    std::vector<Path> input_files = list_map_input_files(workspace, images.model, format);
    input_files.append_range(list_input_files(input));
    std::vector<std::string> warnings;
    OriginalPhotos photos;
    if (is_raster_map_format(format)) {
      photos = open_map_photos(threads_, input_, images, warnings);
      input_files.append_range(list_input_files(photos.images));
    }
    const auto write_map = [&](const Path& path) {
      report = export_maps(context_, {workspace, images.model, photos.images, photos.faces},
                           {{{format, path}}, options_.crs, options_.resolution_m});
    };
    warnings.append_range(
        write_output_file(get_export_format_name(format), std::move(input_files), write_map, {output_.filename()}));
    return warnings;
  }

  /// If `requested_format` is unset, the output's name or else the input's format decides.
  [[nodiscard]] std::vector<std::string> convert_model(std::optional<BundleFormat> requested_format) const {
    const BundleFile file = read_bundle(threads_, input_);
    const BundleFormat format = requested_format.value_or(format_for(output_, file.format));
    try {
      check_fits(file, format);
    } catch (const InputError& error) {
      if (!std::string_view(error.what()).contains("`distortion`")) throw;
      throw InputError(
          fmt::format("{}. rayknit adjust changes camera models, and also writes this format", error.what()));
    }
    std::vector<Path> input_files = {input_};
    for (const Path& directory : list_convert_input_directories(input_))
      input_files.append_range(list_possible_model_files(directory));

    const auto write_model = [&](const Path& path) { write_bundle(threads_, path, file, format); };
    std::vector<std::string> warnings = file.notes;
    if (format == BundleFormat::colmap_text || format == BundleFormat::colmap_binary) {
      OutputTransaction transaction = begin_transaction(output_, "", std::move(input_files));
      // The commit removes the declared files that are not written, such as those in the other encoding.
      transaction.declare(get_export_owner("colmap-model"), list_possible_model_files(""));
      write_model(transaction.get_staging_directory());
      warnings.append_range(transaction.commit());
    } else {
      warnings.append_range(write_output_file(bundle_format_names.at(std::to_underlying(format)),
                                              std::move(input_files), write_model, {output_.filename()}));
    }
    return warnings;
  }

 private:
  [[nodiscard]] OutputTransaction begin_transaction(const Path& directory, const Path& name,
                                                    std::vector<Path> input_files) const {
    return {threads_,
            directory,
            {.name = name.string(), .overwrite = options_.overwrite, .input_files = std::move(input_files)}};
  }

  /// Runs the transaction of an output that is a file. `write_contents` receives its staged path, and writes the files
  /// `names`, which include it.
  [[nodiscard]] std::vector<std::string> write_output_file(std::string_view format_name, std::vector<Path> input_files,
                                                           const std::function<void(const Path&)>& write_contents,
                                                           const std::vector<Path>& names) const {
    if (!output_.has_filename() || is_directory(output_)) {
      io::throw_file_error(
          output_, fmt::format("it is a directory, but the format {} is a file; pass a file name", format_name));
    }
    const Path name = output_.filename();
    OutputTransaction transaction = begin_transaction(output_.parent_path(), name, std::move(input_files));
    transaction.declare(get_export_owner(name), names);
    transaction.invalidate(get_export_owner(name));
    write_contents(transaction.get_staging_directory() / name);
    return transaction.commit();
  }

  const Context& context_;
  const Threads& threads_;
  const Path& input_;
  const Path& output_;
  const ConvertOptions& options_;
};

std::vector<std::string> run_conversion(const Context& context, const Path& input, const Path& output,
                                        ConvertOptions options, Report& report) {
  if (!options.to) options.to = find_export_format(output);
  validate_options(options);
  const std::optional<ExportFormat> format = options.to;
  if (!format && io::to_lower_case(output.extension().string()).starts_with(".tif"))
    io::throw_file_error(output, "its name selects no map; set `to` to orthophoto or dsm");
  if (!format && !output.has_extension()) {
    io::throw_file_error(output, fmt::format("it has no extension that selects a format; set `to` to one of {}",
                                             fmt::join(export_format_names, ", ")));
  }
  if (!format && !is_bundle_output_name(output)) {
    io::throw_file_error(
        output, fmt::format("the extension {} selects no format; use .glb, .obj, .stl, .las, .bal, .txt, .out or .nvm, "
                            "or set `to` to one of {}",
                            output.extension().string(), fmt::join(export_format_names, ", ")));
  }
  if (output.empty()) throw InputError("the output path is empty");
  for (const Path& directory : list_convert_input_directories(input))
    complete_interrupted_commit(context.threads(), directory);

  const Converter converter(context, input, output, options);
  if (!format) return converter.convert_model(std::nullopt);
  const auto& writer = get_export_format_row(*format).writer;
  if (const auto* const view_writer = std::get_if<ViewWriter>(&writer))
    return converter.convert_views(*format, *view_writer);
  if (const auto* const mesh_writer = std::get_if<MeshWriter>(&writer))
    return converter.convert_mesh(*format, *mesh_writer);
  if (is_map_format(*format)) return converter.convert_map(*format, report.map_export.emplace());
  return converter.convert_model(std::get<BundleFormat>(writer));
}

}  // namespace
}  // namespace rayknit::pipeline

namespace rayknit {

Report convert(const Context& context, const Path& input, const Path& output, const ConvertOptions& options) {
  const Timer timer;
  Report report;
  report.warnings = pipeline::run_conversion(context, input, output, options, report);
  report.finalize(context, timer.get_elapsed_seconds());
  return report;
}

}  // namespace rayknit
