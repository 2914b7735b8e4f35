#include "rayknit/io/dataset/colmap_project.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <fstream>
#include <map>

#include "rayknit/io/colmap_model.h"
#include "rayknit/io/dataset/dataset_directory.h"

namespace rayknit::io {
namespace {

/// The model is in `parent`/`leaf`, or in `parent`/N/`leaf` for any number N if `is_numbered`.
struct ColmapModelLocation {
  std::string_view parent;
  bool is_numbered = false;
  std::string_view leaf = {};
};

constexpr std::array<ColmapModelLocation, 8> colmap_model_locations = {{
    {.parent = "sparse"},
    {.parent = "sparse", .is_numbered = true},
    {.parent = "colmap/sparse", .is_numbered = true},
    {.parent = "colmap/sparse"},
    {.parent = "dense/sparse"},
    {.parent = "dense", .is_numbered = true, .leaf = "sparse"},
    {.parent = ""},
    {.parent = "", .is_numbered = true},
}};

/// Returns the directories at `location` that contain a model, relative to `directory` and in order of their numbers.
std::vector<Path> list_models(const Path& directory, const ColmapModelLocation& location) {
  std::map<std::pair<std::uint64_t, std::string>, Path> candidates;
  if (location.is_numbered) {
    std::error_code ignored_error;
    for (const auto& entry : std::filesystem::directory_iterator(directory / location.parent, ignored_error)) {
      const std::string name = entry.path().filename().string();
      std::uint64_t number = 0;
      if (std::from_chars(name.data(), name.data() + name.size(), number).ptr != name.data() + name.size()) continue;
      candidates[{number, name}] = Path(location.parent) / name;
    }
  } else {
    candidates[{}] = location.parent;
  }
  std::vector<Path> models;
  for (auto& [key, model] : candidates) {
    if (!location.leaf.empty()) model /= location.leaf;
    if (find_colmap_model(directory / model)) models.push_back(model);
  }
  return models;
}

/// `model` is relative to `directory`. A workspace's model is in or below its sparse/.
bool is_nested_output_model(const Path& directory, const Path& model) {
  Path workspace;
  for (const Path& name : model) {
    if (name == "sparse") return !workspace.empty() && has_output_marker(directory / workspace);
    workspace /= name;
  }
  return false;
}

/// Returns the number of registered images, without parsing them. A file that cannot be read has none.
std::uint64_t count_model_images(const Path& model_directory) {
  const ModelEncoding encoding = find_colmap_model(model_directory).value_or(ModelEncoding::binary);
  std::ifstream file(colmap_file(model_directory, "images", encoding), std::ios::binary);
  std::uint64_t count = 0;
  if (encoding == ModelEncoding::binary) return file.read(reinterpret_cast<char*>(&count), sizeof count) ? count : 0;
  // Each image has a line with its pose, and then one with its keypoints, which may be empty.
  for (std::string line; std::getline(file, line);) {
    const std::size_t start = line.find_first_not_of(" \t\r");
    if (start == std::string::npos || line[start] == '#') continue;
    ++count;
    std::getline(file, line);
  }
  return count;
}

/// `models` is not empty, and is relative to `directory`.
ColmapProject select_largest_model(ColmapLayout layout, const Path& directory, std::vector<Path> models) {
  for (Path& model : models) model = model.empty() ? directory : directory / model;
  const auto largest = models.size() == 1 ? models.begin() : std::ranges::max_element(models, {}, count_model_images);
  ColmapProject project{layout, *largest};
  models.erase(largest);
  project.other_model_directories = std::move(models);
  return project;
}

}  // namespace

ColmapProject detect_colmap_project(const Path& directory) {
  std::vector<Path> output_models;
  for (const ColmapModelLocation& location : colmap_model_locations) {
    std::vector<Path> models;
    for (const Path& model : list_models(directory, location)) {
      std::vector<Path>& destination = is_nested_output_model(directory, model) ? output_models : models;
      destination.push_back(model);
    }
    if (models.empty()) continue;
    const bool is_standard = location.parent == "sparse" && is_directory(directory / "images");
    return select_largest_model(is_standard ? ColmapLayout::standard : ColmapLayout::nonstandard, directory, models);
  }
  if (output_models.empty()) return {};
  return select_largest_model(ColmapLayout::nested_output, directory, output_models);
}

}  // namespace rayknit::io
