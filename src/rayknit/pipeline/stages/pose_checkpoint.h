#pragma once

// The saved result of a stage that computes a model, so that a resumed run does not repeat it.

#include <span>

#include "rayknit/pipeline/stage_runner.h"

namespace rayknit::pipeline {

/// Saves `model` bit for bit, the report so far, and the names of the staged files that belong to them.
void save_pose_checkpoint(StageRunner& runner, const std::string& key, const Model& model,
                          std::span<const Path> staged_files = {});

/// If an interrupted run saved a checkpoint under `key` and its files are intact, restores the report and returns the
/// model. All ranks call it.
std::optional<Model> restore_pose_checkpoint(StageRunner& runner, const std::string& key);

}  // namespace rayknit::pipeline
