#pragma once

#include "rayknit/pipeline/workspace/manifest.h"

namespace rayknit::pipeline {

/// Returns a manifest for a directory that release 0.1 wrote, and an empty one for any other. That release marked a
/// workspace with `.rayknit`, and listed the stages in report.json; the files follow from those and from the model.
/// A file that was evidently edited gets a record that it does not match.
Manifest infer_manifest(const Path& directory);

}  // namespace rayknit::pipeline
