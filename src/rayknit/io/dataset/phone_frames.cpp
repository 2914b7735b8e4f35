#include "rayknit/io/dataset/phone_frames.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "rayknit/core/error.h"
#include "rayknit/io/calibration.h"
#include "rayknit/io/dataset/frame_resampling.h"
#include "rayknit/io/dataset/video_frame_cache.h"
#include "rayknit/io/depth_image.h"
#include "rayknit/io/exr.h"
#include "rayknit/io/file/directory_listing.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/file/lzfse.h"
#include "rayknit/io/jpeg.h"
#include "rayknit/io/photo.h"

namespace rayknit::io {
namespace {

/// Far more than a phone's depth sensor has. The limit bounds the cost of a corrupt size.
constexpr std::size_t max_raw_map_pixels = 4096 * 4096;
/// Tracking and fusion resolve no finer than a depth pixel, and corner detection needs some margin above that.
constexpr double min_color_pixels_per_depth_pixel = 1.5;

/// Returns decode(bytes of the file), and prefixes its errors with the path.
auto decode_phone_file(const PhoneCapture& capture, const Path& path, auto decode) {
  const std::string bytes = capture.files->read_bytes(path);
  try {
    return decode(bytes);
  } catch (const InputError& error) {
    throw_file_error(path, error.what());
  }
}

/// Decodes Record3D's LZFSE-compressed array of T in row-major order.
template <class T>
Image<T> decode_raw_map(const PhoneCapture& capture, std::string_view stream) {
  const std::string bytes = decompress_lzfse(stream, max_raw_map_pixels * sizeof(T));
  const std::size_t value_count = bytes.size() / sizeof(T);
  const auto [aspect_x, aspect_y] = min(capture.raw_map_size.x, capture.raw_map_size.y) > 0
                                        ? capture.raw_map_size
                                        : Vec2<int>{capture.camera.width, capture.camera.height};
  const std::size_t width = std::llround(std::sqrt(static_cast<double>(value_count) * aspect_x / aspect_y));
  const std::size_t height = width > 0 ? value_count / width : 0;
  if (height == 0 || width * height * sizeof(T) != bytes.size() || width * aspect_y != height * aspect_x) {
    throw InputError(fmt::format("its {} bytes are not a map of {}-byte values in the proportions {} x {}",
                                 bytes.size(), sizeof(T), aspect_x, aspect_y));
  }
  if (max(width, height) > max_image_side)
    throw InputError(fmt::format("it has {} x {} pixels; the limit is {} per side", width, height, max_image_side));
  Image<T> map(static_cast<int>(width), static_cast<int>(height));
  std::memcpy(map.values.data(), bytes.data(), bytes.size());
  return map;
}

std::string get_lowercase_extension(const Path& path) { return to_lower_case(path.extension().string()); }

SensorDepth read_phone_depth_file(const PhoneCapture& capture, const Path& path) {
  return decode_phone_file(capture, path, [&](std::string_view bytes) -> SensorDepth {
    if (get_lowercase_extension(path) == ".depth") return decode_raw_map<float>(capture, bytes);
    if (get_lowercase_extension(path) == ".exr") return decode_exr_channel(bytes);
    return decode_depth_image(bytes);
  });
}

/// The applications encode the two upper levels differently, but all store the lowest as zero.
Image<std::uint8_t> read_confidence_file(const PhoneCapture& capture, const Path& path) {
  return decode_phone_file(capture, path, [&](std::string_view bytes) {
    if (get_lowercase_extension(path) == ".conf") return decode_raw_map<std::uint8_t>(capture, bytes);
    const Photo photo = decode_png(bytes);
    Image<std::uint8_t> levels(photo.width, photo.height);
    std::ranges::transform(photo.values, levels.values.begin(), [](Rgba pixel) { return pixel & 255; });
    return levels;
  });
}

template <class T>
void remove_unreliable_depths(const Image<std::uint8_t>& confidence, Image<T>& depth) {
  std::vector<int> columns;
  for (int x = 0; x < depth.width; ++x) columns.push_back(x * confidence.width / depth.width);
  for (int y = 0; y < depth.height; ++y) {
    const std::uint8_t* levels = &confidence.at(0, y * confidence.height / depth.height);
    T* depths = &depth.at(0, y);
    for (int x = 0; x < depth.width; ++x) depths[x] = levels[columns[x]] == 0 ? 0 : depths[x];
  }
}

Vec2<int> get_depth_size(const SensorDepth& depth) {
  return std::visit([](const auto& image) { return Vec2<int>{image.width, image.height}; }, depth);
}

int select_color_reduction(Vec2<int> color_size, int depth_width) {
  int factor = max_jpeg_reduction;
  while (factor > 1 && (color_size.x < factor * min_color_pixels_per_depth_pixel * depth_width ||
                        color_size.x % factor != 0 || color_size.y % factor != 0))
    factor /= 2;
  return factor;
}

void remove_frames_without_depth(Recording& recording) {
  const std::size_t frame_count = recording.frames.size();
  const std::size_t removed_count =
      std::erase_if(recording.frames, [](const RecordedFrame& frame) { return frame.depth.empty(); });
  if (removed_count == frame_count) {
    throw_file_error(recording.directory,
                     fmt::format("none of the {} frames of this {} recording has a depth image; set "
                                 "`no_depth` to track its color images",
                                 frame_count, recording.layout));
  }
  if (removed_count > 0)
    recording.notes.push_back(
        fmt::format("{} of {} frames have no depth, and are skipped", removed_count, frame_count));
}

void apply_calibration_file(const Threads& threads, const Path& path, Recording& recording) {
  Pinhole& camera = recording.sensor.depth_camera;
  const Calibration calibration = read_calibration(threads, path);
  if (const std::string mismatch = misfit(calibration.camera, camera.width, camera.height); !mismatch.empty())
    throw_file_error(path, fmt::format("the calibration {}; it must be the depth camera's", mismatch));
  const Camera lens = calibration.lens(camera.width, camera.height);
  camera = lens.paraxial();
  if (!lens.is_pinhole()) recording.sensor.depth_lens = lens;
  for (RecordedFrame& frame : recording.frames) frame.camera.reset();
}

}  // namespace

PhoneFrameReader::PhoneFrameReader(PhoneCapture capture, int color_reduction,
                                   std::vector<std::size_t> video_frame_indices)
    : capture_(std::move(capture)), color_reduction_(color_reduction) {
  if (capture_.video.path.empty()) return;
  video_frames_ = std::make_shared<VideoFrameCache>(
      capture_.video.path, VideoFile::Options{.with_colour = true,
                                              .reads_stored_frames = true,
                                              .reduction = color_reduction,
                                              .frame_indices = std::move(video_frame_indices)});
}

Vec2<int> PhoneFrameReader::read_color_size(const RecordedFrame& frame) const {
  if (video_frames_) return {capture_.camera.width, capture_.camera.height};
  const Photo header =
      decode_phone_file(capture_, frame.colour, [](std::string_view bytes) { return decode_jpeg(bytes, false); });
  return {header.width, header.height};
}

SensorDepth PhoneFrameReader::read_depth(const RecordedFrame& frame, const Pinhole& camera) const {
  SensorDepth depth = read_phone_depth_file(capture_, frame.depth);
  const auto [width, height] = get_depth_size(depth);
  require_sensor_size(frame.depth, width, height, camera);
  if (!frame.confidence.empty()) {
    const Image<std::uint8_t> confidence = read_confidence_file(capture_, frame.confidence);
    std::visit([&](auto& image) { remove_unreliable_depths(confidence, image); }, depth);
  }
  if (!frame.camera || camera.width == 0) return depth;
  return resample_to_camera(std::move(depth), frame.camera->resized(width, height), camera);
}

Photo PhoneFrameReader::read_color(const RecordedFrame& frame, const Pinhole& camera) const {
  Photo photo;
  if (!video_frames_) {
    photo = decode_phone_file(capture_, frame.colour,
                              [&](std::string_view bytes) { return decode_reduced_jpeg(bytes, color_reduction_); });
  } else {
    try {
      photo = video_frames_->read_frame(frame.video_frame_index);
    } catch (const InputError& error) {
      if (std::string_view(error.what()).starts_with(frame.colour.native())) throw;
      throw_file_error(frame.colour, error.what());
    }
  }
  require_sensor_size(frame.colour, color_reduction_ * photo.width, color_reduction_ * photo.height,
                      {.width = color_reduction_ * camera.width, .height = color_reduction_ * camera.height});
  if (!frame.camera) return photo;
  return resample_to_camera(std::move(photo), frame.camera->resized(camera.width, camera.height), camera);
}

void open_phone_frames(const Threads& threads, PhoneCapture capture, const Path& calibration_file,
                       Recording& recording) {
  remove_frames_without_depth(recording);
  recording.has_only_keyframes = capture.has_only_keyframes;
  recording.is_y_up =
      std::ranges::any_of(recording.frames, [](const auto& frame) { return frame.world_from_camera.has_value(); });
  RgbdSensor& sensor = recording.sensor;
  const PhoneFrameReader full_size_reader(capture);
  const auto [width, height] = get_depth_size(full_size_reader.read_depth(recording.frames.front(), {}));
  if (std::abs(1. * width * capture.camera.height / (1. * height * capture.camera.width) - 1) > 0.02) {
    throw_file_error(recording.frames.front().depth,
                     fmt::format("it is {} x {}, but the intrinsics are for {} x {}, which has another aspect ratio",
                                 width, height, capture.camera.width, capture.camera.height));
  }
  sensor.depth_camera = capture.camera.resized(width, height);
  if (!calibration_file.empty()) apply_calibration_file(threads, calibration_file, recording);

  int reduction = 1;
  const auto frame = std::ranges::find_if(recording.frames, [](const auto& entry) { return !entry.colour.empty(); });
  if (frame != recording.frames.end()) {
    const Vec2<int> color_size = full_size_reader.read_color_size(*frame);
    reduction = select_color_reduction(color_size, width);
    set_registered_color_size(color_size.x / reduction, color_size.y / reduction, sensor);
  }
  recording.frame_reader = std::make_shared<PhoneFrameReader>(std::move(capture), reduction);
}

void set_registered_color_size(int width, int height, RgbdSensor& sensor) {
  sensor.colour_camera = sensor.depth_camera.resized(width, height);
  if (sensor.depth_lens) sensor.colour_lens = sensor.depth_lens->resized(width, height);
}

void require_sensor_size(const Path& path, int width, int height, const Pinhole& camera) {
  if (camera.width == 0 || (width == camera.width && height == camera.height)) return;
  throw_file_error(path, fmt::format("the image is {} x {}, but the recording's camera is {} x {}; export all frames "
                                     "at one size",
                                     width, height, camera.width, camera.height));
}

}  // namespace rayknit::io
