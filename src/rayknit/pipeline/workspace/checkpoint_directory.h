#pragma once

#include "rayknit/io/file/directory_blob_store.h"
#include "rayknit/pipeline/workspace/fingerprint.h"

namespace rayknit::pipeline {

/// The unfinished work of a run: its blobs and its staged files. A run with the same fingerprint resumes it.
/// All ranks have one, while the root holds the output directory's lock.
class CheckpointDirectory {
 public:
  /// Runs of different `name`s keep their work apart. Nothing is created until open().
  CheckpointDirectory(const Communicator& communicator, const Path& output_directory, const std::string& name);

  /// Keeps the directory's contents if they are intact and have this fingerprint, and otherwise clears them.
  /// All ranks call it. Throws InputError if their fingerprints differ.
  void open(const Fingerprint& fingerprint);

  [[nodiscard]] const Path& get_path() const { return path_; }
  [[nodiscard]] std::shared_ptr<BlobStore> get_blob_store() const { return blob_store_; }
  [[nodiscard]] bool is_open() const { return is_open_; }
  [[nodiscard]] bool is_resumed() const { return is_resumed_; }

  /// Removes the directory. The root calls it once no rank needs the contents.
  void clear();

 private:
  const Communicator& communicator_;
  Path path_;
  std::shared_ptr<io::DirectoryBlobStore> blob_store_;
  bool is_open_ = false, is_resumed_ = false;
};

}  // namespace rayknit::pipeline
