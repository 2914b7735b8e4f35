#include "rayknit/pipeline/report/page_tracking.h"

#include <numeric>

#include "rayknit/pipeline/report/page_data.h"

namespace rayknit::pipeline {
namespace {

/// About one bin for each pixel of the plot's width.
constexpr std::size_t max_confidence_bin_count = 700;
constexpr std::size_t max_page_loops_per_kind = 300;

/// Returns the minimum and the mean of each run of `bin_size` frames, in percent. A lost frame makes the minimum zero.
std::vector<std::array<int, 2>> list_confidence_bins(std::span<const float> confidences, std::size_t bin_size) {
  const auto to_percent = [](double fraction) { return static_cast<int>(std::ceil(100 * fraction - 1e-4)); };
  std::vector<std::array<int, 2>> bins;
  for (std::size_t begin = 0; begin < confidences.size(); begin += bin_size) {
    const auto run = confidences.subspan(begin, min(bin_size, confidences.size() - begin));
    const double sum = std::accumulate(run.begin(), run.end(), 0.);
    bins.push_back({to_percent(std::ranges::min(run)), to_percent(sum / static_cast<double>(run.size()))});
  }
  return bins;
}

/// Returns the frames of the poses in trajectory.txt, or none if the report does not determine them.
std::vector<std::size_t> list_trajectory_frames(const TrackReport& stage, std::size_t pose_count) {
  std::vector<bool> is_listed(stage.frames, true);
  const auto exclude_frames = [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < min(end, stage.frames); ++i) is_listed[i] = false;
  };
  for (const std::size_t i : stage.lost_frames) exclude_frames(i, i + 1);
  for (std::size_t i = 0; stage.video && i < stage.video->segments.size(); ++i) {
    const VideoReport::SegmentSummary& segment = stage.video->segments[i];
    if (i != stage.video->main_segment) exclude_frames(segment.first_frame, segment.last_frame + 1);
  }
  std::vector<std::size_t> frames;
  for (std::size_t i = 0; i < stage.frames; ++i) {
    if (is_listed[i]) frames.push_back(i);
  }
  if (frames.size() != pose_count) frames.clear();
  return frames;
}

}  // namespace

nlohmann::ordered_json summarize_tracking(const TrackReport& stage, std::size_t pose_count,
                                          std::size_t max_drawn_pose_count) {
  using Json = nlohmann::ordered_json;
  const std::size_t bin_size = (stage.frames + max_confidence_bin_count) / max_confidence_bin_count;
  Json data = {{"bin_size", bin_size},
               {"confidence_bins", list_confidence_bins(stage.quality.confidences, bin_size)},
               {"loops", Json::array()},
               {"pose_frames", Json::array()}};
  for (std::size_t kind = 0; kind < loop_kind_names.size(); ++kind) {
    std::vector<Loop> loops = stage.quality.loops;
    std::erase_if(loops, [&](const Loop& loop) { return loop.kind != static_cast<LoopKind>(kind); });
    data["loop_counts"][loop_kind_names[kind]] = loops.size();
    for (const std::size_t i : sample_indices(loops.size(), max_page_loops_per_kind))
      data["loops"].push_back({loops[i].frame, loops[i].reference_frame, loops[i].inlier_count, loop_kind_names[kind]});
  }
  const std::vector<std::size_t> frames = list_trajectory_frames(stage, pose_count);
  for (const std::size_t i : sample_indices(frames.size(), max_drawn_pose_count))
    data["pose_frames"].push_back(frames[i]);
  return data;
}

}  // namespace rayknit::pipeline
