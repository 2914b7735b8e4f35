#include "rayknit/pipeline/stages/rgbd_frames.h"

#include "rayknit/compute/backend.h"
#include "rayknit/io/dataset/frame_queue.h"
#include "rayknit/io/file/parallel_read.h"
#include "rayknit/track/rgbd/colour_registration.h"

namespace rayknit::pipeline {

void report_recording(StageRunner& runner) {
  StageData& data = runner.get_data();
  const auto& recording = std::get<Recording>(data.input);
  data.report.warnings.append_range(recording.notes);
  data.report.recording = {.layout = recording.layout,
                           .frames = recording.frames.size(),
                           .units_per_metre = recording.sensor.units_per_metre,
                           .median_depth_m = recording.median_depth_m,
                           .missing_share = recording.missing_share,
                           .is_y_up = recording.is_y_up};
}

bool register_recording_colour(const Context& context, Recording& recording) {
  // The delay between the colour and depth exposures shifts the edges of each frame, and averages out over this many.
  constexpr std::size_t max_sample_count = 12;
  // A phone derives its depths from its colour images, so they are registered.
  if (recording.frame_reader) return false;
  std::vector<std::size_t> frame_indices;
  for (std::size_t i = 0; i < recording.frames.size(); ++i) {
    if (recording.frames[i].world_from_camera && !recording.frames[i].colour.empty()) frame_indices.push_back(i);
  }
  std::vector<RgbdFrame> frames(min(frame_indices.size(), max_sample_count));
  io::read_in_parallel(context.threads(), frames.size(), [&](std::size_t i) {
    frames[i] = read_frame(recording, frame_indices[i * frame_indices.size() / frames.size()]);
  });
  const std::optional<RgbdSensor> sensor = rgbd::register_colour_camera(context.threads(), recording.sensor, frames);
  if (sensor) recording.sensor = *sensor;
  return sensor.has_value();
}

double process_rgbd_frames(const Context& context, const Recording& recording,
                           std::span<const std::size_t> frame_indices, std::string_view stage_name,
                           const std::function<void(std::size_t frame_index, const RgbdFrame&)>& process) {
  io::FrameQueue<RgbdFrame> queue(frame_indices.size(), context.threads().count(),
                                  [&](std::size_t i) { return read_frame(recording, frame_indices[i]); });
  double seconds = 0;
  double processed_count = 0;
  for (const std::size_t frame_index : frame_indices) {
    const RgbdFrame frame = queue.pop();
    const Timer timer;
    process(frame_index, frame);
    context.backend().wait();
    seconds += timer.get_elapsed_seconds();
    context.report_progress(stage_name, ++processed_count / static_cast<double>(frame_indices.size()));
  }
  return seconds;
}

}  // namespace rayknit::pipeline
