#pragma once

// What the stages need from the option tables: validation, rejection of unused options, and fingerprint text.

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "rayknit/pipeline/reconstruct.h"

namespace rayknit::pipeline {

/// A consumer of options. Each table row lists the groups that read it. `overwrite` is in no group, so it is never
/// rejected as unused and is in no fingerprint.
enum class OptionGroup {
  /// images, masks, depth, depth_use. They are not in `stereo`, since they depend on the input's kind, so the
  /// fingerprint of
  /// the stereo stage must include this group too.
  posed_image_input,
  /// masks, calibration, no_depth, monocular, fps.
  video_input,
  /// calibration, units_per_metre.
  rgbd_input,
  /// method, fixed_focal_length.
  video_tracking,
  /// voxel_size, max_depth_m, units_per_metre: the RGB-D volume, at tracked or at given poses.
  rgbd_tracking,
  /// adjust and its members, fixed_focal_length. It is planned only if bundle adjustment runs.
  adjustment,
  /// quality, max_image_size, min_angle_deg, max_angle_deg, depth_min, depth_max.
  view_preparation,
  /// quality, seed, and the members of MatchOptions.
  stereo,
  /// keep_unfiltered, dmb: which map files the stereo stage writes. Stereo in memory writes none.
  map_output,
  /// Reads no options.
  fusion,
  /// voxel_size, for a mesh of depth maps; watertight, crop.
  meshing,
  /// masks, calibration, single_camera.
  unposed_image_input,
  /// max_features.
  structure_from_motion,
  /// watertight, crop, for the mesh of an RGB-D recording.
  rgbd_meshing,
  /// max_triangles, texture_size.
  texturing,
  /// to, max_points, full_size_images, crs, resolution_m. Of the commands on a workspace, only `reconstruct` exports.
  exports,
  /// The members of GeoreferenceOptions.
  georeferencing,
};

/// Throws InputError for a value outside its range or choices, a contradictory combination, or an input path that does
/// not exist. It writes nothing.
void validate_options(const ReconstructOptions& options);
void validate_options(const SurfaceOptions& options);
void validate_options(const AdjustModelOptions& options);
void validate_options(const SfmOptions& options);
void validate_options(const TextureOptions& options);
/// Also rejects the options that the format does not read. If the output's extension selects a map format, `to` must be
/// set to that first.
void validate_options(const ConvertOptions& options);

/// Throws InputError if an option differs from its default and none of `planned_groups` reads it.
/// `input_description` completes "is not used for ...", for example "an RGB-D recording" or "stereo on posed images".
void reject_unused_options(const ReconstructOptions& options, std::span<const OptionGroup> planned_groups,
                           std::string_view input_description);
void reject_unused_options(const SurfaceOptions& options, std::span<const OptionGroup> planned_groups,
                           std::string_view input_description);

/// Returns a `name=value` line for each option that `group` reads. A file is represented by a hash of its contents. A
/// directory is represented only as set or unset, since the stage hashes the files that it reads from it.
std::string serialize_options(const ReconstructOptions& options, OptionGroup group);
std::string serialize_options(const SurfaceOptions& options, OptionGroup group);
std::string serialize_options(const AdjustModelOptions& options, OptionGroup group);
std::string serialize_options(const ConvertOptions& options, OptionGroup group);

/// Returns the input files and directories that the options name, which a run must not replace.
std::vector<Path> list_input_paths(const ReconstructOptions& options);
std::vector<Path> list_input_paths(const SurfaceOptions& options);
std::vector<Path> list_input_paths(const AdjustModelOptions& options);
std::vector<Path> list_input_paths(const ConvertOptions& options);

/// Returns `options.adjust`, with the focal length fixed if `options.surface.video.fixed_focal_length` is set. The
/// adjustment stage must read its options through this function.
std::optional<AdjustModelOptions> get_adjust_options(const ReconstructOptions& options);

}  // namespace rayknit::pipeline
