#include "rayknit/io/video_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <span>
#include <utility>

#include "rayknit/core/error.h"
#include "rayknit/io/file/input_file.h"
#include "rayknit/io/photo.h"

namespace rayknit {
namespace {

/// This is used for a frame whose timestamp is missing or does not increase.
constexpr double default_frame_interval_s = 1. / 30;

/// Returns an expression of FFmpeg that is true if the frame number is in `indices`, by binary search.
std::string format_frame_predicate(std::span<const std::size_t> indices) {
  if (indices.size() == 1) return fmt::format("eq(n,{})", indices.front());
  const std::size_t middle = indices.size() / 2;
  return fmt::format("if(lt(n,{}),{},{})", indices[middle], format_frame_predicate(indices.first(middle)),
                     format_frame_predicate(indices.subspan(middle)));
}

std::string format_video_filters(const VideoFile::Options& options) {
  std::string filters;
  if (!options.frame_indices.empty())
    filters += fmt::format("select='{}',", format_frame_predicate(options.frame_indices));
  if (options.squares_pixels) filters += "scale=round(iw*sar):ih,";
  if (options.reduction > 1) filters += fmt::format("scale=iw/{0}:ih/{0}:flags=area,", options.reduction);
  // The filters print each frame's timestamp to descriptor 3, in microseconds.
  return filters + R"(settb=1/1000000,metadata=add:key=k:value=1,metadata=print:key=k:direct=1:file=pipe\\:3)";
}

std::vector<std::string> make_ffmpeg_arguments(const Path& path, const VideoFile::Options& options) {
  // With passthrough, FFmpeg neither drops nor repeats a frame. setts renumbers the packets, since the muxer logs an
  // error for equal timestamps. A filter cannot do that: its counter restarts when the frame size or color tags change.
  // The protocol whitelist prevents network access through a file name that looks like a URL, or through a playlist.
  std::vector<std::string> arguments = {"ffmpeg",
                                        "-nostdin",
                                        "-hide_banner",
                                        "-nostats",
                                        "-loglevel",
                                        "level+info",
                                        "-protocol_whitelist",
                                        "file",
                                        "-i",
                                        "file:" + path.string(),
                                        "-map",
                                        fmt::format("0:V:{}", options.stream_index),
                                        "-vf",
                                        format_video_filters(options),
                                        "-fps_mode",
                                        "passthrough",
                                        "-bsf:v",
                                        "setts=ts=N",
                                        "-f",
                                        "image2pipe",
                                        "-c:v",
                                        options.with_colour ? "ppm" : "pgm",
                                        "-pix_fmt",
                                        options.with_colour ? "rgb24" : "gray",
                                        "pipe:1"};
  if (options.reads_stored_frames)
    arguments.insert(std::ranges::find(arguments, "-i"), {"-ignore_editlist", "1", "-noautorotate"});
  return arguments;
}

}  // namespace

VideoFile::VideoFile(Path path, const Options& options) : path_(std::move(path)) {
  if (io::get_file_size(path_) == 0) throw InputError(fmt::format("{}: the file is empty", path_.string()));
  const auto open_stream = [](int descriptor, const char* mode) {
    Stream stream(fdopen(descriptor, mode), std::fclose);
    if (!stream) throw Error(fmt::format("cannot open a pipe to ffmpeg: {}", std::strerror(errno)));
    return stream;
  };
  const auto open_pipe = [&](Stream& read_stream) {
    std::array descriptors = {-1, -1};
    if (pipe2(descriptors.data(), O_CLOEXEC) == 0) fcntl(descriptors[0], F_SETPIPE_SZ, 1 << 20);
    read_stream = open_stream(descriptors[0], "r");
    return open_stream(descriptors[1], "w");
  };
  const Stream frame_write_stream = open_pipe(frame_pipe_);
  const Stream time_write_stream = open_pipe(time_pipe_);
  log_file_ = open_stream(memfd_create("ffmpeg", MFD_CLOEXEC), "r");

  std::vector<std::string> argument_strings = make_ffmpeg_arguments(path_, options);
  std::vector<char*> arguments(argument_strings.size() + 1);
  std::ranges::transform(argument_strings, arguments.begin(), [](std::string& argument) { return argument.data(); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, fileno(frame_write_stream.get()), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, fileno(log_file_.get()), STDERR_FILENO);
  posix_spawn_file_actions_adddup2(&actions, fileno(time_write_stream.get()), 3);
  const int error = posix_spawnp(&process_id_, "ffmpeg", &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error == 0) return;
  throw InputError(
      fmt::format("{}: ffmpeg is needed to read a video, but cannot be started: {}. Install it, as with "
                  "apt install ffmpeg, or pass a directory of frames",
                  path_.string(), std::strerror(error)));
}

VideoFile::~VideoFile() {
  if (process_id_ == 0) return;
  kill(process_id_, SIGKILL);
  waitpid(process_id_, nullptr, 0);
}

std::string VideoFile::read_log() const {
  std::string text(1 << 16, '\0');
  text.resize(max<ssize_t>(pread(fileno(log_file_.get()), text.data(), text.size(), 0), 0));
  return text;
}

std::string VideoFile::complaint() const {
  const std::string text = read_log();
  const std::size_t tag_offset = min(text.find("[error] "), text.find("[fatal] "));
  if (tag_offset == std::string::npos) return {};
  const std::size_t start = text.find(' ', tag_offset) + 1;
  return text.substr(start, text.find('\n', start) - start);
}

double VideoFile::duration() const {
  const std::string text = read_log();
  int hours = 0, minutes = 0, seconds = 0, hundredths = 0;
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the field widths prevent overflow.
  std::sscanf(text.c_str() + min(text.find("Duration: "), text.size()), "Duration: %4d:%2d:%2d.%2d", &hours, &minutes,
              &seconds, &hundredths);
  return 3600. * hours + 60 * minutes + seconds + hundredths / 100.;
}

void VideoFile::wait_for_process() {
  if (process_id_ == 0) return;
  frame_pipe_.reset();
  int status = 0;
  waitpid(std::exchange(process_id_, 0), &status, 0);
  if (status == 0 && frame_count_ > 0) return;
  const std::string decoder_error = complaint();
  if (decoder_error.contains("fps_mode"))
    throw InputError(
        fmt::format("{}: reading a video requires FFmpeg 5.1 or later ({})", path_.string(), decoder_error));
  throw InputError(fmt::format(
      "{}: {} ({}); check that the file is complete and playable, or convert it", path_.string(),
      frame_count_ == 0 ? "FFmpeg finds no video in it" : fmt::format("FFmpeg stopped after {} frames", frame_count_),
      decoder_error.empty() ? "no error was logged" : decoder_error));
}

bool VideoFile::next() {
  int netpbm_type = 0, width = 0, height = 0;
  bool is_complete =
      // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the field widths prevent overflow.
      process_id_ != 0 && std::fscanf(frame_pipe_.get(), "P%1d %6d %6d 255%*c", &netpbm_type, &width, &height) == 3;
  if (is_complete) {
    if (min(width, height) < 1 || max(width, height) > max_image_side) {
      throw InputError(fmt::format("{}: the frames are {} x {}; the limit is {} pixels per side", path_.string(), width,
                                   height, max_image_side));
    }
    frame_.reshape(width, height, netpbm_type == 6 ? 3 : 1);
    is_complete = std::fread(frame_.values.data(), frame_.values.size(), 1, frame_pipe_.get()) == 1;
  }
  if (!is_complete) {
    wait_for_process();
    return false;
  }
  std::array<char, 32> text{};
  const bool has_time =
      std::fscanf(time_pipe_.get(), " frame:%*s pts:%31s pts_time:%*s k=1", text.data()) == 1 && text[0] != 'N';
  const double time = has_time ? static_cast<double>(std::strtoll(text.data(), nullptr, 10)) / 1e6 : 0;
  time_ = frame_count_++ == 0 || time > time_ ? time : time_ + default_frame_interval_s;
  return true;
}

Photo VideoFile::photo() const {
  Photo photo(frame_.width, frame_.height);
  const std::uint8_t* rgb = frame_.values.data();
  for (std::size_t i = 0; i < photo.pixels(); ++i) photo.values[i] = rgba(rgb[3 * i], rgb[3 * i + 1], rgb[3 * i + 2]);
  return photo;
}

}  // namespace rayknit
