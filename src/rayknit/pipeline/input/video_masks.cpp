#include "rayknit/pipeline/input/video_masks.h"

#include <algorithm>
#include <ranges>

#include "rayknit/io/dataset/dataset_directory.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/pipeline/input/auxiliary_files.h"

namespace rayknit::pipeline {
namespace {

/// Only the order of the numbers matters, since some tools number frames from 0 and FFmpeg numbers them from 1.
std::vector<Path> list_video_file_masks(const Path& mask_directory) {
  if (mask_directory.empty()) return {};
  std::vector<Path> images = io::DatasetDirectory(mask_directory).list_images();
  if (images.empty())
    io::throw_file_error(mask_directory,
                         "the directory has no mask; provide mask.png, or a numbered mask for each frame");
  if (images.size() == 1) return images;
  return io::index_by_frame_number(images) | std::views::values | std::ranges::to<std::vector>();
}

std::vector<Path> list_frame_masks(io::VideoSequence& sequence, const Path& mask_directory) {
  PosedImages images;
  images.image_directory = sequence.frames.front().image.parent_path();
  images.default_mask_directory = io::DatasetDirectory(sequence.path).find({"masks", "mask"});
  for (const io::VideoSequenceFrame& frame : sequence.frames) {
    PosedImage& image = images.model.images.emplace_back();
    image.camera_id = 1;
    image.name = frame.image.lexically_relative(images.image_directory).string();
  }
  find_masks(images, mask_directory);
  sequence.warnings.append_range(images.warnings);
  const auto missing_count = std::ranges::count_if(images.mask_paths, &Path::empty);
  if (missing_count == std::ssize(images.mask_paths)) return {};
  if (missing_count > 0)
    sequence.warnings.push_back(std::to_string(missing_count) + " frames have no mask, though others have one");
  return std::move(images.mask_paths);
}

}  // namespace

void find_video_masks(io::VideoSequence& sequence, const Path& mask_directory) {
  sequence.mask_paths =
      sequence.frames.empty() ? list_video_file_masks(mask_directory) : list_frame_masks(sequence, mask_directory);
  sequence.metadata_files.append_range(sequence.mask_paths);
}

}  // namespace rayknit::pipeline
