#include "rayknit/pipeline/adjust_output.h"

#include <fmt/format.h>

#include "rayknit/core/error.h"
#include "rayknit/io/colmap_bundle.h"
#include "rayknit/io/coordinate_system_text.h"

namespace rayknit::pipeline {
namespace {

bool is_directory_format(BundleFormat format) {
  return format == BundleFormat::colmap_text || format == BundleFormat::colmap_binary;
}

std::vector<Path> list_model_file_names(ModelEncoding encoding) {
  std::vector<Path> names;
  for (const char* stem : {"cameras", "images", "points3D", "rigs", "frames"})
    names.push_back(colmap_file({}, stem, encoding));
  return names;
}

/// Returns the files that `adjust` may read. Some of the paths are empty or do not exist.
std::vector<Path> list_adjust_input_files(const Path& input, const AdjustModelOptions& options) {
  std::vector<Path> files = {options.intrinsics_groups, options.constant_images, options.constant_points,
                             options.priors, options.gps};
  if (is_directory(input)) {
    const Path directory = io::find_bundle_directory(input);
    for (const Path& name : list_model_file_names(find_colmap_model(directory).value_or(ModelEncoding::binary)))
      files.push_back(directory / name);
  } else {
    files.push_back(input);
    // Bundler's image names.
    files.push_back(input.parent_path() / "list.txt");
  }
  return files;
}

/// Returns the file name of `output`, or an empty path if `format` is stored as a directory.
Path get_adjust_file_name(const Path& output, BundleFormat format) {
  if (output.empty()) throw InputError("`output` is empty, and must name a file or a directory");
  if (is_directory_format(format)) return {};
  if (is_directory(output) || !output.has_filename()) {
    throw InputError(fmt::format("{}: it is a directory, and the format {} is a single file; give a file name",
                                 output.string(), bundle_format_names.at(std::to_underlying(format))));
  }
  return output.filename();
}

/// Returns the absolute path of a directory entry, with all links resolved except the entry itself.
Path resolve_parent_directory(const Path& path) {
  return weakly_canonical(absolute(path).parent_path()) / path.filename();
}

}  // namespace

void recover_model_files(const Threads& threads, const Path& input) {
  if (std::error_code is_reported_by_reader; !is_directory(input, is_reported_by_reader)) return;
  // A workspace has its journal above its model directory.
  complete_interrupted_commit(threads, input);
  if (const Path directory = io::find_bundle_directory(input); !directory.empty())
    complete_interrupted_commit(threads, directory);
}

AdjustOutput::AdjustOutput(const Threads& threads, const Path& input, const Path& output, BundleFormat format,
                           const AdjustModelOptions& options)
    : threads_(threads),
      format_(format),
      directory_(is_directory_format(format) ? output : output.parent_path()),
      file_name_(get_adjust_file_name(output, format)),
      transaction_(threads, directory_,
                   {.name = file_name_.string(),
                    .overwrite = options.overwrite,
                    .input_files = list_adjust_input_files(input, options)}) {
  if (is_directory_format(format)) {
    declare_colmap_model(input);
  } else {
    declare_file(input);
  }
}

void AdjustOutput::declare_file(const Path& input) {
  // Another link to the input is not the input's name, so replacing it would not update the input.
  const Path entry = resolve_parent_directory(directory_ / file_name_);
  if (is_regular_file(input) && (entry == resolve_parent_directory(input) || entry == weakly_canonical(input))) {
    transaction_.declare_in_place({&file_name_, 1});
  } else {
    transaction_.declare("adjust:" + file_name_.string(), {&file_name_, 1});
  }
}

void AdjustOutput::declare_colmap_model(const Path& input) {
  const bool is_in_place = is_directory(input) && equivalent(io::find_bundle_directory(input), directory_);
  if (const std::array names = {Path(io::coordinate_system_file_name)}; is_in_place) {
    transaction_.declare_in_place(names);
  } else {
    transaction_.declare("adjust:", names);
  }
  const ModelEncoding output_encoding =
      format_ == BundleFormat::colmap_text ? ModelEncoding::text : ModelEncoding::binary;
  for (const ModelEncoding encoding : {ModelEncoding::binary, ModelEncoding::text}) {
    const std::vector<Path> names = list_model_file_names(encoding);
    if (is_in_place && encoding == find_colmap_model(directory_)) {
      transaction_.declare_in_place(names);
    } else if (!is_in_place || encoding == output_encoding) {
      // A previous model in the other encoding could hide the result, so it is removed.
      transaction_.declare("adjust:", names);
    } else if (const Path path = directory_ / names.front(); exists(path)) {
      // These files did not hide the input, so they do not hide the result.
      warnings_.push_back(fmt::format("{} belongs to a second model in that directory, which was not adjusted",
                                      path.lexically_normal().string()));
    }
  }
}

std::vector<std::string> AdjustOutput::commit(const BundleFile& file) {
  const Path staging_directory = transaction_.get_staging_directory();
  try {
    write_bundle(threads_, staging_directory / file_name_, file, format_);
  } catch (const Error& error) {
    // The staging directory is about to be removed, so the message names the file's final path.
    const std::string_view message = error.what();
    const std::string prefix = (staging_directory / "").string();
    if (!message.starts_with(prefix)) throw;
    throw Error(
        fmt::format("{}{}; the output is unchanged", (directory_ / "").string(), message.substr(prefix.size())));
  }
  warnings_.append_range(transaction_.commit());
  return warnings_;
}

}  // namespace rayknit::pipeline
