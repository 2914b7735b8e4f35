#pragma once

#include "rayknit/io/file.h"

namespace rayknit::io {

/// An exclusive advisory lock on a directory, which is created if it is missing. The operating system releases the lock
/// if the process dies.
class DirectoryLock {
 public:
  /// Throws InputError if another process still has the lock after a timeout of 5 seconds. Error messages name
  /// `reported_path`, or the directory if that is empty.
  explicit DirectoryLock(const Path& directory, const Path& reported_path = {});
  DirectoryLock(const DirectoryLock&) = delete;
  DirectoryLock& operator=(const DirectoryLock&) = delete;
  /// Also removes the directories that the constructor created, if they are empty.
  ~DirectoryLock();

 private:
  Path lock_path_;
  /// The innermost ancestor of the lock file that existed before the constructor ran.
  Path existing_ancestor_;
  int descriptor_ = -1;
};

}  // namespace rayknit::io
