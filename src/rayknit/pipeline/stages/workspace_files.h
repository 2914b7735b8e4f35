#pragma once

// The files of a dense workspace that stereo and undistortion write.

#include "rayknit/pipeline/stage_runner.h"

namespace rayknit::pipeline {

/// Returns the files that a COLMAP model in `directory` can have. A stage that writes a model declares them all, since
/// a file in the other encoding would be read in place of the new one.
std::vector<Path> list_colmap_file_paths(const Path& directory);

/// Returns the outputs of a stage that writes a whole workspace. Throws InputError if one of its directories would
/// contain, or lie within, a directory of the runner's input.
std::vector<Path> declare_workspace_outputs(const StageRunner& runner);

/// Returns the path of the mask that stereo and undistortion write for a view that has masked pixels.
Path get_view_mask_path(const Workspace& workspace, const std::string& image_name);

/// Gives each image that has no mask yet the one that was written for it in the workspace at `directory`, if any.
void find_workspace_masks(PosedImages& images, const Path& directory);

/// Returns the image indices in the order in which COLMAP 3.12 and later number the images: by frame, and within a
/// frame by camera. Earlier versions use the order of the images file, as all versions do for a model without frames.
std::vector<std::uint32_t> compute_colmap_image_order(const Model& model);

/// Writes the marker, the model, and the lists from which COLMAP's stereo and fusion work. `source_counts` has an
/// element for each image; an image without sources is not listed. The images are written in the order of
/// compute_colmap_image_order(), so that every version of COLMAP numbers them alike.
void write_workspace_model(const Threads& threads, const Workspace& workspace, const Model& model,
                           ModelEncoding encoding, std::span<const std::size_t> source_counts);

/// Writes disp.dmb and normals.dmb into `directory`, with the normals in the world frame.
void write_gipuma_maps(const Path& directory, const Pose& camera_from_world, const DepthMap& map);

/// Throws InputError if a camera has distortion, which none of a workspace has.
void require_pinhole_cameras(const PosedImages& images);

}  // namespace rayknit::pipeline
