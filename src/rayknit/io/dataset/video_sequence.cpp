#include "rayknit/io/dataset/video_sequence.h"

#include <fmt/format.h>

#include <cmath>

#include "rayknit/core/error.h"
#include "rayknit/image/masks.h"
#include "rayknit/io/dataset/frame_queue.h"
#include "rayknit/io/dataset/phone_layouts.h"
#include "rayknit/io/dataset/ros_bag.h"
#include "rayknit/io/dataset/video_layouts.h"
#include "rayknit/io/euroc_sensor.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/file/input_file.h"
#include "rayknit/io/file/parallel_read.h"
#include "rayknit/io/mask_file.h"
#include "rayknit/io/photo.h"
#include "rayknit/io/video_file.h"

namespace rayknit::io {
namespace {

/// The largest relative difference between the aspect ratios of a mask and its frame.
constexpr double max_mask_aspect_error = 0.03;

/// Returns the camera for frames of this size. Errors name `source_path`.
Camera make_frame_camera(const Calibration& calibration, const Path& source_path, int width, int height) {
  const std::string mismatch = misfit(calibration.camera, width, height);
  if (mismatch.empty()) return calibration.lens(width, height);
  throw_file_error(source_path,
                   fmt::format("the calibration {}; set `calibration` to a file with fx fy cx cy in pixels of the "
                               "frames as a video player displays them",
                               mismatch));
}

Photo read_frame_image(const Path& path, const Camera& camera) {
  Photo photo = read_photo(path);
  if (photo.width == camera.width && photo.height == camera.height) return photo;
  throw_file_error(path, fmt::format("the image is {} x {}, but the first frame is {} x {}. The frames of a video must "
                                     "have one size, and {}",
                                     photo.width, photo.height, camera.width, camera.height, unposed_images_hint));
}

void apply_frame_mask(const Path& mask_path, Photo& photo) {
  if (mask_path.empty()) return;
  const Photo mask = read_mask(mask_path);
  if (abs(1. * mask.width * photo.height / (1. * mask.height * photo.width) - 1) > max_mask_aspect_error) {
    throw_file_error(mask_path, fmt::format("the mask is {} x {} and the frames are {} x {}; their aspect ratios must "
                                            "match",
                                            mask.width, mask.height, photo.width, photo.height));
  }
  apply_mask(mask, photo);
}

/// Returns the alpha channel, or an empty image if no pixel is masked.
GreyImage extract_frame_mask(const Photo& photo) {
  if (!has_mask(photo)) return {};
  GreyImage mask(photo.width, photo.height);
  std::ranges::transform(photo.values, mask.values.begin(),
                         [](Rgba pixel) { return static_cast<std::uint8_t>(pixel >> 24); });
  return mask;
}

/// Provides VideoFrame::mask for frames without transparency. It decodes a file once for consecutive frames.
class FrameMaskCache {
 public:
  const GreyImage& get_mask(const Path& path, int width, int height) {
    if (path == path_) return mask_;
    Photo opaque(width, height);
    std::ranges::fill(opaque.values, rgba(0, 0, 0));
    apply_frame_mask(path, opaque);
    path_ = path;
    return mask_ = extract_frame_mask(opaque);
  }

