#include "rayknit/io/recording.h"

#include <fmt/format.h>

#include <algorithm>

#include "rayknit/core/error.h"
#include "rayknit/io/dataset/colmap_project.h"
#include "rayknit/io/dataset/depth_statistics.h"
#include "rayknit/io/dataset/phone_layouts.h"
#include "rayknit/io/dataset/posed_photo_layouts.h"
#include "rayknit/io/dataset/rgbd_calibrations.h"
#include "rayknit/io/dataset/ros_bag.h"
#include "rayknit/io/depth_image.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/photo.h"
#include "rayknit/io/video_file.h"

namespace rayknit::io {
namespace {

RgbdListing read_rgbd_listing(const Threads& threads, const Path& path) {
  reject_ros_bag(path);
  std::error_code error;
  const std::filesystem::directory_iterator entries(path, error);
  if (error && !is_archive_file(path))
    throw_file_error(path, fmt::format("cannot list the recording's directory: {}", error.message()));
  const DatasetDirectory directory(path);
  if (const RgbdLayoutReader read_layout = detect_rgbd_layout(directory)) {
    RgbdListing listing = read_layout(threads, directory);
    if (!listing.frames.empty()) return listing;
    throw_file_error(path, fmt::format("the directory has the layout of {} but no frames; depth images must be 16-bit "
                                       "PNG files, in depth/ or listed in depth.txt",
                                       listing.layout));
  }
  if (const Path nested = find_nested_recording(directory); !nested.empty())
    throw_file_error(path, fmt::format("the directory contains recordings; pass one, such as {}", nested.string()));
  throw_file_error(path,
                   "the directory is not an RGB-D recording; expected depth.txt or associations.txt (TUM, ICL-NUIM), "
                   "frame-N.depth.png (7-Scenes), depth/ (Redwood, Open3D, ScanNet), results/depthN.png (Replica), "
                   "odometry.csv (Stray Scanner), rgbd/ (Record3D) or keyframes/cameras/ (Polycam)");
}

/// Returns `camera` with this image size and a positive fy. The intrinsics are not scaled.
Pinhole make_sensor_camera(const Pinhole& camera, int width, int height) {
  return {width, height, camera.fx, std::abs(camera.fy), camera.cx, camera.cy};
}

/// Reads the listing's calibration file, or returns the dataset's published calibration if there is none.
Calibration load_depth_calibration(const Threads& threads, const Path& directory, int width, int height,
                                   RgbdListing& listing) {
  constexpr std::string_view hint = "set `calibration` to a file with the depth camera's fx fy cx cy in pixels";
  if (!listing.calibration_file.empty()) {
    Calibration calibration = read_calibration(threads, listing.calibration_file);
    if (const std::string mismatch = misfit(calibration.camera, width, height); !mismatch.empty())
      throw_file_error(listing.calibration_file, fmt::format("the calibration {}; {}", mismatch, hint));
    return calibration;
  }
  if (!listing.ambiguous_calibration_files.empty()) {
    throw_file_error(directory, fmt::format("{} and {} could both be the depth camera's calibration; {}",
                                            listing.ambiguous_calibration_files[0].filename().string(),
                                            listing.ambiguous_calibration_files[1].filename().string(), hint));
  }
  if (!listing.published_calibration) {
    throw_file_error(directory, fmt::format("the recording has no calibration, and its sensor cannot be identified; {} "
                                            "(for a Kinect at 640 x 480, about 525 525 319.5 239.5)",
                                            hint));
  }
  const Pinhole& camera = listing.published_calibration->camera;
  if (const std::string mismatch = misfit(camera, width, height); !mismatch.empty()) {
    throw_file_error(directory, fmt::format("the recording has no calibration, and the one published for {} {}; {}",
                                            listing.layout, mismatch, hint));
  }
  listing.warnings.push_back(
      fmt::format("there is no calibration file, so fx fy cx cy are {:g} {:g} {:g} {:g}, as published for {}; set "
                  "`calibration` for another "
                  "sensor",
                  camera.fx, camera.fy, camera.cx - 0.5, camera.cy - 0.5, listing.layout));
  return *listing.published_calibration;
}

/// Sets the colour camera of `sensor`, unless there is no colour or it is registered to depth.
void load_color_camera(const Threads& threads, RgbdListing& listing, RgbdSensor& sensor) {
  const Pinhole& depth_camera = sensor.depth_camera;
  const auto frame = std::ranges::find_if(listing.frames, [](const auto& entry) { return !entry.colour.empty(); });
  if (frame == listing.frames.end()) return;
  const Photo photo = read_photo(frame->colour);
  if (!listing.color_calibration_file.empty()) {
    const Calibration calibration = read_calibration(threads, listing.color_calibration_file);
    const std::string mismatch = misfit(calibration.camera, photo.width, photo.height);
    if (mismatch.empty()) {
      sensor.colour_camera = make_sensor_camera(calibration.camera, photo.width, photo.height);
      if (const Camera camera = calibration.lens(photo.width, photo.height); !camera.is_pinhole())
        sensor.colour_lens = camera;
      return;
    }
    // ScanNet's exporters downscale the colour images without updating this file.
    listing.warnings.push_back(fmt::format("{} {}, so colour is assumed to have the depth camera's field of view",
                                           listing.color_calibration_file.string(), mismatch));
    return;
  }
  // Other datasets reuse a layout with different sensors and registered colour, so the depth camera must match too.
  if (listing.published_color_calibration && is_published_sensor(listing, depth_camera)) {
    sensor.colour_camera = listing.published_color_calibration->camera.resized(photo.width, photo.height);
    return;
  }
  if (std::abs(1.0 * photo.width * depth_camera.height / (photo.height * depth_camera.width) - 1) > 0.02) {
    listing.warnings.push_back(
        fmt::format("colour is {} x {} and depth is {} x {}; they are assumed to have the same field of view, so "
                    "colours may be misaligned",
                    photo.width, photo.height, depth_camera.width, depth_camera.height));
  }
}

/// Replaces each pose T by M T M with M = diag(1, -1, 1), which is the pose for the opposite sign of fy.
void mirror_poses(RgbdListing& listing) {
  bool has_poses = false;
  for (RecordedFrame& frame : listing.frames) {
    if (!frame.world_from_camera) continue;
    auto& [rotation, translation] = *frame.world_from_camera;
    rotation.axis = {-rotation.axis.x, rotation.axis.y, -rotation.axis.z};
    translation.y = -translation.y;
    has_poses = true;
  }
  if (has_poses) listing.warnings.emplace_back("the poses are for a negative fy, so the world frame is mirrored in y");
}

/// Sets the cameras of `sensor`, and returns the calibration of the depth camera.
Calibration load_dataset_cameras(const Threads& threads, const Path& directory, RgbdListing& listing,
                                 RgbdSensor& sensor) {
  const Image<std::uint16_t> first_depth = read_depth_image(listing.frames.front().depth);
  const int width = first_depth.width, height = first_depth.height;
  Calibration calibration = load_depth_calibration(threads, directory, width, height, listing);
  // ICL-NUIM's poses are for its published negative fy, whatever the sign in a calibration file.
  if (calibration.camera.fy < 0 || (listing.published_calibration && listing.published_calibration->camera.fy < 0))
    mirror_poses(listing);
  sensor.depth_camera = make_sensor_camera(calibration.camera, width, height);
  if (const Camera camera = calibration.lens(width, height); !camera.is_pinhole()) sensor.depth_lens = camera;
  load_color_camera(threads, listing, sensor);
  return calibration;
}

void warn_about_incomplete_frames(Recording& recording) {
  const auto add_warning = [&](std::string_view field_name, auto is_missing) {
    if (const std::size_t count = std::ranges::count_if(recording.frames, is_missing); count > 0)
      recording.notes.push_back(fmt::format("{} of {} frames have no {}", count, recording.frames.size(), field_name));
  };
  add_warning("colour", [](const RecordedFrame& frame) { return frame.colour.empty(); });
  // A recording without any pose is the usual input of tracking.
  const auto has_no_pose = [](const RecordedFrame& frame) { return !frame.world_from_camera; };
  if (!std::ranges::all_of(recording.frames, has_no_pose)) add_warning("pose", has_no_pose);
}

void reject_video_options(const Path& directory, const RecordingOptions& options) {
  const auto reject_if_set = [&](std::string_view name, bool is_set) {
    if (!is_set) return;
    throw_file_error(
        directory,
        fmt::format("`{}` is set, but applies only when a recording is tracked as a video, with `no_depth`", name));
  };
  reject_if_set("fps", options.fps.has_value());
  reject_if_set("monocular", options.monocular);
  if (options.no_depth) {
    throw_file_error(directory, "`no_depth` is set, but this operation reads the depth images of the recording");
  }
}

}  // namespace
}  // namespace rayknit::io

