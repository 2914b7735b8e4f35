#pragma once

// Applies a transaction's changes so that a later process can complete them if this one is killed.

#include "rayknit/core/threads.h"
#include "rayknit/pipeline/workspace/manifest.h"

namespace rayknit::pipeline {

/// Serializes the commits into one directory, for as long as it exists. It has no effect on a file system that cannot
/// lock a directory.
class CommitLock {
 public:
  explicit CommitLock(const Path& directory);
  CommitLock(const CommitLock&) = delete;
  CommitLock& operator=(const CommitLock&) = delete;
  ~CommitLock();

 private:
  int descriptor_;
};

struct CommitPlan {
  /// Staged files to move into the directory, and files to remove from it, by relative name.
  std::vector<std::string> installed_files, removed_files;
  /// The directory's manifest afterwards.
  Manifest manifest;
};

/// Returns where the staged files of a transaction with this work directory are.
inline Path get_staged_output_directory(const Path& work_directory) { return work_directory / "output"; }

/// Writes `plan` to a journal and applies it. `work_directory` is within `directory`. The caller holds the CommitLock.
void apply_commit(const Threads& threads, const Path& directory, const Path& work_directory, const CommitPlan& plan);

/// Returns whether `directory` has a journal that is not completely applied.
bool has_interrupted_commit(const Path& directory);

/// Applies the rest of that journal, if there is one. Call it before reading files that a commit may have replaced.
void complete_interrupted_commit(const Threads& threads, const Path& directory);

}  // namespace rayknit::pipeline
