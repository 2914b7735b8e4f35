#pragma once

// Detects what an input path contains and opens it. Every command that takes a capture starts here.

#include <optional>
#include <variant>
#include <vector>

#include "rayknit/io/dataset/video_sequence.h"
#include "rayknit/io/recording.h"
#include "rayknit/pipeline/input/unposed_images.h"

namespace rayknit::pipeline {

/// Recording is the RGB-D sequence.
using Input = std::variant<PosedImages, io::VideoSequence, Recording, UnposedImages>;

/// The alternatives of Input, in the same order.
enum class InputKind { posed_images, video_sequence, rgbd_sequence, unposed_images };

inline InputKind get_input_kind(const Input& input) { return static_cast<InputKind>(input.index()); }

struct InputOptions {
  /// The kinds that the caller can process; empty accepts all. If a directory can be read as several kinds, the first
  /// accepted one in the layout table is chosen, whatever the order here.
  std::vector<InputKind> accepted_kinds = {};
  /// Options of video and RGB-D sequences. With `no_depth`, an RGB-D directory is a video sequence.
  RecordingOptions recording = {};

  // These options apply to images with or without poses, and `mask_directory` also to videos.

  /// If not empty, the input is a COLMAP model whose images are in this directory.
  Path image_directory = {};
  /// If false, only the model is read: fit_cameras_to_images(), find_masks() and find_depth_priors() are not called.
  bool prepares_images = true;
  /// Empty: the input's masks/ directory, if it has one.
  Path mask_directory = {};
  /// Unset: depth priors are not searched for. Empty: the files that the input names, as in transforms.json.
  std::optional<Path> depth_prior_directory = {};

  /// Whether a directory of numbered images is a video or photos. Unset: are_video_frames() decides.
  std::optional<InputKind> numbered_image_kind = {};
  /// As in UnposedImageOptions, whose calibration is that of `recording`.
  bool single_camera = false;
};

/// Opens the file or directory `path` with the first matching row of the layout table. The outputs of a previous run
/// are never preferred to the capture that they were computed from. Writes nothing.
/// Throws InputError if the input is invalid, or is not of one of `options.accepted_kinds`.
Input open_input(const Threads& threads, const Path& path, const InputOptions& options = {});

/// Returns every file that `input` was opened from or that a run on it reads: model, images, masks, depth priors,
/// frames, video file, frame lists, calibration and poses, sorted and without duplicates. The depth maps of a workspace
/// are not included.
std::vector<Path> list_input_files(const Input& input);

}  // namespace rayknit::pipeline
