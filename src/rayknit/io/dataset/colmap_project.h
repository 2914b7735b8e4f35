#pragma once

// The definition of a COLMAP project that all input detection uses.

#include <vector>

#include "rayknit/io/file.h"

namespace rayknit::io {

enum class ColmapLayout {
  /// No model exists at any of the known locations.
  none,
  /// The directory has images/, and a model in sparse/ or sparse/N/. This takes precedence over other layouts: a
  /// project may also contain depth/ or transforms.json for a trainer.
  standard,
  /// A model exists at another location, or without images/.
  nonstandard,
  /// The only model is in an output directory of rayknit below the directory.
  nested_output,
};

struct ColmapProject {
  ColmapLayout layout = ColmapLayout::none;
  Path model_directory = {};
  /// The other numbered models, which COLMAP writes for images that it cannot connect.
  std::vector<Path> other_model_directories = {};
};

/// Searches for a model in sparse/, sparse/N/, colmap/sparse/N/, colmap/sparse/, dense/sparse/, dense/N/sparse/,
/// `directory` itself and N/, in that order. Of several numbers N, it selects the model with the most images.
ColmapProject detect_colmap_project(const Path& directory);

}  // namespace rayknit::io