namespace rayknit {

bool is_recording(const Path& directory) {
  const io::DatasetDirectory dataset(directory);
  return io::detect_rgbd_layout(dataset) != nullptr && io::detect_posed_photo_layout(dataset) == nullptr &&
         io::detect_colmap_project(directory).layout != io::ColmapLayout::standard;
}

Recording open_recording(const Threads& threads, const Path& directory, const RecordingOptions& options) {
  if (const double unit = options.units_per_metre.value_or(1); !std::isfinite(unit) || unit <= 0) {
    throw InputError(fmt::format("`units_per_metre` is {}, but must be positive, such as 1000 for millimetres", unit));
  }
  io::RgbdListing listing = io::read_rgbd_listing(threads, directory);
  io::reject_video_options(directory, options);
  if (!options.calibration.empty()) listing.calibration_file = options.calibration;
  for (const Path& path : {listing.calibration_file, listing.color_calibration_file}) {
    if (!path.empty()) listing.metadata_files.push_back(path);
  }
  Recording recording{.layout = listing.layout, .sensor = {}, .frames = {}, .notes = {}, .directory = directory};
  std::optional<double> stated_unit = options.units_per_metre;
  if (!listing.phone_capture) {
    const Calibration calibration = io::load_dataset_cameras(threads, directory, listing, recording.sensor);
    if (!stated_unit) stated_unit = calibration.units_per_metre;
  }
  recording.sensor.units_per_metre = stated_unit.value_or(listing.units_per_metre);
  recording.frames = std::move(listing.frames);
  recording.notes = std::move(listing.warnings);
  recording.metadata_files = std::move(listing.metadata_files);
  if (listing.phone_capture) io::open_phone_frames(threads, *listing.phone_capture, options.calibration, recording);
  io::warn_about_incomplete_frames(recording);
  io::compute_depth_statistics(threads, recording);
  io::require_plausible_depth_unit(recording, options);
  if (!stated_unit && !listing.phone_capture) io::require_unambiguous_depth_unit(recording, listing);
  return recording;
}

RgbdFrame read_frame(const Recording& recording, std::size_t frame_index) {
  if (frame_index >= recording.frames.size()) {
    throw InputError(
        fmt::format("frame_index is {}, but the recording has {} frames", frame_index, recording.frames.size()));
  }
  const RecordedFrame& frame = recording.frames[frame_index];
  const RgbdSensor& sensor = recording.sensor;
  if (const auto& reader = recording.frame_reader) {
    return {reader->read_depth(frame, sensor.depth_camera),
            frame.colour.empty() ? Photo() : reader->read_color(frame, sensor.colour_camera), frame.time};
  }
  Image<std::uint16_t> depth = read_depth_image(frame.depth);
  io::require_sensor_size(frame.depth, depth.width, depth.height, sensor.depth_camera);
  if (frame.colour.empty()) return {.depth = std::move(depth), .time = frame.time};
  Photo color = read_photo(frame.colour);
  io::require_sensor_size(frame.colour, color.width, color.height, sensor.colour_camera);
  return {std::move(depth), std::move(color), frame.time};
}

Recording select_full_size_color(const Recording& recording, std::span<const std::size_t> frame_indices) {
  Recording result = recording;
  const int reduction = recording.frame_reader ? recording.frame_reader->get_color_reduction() : 1;
  if (reduction == 1) return result;
  std::vector<std::size_t> video_frame_indices;
  for (const std::size_t i : frame_indices) {
    if (const RecordedFrame& frame = recording.frames.at(i); !frame.colour.empty())
      video_frame_indices.push_back(frame.video_frame_index);
  }
  if (video_frame_indices.size() > VideoFile::max_selected_frame_count) video_frame_indices.clear();
  result.frame_reader =
      std::make_shared<io::PhoneFrameReader>(recording.frame_reader->get_capture(), 1, std::move(video_frame_indices));
  const Pinhole& camera = recording.sensor.colour_camera;
  io::set_registered_color_size(reduction * camera.width, reduction * camera.height, result.sensor);
  return result;
}

}  // namespace rayknit
