#include "rayknit/io/dataset/video_layouts.h"

#include <fmt/format.h>

#include "rayknit/core/error.h"
#include "rayknit/io/dataset/photo_listing.h"
#include "rayknit/io/dataset/rgbd_calibrations.h"
#include "rayknit/io/euroc_sensor.h"
#include "rayknit/io/file/field_reader.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/timed_files.h"

namespace rayknit::io {
namespace {

std::vector<VideoSequenceFrame> sort_frames_by_time(std::vector<TimedFile> files) {
  std::ranges::sort(files, {}, &TimedFile::time);
  std::vector<VideoSequenceFrame> frames;
  frames.reserve(files.size());
  for (TimedFile& file : files) frames.push_back({file.time, std::move(file.path)});
  return frames;
}

/// The times are consecutive at default_fps, even where the numbers have gaps.
std::vector<VideoSequenceFrame> sort_frames_by_number(const std::vector<Path>& images) {
  std::vector<VideoSequenceFrame> frames;
  frames.reserve(images.size());
  for (const auto& [frame_number, path] : index_by_frame_number(images))
    frames.push_back({static_cast<double>(frames.size()) / default_fps, path});
  return frames;
}

/// Does nothing if `path` is empty or `options.calibration` overrides it.
void add_calibration(const Threads& threads, const Path& path, const RecordingOptions& options, VideoListing& listing) {
  if (path.empty() || !options.calibration.empty()) return;
  listing.calibration = read_calibration(threads, path);
  listing.calibration_source = path;
  listing.metadata_files.push_back(path);
}

/// Pairs each frame with the image of the same name in `directory`, and removes the frames that have none.
void add_second_images(const DatasetDirectory& directory, VideoListing& listing) {
  for (VideoSequenceFrame& frame : listing.frames)
    frame.second_image = directory.find({to_lower_case(frame.image.filename().string())});
  const std::size_t frame_count = listing.frames.size();
  const std::size_t unpaired_count =
      std::erase_if(listing.frames, [](const VideoSequenceFrame& frame) { return frame.second_image.empty(); });
  if (2 * unpaired_count > frame_count) {
    throw_file_error(
        directory.get_path(),
        fmt::format("the second camera lacks {} of the first camera's {} images; restore them, or set `monocular`",
                    unpaired_count, frame_count));
  }
  if (unpaired_count > 0) {
    listing.warnings.push_back(
        fmt::format("{} frames have no image in {}, and are skipped", unpaired_count, directory.get_path().string()));
  }
}

DatasetDirectory open_euroc_camera(const DatasetDirectory& directory, std::string_view camera_name) {
  return directory.contains_any({"mav0"}) ? directory.open_subdirectory({"mav0"}).open_subdirectory({camera_name})
                                          : directory.open_subdirectory({camera_name});
}

/// Returns Kalibr's calibration in `directory` or in its dso/, where TUM-VI has it, or an empty path.
Path find_camchain(const DatasetDirectory& directory) {
  for (const DatasetDirectory& parent : {directory, directory.open_subdirectory({"dso"})}) {
    if (Path path = parent.find({"camchain.yaml"}); !path.empty()) return path;
    // Kalibr names its output camchain-NAME.yaml or NAME-camchain.yaml.
    std::vector<Path> paths = parent.list_matching("", {".yaml"});
    std::erase_if(paths, [](const Path& path) { return !path.filename().string().contains("camchain"); });
    if (paths.size() > 1) {
      throw_file_error(parent.get_path(), fmt::format("both {} and {} are calibrations; set `calibration` to one",
                                                      paths[0].filename().string(), paths[1].filename().string()));
    }
    if (!paths.empty()) return paths.front();
  }
  return {};
}

/// Returns the calibration of `first_camera`, followed by that of `second_camera` if there is one. Records the files.
std::vector<EurocSensor> read_euroc_cameras(const Threads& threads, const DatasetDirectory& first_camera,
                                            const DatasetDirectory& second_camera, const RecordingOptions& options,
                                            VideoListing& listing) {
  const auto read_rig = [&](const Path& path) {
    if (listing.calibration_source.empty()) listing.calibration_source = path;
    listing.metadata_files.push_back(path);
    return read_camera_rig(threads, path);
  };
  if (!options.calibration.empty()) return read_rig(options.calibration);
  if (const Path first_path = first_camera.find({"sensor.yaml"}); !first_path.empty()) {
    std::vector<EurocSensor> cameras = read_rig(first_path);
    if (const Path second_path = second_camera.find({"sensor.yaml"}); !second_path.empty() && !options.monocular)
      cameras.append_range(read_rig(second_path));
    return cameras;
  }
  // The camchain is beside the directories cam0, cam1, ..., or beside their parent mav0.
  const Path camera_path = (absolute(first_camera.get_path()) / "").lexically_normal().parent_path();
  const Path rig_path = camera_path.parent_path();
  Path camchain_path = find_camchain(DatasetDirectory(rig_path));
  if (camchain_path.empty() && to_lower_case(rig_path.filename().string()) == "mav0")
    camchain_path = find_camchain(DatasetDirectory(rig_path.parent_path()));
  if (camchain_path.empty()) return {};
  std::vector<EurocSensor> cameras = read_rig(camchain_path);
  // The input may be the directory of any one camera.
  for (std::size_t i = 0; i < cameras.size(); ++i) {
    if (to_lower_case(camera_path.filename().string()) == fmt::format("cam{}", i))
      return {cameras.begin() + static_cast<std::ptrdiff_t>(i), cameras.end()};
  }
  throw_file_error(camchain_path,
                   fmt::format("the file has no camera {}; set `calibration`", camera_path.filename().string()));
}

void warn_of_unused_camera(const Path& directory, VideoListing& listing) {
  listing.warnings.push_back(fmt::format(
      "{} is not used, since the calibration has no second camera; the scale is arbitrary", directory.string()));
}

VideoListing read_euroc(const Threads& threads, const DatasetDirectory& directory, const RecordingOptions& options) {
  const DatasetDirectory first_camera =
      directory.contains_any({"data.csv"}) ? directory : open_euroc_camera(directory, "cam0");
  const DatasetDirectory second_camera = open_euroc_camera(directory, "cam1");
  Path list_path = first_camera.find({"data.csv"});
  if (list_path.empty()) list_path = first_camera.get_path() / "data.csv";
  VideoListing listing{
      .layout = "EuRoC",
      .frames = sort_frames_by_time(read_timed_files(threads, list_path, first_camera.find({"data"}))),
      .metadata_files = {list_path},
  };
  // The list's timestamps are in nanoseconds.
  for (VideoSequenceFrame& frame : listing.frames) frame.time /= 1e9;
  const std::vector<EurocSensor> cameras = read_euroc_cameras(threads, first_camera, second_camera, options, listing);
  if (!cameras.empty()) listing.calibration = cameras[0].calibration;
  if (options.monocular || !second_camera.contains_any({"data"})) return listing;
  if (cameras.size() < 2) {
    warn_of_unused_camera(second_camera.get_path(), listing);
    return listing;
  }
  listing.second_calibration = cameras[1].calibration;
  listing.second_from_first = cameras[1].body_from_camera.inverse() * cameras[0].body_from_camera;
  add_second_images(second_camera.open_subdirectory({"data"}), listing);
  return listing;
}

/// A rectified camera of KITTI, whose projection matrix is K [I | translation].
struct KittiCamera {
  Calibration calibration;
  /// The translation from the frame of camera 0 to that of this camera.
  Vec3d translation;
};

std::optional<KittiCamera> read_kitti_camera(const Threads& threads, const Path& path, int camera_index) {
  for (FieldReader reader(threads, path); reader.read_next_row();) {
    if (to_lower_case(std::string(reader.get_field_text(0, 1))) != fmt::format("p{}:", camera_index)) continue;
    reader.require_field_count(13, "a name and a 3x4 matrix");
    const auto parse_entry = [&](std::size_t i) { return reader.parse_finite_number(i + 1, "an entry of the matrix"); };
    const double fx = parse_entry(0), fy = parse_entry(5);
    if (fx <= 0 || fy <= 0) reader.throw_error(fmt::format("fx is {} and fy is {}; both must be positive", fx, fy));
    const double cx = parse_entry(2), cy = parse_entry(6), z = parse_entry(11);
    return KittiCamera{Calibration::from_integer_centres(0, 0, fx, fy, cx, cy),
                       {(parse_entry(3) - cx * z) / fx, (parse_entry(7) - cy * z) / fy, z}};
  }
  return {};
}

/// Line N of the file `path` is the time of the image with frame number N.
void add_kitti_times(const Threads& threads, const Path& path, std::span<const Path> images, VideoListing& listing) {
  std::vector<double> times;
  for (FieldReader reader(threads, path); reader.read_next_row();) {
    reader.require_field_count(1, "a time");
    times.push_back(reader.parse_finite_number(0, "the time"));
  }
  auto frame = listing.frames.begin();
  for (const auto& [frame_number, image] : index_by_frame_number(images)) {
    if (frame_number >= times.size()) {
      throw_file_error(path, fmt::format("the file has {} timestamps, and none for {}; restore or remove the file",
                                         times.size(), image.string()));
    }
    frame++->time = times[frame_number];
  }
  listing.metadata_files.push_back(path);
}

VideoListing read_kitti(const Threads& threads, const DatasetDirectory& directory, const RecordingOptions& options) {
  const int camera_index = directory.contains_any({"image_0"}) ? 0 : 2;
  const std::vector<Path> images = directory.open_subdirectory({fmt::format("image_{}", camera_index)}).list_images();
  VideoListing listing{
      .layout = "KITTI", .frames = sort_frames_by_number(images), .calibration_source = directory.find({"calib.txt"})};
  if (const Path path = directory.find({"times.txt"}); !path.empty()) add_kitti_times(threads, path, images, listing);
  const Path second_directory =
      options.monocular ? Path() : directory.find({fmt::format("image_{}", camera_index + 1)});
  if (listing.calibration_source.empty() || !options.calibration.empty()) {
    if (!second_directory.empty()) warn_of_unused_camera(second_directory, listing);
    return listing;
  }
  const auto first_camera = read_kitti_camera(threads, listing.calibration_source, camera_index);
  if (!first_camera) {
    throw_file_error(listing.calibration_source,
                     fmt::format("the line 'P{}:' is missing; restore it, or set `calibration`", camera_index));
  }
  listing.calibration = first_camera->calibration;
  listing.metadata_files.push_back(listing.calibration_source);

  if (second_directory.empty()) return listing;
  if (const auto second_camera = read_kitti_camera(threads, listing.calibration_source, camera_index + 1)) {
    listing.second_calibration = second_camera->calibration;
    listing.second_from_first.translation = second_camera->translation - first_camera->translation;
    add_second_images(DatasetDirectory(second_directory), listing);
  } else {
    warn_of_unused_camera(second_directory, listing);
  }
  return listing;
}

VideoListing read_tum_video(const Threads& threads, const DatasetDirectory& directory,
                            const RecordingOptions& options) {
  const Path list_path = directory.find({"rgb.txt"});
  VideoListing listing{.layout = "TUM",
                       .frames = sort_frames_by_time(read_timed_files(threads, list_path)),
                       .calibration = find_freiburg_calibration(directory),
                       .calibration_source = directory.get_path(),
                       .metadata_files = {list_path}};
  add_calibration(threads, find_calibration_file(directory), options, listing);
  return listing;
}

VideoListing read_rgbd_as_video(const Threads& threads, const DatasetDirectory& directory,
                                const RecordingOptions& options) {
  const RgbdListing rgbd = detect_rgbd_layout(directory)(threads, directory);
  VideoListing listing{
      .layout = rgbd.layout,
      .calibration = rgbd.published_color_calibration ? rgbd.published_color_calibration : rgbd.published_calibration,
      .calibration_source = directory.get_path(),
      .metadata_files = rgbd.metadata_files};
  for (const RecordedFrame& frame : rgbd.frames) {
    if (!frame.colour.empty()) listing.frames.push_back({frame.time, frame.colour});
  }
  if (const std::optional<PhoneCapture>& capture = rgbd.phone_capture) {
    listing.calibration = Calibration{capture->camera};
    listing.video_file = capture->video.path;
  }
  // If colour is not registered to depth, calibration_file describes only the depth camera.
  const bool has_color_camera = !rgbd.color_calibration_file.empty() || rgbd.published_color_calibration;
  add_calibration(threads, has_color_camera ? rgbd.color_calibration_file : rgbd.calibration_file, options, listing);
  return listing;
}

std::vector<Path> list_frame_images(const DatasetDirectory& directory) {
  const std::vector<Path> images =
      list_images_without_masks(directory.open_subdirectory({"images", "frames", "rgb", "color", "colour", "image"}));
  return images.empty() ? list_images_without_masks(directory) : images;
}

/// Throws InputError if the names do not define an order.
std::vector<VideoSequenceFrame> sort_frames_by_name(const std::vector<Path>& images) {
  const std::vector<VideoSequenceFrame> frames = sort_frames_by_time(timed_by_name(images));
  return frames.empty() ? sort_frames_by_number(images) : frames;
}

VideoListing read_image_directory(const Threads& threads, const DatasetDirectory& directory,
                                  const RecordingOptions& options) {
  VideoListing listing{.layout = std::string(image_directory_layout)};
  try {
    listing.frames = sort_frames_by_name(list_frame_images(directory));
  } catch (const InputError& error) {
    throw InputError(
        fmt::format("{}. The file names of frames must define their order, and {}", error.what(), unposed_images_hint));
  }
  const Path calibration_file = find_calibration_file(directory);
  add_calibration(threads, calibration_file.empty() ? directory.find({"calib.txt"}) : calibration_file, options,
                  listing);
  return listing;
}

}  // namespace

VideoLayoutReader detect_video_dataset(const DatasetDirectory& directory) {
  if (open_euroc_camera(directory, "cam0").contains_any({"data"})) return read_euroc;
  if (directory.contains_any({"data.csv"}) && directory.contains_any({"data"})) return read_euroc;
  if (directory.contains_any({"image_0", "image_2"})) return read_kitti;
  if (directory.contains_any({"rgb.txt"})) return read_tum_video;
  return detect_rgbd_layout(directory) != nullptr ? read_rgbd_as_video : nullptr;
}

std::vector<Path> list_ordered_frames(const DatasetDirectory& directory) {
  std::vector<Path> images;
  try {
    for (VideoSequenceFrame& frame : sort_frames_by_name(list_frame_images(directory)))
      images.push_back(std::move(frame.image));
  } catch (const InputError&) {
    return {};
  }
  return images;
}

VideoLayoutReader detect_video_layout(const DatasetDirectory& directory) {
  if (const VideoLayoutReader reader = detect_video_dataset(directory)) return reader;
  return list_frame_images(directory).empty() ? nullptr : read_image_directory;
}

}  // namespace rayknit::io
