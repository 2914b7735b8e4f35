#pragma once

#include <span>

#include "rayknit/pipeline/workspace/manifest.h"

namespace rayknit::pipeline {

/// A log of the staged files that are complete, with their hashes. A commit does not read those files again, and a
/// resumed run does not write them again. Each rank appends to a file of its own in the work directory.
class StagedFileLog {
 public:
  StagedFileLog(Path work_directory, int rank);

  /// Hashes and logs staged files, named relative to the output directory. Any thread may call it.
  void append(std::span<const Path> names) const;

  /// Logs a staged file whose io::hash_file() is known, without reading it. Any thread may call it.
  void append_hashed(const Path& name, std::uint64_t content_hash) const;

  /// Returns the records of all ranks whose staged files are unchanged. They have no owner.
  [[nodiscard]] Manifest read() const;

 private:
  Path work_directory_;
  Path path_;
};

}  // namespace rayknit::pipeline
