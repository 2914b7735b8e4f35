#pragma once

// Adapts the inputs of the pipeline to the views that texturing reads.

#include "rayknit/io/recording.h"
#include "rayknit/mesh/texture/views.h"
#include "rayknit/pipeline/stages/stereo_plan.h"

namespace rayknit::pipeline {

/// Returns the camera with the field of view of `view_camera`, and the resolution of the photo that the view was
/// resampled from.
Pinhole compute_full_size_camera(const Pinhole& view_camera, const Camera& photo_camera);

/// Functions that take an index into a plan's views.
struct MapReaders {
  /// It is called only for views that have sources.
  std::function<Buffer<float>(int)> read_depth;
  /// Returns the photo at the size of the depth map. It is unset unless that is cheaper than decoding.
  std::function<texturing::DevicePhoto(int)> read_photo = {};
};

/// Returns the views of `plan` that have a plausible pose, at full size. The result refers to the arguments.
texturing::TextureViews make_photo_texture_views(const Context& context, const PosedImages& images,
                                                 const StereoPlan& plan, MapReaders maps);

/// Returns the indices of the frames that texture a recording: of each run of similar poses, the frame with the least
/// motion blur.
std::vector<std::size_t> select_texture_frames(const Recording& recording);

/// The result refers to the arguments. Throws InputError if no frame has both a pose and a color image.
texturing::TextureViews make_recording_texture_views(const Context& context, const Recording& recording);

/// Returns the memory that the texture stage needs for these views. If `triangle_count` is unset, the mesh has the size
/// that they usually give.
std::size_t estimate_texture_stage_bytes(const Context& context, const PosedImages& images, const StereoPlan& plan,
                                         std::optional<std::size_t> triangle_count = {});

/// Returns the memory that the texture stage needs for a mesh of `triangle_count` triangles.
std::size_t estimate_texture_stage_bytes(const Context& context, std::span<const texturing::TextureView> views,
                                         std::size_t triangle_count);

}  // namespace rayknit::pipeline
