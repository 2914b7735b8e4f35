#include "rayknit/io/bundle_file.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <strings.h>

#include <algorithm>
#include <utility>

#include "rayknit/core/error.h"
#include "rayknit/io/bundle_formats.h"
#include "rayknit/io/colmap_bundle.h"
#include "rayknit/io/dataset/colmap_project.h"
#include "rayknit/io/file/compression.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/file/image_name.h"
#include "rayknit/io/file/output_file.h"

namespace rayknit {
namespace {

bool is_colmap_format(BundleFormat format) {
  return format == BundleFormat::colmap_text || format == BundleFormat::colmap_binary;
}

std::optional<BundleFormat> find_format_by_extension(const Path& path) {
  using enum BundleFormat;
  for (const auto& [suffix, format] : {std::pair(".bal", bal), {".txt", bal}, {".out", bundler}, {".nvm", nvm}}) {
    if (strcasecmp(io::strip_compression_suffix(path).extension().c_str(), suffix) == 0) return format;
  }
  return std::nullopt;
}

BundleFile read_colmap_bundle(const Threads& threads, const Path& path) {
  const Path directory = io::find_bundle_directory(path);
  if (directory.empty()) {
    io::throw_file_error(
        path, "no COLMAP model here or in sparse/ or sparse/0/ (cameras, images and points3D, as .bin or .txt)");
  }
  BundleFile file = io::to_bundle_file(read_colmap_model(threads, directory), find_colmap_model(directory).value());
  if (directory != path && !io::detect_colmap_project(path).other_model_directories.empty()) {
    file.notes.push_back(fmt::format("of the models in {}, only the one with the most images is used, {}",
                                     path.string(), directory.string()));
  }
  return file;
}

/// A COLMAP rig has one set of intrinsics for each sensor, so all images of a sensor must share a bundle camera.
void check_rig_sensors_share_intrinsics(const BundleFile& file) {
  std::map<std::uint32_t, int> camera_index_by_id;
  for (std::size_t i = 0; i < file.names.size(); ++i) {
    const std::uint32_t camera_id = file.model->images[i].camera_id;
    const int camera_index = file.bundle.images[i].camera;
    if (camera_index_by_id.emplace(camera_id, camera_index).first->second == camera_index) continue;
    throw InputError(
        fmt::format("camera {} is a sensor of a rig, so all its images must be in one group, and {} is not", camera_id,
                    file.names[i]));
  }
}

/// A COLMAP model omits cameras without a positive focal length, which is correct only if they have no observations.
void check_observed_focal_lengths(const BundleFile& file) {
  for (const BundleObservation& observation : file.bundle.observations) {
    const double focal_length = file.bundle.cameras[file.bundle.images[observation.image].camera].parameters[0];
    if (focal_length > 0) continue;
    throw InputError(
        fmt::format("image {} has observations and the focal length {}, but COLMAP's format needs a positive focal "
                    "length; keep the input's format",
                    file.names[observation.image], focal_length));
  }
}

/// Keeps the items whose index satisfies `should_keep`, in their order.
void filter_by_index(auto& items, auto should_keep) {
  std::size_t kept_count = 0;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (should_keep(i)) std::swap(items[kept_count++], items[i]);
  }
  items.resize(kept_count);
}

}  // namespace

void BundleFile::add_image(std::string name, const BundleCamera& camera, const Pose& camera_from_world) {
  bundle.images.push_back({static_cast<int>(bundle.cameras.size()), static_cast<int>(bundle.frames.size())});
  bundle.cameras.push_back(camera);
  bundle.frames.push_back({camera_from_world});
  names.push_back(std::move(name));
}

void BundleFile::remove_observations(const std::function<bool(std::size_t)>& should_remove) {
  std::vector<bool> loses_observation(bundle.points.size());
  std::vector<bool> keeps_observation(bundle.points.size());
  for (std::size_t i = 0; i < bundle.observations.size(); ++i) {
    const BundleObservation& observation = bundle.observations[i];
    if (should_remove(i)) {
      loses_observation[observation.point] = true;
      if (model) model->images[observation.image].keypoints[keypoints[i]].point_id = no_point;
    } else {
      keeps_observation[observation.point] = true;
    }
  }
  const auto is_observation_kept = [&](std::size_t i) { return !should_remove(i); };
  filter_by_index(bundle.observations, is_observation_kept);
  filter_by_index(keypoints, is_observation_kept);
  filter_by_index(errors_px, is_observation_kept);

  const auto is_point_kept = [&](std::size_t i) { return keeps_observation[i] || !loses_observation[i]; };
  std::vector<std::uint32_t> new_indices = {0};
  for (std::size_t i = 0; i < bundle.points.size(); ++i)
    new_indices.push_back(new_indices.back() + (is_point_kept(i) ? 1 : 0));
  filter_by_index(bundle.points, is_point_kept);
  filter_by_index(colours, is_point_kept);
  if (model) filter_by_index(model->points, is_point_kept);
  std::erase_if(bundle.constant_points, std::not_fn(is_point_kept));
  for (std::uint32_t& point_index : bundle.constant_points) point_index = new_indices[point_index];
  for (BundleObservation& observation : bundle.observations) observation.point = new_indices[observation.point];
  for (auto& [first_image, first_point] : nvm.later_models) first_point = new_indices[first_point];
}