 private:
  Path path_;
  GreyImage mask_;
};

/// Returns the first frame of the first video stream that has at least two frames, and sets `options.stream_index`.
/// Matroska can store a cover image as an ordinary stream.
GreyImage select_video_stream(const Path& path, VideoFile::Options& options) {
  for (;; ++options.stream_index) {
    VideoFile file(path, options);
    try {
      file.next();
    } catch (const InputError&) {
      if (options.stream_index == 0) throw;
      throw_file_error(path, "the file has a single frame; pass a video or a directory of frames");
    }
    GreyImage first_frame = file.take_grey();
    if (file.next()) return first_frame;
  }
}

VideoSequence open_video_file(const Threads& threads, const Path& path, const RecordingOptions& options) {
  std::optional<Calibration> calibration;
  if (!options.calibration.empty()) calibration = read_camera_rig(threads, options.calibration).front().calibration;
  VideoFile::Options file_options{.squares_pixels = !calibration};
  const GreyImage first_frame = select_video_stream(path, file_options);
  VideoSequence sequence{.path = path,
                         .layout = "video",
                         .camera = VideoCamera::guessed(first_frame.width, first_frame.height),
                         .fps = options.fps,
                         .squares_pixels = !calibration,
                         .stream_index = file_options.stream_index};
  if (calibration) {
    sequence.camera = {make_frame_camera(*calibration, options.calibration, first_frame.width, first_frame.height)};
    sequence.metadata_files = {options.calibration};
  }
  return sequence;
}

/// Opens the video file of a recording, with the recording's calibration unless `options` has one.
VideoSequence open_listed_video_file(const Threads& threads, VideoListing listing, const RecordingOptions& options) {
  VideoSequence sequence = open_video_file(threads, listing.video_file, options);
  if (options.calibration.empty()) {
    const Camera& guess = sequence.camera.camera;
    sequence.camera = {make_frame_camera(*listing.calibration, listing.calibration_source, guess.width, guess.height)};
  }
  sequence.layout = std::move(listing.layout);
  sequence.metadata_files.append_range(listing.metadata_files);
  return sequence;
}

VideoSequence open_frame_directory(const Threads& threads, const Path& path, const RecordingOptions& options) {
  const DatasetDirectory directory(path);
  const VideoLayoutReader read_layout = detect_video_layout(directory);
  if (read_layout == nullptr) throw_file_error(path, "the directory contains no images");
  VideoListing listing = read_layout(threads, directory, options);
  if (!listing.video_file.empty()) return open_listed_video_file(threads, std::move(listing), options);
  if (listing.frames.size() < 2)
    throw_file_error(path, fmt::format("the directory has {} frames; a video needs at least 2", listing.frames.size()));
  if (!options.calibration.empty()) {
    listing.calibration = read_camera_rig(threads, options.calibration).front().calibration;
    listing.calibration_source = options.calibration;
    listing.metadata_files.push_back(options.calibration);
  }
  for (std::size_t i = 0; i < listing.frames.size(); ++i) {
    VideoSequenceFrame& frame = listing.frames[i];
    if (options.fps) frame.time = static_cast<double>(i) / *options.fps;
    for (const Path& image : {frame.image, frame.second_image}) {
      if (!image.empty() && get_file_size(image) == 0)
        throw_file_error(image, "the file is empty; restore it, or remove the frame");
    }
  }
  const VideoSequenceFrame& first_frame = listing.frames.front();
  const Photo photo = read_photo(first_frame.image);
  VideoCamera camera = VideoCamera::guessed(photo.width, photo.height);
  if (listing.calibration)
    camera = {make_frame_camera(*listing.calibration, listing.calibration_source, photo.width, photo.height)};
  if (listing.second_calibration) {
    const Photo second_photo = read_photo(first_frame.second_image);
    camera.second = {make_frame_camera(*listing.second_calibration, first_frame.second_image, second_photo.width,
                                       second_photo.height),
                     listing.second_from_first};
  }
  read_frame_image(listing.frames.back().image, camera.camera);
  return {.path = path,
          .layout = listing.layout,
          .camera = camera,
          .frames = std::move(listing.frames),
          .warnings = std::move(listing.warnings),
          .metadata_files = std::move(listing.metadata_files)};
}

std::string decode_video_file(const VideoSequence& sequence,
                              const std::function<void(const VideoFrame&, double)>& on_frame) {
  VideoFile file(sequence.path, {.squares_pixels = sequence.squares_pixels, .stream_index = sequence.stream_index});
  FrameMaskCache masks;
  std::size_t frame_count = 0;
  {
    FrameQueue<std::optional<VideoFrame>> queue(SIZE_MAX, 1, [&](std::size_t index) -> std::optional<VideoFrame> {
      if (!file.next()) return std::nullopt;
      VideoFrame frame{file.time(), file.take_grey()};
      frame.mask = masks.get_mask(sequence.get_mask_path(index), frame.grey.width, frame.grey.height);
      return frame;
    });
    double duration_s = 0;
    for (; std::optional<VideoFrame> frame = queue.pop(); ++frame_count) {
      if (frame_count == 0) duration_s = file.duration();
      const double fraction = duration_s > 0 ? min(frame->time / duration_s, 0.999) : 0;
      if (sequence.fps) frame->time = static_cast<double>(frame_count) / *sequence.fps;
      on_frame(*frame, fraction);
    }
  }
  if (sequence.mask_paths.size() > 1 && sequence.mask_paths.size() != frame_count) {
    throw_file_error(sequence.mask_paths.front().parent_path(),
                     fmt::format("the directory has {} numbered masks, but the video has {} frames; provide one mask "
                                 "for each frame, or mask.png for all",
                                 sequence.mask_paths.size(), frame_count));
  }
  const std::string decoder_error = file.complaint();
  if (decoder_error.empty()) return {};
  return fmt::format("{}: the video is corrupt or truncated ({})", sequence.path.string(), decoder_error);
}

}  // namespace

VideoSequence open_video_sequence(const Threads& threads, const Path& path, const RecordingOptions& options) {
  if (const double fps = options.fps.value_or(1); !(fps > 0 && std::isfinite(fps))) {
    throw InputError(fmt::format("`fps` is {}, but must be positive", fps));
  }
  if (options.units_per_metre) {
    throw InputError(fmt::format("`units_per_metre` is {}, but {} is read as a video, which has no depth images",
                                 *options.units_per_metre, path.string()));
  }
  reject_ros_bag(path);
  if (is_archive_file(path))
    throw_file_error(path, "an archive cannot be read as a video; extract it with unzip, and pass the directory");
  return is_directory(path) ? open_frame_directory(threads, path, options) : open_video_file(threads, path, options);
}

std::string read_video_frames(const Threads& threads, const VideoSequence& sequence,
                              const std::function<void(const VideoFrame&, double)>& on_frame) {
  if (sequence.frames.empty()) return decode_video_file(sequence, on_frame);
  FrameQueue<VideoFrame> queue(sequence.frames.size(), threads.count(), [&](std::size_t i) {
    const auto& [time, image, second_image] = sequence.frames[i];
    Photo photo = read_frame_image(image, sequence.camera.camera);
    apply_frame_mask(sequence.get_mask_path(i), photo);
    VideoFrame frame{.time = time, .grey = convert_to_grayscale(photo), .mask = extract_frame_mask(photo)};
    if (sequence.camera.second)
      frame.second = convert_to_grayscale(read_frame_image(second_image, sequence.camera.second->camera));
    return frame;
  });
  for (std::size_t i = 0; i < sequence.frames.size(); ++i) {
    on_frame(queue.pop(), static_cast<double>(i) / static_cast<double>(sequence.frames.size()));
  }
  return {};
}

void read_color_frames(const Threads& threads, const VideoSequence& sequence,
                       std::span<const std::size_t> frame_indices,
                       const std::function<void(std::size_t, const Photo&)>& on_frame) {
  const auto yield_frame = [&](std::size_t i, Photo photo) {
    apply_frame_mask(sequence.get_mask_path(frame_indices[i]), photo);
    on_frame(i, photo);
  };
  if (!sequence.frames.empty()) {
    read_in_parallel(threads, frame_indices.size(), [&](std::size_t i) {
      yield_frame(i, read_frame_image(sequence.frames[frame_indices[i]].image, sequence.camera.camera));
    });
    return;
  }
  VideoFile file(
      sequence.path,
      {.with_colour = true, .squares_pixels = sequence.squares_pixels, .stream_index = sequence.stream_index});
  std::vector<Photo> batch;
  for (std::size_t done_count = 0, index = 0; done_count < frame_indices.size(); ++index) {
    if (!file.next()) {
      throw_file_error(sequence.path,
                       fmt::format("the video now ends at frame {}; it was modified during the run", index));
    }
    if (index == frame_indices[done_count + batch.size()]) batch.push_back(file.photo());
    if (std::ssize(batch) < threads.count() && done_count + batch.size() < frame_indices.size()) continue;
    threads.for_each(batch.size(), [&](std::size_t i) { yield_frame(done_count + i, std::move(batch[i])); });
    done_count += std::exchange(batch, {}).size();
  }
}

}  // namespace rayknit::io
