// Stray Scanner writes odometry.csv, camera_matrix.csv, rgb.mp4, and depth/N.png and confidence/N.png for each frame.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>

#include "rayknit/core/error.h"
#include "rayknit/io/dataset/phone_layouts.h"
#include "rayknit/io/file/column_order.h"
#include "rayknit/io/file/field_reader.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/mp4_index.h"
#include "rayknit/io/video_file.h"

namespace rayknit::io {
namespace {

/// ARKit's image size, which the intrinsics refer to if rgb.mp4 is absent.
constexpr int arkit_image_width = 1920, arkit_image_height = 1440;

constexpr std::array<std::string_view, 13> odometry_column_names = {"timestamp", "frame", "x",  "y",  "z",  "qx", "qy",
                                                                    "qz",        "qw",    "fx", "fy", "cx", "cy"};
/// Older versions of the application write no intrinsics.
constexpr std::size_t min_odometry_column_count = 9;

/// Returns parse(path of the extracted file). Errors name `path`, and not a temporary copy.
auto parse_extracted_file(const FileTree& files, const Path& path, auto parse) {
  const ExtractedFile file = files.extract_file(path);
  try {
    return parse(file.path);
  } catch (const InputError& error) {
    const std::string_view message = error.what();
    if (!file.copy || !message.starts_with(file.path.native())) throw;
    throw InputError(fmt::format("{}{}", path.string(), message.substr(file.path.native().size())));
  }
}

/// Sets the time, the pose, the intrinsics without an image size, and the frame number as `video_frame_index`.
RecordedFrame parse_odometry_row(const FieldReader& reader, std::span<const std::size_t> columns) {
  if (reader.size() < columns.size())
    reader.require_field_count(
        columns.size(), fmt::format("{}", fmt::join(std::span(odometry_column_names).first(columns.size()), ", ")));
  std::array<double, odometry_column_names.size()> values{};
  // Without ARKit, all seven numbers of the pose are NaN.
  const bool has_pose = !std::isnan(reader.parse_number(columns[2], "x"));
  for (std::size_t i = 0; i < columns.size(); ++i) {
    if (has_pose || i < 2 || i >= min_odometry_column_count)
      values[i] = reader.parse_finite_number(columns[i], odometry_column_names[i]);
  }
  if (values[1] < 0 || values[1] > INT32_MAX || values[1] != std::floor(values[1]))
    reader.throw_error(fmt::format("frame is {}, and must be a non-negative integer", values[1]));
  RecordedFrame frame{.time = values[0], .depth = {}, .video_frame_index = static_cast<std::size_t>(values[1])};
  if (columns.size() == values.size()) frame.camera = Pinhole{0, 0, values[9], values[10], values[11], values[12]};
  if (!has_pose) return frame;
  const std::optional<Rotation> rotation = convert_xyzw_to_rotation(std::span(values).subspan<5, 4>());
  if (!rotation) reader.throw_error("qx, qy, qz, qw are not a unit quaternion");
  // The application has converted the camera's axes to +y down and +z forward.
  frame.world_from_camera = Pose{*rotation, {values[2], values[3], values[4]}};
  return frame;
}

/// Returns the column of each of `odometry_column_names` that a file with `field_count` fields in a row has.
std::vector<std::size_t> read_odometry_columns(const Path& path, std::size_t field_count) {
  std::vector<std::string> synonyms;
  for (const std::string_view name : odometry_column_names) synonyms.push_back(fmt::format("|{}|", name));
  if (field_count <= min_odometry_column_count) synonyms.resize(min_odometry_column_count);
  return read_column_order(path, std::vector<std::string_view>(synonyms.begin(), synonyms.end()));
}

std::vector<RecordedFrame> read_odometry(const Threads& threads, const Path& path) {
  std::vector<RecordedFrame> frames;
  std::vector<std::size_t> columns;
  for (FieldReader reader(threads, path); reader.read_next_row();) {
    if (columns.empty()) columns = read_odometry_columns(path, reader.size());
    RecordedFrame frame = parse_odometry_row(reader, columns);
    if (!frames.empty() &&
        (frame.video_frame_index <= frames.back().video_frame_index || frame.time <= frames.back().time)) {
      reader.throw_error(fmt::format("frame {} at time {} follows frame {} at time {}; both must increase",
                                     frame.video_frame_index, frame.time, frames.back().video_frame_index,
                                     frames.back().time));
    }
    frames.push_back(std::move(frame));
  }
  if (frames.empty()) throw_file_error(path, "the file lists no frames; export the recording again");
  return frames;
}

Vec2<int> read_stray_image_size(const ExtractedFile& video) {
  if (video.path.empty()) return {arkit_image_width, arkit_image_height};
  VideoFile file(video.path, {.reads_stored_frames = true});
  file.next();
  const GreyImage first_frame = file.take_grey();
  return {first_frame.width, first_frame.height};
}

void add_stray_cameras(const Threads& threads, const FileTree& files, const Path& root, RgbdListing& listing) {
  const Vec2<int> size = read_stray_image_size(listing.phone_capture->video);
  const Path matrix_path = root / "camera_matrix.csv";
  std::optional<Pinhole> shared_camera;
  for (RecordedFrame& frame : listing.frames) {
    const bool has_intrinsics = frame.camera.has_value();
    if (!has_intrinsics && !shared_camera) {
      shared_camera = parse_extracted_file(files, matrix_path, [&](const Path& path) {
                        return read_calibration(threads, path);
                      }).camera;
      // read_calibration() assumes pixel centers at integers, and ARKit measures from the image's corner.
      shared_camera->cx -= 0.5;
      shared_camera->cy -= 0.5;
      listing.metadata_files.push_back(matrix_path);
    }
    if (!has_intrinsics) frame.camera = shared_camera;
    frame.camera->width = size.x;
    frame.camera->height = size.y;
    require_plausible_phone_camera(has_intrinsics ? root / "odometry.csv" : matrix_path, *frame.camera);
  }
}

/// The video has one frame for each frame number, but the first has a negative timestamp. So players hide it, and a
/// video that was encoded again lacks it.
void pair_stray_video_frames(const Path& video_path, RgbdListing& listing) {
  const std::size_t frame_count = listing.frames.back().video_frame_index + 1;
  const std::size_t video_frame_count = count_mp4_frames(listing.phone_capture->video.path).value_or(frame_count);
  const std::size_t skipped_count = video_frame_count + 1 == frame_count ? 1 : 0;
  if (video_frame_count < frame_count) {
    listing.warnings.push_back(fmt::format(
        "{} has {} frames and odometry.csv has {}; the {} assumed to be missing, so "
        "colors may be misaligned",
        video_path.string(), video_frame_count, frame_count, skipped_count > 0 ? "first is" : "last ones are"));
  }
  for (RecordedFrame& frame : listing.frames) {
    if (frame.video_frame_index < skipped_count || frame.video_frame_index >= skipped_count + video_frame_count)
      continue;
    frame.colour = video_path;
    frame.video_frame_index -= skipped_count;
  }
}

}  // namespace

RgbdListing read_stray_scanner(const Threads& threads, const std::shared_ptr<const FileTree>& files, const Path& root) {
  const Path odometry_path = root / "odometry.csv", video_path = root / "rgb.mp4";
  RgbdListing listing{.layout = "Stray Scanner",
                      .frames = parse_extracted_file(*files, odometry_path,
                                                     [&](const Path& path) { return read_odometry(threads, path); }),
                      .metadata_files = {odometry_path},
                      .phone_capture = PhoneCapture{.files = files}};
  const auto depth_paths = index_numbered_files(*files, root / "depth", ".png");
  const auto confidence_paths = index_numbered_files(*files, root / "confidence", ".png");
  for (RecordedFrame& frame : listing.frames) {
    frame.depth = find_numbered_file(depth_paths, frame.video_frame_index);
    frame.confidence = find_numbered_file(confidence_paths, frame.video_frame_index);
  }
  if (files->contains(video_path)) {
    listing.phone_capture->video = files->extract_file(video_path);
    pair_stray_video_frames(video_path, listing);
  }
  add_stray_cameras(threads, *files, root, listing);
  return listing;
}

}  // namespace rayknit::io
