#pragma once

#include <memory>
#include <string>
#include <vector>

#include "rayknit/pipeline/options/option_groups.h"

namespace rayknit::pipeline {

class StageRunner;

/// What a stage reads and writes. The runner derives validation, overwrite checks, cleanup and fingerprints from it.
struct StageDeclaration {
  /// The owner of the outputs in the manifest.
  std::string name;
  /// An option that no stage of a run reads is rejected. The others are part of the fingerprint.
  std::vector<OptionGroup> option_groups = {};
  /// Relative to the output directory. A name that ends in '/' is a directory.
  std::vector<Path> outputs = {};
  /// The owners of the previous results that this stage makes stale; usually its own name.
  std::vector<std::string> stale_owners = {name};
  /// Files that the stage reads besides the input's. They are never replaced, and their size and mtime are part of the
  /// fingerprint.
  std::vector<Path> input_files = {};
  /// Whether the stage saves work in the runner's blob store for an interrupted run to resume.
  bool is_resumable = false;
  /// Whether the stage also runs if a previous run with the same fingerprint has finished.
  bool is_repeated = false;
};

/// One step of a command. It reads and updates the runner's StageData, and writes files into the staging directory.
class Stage {
 public:
  Stage() = default;
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;
  virtual ~Stage() = default;

  /// Called for all stages before any runs. It must not write. It throws InputError if the stage cannot run.
  [[nodiscard]] virtual StageDeclaration declare(const StageRunner& runner) const = 0;

  /// Passes the declared outputs to the root's transaction. Only a stage whose outputs have several owners overrides
  /// it.
  virtual void declare_outputs(StageRunner& runner, const StageDeclaration& declaration) const;

  /// All ranks call it; files that are not per view are written by the root alone.
  virtual void run(StageRunner& runner) = 0;
};

using StageList = std::vector<std::shared_ptr<Stage>>;

}  // namespace rayknit::pipeline
