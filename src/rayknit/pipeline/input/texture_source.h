#pragma once

// Finds what the mesh of a workspace was computed from, so that it can be textured.

#include "rayknit/io/recording.h"
#include "rayknit/pipeline/reconstruct.h"

namespace rayknit::pipeline {

struct TextureSource {
  Path mesh_path;
  /// A workspace with depth maps, or an RGB-D recording.
  Path input_path;
  /// The options that a recording was read with.
  RecordingOptions recording = {};
  /// The poses that a recording was fused at. Empty: its own.
  Path trajectory_path = {};
};

/// Throws InputError if `directory` has no mesh, or if neither it nor its report leads to the mesh's views.
TextureSource find_texture_source(const Path& directory, const TextureOptions& options);

/// Gives the frames of `recording` the poses that the mesh was fused at. Throws InputError if no frame has both a pose
/// and a color image.
void assign_frame_poses(const Threads& threads, const TextureSource& source, Recording& recording);

}  // namespace rayknit::pipeline