BundleFile read_bundle(const Threads& threads, const Path& path) {
  if (is_directory(path)) return read_colmap_bundle(threads, path);
  for (const char* stem : {"cameras", "images", "points3D"}) {
    if (path.stem() == stem && find_colmap_model(path.parent_path()))
      io::throw_file_error(path, "this is one file of a COLMAP model; pass its directory");
  }
  io::TextReader reader(threads, path);
  io::TextReader lookahead = reader;
  if (!lookahead.read_next_line()) reader.throw_error("the file is empty");
  if (lookahead.peek_line().starts_with("NVM_V3")) return io::read_nvm(threads, reader);
  if (reader.peek_remaining_text().substr(0, 100).contains("# Bundle file"))
    return io::read_bundler(threads, reader, path);
  if (lookahead.peek_line().find_first_not_of("0123456789") == 0) {
    lookahead.throw_error(
        fmt::format("{:?} is not the start of a BAL, Bundler or NVM file", lookahead.peek_line().substr(0, 40)));
  }
  return io::read_bal(threads, reader);
}

BundleFormat format_for(const Path& path, BundleFormat input_format) {
  if (is_directory(path) || !path.has_filename())
    return is_colmap_format(input_format) ? input_format : BundleFormat::colmap_binary;
  return find_format_by_extension(path).value_or(input_format);
}

bool is_bundle_output_name(const Path& path) {
  return !io::strip_compression_suffix(path).has_extension() || find_format_by_extension(path) || is_directory(path);
}

BundleFormat choose_bundle_format(const Path& path, BundleFormat input_format,
                                  std::optional<BundleFormat> requested_format) {
  if (requested_format) return *requested_format;
  if (!is_bundle_output_name(path)) {
    io::throw_file_error(
        path,
        fmt::format("the extension {} selects no format; use .bal, .txt, .out or .nvm, end the name "
                    "in / for a COLMAP directory, or set `to` to one of {}",
                    io::strip_compression_suffix(path).extension().string(), fmt::join(bundle_format_names, ", ")));
  }
  return format_for(path, input_format);
}

void check_fits(const BundleFile& file, BundleFormat format) {
  if (format == BundleFormat::colmap_text || format == BundleFormat::nvm) {
    for (const std::string& name : file.names) io::check_text_image_name(name);
  }
  if (file.model && !file.model->rigs.empty() && is_colmap_format(format)) check_rig_sensors_share_intrinsics(file);
  if (!file.model && is_colmap_format(format)) check_observed_focal_lengths(file);
  for (std::size_t i = 0; i < file.bundle.images.size(); ++i) {
    const BundleCamera& camera = file.bundle.cameras[file.bundle.images[i].camera];
    const auto require = [&](bool is_representable, std::string_view distortion, std::string_view alternative = "") {
      if (is_representable) return;
      throw InputError(fmt::format("the format {} cannot represent the {} camera of image {}; use `distortion` {}{}",
                                   bundle_format_names.at(std::to_underlying(format)),
                                   camera.distorts_measurements ? "NVM" : get_camera_model_name(camera.model),
                                   file.names[i], distortion, alternative));
    };
    if (format == BundleFormat::nvm) {
      require(camera.distorts_measurements || camera.model == CameraModel::simple_pinhole, "measurement");
    } else {
      require(!camera.distorts_measurements, "projection");
      require(is_colmap_format(format) || camera.model == CameraModel::simple_pinhole ||
                  camera.model == CameraModel::simple_radial || camera.model == CameraModel::radial,
              "projection", ", or write a COLMAP directory");
    }
  }
}

void check_can_write(const Path& path, BundleFormat format) {
  if (!is_colmap_format(format) && is_directory(path)) {
    io::throw_file_error(path, fmt::format("it is a directory, but the format {} is a file; pass a file name",
                                           bundle_format_names.at(std::to_underlying(format))));
  }
  const io::OutputFile uncommitted_file(is_colmap_format(format) ? path / "cameras" : path);
}

void write_bundle(const Threads& threads, const Path& path, const BundleFile& file, BundleFormat format) {
  check_fits(file, format);
  const auto write_text_file = [&](auto write_format) {
    io::OutputFile output(path);
    io::TextWriter writer(threads, output);
    write_format(writer, file);
    output.commit();
  };
  switch (format) {
    case BundleFormat::bal: return write_text_file(io::write_bal);
    case BundleFormat::bundler: return write_text_file(io::write_bundler);
    case BundleFormat::nvm: return write_text_file(io::write_nvm);
    case BundleFormat::colmap_text: return write_colmap_model(threads, path, io::to_model(file), ModelEncoding::text);
    case BundleFormat::colmap_binary:
      return write_colmap_model(threads, path, io::to_model(file), ModelEncoding::binary);
  }
}

}  // namespace rayknit
