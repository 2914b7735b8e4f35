#pragma once

#include "rayknit/io/bundle_file.h"
#include "rayknit/io/colmap_model.h"

namespace rayknit::io {

/// Returns a file with the bundle that make_bundle() makes of `model`. The file takes ownership of `model`.
BundleFile to_bundle_file(Model model, ModelEncoding encoding);

/// Returns the model that `file` was made from, updated from its bundle; or a new model if it was made from none.
Model to_model(const BundleFile& file);

/// Returns the directory whose COLMAP model read_bundle() reads when it is given `directory`, or an empty path.
Path find_bundle_directory(const Path& directory);

}  // namespace rayknit::io
