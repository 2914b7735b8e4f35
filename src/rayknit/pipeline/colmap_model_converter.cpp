#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "rayknit/bundle/sparse/intrinsics.h"
#include "rayknit/core/timer.h"
#include "rayknit/geometry/coordinate_median.h"
#include "rayknit/io/colmap_model.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/file/image_name.h"
#include "rayknit/io/ply.h"
#include "rayknit/pipeline/adjust_output.h"
#include "rayknit/pipeline/colmap_project.h"
#include "rayknit/pipeline/colmap_sfm.h"

namespace rayknit::pipeline {
namespace {

/// Returns the model's points as a mesh without triangles.
Mesh to_point_mesh(const Model& model) {
  std::vector<Vec3d> positions;
  for (const SparsePoint& point : model.points) positions.push_back(point.position);
  Mesh mesh;
  mesh.origin = compute_coordinate_median(positions);
  mesh.coordinate_system = model.coordinate_system;
  std::vector<double> distances;
  for (const SparsePoint& point : model.points) {
    const auto [red, green, blue] = point.colour;
    mesh.vertices.push_back({cast<float>(point.position - mesh.origin), rgba(red, green, blue)});
    distances.push_back(norm(point.position - mesh.origin));
  }
  // A resolution of the scene's size selects floats, which most readers need, unless the scene is georeferenced.
  mesh.resolution = 0.1 * compute_median(distances);
  return mesh;
}

/// Returns the names of the files that `type` has, relative to their directory.
std::vector<Path> list_converted_files(const Path& output, ModelOutputType type) {
  if (type == ModelOutputType::binary) return list_colmap_model_files({}, ModelEncoding::binary);
  if (type == ModelOutputType::text) return list_colmap_model_files({}, ModelEncoding::text);
  const std::string name = output.filename().string();
  if (type == ModelOutputType::bundler) return {name + ".bundle.out", name + ".list.txt"};
  if (name.empty() || is_directory(output))
    io::throw_file_error(output, "it is a directory, but this output_type is a file; pass a file name");
  return {name};
}

/// Converts the cameras to a model that `format` has. Returns a warning if that changes one.
std::vector<std::string> convert_bundle_cameras(Bundle& bundle, BundleFormat format) {
  const auto is_radial = [](const Camera& camera) { return camera.model == CameraModel::radial; };
  if (format == BundleFormat::bundler && std::ranges::all_of(bundle.cameras, is_radial)) return {};
  const bool is_exact = std::ranges::all_of(bundle.cameras, [&](const Camera& camera) {
    return (camera.is_pinhole() && camera.paraxial().fx == camera.paraxial().fy) ||
           (format == BundleFormat::bundler && camera.model == CameraModel::simple_radial);
  });
  change_distortion(bundle, format == BundleFormat::nvm ? Distortion::measurement : Distortion::projection);
  if (is_exact) return {};
  return {"the cameras are approximated by this format's model, with one focal length and one radial coefficient"};
}

/// Returns warnings.
std::vector<std::string> write_converted_files(const Threads& threads, const Path& input_directory,
                                               const Path& directory, std::span<const Path> names,
                                               ModelOutputType type) {
  using enum ModelOutputType;
  if (type != nvm && type != bundler) {
    const Model model = read_colmap_model(threads, input_directory);
    if (type == ply) {
      write_ply(threads, directory / names[0], to_point_mesh(model));
    } else {
      write_colmap_model(threads, directory, model, type == binary ? ModelEncoding::binary : ModelEncoding::text);
    }
    return {};
  }
  BundleFile file = read_bundle(threads, input_directory);
  const BundleFormat format = type == nvm ? BundleFormat::nvm : BundleFormat::bundler;
  std::vector<std::string> warnings = convert_bundle_cameras(file.bundle, format);
  write_bundle(threads, directory / names[0], file, format);
  if (type == bundler) {
    std::ranges::for_each(file.names, io::check_text_image_name);
    write_file(directory / names[1], fmt::format("{}\n", fmt::join(file.names, "\n")));
  }
  return warnings;
}

}  // namespace

Report convert_colmap_model(const Context& context, const Path& input_directory, const Path& output,
                            ModelOutputType type, bool overwrite) {
  const Timer timer;
  recover_model_files(context.threads(), input_directory);
  const std::optional<ModelEncoding> encoding = find_colmap_model(input_directory);
  if (!encoding) io::throw_file_error(input_directory, "it has no COLMAP model; expected cameras.bin or cameras.txt");
  const bool is_file = type != ModelOutputType::binary && type != ModelOutputType::text;
  const std::vector<Path> names = list_converted_files(output, type);
  OutputTransaction transaction(context.threads(), is_file ? output.parent_path() : output,
                                {.name = is_file ? names[0].string() : "",
                                 .overwrite = overwrite,
                                 .input_files = list_colmap_model_files(input_directory, *encoding)});
  transaction.declare("colmap-model-converter:" + names[0].string(), names);
  Report report;
  report.warnings =
      write_converted_files(context.threads(), input_directory, transaction.get_staging_directory(), names, type);
  report.warnings.append_range(transaction.commit());
  if (type == ModelOutputType::text && find_colmap_model(output) == ModelEncoding::binary &&
      !equivalent(input_directory, output))
    report.warnings.push_back(fmt::format("{} also has a binary model, which readers prefer", output.string()));
  report.finalize(context, timer.get_elapsed_seconds());
  return report;
}

}  // namespace rayknit::pipeline
