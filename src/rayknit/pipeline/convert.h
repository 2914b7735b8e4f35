#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "rayknit/compute/context.h"
#include "rayknit/io/file.h"
#include "rayknit/pipeline/report/report.h"

namespace rayknit {

/// docs/exports.md describes the formats.
enum class ExportFormat {
  gaussian_splatting,
  nerfstudio,
  mvsnet,
  npy,
  pfm,
  png,
  glb,
  obj,
  bal,
  bundler,
  nvm,
  colmap_text,
  colmap_binary,
  stl,
  orthophoto,
  dsm,
  las
};
/// The name of each enumerator of ExportFormat, as the option `to` spells it.
inline constexpr std::array<std::string_view, 17> export_format_names = {
    "gaussian-splatting", "nerfstudio",    "mvsnet", "npy",        "pfm", "png", "glb", "obj", "bal", "bundler", "nvm",
    "colmap-text",        "colmap-binary", "stl",    "orthophoto", "dsm", "las"};

struct ConvertOptions {
  /// If unset, the output's extension selects the format of a mesh or a sparse model.
  std::optional<ExportFormat> to = {};
  /// The maximum number of points in a trainer's initial cloud.
  std::size_t max_points = 1'000'000;
  /// The image directory of a COLMAP model. If empty, it is the nearest images/ above the model.
  Path images = {};
  /// Allows replacing inputs, edited results and files that rayknit did not write.
  bool overwrite = false;
  /// Whether a trainer's images have the size of the original photos, even if stereo ran on reduced ones.
  bool full_size_images = false;
  /// The coordinate reference system of a map: an EPSG code, a PROJ string or WKT. If empty, it is the UTM zone.
  std::string crs = {};
  /// The side of a cell of the orthophoto and the DSM. Zero selects the ground sample distance.
  double resolution_m = 0;
};

/// Exports a workspace, posed photos, a mesh or a sparse model in another tool's format, or a georeferenced workspace
/// as a map. The output changes only once all its files are written, and files of a previous export that are not
/// written again are removed.
///
/// Throws InputError if that would replace an input, an edited result, a special file or a file that rayknit did not
/// write, unless `options.overwrite` is set.
Report convert(const Context& context, const Path& input, const Path& output, const ConvertOptions& options);

/// Returns the path of an export of reconstruct(), relative to its workspace. Throws InputError for the formats of
/// sparse models.
Path export_name(ExportFormat format);

}  // namespace rayknit
