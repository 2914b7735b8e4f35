#include <algorithm>

#include "rayknit/pipeline/input/input.h"

namespace rayknit::pipeline {
namespace {

// The overloads of collect_input_files() may return empty and repeated paths.

std::vector<Path> collect_input_files(const PosedImages& images) {
  std::vector<Path> files = images.model_files;
  for (std::size_t i = 0; i < images.model.images.size(); ++i) files.push_back(images.get_image_path(i));
  files.append_range(images.mask_paths);
  files.append_range(images.depth_prior_paths);
  return files;
}

std::vector<Path> collect_input_files(const UnposedImages& photos) { return collect_input_files(photos.images); }

std::vector<Path> collect_input_files(const io::VideoSequence& sequence) {
  std::vector<Path> files = sequence.metadata_files;
  if (sequence.frames.empty()) files.push_back(sequence.path);
  for (const io::VideoSequenceFrame& frame : sequence.frames)
    files.insert(files.end(), {frame.image, frame.second_image});
  return files;
}

std::vector<Path> collect_input_files(const Recording& recording) {
  std::vector<Path> files = recording.metadata_files;
  if (is_regular_file(recording.directory)) {
    // The archive stands for its entries.
    std::erase_if(files,
                  [&](const Path& path) { return path.native().starts_with((recording.directory / "").native()); });
    files.push_back(recording.directory);
    return files;
  }
  for (const RecordedFrame& frame : recording.frames)
    files.insert(files.end(), {frame.depth, frame.colour, frame.confidence});
  return files;
}

}  // namespace

std::vector<Path> list_input_files(const Input& input) {
  std::vector<Path> files = std::visit([](const auto& alternative) { return collect_input_files(alternative); }, input);
  std::erase(files, Path());
  std::ranges::sort(files);
  files.erase(std::ranges::unique(files).begin(), files.end());
  return files;
}

}  // namespace rayknit::pipeline
