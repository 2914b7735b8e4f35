#pragma once

#include "rayknit/bundle/sparse/intrinsics.h"
#include "rayknit/io/bundle_file.h"
#include "rayknit/pipeline/report/report.h"

namespace rayknit {

/// The solver's options, and the changes that are applied to a model before it is adjusted. docs/adjust.md has the
/// formats of the list files; an empty path means no file.
struct AdjustModelOptions {
  AdjustOptions solver = {};
  std::optional<Distortion> distortion = {};
  bool shared_intrinsics = false;
  Path intrinsics_groups = {};
  Path constant_images = {};
  Path constant_points = {};
  Path priors = {};
  Path gps = {};
  /// Allows replacing inputs, edited results and files that rayknit did not write.
  bool overwrite = false;
};

/// Adjusts the model `input` and writes it to `output`, in the format `to` or else that of choose_bundle_format(). The
/// context's ranks partition the work, and the root rank writes.
///
/// All files of the output are replaced, or none. `output` may be the input itself. Otherwise, unless
/// `options.overwrite` is set, it throws InputError before solving if the output would replace a file that is not an
/// unmodified result of this function.
Report adjust(const Context& context, const Path& input, const Path& output, const AdjustModelOptions& options = {},
              std::optional<BundleFormat> to = {});

/// Returns whether the model `input` is so small that the CPU adjusts it in the time that CUDA takes to start.
bool is_small_model(const Path& input);

/// Adjusts `file` in memory and removes its outliers. Sets `report.adjust` and appends to `report.warnings`.
void adjust_model(const Context& context, BundleFile& file, const AdjustModelOptions& options, Report& report);

}  // namespace rayknit
