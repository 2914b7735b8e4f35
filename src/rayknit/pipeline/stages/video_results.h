#pragma once

// Converts the state of a VideoTracker to reports and files.

#include "rayknit/io/dataset/video_sequence.h"
#include "rayknit/pipeline/report/report.h"
#include "rayknit/pipeline/workspace/workspace.h"
#include "rayknit/track/video/grid_maps.h"
#include "rayknit/track/video_tracker.h"

namespace rayknit::pipeline {

/// Returns the index of the longest segment, among those with parallax if there are any.
std::size_t find_main_segment(const std::vector<Segment>& segments);

/// Returns the indices of the frames that are in no segment.
std::vector<std::size_t> list_lost_frames(const std::vector<Segment>& segments, std::size_t frame_count);

/// Returns the report of tracking so far, with no time. `segments` is not empty.
TrackReport make_track_report(const io::VideoSequence& video, TrackMethod method, const VideoTracker& tracker,
                              const std::vector<Segment>& segments);

/// Writes the main segment's trajectory, and if there are several segments, that of each.
void write_trajectories(const Workspace& workspace, const std::vector<Segment>& segments);

/// Colors the cloud of `maps` from the video, and writes it and the keyframes' depth maps.
void write_keyframe_maps(const Threads& threads, const Workspace& workspace, const io::VideoSequence& video,
                         const video::KeyframeGraph& graph, const Segment& segment, video::GridMaps& maps);

/// Returns the sparse model of the keyframes that stereo uses, and writes their images into `image_directory`, each
/// with its mask as NAME.png if it has one. Writes nothing if the model has no points.
Model write_stereo_keyframes(const Threads& threads, const Path& image_directory, const io::VideoSequence& video,
                             const video::KeyframeGraph& graph, const Camera& camera);

}  // namespace rayknit::pipeline
